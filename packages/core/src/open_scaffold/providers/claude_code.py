"""Claude Code as a model: one turn of ours is one whole run of the program, with its own tools."""

from __future__ import annotations

import dataclasses
import errno
import importlib
import importlib.util
import json
import os
from collections import deque
from collections.abc import AsyncIterator
from contextlib import suppress
from pathlib import Path
from typing import TYPE_CHECKING, Any

import anyio
import anyio.to_thread
import msgspec
from returns.result import Failure, Result, Success

from open_scaffold.domain.errors import ConfigError, ProviderError, ScaffoldError, describe, missing_extra, suggest
from open_scaffold.domain.messages import ModelRequest, Reply, StreamChunk, ToolActivity, ToolCall
from open_scaffold.domain.usage import Usage
from open_scaffold.providers.anthropic import usage_of
from open_scaffold.providers.anthropic_messages import content_blocks
from open_scaffold.providers.faults import host_error, refused, truncated, with_usage, without_secret
from open_scaffold.providers.histories import mended
from open_scaffold.providers.hosts import CLAUDE_CODE
from open_scaffold.providers.orphans import never_orphaned
from open_scaffold.providers.schemas import OutputFormat
from open_scaffold.services.provider import Stream

if TYPE_CHECKING:
    from claude_agent_sdk import ClaudeAgentOptions, ClaudeSDKClient, ResultMessage

_SDK = "claude_agent_sdk"
_INTERRUPT_SECONDS = 1
_LONGEST_LINE = 64 * 1024 * 1024
_KEY_VARIABLES = ("ANTHROPIC_API_KEY", "ANTHROPIC_AUTH_TOKEN", "CLAUDE_CODE_OAUTH_TOKEN")


class ClaudeCodeProvider:
    """Runs Claude Code as the model.

    Keywords are those of `claude_agent_sdk.ClaudeAgentOptions`. An agent's `options` are laid over them.
    """

    acts = True
    """It runs tools by itself, so a backtest calls it only for an agent that is allowed."""

    def __init__(self, **options: Any) -> None:
        self._options = options

    def problems(self) -> list[ScaffoldError]:
        """What keeps this provider from working. Whether the program is signed in shows only when it runs."""
        return [] if importlib.util.find_spec(_SDK) else [missing_extra("The 'claude-code:' provider", "claude-code")]

    async def complete(self, request: ModelRequest, stream: Stream) -> Result[Reply, ScaffoldError]:
        if problems := self.problems():
            return Failure(problems[0])
        # Importing the SDK takes a second or more.
        await anyio.to_thread.run_sync(importlib.import_module, _SDK)
        options = self._options | request.options
        try:
            return Success(await _Run(mended(request, CLAUDE_CODE), stream).finish(options))
        except ScaffoldError as error:
            for variable in _KEY_VARIABLES:
                without_secret(error, (os.environ | options.get("env", {})).get(variable))
            return Failure(error)


