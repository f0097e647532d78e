import msgspec
import pytest

from open_scaffold import InvalidInput, WorkflowError, resume, run
from open_scaffold.providers import Reply, ToolCall
from open_scaffold_pilot import Check, Intent, Mission, intent, mission
from tests.apps.pilot.support import FIX_ADD, Script, goal, holds, runtime_with, task

GOAL = goal(holds("a + b"), Check("It ran", command="touch ran"))


def readings(confidence=0.9):
    return {"said": "fix add", "implied": "it is wrong", "wanted": "sums", "needed": "a + b", "confidence": confidence}


def reflection(revise="", **confidences):
    names = ("why", "what_really", "how_else", "when", "who")
    return {name: {"answer": f"On {name}", "confidence": confidences.get(name, 0.81)} for name in names} | {
        "revise": revise
    }


def script_of(**replies):
    sure = {"reader": [readings()], "proposer": [GOAL], "reflector": [reflection()]}
    return Script([[task("add")]], {"add": [FIX_ADD]}, **sure | replies)


class Person:
    def __init__(self, *answers):
        self.answers, self.asked = list(answers), []

    def input_requested(self, request):
        self.asked.append(request.prompt)
        return self.answers.pop(0)


async def read(repo, script, person=None):
    async with runtime_with(script) as runtime:
        given = Intent(root=str(repo.root), model="script:", request="fix add in calc.py")
        return (await run(intent, given, runtime=runtime, observer=person)).state


async def test_a_sure_model_asks_nobody(repo):
    script = script_of()
    state = await read(repo, script)
    assert (state.goal, state.readings.needed) == (GOAL, "a + b")
    assert [request.agent for request in script.requests] == ["reader", "proposer", "reflector"]
    assert "calc.py:1: def add(a, b)" in script.prompts("reader")[0]


async def test_low_confidence_asks_the_person_and_the_goal_is_proposed_again(repo):
    unsure = reflection(who=0.8, when=0.1)
    unsure["who"]["if_wrong"] = "The scope would include the reports."
    script = script_of(reader=[readings(0.3)], reflector=[unsure])
    person = Person("Only add", "", "Accountants")
    state = await read(repo, script, person)
    assert [asked.splitlines()[0] for asked in person.asked] == [
        "Is this what you need?",
        "When is it done?",
        "Who is affected?",
    ]
    first, second = script.prompts("proposer")
    assert "Only add" in first and "Who is affected? Accountants" in second
    assert state.answers["When is it done?"] == "On when"
    assert "If that is wrong: The scope would include the reports." in person.asked[2]


async def test_a_doubt_that_would_not_change_the_goal_asks_nobody(repo):
    unsure = reflection(why=0.2, who=0.3, how_else=0.4, when=0.5)
    unsure["when"]["if_wrong"] = unsure["why"]["if_wrong"] = ""
    assert (await read(repo, script_of(reflector=[unsure]), Person())).stands


async def test_the_model_can_read_the_code_even_beyond_the_first_look(repo):
    repo.write({f"calc_add_{n}.py": "" for n in range(260)} | {"zone.py": "def far(): ..."})
    calls = [ToolCall("find_symbol", {"name": "far"}), ToolCall("search", {"text": "a - b"})]
    script = script_of(reader=[Reply(tool_calls=calls[:1]), readings()], proposer=[Reply(tool_calls=calls[1:]), GOAL])
    await read(repo, script)
    assert [told.splitlines()[0] for told in script.told] == ["zone.py:1: def far()", "calc.py:2: return a - b"]
    assert {tool.name for request in script.requests for tool in request.tools} == {
        "read_file",
        "search",
        "find_symbol",
    }


async def test_a_file_is_read_by_range_with_line_numbers(repo):
    repo.write({"odd.txt": "\ufeffa\x0cb\r\nc\r\n", "long.txt": f"{'x' * 99}\n" * 300, "empty.txt": ""})
    ranges = [
        (
            {"path": "calc.py", "line": 5, "last_line": 6},
            "5\tdef double(a):\n6\t    return a + 2\n[The file has 10 lines.]",
        ),
        ({"path": "calc.py", "line": 10, "last_line": 99}, "10\t    return a * 2"),
        ({"path": "calc.py", "line": 11}, "calc.py has the lines 1 to 10."),
        ({"path": "odd.txt"}, "1\ta\x0cb\n2\tc"),
        ({"path": "long.txt"}, "x\n[The file has 300 lines. Go on with line=232.]"),
        ({"path": "empty.txt"}, "[The file is empty.]"),
    ]
    script = script_of(reader=[*(Reply(tool_calls=[ToolCall("read_file", each)]) for each, _ in ranges), readings()])
    await read(repo, script)
    for told, (_, expected) in zip(script.told, ranges, strict=True):
        assert told.endswith(expected)


async def test_stepping_back_ends_after_three_rounds(repo):
    script = script_of(reflector=[reflection("Cover half too")])
    assert len((await read(repo, script)).reflections) == 3
    assert "To revise: Cover half too" in script.prompts("proposer")[3]


async def test_a_vague_or_constant_goal_is_sent_back(repo):
    vague = msgspec.structs.replace(GOAL, description="Make the calculator better")
    constant = goal(Check("Done", command="echo done"))
    script = script_of(proposer=[vague, constant, GOAL])
    assert (await read(repo, script)).goal == GOAL
    assert (
        "vague word 'better'" in script.prompts("proposer")[1] and "measures nothing" in script.prompts("proposer")[2]
    )
    with pytest.raises(WorkflowError, match=r"no valid goal in 3 tries.*--goal FILE"):
        await read(repo, script_of(proposer=[vague]))


@pytest.mark.parametrize("approved", [True, False])
async def test_nothing_runs_before_the_goal_is_approved(repo, approved):
    async with runtime_with(script_of()) as runtime:
        waiting = await run(mission, Mission(root=str(repo.root), model="script:", request="fix add"), runtime=runtime)
        for shown in ("`touch ran`", "Scope: calc.py", "calc.py is used by test_calc.py"):
            assert shown in waiting.pending[0].prompt
        assert not (repo.root / "ran").exists()
        await runtime.sessions.respond(waiting.session_id, approved)
        if approved:
            assert (await resume(mission, waiting.session_id, runtime=runtime)).state.distance == 0
        else:
            with pytest.raises(WorkflowError, match="not approved"):
                await resume(mission, waiting.session_id, runtime=runtime)
    assert (repo.root / "ran").exists() == approved


@pytest.mark.parametrize(
    ("request_", "message"), [(" \n", "request is empty"), ("x" * 100_001, "over 100,000")], ids=["empty", "huge"]
)
async def test_a_bad_request_is_refused(repo, request_, message):
    with pytest.raises(InvalidInput, match=message):
        await run(mission, Mission(root=str(repo.root), model="script:", request=request_))
