"""The runtime's warnings on stderr, as safe text, unless the user's code sets up logging itself."""

from __future__ import annotations

import logging
import os
from collections.abc import Iterator
from contextlib import contextmanager

from open_scaffold_cli.output import remark


class _Remarks(logging.Handler):
    def emit(self, record: logging.LogRecord) -> None:
        if not logging.root.handlers:
            text = self.format(record) if os.environ.get("SCAFFOLD_TRACEBACK") else _without_traceback(record)
            remark((f"{record.levelname.capitalize()}: ", "yellow"), text)


_remarks = _Remarks(logging.WARNING)


@contextmanager
def printing_warnings() -> Iterator[None]:
    logger = logging.getLogger("open_scaffold")
    logger.addHandler(_remarks)
    try:
        yield
    finally:
        logger.removeHandler(_remarks)


@contextmanager
def without_failures() -> Iterator[None]:
    """For a command that shows failed work from the events, so that a failure is not told twice."""

    def is_news(record: logging.LogRecord) -> bool:
        return record.name != "open_scaffold.failures"

    _remarks.addFilter(is_news)
    try:
        yield
    finally:
        _remarks.removeFilter(is_news)


def _without_traceback(record: logging.LogRecord) -> str:
    message, error = record.getMessage(), record.exc_info and record.exc_info[1]
    return f"{message} {type(error).__name__}: {error}" if error and str(error) not in message else message
