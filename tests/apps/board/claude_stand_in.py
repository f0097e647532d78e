"""Stands in for Claude Code: runs the command $CLAUDE_DOES on the prompt, then reports the result $CLAUDE_SAYS."""

import json
import os
import subprocess
import sys
from pathlib import Path

Path(os.environ["OUTSIDE"], "claude-call").write_text(json.dumps({"arguments": sys.argv[1:], "cwd": os.getcwd()}))
for line in sys.stdin:
    message = json.loads(line)
    if message["type"] == "control_request":
        response = {"subtype": "success", "request_id": message["request_id"], "response": {}}
        print(json.dumps({"type": "control_response", "response": response}), flush=True)
    elif message["type"] == "user":
        prompt = message["message"]["content"][0]["text"]
        subprocess.run(os.environ["CLAUDE_DOES"], shell=True, input=prompt, text=True, stdout=sys.stderr)
        result = {"type": "result", "subtype": "success", "is_error": False, "num_turns": 7, "result": "Done."}
        result |= {"duration_ms": 1, "duration_api_ms": 1, "session_id": "s", "total_cost_usd": 0.25}
        print(json.dumps(result | json.loads(os.environ.get("CLAUDE_SAYS", "{}"))), flush=True)
