"""The ASGI app: guards first, then the inspector's files and the routes."""

from __future__ import annotations

import inspect
import os
from collections.abc import AsyncIterator, Iterable, Mapping
from contextlib import asynccontextmanager
from datetime import timedelta
from pathlib import Path
from typing import Any

from starlette.applications import Starlette
from starlette.exceptions import HTTPException
from starlette.middleware import Middleware
from starlette.middleware.cors import CORSMiddleware
from starlette.requests import Request
from starlette.responses import FileResponse, Response
from starlette.routing import Route
from starlette.types import Receive, Scope, Send

from open_scaffold import ConfigError, DefinitionError, Runtime, ScaffoldError, Workflow, open_runtime
from open_scaffold.services import suggest
from open_scaffold_server.backend import Backend
from open_scaffold_server.failures import error_response
from open_scaffold_server.guards import Access, Guarded, Identify
from open_scaffold_server.routes import OPERATIONS
from open_scaffold_server.routing import starlette_routes

_INSPECTOR = Path(__file__).parent / "inspector"
_FILES = {path.relative_to(_INSPECTOR).as_posix(): path for path in _INSPECTOR.rglob("*") if path.is_file()}
# Named here, because Windows takes these from its registry, where `.js` is often plain text.
_MEDIA_TYPES = {".html": "text/html", ".js": "text/javascript", ".css": "text/css", ".svg": "image/svg+xml"}


class App:
    """The ASGI app that `create_app()` makes."""

    def __init__(self, backend: Backend, access: Access) -> None:
        self._backend = backend
        self._starlette = Starlette(
            routes=[*starlette_routes(OPERATIONS, backend, access), *_inspector_routes()],
            middleware=[Middleware(Guarded, access), *_cors(access)],
            exception_handlers=dict.fromkeys((ScaffoldError, HTTPException, Exception), error_response),
            lifespan=self.lifespan,
        )

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        await self._starlette(scope, receive, send)

    @asynccontextmanager
    async def lifespan(self, app: object = None) -> AsyncIterator[None]:
        """Runs the worker for as long as the block. Without it, a mounted app starts at its first request."""
        async with self._backend.running():
            yield


def create_app(
    workflows: Iterable[Workflow[Any]] | Workflow[Any] = (),
    *,
    runtime: Runtime | None = None,
    token: str | None = None,
    allowed_hosts: Iterable[str] | str | None = None,
    identify: Identify | None = None,
    allowed_origins: Iterable[str] | str | None = None,
    database: str | os.PathLike[str] | None = None,
    concurrency: int = 100,
    per: Mapping[str, int] | None = None,
    grace: float | timedelta | None = 30,
    **settings: Any,
) -> App:
    """Make an ASGI app that serves the HTTP API and the inspector, and runs those workflows' sessions.

    Args:
        workflows: The workflows whose sessions it starts and runs.
        runtime: An open runtime to use. Without one, the app opens its own from `database` and `settings`.
        token: The token that requests must carry. It defaults to `SCAFFOLD_TOKEN`.
        allowed_hosts: The host names that it answers to. They default to `SCAFFOLD_ALLOWED_HOSTS`.
        identify: A function, sync or async, from a Starlette request to the caller's name, or to None for a 401.
            Each user then reaches only their own sessions, and what could reach further needs the token.
        allowed_origins: The origins, such as `https://app.example.com`, whose pages may call it. This turns CORS on.
        database: The path or address of the database, as for `open_runtime()`.
        concurrency: How many sessions its worker runs at once.
        per: Its worker's limits by metadata key, as for `runtime.worker()`. A user that `identify` names cannot set
            those keys.
        grace: How long the work in flight has to finish when the app stops.
        **settings: Further arguments of `open_runtime()`.
    """
    known = inspect.signature(open_runtime).parameters
    for unknown in settings.keys() - known:
        raise ConfigError(f"The server has no setting {unknown!r}. {suggest(unknown, known)}")
    given = {name: value for name, value in {"database": database, **settings}.items() if value is not None}
    if runtime is not None and given:
        raise ConfigError(f"Give runtime or {', '.join(given)}, not both: a runtime has its own settings.")
    # Checked here too, because the worker starts later or not at all, and the keys are guarded either way.
    if not isinstance(per, Mapping | None) or not all(type(each) is int and each > 0 for each in (per or {}).values()):
        raise DefinitionError(f"per takes metadata keys and limits of 1 or more, as in {{'tenant': 2}}: {per!r:.80}")
    backend = Backend(workflows, runtime, given, {"concurrency": concurrency, "per": per, "grace": grace})
    return App(backend, Access.of(token, allowed_hosts, allowed_origins, identify))


def _cors(access: Access) -> list[Middleware]:
    cors = Middleware(
        CORSMiddleware,
        allow_origins=access.allowed_origins,
        allow_methods=["GET", "POST", "DELETE"],
        allow_headers=["*"],
        allow_credentials=True,
        expose_headers=["Scaffold-Event-Count", "X-Vercel-AI-UI-Message-Stream"],
    )
    return [cors] if access.allowed_origins else []


def _inspector_routes() -> list[Route]:
    """These files hold no data, so they need no token: the page asks for one."""

    async def send_file(request: Request) -> Response:
        path = _FILES.get(request.path_params.get("name", "index.html"))
        if path is None:
            raise HTTPException(404)
        return FileResponse(path, media_type=_MEDIA_TYPES.get(path.suffix, "text/plain"))

    return [Route("/", send_file), Route("/inspector/{name:path}", send_file)]
