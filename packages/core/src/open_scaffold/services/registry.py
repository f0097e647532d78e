"""Which provider answers which model string."""

from typing import Protocol

import msgspec
from returns.result import Result

from open_scaffold.domain.errors import ScaffoldError
from open_scaffold.services.provider import Provider


class ProviderStatus(msgspec.Struct, frozen=True):
    """`missing` says what a provider that is not ready needs: a variable's name or an extra. It never holds a key."""

    name: str
    ready: bool
    missing: list[str] = []


class ProviderRegistry(Protocol):
    def resolve(self, model: str) -> Result[Provider, ScaffoldError]:
        """The provider for a whole model string, else for its prefix."""

    def status(self) -> list[ProviderStatus]:
        """Every provider, found without loading an SDK or calling a host."""
