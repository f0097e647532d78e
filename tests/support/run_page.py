"""Run the examples of one Markdown page in the current folder."""

import ast
import asyncio
import inspect
import re
import subprocess
import sys
import types
from pathlib import Path

BLOCK = re.compile(r'^(`{3,})(\w*)(?: title="([^"]+)")?\n(.*?)^\1$', re.MULTILINE | re.DOTALL)
WAITING = 3


def run_commands(block):
    for command in re.findall(r"^\$ (.*)", block.replace("\\\n", " "), re.MULTILINE):
        print("$", command, flush=True)
        status = subprocess.run(["bash", "-c", command]).returncode
        if status not in (0, WAITING):
            sys.exit(f"exit status {status}: {command}")


def main(page):
    text = page.read_text()
    module = sys.modules["page"] = types.ModuleType("page")
    sys.path[0] = str(Path.cwd())
    with asyncio.Runner() as runner:
        for match in BLOCK.finditer(text):
            _, language, title, block = match.groups()
            if title:
                Path(title).parent.mkdir(parents=True, exist_ok=True)
                Path(title).write_text(block)
            elif language == "console":
                run_commands(block)
            elif language == "python":
                padded = "\n" * text.count("\n", 0, match.start(4)) + block
                code = compile(padded, page, "exec", flags=ast.PyCF_ALLOW_TOP_LEVEL_AWAIT)
                if inspect.iscoroutine(outcome := eval(code, vars(module))):
                    runner.run(outcome)


if __name__ == "__main__":
    main(Path(sys.argv[1]))
