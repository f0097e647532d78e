"""Durable calls and signals, as the commands show and send them."""

import shlex
from datetime import UTC, datetime

from open_scaffold import Event, context, durable, phase, step, workflow
from open_scaffold import events as ev
from open_scaffold_cli.live.story import Story
from tests.server.flows import pay, payout

PAYOUT = "tests.server.flows:payout"


@durable
async def outer(order: str) -> dict:
    return {"child": (await context().run(payout, order)).output}


async def pay_item(state, item):
    return await context().call(pay, str(item))


many = workflow(
    "many",
    initial_state={},
    phases={
        "all": phase(run=step("each", run=pay_item), for_each=lambda _: list(range(21)), next="done"),
        "done": phase.terminal(),
    },
)


def sending(text, value):
    """The command that was printed for the signal, with a value filled in."""
    words = shlex.split(text.partition("Send it with: scaffold ")[2].splitlines()[0])
    return [value if word == "VALUE" else word for word in words]


def test_a_function_shows_its_calls_its_signals_and_its_whole_output(scaffold):
    ran = scaffold("run", PAYOUT, "-i", "A1", "--session-id", "p")
    assert ran.status == 3
    assert '✓ pay \u203a price("A1")  140' in ran.out and "● run" not in ran.out
    assert "does not end that wait" in scaffold("signal", "p", "x", "--name", "wavied").err
    assert scaffold(*sending(ran.out, "boss")).status == 0
    ran = scaffold("resume", PAYOUT, "p")
    assert "question withdrawn  Pay 140?" in ran.out
    assert "signal paid out" in scaffold("list").out

    shown = scaffold("show", "p").out
    assert shown.partition("\ncalls\n")[2].partition("\n\n")[0].splitlines() == [
        "  ‖ payout  waiting",
        '    ✓ pay("A1")  140',
        '      ✓ price("A1")  140',
        '    · ask("Pay 140?")  cancelled',
        '    ✓ receive("waived")  boss',
        '    ‖ receive("paid out")  waiting',
    ]
    long = "paid " * 50 + "in full"
    for value in (long, "twice"):
        assert scaffold(*sending(shown, value), "--signal-id", "evt").status == 0
    assert scaffold("resume", PAYOUT, "p").out.endswith(f"\n{long}\n")
    replayed = scaffold("replay", "p", "--speed", "0").out
    assert replayed.endswith(f"\n{long}\n") and "twice" not in replayed
    assert replayed.count('price("A1")') == 1
    assert 'kind=step price("A1")' in scaffold("events", "p", "--name", "step:called").out
    assert "Note: verify runs no function" in scaffold("verify", PAYOUT).out
    assert "is a function" in scaffold("graph", PAYOUT).err


def test_the_printed_command_reaches_the_child_that_waits(scaffold):
    ran = scaffold("run", f"{__name__}:outer", "-i", "A1", "--session-id", "top")
    for value in ("boss", "yes"):
        assert ran.out.count("waits for signal") == ran.out.count("A child waits for signal") == 1
        assert scaffold(*sending(ran.out, value)).status == 0
        ran = scaffold("resume", f"{__name__}:outer", "top")
    assert ran.status == 0 and ran.out.endswith('{\n  "child": "yes"\n}\n')


def test_durable_calls_do_not_count_as_items_of_a_fan_out(scaffold):
    ran = scaffold("run", f"{__name__}:many", "--session-id", "m")
    assert "✓ 21 items" in ran.out and "price" not in ran.out
    assert "33 earlier calls" in scaffold("show", "m").out


def test_crashes_and_dropped_signals_are_told():
    now = datetime.now(UTC)
    payloads = ev.WorkflowCrashed(3, now), ev.SignalDropped({"n": 1}, {"message": "not that one"})
    (crashed,), (dropped,) = (Story().tell(Event("e", "s", 0, each.event_name, each, now)) for each in payloads)
    assert "its worker died 3 times in a row" in crashed.plain
    assert dropped.plain == '  ✗ signal dropped  {"n": 1}: not that one'
