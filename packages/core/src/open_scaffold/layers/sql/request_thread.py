"""A thread that serves the event loop's requests in groups."""

from __future__ import annotations

import queue
import threading
import time
from collections import deque
from collections.abc import Callable, Sequence
from typing import Any

from open_scaffold.concurrency.loop import Latch, Loop

GROUP_SIZE = 128
"""It also bounds how many tasks wake in one turn of the loop."""

_QUICK = 0.002
"""While groups take less than this, and follow one another closely, the loop waits up to this long for each.

To go on, and be woken for the outcome, would cost it about as much.
"""
_CLOSELY = 0.005
_LATE_AFTER = 0.005
_PAUSE = 0.005

PENDING = object()


class Job:
    __slots__ = ("afterwards", "done", "outcome", "request")

    def __init__(self, request: Any, done: Latch) -> None:
        self.request, self.done = request, done
        self.outcome: Any = PENDING
        """What serving it gave, or the exception that it raised."""
        self.afterwards: Callable[[Any], None] | None = None
        """Called on the loop with the outcome."""

    async def result(self) -> Any:
        await self.done.wait()
        if isinstance(self.outcome, Exception):
            raise self.outcome
        return self.outcome


class GroupThread:
    """Serves requests in order. Those made in one turn of the loop, or while it is busy, form one group.

    `serve` gives an outcome for each request. `stalled` says that it is waiting for something outside this process.
    """

    def __init__(
        self,
        name: str,
        loop: Loop,
        serve: Callable[[list[Any]], Sequence[Any]],
        stalled: Callable[[], bool] = lambda: False,
    ) -> None:
        self._loop, self._serve, self._stalled = loop, serve, stalled
        self._waiting: deque[Job] = deque()
        self._group: list[Job] = []
        self._handed_over: queue.SimpleQueue[list[Job] | None] = queue.SimpleQueue()
        self._served: queue.SimpleQueue[Sequence[Any]] = queue.SimpleQueue()
        self._timing = False
        self._awaited = False
        """The loop is blocked on `_served`, and needs no waking."""
        self._quick_until = 0.0
        self._thread = threading.Thread(target=self._work, name=name, daemon=True)
        self._thread.start()

    @property
    def busy(self) -> bool:
        return bool(self._group)

    def submit(self, request: object) -> Job:
        if not self._waiting and not self._group:
            self._loop.soon(self._hand_over)
        job = Job(request, self._loop.latch())
        self._waiting.append(job)
        return job

    def finish(self, last: object) -> Job:
        """Serve one last request after those that wait, and end the thread."""
        job = self.submit(last)
        job.afterwards = lambda _: self._handed_over.put(None)
        return job

    def join(self) -> None:
        self._thread.join()

    def _hand_over(self) -> None:
        if self._group or not self._waiting:
            return
        self._group = [self._waiting.popleft() for _ in range(min(len(self._waiting), GROUP_SIZE))]
        self._handed_over.put(self._group)
        if time.perf_counter() < self._quick_until:
            self._wait(_QUICK)
        if self._group and not self._timing:
            self._time_group()

    def _time_group(self) -> None:
        self._timing = True
        group, worked = self._group, time.thread_time()
        self._loop.later(_LATE_AFTER, lambda: self._give_way(group, time.thread_time() - worked))

    def _give_way(self, timed: list[Job], loop_worked: float) -> None:
        """A loop that never rests starves the thread of the GIL, so it pauses for a group that is late."""
        self._timing = False
        if self._group is timed and loop_worked > _LATE_AFTER / 3 and not self._stalled():
            self._wait(_PAUSE)
        if self._group:
            self._time_group()

    def _wait(self, seconds: float) -> None:
        self._awaited = True
        try:
            self._collect(seconds)
        finally:
            self._awaited = False
        if self._group:  # it may have been served just now, and not announced
            self._collect()

    def _collect(self, patience: float = 0) -> None:
        try:
            outcomes = self._served.get(timeout=patience)
        except queue.Empty:
            return
        group, self._group = self._group, []
        if self._waiting:
            self._loop.soon(self._hand_over)
        for job, outcome in zip(group, outcomes, strict=True):
            job.outcome = outcome
            job.done.set()
            if job.afterwards:
                job.afterwards(outcome)

    def _work(self) -> None:
        while group := self._handed_over.get():
            began = time.perf_counter()
            try:
                outcomes = self._serve([job.request for job in group])
            except Exception as error:
                outcomes = [error] * len(group)
            ended = time.perf_counter()
            self._quick_until = ended + _CLOSELY if ended - began < _QUICK else 0
            self._served.put(outcomes)
            if not self._awaited:
                self._loop.from_thread(self._collect)
