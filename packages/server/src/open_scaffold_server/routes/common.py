"""The table that the routes enter themselves in, and the types that several share."""

from typing import Annotated

import msgspec

from open_scaffold_server.routing import Operations

OPERATIONS = Operations()
route = OPERATIONS.route

Position = Annotated[int, msgspec.Meta(ge=0, le=2**53)]
PageSize = Annotated[int, msgspec.Meta(ge=0, le=1_000)]


class Given(msgspec.Struct, rename="camel", forbid_unknown_fields=True):
    """A query or a body. A misspelt field is refused, where ignoring it would do something else than was meant."""


class Created(msgspec.Struct, rename="camel"):
    session_id: str
