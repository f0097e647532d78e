"""`produce` and `diff`: the two ways to get patches."""

from __future__ import annotations

from collections.abc import Callable
from types import CoroutineType
from typing import Any, TypeVar

from open_scaffold.domain.errors import StateError
from open_scaffold.domain.state.codecs.codec import READ_ONLY, Codec, Json, TypeMismatch
from open_scaffold.domain.state.codecs.constraints import Constrained
from open_scaffold.domain.state.codecs.containers import (
    ANY,
    ANY_DICT,
    ANY_LIST,
    Entries,
    Items,
    Members,
    Undeclared,
)
from open_scaffold.domain.state.codecs.records import Record
from open_scaffold.domain.state.codecs.unions import OneOf
from open_scaffold.domain.state.patching.patches import Patch
from open_scaffold.domain.state.stored.values import STATE, as_root, checked_codec, freeze, state_codec
from open_scaffold.domain.state.updating.settle import SETTLERS, Located, Settlement, settle_whole
from open_scaffold.domain.state.updating.settle_entries import settle_entries, settle_record
from open_scaffold.domain.state.updating.settle_items import settle_items, settle_members
from open_scaffold.domain.state.views.drafts import Scope
from open_scaffold.domain.state.views.readonly import ReadOnlyDict, ReadOnlyList

S = TypeVar("S")


def produce(state: S, recipe: Callable[[S], object]) -> tuple[S, list[Patch]]:
    """Let `recipe` change a draft of `state`. Gives the new, read-only state and the RFC 6902 patches to it.

    `state` itself never changes, and the parts that the recipe left alone are shared with it.
    """
    codec = checked_codec(state)
    if codec is None:
        codec, state = state_codec(state), freeze(state)
    work = Settlement(Scope())
    try:
        draft = work.scope.draft(state)
        returned = recipe(draft)
        if type(returned) is CoroutineType:
            returned.close()
            raise StateError("A function that changes a draft cannot be async. Do the waiting in a step.")
        new = as_root(_settle(work, codec, draft, state, STATE), codec)
        if not work.patches and returned is not draft and _is_meant_as_change(returned, state):
            raise StateError(
                "A function returned new state instead of changing its draft, so the change would be lost. Assign to"
                " the draft, as in `draft.text = value`, or use assign('text')."
            )
        return new, work.patches
    finally:
        work.scope.close()


def _is_meant_as_change(returned: object, state: object) -> bool:
    """Another record of the state's class, or a dict with one of its fields. A lambda may return anything else."""
    if type(returned) is dict:
        return any(key in state if isinstance(state, dict) else hasattr(state, str(key)) for key in returned)
    return not isinstance(state, dict) and returned.__class__ is state.__class__ and returned != state


def diff(old: Json, new: Json) -> list[Patch]:
    """The patches that turn one JSON document into another, down to the order of its keys."""
    work = Settlement(Scope())
    try:
        base = ANY.decode(old, 0, READ_ONLY)
    except TypeMismatch as misfit:
        raise misfit.error("the old document") from None
    _settle(work, ANY, new, base, "the new document")
    return work.patches


def _settle(work: Settlement, codec: Codec, value: Any, old: S, where: str) -> S:
    try:
        new: S = work.settle(codec, value, old, "")
    except Located as located:
        raise located.misfit.error(where) from located.misfit.__cause__
    return new


def _settle_undeclared(work: Settlement, codec: Codec, value: Any, old: Any, at: str) -> Any:
    if type(old) is ReadOnlyList and isinstance(value, list):
        return settle_items(work, ANY_LIST, value, old, at)
    if type(old) is ReadOnlyDict and isinstance(value, dict):
        return settle_entries(work, ANY_DICT, value, old, at)
    return settle_whole(work, codec, value, old, at)


def _settle_union(work: Settlement, codec: OneOf, value: Any, old: Any, at: str) -> Any:
    member = codec.sole_reader(old)
    if member is not None and member is codec.sole_reader(value):
        return SETTLERS[type(member)](work, member, value, old, at)
    return settle_whole(work, codec, value, old, at)


def _settle_constrained(work: Settlement, codec: Constrained, value: Any, old: Any, at: str) -> Any:
    return codec.check(SETTLERS[type(codec.inner)](work, codec.inner, value, old, at))


SETTLERS.update(
    {
        Undeclared: _settle_undeclared,
        OneOf: _settle_union,
        Constrained: _settle_constrained,
        Items: settle_items,
        Members: settle_members,
        Entries: settle_entries,
        Record: settle_record,
    }
)
