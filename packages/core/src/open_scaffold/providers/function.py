"""A Python function in the place of a model."""

from __future__ import annotations

import inspect
import math
from collections.abc import AsyncGenerator, Callable, Iterator
from contextlib import aclosing
from typing import Any

import anyio
import anyio.to_thread
import msgspec
from returns.result import Failure, Result, Success

from open_scaffold.domain.errors import ConfigError, ProviderError, ScaffoldError, caused, describe
from open_scaffold.domain.messages import ModelRequest, Reply, StreamChunk, ToolActivity
from open_scaffold.services.provider import Stream

_END = object()


class FunctionProvider:
    """Answers with `fn(request)`, which may be async and may be a generator. Sync code runs on a thread.

    It returns the output or a `Reply`, or yields text, `StreamChunk`s, `ToolActivity` and at most one `Reply`.
    """

    def __init__(self, fn: Callable[[ModelRequest], Any]) -> None:
        if not callable(fn):
            raise ConfigError(f"FunctionProvider takes a function of the request, not {fn!r}.")
        self.fn = fn
        self._is_async = any(
            inspect.iscoroutinefunction(target) or inspect.isasyncgenfunction(target)
            for target in (fn, type(fn).__call__)
        )

    async def complete(self, request: ModelRequest, stream: Stream) -> Result[Reply, ScaffoldError]:
        try:
            value = self.fn(request) if self._is_async else await _on_thread(self.fn, request)
            if inspect.isawaitable(value):
                value = await value
            if isinstance(value, Iterator):
                value = _pieces_from_thread(value)
            if isinstance(value, AsyncGenerator):
                value = await _streamed(value, stream)
        except ScaffoldError as error:
            return Failure(error)
        except Exception as error:
            message = f"The function that answers {request.model!r} raised {describe(error)}"
            return Failure(caused(ProviderError("PROVIDER_FAILED", message), error))
        return Success(value if isinstance(value, Reply) else Reply(value))


async def _streamed(pieces: AsyncGenerator[Any, None], stream: Stream) -> Reply:
    reply = Reply()
    text: list[str] = []
    async with aclosing(pieces):
        async for piece in pieces:
            if isinstance(piece, str):
                piece = StreamChunk("text", piece)
            if isinstance(piece, Reply):
                reply = piece
            elif isinstance(piece, StreamChunk | ToolActivity):
                stream(piece)
                if isinstance(piece, StreamChunk) and piece.type == "text":
                    text.append(piece.delta)
            else:
                raise TypeError(f"yield text, a StreamChunk or a Reply, not {type(piece).__name__}")
    return msgspec.structs.replace(reply, output="".join(text)) if reply.output == "" else reply


async def _pieces_from_thread(pieces: Iterator[Any]) -> AsyncGenerator[Any, None]:
    while (piece := await _on_thread(next, pieces, _END)) is not _END:
        yield piece


async def _on_thread(fn: Callable[..., Any], *arguments: Any) -> Any:
    def call() -> tuple[Any]:
        try:
            # In a tuple, because trio refuses a coroutine as a thread's result, and a lambda may return one.
            return (fn(*arguments),)
        except StopIteration as error:
            # A future cannot carry this one, and a script made of `next(replies)` raises it when it runs out.
            raise RuntimeError("StopIteration: it has no more replies") from error

    # Its own limiter, so that slow functions cannot use up the threads that the store and steps share.
    (value,) = await anyio.to_thread.run_sync(call, abandon_on_cancel=True, limiter=anyio.CapacityLimiter(math.inf))
    return value
