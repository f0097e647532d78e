"""Text, read the same however an editor saved it."""

from __future__ import annotations

import json
import re
from pathlib import Path
from typing import BinaryIO

from open_scaffold import InvalidInput


def read_text(source: Path | BinaryIO, *, max_bytes: int = 1_000_000, if_too_large: str = "Shorten it.") -> str:
    """A file's text, without its BOM and with `\\n` for every line break. Any fault is an `InvalidInput`."""
    name = source if isinstance(source, Path) else "stdin"
    try:
        if isinstance(source, Path):
            with source.open("rb") as file:
                data = file.read(max_bytes + 1)
        else:
            data = source.read(max_bytes + 1)
    except OSError as error:
        raise InvalidInput(f"{name} cannot be read: {error.strerror}. Check the path.") from error
    if len(data) > max_bytes:
        raise InvalidInput(f"{name} is over the limit of {max_bytes:,} bytes. {if_too_large}")
    try:
        text = data.decode(json.detect_encoding(data))
    except UnicodeError as error:
        raise InvalidInput(f"{name} is not UTF-8 text. Save it as UTF-8.") from error
    if "\0" in text:
        raise InvalidInput(f"{name} is not a text file. Save it as UTF-8.")
    return re.sub(r"\r\n?", "\n", text)
