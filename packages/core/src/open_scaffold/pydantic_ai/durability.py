"""The capability, and the backend that turns each of pydantic-ai's operations into a durable call."""

from __future__ import annotations

import copy
from collections.abc import AsyncIterable, Awaitable, Callable, Mapping
from typing import Any

from pydantic_ai import AgentRunResult, RunContext
from pydantic_ai import durable_exec as ops
from pydantic_ai.agent import AbstractAgent, EventStreamHandler
from pydantic_ai.capabilities import AbstractCapability, WrapRunHandler
from pydantic_ai.durable_exec._base import BaseDurabilityCapability
from pydantic_ai.durable_exec._operation_backend import JournalCallableOperationBackend
from pydantic_ai.messages import AgentStreamEvent
from pydantic_ai.models import Model

from open_scaffold.domain.definitions.checks import check_instance
from open_scaffold.domain.definitions.retry import Retry
from open_scaffold.domain.errors import ScaffoldError
from open_scaffold.engine.calls.context import context, current
from open_scaffold.pydantic_ai.errors import as_logged, as_raised
from open_scaffold.pydantic_ai.identities import identity
from open_scaffold.pydantic_ai.requests import ObservedModel, open_request, send


class ScaffoldDurability(BaseDurabilityCapability[Any]):
    """A capability that makes a pydantic-ai agent durable while it runs in an async step, tool or `@durable` function.

    Each model request and tool call is a `context().call`. Text streams to the log, and usage counts towards the
    budget. Anywhere else the agent just runs.

    `retry` is for model requests, which by default are retried as an `agent`'s are. `models` names the further `Model`
    instances that a run may switch to. `event_stream_handler` gets the run's events, and none again on a rerun. `name`
    begins the name of each call, and is the agent's by default.
    """

    engine_spec = ops.DurabilityEngineSpec(
        engine_name="Open Scaffold",
        durable_unit_noun="call",
        durable_container_noun="step",
        codec=ops.JSON_CODEC,
        toolset_lifecycles={"function": "enter-always", "mcp": "enter-in-durable-unit", "dynamic": "enter-never"},
        unsupported_runtime_toolset_kinds=frozenset({"function", "mcp", "dynamic"}),
        _records_unit_failures=True,
    )
    _records_wrapper_toolset_leaves = True

    def __init__(
        self,
        *,
        retry: Retry | None = None,
        models: Mapping[str, Model] | None = None,
        event_stream_handler: EventStreamHandler[Any] | None = None,
        name: str | None = None,
    ) -> None:
        check_instance("ScaffoldDurability", "retry", retry, Retry)
        super().__init__(models=models, event_stream_handler=event_stream_handler, name=name)
        self._retry = retry

    @property
    def in_durable_context(self) -> bool:
        """Whether a step or tool is running."""
        return current.get(None) is not None

    def for_agent(self, agent: AbstractAgent[Any, Any]) -> AbstractCapability[Any]:
        """Bind to the agent. It needs no name, as calls are told apart by what they send."""
        named = copy.copy(self)
        named.name = self.name or agent.name or "agent"
        return BaseDurabilityCapability.for_agent(named, agent)

    def get_durable_operation_backend(self) -> _Calls:
        """Give pydantic-ai the backend that makes the calls."""
        return _Calls(self.name, self._retry)

    def get_wrapper_model(self, model: Model) -> Model | None:
        """Watch the model that sends a request."""
        request = open_request.get(None)
        return ObservedModel(model, request) if request is not None and request.is_current else None

    async def wrap_run(self, ctx: RunContext[Any], *, handler: WrapRunHandler) -> AgentRunResult[Any]:
        """Keep a rerun from reporting pydantic-ai's spans and metrics again."""
        if not self.in_durable_context:
            return await handler()
        with ops.replay_scope():
            return await super().wrap_run(ctx, handler=handler)

    async def durable_sleep(self, seconds: float) -> None:
        """Wait between polls of a model's background job, holding no task."""
        await context().sleep(max(seconds, 0), key=f"{self.name}.poll")

    def _model_stream_event_handler(self) -> EventStreamHandler[Any]:
        users = super()._model_stream_event_handler()

        async def handler(ctx: RunContext[Any], events: AsyncIterable[AgentStreamEvent]) -> None:
            shown = open_request.get().showing(events)
            if users is not None:
                await users(ctx, shown)
            async for _ in shown:
                pass

        return handler


class _Calls(JournalCallableOperationBackend[None]):
    def __init__(self, agent: str, retry: Retry | None) -> None:
        config = ops.RoleBasedOperationConfig(model=None, event=None, capability=None, tool=None)
        super().__init__(agent_name=agent, config=config)
        self._agent, self._retry = agent, retry

    def execution_attempt(self) -> int:
        return open_request.get().attempt

    async def execute(
        self,
        *,
        operation_id: ops.DurableOperationId,
        name: str,
        body: Callable[[], Awaitable[object]],
        cache_key: tuple[object, ...],
        config: None,
    ) -> object:
        is_request = isinstance(operation_id, ops.ModelRequestId | ops.ModelCompactMessagesId)
        model: str | None = getattr(operation_id, "model_name", None)
        ran = False

        async def operation() -> Any:
            nonlocal ran
            ran = True
            try:
                return await (send(self._agent, operation_id, body) if is_request else body())
            except ScaffoldError:
                raise
            except Exception as error:
                raise as_logged(error, model) from error

        name, key = identity(self._agent, operation_id, name, cache_key)
        try:
            result = await context().call(operation, name=name, key=key, retry=self._retry if model else None)
        except ScaffoldError as failed:
            if (original := as_raised(failed)) is None:
                raise
            raise original from failed
        ops.record_durable_unit(executed=ran)
        return result
