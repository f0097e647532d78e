"""Schemathesis against the server's own document, on a real port: no 500, and every answer as documented."""

import anyio
import pytest
import schemathesis
from hypothesis import given, settings
from hypothesis import strategies as st
from schemathesis import GenerationMode, checks

from open_scaffold_client import connect
from open_scaffold_server.routes import OPERATIONS
from tests.server.flows import BY_NAME
from tests.server.hosts import in_thread, over_http, reaches

schemathesis.serializer.alias("application/x-ndjson", "text/plain")

CHECKS = [
    checks.not_a_server_error,
    checks.status_code_conformance,
    checks.content_type_conformance,
    checks.response_schema_conformance,
]
DOCUMENTED = [f"{each.method} {each.path}" for each in OPERATIONS if each.documented]


@pytest.fixture(scope="module")
def url():
    with in_thread(":memory:", workflows=[BY_NAME["blog"]]) as url:
        yield url


@pytest.fixture(scope="module")
def schema(url):
    with over_http(url) as http:
        schema = schemathesis.openapi.from_dict(http.get("/openapi.json").json())
    schema.config.update(base_url=url)
    return schema


async def real_sessions(url):
    async with connect(url) as client:
        ids = [(await reaches(client, (await client.start("blog", "otters")).id, "waiting")).id for _ in range(2)]
        await client.abort(ids[0])
    return ids


def test_the_document_is_valid_and_lists_every_route_but_the_inspectors(schema):
    schema.validate()
    assert len(list(schema.get_all_operations())) == len(DOCUMENTED)
    assert not [path for path in schema.raw_schema["paths"] if "inspector" in path]


@pytest.mark.parametrize("label", DOCUMENTED)
def test_generated_requests(schema, url, label):
    method, path = label.split()
    operation = schema[path][method]
    ids = anyio.run(real_sessions, url) if "{id}" in path else []
    if path.endswith("/events"):
        del ids[1:]  # the stream of a session that has not ended would never end
    takes_input = list(operation.iter_parameters()) or operation.body
    modes = list(GenerationMode) if takes_input else [GenerationMode.POSITIVE]

    @settings(max_examples=20)
    @given(st.one_of([operation.as_strategy(generation_mode=mode) for mode in modes]), st.sampled_from([*ids, None]))
    def check(case, real_id):
        if real_id is not None:
            case.path_parameters = {**case.path_parameters, "id": real_id}
        case.call_and_validate(checks=CHECKS, timeout=60)

    check()
