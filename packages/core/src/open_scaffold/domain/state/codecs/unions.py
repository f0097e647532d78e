"""Unions. The stored form does not name the member, so a value must decode as the member that encoded it."""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from typing import Any

from open_scaffold.domain.state.codecs.codec import BARE, Codec, Json, Meter, Mode, TypeMismatch


class OneOf(Codec):
    def __init__(self, members: Sequence[Codec]) -> None:
        self.members = members
        self.label = " or ".join(dict.fromkeys(member.label for member in members))
        self.stored_as = tuple(cls for member in members for cls in member.stored_as)
        self.classes = tuple(cls for member in members for cls in member.classes)

    def parts(self) -> Iterable[Codec]:
        return self.members

    def sole_reader(self, value: Any) -> Codec | None:
        """The member that holds this container, if no other could take its JSON."""
        for member in self.members:
            if isinstance(value, member.classes):
                alone = member.stored_as in ((list,), (dict,)) and self.stored_as.count(member.stored_as[0]) == 1
                return member if alone else None
        return None

    def encode(self, value: Any, depth: int, meter: Meter) -> Json:
        owners = [member for member in self.members if isinstance(value, member.classes)]
        plain = isinstance(value, dict | list) or type(value) in (str, int, float, tuple)
        others = [member for member in self.members if member not in owners] if plain or not owners else []
        others.sort(key=lambda member: -member.affinity(value))
        misfits = []
        room = meter.left
        for member in owners + others:
            meter.left = room
            try:
                data = member.encode(value, depth, meter)
            except TypeMismatch as misfit:
                if member in owners or member.affinity(value) or misfit.path:
                    misfits.append(misfit)
                continue
            if self.readers(data)[0] is member:
                return data
            reader, decoded = self._read(data, depth, BARE)
            if reader is member:
                return data
            if (plain and data == value) or (type(decoded) is type(value) and decoded == value):
                return reader.encode(decoded, depth, meter)
            raise TypeMismatch(
                f"{value.__class__.__name__} would come back as {reader.label}, as their JSON is alike. Declare one "
                "type, or give each record a Literal field or a tag that tells them apart."
            )
        raise self.likeliest(misfits, value)

    def decode(self, data: Json, depth: int, mode: Mode) -> Any:
        return self._read(data, depth, mode)[1]

    def readers(self, data: Json) -> list[Codec]:
        readers = [member for member in self.members if member.affinity(data)]
        return sorted(readers, key=lambda member: -member.affinity(data)) if len(readers) > 1 else readers

    def _read(self, data: Json, depth: int, mode: Mode) -> tuple[Codec, Any]:
        misfits: list[TypeMismatch] = []
        readers = self.readers(data)
        # A member that knows every field goes before one that would drop some.
        for attempt in (mode,) if mode.strict or len(readers) < 2 else (mode._replace(strict=True), mode):
            misfits = []
            for member in readers:
                try:
                    return member, member.decode(data, depth, attempt)
                except TypeMismatch as misfit:
                    misfits.append(misfit)
        raise self.likeliest(misfits, data)

    def likeliest(self, misfits: list[TypeMismatch], value: Any) -> TypeMismatch:
        if len(misfits) == 1 or (misfits and not isinstance(value, str | int)):
            return misfits[0]
        return self.mismatch(value)
