"""What a reader does to an event or an error changes no session, even one that the runtime keeps in memory."""

import pytest

from open_scaffold import EventStoreLive, ScaffoldError, context, durable, human, open_runtime, resume, run


async def fetch(number: int) -> dict[str, str]:
    return {"card": "4111"}


async def refuse() -> None:
    raise ScaffoldError("No.", details={"tried": [1]})


@durable
async def pay() -> list[object]:
    ctx = context()
    cards = [await ctx.call(fetch, number) for number in range(80)]
    try:
        await ctx.call(refuse)
    except ScaffoldError as error:
        tried = error.details["tried"]
        tried.append(2)
    await ctx.ask(human.approval("Pay?"))
    return [cards[-1]["card"], tried]


class Redactor:
    def event(self, event):
        if event.name == "step:completed" and isinstance(event.payload.output, dict):
            event.payload.output["card"] = "***"


@pytest.mark.parametrize("reader", ["observer", "follower"])
async def test_a_reader_that_edits_an_output_changes_no_rerun(runtime, reader):
    await runtime.sessions.start("pay", session_id="s")
    async with runtime.sessions.follow("s") as events:
        await anext(events)
        await resume(pay, "s", runtime=runtime, observer=Redactor() if reader == "observer" else None)
        while reader == "follower" and (event := await anext(events)).name != "input:requested":
            Redactor().event(event)
    await runtime.sessions.respond("s", True)
    assert (await resume(pay, "s", runtime=runtime)).state.output == ["4111", [1, 2]]


async def test_a_subclass_that_overrides_read_is_given_every_read():
    class Reversing(EventStoreLive):
        async def read(self, *arguments):
            return (await super().read(*arguments)).map(lambda events: events[::-1])

    async with open_runtime(":memory:") as runtime:
        id = (await run(pay, runtime=runtime)).session_id
        runtime.store.__class__ = Reversing
        assert [event.position for event in await runtime.sessions.events(id, 0, 3)] == [2, 1, 0]
