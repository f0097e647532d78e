"""A route is a typed function. Its signature decodes the request, and also writes the OpenAPI document."""

from __future__ import annotations

import typing
from collections.abc import AsyncIterator, Awaitable, Callable, Iterable, Mapping
from functools import cache, cached_property, partial
from typing import Any, Literal

import attrs
import msgspec
from starlette.requests import ClientDisconnect, Request
from starlette.responses import Response
from starlette.routing import Route

from open_scaffold import InvalidInput
from open_scaffold_server.backend import Backend
from open_scaffold_server.callers import Call as Call
from open_scaffold_server.failures import json_response
from open_scaffold_server.guards import Access

MAX_BODY_BYTES = 16 * 1024 * 1024

Handler = Callable[..., Awaitable[Any]]


@attrs.frozen
class Operation:
    method: str
    path: str
    handler: Handler
    status: int = 200
    open_to: Literal["token", "owner", "users", "anyone"] = "token"
    """Whom `identify` lets in, besides the token: nobody, the owner of the path's `id`, or every user.

    A handler that is open to users keeps them apart itself, with `Call.reach`. "anyone" needs no token or name.
    """
    documented: bool = True
    when_empty: str | None = None
    """When a route that has content gives a 204 instead."""
    sends: str | None = None
    takes: str | None = None
    """The media types of a response and a request body that are not JSON."""

    @cached_property
    def hints(self) -> Mapping[str, Any]:
        return typing.get_type_hints(self.handler, include_extras=True)


class Operations(list[Operation]):
    def route(self, method: str, path: str, **options: Any) -> Callable[[Handler], Handler]:
        def register(handler: Handler) -> Handler:
            self.append(Operation(method, path, handler, **options))
            return handler

        return register


def starlette_routes(operations: Iterable[Operation], backend: Backend, access: Access) -> list[Route]:
    async def answer(operation: Operation, request: Request) -> Response:
        user = None if operation.open_to == "anyone" else await access.user_of(request)
        call = Call(request, backend, await backend.runtime(), user, access.identify is not None)
        if user is not None and operation.open_to != "users":
            if operation.open_to == "owner" or "id" in request.path_params:
                await call.reach(request.path_params["id"])
            if operation.open_to == "token":
                call.require_token(f"{operation.method} {operation.path}")
        arguments = dict(request.path_params)
        if "query" in operation.hints:
            arguments["query"] = _query(request, operation.hints["query"])
        elif request.query_params and operation.method != "GET":  # ignoring `?dryRun=true` would delete
            fix = "Put its fields in the JSON body." if "body" in operation.hints else "Leave it out."
            raise InvalidInput(f"{operation.method} {operation.path} takes no query. {fix}")
        if "body" in operation.hints:
            arguments["body"] = await _body(request, operation.hints["body"])
        result = await operation.handler(call, **arguments)
        if isinstance(result, Response):
            return result
        return Response(status_code=204) if result is None else json_response(result, operation.status)

    return [Route(each.path, partial(answer, each), methods=[each.method]) for each in operations]


async def body_chunks(request: Request, limit: int) -> AsyncIterator[bytes]:
    """Refuses an oversized body before reading it where its length is declared, and else as it passes the limit."""
    refusal = InvalidInput(f"The body is over this route's limit of {limit >> 20:,} MiB.", code="BODY_TOO_LARGE")
    declared = request.headers.get("content-length", "")
    if declared.isdecimal() and float(declared) > limit:
        raise refusal
    try:
        async for chunk in request.stream():
            if (limit := limit - len(chunk)) < 0:
                raise refusal
            yield chunk
    except ClientDisconnect:
        raise _malformed("The connection closed before the end of the body.") from None


async def _body(request: Request, kind: Any) -> Any:
    data = b"".join([chunk async for chunk in body_chunks(request, MAX_BODY_BYTES)])
    try:
        return msgspec.json.decode(data.decode("utf-8-sig").strip() or "{}", type=kind)
    except msgspec.ValidationError as error:
        raise _misfit("body", kind, error) from None
    except (msgspec.DecodeError, UnicodeDecodeError) as error:
        raise _malformed(f"The body must be JSON in UTF-8: {error}.") from None
    except RecursionError:
        raise _malformed("The body is nested too deeply. A value may have 100 levels.") from None


def _query(request: Request, kind: Any) -> Any:
    given = request.query_params
    lists = _list_fields(kind)
    values = {name: given.getlist(name) if name in lists else given[name] for name in given}
    try:
        return msgspec.convert(values, kind, strict=False)
    except msgspec.ValidationError as error:
        raise _misfit("query", kind, error) from None


@cache
def _list_fields(kind: Any) -> set[str]:
    return {field.encode_name for field in msgspec.structs.fields(kind) if typing.get_origin(field.type) is list}


def _misfit(part: str, kind: Any, error: Exception) -> InvalidInput:
    names = ", ".join(field.encode_name for field in msgspec.structs.fields(kind))
    return InvalidInput(f"The {part} does not fit: {str(error)[:300]}. It takes: {names}.")


def _malformed(message: str) -> InvalidInput:
    return InvalidInput(message, code="MALFORMED_REQUEST")
