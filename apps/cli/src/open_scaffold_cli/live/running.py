"""Running a session under the live view, and saying how it ended and how to go on."""

from __future__ import annotations

import re
import time
from collections.abc import Callable, Collection
from contextlib import suppress
from typing import Any

import anyio
import typer
from msgspec.structs import replace

from open_scaffold import Event, InputRequest, Runtime, ScaffoldError, SessionInfo, SessionNotFound, Workflow, run
from open_scaffold import events as ev
from open_scaffold_cli.functions import say_awaited_signals
from open_scaffold_cli.invoking import exit_status, report
from open_scaffold_cli.live.asking import ask, can_ask
from open_scaffold_cli.live.interrupts import interruptible
from open_scaffold_cli.live.story import completion_lines, phase_line, question_lines, work_name
from open_scaffold_cli.live.view import View, live_view
from open_scaffold_cli.options import command_line
from open_scaffold_cli.output import despite_closed_pipe, print_json, say, styled
from open_scaffold_cli.stored import PAGE
from open_scaffold_cli.text import STATUS_STYLES, count, duration, joined, safe, short_id, usage_text

_WORD_SECONDS = 0.03
_ANSWER_HINTS = {"approval": "yes", "choice": "OPTION", "freeform": "TEXT", "form": "JSON"}


async def run_live(
    workflow: Workflow[Any],
    input: Any = None,
    *,
    runtime: Runtime,
    go_on: Callable[[str], str],
    session_id: str | None = None,
    database: str | None = None,
    as_json: bool = False,
    unattended: Callable[[InputRequest], Any] | None = None,
    paced: bool = False,
    dead_ends: Collection[str] = (),
    **settings: Any,
) -> SessionInfo:
    """Run or continue a session as `scaffold run` does, and give where it stands. `exit_status(info.status)` fits it.

    `go_on(id)` is the command that continues it, and `database` is repeated in the other commands that are printed.
    `unattended(request)` answers when there is no terminal. `paced` shows recorded text word by word. `settings`
    go to `run`. A session that fails is reported and returned; one with a wrong set-up ends the command with status 2.
    After an error whose code is among `dead_ends`, resuming cannot help, so it is not offered.
    """
    began, failure = time.monotonic(), None
    async with live_view() as view:
        view.story.is_function, view.story.is_chat = workflow.style == "function", workflow.style == "chat"
        watcher = _Watcher(view, runtime, workflow.name, unattended, paced)
        await watcher.catch_up(session_id)
        async with interruptible(watcher.pause, last_words=lambda: watcher.last_words(go_on)):
            try:
                await run(workflow, input, runtime=runtime, observer=watcher, session_id=session_id, **settings)
            except ScaffoldError as error:
                failure = error
    if watcher.session_id is None:
        raise failure or KeyboardInterrupt
    info = await runtime.sessions.get(watcher.session_id)
    with despite_closed_pipe():
        say(*outcome(info, duration(time.monotonic() - began)))
        await say_awaited_signals(runtime, info, database)
        if failure is not None:
            report(failure, info.error if (info.error or {}).get("message") == failure.message else None)
        if failure is None or failure.code not in dead_ends:
            say_how_to_go_on(info, go_on(short_id(info.id)), database)
    if as_json:
        state = await runtime.sessions.state(info.id)
        result = {"sessionId": info.id, "status": info.status, "state": state, "pending": info.pending}
        print_json(result | {"phase": info.phase, "usage": info.usage, "error": failure and failure.to_dict()})
    if failure is not None and exit_status(failure) != exit_status(info.status):
        raise typer.Exit(exit_status(failure))
    return info


def outcome(info: SessionInfo, *details: str) -> list[str | tuple[str, str]]:
    mark = {"completed": "✓", "failed": "✗", "aborted": "✗"}.get(info.status, "‖")
    summary = joined(usage_text(info.usage), *details)
    return [(f"{mark} {info.status}", f"bold {STATUS_STYLES[info.status]}"), (f"  {summary}".rstrip(), "dim")]


