import os

import pytest

from tests.support.temporal import shared_server
from tests.temporal.parts import Cluster


@pytest.fixture
def anyio_backend():
    return "asyncio"


@pytest.fixture(autouse=True)
def no_settings_of_the_user(monkeypatch, tmp_path):
    for name in [name for name in os.environ if name.startswith("TEMPORAL_")]:
        monkeypatch.delenv(name)
    monkeypatch.setenv("TEMPORAL_CONFIG_FILE", str(tmp_path / "temporal.toml"))


@pytest.fixture
def cluster(tmp_path):
    return Cluster(shared_server(), tmp_path / "sessions.db")
