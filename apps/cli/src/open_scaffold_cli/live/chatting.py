"""A chat on the terminal. What it shows comes from the log, so it is the same whichever process replies."""

from __future__ import annotations

import signal
import sys
import uuid
from collections.abc import Awaitable, Callable
from contextlib import suppress
from typing import Any

import anyio

from open_scaffold import (
    InvalidInput,
    Runtime,
    ScaffoldError,
    SessionBusy,
    SessionInfo,
    SessionNotFound,
    Workflow,
    resume,
)
from open_scaffold import events as ev
from open_scaffold_cli.conversations import history_lines
from open_scaffold_cli.invoking import DONE, WAITING, report, unwrapped
from open_scaffold_cli.live.asking import ask, can_ask
from open_scaffold_cli.live.interrupts import interruptible
from open_scaffold_cli.live.running import say_how_to_go_on
from open_scaffold_cli.live.story import YOU, question_lines
from open_scaffold_cli.live.view import View, live_view
from open_scaffold_cli.output import styled
from open_scaffold_cli.stored import PAGE
from open_scaffold_cli.text import short_id

_LOOK_AGAIN = 0.1
"""Seconds between tries at a session that another process is running."""


async def converse(
    workflow: Workflow[Any],
    *,
    runtime: Runtime,
    session_id: str | None,
    go_on: Callable[[str], str],
    database: str | None,
    opening: Any = None,
) -> int:
    """Chat until the input ends, and give the exit status. `opening` is the first message of a new session."""
    async with live_view() as view:
        chat = _Chat(view, runtime, workflow, session_id or uuid.uuid4().hex)
        await chat.talk(opening)
    if (info := await chat.info()) is None:
        return DONE
    say_how_to_go_on(info, go_on(short_id(info.id)), database)
    return DONE if info.status == "waiting" and not info.pending else WAITING


