"""The edge between services, which return failures, and the engine, which raises them."""

from typing import TypeVar

from returns.result import Result, Success

from open_scaffold.domain.errors import ScaffoldError

T = TypeVar("T")


def unwrap(result: Result[T, ScaffoldError]) -> T:
    """Return a `Result`'s value, or raise its error as it is. `Result.unwrap` would wrap the error in another."""
    if isinstance(result, Success):
        return result.unwrap()  # type: ignore[no-any-return]
    raise result.failure()
