"""A thread that renews this owner's leases, frees those of the dead, and notices what others write.

Time is the server's. A lease lasts until a keeper frees it, so an outage, which stops every keeper, ends none.
"""

from __future__ import annotations

import contextlib
import itertools
import logging
import math
import threading
import time
from collections.abc import Callable, Sequence
from typing import Any

from open_scaffold.domain.errors import StoreError
from open_scaffold.layers import stored_form
from open_scaffold.layers.sql.driver import Batch, Statement
from open_scaffold.layers.sql.remote.committer import Committer
from open_scaffold.layers.sql.remote.link import LOCKED, Link

logger = logging.getLogger("open_scaffold")

# All in seconds.
LEASE = 10.0
_RENEW_EVERY = 2.0
_GRACE = 5.0
"""What others get to come back in, after an outage."""
_AFTER_FAULT = 0.05
_PRUNE_EVERY = 60.0
COMMITS_KEPT = 300.0
_RECEIPT_KEPT = 7 * 24 * 3600.0
"""For a writer's latest commit, which it may yet ask about."""


class Keeper:
    def __init__(self, link: Link, owner: str, report: Callable[[Sequence[str]], None]) -> None:
        self._link, self._owner, self._report = link, owner, report
        # Under another name, so that this process too hears of the sessions that it frees.
        self._committer = Committer(link, f"{owner}-keeper")
        self.watching = False
        self._mark: Any = None
        self._now = self._marked_at = self._outage_ended = 0.0
        self._renewed = self._called = -math.inf
        self._pruned = time.monotonic() - _PRUNE_EVERY
        self._after_fault = False
        self._absent: set[tuple[str, int]] = set()
        self._stopped = threading.Event()
        self._thread = threading.Thread(target=self._keep, name="scaffold-keeper", daemon=True)

    def start(self, patience: float) -> None:
        """Blocks until the leases of those who are dead already have been freed."""
        self._link.patience, usual = patience, self._link.patience
        self._link.patiently(self._join, time.monotonic(), despite=[LOCKED])
        self._link.patience = usual
        self._thread.start()

    def stop(self) -> None:
        """Blocks until the thread has ended. Leases that cannot be freed now will be by others."""
        self._stopped.set()
        if self._thread.ident is not None:
            self._thread.join()
            with contextlib.suppress(StoreError):
                self._link.patiently(self._leave, time.monotonic())
        self._link.close()

    def _join(self) -> None:
        self._renew()
        self._call_roll()
        if self._absent:
            time.sleep(self._link.roll_call_seconds)
            self._call_roll()
        self._mark, _ = self._link.commits_since(None)
        self._marked_at = self._now

    def _leave(self) -> None:
        self._link.write([Statement("DELETE FROM owners WHERE owner = ?", (self._owner,))])
        self._free(self._owner, 0)

    def _keep(self) -> None:
        while not self._stopped.is_set():
            try:
                self._take_turn()
            except StoreError as error:
                if not self._after_fault:
                    logger.warning("Leases are not being renewed; trying again. %s", error.message)
                self._after_fault, self._renewed, self._called = True, -math.inf, -math.inf
                self._stopped.wait(_AFTER_FAULT)

    def _take_turn(self) -> None:
        link = self._link
        rung = link.wait_for_commit(self._called + link.roll_call_seconds - time.monotonic())
        if time.monotonic() - self._renewed >= _RENEW_EVERY:
            self._renew()
        if due := time.monotonic() - self._called >= link.roll_call_seconds:
            self._call_roll()
        if self.watching and (rung or due):
            self._look()
        if time.monotonic() - self._pruned >= _PRUNE_EVERY:
            self._prune()

    def _write(self, *statements: Statement) -> None:
        self._link.patiently(lambda: self._link.write(statements), time.monotonic(), despite=[LOCKED])

    def _renew(self) -> None:
        began = time.monotonic()
        sql = (
            f"INSERT INTO owners (owner, renewed_at) VALUES (?, {self._link.now})"
            " ON CONFLICT (owner) DO UPDATE SET renewed_at = excluded.renewed_at"
        )
        self._write(Statement(sql, (self._owner,)))
        self._renewed = began

    def _call_roll(self) -> None:
        link = self._link
        [(now, started)], holders = link.read(
            [
                Statement(f"SELECT {link.now}, {link.started}"),
                Statement(
                    f"SELECT owner, COALESCE(renewed_at, 0), {link.connected} FROM"
                    " (SELECT DISTINCT owner FROM sessions WHERE owner IS NOT NULL) AS holders"
                    " LEFT JOIN owners USING (owner) WHERE owner <> ?",
                    (self._owner,),
                ),
            ]
        )
        self._called, before, self._now = time.monotonic(), self._now, now / 1e6
        if self._after_fault or (before and self._now - before > _GRACE):  # whatever held us up may have held up all
            self._after_fault, self._outage_ended = False, self._now
        since = max(self._outage_ended, started / 1e6)
        absent_before, self._absent = self._absent, set()
        for owner, renewed_at, connected in holders:
            if renewed_at / 1e6 < since and self._now < since + _GRACE:
                continue
            # Missing one roll call is not dying: it may be connecting again.
            if self._now - renewed_at / 1e6 > LEASE or (not connected and (owner, renewed_at) in absent_before):
                self._free(owner, renewed_at)
            elif not connected:
                self._absent.add((owner, renewed_at))

    def _free(self, owner: str, renewed_at: int) -> None:
        """End an owner's leases, unless it has renewed them since."""
        [held] = self._link.read([Statement("SELECT id FROM sessions WHERE owner = ?", (owner,))])
        if not held:
            return
        free = Statement(
            "UPDATE sessions SET owner = NULL WHERE owner = ?"
            " AND NOT EXISTS (SELECT 1 FROM owners WHERE owners.owner = ? AND renewed_at > ?)",
            (owner, owner, renewed_at),
        )
        # If it fails, the next roll call finds them again.
        self._committer.write([Batch([free], [session_id for (session_id,) in held])], time.monotonic())

    def _look(self) -> None:
        mark, commits = self._link.commits_since(self._mark)
        changed = [stored_form.decode(sessions, list) for (sessions,) in commits if sessions]
        if self._now - self._marked_at > COMMITS_KEPT / 2:  # we fell so far behind that any session may have changed
            changed += map(list, self._link.read([Statement("SELECT id FROM sessions")])[0])
        self._mark, self._marked_at = mark, self._now
        self._report(list(dict.fromkeys(itertools.chain(*changed))))

    def _prune(self) -> None:
        self._pruned = time.monotonic()
        old, ancient = (int((self._now - age) * 1e6) for age in (COMMITS_KEPT, _RECEIPT_KEPT))
        with contextlib.suppress(StoreError):  # someone else is at it
            self._write(
                Statement(
                    "DELETE FROM commits WHERE made_at < ? AND (made_at < ?"
                    " OR NOT EXISTS (SELECT 1 FROM owners WHERE owner = commits.writer)"
                    " OR serial < (SELECT MAX(serial) FROM commits later WHERE later.writer = commits.writer))",
                    (old, ancient),
                ),
                Statement("DELETE FROM owners WHERE renewed_at < ?", (ancient,)),
            )
