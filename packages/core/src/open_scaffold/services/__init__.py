"""The Protocols that the engine runs against, and the values that an implementation of one handles."""

from open_scaffold.domain.definitions.workflows import workflows_by_name
from open_scaffold.domain.errors import missing_extra, suggest
from open_scaffold.domain.session import ENDED, Letter
from open_scaffold.domain.values import plain
from open_scaffold.services.bus import EventBus, Listener
from open_scaffold.services.clock import Clock
from open_scaffold.services.provider import Provider, Stream
from open_scaffold.services.recorder import ProviderRecorder, RecordedPrompt, Recording
from open_scaffold.services.registry import ProviderStatus
from open_scaffold.services.results import unwrap
from open_scaffold.services.store import EventStore, Lease, NewSession, Ready, SessionQuery, StateSnapshotStore
from open_scaffold.services.untaken import untaken_workflows

__all__ = [
    "ENDED",
    "Clock",
    "EventBus",
    "EventStore",
    "Lease",
    "Letter",
    "Listener",
    "NewSession",
    "Provider",
    "ProviderRecorder",
    "ProviderStatus",
    "Ready",
    "RecordedPrompt",
    "Recording",
    "SessionQuery",
    "StateSnapshotStore",
    "Stream",
    "missing_extra",
    "plain",
    "suggest",
    "untaken_workflows",
    "unwrap",
    "workflows_by_name",
]
