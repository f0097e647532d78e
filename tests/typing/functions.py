"""Checked by mypy and pyright, not run. An ignore that is not needed is an error, so each one asserts a refusal."""

import asyncio
from dataclasses import dataclass
from functools import partial
from typing import assert_type

from open_scaffold import Budget, Retry, context, durable, phase, resume, run, workflow


@dataclass
class Order:
    amount: int = 0


def look_up(id: str) -> Order:
    return Order(len(id))


async def pay(id: str, amount: int) -> bool:
    return amount > len(id)


shipping = workflow("shipping", initial_state=Order(), phases={"done": phase.terminal()})


@durable(version=2, budget=Budget(tokens=100))
async def count() -> int:
    return 1


@durable
async def refund(id: str) -> str:
    ctx = context()
    assert_type(await ctx.call(look_up, id), Order)
    assert_type(await ctx.call(pay, id, 40), bool)
    assert_type(await ctx.call(pay, id, 40, name="again", key=1, retry=Retry(attempts=2), timeout=5), bool)
    assert_type(await ctx.call(partial(pay, id, amount=40)), bool)
    assert_type(await ctx.call(lambda: len(id), key=id), int)
    assert_type(await asyncio.gather(*(ctx.call(look_up, each) for each in id)), list[Order])
    assert_type(await ctx.run(shipping), Order)
    assert_type((await ctx.run(count)).output, int)

    await ctx.call(look_up, 40)  # type: ignore[arg-type]
    await ctx.call(pay, id, "40")  # type: ignore[arg-type, call-arg]
    await ctx.call(pay, id)  # type: ignore[arg-type]
    await ctx.call(pay, id, amount=40)  # type: ignore[call-overload]
    await ctx.run(pay)  # type: ignore[call-overload]
    ctx.sleep(1)  # type: ignore[unused-coroutine]
    return id


durable(look_up)  # type: ignore[arg-type]


async def running() -> None:
    assert_type((await run(refund, "A1")).state.output, str)
    assert_type((await resume(count, "id")).state.output, int)
