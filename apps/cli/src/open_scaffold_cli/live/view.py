"""Drawing a story: its final lines, and below them, on a terminal, the work in flight."""

from __future__ import annotations

from collections.abc import AsyncIterator, Iterable, Iterator
from contextlib import asynccontextmanager, contextmanager
from datetime import UTC, datetime
from itertools import islice

import anyio
from rich.console import Group, RenderableType
from rich.live import Live
from rich.spinner import Spinner
from rich.text import Text

from open_scaffold import Event
from open_scaffold_cli.invoking import unwrapped
from open_scaffold_cli.live.story import Call, Line, Quote, Story
from open_scaffold_cli.logs import without_failures
from open_scaffold_cli.output import console, despite_closed_pipe, is_terminal, styled
from open_scaffold_cli.text import brief, duration, joined, safe, usage_text

_FRAME = 0.08
_SHOWN_CALLS = 8
_BAR_WIDTH = 30
_GUTTER = ("    │ ", "dim")


class View:
    """`async with live_view() as view`, then `view.show(event)` for each event of one session."""

    def __init__(self) -> None:
        self.story = Story()
        self.console = console()
        self.is_live = is_terminal(self.console)
        self._waiting: list[Text] = []
        """Lines go out once a frame, as each print redraws everything below it."""
        self._live: Live | None = None
        self._spinner = Spinner("dots", style="cyan")

    def show(self, event: Event) -> None:
        self.print(self.story.tell(event))

    def print(self, lines: Iterable[Line]) -> None:
        for line in lines:
            self._waiting += self._quoted(line) if isinstance(line, Quote) else [line]
        if self._live is None:
            self._flush()

    @contextmanager
    def still(self) -> Iterator[None]:
        """Give the terminal to someone else for a while."""
        self.stop()
        try:
            yield
        finally:
            self._start()

    def stop(self) -> None:
        if live := self._live:
            self._live = None
            live.update(Group())
            live.stop()
        self._flush()

    def _start(self) -> None:
        if self.is_live:
            self._live = Live(Group(), console=self.console, auto_refresh=False, transient=True)
            self._live.start()

    async def _animate(self) -> None:
        while self.is_live:
            if self._live is not None:
                self._live.update(Group(*self._in_flight()))
                self._flush()
                self._live.refresh()
            await anyio.sleep(_FRAME)

    def _flush(self) -> None:
        lines, self._waiting = self._waiting, []
        with despite_closed_pipe():
            if lines and self.is_live:
                self.console.print(Text("\n").join(lines), soft_wrap=True)
            elif lines:
                print(*(line.plain for line in lines), sep="\n", file=self.console.file, flush=True)

    def _quoted(self, quote: Quote) -> list[Text]:
        text = Text(safe(quote.text).strip("\n").rstrip(), quote.style)
        width = max(self.console.width - len(_GUTTER[0]), 20)
        lines = text.wrap(self.console, width) if self.is_live else text.split()
        quoted = [Text.assemble(_GUTTER, line) for line in lines]
        for line in quoted:
            line.rstrip()
        return quoted

    def _in_flight(self) -> Iterator[RenderableType]:
        story, calls = self.story, self.story.in_flight
        shown = list(islice(calls, min(_SHOWN_CALLS, max(1, (self.console.height - 5) // 2))))
        room = max(1, min(12, (self.console.height - 5) // max(len(shown), 1) - 1))
        for call in shown:
            heading = Text.assemble("  ", self._spinning(), " ", brief(call.name))
            if call.fraction is not None:
                heading.append_text(Text.assemble("  ", _bar(call.fraction), f" {call.fraction:.0%}"))
            yield _unbroken(heading.append(f"  {brief(call.note)}", "dim"))
            yield from self._tail(call, room)
        if more := len(calls) - len(shown):
            yield styled((f"    and {more:,} more", "dim"))
        if (fanout := story.fanout) and fanout.total:
            failed = f"  {len(fanout.failed):,} failed" if fanout.failed else ""
            bar = _bar(fanout.done / fanout.total)
            yield _unbroken(Text.assemble("  ", bar, f" {fanout.done:,}/{fanout.total:,}", (failed, "red")))
        left = (story.wake_at - datetime.now(UTC)).total_seconds() if story.wake_at else 0
        if status := joined(f"wakes in {duration(left)}" if left >= 1 else "", usage_text(story.usage)):
            yield _unbroken(styled((f"  {status}", "dim")))

    def _tail(self, call: Call, room: int) -> list[Text]:
        pieces = call.pieces or call.thinking
        pieces[:] = ["".join(pieces)] if pieces else []
        if not pieces:
            return []
        # Cut at a paragraph, and only now and then within one, so that lines do not shift as text arrives.
        text, keep = pieces[0], room * self.console.width
        start = max(text.rfind("\n", 0, max(len(text) - keep, 0)) + 1, (len(text) // keep - 4) * keep)
        return self._quoted(Quote(text[start:], "" if call.pieces else "dim italic"))[-room:]

    def _spinning(self) -> Text:
        frame = self._spinner.render(self.console.get_time())
        assert isinstance(frame, Text)
        return frame


@asynccontextmanager
async def live_view() -> AsyncIterator[View]:
    """A view on stdout, or with --json on stderr."""
    view = View()
    view._start()
    try:
        with unwrapped(), without_failures():
            async with anyio.create_task_group() as tasks:
                tasks.start_soon(view._animate)
                yield view
                tasks.cancel_scope.cancel()
    finally:
        view.stop()


def _bar(fraction: float) -> Text:
    filled = round(max(0, min(fraction, 1)) * _BAR_WIDTH)
    return Text.assemble(("━" * filled, "cyan"), ("─" * (_BAR_WIDTH - filled), "dim"))


def _unbroken(text: Text) -> Text:
    text.no_wrap, text.overflow = True, "ellipsis"
    return text
