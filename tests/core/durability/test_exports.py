import codecs
import json

import pytest
from msgspec.structs import replace

from open_scaffold import (
    FormatError,
    InvalidInput,
    SessionExists,
    StoreError,
    append,
    compute_state_at,
    resume,
    run,
    verify,
)
from tests.core.durability.parts import asking, family
from tests.support.flows import blog, collect, one_phase, scripted

TEXT = "NUL \0, é, 🦦, \u2028, \x85, \r\n"


@pytest.fixture
def anyio_backend():
    return "asyncio"


@pytest.fixture
def path(tmp_path):
    return tmp_path / "a.jsonl"


@pytest.fixture
async def elsewhere():
    async with scripted() as runtime:
        yield runtime


@pytest.fixture
async def lines(runtime, path):
    """The export of session "s", which waits for an answer."""
    await run(blog, TEXT, runtime=runtime, session_id="s")
    await runtime.sessions.export("s", path)
    return [json.loads(line) for line in path.read_bytes().splitlines()]


def write(path, lines):
    path.write_text("".join((line if isinstance(line, str) else json.dumps(line)) + "\n" for line in lines))


def unsigned(lines):
    return [{key: value for key, value in line.items() if key not in ("checksum", "export")} for line in lines]


def changed(lines, index, **fields):
    return [{**line, **fields} if at == index else line for at, line in enumerate(lines)]


@pytest.mark.parametrize("anyio_backend", ["asyncio", "trio"])
async def test_a_fork_with_a_child_moves_to_another_database_and_goes_on(runtime, elsewhere, path):
    told = []
    source = await run(family(), runtime=runtime, metadata={"user": TEXT})
    fork = await runtime.sessions.fork(source.session_id)
    await runtime.sessions.export(fork.id, path, lambda *progress: told.append(progress))
    imported = await elsewhere.sessions.import_(str(path), lambda *progress: told.append(progress))
    assert replace(imported, created_at=None) == replace(fork, created_at=None)
    (child,) = await elsewhere.sessions.list(parent=fork.id)
    for id in (fork.id, child.id):
        assert await elsewhere.sessions.events(id) == await runtime.sessions.events(id)
    total = fork.length + child.length
    assert told == [(fork.length, total), (total, total), (total, total)]
    await elsewhere.sessions.respond(fork.id, "Ada")
    assert (await resume(family(), fork.id, runtime=elsewhere)).state == {"out": {"out": [1, "Ada"]}}


async def test_a_child_alone_is_a_session_of_its_own_there(runtime, elsewhere, path):
    (child,) = await runtime.sessions.list(parent=(await run(family(), runtime=runtime)).session_id)
    await runtime.sessions.export(child.id, path)
    await elsewhere.sessions.import_(path)
    await elsewhere.sessions.respond(child.id, "Ada")
    assert (await resume(family().works[0].workflow, child.id, runtime=elsewhere)).status == "completed"
    assert len(await elsewhere.sessions.prune()) == 1


async def test_a_queued_session_is_queued_there(runtime, elsewhere, lines, path):
    await runtime.sessions.respond("s", True)
    for id in ("s", (await runtime.sessions.start("blog")).id):
        await runtime.sessions.export(id, path)
        assert (await elsewhere.sessions.import_(path)).status == "queued"


async def test_the_format_stays_readable(elsewhere, path):
    path.write_text(
        '{"id":"218a9170f8da-0","sessionId":"s","position":0,"name":"workflow:started","payload":{"workflow":"flow",'
        '"input":[1e16,"é"]},"timestamp":"2030-01-01T00:00:00Z","causedBy":null,"export":{"format":'
        '"open-scaffold-export","version":1,"sessions":[{"id":"s","events":1,"status":"queued"}]},'
        '"checksum":"167103ef"}\n',
        encoding="utf-8",
    )
    assert (await elsewhere.sessions.import_(path)).workflow == "flow"


@pytest.mark.parametrize(
    "saved",
    [
        lambda data: codecs.BOM_UTF8 + data,
        lambda data: data.replace(b"\n", b"\r\n"),
        lambda data: b"\n" + data.replace(b"\n", b" \n\n"),
        lambda data: data.rstrip(),
        lambda data: data.decode().encode("utf-16"),
        lambda data: "\n".join(json.dumps(json.loads(line), sort_keys=True) for line in data.splitlines()).encode(),
    ],
    ids=["BOM", "CRLF", "blank lines", "no last newline", "UTF-16", "through another JSON tool"],
)
async def test_a_file_as_people_save_it(runtime, elsewhere, lines, path, saved):
    path.write_bytes(saved(path.read_bytes()))
    await elsewhere.sessions.import_(path)
    assert await elsewhere.sessions.events("s") == await runtime.sessions.events("s")


