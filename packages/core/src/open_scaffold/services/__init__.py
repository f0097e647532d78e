"""The Protocols that the engine runs against, and the values that an implementation of one handles."""

from open_scaffold.domain.session import Letter
from open_scaffold.services.bus import EventBus, Listener
from open_scaffold.services.clock import Clock
from open_scaffold.services.provider import Provider, Stream
from open_scaffold.services.recorder import ProviderRecorder, RecordedPrompt, Recording
from open_scaffold.services.results import unwrap
from open_scaffold.services.store import EventStore, Lease, NewSession, Ready, SessionQuery, StateSnapshotStore

__all__ = [
    "Clock",
    "EventBus",
    "EventStore",
    "Lease",
    "Letter",
    "Listener",
    "NewSession",
    "Provider",
    "ProviderRecorder",
    "Ready",
    "RecordedPrompt",
    "Recording",
    "SessionQuery",
    "StateSnapshotStore",
    "Stream",
    "unwrap",
]
