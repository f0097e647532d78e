"""Ready-made `(value, draft)` functions. They are values, so a workflow can check the field that they name."""

from collections.abc import MutableMapping
from typing import Any

import attrs

from open_scaffold.domain.arguments import factory
from open_scaffold.domain.definitions.checks import check_name


@attrs.frozen
class Assign:
    field: str

    def __call__(self, value: Any, draft: Any, item: object = None, /) -> None:
        if issubclass(type(draft), MutableMapping):
            draft[self.field] = value
        else:
            setattr(draft, self.field, value)


@attrs.frozen
class Append:
    field: str
    each: bool = False

    def __call__(self, value: Any, draft: Any, item: object = None, /) -> None:
        has_keys = issubclass(type(draft), MutableMapping)
        target = draft.setdefault(self.field, []) if has_keys else getattr(draft, self.field)
        if self.each:
            target.extend(value)
        else:
            target.append(value)


@factory
def assign(field: str) -> Assign:
    """Make a `(value, draft)` callback that sets the state's `field` to the value.

    The workflow checks that its state has the field. A dict state may gain keys, so there a missing key is refused only
    when it is a near miss of one that exists.
    """
    check_name("the field to assign", field)
    return Assign(field)


@factory
def append(field: str) -> Append:
    """Make a `(value, draft)` callback that adds the value to the state's list `field`.

    As an agent's `transcript`, it adds each of the messages.
    """
    check_name("the field to append to", field)
    return Append(field)
