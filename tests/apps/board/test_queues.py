"""How tasks move: claims, blockers, escalation, cancel and retry."""

import json
import signal

import anyio
import psutil
import pytest

from open_scaffold import StoreError, open_runtime
from open_scaffold_board.attempts import Metrics, Run
from open_scaffold_board.board import open_board
from open_scaffold_board.tasks import Task
from tests.apps.board.support import HANG, PLAN, PLANNER, PRETEND, WORK, script, wait_until

RACER = """
import json, os, pathlib, sys, time
from open_scaffold_board.board import open_board
outside, taken = pathlib.Path(os.environ["OUTSIDE"]), []
with open_board(pathlib.Path.cwd()) as board, board.runners.join() as name:
    def wait_for_all(stage):
        (outside / f"{stage}-{name}").touch()
        while len(list(outside.glob(f"{stage}-*"))) < 8:
            time.sleep(0.01)
    wait_for_all("ready")
    while claim := board.claims.take(name, name, "implement"):
        taken.append(claim.task.id)
        board.claims.free(board.runners.is_alive, 3600)
        if len(taken) == 1:
            wait_for_all("racing")
    wait_for_all("finished")
(outside / f"taken-{name}").write_text(json.dumps(taken))
"""


def sessions(project):
    async def read():
        async with open_runtime(project.root / ".scaffold/board/sessions.db") as runtime:
            return {info.id: info.status for info in await runtime.sessions.list()}

    return anyio.run(read)


def test_eight_processes_racing_for_200_tasks_never_claim_one_twice(project):
    project("add", *(project.task_file(f"t{number}") for number in range(200)))
    racers = [project.start(program=("-c", RACER)) for _ in range(8)]
    assert [racer.wait() for racer in racers] == [0] * 8, project.read("output")
    taken = [json.loads(path.read_text()) for path in project.outside.glob("taken-*")]
    assert all(taken) and sorted(id for ids in taken for id in ids) == sorted(f"t{number}" for number in range(200))


def test_processes_that_share_a_board_do_and_merge_each_task_once(project):
    project.configure(*[f'echo $SCAFFOLD_TASK_ID >> "$OUTSIDE/worked"; {WORK}'] * 2)
    ids = [f"t{number}" for number in range(9)]
    project("add", *map(project.task_file, ids))
    runners = [project.start("run", "--until-idle") for _ in range(3)]
    assert [runner.wait() for runner in runners] == [0] * 3, project.read("output")
    assert sorted(project.read("worked").split()) == ids
    assert sorted(subject for subject in project.subjects() if subject.startswith("Do")) == [f"Do {id}" for id in ids]
    assert project.git("status", "--porcelain") == ""


def test_claims_go_by_role_then_priority_then_age(project):
    with open_board(project.root) as board:
        for id, priority, role in [("z", "P2", "a"), ("other", "P0", "b"), ("y", "P2", "a"), ("urgent", "P1", "a")]:
            board.queues.add(Task(id=id, title=id, priority=priority, role=role), id)
        claims = [board.claims.take("runner", "agent", "a") for _ in range(4)]
    assert [claim and claim.task.id for claim in claims] == ["urgent", "z", "y", None]


def test_nothing_becomes_provisional_without_metrics(project):
    project.add("a")
    with open_board(project.root) as board:
        claim = board.claims.take("runner", "agent", "implement")
        with pytest.raises(StoreError, match="nothing_is_provisional_without_metrics"):
            board.queues.move("a", "provisional")
        assert board.claims.submit(claim, Metrics(Run(agent="agent", exit_code=0, seconds=1), None, []))
    assert project.queues() == {"a": "provisional"}


def test_a_freed_claim_can_change_nothing(project):
    project.add("a")
    with open_board(project.root) as board, board.runners.join() as runner:
        claim = board.claims.take(runner, "agent", "implement")
        assert board.claims.free(board.runners.is_alive, 3600) == []
        board.database("UPDATE tasks SET claimed_at = claimed_at - 3601")
        assert board.claims.free(board.runners.is_alive, 3600) == ["a"]
        assert board.claims.settle(claim, "done", 1, "") is None
    assert project.queues() == {"a": "incoming"}


def test_the_agent_of_a_claim_that_is_too_old_stops_before_another_starts(project):
    survivors = 'for pid in $(cat "$OUTSIDE/pids"); do kill -0 $pid && touch "$OUTSIDE/overlap"; done; '
    project.configure(HANG)
    project.add("a")
    holder = project.start("run", "--until-idle")
    project.hanging()
    holder.send_signal(signal.SIGTERM)  # it goes on with this attempt, but claims no other
    wait_until(lambda: "Stopping" in project.read("output"))
    with open_board(project.root) as board:
        board.database("UPDATE tasks SET claimed_at = claimed_at - 3601")
    project.configure(survivors + WORK)
    project.run()
    assert (holder.wait(), project.verdicts("a")) == (0, ["accepted"])
    assert not (project.outside / "overlap").exists()