class _Run:
    def __init__(self, request: ModelRequest, stream: Stream) -> None:
        self._request = request
        self._stream = stream
        schema = request.output_schema
        self._format = None if schema is None else OutputFormat.of(schema, strict=False)
        self._stderr: deque[str] = deque(maxlen=10)
        self._calls: dict[str, ToolCall] = {}
        self._streamed_messages: set[str] = set()
        self._api_error: str | None = None
        self._result: ResultMessage | None = None
        """The latest. A background sub-agent's end brings another, whose usage includes that of those before."""
        self._turns = 0

    async def finish(self, options: dict[str, Any]) -> Reply:
        import claude_agent_sdk as sdk

        try:
            await self._converse(sdk.ClaudeSDKClient(await anyio.to_thread.run_sync(self._sdk_options, options)))
        except ScaffoldError:
            raise
        except sdk.CLINotFoundError as error:
            raise ConfigError(f"{error}. Correct the option cli_path, or leave it out.") from error
        except Exception as error:
            if getattr(error.__cause__, "errno", None) == errno.E2BIG:
                raise ConfigError(
                    "The system prompt or the output type is too long for Claude Code's command line. "
                    "Move long text into the agent's prompt."
                ) from error
            # The program exits with an error after a result that reports one, and the result says more.
            if self._result is None or not self._result.is_error:
                raise self._crashed(describe(error)) from error
        if self._result is None:
            raise self._crashed("it gave no result")
        return self._reply(self._result)

    async def _converse(self, client: ClaudeSDKClient) -> None:
        await client.connect()
        finished = False
        try:
            # When its input closes, the program goes on with its task, tools and all, beside the resumed session.
            async with never_orphaned((await client.get_server_info() or {}).get("pid")):
                await client.query(self._prompt())
                async for message in client.receive_response():
                    self._take(message)
                finished = True
        finally:
            with anyio.CancelScope(shield=True):
                if not finished:
                    # Closing alone would let it go on using tools for some seconds.
                    with anyio.move_on_after(_INTERRUPT_SECONDS), suppress(Exception):
                        await client.interrupt()
                await client.disconnect()

    def _sdk_options(self, given: dict[str, Any]) -> ClaudeAgentOptions:
        from claude_agent_sdk import ClaudeAgentOptions

        request = self._request
        if request.tools:
            raise ConfigError(
                f"Agent {request.agent!r} has tools, but Claude Code runs only its own. Remove `tools`, and use "
                "options={'allowed_tools': [...]} or options={'mcp_servers': {...}}."
            )
        known = [field.name for field in dataclasses.fields(ClaudeAgentOptions)]
        for name in given.keys() - known:
            raise ConfigError(f"Claude Code has no option {name!r}. {suggest(name, known)}")
        if given.get("cwd") is not None and not Path(given["cwd"]).is_dir():
            raise ConfigError(f"Claude Code's cwd, {str(given['cwd'])!r}, is not a folder. Create it first.")
        options: dict[str, Any] = {
            "model": None if request.model_name in ("", "default", request.model) else request.model_name,
            "system_prompt": {"type": "preset", "preset": "claude_code"},
            "include_partial_messages": True,
            "wait_for_background_agents": True,
            "max_buffer_size": _LONGEST_LINE,
            "stderr": self._stderr.append,
            # Prompts and folders often hold other people's text: no `@file` or `/command` in them, and no hooks.
            "verbatim_prompts": True,
            "setting_sources": [],
        }
        if self._format:
            options["output_format"] = {"type": "json_schema", "schema": self._format.schema}
        options |= given
        if request.system:
            options["system_prompt"] = _followed_by(options["system_prompt"], request.system)
        return ClaudeAgentOptions(**options)

    async def _prompt(self) -> AsyncIterator[dict[str, Any]]:
        """A run takes one message, so earlier ones are quoted in it."""
        messages = self._request.messages
        blocks: list[dict[str, Any]] = []
        for count, message in enumerate(messages, 1):
            content = content_blocks(message.content)
            if count < len(messages) or message.role != "user":
                content = content_blocks(f"<{message.role}>") + content + content_blocks(f"</{message.role}>")
            blocks += content
        yield {"type": "user", "message": {"role": "user", "content": blocks}, "parent_tool_use_id": None}

    def _take(self, message: object) -> None:
        import claude_agent_sdk as sdk

        match message:
            case sdk.ResultMessage():
                self._result = message
                self._turns += message.num_turns
            case sdk.StreamEvent(parent_tool_use_id=None, event={"type": "message_start", "message": {"id": id}}):
                self._streamed_messages.add(id)
            case sdk.StreamEvent(parent_tool_use_id=None, event={"delta": {"type": "text_delta", "text": text}}):
                self._stream(StreamChunk("text", text))
            case sdk.StreamEvent(parent_tool_use_id=None, event={"delta": {"thinking": text}}):
                self._stream(StreamChunk("thinking", text))
            case sdk.AssistantMessage(error=str(error)):
                self._api_error = error
            case sdk.AssistantMessage():
                # A sub-agent's words are not the reply, but its tools are shown.
                unheard = message.parent_tool_use_id is None and message.message_id not in self._streamed_messages
                for block in message.content:
                    self._take_block(block, unheard=unheard)
            case sdk.UserMessage(content=list(blocks)):
                for block in blocks:
                    self._take_block(block, unheard=False)

    def _take_block(self, block: object, *, unheard: bool) -> None:
        import claude_agent_sdk as sdk

        match block:
            case sdk.TextBlock() if unheard:
                self._stream(StreamChunk("text", block.text))
            case sdk.ThinkingBlock() if unheard:
                self._stream(StreamChunk("thinking", block.thinking))
            case sdk.ToolUseBlock():
                call = self._calls[block.id] = ToolCall(block.name, block.input, block.id)
                self._stream(ToolActivity(call))
            case sdk.ToolResultBlock() if block.tool_use_id in self._calls:
                call = self._calls.pop(block.tool_use_id)
                self._stream(ToolActivity(call, _result_text(block.content), bool(block.is_error)))

    def _reply(self, result: ResultMessage) -> Reply:
        usage = _usage(result)
        if error := self._failure(result):
            error.details["turns"] = self._turns
            raise with_usage(error, usage)
        text = result.result or ""
        if self._format:
            text = self._format.restore(
                text if result.structured_output is None else json.dumps(result.structured_output)
            )
        return Reply(text, usage=usage, turns=self._turns)

    def _failure(self, result: ResultMessage) -> ProviderError | None:
        model = self._request.model
        said = "; ".join(result.errors or ()) or result.result or result.subtype
        if result.subtype == "error_max_turns":
            return ProviderError("MAX_TURNS", f"Claude Code stopped: {said}. Raise options={{'max_turns': ...}}.")
        if result.subtype == "error_max_structured_output_retries":
            return ProviderError("INVALID_OUTPUT", f"Claude Code gave no output of the agent's type: {said}")
        if result.stop_reason == "refusal":
            return refused(model, result.result)
        if result.subtype != "success":
            return ProviderError("PROVIDER_FAILED", f"Claude Code stopped: {said}")
        if result.is_error and self._api_error == "max_output_tokens":
            return ProviderError("TRUNCATED", f"The reply of {model!r} was cut off. {said}")
        if result.is_error:
            # This is how a failed call to the API arrives.
            return host_error(model, result.api_error_status, {"type": self._api_error, "message": said})
        return truncated(model) if result.stop_reason == "max_tokens" else None

    def _crashed(self, reason: str) -> ProviderError:
        return ProviderError("PROVIDER_FAILED", "\n".join([f"Claude Code stopped: {reason}", *self._stderr]))


