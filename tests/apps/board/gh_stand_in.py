"""Stands in for gh: notes each call, and lists the pull requests that it was asked to create."""

import json
import os
import sys
from pathlib import Path

calls = Path(os.environ["OUTSIDE"], "gh-calls")
if os.environ.get("GH_SIGNED_OUT"):
    sys.exit("To get started with GitHub CLI, please run:  gh auth login")
with calls.open("a") as file:
    print(json.dumps({"arguments": sys.argv[1:], "input": sys.stdin.read()}), file=file)
head = next(argument for argument in sys.argv if argument.startswith("--head="))
made = [call for line in calls.read_text().splitlines() if (call := json.loads(line)["arguments"])[1] == "create"]
urls = [f"https://example.com/pull/{number}" for number, call in enumerate(made, 1) if head in call]
if sys.argv[2] == "create":
    print(urls[-1])
else:
    print(json.dumps([{"url": url, "state": "OPEN", "headRefOid": ""} for url in urls]))
