import codecs
import json
import shutil

import pytest

from open_scaffold.domain.errors import FormatError, InvalidInput, StoreError
from open_scaffold.domain.messages import Message, Reply, StreamChunk
from open_scaffold.layers.recording_folder import RecordingFolder
from open_scaffold.services.recorder import Recording
from open_scaffold.services.results import unwrap
from tests.support.model_calls import request


@pytest.fixture
def path(tmp_path):
    return tmp_path / "recordings"


async def save(path, output, take="one", order=0, key="k", sent=None):
    """Each call has a recorder of its own, as each process would."""
    recording = Recording(key, take, (order,), Reply(output), [StreamChunk("thinking", "Hm")])
    return await RecordingFolder(path).save(sent or request("Two\nlines"), recording)


async def outputs(path, key="k"):
    return [recording.reply.output for recording in unwrap(await RecordingFolder(path).load(key))]


async def test_a_file_is_readable_and_the_same_for_every_session(path):
    await save(path, "Hé")
    first = (path / "k.json").read_bytes()
    assert json.loads(first) == {
        "format": "open-scaffold-recording",
        "version": 1,
        "agent": "writer",
        "model": "test:model",
        "prompt": ["[user]", "Two", "lines"],
        "replies": [{"reply": {"output": "Hé"}, "activity": [{"kind": "chunk", "type": "thinking", "delta": "Hm"}]}],
    }
    await save(path, "Hé", take="two", order=5)
    assert (path / "k.json").read_bytes() == first
    assert (path / ".takes/.gitignore").read_text() == "*\n"


async def test_the_latest_take_is_whole_and_in_order_though_sessions_interleave(path):
    await save(path, "late", order=2)
    await save(path, "other", take="two")
    assert await outputs(path) == ["other"]
    await save(path, "replaced", order=1)
    await save(path, "early", order=1)
    assert await outputs(path) == ["early", "late"]


async def test_a_windows_checkout_plays_and_can_be_added_to(path):
    await save(path, "first")
    shutil.rmtree(path / ".takes")
    file = path / "k.json"
    file.write_bytes(codecs.BOM_UTF8 + file.read_bytes().replace(b"\n", b"\r\n"))
    (recording,) = unwrap(await RecordingFolder(path).load("k"))
    assert list(path.iterdir()) == [file]
    await save(path, "second", take=recording.take, order=9)
    assert await outputs(path) == ["first", "second"]


async def test_an_edit_to_the_file_wins(path):
    await save(path, "first")
    (path / "k.json").write_text((path / "k.json").read_text().replace("first", "edited"))
    assert await outputs(path) == ["edited"]


@pytest.mark.parametrize(
    ("content", "words"),
    [('{"format": "open-scaffold-recording", "version": 2}', "Upgrade"), ("<<<<<<<", "damaged"), ("{}", "not a rec")],
)
async def test_a_file_that_cannot_be_read_is_refused_untouched(path, content, words):
    path.mkdir()
    (path / "k.json").write_text(content)
    folder = RecordingFolder(path)
    for result in (await folder.load("k"), await save(path, "new"), await folder.delete("k")):
        assert isinstance(result.failure(), FormatError)
        assert words in result.failure().message
    assert (path / "k.json").read_text() == content


async def test_listing_and_deleting_leave_other_files_alone(path):
    await save(path, "a", key="a")
    await save(path, "b", key="b", sent=request(agent="critic"))
    (path / "package.json").write_text("[]")
    folder = RecordingFolder(path)
    assert [(each.key, each.text) for each in unwrap(await folder.list("critic"))] == [("b", "[user]\nHello")]
    assert [unwrap(await folder.delete(key)) for key in ("a", "a", None)] == [1, 0, 1]
    assert [file.name for file in path.glob("*.json")] == ["package.json"]


async def test_a_wrong_path_or_key_is_a_typed_error(path):
    path.write_text("a file")
    assert isinstance((await save(path, "a")).failure(), StoreError)
    assert isinstance((await RecordingFolder(path).delete("a/b")).failure(), InvalidInput)


async def test_a_file_does_not_grow_with_the_history(path):
    for turns in (10, 1000):
        await save(path, "a", key=str(turns), sent=request([Message("user", "x" * 500)] * turns))
    assert (path / "10.json").stat().st_size == (path / "1000.json").stat().st_size
