"""Whether a run is traced. Until the application sets a tracer provider, nothing of OpenTelemetry is imported."""

from __future__ import annotations

import sys
from collections.abc import Callable
from contextlib import AbstractContextManager, nullcontext

from open_scaffold.engine.live.session import Session
from open_scaffold.engine.machine.open_calls import Call

TraceCall = Callable[[Call], AbstractContextManager[object]]
"""Makes the span of one attempt current, so that spans opened inside it nest under it."""

_OFF: AbstractContextManager[TraceCall] = nullcontext(nullcontext)


def traced_run(session: Session) -> AbstractContextManager[TraceCall]:
    api = sys.modules.get("opentelemetry.trace")
    if not hasattr(api, "get_tracer_provider"):  # It is absent, or half imported by another thread.
        return _OFF
    assert api is not None
    provider = api.get_tracer_provider()
    if isinstance(provider, api.ProxyTracerProvider | api.NoOpTracerProvider):
        return _OFF
    from open_scaffold.engine.live.spans import tracing

    return tracing(session, provider.get_tracer("open_scaffold"))
