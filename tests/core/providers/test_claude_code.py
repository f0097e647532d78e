import json
import os
import shlex
import subprocess
import sys
from contextlib import suppress

import anyio
import msgspec
import psutil
import pytest

from open_scaffold.domain.errors import ConfigError
from open_scaffold.domain.messages import File, Message, ToolActivity
from open_scaffold.providers import ClaudeCodeProvider
from open_scaffold.providers.orphans import never_orphaned
from open_scaffold.services.results import unwrap
from tests.support.model_calls import WEATHER, Heard, request
from tests.support.model_host import recorded
from tests.support.needs import ROOT


class Program:
    """The real SDK, with a stand-in for the program that it starts."""

    def __init__(self, folder):
        self.folder = folder
        self.heard = Heard()
        self.path = folder / "claude"
        command = shlex.join([sys.executable, "-S", str(ROOT / "tests/support/claude_stand_in.py")])
        self.path.write_text(f'#!/bin/sh\nexec {command} "$@"\n')
        self.path.chmod(0o755)

    async def run(self, messages, *, stream=None, crash="", model="claude-code:", **fields):
        (self.folder / "script").write_text("\n".join(map(json.dumps, messages)))
        env = {"SCRIPT": str(self.folder / "script"), "NOTES": str(self.folder / "notes"), "CRASH": crash}
        provider = ClaudeCodeProvider(cli_path=self.path, env=env)
        return await provider.complete(request(model=model, **fields), stream or self.heard)

    @property
    def notes(self):
        return [json.loads(line) for line in (self.folder / "notes").read_text().splitlines()]

    @property
    def command(self):
        return " ".join(self.notes[0]["arguments"]).replace("=", " ")


@pytest.fixture
def program(tmp_path):
    return Program(tmp_path)


@pytest.fixture
def session():
    return [json.loads(line) for line in recorded("claude-code/session_with_tools.jsonl").splitlines()]


async def test_a_session_with_tools(program, session):
    reply = unwrap(await program.run(session))
    assert (reply.output, reply.turns, reply.tool_calls) == ("The answer is **42**.", 3, [])
    assert (reply.usage.usd, reply.usage.output_tokens) == (pytest.approx(0.11752375), 644)
    assert program.heard.joined() == "Launching the subagent now.The answer is **42**."
    assert program.heard.joined("thinking").startswith("The user wants me")
    tools = [(each.call.name, each.result and each.result[:2]) for each in program.heard if type(each) is ToolActivity]
    assert tools == [("ToolSearch", None), ("ToolSearch", "<t"), ("Agent", None), ("Agent", "42")]
    assert "--model" not in program.command


async def test_options_and_history_reach_the_program(program, session, tmp_path):
    options = {"cwd": tmp_path, "allowed_tools": ["Read", "Grep"], "max_turns": 4, "permission_mode": "plan"}
    history = [Message("user", "Hi"), Message("assistant", "Yes?"), Message("user", "Go")]
    await program.run(session, model="claude-code:opus", system="Be brief.", options=options, prompt=history)
    assert program.notes[0]["cwd"] == str(tmp_path)
    for words in ("--model opus", "Read,Grep", "--max-turns 4", "-mode plan", "--append-system-prompt Be brief."):
        assert words in program.command
    sent = "".join(block["text"] for block in program.notes[2]["message"]["content"])
    assert sent == "<user>Hi</user><assistant>Yes?</assistant>Go"


async def test_a_file_reaches_the_program_or_is_refused(program, session):
    await program.run(session, prompt=[Message("user", [File.from_bytes(b"%PDF-1.7", "application/pdf", "bill.pdf")])])
    (block,) = program.notes[2]["message"]["content"]
    assert (block["type"], block["title"]) == ("document", "bill.pdf")
    refused = await program.run(session, prompt=[Message("user", [File.from_bytes(b"RIFF", "audio/wav")])])
    assert "audio/wav" in refused.failure().message


async def test_the_agents_system_follows_a_system_prompt_option(program, session):
    await program.run(session, system="Be brief.", options={"system_prompt": "House rules."})
    assert "--system-prompt House rules.\n\nBe brief." in program.command


async def test_partial_messages_are_not_heard_twice(program, session):
    answer = session[-2]
    events = [
        {"type": "message_start", "message": {"id": answer["message"]["id"]}},
        {"type": "content_block_delta", "delta": {"type": "text_delta", "text": "The answer"}},
        {"type": "content_block_delta", "delta": {"type": "text_delta", "text": " is **42**."}},
    ]
    partial = [{"type": "stream_event", "uuid": "u", "session_id": "s", "event": event} for event in events]
    await program.run([*partial, answer, session[-1]])
    assert [piece.delta for piece in program.heard] == ["The answer", " is **42**."]


