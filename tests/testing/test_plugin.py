"""The plugin as a user meets it, in a project of their own."""

import subprocess
import sys

import pytest

CONFTEST = """
import os
import pytest
from open_scaffold.providers import FunctionProvider

@pytest.fixture
def scaffold_options():
    reply = os.environ.get("REPLY")
    return {"providers": {"fake": FunctionProvider(lambda request: reply)}} if reply else {}
"""
HEAD = """
import os
import pytest
from open_scaffold import agent, assign, run, workflow

pytestmark = pytest.mark.anyio
writer = agent("writer", model="fake:m", prompt=lambda state: f"Write about {state['topic']}.", update=assign("text"))
flow = workflow("flow", initial_state={"topic": "", "text": ""}, start=assign("topic"), agent=writer)
"""
WRITES = """
async def test_writes(scaffold_runtime):
    result = await run(flow, os.environ.get("TOPIC", "otters"), runtime=scaffold_runtime)
    assert result.state["text"] == "A poem."
"""


@pytest.fixture
def project(pytester, monkeypatch):
    def run(tests, *arguments, **environment):
        pytester.makeconftest(CONFTEST)
        pytester.makepyfile(test_flow=HEAD + tests)
        plugins = ["-p", "anyio.pytest_plugin", "-p", "open_scaffold_testing.plugin"]
        with monkeypatch.context() as patch:
            for name, value in {"PYTEST_DISABLE_PLUGIN_AUTOLOAD": "1", **environment}.items():
                patch.setenv(name, value)
            return pytester.runpytest_subprocess(*plugins, *arguments)

    return run


def recordings(pytester):
    return sorted(path.relative_to(pytester.path) for path in pytester.path.glob("recordings/*/*/*.json"))


def test_a_test_is_recorded_once_then_played_with_no_provider(project, pytester):
    project(WRITES, "--scaffold-record", REPLY="A poem.").assert_outcomes(passed=2)
    (first,) = recordings(pytester)
    assert first.parent.as_posix() == "recordings/test_flow/test_writes"
    project(WRITES).assert_outcomes(passed=2)

    missed = project(WRITES, "-k", "asyncio", TOPIC="seals", REPLY="A poem.")
    missed.assert_outcomes(failed=1)
    missed.stdout.fnmatch_lines(["*-*Write about otters.", "*+*Write about seals.", "*pytest --scaffold-record*"])

    project(WRITES, "-k", "asyncio", "--scaffold-record", TOPIC="seals", REPLY="Prose.").assert_outcomes(failed=1)
    assert first in recordings(pytester)
    project(WRITES, "-k", "asyncio", "--scaffold-record", TOPIC="seals", REPLY="A poem.").assert_outcomes(passed=1)
    assert len(recordings(pytester)) == 1
    assert first not in recordings(pytester)
    assert list(pytester.path.glob("*.db*")) == []


def test_the_marker_names_text_that_recordings_ignore(project):
    tests = '@pytest.mark.scaffold(ignore_in_recordings=["order-[0-9]+"])' + WRITES
    project(tests, "-k", "asyncio", "--scaffold-record", TOPIC="order-1", REPLY="A poem.").assert_outcomes(passed=1)
    project(tests, "-k", "asyncio", TOPIC="order-22").assert_outcomes(passed=1)


def test_every_test_has_a_folder_of_its_own_and_a_live_one_has_none(project, pytester):
    tests = """
@pytest.mark.parametrize("topic", ["a", "A", "../a", "a:b", "a?b", "x" * 300])
async def test_topics(scaffold_runtime, topic):
    await run(flow, "otters", runtime=scaffold_runtime)

class TestGroup:
    async def test_topics(self, scaffold_runtime):
        await run(flow, "otters", runtime=scaffold_runtime)

@pytest.mark.scaffold(mode="live", model="fake:other")
async def test_live(scaffold_runtime, scaffold_clock):
    result = await run(flow, "otters", runtime=scaffold_runtime)
    assert (await scaffold_runtime.sessions.get(result.session_id)).updated_at == scaffold_clock.now()
    assert scaffold_runtime.model == "fake:other"
"""
    project(tests, "--scaffold-record", "--strict-markers", REPLY="A poem.").assert_outcomes(passed=16)
    assert len({path.parent.name.lower() for path in recordings(pytester)}) == len(recordings(pytester)) == 7


def test_the_contracts_catch_a_broken_back_end(project):
    tests = """
from open_scaffold import EventBusLive
from open_scaffold_testing import EventBusContract, EventStoreContract

class Deaf(EventBusLive):
    def publish(self, session_id, events):
        pass

class TestDeaf(EventBusContract):
    @pytest.fixture
    def bus(self):
        return Deaf()
"""
    result = project(tests, "-k", "asyncio and own_session")
    result.assert_outcomes(failed=1)
    result.stdout.fnmatch_lines(["E*assert [[][]] == *"])


def test_it_is_installed_and_adds_only_names_of_its_own(pytestconfig):
    plugin = pytestconfig.pluginmanager.get_plugin("open_scaffold")
    public = [name for name, value in vars(plugin).items() if "fixture" in type(value).__name__.lower()]
    assert public == ["scaffold_options", "scaffold_clock", "scaffold_runtime"]


def test_loading_it_does_not_import_the_runtime():
    program = "import sys, open_scaffold_testing.plugin; assert 'open_scaffold' not in sys.modules"
    subprocess.run([sys.executable, "-c", program], check=True)
