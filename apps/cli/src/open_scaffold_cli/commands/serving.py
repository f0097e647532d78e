"""worker and serve."""

from __future__ import annotations

import re
import signal
from collections.abc import Awaitable, Callable, Sequence
from contextlib import AbstractAsyncContextManager
from datetime import UTC, datetime
from functools import partial
from typing import Annotated, Any

import anyio
import typer

from open_scaffold import Event, InvalidInput, Runtime, Workflow, open_runtime
from open_scaffold import events as ev
from open_scaffold_cli import targets
from open_scaffold_cli.invoking import DONE, WAITING, command
from open_scaffold_cli.live.interrupts import interruptible
from open_scaffold_cli.live.story import crash_text, dropped_text
from open_scaffold_cli.logs import without_failures
from open_scaffold_cli.options import Database, Model, ModeOption, Recordings, database_address, pairs, without_secrets
from open_scaffold_cli.output import despite_closed_pipe, say
from open_scaffold_cli.stored import require_database
from open_scaffold_cli.text import STATUS_STYLES, brief, short_id

Concurrency = Annotated[int, typer.Option(min=1, metavar="N", help="How many sessions run at once.")]
Per = Annotated[
    list[str] | None,
    typer.Option(
        metavar="KEY=N", help="At most N run for each value of this metadata key, across workers. It can be repeated."
    ),
]

_STOPPED_AT_ONCE = "Stopped at once. The work that was in flight will run again."


@command
async def worker(
    target: Annotated[list[str], typer.Argument(metavar="TARGET", help="A file or module gives all of its workflows.")],
    concurrency: Concurrency = 100,
    per: Per = None,
    temporal: Annotated[
        str | None, typer.Option(metavar="ADDRESS", help="Run them on this Temporal server, such as localhost:7233.")
    ] = None,
    task_queue: Annotated[str | None, typer.Option(metavar="NAME", help="Temporal's task queue.")] = None,
    namespace: Annotated[str | None, typer.Option(metavar="NAME", help="Temporal's namespace.")] = None,
    mode: ModeOption = None,
    recordings: Recordings = None,
    model: Model = None,
    database: Database = None,
) -> int:
    """A session is ready when it is queued, answered, due or interrupted. Several workers may share a database.
    Ctrl-C or SIGTERM lets the work in flight finish, and a second one stops at once.

    Examples:
      scaffold worker flows.py
      scaffold worker app.flows:blog app.flows:triage --concurrency 20
      scaffold worker flows.py --per tenant=2
    """
    given = {"task_queue": task_queue, "namespace": namespace}
    places: dict[str, Any] = {name: value for name, value in given.items() if value}
    if places and temporal is None:
        raise InvalidInput("--task-queue and --namespace need --temporal ADDRESS.")
    if per and temporal is not None:
        raise InvalidInput(
            "--per does not work with --temporal: Temporal hands the sessions out, and has no limit for each key. "
            "Leave one of them out."
        )
    limits = _limits(per)
    workflows, settings = _load(target, mode=mode, recordings=recordings, model=model, database=database)

    start: Callable[..., AbstractAsyncContextManager[object]] = partial(Runtime.worker, per=limits)
    if temporal is not None:
        import open_scaffold_temporal

        start = partial(open_scaffold_temporal.worker, address=temporal, **places)

    async def work(runtime: Runtime, stop: anyio.Event) -> None:
        async with start(runtime, workflows, concurrency=concurrency, grace=None):
            _tell(("Working", "bold"), f" on {_names(workflows)}, from {_shown(database)}. Ctrl-C stops.")
            _tell_schedules(workflows)
            await stop.wait()

    return await _until_stopped(work, settings)


