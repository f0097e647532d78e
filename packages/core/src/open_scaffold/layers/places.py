"""Counting the sessions that run for each value of a metadata key, as every built-in store does."""

from __future__ import annotations

from collections import Counter
from collections.abc import Collection, Iterable, Mapping

from open_scaffold.domain.session import SessionInfo
from open_scaffold.layers import stored_form


def limits_on(info: SessionInfo, per: Mapping[str, int]) -> dict[str, int]:
    """By label. A session that lacks a key is not limited by it."""
    keys = (key for key in per if key in info.metadata)
    return {label: per[key] for key in keys for label in stored_form.labels({key: info.metadata[key]})}


class Places:
    def __init__(
        self, per: Mapping[str, int], holders: Iterable[SessionInfo], passed_over: Collection[str] = ()
    ) -> None:
        self._per = per
        self._settled = set(passed_over)
        self._taken: Counter[str] = Counter()
        self.full: set[str] = set()
        for info in {info.id: info for info in holders}.values():
            self._count(info)

    def take(self, info: SessionInfo) -> bool:
        if info.id in self._settled or not self.full.isdisjoint(limits_on(info, self._per)):
            return False
        self._count(info)
        return True

    def _count(self, info: SessionInfo) -> None:
        self._settled.add(info.id)
        for label, limit in limits_on(info, self._per).items():
            self._taken[label] += 1
            if self._taken[label] >= limit:
                self.full.add(label)
