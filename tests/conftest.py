import os

import pytest
from hypothesis import HealthCheck, settings

from tests.support.blocking import ROOT, blocking_calls

KEPT_FROM_BLOCKING = [ROOT / "tests" / name for name in ("core", "server", "client")]

settings.register_profile(
    "seeded", derandomize=True, deadline=None, database=None, suppress_health_check=list(HealthCheck)
)
settings.load_profile("seeded")


def pytest_xdist_auto_num_workers():
    """One more than there are cores, as many tests wait for a server or a timer."""
    return (os.cpu_count() or 1) + 1


@pytest.fixture(params=["asyncio", "trio"])
def anyio_backend(request):
    return request.param


@pytest.fixture(autouse=True)
def own_default_database(tmp_path, monkeypatch):
    """No test may touch ./scaffold.db."""
    monkeypatch.setenv("SCAFFOLD_DATABASE", str(tmp_path / "default.db"))


@pytest.fixture(autouse=True)
def blocked(request):
    """Fails a test in which our code blocks the event loop. A test that expects it clears this list."""
    if not any(map(request.path.is_relative_to, KEPT_FROM_BLOCKING)):
        yield None
        return
    with blocking_calls() as found:
        yield found
    if found:
        pytest.fail("\n".join(dict.fromkeys(found)), pytrace=False)


@pytest.hookimpl(wrapper=True)
def pytest_runtest_makereport():
    """Some tests log lone surrogates, which xdist cannot send from its workers."""
    report = yield
    report.sections = [(title, text.encode(errors="backslashreplace").decode()) for title, text in report.sections]
    return report
