"""Let a Temporal cluster decide where and when sessions run. Their logs stay in the runtime's database."""

from importlib.util import find_spec

from open_scaffold.services import missing_extra

if not find_spec("temporalio"):
    raise missing_extra("A Temporal worker", "temporal")

from open_scaffold_temporal.working import worker

__all__ = ["worker"]
