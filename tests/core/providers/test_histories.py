"""What is mended in a request before a host sees it."""

import random
import re
import struct

import jsonschema
import msgspec
import pytest

from open_scaffold.domain.errors import ProviderError
from open_scaffold.domain.messages import File, Image, Message, Text, ToolCall, ToolSpec
from open_scaffold.providers import hosts
from open_scaffold.providers.histories import mended
from open_scaffold.providers.hosts import ANTHROPIC, COMPATIBLE, OLLAMA, OPENAI, Host
from tests.support.model_calls import request

HOSTS = [host for host in vars(hosts).values() if isinstance(host, Host)]
GO = Message("user", "Go")


def calling(*ids):
    return Message("assistant", "", [ToolCall("look", {}, id) for id in ids])


def result(id, content="sunny"):
    return Message("tool", content, tool_call_id=id)


def sent(*messages, host=ANTHROPIC):
    return mended(request(list(messages)), host).messages


def png(width, height):
    return b"\x89PNG\r\n\x1a\n\0\0\0\rIHDR" + struct.pack(">II", width, height) + bytes(9)


@pytest.mark.parametrize("host", HOSTS, ids=lambda host: host.name)
def test_a_sound_history_is_left_alone(host):
    history = [GO, calling("a", "b"), result("a"), result("b"), Message("assistant", "Done"), GO]
    assert sent(*history, host=host) == history


@pytest.mark.parametrize("host", HOSTS, ids=lambda host: host.name)
def test_any_history_comes_out_sound_with_every_result_in_it(host):
    chance = random.Random(7)
    ids = ["a", "b", "", "functions.look:0", "x" * 90]
    for _ in range(200):
        history = [
            chance.choice(
                [
                    Message(chance.choice(["user", "assistant"]), chance.choice(["Hi", "", " "])),
                    calling(*chance.choices(ids, k=chance.randint(1, 3))),
                    result(chance.choice(ids), f"result {number}."),
                ]
            )
            for number in range(chance.randint(1, 8))
        ]
        messages, awaited, used = sent(*history, host=host), [], []
        for message in messages:
            assert message.tool_call_id == (awaited.pop(0) if awaited else None)
            awaited += [call.id for call in message.tool_calls]
            used += [call.id for call in message.tool_calls]
            assert host.takes_empty_turns or message.text.strip() or message.tool_calls
        assert not awaited
        assert all(re.fullmatch(host.call_id or ".+", id) for id in used)
        assert not host.call_id or len(set(used)) == len(used)
        assert not host.user_speaks_first or messages[0].role == "user"
        assert all(message.text in str(messages) for message in history if message.role == "tool")
        assert sent(*messages, host=host) == messages


def test_a_call_without_a_result_says_that_it_may_have_run():
    _, _, answer, _ = sent(GO, calling("a"), GO)
    assert (answer.is_error, "may or may not" in answer.text) == (True, True)


def test_new_ids_stay_the_same_as_the_history_grows():
    history = [GO, calling("look:0"), result("look:0", "first")]
    longer = sent(*history, calling("look:0"), result("look:0", "second"))
    assert (longer[:3], longer[4].text) == (sent(*history), "second")


def test_an_empty_prompt_gets_words_where_the_host_needs_them():
    empty = Message("user", "")
    assert (sent(empty)[0].text, sent(empty, host=OPENAI)) == ("(no text)", [empty])
    assert sent(GO, Message("assistant", "Done"), empty)[-1].role == "user"


@pytest.mark.parametrize(
    ("part", "host", "cause"),
    [
        (Image.from_bytes(png(8001, 10)), ANTHROPIC, "8001 by 10 pixels"),
        (Image.from_bytes(png(10, 10) + bytes(8_000_000)), ANTHROPIC, "takes 10,485,760"),
        (Image.from_bytes(b"BM", "image/bmp"), ANTHROPIC, "image/bmp"),
        (Image.from_bytes(b""), ANTHROPIC, "is empty"),
        (Image("data:image/png;base64,a"), ANTHROPIC, "not valid base64"),
        (File.from_bytes(b"%PDF-1.7", "application/pdf", "bill.pdf"), OLLAMA, "'bill.pdf' is application/pdf"),
        (File("https://example.com/rows.csv", "text/csv"), ANTHROPIC, "fetches no text/csv"),
    ],
    ids=["wide", "heavy", "bmp", "empty", "garbled", "pdf", "address"],
)
def test_an_unfit_part_is_a_note_in_a_result_and_a_refusal_in_a_prompt(part, host, cause):
    kept, note = sent(GO, calling("a"), result("a", [Text("Here."), part]), host=host)[-1].content
    assert (kept, cause in note.text) == (Text("Here."), True)
    with pytest.raises(ProviderError, match=re.escape(cause)):
        sent(Message("user", [part]), host=host)


