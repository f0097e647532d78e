"""What differs between database servers."""

from __future__ import annotations

import abc
import time
from collections.abc import Callable, Sequence
from typing import Any, Literal, TypeVar

from open_scaffold.domain.errors import StoreError
from open_scaffold.layers.sql.driver import Batch, Rows, Statement

T = TypeVar("T")
Role = Literal["writer", "reader", "keeper"]

_FIRST_PAUSE, _LONGEST_PAUSE = 0.001, 0.1

UNREACHABLE = "STORE_UNREACHABLE"
"""The code of the error for a lost connection. What was sent on it may have been written."""
LOCKED = "STORE_LOCKED"

SILENCE = 5.0
"""Seconds beyond its patience after which a server that says nothing counts as gone."""


class Refused(Exception):
    """A guard stopped the transaction."""


class Link(abc.ABC):
    """One connection, made whenever it is needed. It blocks, and is used by one thread at a time.

    Each call sends a whole transaction in one piece, so a process that freezes holds no lock. Its errors hold no
    secret, and so have no cause chained.
    """

    now: str
    """SQL for the server's time, in microseconds."""
    started: str
    """SQL for when the server started; 0 if it cannot tell."""
    connected: str
    """An SQL condition: the keeper of `owner` has a connection. True if the server cannot tell."""
    roll_call_seconds: float

    def __init__(self, name: str, patience: float) -> None:
        self.name = name
        """The database, for messages."""
        self.patience = patience
        """Seconds for which a lock or an outage is waited out."""
        self._pausing = False

    @property
    def waiting(self) -> bool:
        """Whether it is waiting for something outside this process."""
        return self._pausing

    @abc.abstractmethod
    def connect(self) -> None:
        """Do now what can fail before a request is sent."""

    @abc.abstractmethod
    def prepare(self) -> None:
        """Check that the database is ours, and create or upgrade its tables, while others may be doing the same."""

    def may_only_read(self) -> bool:
        """Whether our tables are there, and this user may read them but not write. False if the server cannot tell."""
        return False

    def grants_to_write(self) -> str:
        """The statements that would let this user write. Empty if it lacks no grant, or the server cannot tell."""
        return ""

    @abc.abstractmethod
    def read(self, statements: Sequence[Statement]) -> list[Rows]:
        """The rows of each statement, all from one moment."""

    @abc.abstractmethod
    def write(self, statements: Sequence[Statement], batches: Sequence[Batch] = ()) -> list[Rows]:
        """The rows of each statement, in one commit. `batches` are those that the statements carry out."""

    @abc.abstractmethod
    def if_unchanged(self, guard: Statement, then: Statement) -> list[Statement]:
        """Statements that run `guard` and, if it changes no row, `then`: an UPDATE that ends in a condition."""

    @abc.abstractmethod
    def commits_since(self, mark: Any) -> tuple[Any, Rows]:
        """A mark for the present, and the `sessions` of others' rows in `commits` since an earlier one, if given."""

    @abc.abstractmethod
    def wait_for_commit(self, seconds: float) -> bool:
        """Block for no longer than that. Gives whether someone else may have committed."""

    @abc.abstractmethod
    def close(self) -> None: ...

    def patiently(self, attempt: Callable[[], T], asked_at: float, despite: Sequence[str] = (UNREACHABLE, LOCKED)) -> T:
        pause = _FIRST_PAUSE
        while True:
            try:
                return attempt()
            except StoreError as error:
                # The first try may only have found a connection that broke while it was idle.
                stale = pause == _FIRST_PAUSE and error.code == UNREACHABLE
                if error.code not in despite or (time.monotonic() - asked_at >= self.patience and not stale):
                    raise
            self._pausing = True
            time.sleep(pause)
            self._pausing = False
            pause = min(pause * 2, _LONGEST_PAUSE)

    def lost(self, reason: str) -> StoreError:
        return StoreError(
            f"{self.name} cannot be reached: {reason}. Check the address, the credentials, and that the server is up.",
            code=UNREACHABLE,
        )

    def locked(self) -> StoreError:
        return StoreError(
            f"{self.name} stayed locked. End the transaction that holds it, or raise lock_timeout.", code=LOCKED
        )

    def full(self) -> StoreError:
        return StoreError(f"{self.name} is full. Free some space, then resume.", code="STORE_FULL")

    def turned_down(self, reason: str) -> StoreError:
        return StoreError(f"{self.name} turned a request down: {reason}.", retryable=False)


NewLink = Callable[[Role, str, float], Link]
"""Given its role, the owner and its patience."""


def without(secret: str | None, text: object) -> str:
    """What a library or a server said, as one phrase."""
    said = str(text)
    if secret and len(secret) > 3:  # blotting a shorter one out of every word would spell it out
        said = said.replace(secret, "***")
    return " ".join(said.split()).rstrip(".?")