async def test_a_file_cut_off_anywhere_is_refused(runtime, elsewhere, path):
    await runtime.sessions.export((await run(family(), runtime=runtime)).session_id, path)
    data = path.read_bytes()
    ends = [at + 1 for at, byte in enumerate(data[:-1]) if byte == ord("\n")]
    for size in (0, *ends, *(end + 40 for end in ends)):
        path.write_bytes(data[:size])
        with pytest.raises(FormatError, match=r"cut off|no events") as raised:
            await elsewhere.sessions.import_(path)
        assert raised.value.details["line"] == max(len(data[:size].splitlines()), 1)
    assert await elsewhere.sessions.list() == []


async def test_bytes_that_are_no_text_are_refused(elsewhere, lines, path):
    data = path.read_bytes()
    path.write_bytes(data.replace(b"phase:entered", b"phase:ent\xe9red"))
    with pytest.raises(FormatError, match=r"line \d+: It is not JSON"):
        await elsewhere.sessions.import_(path)
    path.write_bytes(data.decode().encode("utf-16")[:-1])
    with pytest.raises(FormatError, match="cut off"):
        await elsewhere.sessions.import_(path)


async def test_an_edit_of_any_line_is_refused_with_its_number(elsewhere, lines, path):
    for index in range(len(lines)):
        write(path, changed(lines, index, timestamp="2001-01-01T00:00:00Z"))
        with pytest.raises(FormatError, match=f"line {index + 1}: It was changed"):
            await elsewhere.sessions.import_(path)
    assert await elsewhere.sessions.list() == []


def newer(lines):
    return changed(lines, 0, export={"format": "open-scaffold-export", "version": 3}, payload="in a new form")


FAULTS = {
    "a line removed": (lambda lines: lines[:3] + lines[4:], 4, "position 4.* 3 is due"),
    "the first line removed": (lambda lines: lines[1:], 1, "0 is due"),
    "a line repeated": (lambda lines: [*lines[:4], *lines[3:]], 5, "missing, repeated or moved"),
    "a line added": (lambda lines: [*lines, {**unsigned(lines)[3], "position": 11}], 12, "was added"),
    "two exports": (lambda lines: lines * 2, 12, "second export"),
    "a newer format": (newer, 1, "version 3.*Upgrade"),
    "no event": (lambda lines: ["", "[1]"], 2, "not an event"),
    "a payload of the wrong type": (lambda lines: changed(lines, 3, payload={"phase": 1}), 4, "phase"),
    "NaN": (lambda lines: changed(lines, 2, payload={"state": {"a": float("nan")}}), 3, "not JSON"),
    "deep nesting": (lambda lines: ['{"a":' + "[" * 300 + "]" * 300 + "}"], 1, "250 levels"),
    "endless nesting": (lambda lines: ['{"a":' + "[" * 100_000], 1, "250 levels"),
}
DOUBLING = [{"op": "add", "path": "/x", "value": ["x" * 10_000]}, *[{"op": "copy", "from": "/x", "path": "/x/-"}] * 40]
UNSIGNED_FAULTS = {
    "copies without end": (7, {"payload": {"patches": DOUBLING}}, "64 MiB"),
    "a patch": (7, {"payload": {"patches": [{"op": "remove", "path": "/no"}]}}, "no key 'no'"),
    "no first state": (2, {"payload": {"patches": []}}, "must hold a state"),
    "a state that is no object": (2, {"payload": {"state": 1}}, "must be an object"),
    "a result of nothing": (6, {"payload": {"call": "9.9", "agent": "a", "output": ""}}, "does not follow"),
    "no start": (0, {"name": "workflow:paused"}, "must be workflow:started"),
    "a time with no zone": (1, {"timestamp": "2030-01-01T00:00:00"}, "no zone"),
    "a bad id": (0, {"sessionId": "../s"}, "session id"),
}
for name, (index, fields, message) in UNSIGNED_FAULTS.items():
    FAULTS[name] = (lambda lines, at=index, fields=fields: changed(unsigned(lines), at, **fields), index + 1, message)
FAULTS["a stranger"] = (lambda lines: [*unsigned(lines), {**unsigned(lines)[0], "sessionId": "t"}], 12, "no child")