@pytest.mark.parametrize(
    ("image", "count", "kept"),
    [(png(100, 100), 105, 99), (png(2001, 100), 25, 19), (png(100, 100) + bytes(6_000_000), 5, 3)],
    ids=["many", "many_and_wide", "heavy"],
)
def test_the_oldest_of_the_tools_images_give_way_in_a_full_request(image, count, kept):
    prompt, shot = Message("user", [Image.from_bytes(png(1, 1))]), Image.from_bytes(image)
    messages = sent(prompt, *(each for n in range(count) for each in (calling(f"c{n}"), result(f"c{n}", [shot]))))
    assert messages[0] == prompt
    assert [type(message.content[0]) for message in messages[2::2]] == [Text] * (count - kept) + [Image] * kept


def test_a_damaged_image_is_sent_or_noted_and_never_stops_the_request():
    chance = random.Random(3)
    starts = [png(9, 9)[:12], b"\xff\xd8\xff", b"GIF89a", b"RIFF\0\0\0\0WEBPVP8", b"II*\0", b"<?xml", b"P1", b""]
    for _ in range(1000):
        data = chance.choice(starts) + bytes(chance.choices(b"\0\1\xff\xc0XL ", k=chance.randint(0, 40)))
        (part,) = sent(GO, calling("a"), result("a", [Image.from_bytes(data)]))[-1].content
        assert isinstance(part, Image) or part.text.startswith("[Left out")


@pytest.mark.parametrize(
    ("given", "fitted"),
    [
        (Image.from_bytes(b"%PDF-1.7", "application/pdf"), File.from_bytes(b"%PDF-1.7", "application/pdf")),
        (Image.from_bytes(b"%PDF-1.7"), File.from_bytes(b"%PDF-1.7", "application/pdf")),
        (Image("https://example.com/a.PDF?v=1"), File("https://example.com/a.PDF?v=1", "application/pdf")),
        (Image.from_bytes(b"\xff\xd8\xff\xe0"), Image.from_bytes(b"\xff\xd8\xff\xe0", "image/jpeg")),
        (File.from_bytes(png(8000, 1), "IMAGE/PNG"), Image.from_bytes(png(8000, 1))),
        (File.from_bytes("\ufeffé".encode(), "application/json; charset=utf-8"), Text("<file>\né\n</file>")),
        (File("data:text/plain,a%20b", "text/plain"), Text("<file>\na b\n</file>")),
    ],
    ids=["pdf", "unlabelled_pdf", "linked_pdf", "jpeg", "image_file", "json", "not_base64"],
)
def test_a_part_goes_as_what_it_is(given, fitted):
    assert sent(Message("user", [given]))[0].content == [fitted]


@pytest.mark.parametrize(
    ("forced", "later"),
    [
        ("required", None),
        ({"type": "function", "function": {"name": "look"}}, None),
        ({"type": "any", "disable_parallel_tool_use": True}, {"type": "auto", "disable_parallel_tool_use": True}),
        ({"type": "allowed_tools", "mode": "required"}, {"type": "allowed_tools", "mode": "auto"}),
        ("none", "none"),
    ],
)
def test_a_tool_is_forced_on_the_first_turn_only(forced, later):
    loop = [GO, calling("a"), result("a")]
    histories = [[GO], loop, [*loop, Message("assistant", "Done"), GO]]
    requests = [mended(request(history, options={"tool_choice": forced}), COMPATIBLE) for history in histories]
    assert [each.options.get("tool_choice") for each in requests] == [forced, later, forced]


def parameters(schema, host=OPENAI):
    (tool,) = mended(request(tools=[ToolSpec("look", "", schema)]), host).tools
    jsonschema.Draft202012Validator.check_schema(tool.parameters)
    return tool.parameters


def test_tuples_and_bare_lists_get_items():
    fields = [("at", tuple[float, float]), ("items", list), ("pairs", list[tuple[str, int]] | None)]
    schema = parameters(msgspec.json.schema(msgspec.defstruct("Arguments", fields)))
    assert schema["properties"]["at"] == {"type": "array", "minItems": 2, "maxItems": 2, "items": {"type": "number"}}
    assert schema["properties"]["items"] == {"type": "array", "items": {}}
    assert "prefixItems" not in str(schema)
    jsonschema.validate({"at": [1, 2.5], "items": [None], "pairs": [["a", 1]]}, schema)


@pytest.mark.parametrize(("choice", "defs"), [("anyOf", "$defs"), ("oneOf", "definitions")])
def test_a_choice_at_the_root_becomes_one_object(choice, defs):
    def variant(kind, field):
        return {"properties": {"kind": {"const": kind}, field: {"type": "string"}}, "required": ["kind", field]}

    original = {choice: [{"$ref": f"#/{defs}/Note"}, variant("link", "url")], defs: {"Note": variant("note", "text")}}
    schema = parameters(original, ANTHROPIC)
    assert (choice in schema, schema["type"], schema["required"]) == (False, "object", ["kind"])
    assert schema["description"] == 'Give ["kind", "text"] or ["kind", "url"].'
    for arguments in ({"kind": "note", "text": "Hi"}, {"kind": "link", "url": "/"}):
        jsonschema.validate(arguments, schema)
