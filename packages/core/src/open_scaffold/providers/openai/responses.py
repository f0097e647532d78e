"""One turn of the Responses API."""

from __future__ import annotations

import json
from typing import Any, Literal

from open_scaffold.domain.errors import ProviderError, ScaffoldError
from open_scaffold.domain.messages import ModelRequest, Reply, StreamChunk, ToolSpec
from open_scaffold.domain.usage import Usage
from open_scaffold.providers.faults import host_error, refused, truncated
from open_scaffold.providers.hosted import Turn
from open_scaffold.providers.hosts import Host
from open_scaffold.providers.openai.common import TOOL_OPTIONS, Asking, read_call
from open_scaffold.providers.openai.options import for_responses
from open_scaffold.providers.openai.responses_items import Item, input_items, provider_data
from open_scaffold.providers.schemas import OutputFormat
from open_scaffold.services.provider import Stream

_DELTAS: dict[str, Literal["text", "thinking"]] = {
    "response.output_text.delta": "text",
    "response.reasoning_summary_text.delta": "thinking",
    "response.reasoning_text.delta": "thinking",
}
_ENDS = ("response.completed", "response.incomplete", "response.failed")


class ResponsesTurn(Turn):
    flavor = "responses"

    def __init__(self, request: ModelRequest, stream: Stream, host: Host) -> None:
        self._request = request
        self._stream = stream
        self._host = host
        self._format = None if request.output_schema is None else OutputFormat.of(request.output_schema)
        self._items: list[Item] = []
        self._response: dict[str, Any] = {}
        self._with_reasoning = True
        self._limit: int | None = None
        self._last_place: dict[str, object] = {}

    def body(self, options: dict[str, Any]) -> dict[str, Any]:
        request, host, options = self._request, self._host, for_responses(options)
        body = {"model": request.model_name, "store": False, **options}
        self._limit = options.get("max_output_tokens")
        system = "\n\n".join(filter(None, [request.system, options.get("instructions")]))
        if host.encrypts_reasoning_of(request.model_name):
            body["include"] = list(dict.fromkeys([*options.get("include", ()), "reasoning.encrypted_content"]))
        asking = Asking.of(request, host)
        if output := self._format:
            by_schema = {"type": "json_schema", "name": "output", "schema": output.schema, "strict": output.strict}
            if asking.sends_format:
                body["text"] = {"format": by_schema, **options.get("text", {})}
            enforced = output.strict and host.enforces_schemas and body.get("text", {}).get("format") is by_schema
            if asking.tells_schema or (asking.sends_format and not enforced):
                system = output.system_with_schema(system)
        if not asking.offers_tools:
            body |= dict.fromkeys(TOOL_OPTIONS)
        elif request.tools:
            body["tools"] = [*map(_tool, request.tools), *options.get("tools", ())]
        items = input_items(request.messages, with_reasoning=self._with_reasoning)
        if system and body.get("text", {}).get("format", {}).get("type") == "json_object":
            # JSON mode is refused unless the input says "JSON", and the instructions do not count.
            items, system = [{"role": "system", "content": system}, *items], ""
        body |= {"instructions": system or None, "input": items, "stream": True}
        return {name: value for name, value in body.items() if value is not None}

    def gives_way_to(self, refusal: ScaffoldError) -> bool:
        """Only the organisation that encrypted reasoning can read it, and the key may change while a session waits."""
        if not (self._with_reasoning and "encrypted content" in refusal.message.lower()):
            return False
        self._with_reasoning = False
        return True

    def read_event(self, data: str) -> None:
        if data == "[DONE]":
            return
        event = json.loads(data)
        kind = event.get("type")
        if kind in _DELTAS:
            self._take_delta(_DELTAS[kind], event)
        elif kind == "response.output_item.done":
            self._items.append(event["item"])
        elif kind in _ENDS:
            self._response, self.ended = event["response"], True
            if counts := self._response.get("usage"):
                self.usage = _usage(counts)
                self.bills = [self._response | {"model": self._request.model_name}]
        elif kind == "error" or event.get("error"):
            raise self._failure(event.get("error") or event)

    def reply(self) -> Reply:
        model, response = self._request.model, self._response
        items = self._items or response.get("output") or []
        messages = [item for item in items if item["type"] == "message"]
        if response.get("error") or response.get("status") == "failed":
            raise self._failure(response.get("error"))
        if refusal := _joined(messages, "refusal"):
            raise refused(model, refusal)
        if response.get("status") == "incomplete":
            raise _stopped(model, (response.get("incomplete_details") or {}).get("reason"))
        if not self._host.says_when_cut_off and self._limit and self.usage and self.usage.output_tokens >= self._limit:
            raise truncated(model)
        asked = [item for item in items if item["type"] == "function_call"]
        calls = [read_call(item["name"], item.get("arguments") or "", item.get("call_id") or "") for item in asked]
        # What a model says on the way is streamed, but is no part of its answer.
        answers = [item for item in messages if item.get("phase") != "commentary"]
        text = _joined(answers if answers and not calls else messages, "text")
        if self._format and not calls:
            text = self._format.restore(_joined(answers[-1:], "text") or text)
        return Reply(text, calls, self.usage, provider_data(items, text))

    def _take_delta(self, kind: Literal["text", "thinking"], event: dict[str, Any]) -> None:
        """Each message, and each part of a summary, is a paragraph of its own."""
        place = (event.get("output_index"), event.get("summary_index"))
        if self._last_place.setdefault(kind, place) != place:
            self._last_place[kind] = place
            self._stream(StreamChunk(kind, "\n\n"))
        self._stream(StreamChunk(kind, event["delta"]))

    def _failure(self, error: Any) -> ProviderError:
        """An error inside a stream has no status. Nearly all of its codes blame the request, and a retry is no use."""
        code = str(error.get("code") or "") if isinstance(error, dict) else ""
        if code.endswith(("_policy", "_policy_violation")):
            return refused(self._request.model, error.get("message"))
        blames_request = (code.startswith("invalid_") and code != "invalid_api_key") or "image" in code
        return host_error(self._request.model, 400 if blames_request else None, {"error": error})


def _stopped(model: str, reason: str | None) -> ProviderError:
    if reason == "content_filter":
        return refused(model, "the host's content filter stopped the reply")
    if reason in ("max_output_tokens", None):
        return truncated(model)
    return ProviderError("TRUNCATED", f"The host stopped the reply of {model!r} before its end: {reason}.")


def _joined(messages: list[Item], field: str) -> str:
    texts = ("".join(part.get(field) or "" for part in message["content"]) for message in messages)
    return "\n\n".join(filter(None, texts))


def _usage(counts: dict[str, Any]) -> Usage:
    cached = counts.get("input_tokens_details") or {}
    return Usage(
        counts.get("input_tokens") or 0,
        counts.get("output_tokens") or 0,
        cache_read_tokens=cached.get("cached_tokens") or 0,
        cache_write_tokens=cached.get("cache_write_tokens") or 0,
    )


def _tool(tool: ToolSpec) -> dict[str, Any]:
    """Strict, the host's default, would make the model fill in the parameters that have a default."""
    described = {"name": tool.name, "description": tool.description, "parameters": tool.parameters}
    return {"type": "function", **described, "strict": False}
