"""Every example in the docs runs: a page's blocks in order, in a fresh process and folder, with no key.

A `python` block is run, or with `title="name"` saved under that name, as is any other block with a title.
The `$ ` lines of a `console` block are run. Other blocks, such as `sh`, are only shown.
"""

import os
import re
import subprocess
import sys
from pathlib import Path

import pytest

from tests.support.needs import ROOT

PAGES = sorted([ROOT / "README.md", *ROOT.glob("HANDOFF.md"), *(ROOT / "docs").rglob("*.md")])
EXAMPLE = re.compile(r"^```(python|console)\b", re.MULTILINE)


def named(pages):
    return pytest.mark.parametrize("page", pages, ids=[str(page.relative_to(ROOT)) for page in pages])


@named([page for page in PAGES if EXAMPLE.search(page.read_text())])
def test_the_examples_run(page, tmp_path):
    environment = {
        name: value
        for name, value in os.environ.items()
        if not name.startswith(("SCAFFOLD_", "OPENAI_", "ANTHROPIC_", "PYTEST_"))
    }
    environment["PATH"] = f"{Path(sys.executable).parent}{os.pathsep}{environment['PATH']}"
    ran = subprocess.run(
        [sys.executable, str(ROOT / "tests/support/run_page.py"), str(page)],
        cwd=tmp_path,
        env=environment,
        stdin=subprocess.DEVNULL,
        capture_output=True,
        text=True,
    )
    assert ran.returncode == 0, ran.stdout[-3000:] + ran.stderr[-5000:]


@named(PAGES)
def test_links_lead_somewhere(page):
    prose = re.sub(r"^```.*?^```|`[^`\n]*`", "", page.read_text(), flags=re.MULTILINE | re.DOTALL)
    targets = re.findall(r"\]\((?!https?:|#)([^)#]+)", prose)
    assert [target for target in targets if not (page.parent / target).exists()] == []
