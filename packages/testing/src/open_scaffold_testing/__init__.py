"""Tools for testing workflows, and the contract suites for stores and buses."""

from importlib import import_module
from typing import TYPE_CHECKING

__all__ = ["EventBusContract", "EventStoreContract", "ManualClock", "ScriptedAnswers", "check_every_prefix"]

_MODULES = {
    "EventBusContract": "bus_contract",
    "EventStoreContract": "store_contract",
    "ManualClock": "clock",
    "ScriptedAnswers": "answers",
    "check_every_prefix": "prefixes",
}

if TYPE_CHECKING:
    from open_scaffold_testing.answers import ScriptedAnswers
    from open_scaffold_testing.bus_contract import EventBusContract
    from open_scaffold_testing.clock import ManualClock
    from open_scaffold_testing.prefixes import check_every_prefix
    from open_scaffold_testing.store_contract import EventStoreContract
else:
    # Every pytest run loads the plugin, and so this package. Only those that use the runtime pay for importing it.
    def __getattr__(name: str) -> object:
        if name not in _MODULES:
            raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
        return getattr(import_module(f"{__name__}.{_MODULES[name]}"), name)