@pytest.mark.parametrize("fault", FAULTS)
async def test_a_fault_is_named_with_its_line_and_nothing_is_imported(elsewhere, lines, path, fault):
    spoil, line, message = FAULTS[fault]
    write(path, spoil(lines))
    with pytest.raises(FormatError, match=f"line {line}: .*{message}"):
        await elsewhere.sessions.import_(path)
    assert await elsewhere.sessions.list() == []


async def test_an_edit_is_taken_once_its_checksum_is_removed(elsewhere, lines, path):
    lines[7]["payload"]["patches"][0]["value"] = "Edited."
    del lines[7]["checksum"]
    write(path, lines)
    await elsewhere.sessions.import_(path)
    assert (await elsewhere.sessions.state("s"))["text"] == "Edited."


@pytest.mark.parametrize("name", ["step:started", "state:updated"])
async def test_an_edit_that_gives_one_item_the_slot_of_another_is_refused(runtime, elsewhere, path, name):
    flow = one_phase(run=collect(lambda state, item: item), for_each=lambda state: range(3))
    await runtime.sessions.export((await run(flow, runtime=runtime)).session_id, path)
    lines = [json.loads(line) for line in path.read_bytes().splitlines()]
    first, second, _ = (line for line in lines if line["name"] == name and line["payload"].get("call"))
    second["payload"]["call"] = first["payload"]["call"]
    write(path, unsigned(lines[: second["position"] + 1]))
    with pytest.raises(FormatError, match=f"line {second['position'] + 1}: .*does not follow"):
        await elsewhere.sessions.import_(path)


async def test_a_log_of_whole_states_imports_and_resumes_at_every_length(runtime, path):
    def migrate(state, version):
        state["out"].append("migrated")

    flow = asking(flow={"on_signal": append("out"), "version": 2, "migrate": migrate})
    await run(asking(), runtime=runtime, session_id="s")
    await runtime.sessions.signal("s", "signal")
    await runtime.sessions.respond("s", True)
    id = (await runtime.sessions.fork("s", patches=[{"op": "add", "path": "/out/0", "value": "patched"}])).id
    expected = (await resume(flow, id, runtime=runtime)).state
    assert expected == {"out": ["patched", "migrated", True, "signal"]}
    await runtime.sessions.export(id, path)
    log, lines = await runtime.sessions.events(id), [json.loads(line) for line in path.read_bytes().splitlines()]
    for line in lines:
        if line["name"] == "state:updated":
            line["payload"] = {"state": compute_state_at(log, line["position"] + 1)}
    configured = max(event.position for event in log if event.name == "workflow:configured")
    for kept in (lines, *(unsigned(lines[:length]) for length in range(configured + 1, len(lines)))):
        write(path, kept)
        async with scripted() as elsewhere:
            await elsewhere.sessions.import_(path)
            assert (await resume(flow, id, runtime=elsewhere)).state == expected
            assert (await verify(flow, id, runtime=elsewhere)).ok


async def test_an_id_that_exists_imports_nothing(runtime, elsewhere, path):
    id = (await run(family(), runtime=runtime)).session_id
    await runtime.sessions.export(id, path)
    (child,) = await runtime.sessions.list(parent=id)
    await elsewhere.sessions.start("other", session_id=child.id)
    with pytest.raises(SessionExists, match=child.id):
        await elsewhere.sessions.import_(path)
    assert len(await elsewhere.sessions.list()) == 1


async def test_an_export_that_breaks_off_leaves_the_old_file(runtime, lines, path):
    def disk_full(done, total):
        raise OSError(28, "No space left on device")

    path.write_text("old")
    with pytest.raises(StoreError, match="No space left"):
        await runtime.sessions.export("s", path, disk_full)
    assert [each.read_text() for each in path.parent.iterdir()] == ["old"]


async def test_paths_that_will_not_do(tmp_path):
    async with scripted(database=tmp_path / "a.db") as runtime:
        await runtime.sessions.start("flow", session_id="s")
        for path, message in (
            (tmp_path / "a.db", "is a database"),
            (tmp_path, "not a file"),
            (tmp_path / "no" / "a.jsonl", "no folder"),
            (None, "path of a file"),
        ):
            with pytest.raises(InvalidInput, match=message):
                await runtime.sessions.export("s", path)
        for path, message in ((tmp_path / "missing", "cannot be read"), (tmp_path / "a.db", "is a database")):
            with pytest.raises(InvalidInput, match=message):
                await runtime.sessions.import_(path)
        with open(tmp_path / "huge", "wb") as sparse:
            sparse.truncate(3 << 30)
        with pytest.raises(FormatError, match="larger than 2 GiB"):
            await runtime.sessions.import_(tmp_path / "huge")
