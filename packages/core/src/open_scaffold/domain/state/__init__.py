"""State: its stored form, read-only values, drafts and patches. No I/O."""

from open_scaffold.domain.state.codecs.codec import MAX_DEPTH, MAX_VALUE_BYTES, Json
from open_scaffold.domain.state.patching.history import compute_state_at
from open_scaffold.domain.state.patching.patches import Patch, apply_in_place, apply_patches
from open_scaffold.domain.state.stored.known import Known, known_types
from open_scaffold.domain.state.stored.schema import json_schema
from open_scaffold.domain.state.stored.shapes import pack, unpack
from open_scaffold.domain.state.stored.values import (
    check_type,
    dump_state,
    field_names,
    freeze,
    from_json,
    is_read_only,
    load_state,
    state_type,
    thaw,
    to_json,
)
from open_scaffold.domain.state.updating.recipes import diff, produce

__all__ = [
    "MAX_DEPTH",
    "MAX_VALUE_BYTES",
    "Json",
    "Known",
    "Patch",
    "apply_in_place",
    "apply_patches",
    "check_type",
    "compute_state_at",
    "diff",
    "dump_state",
    "field_names",
    "freeze",
    "from_json",
    "is_read_only",
    "json_schema",
    "known_types",
    "load_state",
    "pack",
    "produce",
    "state_type",
    "thaw",
    "to_json",
    "unpack",
]
