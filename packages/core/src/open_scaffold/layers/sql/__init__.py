"""The stores that keep their data in an SQL database, whichever driver reaches it."""

from open_scaffold.layers.sql.recorder import ProviderRecorderLive
from open_scaffold.layers.sql.snapshots import StateSnapshotStoreLive
from open_scaffold.layers.sql.store import EventStoreLive

__all__ = ["EventStoreLive", "ProviderRecorderLive", "StateSnapshotStoreLive"]