class _Chat:
    def __init__(self, view: View, runtime: Runtime, workflow: Workflow[Any], id: str) -> None:
        self._view = view
        self._runtime = runtime
        self._workflow = workflow
        self._id = id
        self._shown = 0
        """How many of the log's events have been shown."""
        self._typed: set[str] = set()
        """The messages that stand on the screen as they were typed."""
        self._last_asked: str | None = None
        self._asking = anyio.CancelScope()
        self._is_leaving = False
        view.story.is_chat = True

    async def info(self) -> SessionInfo | None:
        with suppress(SessionNotFound):
            return await self._runtime.sessions.get(self._id)
        return None

    async def talk(self, opening: Any) -> None:
        view, info = self._view, await self.info()
        view.print([styled((self._workflow.name, "bold"), (f"  session {self._id}", "dim"))])
        if can_ask(view):
            view.print([styled(("Ctrl-C stops a reply. Alt-Enter starts a new line. Ctrl-D leaves.", "dim"))])
        if info is not None:
            await self._catch_up(info)
        is_open = await self._reply() if info else opening is None or await self._send(opening, is_typed=False)
        read = self._keyboard() if can_ask(view) else _piped_line
        while is_open and (text := await read()) is not None:
            if text.strip():
                is_open = await self._send(text, is_typed=can_ask(view))

    async def _catch_up(self, info: SessionInfo) -> None:
        """Show the history, and after it what the state has yet to hold: the reply that is under way."""
        sessions = self._runtime.sessions
        recent = await sessions.events(self._id, max(info.length - PAGE, 0), info.length)
        began = next((each.position for each in reversed(recent) if isinstance(each.payload, ev.PhaseEntered)), None)
        self._shown = began if began is not None else recent[0].position
        state = await sessions.state(self._id, self._shown)
        self._view.print(history_lines((state or {}).get("messages", [])))
        for event in recent:
            if event.position >= self._shown:
                self._show(event)
        self._view.story.usage = info.usage

    async def _send(self, message: Any, is_typed: bool) -> bool:
        try:
            sent = await self._runtime.sessions.send(self._id, message, workflow=self._workflow.name)
        except InvalidInput as refusal:
            if not is_typed:
                raise
            report(refusal)
            return True
        if is_typed:
            self._typed.add(sent)
        return await self._reply()

    async def _reply(self) -> bool:
        """Go on until it is the user's turn. False if the chat is to be left."""
        async with (
            interruptible(self._leave, signals=[signal.SIGTERM]),
            interruptible(self._stop, signals=[signal.SIGINT]),
        ):
            info = await self._run()
            while info.pending and info.status == "waiting" and not self._is_leaving:
                request = info.pending[0]
                if request.id != self._last_asked:
                    self._view.print(question_lines(request))
                if not can_ask(self._view):
                    return False  # The next line of a pipe would deny it unseen.
                with anyio.CancelScope() as self._asking:
                    await ask(self._view, self._runtime, self._id, request)
                if self._is_leaving or request in (info := await self._run()).pending:
                    return False
            return info.status == "waiting" and not self._is_leaving
        return False  # A second signal cancelled the block.

    async def _leave(self) -> None:
        """A tool that was killed in flight would run again, so the work in flight finishes first."""
        self._is_leaving = True
        with suppress(ScaffoldError):  # A store that fails is reported by the run.
            await self._runtime.sessions.pause(self._id)
        self._view.print([styled(("Pausing once the work in flight is done.", "yellow"))])
        self._asking.cancel()

    async def _stop(self) -> None:
        await self._runtime.sessions.cancel_round(self._id)
        self._asking.cancel()

    async def _run(self) -> SessionInfo:
        sessions = self._runtime.sessions
        with unwrapped():
            async with anyio.create_task_group() as tasks:
                tasks.start_soon(self._follow)
                while True:
                    with suppress(SessionBusy):
                        await resume(self._workflow, self._id, runtime=self._runtime)
                        break
                    await anyio.sleep(_LOOK_AGAIN)
                tasks.cancel_scope.cancel()
        info = await sessions.get(self._id)
        for event in await sessions.events(self._id, self._shown, info.length):
            self._show(event)
        return info

    async def _follow(self) -> None:
        async with self._runtime.sessions.follow(self._id, self._shown) as events:
            async for event in events:
                self._show(event)

    def _show(self, event: ev.Event) -> None:
        self._shown, payload = event.position + 1, event.payload
        if isinstance(payload, ev.InputRequested):
            self._last_asked = payload.id
        if not (isinstance(payload, ev.InputMessage) and payload.id in self._typed):
            self._view.show(event)

    def _keyboard(self) -> Callable[[], Awaitable[str | None]]:
        from prompt_toolkit import PromptSession  # This is slow to import, and a pipe needs none of it.
        from prompt_toolkit.formatted_text import FormattedText
        from prompt_toolkit.key_binding import KeyBindings

        keys = KeyBindings()
        keys.add("escape", "enter")(lambda pressed: pressed.current_buffer.newline(copy_margin=False))
        session: PromptSession[str] = PromptSession(
            FormattedText([("ansicyan bold", YOU)]),
            prompt_continuation=" " * len(YOU),
            key_bindings=keys,
            interrupt_exception=_Cleared,
        )

        async def read() -> str | None:
            with self._view.still(), suppress(EOFError):
                print()
                try:
                    return await session.prompt_async(handle_sigint=False, set_exception_handler=False)
                except _Cleared:
                    # A Ctrl-C that came just too late to stop a reply must not end the chat.
                    self._view.print([styled(("Ctrl-D leaves.", "dim"))])
                    return ""
            return None

        return read


class _Cleared(Exception):
    """Ctrl-C while a message is being typed."""


async def _piped_line() -> str | None:
    line = await anyio.to_thread.run_sync(sys.stdin.readline, abandon_on_cancel=True) if sys.stdin else ""
    return line.removeprefix("\ufeff").rstrip("\r\n") if line else None
