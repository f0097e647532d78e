"""Stands in for the Claude Code program: prints the messages in $SCRIPT, and notes what it was given in $NOTES."""

import json
import os
import sys
import time
from pathlib import Path


def note(**facts):
    with open(os.environ["NOTES"], "a") as notes:
        print(json.dumps(facts), file=notes)


note(arguments=sys.argv[1:], cwd=os.getcwd(), pid=os.getpid())
for line in sys.stdin:
    message = json.loads(line)
    note(**message)
    if message["type"] == "control_request":
        response = {"subtype": "success", "request_id": message["request_id"], "response": {"pid": os.getpid()}}
        print(json.dumps({"type": "control_response", "response": response}), flush=True)
    elif message["type"] == "user":
        print(Path(os.environ["SCRIPT"]).read_text().strip(), flush=True)
        if crash := os.environ.get("CRASH"):
            sys.exit(crash)
        # At work, the real one does not notice that its input has closed.
        time.sleep(float(os.environ.get("BUSY", 0)))