def test_a_task_is_promoted_when_all_its_blockers_are_done(project):
    project.configure(script({"last:*": f"test -f a.txt -a -f b.txt && {{ {WORK}; }}"}))
    project.add("last", blocked_by="A, b", priority="P0")
    project.add("a")
    assert "last has the unknown blocker b" in project.run().stderr
    assert project.queues() == {"a": "done", "last": "blocked"}
    project.add("b")
    project.run()
    assert project.verdicts("last") == ["accepted"]
    assert "added: incoming" in project.add("later", blocked_by="last").stdout


def test_a_cycle_is_reported_and_can_be_corrected(project):
    project.add("a", blocked_by="b")
    project.add("behind", blocked_by="a")
    assert "in a cycle: a, b." in project.add("b", blocked_by="a").stderr
    assert "in a cycle: a, b." in project.json("status")["problems"][0]
    project("add", "--replace", project.task_file("b"))
    assert (project.queues()["b"], project.json("status")["problems"]) == ("incoming", [])


def test_two_failures_of_a_complex_task_give_a_plan_whose_micro_tasks_finish_it(project):
    project.configure(script({"a:*": PRETEND}), PLANNER)
    project.add("a", complexity="XL")
    project.add("after", blocked_by="a")
    project.run()
    project.run()
    assert project.verdicts("a") == ["rejected", "escalated"]
    assert project.queues() == dict.fromkeys(["a", "after", "a-plan", "a-1", "a-2", "a-3"], "done")
    assert project.subjects() == ["Do after", "Do a-3", "Do a-2", "Do a-1", "Start"]
    assert all(text in project.read("prompt-a-plan-1") for text in ("Text of a.", "No commit was made."))
    assert all(text in project.read("prompt-a-1-1") for text in ("drops the last line", "text.splitlines()"))
    assert set(sessions(project).values()) == {"completed"}


def test_a_bad_plan_is_rejected_with_its_reason_and_a_plan_may_be_a_file(project):
    (project.outside / "plan").write_text(PLAN)
    planner = script({"*:1": 'grep -v "Task 2" "$OUTSIDE/plan"'}, 'cp "$OUTSIDE/plan" PLAN.md; echo Saved')
    project.configure({"role": "plan", "command": planner})
    project.add("a", role="plan")
    project.add("a-2", role="other")
    project.run()
    assert "Row 2 has no section" in project.read("prompt-a-2")
    assert project.json("show", "a-3")["waitsFor"] == ["a-1", "a-2.2"]


@pytest.mark.parametrize("failing", ["a-plan", "a-2"])
def test_three_failures_of_the_boards_own_task_fail_its_parent_until_a_retry(project, failing):
    planner = PLANNER | {"command": script({f"{failing}:*": PRETEND}, PLANNER["command"])}
    project.configure(script({f"a:*|{failing}:*": PRETEND}), planner)
    project.add("a")
    project.run()
    assert project.verdicts("a") == ["rejected", "rejected", "escalated"]
    assert project.verdicts(failing) == ["rejected", "rejected", "failed"]
    assert {id for id, queue in project.queues().items() if queue == "failed"} == {"a", failing}
    assert sessions(project)["task:a"] == "failed"
    project.configure(script({}), PLANNER)
    project("retry", "a" if failing == "a-plan" else failing)
    project.run()
    assert set(project.queues().values()) == {"done"} and len(project.queues()) == 5
    assert "Why the last attempt was rejected" in project.read(f"prompt-{failing}-1")
    assert sessions(project)["task:a:2"] == "completed"


def test_an_escalation_can_be_taken_back_or_cancelled(project):
    project.configure(PRETEND)
    project.add("a", complexity="high")
    project.run()
    project("retry", "a")
    assert project.queues() == {"a": "incoming", "a-plan": "cancelled"}
    project.run()
    project("cancel", "a")
    assert project.queues() == dict.fromkeys(["a", "a-plan", "a-plan.2"], "cancelled")
    assert sessions(project) == {"task:a": "aborted", "task:a:2": "aborted"}


def test_cancel_stops_a_running_agent_and_a_watching_board_takes_the_retry(project):
    command = f'if test -e "$OUTSIDE/pids"; then {WORK}; else {HANG}; fi'
    project.configure({"command": command, "interval_seconds": 0.1})
    project.add("a")
    runner = project.start("run")
    pids = project.hanging()
    project("cancel", "a")
    wait_until(lambda: not any(map(psutil.pid_exists, pids)))
    assert project.queues() == {"a": "cancelled"}
    project("retry", "A")
    wait_until(lambda: project.queues() == {"a": "done"})
    runner.send_signal(signal.SIGINT)
    assert runner.wait() == 0
    assert "nothing to cancel" in project("cancel", "a", status=2).stderr
    assert "Only a failed or cancelled" in project("retry", "a", status=2).stderr
