"""The OpenAPI document, written from the routes' own signatures."""

from __future__ import annotations

import inspect
import re
from collections.abc import Sequence
from importlib.metadata import version
from types import NoneType
from typing import Any

import msgspec

from open_scaffold_server.routing import Operation

_JSON = "application/json"


class Error(msgspec.Struct, kw_only=True, rename="camel"):
    """`type` names the Python class."""

    type: str
    code: str
    category: str
    message: str
    retryable: bool
    session_id: str = ""
    details: dict[str, Any] = {}
    cause: dict[str, Any] = {}


class ErrorBody(msgspec.Struct):
    error: Error


def document(operations: Sequence[Operation], prefix: str) -> dict[str, Any]:
    kinds = [ErrorBody]
    for each in operations:
        kinds += [each.hints[part] for part in ("query", "body") if part in each.hints]
        kinds += [] if each.sends else [each.hints["return"]]
    schemas, components = msgspec.json.schema_components(kinds, ref_template="#/components/schemas/{name}")
    schema_of = dict(zip(kinds, schemas, strict=True))
    # A query's fields are listed as parameters, so it is no component.
    queries = {each.hints["query"] for each in operations if "query" in each.hints}
    schema_of |= {query: components.pop(query.__name__) for query in queries}
    paths: dict[str, dict[str, Any]] = {}
    for each in operations:
        paths.setdefault(each.path, {})[each.method.lower()] = _described(each, schema_of)
    return {
        "openapi": "3.1.0",
        "info": {"title": "Open Scaffold", "version": version("open-scaffold")},
        "servers": [{"url": prefix or "/"}],
        "security": [{"token": []}, {}],
        "paths": paths,
        "components": {"schemas": components, "securitySchemes": {"token": {"type": "http", "scheme": "bearer"}}},
    }


def _described(operation: Operation, schema_of: dict[Any, dict[str, Any]]) -> dict[str, Any]:
    hints = operation.hints
    summary, _, description = (inspect.getdoc(operation.handler) or "").partition("\n\n")
    error = {"description": "An error.", "content": {_JSON: {"schema": schema_of[ErrorBody]}}}
    responses: dict[str, Any] = {"4XX": error, "503": error}
    if hints["return"] is NoneType:
        responses["204"] = {"description": "Done."}
    else:
        content = {operation.sends: {}} if operation.sends else {_JSON: {"schema": schema_of[hints["return"]]}}
        responses[str(operation.status)] = {"description": summary, "content": content}
    if operation.when_empty:
        responses["204"] = {"description": operation.when_empty}
    described: dict[str, Any] = {
        "operationId": operation.handler.__name__,
        "summary": summary,
        "description": description,
        "parameters": [],
        "responses": responses,
    }
    for name in re.findall(r"{(\w+)}", operation.path):
        described["parameters"].append({"name": name, "in": "path", "required": True, "schema": {"type": "string"}})
    if "query" in hints:
        query = schema_of[hints["query"]]
        described["parameters"] += [
            {"name": name, "in": "query", "required": name in query["required"], "schema": _never_null(schema)}
            for name, schema in query["properties"].items()
        ]
    if "body" in hints:
        required = any(field.required for field in msgspec.structs.fields(hints["body"]))
        described["requestBody"] = {"required": required, "content": {_JSON: {"schema": schema_of[hints["body"]]}}}
    if operation.takes:
        described["requestBody"] = {"required": True, "content": {operation.takes: {"schema": {"type": "string"}}}}
    return described


def _never_null(schema: dict[str, Any]) -> dict[str, Any]:
    """A query has no null: an optional parameter is left out."""
    return next((each for each in schema.get("anyOf", ()) if each != {"type": "null"}), schema)
