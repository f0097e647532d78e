"""A model request as the session sees it: allowed by the budgets, streamed to the log, and paid for."""

from __future__ import annotations

from collections.abc import AsyncIterable, AsyncIterator, Awaitable, Callable
from contextlib import asynccontextmanager
from contextvars import ContextVar
from typing import Any

from pydantic_ai import RunContext
from pydantic_ai import durable_exec as ops
from pydantic_ai import messages as ai
from pydantic_ai.models import Model, ModelRequestParameters, StreamedResponse
from pydantic_ai.models.wrapper import WrapperModel
from pydantic_ai.settings import ModelSettings

from open_scaffold.domain import events as ev
from open_scaffold.engine.calls.budgets import budgets_over, check_budgets
from open_scaffold.engine.calls.context import context, current
from open_scaffold.engine.machine import ids
from open_scaffold.engine.models.prices import unpriced
from open_scaffold.providers.bridge.parameters import answering_models
from open_scaffold.providers.bridge.turn import reported_usage, streams

open_request: ContextVar[Request] = ContextVar("open_scaffold.pydantic_ai.request")


async def send(agent: str, operation: ops.DurableOperationId, body: Callable[[], Awaitable[object]]) -> object:
    session = context()._session
    await check_budgets(session)
    request = Request(agent, context().attempt + await _last_streamed_attempt())
    token = open_request.set(request)
    try:
        result = await body()
        if isinstance(operation, ops.ModelCompactMessagesId):
            summary = ops.JSON_CODEC.load(ai.ModelResponse, result)
            request.responses.append((_answered_by(summary), summary))
    finally:
        open_request.reset(token)
        without_price = await request.pay()  # A stream that broke off is paid for too.
    if without_price and any(budget.usd is not None for budget in await budgets_over(session)):
        raise unpriced(without_price)
    return result


async def _last_streamed_attempt() -> int:
    """Of this call, in earlier runs. A crash uses up no attempt of a step, yet its text must be void."""
    session, call = context()._session, context()._call
    assert call.owner is not None
    began_at, last = session.cursor.calls[call.owner].inner[ids.index_of(call.id)].began_at, 0
    if began_at < session.opened_at:
        async for page in session.log.history.pages(session.id, began_at, session.opened_at):
            for event in page:
                if isinstance(event.payload, ev.Delta) and event.payload.call == call.id:
                    last = event.payload.attempt
    return last


class Request:
    """One attempt at the durable call that is running."""

    def __init__(self, agent: str, attempt: int) -> None:
        self.attempt = attempt
        self._context = context()
        self._session, call = self._context._session, self._context._call
        self._text = ev.TextDelta(call.id, agent, "", call.item, attempt=attempt)
        self._thinking = ev.ThinkingDelta(call.id, agent, "", call.item, attempt=attempt)
        self.responses: list[tuple[str, ai.ModelResponse]] = []
        """What is to be paid for, each with the name of its model."""

    @property
    def is_current(self) -> bool:
        return current.get(None) is self._context

    async def pay(self) -> str | None:
        """Gives the name of a model whose price is unknown."""
        without_price = None
        for model, response in self.responses:
            if usage := reported_usage(response):
                usage = await self._session.resources.models.prices.priced(model, usage, reported=False)
                self._context.spend(usage)
                without_price = model if usage.usd is None else without_price
        return without_price

    async def showing(self, events: AsyncIterable[ai.AgentStreamEvent]) -> AsyncIterator[ai.AgentStreamEvent]:
        async for event in events:
            if isinstance(event, ai.PartStartEvent):
                self.show(event.part)
            elif isinstance(event, ai.PartDeltaEvent):
                self.show(event.delta)
            yield event

    def show(self, piece: object) -> None:
        match piece:
            case ai.TextPart(content=text) | ai.TextPartDelta(content_delta=text) if text:
                self._session.stream(self._text, text)
            case ai.ThinkingPart(content=thought) | ai.ThinkingPartDelta(content_delta=thought) if thought:
                self._session.stream(self._thinking, thought)


class ObservedModel(WrapperModel):
    """Streams even where the run does not, so that `agent.run` keeps its own behaviour and yet its text is seen."""

    def __init__(self, wrapped: Model, request: Request) -> None:
        super().__init__(wrapped)
        self._request = request
        self._candidates = answering_models(wrapped)

    async def request(
        self,
        messages: list[ai.ModelMessage],
        model_settings: ModelSettings | None,
        model_request_parameters: ModelRequestParameters,
    ) -> ai.ModelResponse:
        # A `FallbackModel` cannot move on once a stream has begun, so it is asked for whole replies.
        if len(self._candidates) == 1 and streams(self._candidates[0]):
            async with self.request_stream(messages, model_settings, model_request_parameters) as streamed:
                async for _ in self._request.showing(streamed):
                    pass
            return streamed.get()
        response = await self.wrapped.request(messages, model_settings, model_request_parameters)
        for part in response.parts:
            self._request.show(part)
        self._note(response)
        return response

    @asynccontextmanager
    async def request_stream(
        self,
        messages: list[ai.ModelMessage],
        model_settings: ModelSettings | None,
        model_request_parameters: ModelRequestParameters,
        run_context: RunContext[Any] | None = None,
    ) -> AsyncIterator[StreamedResponse]:
        streamed, opening = None, self.wrapped.request_stream
        try:
            async with opening(messages, model_settings, model_request_parameters, run_context) as streamed:
                yield streamed
        finally:
            if streamed is not None:
                self._note(streamed.get())

    def _note(self, response: ai.ModelResponse) -> None:
        model = self.wrapped.model_id if len(self._candidates) == 1 else _answered_by(response)
        self._request.responses.append((model, response))


def _answered_by(response: ai.ModelResponse) -> str:
    return f"{response.provider_name}:{response.model_name}"