def say_how_to_go_on(info: SessionInfo, go_on: str, database: str | None) -> None:
    if info.status in ("completed", "aborted"):
        return
    for line in respond_commands(info, database):
        say(("Answer with: ", "dim"), line)
    say(("Once that is fixed, go on with: " if info.status == "failed" else "Go on with:  ", "dim"), go_on)


def respond_commands(info: SessionInfo, database: str | None) -> list[str]:
    several = len(info.pending) > 1
    return [
        command_line(
            "respond",
            short_id(info.id),
            _ANSWER_HINTS[request.type],
            request_id=request.id if several else None,
            database=database,
        )
        for request in info.pending
    ]


class _Watcher:
    """The run's observer."""

    def __init__(
        self, view: View, runtime: Runtime, name: str, unattended: Callable[[InputRequest], Any] | None, paced: bool
    ) -> None:
        self.session_id: str | None = None
        self._view = view
        self._runtime = runtime
        self._name = name
        self._unattended = unattended
        self._paced = paced and view.is_live
        self._opened = anyio.Event()
        self._recap: list[Any] = []
        self._last_shown: str | None = None
        """The question that the cursor is right below."""

    async def catch_up(self, session_id: str | None) -> None:
        """Read a stored session's current round, for its bar, and for what an open question is about."""
        try:
            info = await self._runtime.sessions.get(session_id or "")
        except SessionNotFound:
            return
        events: list[Event] = []
        for stop in range(info.length, 0, -PAGE):
            page = await self._runtime.sessions.events(info.id, max(stop - PAGE, 0), stop)
            events[:0] = page
            if any(isinstance(event.payload, ev.PhaseEntered | ev.PhaseRepeated) for event in page):
                break
        story = self._view.story
        for event in events:
            story.tell(event)
        story.usage, story.pausing = info.usage, False
        story.calls.clear()
        replies = [event.payload for event in events if isinstance(event.payload, ev.AgentCompleted)]
        if info.pending and replies:
            self._recap += completion_lines(f"{work_name(replies[-1])}, earlier", replies[-1], None)
        if info.phase and not (story.is_function or story.is_chat) and info.status not in ("completed", "aborted"):
            self._recap.append(phase_line(info.phase))

    async def pause(self) -> None:
        await self._opened.wait()
        if busy := len(self._view.story.calls):
            waits = f"Pausing: waiting for {count(busy, 'call')} in flight. Ctrl-C again stops at once."
            self._view.print([styled((waits, "yellow"))])
        self._paced = False
        with suppress(ScaffoldError):  # a store that fails is reported by the run
            await self._runtime.sessions.pause(self.session_id or "")

    def last_words(self, go_on: Callable[[str], str]) -> str:
        return f"Stopped. Go on with: {safe(go_on(short_id(self.session_id)))}\n" if self.session_id else ""

    def started(self, session_id: str) -> None:
        self.session_id = session_id
        self._view.print([styled((self._name, "bold"), (f"  session {session_id}", "dim")), *self._recap])
        self._opened.set()

    async def event(self, event: Event) -> None:
        payload = event.payload
        if self._paced and isinstance(payload, ev.TextDelta):
            for word in re.findall(r"\s*\S+|\s+", payload.delta):
                self._view.show(replace(event, payload=replace(payload, delta=word)))
                await anyio.sleep(_WORD_SECONDS if self._paced else 0)
        else:
            self._view.show(event)
        if isinstance(payload, ev.InputRequested):
            self._last_shown = payload.id

    async def input_requested(self, request: InputRequest) -> Any:
        assert self.session_id is not None
        if request.id != self._last_shown:
            self._view.print(question_lines(request))
        if can_ask(self._view):
            return await ask(self._view, self._runtime, self.session_id, request)
        return self._unattended(request) if self._unattended else None
