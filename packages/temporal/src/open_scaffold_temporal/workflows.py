"""What Temporal runs and remembers: names, ids and delays, and nothing from inside a session.

Open runs are replayed against this file after an upgrade, so its names and the order of its commands must stay.
"""

from contextlib import suppress
from dataclasses import dataclass
from datetime import timedelta
from typing import Any

from temporalio import workflow
from temporalio.common import RetryPolicy

SESSION = "scaffold.session"
WAKE = "wake"
ADVANCE = "scaffold.advance"
START = "scaffold.start"

HEARTBEAT_TIMEOUT = timedelta(seconds=60)
"""Long, as each beat is a write for Temporal. A dead worker's sessions move sooner: their leases end, and wake them."""
_LONGEST_TURN = timedelta(days=3650)
_TURNS_PER_RUN = 10
"""Then the workflow continues as new, so that no history grows."""


@dataclass(frozen=True)
class Turn:
    workflow: str
    """For a child, that of the session at the top."""
    session_id: str


@workflow.defn(name=SESSION, sandboxed=False)
class SessionWorkflow:
    """Advances a session, and keeps its timer.

    With no timer to keep, it ends, and the next wake-up starts it again: a question costs Temporal nothing.
    """

    def __init__(self) -> None:
        self._woken = False
        self._turns: list[workflow.ActivityHandle[float | None]] = []

    @workflow.signal(name=WAKE)
    def wake(self) -> None:
        self._woken = True

    @workflow.run
    async def run(self, turn: Turn) -> None:
        for _ in range(_TURNS_PER_RUN):
            self._woken = False
            # A wake-up does not wait for a turn that is out: its worker may be gone. The lease lets only one run.
            self._turns = [*(each for each in self._turns if not each.done()), _start(turn)]
            await workflow.wait_condition(lambda: self._delay() is not None or all(each.done() for each in self._turns))
            if (delay := self._delay()) is None:
                return
            if delay:
                with suppress(TimeoutError):
                    await workflow.wait_condition(lambda: self._woken, timeout=delay)
        workflow.continue_as_new(turn)

    def _delay(self) -> float | None:
        """Seconds until the next turn, if anything has asked for one."""
        asked = [0.0 if each.exception() else each.result() for each in self._turns if each.done()]
        return 0.0 if self._woken else min((delay for delay in asked if delay is not None), default=None)


def _start(turn: Turn) -> workflow.ActivityHandle[float | None]:
    handle = workflow.start_activity(
        ADVANCE,
        turn,
        start_to_close_timeout=_LONGEST_TURN,
        heartbeat_timeout=HEARTBEAT_TIMEOUT,
        retry_policy=RetryPolicy(maximum_attempts=1),
    )
    handle.add_done_callback(lambda done: done.cancelled() or done.exception())  # or asyncio logs a lost one
    return handle


@workflow.defn(name=START, sandboxed=False)
class StartWorkflow:
    """What a schedule fires. The session is named after the firing, so a retry finds it and makes no second."""

    @workflow.run
    async def run(self, workflow_name: str, input: Any = None) -> Any:
        return await workflow.execute_activity(
            START, args=[workflow_name, input], start_to_close_timeout=timedelta(seconds=10)
        )