def _followed_by(system_prompt: Any, system: str) -> Any:
    """The option `system_prompt`, and after it the agent's own `system`."""
    match system_prompt:
        case None | str():
            return f"{system_prompt}\n\n{system}" if system_prompt else system
        case {"type": "preset"}:
            return {**system_prompt, "append": _followed_by(system_prompt.get("append"), system)}
        case {"prompt": str(prompt)}:
            return {**system_prompt, "prompt": _followed_by(prompt, system)}
    raise ConfigError("Claude Code cannot add the agent's `system` to this system_prompt. Give one of them, or text.")


def _result_text(content: str | list[dict[str, Any]] | None) -> str:
    if isinstance(content, list):
        return "\n".join(part.get("text", f"<{part.get('type')}>") for part in content)
    return content or ""


def _usage(result: ResultMessage) -> Usage:
    """`usage` leaves out sub-agents and side calls. The counts by model hold them, as the cost does."""
    by_model = [
        usage_of(
            {
                "input_tokens": counts.get("inputTokens"),
                "output_tokens": counts.get("outputTokens"),
                "cache_read_input_tokens": counts.get("cacheReadInputTokens"),
                "cache_creation_input_tokens": counts.get("cacheCreationInputTokens"),
            }
        )
        for counts in (result.model_usage or {}).values()
    ]
    usage = sum(by_model, Usage()) if by_model else usage_of(result.usage or {})
    return msgspec.structs.replace(usage, usd=result.total_cost_usd)
