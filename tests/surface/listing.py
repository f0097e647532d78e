"""Everything that users may rely on, one fact a line: python -m tests.surface.listing > tests/surface/released.txt

Adding a line is free. A line that has been released must stay true for good.
"""

import importlib
import inspect

import anyio
import attrs
import msgspec

from open_scaffold_board.life import life_workflow
from open_scaffold_board.settings import Settings
from open_scaffold_cli.listing import all_commands
from open_scaffold_cli.root import _load
from open_scaffold_pilot import change, intent, measure, mission, planning
from open_scaffold_pilot.stages.task import task
from open_scaffold_server import create_app
from tests.server.hosts import over_asgi

MODULES = [
    *[
        "open_scaffold",
        "open_scaffold.care",
        "open_scaffold.events",
        "open_scaffold.providers",
        "open_scaffold.pydantic_ai",
        "open_scaffold.services",
    ],
    *["open_scaffold_client", "open_scaffold_pilot", "open_scaffold_server", "open_scaffold_temporal"],
    "open_scaffold_testing",
]
# Users are handed these, and never build them. Only what the docs name is promised.
OPAQUE = {
    "Runtime": [
        "advance",
        "bus",
        "clock",
        "mode",
        "providers",
        "recorder",
        "scheduler",
        "sessions",
        "store",
        "tasks",
        "worker",
    ],
    "Workflow": ["check_input", "check_state", "schedule"],
    **{name: [] for name in ("Agent", "Phase", "Step", "Subflow", "Tool")},
}
HANDED = {"App", "Client", "Context", "Execution", "Sessions", "SyncRuntime", *OPAQUE}


def parameters(name, function):
    try:
        signature = inspect.signature(function)
    except (TypeError, ValueError):
        return
    for place, each in enumerate(signature.parameters.values()):
        how = f"at {place}" if each.kind in (each.POSITIONAL_ONLY, each.POSITIONAL_OR_KEYWORD) else "by name"
        if each.name != "self" and not each.name.startswith("_"):
            yield f"{name} takes {each.name} {how}"
            if each.default is not each.empty:
                yield f"{name} can do without {each.name}"


def members(name, kind):
    short = name.rpartition(".")[2]
    own = {key for base in kind.__mro__ if base.__module__.startswith("open_scaffold") for key in vars(base)}
    if attrs.has(kind):
        own |= {field.name for field in attrs.fields(kind)}
    for key in OPAQUE.get(short, own):
        if not key.startswith(("_", "test_")):
            yield f"{name}.{key}"
            if inspect.isfunction(member := getattr(kind, key, None)):
                yield from parameters(f"{name}.{key}", member)
    if issubclass(kind, msgspec.Struct):
        yield from (f"{name} is written with {key}" for key in kind.__struct_encode_fields__)
    elif short not in HANDED and "__init__" in vars(kind):
        yield from parameters(name, kind)


def python(name, value):
    yield name
    if inspect.ismodule(value):
        for key in value.__all__:
            yield from python(f"{name}.{key}", getattr(value, key))
    elif inspect.isclass(value):
        yield from members(name, value)
    elif callable(value):
        yield from parameters(name, value)
        if hasattr(value, "terminal"):
            yield from python(f"{name}.terminal", value.terminal)


def command_line(name, command):
    yield name
    for each in command.params:
        yield from (f"{name} {spelling}" for spelling in (*each.opts, *each.secondary_opts))
    for key, inner in getattr(command, "commands", {}).items():
        yield from command_line(f"{name} {key}", inner)


async def http():
    app = create_app(database=":memory:", token="")
    async with app.lifespan(app), over_asgi(app, "http://localhost") as client:
        document = (await client.get("/openapi.json")).json()
    lines = []
    for path, operations in document["paths"].items():
        for method, operation in operations.items():
            route = f"{method.upper()} {path}"
            lines += [route, *(f"{route} takes {each['name']}" for each in operation.get("parameters", []))]
            lines += [f"{route} answers {status}" for status in operation["responses"]]
    for name, schema in document["components"]["schemas"].items():
        lines += [f"schema {name} has {key}" for key in schema.get("properties", {})]
    return lines


def stored_by_apps():
    """The board and the pilot resume sessions that an earlier release began."""
    for flow in (life_workflow(None, Settings(), None, None), mission, intent, measure, planning, change, task):
        yield from (f"workflow {flow.name} has the phase {name}" for name in flow.phases)
        for name, schema in msgspec.json.schema(type(flow.initial_state))["$defs"].items():
            yield from (f"workflow {flow.name} stores {name}.{key}" for key in schema.get("properties", {}))


def surface():
    lines = anyio.run(http)
    lines += stored_by_apps()
    for name in MODULES:
        lines += python(name, importlib.import_module(name))
    for name, listed in all_commands().items():
        lines += command_line(f"scaffold {name}", _load(name, listed))
    return set(lines)


if __name__ == "__main__":
    print(*sorted(surface()), sep="\n")
