"""numpy's and pandas' values as built-ins, for a reader who needs no types back. Neither library is imported."""

from typing import Any


def table_builtins(value: Any) -> Any:
    """One step of the conversion: what it gives may hold more such values. Raises `TypeError` if there is none."""
    if type(value).__name__ in ("NAType", "NaTType"):
        return None
    if hasattr(value, "columns") and hasattr(value, "reset_index"):
        # An index that only numbers the rows is left out.
        numbered = value.index.names == [None] and value.index.dtype.kind == "i"
        frame = value if numbered else value.reset_index()
        return frame.to_dict("records" if frame.columns.is_unique and frame.columns.nlevels == 1 else "split")
    if hasattr(value, "to_dict"):
        return value.to_dict() if value.index.is_unique and value.index.nlevels == 1 else list(value.items())
    if hasattr(value, "isoformat"):
        return value.isoformat()
    if hasattr(value, "tolist"):
        # As built-ins, times in nanoseconds would be bare numbers.
        builtin = (value.astype(str) if value.dtype.kind in "mM" else value).tolist()
        if type(builtin) is not type(value):
            return builtin
    raise TypeError(type(value).__name__)
