"""Ready-made `(value, draft)` functions. They are values, so a workflow can check the field that they name."""

from collections.abc import MutableMapping
from typing import Any

import attrs

from open_scaffold.domain.arguments import factory
from open_scaffold.domain.definitions.checks import check_name


@attrs.frozen
class Assign:
    field: str

    def __call__(self, value: object, draft: Any, item: object = None, /) -> None:
        if issubclass(type(draft), MutableMapping):
            draft[self.field] = value
        else:
            setattr(draft, self.field, value)


@attrs.frozen
class Append:
    field: str
    each: bool = False

    def __call__(self, value: object, draft: Any, item: object = None, /) -> None:
        has_keys = issubclass(type(draft), MutableMapping)
        target = draft.setdefault(self.field, []) if has_keys else getattr(draft, self.field)
        if self.each:
            target.extend(value)
        else:
            target.append(value)


@factory
def assign(field: str) -> Assign:
    """An update that sets the state's `field` to the value."""
    check_name("the field to assign", field)
    return Assign(field)


@factory
def append(field: str) -> Append:
    """An update that adds the value to the state's list `field`. As a `transcript`, it adds each message."""
    check_name("the field to append to", field)
    return Append(field)
