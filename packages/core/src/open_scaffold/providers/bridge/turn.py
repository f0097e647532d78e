"""One turn on a pydantic-ai model."""

from __future__ import annotations

import json

import anyio
from msgspec.structs import replace
from pydantic_ai import direct
from pydantic_ai import messages as ai
from pydantic_ai.models import Model, StreamedResponse

from open_scaffold.domain.errors import ProviderError, ScaffoldError
from open_scaffold.domain.messages import ModelRequest, Reply, StreamChunk, ToolCall
from open_scaffold.domain.usage import Usage
from open_scaffold.providers import hosts
from open_scaffold.providers.bridge.failures import check_ending, failure
from open_scaffold.providers.bridge.history import history, provider_data
from open_scaffold.providers.bridge.parameters import answering_models, output_tool, parameters, settings
from open_scaffold.providers.faults import REFUSES_THINKING, with_usage
from open_scaffold.providers.histories import mended
from open_scaffold.providers.hosted import tool_arguments
from open_scaffold.providers.schemas import OutputFormat
from open_scaffold.services.provider import Stream

_HOSTS = {
    "anthropic": hosts.ANTHROPIC,
    "azure": hosts.AZURE,
    "bedrock": hosts.BEDROCK,
    "google": hosts.GOOGLE,
    "google-cloud": hosts.VERTEX,
    "ollama": hosts.OLLAMA,
    "openai": hosts.OPENAI,
    "openrouter": hosts.OPENROUTER,
}
"""By pydantic-ai's name for each."""
_OTHER_HOST = hosts.Host(name="pydantic-ai", media={"*": None}, links=("*",), takes_tuples=True)
"""pydantic-ai knows what its other models take."""
_LONGEST_SILENCE = 900
_MADE_UP_ID = "pyd_ai_"


async def run_turn(model: Model, request: ModelRequest, stream: Stream, *, credentials: str) -> Reply:
    """Raises `ScaffoldError`."""
    try:
        return await _attempt(model, request, stream, credentials)
    except ProviderError as error:
        has_thinking = any(message.provider_data for message in request.messages)
        if not (has_thinking and error.code == "INVALID_REQUEST" and REFUSES_THINKING.search(error.message)):
            raise
    # Hosts bind signed thinking to its prompt or account. After a change to those, every resume would be refused.
    plain = [replace(message, provider_data=None) for message in request.messages]
    return await _attempt(model, replace(request, messages=plain), stream, credentials)


async def _attempt(model: Model, request: ModelRequest, stream: Stream, credentials: str) -> Reply:
    turn = _Turn(model, request, stream)
    try:
        return await turn.reply()
    except ScaffoldError as error:
        with_usage(error, turn.usage)
        raise
    except Exception as error:
        raise with_usage(failure(request.model, error, credentials), turn.usage) from error


class _Turn:
    def __init__(self, model: Model, request: ModelRequest, stream: Stream) -> None:
        self._model = model
        self._host = _HOSTS.get(answering_models(model)[0].system, _OTHER_HOST)
        self._request = mended(request, self._host)
        self._stream = stream
        self._format = None if request.output_schema is None else OutputFormat.of(request.output_schema)
        self.usage: Usage | None = None

    async def reply(self) -> Reply:
        response = await self._response()
        check_ending(self._request.model, response, self._host)
        answer_tool = output_tool(self._request) if self._format else None
        calls = [_tool_call(part) for part in response.tool_calls if part.tool_name != answer_tool]
        answers = [part.args for part in response.tool_calls if part.tool_name == answer_tool]
        text = "".join(part.content for part in response.parts if isinstance(part, ai.TextPart))
        # An answer beside other calls was given without their results, so the model is asked again.
        if self._format and not calls:
            if answers:
                text = answers[0] if isinstance(answers[0], str) else json.dumps(answers[0] or {}, ensure_ascii=False)
            text = self._format.restore(text)
        return Reply(text, calls, self.usage, provider_data(response, answer_tool))

    async def _response(self) -> ai.ModelResponse:
        model, request = self._model, self._request
        messages = history(request.messages)
        options, given = settings(model, request), parameters(model, request, self._format)
        if not all(map(streams, answering_models(model))):
            whole = await direct.model_request(model, messages, model_settings=options, model_request_parameters=given)
            self.usage = reported_usage(whole)
            for part in whole.parts:
                self._pass_on(part)
            return whole
        timeout = options.get("timeout")
        patience = timeout if isinstance(timeout, int | float) else _LONGEST_SILENCE
        with anyio.move_on_after(patience) as silence:
            async with direct.model_request_stream(
                model, messages, model_settings=options, model_request_parameters=given
            ) as streamed:
                return await self._read(streamed, silence, patience)
        raise ProviderError("NETWORK", f"{request.model!r} sent nothing of its reply for {patience:g} s.")

    async def _read(self, streamed: StreamedResponse, silence: anyio.CancelScope, patience: float) -> ai.ModelResponse:
        try:
            async for event in streamed:
                silence.deadline = anyio.current_time() + patience
                if isinstance(event, ai.PartStartEvent):
                    self._pass_on(event.part)
                elif isinstance(event, ai.PartDeltaEvent):
                    self._pass_on(event.delta)
        finally:
            response = streamed.get()
            self.usage = reported_usage(response)
        return response

    def _pass_on(self, piece: object) -> None:
        match piece:
            case ai.TextPart(content=text) | ai.TextPartDelta(content_delta=text) if text:
                self._stream(StreamChunk("text", text))
            case ai.ThinkingPart(content=thought) | ai.ThinkingPartDelta(content_delta=thought) if thought:
                self._stream(StreamChunk("thinking", thought))


def streams(model: Model) -> bool:
    """pydantic-ai's `FunctionModel` streams only if it was given a `stream_function`."""
    return type(model).request_stream is not Model.request_stream and bool(getattr(model, "stream_function", True))


def _tool_call(part: ai.ToolCallPart) -> ToolCall:
    """An id that pydantic-ai made up is random. Without one the runtime makes an id that is the same on each run."""
    arguments = tool_arguments(part.args) if isinstance(part.args, str) else part.args or {}
    return ToolCall(part.tool_name, arguments, "" if part.tool_call_id.startswith(_MADE_UP_ID) else part.tool_call_id)


def reported_usage(response: ai.ModelResponse) -> Usage | None:
    used = response.usage
    if not (used.input_tokens or used.output_tokens or used.cost):
        return None
    return Usage(
        used.input_tokens, used.output_tokens, _cost(response), used.cache_read_tokens, used.cache_write_tokens
    )


def _cost(response: ai.ModelResponse) -> float | None:
    """The host's own figure, or else its list price for all that it counted, such as audio and the service tier."""
    if response.usage.cost is not None:
        return float(response.usage.cost)
    try:
        return float(response.cost().total_price)
    except (LookupError, ValueError):
        return None  # The runtime then prices the token counts, if it can.
