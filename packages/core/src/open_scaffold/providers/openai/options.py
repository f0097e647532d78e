"""Chat Completions' options, as the Responses API names them."""

from __future__ import annotations

from typing import Any

CHAT_ONLY = frozenset(
    {
        "audio",
        "frequency_penalty",
        "function_call",
        "functions",
        "logit_bias",
        "logprobs",
        "modalities",
        "n",
        "prediction",
        "presence_penalty",
        "seed",
        "stop",
        "web_search_options",
    }
)
_NO_EFFECT = {"frequency_penalty": 0, "presence_penalty": 0, "n": 1, "logprobs": False, "modalities": ["text"]}
_LIMITS = ("max_tokens", "max_completion_tokens")
_LEAST_LIMIT = 16
"""The Responses API refuses a lower `max_output_tokens`."""


def need_chat(options: dict[str, Any]) -> bool:
    """Whether one of them has no equivalent in the Responses API."""
    given = _with_effect(options)
    limits = [given[name] for name in _LIMITS if isinstance(given.get(name), int)]
    return bool(given.keys() & CHAT_ONLY) or any(limit < _LEAST_LIMIT for limit in limits)


def for_responses(options: dict[str, Any]) -> dict[str, Any]:
    """Where an option is given under both names, the Responses API's own stands."""
    sent = _with_effect(options)
    for name in _LIMITS:
        if name in sent:
            sent.setdefault("max_output_tokens", sent.pop(name))
    for name, group, inner in (
        ("reasoning_effort", "reasoning", "effort"),
        ("verbosity", "text", "verbosity"),
        ("response_format", "text", "format"),
    ):
        if name in sent:
            sent[group] = {inner: _flat(sent.pop(name)), **sent.get(group, {})}
    if "tools" in sent:
        sent["tools"] = [_tool(tool) for tool in sent["tools"]]
    if isinstance(sent.get("tool_choice"), dict):
        choice = sent["tool_choice"] = _flat(sent["tool_choice"])
        if "tools" in choice:
            choice["tools"] = [_flat(tool) for tool in choice["tools"]]
    # The Responses API always gives the usage, and refuses to be asked for it.
    if streaming := {name: value for name, value in sent.pop("stream_options", {}).items() if name != "include_usage"}:
        sent["stream_options"] = streaming
    return sent


def _with_effect(options: dict[str, Any]) -> dict[str, Any]:
    return {name: value for name, value in options.items() if value is not None and value != _NO_EFFECT.get(name)}


def _tool(tool: dict[str, Any]) -> dict[str, Any]:
    """Chat Completions' functions are loose unless they say otherwise, and the Responses API's are strict."""
    return {"strict": False, "parameters": None, **_flat(tool)} if "function" in tool else _flat(tool)


def _flat(value: Any) -> Any:
    """Chat Completions nests `{"type": "x", "x": {...}}`, where the Responses API has the fields beside the type."""
    if not isinstance(value, dict):
        return value
    kind = value.get("type")
    inner = value.get(kind)
    if not isinstance(inner, dict):
        return dict(value)
    return {"type": kind, **{name: _flat(field) if name == "format" else field for name, field in inner.items()}}
