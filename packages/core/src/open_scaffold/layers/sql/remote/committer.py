"""Writing a group of batches in one round trip, exactly once.

Each commit adds a row to `commits`, which tells watchers what changed and is its writer's receipt. A writer that
lost the reply tries to add that row itself, with no `sessions`. Either the commit was first, or it can no longer
be made.
"""

from __future__ import annotations

import itertools
from collections.abc import Sequence

from open_scaffold.domain.errors import StoreError
from open_scaffold.layers import stored_form
from open_scaffold.layers.sql.driver import Batch, Rows, Statement
from open_scaffold.layers.sql.remote.link import LOCKED, UNREACHABLE, Link, Refused
from open_scaffold.layers.sql.threaded_driver import IN_DOUBT, Outcome

_RECEIPT = "writer = ? AND serial = ?"


class Committer:
    def __init__(self, link: Link, writer: str) -> None:
        self._link, self._writer = link, writer
        self._serial = 0
        self._unanswered: Sequence[Batch] | None = None
        """The batches of the latest commit, until its fate is known."""
        self.commits = 0

    def write(self, batches: Sequence[Batch], asked_at: float) -> Sequence[Outcome]:
        """Commit them together; if that fails, in halves, so that each gets its own outcome."""
        if not any(batch.statements for batch in batches):
            return [[] for _ in batches]
        failure: StoreError | None = None
        try:
            return self._link.patiently(lambda: self._attempt(batches), asked_at)
        except Refused:
            pass
        except StoreError as error:
            if self._unanswered is batches:
                return [StoreError(f"{error.message} The write may have been made.", code=IN_DOUBT) for _ in batches]
            if error.code in (UNREACHABLE, LOCKED):  # these have been waited for already
                return [StoreError(error.message, code=error.code) for _ in batches]
            failure = error
        if len(batches) == 1:
            return [failure]
        half = len(batches) // 2
        return [*self.write(batches[:half], asked_at), *self.write(batches[half:], asked_at)]

    def _attempt(self, batches: Sequence[Batch]) -> Sequence[Outcome]:
        if self._unanswered is not None:
            refused = self._settle()
            if refused is not None and self._unanswered is batches:
                return self._outcomes(self._recall(batches), refused)
            self._unanswered = None
        self._link.connect()
        self._serial += 1
        statements, ends = self._statements(batches)
        try:
            found = self._link.write(statements, batches)
        except StoreError as error:
            if error.code == UNREACHABLE:
                self._unanswered = batches
            raise
        rows = [list(itertools.chain(*found[start:stop])) for start, stop in itertools.pairwise(ends)]
        return self._outcomes(rows, found[-1][0][0] if len(found) > ends[-1] else "")

    def _statements(self, batches: Sequence[Batch]) -> tuple[list[Statement], list[int]]:
        """The statements, and where the receipt and then each batch end among them."""
        receipt = (self._writer, self._serial)
        changed = stored_form.encode([session_id for batch in batches for session_id in batch.changes]).decode()
        statements = [Statement(self._add_receipt(), (*receipt, changed))]
        ends, any_lone = [1], False
        for index, batch in enumerate(batches):
            # A guard on its own leaves nothing to take back, so its refusal is only noted.
            # Any other notes NULL, which the column does not allow.
            note = f"{index} " if len(batch.statements) == 1 else None
            refuse = Statement(f"UPDATE commits SET refused = refused || ? WHERE {_RECEIPT}", (note, *receipt))
            for statement in batch.statements:
                statements += self._link.if_unchanged(statement, refuse) if statement.guard else [statement]
                any_lone |= statement.guard and note is not None
            ends.append(len(statements))
        if any_lone:
            statements.append(Statement(f"SELECT refused FROM commits WHERE {_RECEIPT}", receipt))
        return statements, ends

    def _settle(self) -> str | None:
        """What the latest commit refused; None if it was not made, and now never will be."""
        receipt = (self._writer, self._serial)
        _, made = self._link.write(
            [
                Statement(f"{self._add_receipt()} ON CONFLICT (writer, serial) DO NOTHING", (*receipt, None)),
                Statement(f"SELECT refused FROM commits WHERE {_RECEIPT} AND sessions IS NOT NULL", receipt),
            ]
        )
        return made[0][0] if made else None

    def _recall(self, batches: Sequence[Batch]) -> list[Rows]:
        found = iter(self._link.read([batch.recall for batch in batches if batch.recall]))
        return [next(found) if batch.recall else [] for batch in batches]

    def _outcomes(self, rows: list[Rows], refused: str) -> list[Outcome]:
        self._unanswered = None
        self.commits += 1
        indexes = set(map(int, refused.split()))
        return [None if index in indexes else each for index, each in enumerate(rows)]

    def _add_receipt(self) -> str:
        columns = "writer, serial, made_at, sessions, refused"
        return f"INSERT INTO commits ({columns}) VALUES (?, ?, {self._link.now}, ?, '')"
