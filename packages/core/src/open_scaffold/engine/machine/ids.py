"""Every id in a log is built and taken apart here, and nowhere else.

| id of | form |
| --- | --- |
| an event | WRITER-POSITION, where WRITER is random for each run |
| a phase's work | ROUND.SLOT |
| a model turn | AGENT_CALL.TURN |
| a tool call or a check | AGENT_CALL.TURN.INDEX |
| a durable call | OWNER.INDEX, where OWNER is the step or tool that made it |
| what a child passes up | PARENT_CALL/CHILD_CALL |

A log's origin is the writer of its first event. Forks share it, and it keeps the ids below apart from other logs'.
"""

import hashlib
import secrets
import uuid
from functools import lru_cache


def new_session() -> str:
    return uuid.uuid4().hex


def new_writer() -> str:
    return secrets.token_hex(6)


def event(writer: str, position: int) -> str:
    return f"{writer}-{position}"


def writer_of(event_id: str) -> str:
    return event_id.partition("-")[0]


def work(round: int, slot: int) -> str:
    return f"{round}.{slot}"


@lru_cache(maxsize=4096)  # Each step asks six times.
def slot_of(call_id: str) -> int:
    return int(call_id.split(".", 2)[1])


def turn(call_id: str, number: int) -> str:
    return f"{call_id}.{number}"


def tool(call_id: str, turn_number: int, index: int | str) -> str:
    """A tool that the provider runs by itself has the provider's id in place of an index."""
    return f"{call_id}.{turn_number}.{index}"


def check(call_id: str, turn_number: int, messages: int) -> str:
    """The count of the agent's messages is higher than the index of any of that turn's tools."""
    return f"{call_id}.{turn_number}.{messages}"


def inner(owner: str, index: int) -> str:
    return f"{owner}.{index}"


def index_of(inner_id: str) -> int:
    return int(inner_id.rpartition(".")[2])


def lineage(call_id: str) -> list[str]:
    """The id, and then those of all that it is part of, up to its round."""
    parts = call_id.split(".")
    return [".".join(parts[:count]) for count in range(len(parts), 0, -1)]


def depth_of(call_id: str) -> int:
    return call_id.count(".")


def order_of(call_id: str) -> tuple[int, ...]:
    """Sorts calls and turns in the order in which one task would make them."""
    return tuple(map(int, call_id.split(".")))


def passed_up(parent_call: str, child_call: str | None) -> str:
    return f"{parent_call}/{child_call or ''}"


def own_call(call_id: str) -> str:
    """This session's call, out of an id that a child may have passed up."""
    return call_id.partition("/")[0]


def question(origin: str, position: int) -> str:
    return f"q{position}-{origin[:8]}"


def key(session_id: str, origin: str, call_id: str) -> str:
    """What `context().key` gives."""
    return f"{session_id}:{origin}:{call_id}"


def child_session(session_id: str, origin: str, call_id: str) -> str:
    return hashlib.sha256(key(session_id, origin, call_id).encode()).hexdigest()[:32]
