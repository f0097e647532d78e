"""Whether a run is traced. Until the application sets a tracer provider, nothing of OpenTelemetry is imported."""

from __future__ import annotations

import sys
from contextlib import AbstractContextManager, nullcontext
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from open_scaffold.engine.cursor import Call
    from open_scaffold.engine.session import Session

_OFF = nullcontext()


def traced_run(session: Session) -> AbstractContextManager[object]:
    """Inside the block, `session.trace` is set if tracing is on."""
    api = sys.modules.get("opentelemetry.trace")
    if not hasattr(api, "get_tracer_provider"):  # absent, or half imported by another thread
        return _OFF
    assert api is not None
    provider = api.get_tracer_provider()
    if isinstance(provider, api.ProxyTracerProvider | api.NoOpTracerProvider):
        return _OFF
    from open_scaffold.engine.spans import tracing

    return tracing(session, provider.get_tracer("open_scaffold"))


def traced_call(session: Session, call: Call) -> AbstractContextManager[object]:
    """Makes the span of one attempt current, so that spans opened inside it nest under it."""
    return _OFF if session.trace is None else session.trace.attempt(call)
