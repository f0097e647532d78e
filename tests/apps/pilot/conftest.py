import pytest

from tests.apps.cli.driving import scaffold
from tests.apps.pilot.support import CALC
from tests.support.repositories import NO_USER_CONFIG, make_repository

__all__ = ["scaffold"]


@pytest.fixture
def anyio_backend():
    """Each mission starts dozens of processes, so only the main one runs on trio too."""
    return "asyncio"


@pytest.fixture(autouse=True)
def no_user_config(monkeypatch):
    for name, value in NO_USER_CONFIG.items():
        monkeypatch.setenv(name, value)


@pytest.fixture
def repo(tmp_path):
    return make_repository(tmp_path / "repo", CALC)