@command
async def serve(
    target: Annotated[
        list[str] | None, typer.Argument(metavar="TARGET", help="A file or module gives all of its workflows.")
    ] = None,
    host: Annotated[str, typer.Option(metavar="ADDRESS", help="Any but loopback needs SCAFFOLD_TOKEN.")] = "127.0.0.1",
    port: Annotated[int, typer.Option(min=0, max=65535, metavar="N", help="0 takes a free one.")] = 42069,
    concurrency: Concurrency = 100,
    per: Per = None,
    mode: ModeOption = None,
    recordings: Recordings = None,
    model: Model = None,
    database: Database = None,
) -> int:
    """With no target it runs nothing, and shows the sessions that other processes run. It stops as a worker does.

    Examples:
      scaffold serve flows.py
      scaffold serve --database other.db
      SCAFFOLD_TOKEN=... scaffold serve flows.py --host 0.0.0.0
    """
    import open_scaffold_server

    if per and not target:
        raise InvalidInput("--per limits a worker, and with no target serve has none. Give it to the workers.")
    limits = _limits(per)
    workflows, settings = _load(target or [], mode=mode, recordings=recordings, model=model, database=database)
    if not workflows:
        require_database(database)

    def announce(url: str) -> None:
        _tell(("Inspector and API: ", "bold"), (url, "cyan"))
        doing = f"Running {_names(workflows)}, from" if workflows else "With no target, it only inspects"
        _tell((f"{doing} {_shown(database)}. Ctrl-C stops.", "dim"))
        _tell_schedules(workflows)

    async def work(runtime: Runtime, stop: anyio.Event) -> None:
        # The server takes the signals over, so it must pass each one on to the handler that is here now.
        ours: Any = signal.getsignal(signal.SIGINT)
        await open_scaffold_server.serve(
            workflows,
            runtime=runtime,
            concurrency=concurrency,
            per=limits,
            host=host,
            port=port,
            on_ready=announce,
            on_signal=partial(ours, signal.SIGINT, None),
        )

    return await _until_stopped(work, settings)


async def _until_stopped(work: Callable[[Runtime, anyio.Event], Awaitable[None]], settings: dict[str, Any]) -> int:
    """Print the sessions' news while `work` runs. The first signal sets its event, and the second cancels it."""
    stop = anyio.Event()

    async def drain() -> None:
        _tell(("Stopping once the work in flight is done. Ctrl-C again stops at once.", "yellow"))
        stop.set()

    async with open_runtime(**settings) as runtime:
        runtime.bus.subscribe(None, _print_news)
        with without_failures():
            async with interruptible(drain, last_words=lambda: f"{_STOPPED_AT_ONCE}\n") as scope:
                await work(runtime, stop)
    _tell(_STOPPED_AT_ONCE if scope.cancelled_caught else "Stopped.")
    return WAITING if scope.cancelled_caught else DONE


def _limits(per: list[str] | None) -> dict[str, int]:
    given = pairs("--per", per)
    for key, text in given.items():
        if not re.fullmatch("0*[1-9][0-9]{0,8}", text.strip()):
            raise InvalidInput(f"--per {key} takes a whole number of 1 or more, such as {key}=2, not {text!r:.80}.")
    return {key.strip(): int(text) for key, text in given.items()}


def _load(names: Sequence[str], **given: Any) -> tuple[list[Workflow[Any]], dict[str, Any]]:
    loaded = [targets.load(name) for name in names]
    workflows = dict.fromkeys(workflow for each in loaded for workflow in each.workflows.values())
    return list(workflows), targets.runtime_options(loaded, **given)


def _print_news(session_id: str, events: Sequence[Event]) -> None:
    for event in events:
        match event.payload:
            case ev.WorkflowCompleted():
                status, detail = "completed", ""
            case ev.WorkflowPaused():
                status, detail = "paused", ""
            case ev.WorkflowAborted(reason):
                status, detail = "aborted", reason
            case ev.WorkflowFailed(error):
                status, detail = "failed", error.get("message", "")
            case ev.AgentRetried(error=error) | ev.StepRetried(error=error):
                status, detail = "running", f"will try again: {error.get('message', '')}"
            case ev.InputRequested(prompt=prompt):
                status, detail = "waiting", prompt
            case ev.SignalAwaited(name=name):
                status, detail = "waiting", f"for signal {name}"
            case ev.SignalDropped() as dropped:
                status, detail = "running", f"dropped signal {dropped_text(dropped)}"
            case ev.WorkflowCrashed() as crashed:
                status, detail = "waiting", crash_text(crashed)
            case _:
                continue
        when = f"{event.timestamp.astimezone():%H:%M:%S}  "
        _tell(
            (when, "dim"),
            f"{short_id(session_id)}  ",
            (status, STATUS_STYLES[status]),
            f"  {brief(detail, 300)}".rstrip(),
        )


def _tell_schedules(workflows: Sequence[Workflow[Any]]) -> None:
    for workflow in workflows:
        if schedule := workflow.schedule:
            line, time = " ".join(schedule.cron.split()), schedule.next_after(datetime.now(UTC))
            _tell(
                ("Scheduled", "bold"),
                f" {workflow.name}: {line} in {schedule.timezone}, next at {time:%Y-%m-%d %H:%M %Z}.",
            )


def _tell(*parts: str | tuple[str, str]) -> None:
    with despite_closed_pipe():
        say(*parts)


def _names(workflows: Sequence[Workflow[Any]]) -> str:
    return ", ".join(workflow.name for workflow in workflows)


def _shown(database: str | None) -> str:
    return without_secrets(database_address(database))
