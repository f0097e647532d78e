"""How an error goes over HTTP."""

from __future__ import annotations

from http import HTTPStatus

import msgspec
from starlette.exceptions import HTTPException
from starlette.requests import Request
from starlette.responses import Response

from open_scaffold import ScaffoldError

_STATUS_BY_CODE = {
    "MALFORMED_REQUEST": 400,
    "FOREIGN_HOST": 400,
    "UNAUTHORIZED": 401,
    "FOREIGN_ORIGIN": 403,
    "FORBIDDEN": 403,
    "SESSION_NOT_FOUND": 404,
    "RECORDING_NOT_FOUND": 404,
    "ALREADY_ANSWERED": 409,
    "SESSION_BUSY": 409,
    "SESSION_EXISTS": 409,
    "SESSION_FINISHED": 409,
    "BODY_TOO_LARGE": 413,
}
_STATUS_BY_CATEGORY = {"validation": 422, "verification": 422, "user": 422, "infrastructure": 503}


def json_response(value: object, status: int = 200) -> Response:
    return Response(msgspec.json.encode(value), status, media_type="application/json")


async def error_response(request: Request, error: Exception) -> Response:
    headers = {}
    if isinstance(error, ScaffoldError):
        status = _STATUS_BY_CODE.get(error.code) or _STATUS_BY_CATEGORY.get(error.category, 500)
        headers = {"WWW-Authenticate": "Bearer"} if status == 401 else {}
    elif isinstance(error, HTTPException):
        status, headers = error.status_code, dict(error.headers or {})
        message = f"There is no route {request.method} {request.scope['path'][:200]!r}. /openapi.json lists them."
        error = ScaffoldError(message, code=HTTPStatus(status).name)
        error.category = "user"
    else:
        # Its text may hold anything, so only the server's log gets it.
        status, error = 500, ScaffoldError("The server failed. Its log has the cause.", code="INTERNAL")
    response = json_response({"error": error.to_dict()}, status)
    response.headers.update(headers)
    return response