async def test_typed_output(program, session):
    result = session[-1] | {"structured_output": {"value": [42]}}
    assert unwrap(await program.run([result], output_schema=msgspec.json.schema(list[int]))).output == "[42]"
    assert "--json-schema" in program.command


async def test_running_out_of_turns(program):
    error = (await program.run([json.loads(recorded("claude-code/result_max_turns.jsonl"))], crash="1")).failure()
    assert (error.code, error.retryable, error.details["turns"]) == ("MAX_TURNS", False, 2)
    assert error.details["usage"]["usd"] == pytest.approx(0.106362)


@pytest.mark.parametrize(("status", "code"), [(401, "AUTH_FAILED"), (429, "RATE_LIMITED"), (529, "NETWORK")])
async def test_a_failed_api_call_is_not_a_success(program, session, status, code):
    result = session[-1] | {"is_error": True, "api_error_status": status, "result": "API Error"}
    assert (await program.run([result])).failure().code == code


async def test_a_reply_that_was_cut_off_is_no_network_fault(program, session):
    said = "API Error: Claude's response exceeded the 32000 output token maximum."
    messages = [session[-2] | {"error": "max_output_tokens"}, session[-1] | {"is_error": True, "result": said}]
    error = (await program.run(messages)).failure()
    assert (error.code, error.retryable) == ("TRUNCATED", False)


def session_state(state):
    return {"type": "system", "subtype": "session_state_changed", "state": state, "uuid": state, "session_id": "s"}


async def test_the_reply_comes_after_a_background_agent_has_finished(program, session):
    early = [session_state("running"), session[-1] | {"result": "Launched.", "num_turns": 2}]
    reply = unwrap(await program.run([*early, session[-1], session_state("idle")]))
    assert (reply.output, reply.turns) == ("The answer is **42**.", 5)
    assert (await program.run(early, crash="Out of memory")).failure().code == "PROVIDER_FAILED"


async def test_a_crash_is_reported(program, session):
    error = (await program.run(session[:1], crash="Out of memory")).failure()
    assert error.code == "PROVIDER_FAILED"
    assert "exit code 1" in error.message


async def test_cancelling_interrupts_and_ends_the_process(program, session):
    with anyio.CancelScope() as scope:
        await program.run(session[:-1], stream=lambda _: scope.cancel())
    assert scope.cancelled_caught
    assert program.notes[-1]["request"]["subtype"] == "interrupt"
    assert not psutil.pid_exists(program.notes[0]["pid"])


CALLER = """
import anyio, sys
from open_scaffold.providers import ClaudeCodeProvider
from tests.support.model_calls import request
anyio.run(ClaudeCodeProvider(cli_path=sys.argv[1]).complete, request(), lambda _: print("At work", flush=True))
"""


@pytest.mark.parametrize("anyio_backend", ["asyncio"])
async def test_the_program_ends_when_its_caller_is_killed(program, session, tmp_path, anyio_backend):
    (tmp_path / "script").write_text(json.dumps(session[-2]))
    env = os.environ | {"SCRIPT": str(tmp_path / "script"), "NOTES": str(tmp_path / "notes"), "BUSY": "600"}
    command = [sys.executable, "-c", CALLER, program.path]
    with subprocess.Popen(command, env=env, cwd=ROOT, stdout=subprocess.PIPE) as caller:
        assert caller.stdout.readline() == b"At work\n"
        orphan = psutil.Process(program.notes[0]["pid"])
        caller.kill()
    try:
        with anyio.fail_after(60), suppress(psutil.NoSuchProcess):
            while orphan.status() != psutil.STATUS_ZOMBIE:
                await anyio.sleep(0.02)
    finally:
        with suppress(psutil.NoSuchProcess):
            orphan.kill()


async def test_only_a_descendant_is_watched_and_only_within_the_block():
    def new_processes():
        return {*psutil.Process().children()} - before

    with subprocess.Popen(["cat"], stdin=subprocess.PIPE) as child:
        before = {*psutil.Process().children()}
        for pid, watchers in [(None, 0), (os.getpid(), 0), (child.pid, 1)]:
            async with never_orphaned(pid):
                assert len(new_processes()) == watchers
        assert not new_processes()
    assert child.returncode == 0


@pytest.mark.parametrize(
    ("fields", "words"),
    [
        ({"tools": [WEATHER]}, "runs only its own"),
        ({"options": {"max_turn": 1}}, "Did you mean 'max_turns'?"),
        ({"options": {"cwd": "no/such/folder"}}, "is not a folder"),
        ({"system": "x" * 3_000_000}, "Move long text"),
        ({"options": {"cli_path": "no/such/program"}}, "cli_path"),
    ],
)
async def test_a_wrong_setup_says_what_to_change(program, fields, words):
    error = (await program.run([], **fields)).failure()
    assert isinstance(error, ConfigError)
    assert words in error.message
