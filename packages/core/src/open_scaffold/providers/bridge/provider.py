"""Any pydantic-ai model as a provider."""

from __future__ import annotations

import importlib
import importlib.util
from contextlib import AsyncExitStack
from typing import TYPE_CHECKING, ClassVar, Self

import anyio
import anyio.to_thread
import attrs
from anyio.lowlevel import RunVar
from returns.result import Failure, Result, Success

from open_scaffold.domain.errors import ConfigError, ScaffoldError, describe, missing_extra
from open_scaffold.domain.messages import ModelRequest, Reply
from open_scaffold.providers.faults import without_secret
from open_scaffold.services.provider import Stream

if TYPE_CHECKING:
    from pydantic_ai.models import Model


@attrs.define
class _OpenModels:
    opening: anyio.Lock = attrs.field(factory=anyio.Lock)
    by_name: dict[str, Model] = attrs.field(factory=dict)
    closing: AsyncExitStack = attrs.field(factory=AsyncExitStack)


class BridgedProvider:
    """Opens each pydantic-ai model on first use, and runs turns on it. A subclass says how to make the model."""

    _title: ClassVar[str]
    _extra: ClassVar[str]
    _packages: ClassVar[tuple[str, ...]] = ("pydantic_ai",)
    _credentials: ClassVar[str] = "the model's credentials"
    """What to check when the host turns a request away."""
    reports_cost: ClassVar[bool] = False

    def __init__(self) -> None:
        self._secrets: list[str] = []
        # A client's connections belong to one event loop, and a provider may outlive it.
        self._open: RunVar[_OpenModels] = RunVar("open models")

    def problems(self) -> list[ScaffoldError]:
        """What keeps this provider from working, as far as can be told without an SDK or the network."""
        return [] if all(map(_installed, self._packages)) else [missing_extra(self._title, self._extra)]

    async def complete(self, request: ModelRequest, stream: Stream) -> Result[Reply, ScaffoldError]:
        try:
            model = await self._model(request.model_name)
            from open_scaffold.providers.bridge.turn import run_turn

            return Success(await run_turn(model, request, stream, credentials=self._credentials))
        except ScaffoldError as error:
            for secret in self._secrets:
                without_secret(error, secret)
            return Failure(error)

    async def aclose(self) -> None:
        """Close the models that this provider has opened."""
        if models := self._open.get(None):
            models.by_name.clear()
            await models.closing.aclose()

    async def __aenter__(self) -> Self:
        return self

    async def __aexit__(self, *_: object) -> None:
        with anyio.CancelScope(shield=True):
            await self.aclose()

    def _new_model(self, name: str, closing: AsyncExitStack) -> Model:
        """Runs on a thread. `closing` takes whatever the model does not close by itself."""
        raise NotImplementedError

    async def _model(self, name: str) -> Model:
        if (models := self._open.get(None)) is None:
            self._open.set(models := _OpenModels())
        async with models.opening:
            if name not in models.by_name:
                if problems := self.problems():
                    raise problems[0]
                try:
                    # Importing pydantic-ai and an SDK takes seconds, and finding credentials may use the network.
                    model = await anyio.to_thread.run_sync(self._load, name, models.closing)
                    await models.closing.enter_async_context(model)
                except ScaffoldError:
                    raise
                except Exception as error:
                    raise ConfigError(f"{self._title} cannot be set up: {describe(error)}") from error
                models.by_name[name] = model
            return models.by_name[name]

    def _load(self, name: str, closing: AsyncExitStack) -> Model:
        importlib.import_module("open_scaffold.providers.bridge.turn")
        # pydantic-ai reads usage with the price list, which it would otherwise load on the event loop.
        importlib.import_module("genai_prices.data_snapshot").get_snapshot()
        return self._new_model(name, closing)


class PydanticAIProvider(BridgedProvider):
    """`model` is a pydantic-ai `Model`, or a name that pydantic-ai knows, such as "groq:llama-3.3-70b-versatile"."""

    _title = "PydanticAIProvider"
    _extra = "pydantic-ai"

    def __init__(self, model: Model | str) -> None:
        if not isinstance(model, str) and (isinstance(model, type) or not hasattr(model, "request_stream")):
            raise ConfigError(
                f"PydanticAIProvider needs a pydantic-ai model or its name, not {type(model).__name__}. "
                "For a pydantic-ai Agent, give its `model`."
            )
        super().__init__()
        self.model = model

    def _new_model(self, name: str, closing: AsyncExitStack) -> Model:
        from pydantic_ai.models import infer_model

        return infer_model(self.model)


def _installed(package: str) -> bool:
    try:
        return importlib.util.find_spec(package) is not None
    except ModuleNotFoundError:  # The package above it is missing.
        return False
