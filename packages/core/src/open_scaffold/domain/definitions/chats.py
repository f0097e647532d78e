"""`chat` and `handoff`: a workflow that is one conversation.

It has a phase for each agent, and one in which it listens. The engine adds only what no callback could do: it takes the
messages that were sent, while listening or between an agent's turns (`engine/machine/chatting.py`).
"""

from __future__ import annotations

import re
from collections.abc import Callable, Mapping, MutableMapping, Sequence
from dataclasses import dataclass, field
from functools import partial
from itertools import takewhile
from typing import Any, TypeVar, overload

import attrs

from open_scaffold.domain.arguments import factory
from open_scaffold.domain.definitions.checks import check_name
from open_scaffold.domain.definitions.phases import phase
from open_scaffold.domain.definitions.tools import Tool, function_tool
from open_scaffold.domain.definitions.updates import Assign
from open_scaffold.domain.definitions.work import Agent
from open_scaffold.domain.definitions.workflows import Workflow, workflow
from open_scaffold.domain.errors import DefinitionError, ScaffoldError, suggest
from open_scaffold.domain.messages import Message
from open_scaffold.domain.state import field_names, state_type
from open_scaffold.domain.usage import Budget

S = TypeVar("S")

LISTEN = "listen"
MAX_HANDOFFS = 10
"""Since the user's last message. Past that, the agent that was handed the conversation waits for the next message."""
_TRANSFERRED = "Transferred to "


@dataclass
class ChatState:
    """The state of a chat that was given none."""

    messages: list[Message] = field(default_factory=list)
    agent: str = ""


@attrs.frozen
class _Handoff:
    agent: str

    def __call__(self, result: object, draft: Any) -> None:
        Assign("agent")(self.agent, draft)


def field_of(value: Any, name: str) -> Any:
    """A chat's state, and each of its messages, may be a record or a dict."""
    return value[name] if issubclass(type(value), Mapping | MutableMapping) else getattr(value, name)


@factory
def handoff(name: str, *, description: str | None = None) -> Tool:
    """A final tool, `transfer_to_NAME`, for a `chat`. That agent answers at once, and keeps the conversation.

    Args:
        name: The name of another agent of the chat.
        description: When the model should hand over, in place of a plain sentence.
    """
    check_name("the agent to hand off to", name)

    async def transfer() -> str:
        return f"{_TRANSFERRED}{name}."

    called = f"transfer_to_{re.sub(r'[^A-Za-z0-9_-]', '_', name)}"[:64]
    tool = function_tool(transfer, called, description or f"Hand the conversation over to {name}.")
    return attrs.evolve(tool, update=_Handoff(name), final=True, read_only=True)


@overload
def chat(
    name: str,
    agents: Agent[Any] | Sequence[Agent[Any]],
    *,
    initial_state: None = None,
    on_signal: Callable[[Any, ChatState], object] | None = None,
    budget: Budget | None = None,
    version: int = 1,
    migrate: Callable[[Any, int], Any] | None = None,
    renamed: Mapping[str, str] | None = None,
) -> Workflow[ChatState]: ...
@overload
def chat(
    name: str,
    agents: Agent[Any] | Sequence[Agent[Any]],
    *,
    initial_state: S,
    on_signal: Callable[[Any, S], object] | None = None,
    budget: Budget | None = None,
    version: int = 1,
    migrate: Callable[[Any, int], Any] | None = None,
    renamed: Mapping[str, str] | None = None,
) -> Workflow[S]: ...
@factory
def chat(
    name: str,
    agents: Agent[Any] | Sequence[Agent[Any]],
    *,
    initial_state: Any = None,
    on_signal: Callable[[Any, Any], object] | None = None,
    budget: Budget | None = None,
    version: int = 1,
    migrate: Callable[[Any, int], Any] | None = None,
    renamed: Mapping[str, str] | None = None,
) -> Workflow[Any]:
    """Define a conversation: one session, which answers each message of `sessions.send` and never ends by itself.

    A reply that fails is logged as `agent:failed`, and the chat takes the next message.

    Args:
        name: The workflow's name.
        agents: Who may speak, at first the first. Each is sent the state's `messages`, unless it has a `prompt`.
        initial_state: A state of your own, with the fields `messages` and `agent`.
        on_signal: As for `workflow`.
        budget: The most that the whole conversation may use.
        version: As for `workflow`.
        migrate: As for `workflow`.
        renamed: As for `workflow`. Each agent has a phase of its own name.
    """
    where = f"Chat {name!r}"
    speakers = [agents] if isinstance(agents, Agent) else list(agents) if isinstance(agents, list | tuple) else []
    _check_agents(where, speakers)
    first, names = speakers[0].name, [each.name for each in speakers]
    state = ChatState(agent=first) if initial_state is None else initial_state
    fields = list(state) if isinstance(state, dict) else field_names(state_type(state))
    if not isinstance(state, type) and not {"messages", "agent"} <= set(fields or ()):
        raise DefinitionError(f"{where}: initial_state needs the fields messages (a list) and agent (text).")

    def speaker(state: Any) -> str:
        current: str = field_of(state, "agent")
        return current if current in names else (renamed or {}).get(current, first)

    def start(input: Any, draft: Any) -> None:
        Assign("agent")(speaker(draft), draft)

    def listen(*_: ScaffoldError | Any) -> str:
        return LISTEN

    def after(agent: Agent[Any]) -> Callable[[Any], str]:
        return lambda state: LISTEN if speaker(state) == agent.name or _passed_around(state) else speaker(state)

    replies = {
        each.name: phase(run=_speaking(each), next=after(each), on_error=listen, on_cancel=listen) for each in speakers
    }
    built = workflow(
        name,
        initial_state=state,
        phases={LISTEN: phase(next=speaker), **replies},
        start=start,
        on_signal=on_signal,
        max_steps=None,
        budget=budget,
        version=version,
        migrate=migrate,
        renamed=renamed,
    )
    return attrs.evolve(built, style="chat")


def _speaking(agent: Agent[Any]) -> Agent[Any]:
    own = agent.transcript

    def transcript(messages: list[dict[str, Any]], draft: Any) -> None:
        field_of(draft, "messages").extend(messages)
        if own is not None and getattr(own, "field", None) != "messages":
            own(messages, draft)

    return attrs.evolve(agent, prompt=agent.prompt or partial(field_of, name="messages"), transcript=transcript)


def _passed_around(state: Any) -> bool:
    since_user = takewhile(lambda message: field_of(message, "role") != "user", reversed(field_of(state, "messages")))
    return sum(str(field_of(message, "content")).startswith(_TRANSFERRED) for message in since_user) > MAX_HANDOFFS


def _check_agents(where: str, agents: Sequence[Agent[Any]]) -> None:
    if not agents or not all(isinstance(each, Agent) for each in agents):
        raise DefinitionError(f"{where}: give a list of one or more agents, as made by agent().")
    names = [each.name for each in agents]
    for each in agents:
        if each.name == LISTEN or names.count(each.name) > 1:
            raise DefinitionError(f"{where}: the name {each.name!r} is taken. Give that agent another.")
        if isinstance(each.prompt, str):
            raise DefinitionError(f"{where}: agent {each.name!r} is sent the conversation. Give its text as system=.")
        for tool in () if callable(each.tools) else each.tools:
            if isinstance(target := getattr(tool, "update", None), _Handoff) and target.agent not in names:
                hint = suggest(target.agent, names)
                raise DefinitionError(f"{where}: {each.name!r} hands off to {target.agent!r}, who is not in it. {hint}")
