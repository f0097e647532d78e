import os

import pytest

from tests.apps.board.support import Project
from tests.support.repositories import NO_USER_CONFIG


@pytest.fixture
def project(tmp_path, monkeypatch):
    project = Project(tmp_path)
    for name, value in (NO_USER_CONFIG | {"OUTSIDE": str(tmp_path), "XDG_DATA_HOME": str(tmp_path / "data")}).items():
        monkeypatch.setenv(name, value)
    monkeypatch.setenv("PATH", str(tmp_path / "bin"), prepend=os.pathsep)
    monkeypatch.chdir(project.root)
    yield project
    for process in project.processes:
        process.kill()
        process.wait()
