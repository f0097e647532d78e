import msgspec
import pytest

from open_scaffold import InvalidInput, WorkflowError, resume, run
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
    script = script_of(reader=[readings(0.3)], reflector=[reflection(who=0.8, when=0.1)])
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
