import json

import anyio
import pytest
from opentelemetry import trace
from opentelemetry.sdk.trace import SpanProcessor, TracerProvider
from opentelemetry.semconv._incubating.attributes import gen_ai_attributes as conventions

from open_scaffold import AgentError, ProviderError, Retry, Usage, context, durable, human, resume, run, subflow, tool
from tests.core.agents.parts import Script, call, helper, using
from tests.support.flows import collect, one_phase, scripted


class Spans(SpanProcessor):
    def __init__(self):
        self.open, self.ended = 0, []

    def on_start(self, span, parent_context=None):
        self.open += 1

    def on_end(self, span):
        self.open -= 1
        self.ended.append(span)

    def named(self, name):
        return [span for span in self.ended if span.name == name]

    def paths(self):
        by_id = {span.context.span_id: span for span in self.ended}

        def path(span):
            return f"{path(by_id[span.parent.span_id])} > {span.name}" if span.parent else span.name

        return sorted(map(path, self.ended))


@pytest.fixture
def spans(monkeypatch, caplog):
    provider = TracerProvider(shutdown_on_exit=False)
    provider.add_span_processor(spans := Spans())
    monkeypatch.setattr(trace, "_TRACER_PROVIDER", provider)  # set_tracer_provider cannot be undone
    yield spans
    assert spans.open == 0
    assert not [record for record in caplog.get_records("call") if record.name.startswith("opentelemetry")]


def own_span(*_):
    with trace.get_tracer("app").start_as_current_span("own"):
        return "secret result"


def look(word: str):
    return own_span()


async def test_spans_nest_from_the_callers_down_to_a_steps_own(spans):
    async def awaiting(state):
        return own_span()

    works = [collect(own_span, "sync"), collect(awaiting, "async"), subflow(using(look))]
    async with scripted(Script(call("look", word="a"))) as runtime:
        with trace.get_tracer("app").start_as_current_span("request"):
            await run(one_phase(name="top", run=works), runtime=runtime)
    phase = "request > invoke_workflow top > phase work"
    agent = f"{phase} > invoke_workflow flow > phase work > invoke_agent helper"
    leaves = [path for path in spans.paths() if path.endswith(("own", "chat m"))]
    assert leaves == [
        f"{agent} > chat m",
        f"{agent} > chat m",
        f"{agent} > execute_tool look > own",
        f"{phase} > step async > own",
        f"{phase} > step sync > own",
    ]
    assert len(spans.ended) == 14


async def test_durable_calls_nest_under_their_owner_and_a_rerun_repeats_no_span(spans):
    async def outer():
        return await context().call(own_span)

    @durable
    async def child():
        await context().call(look, "a")

    @durable
    async def top():
        await context().call(outer)
        await context().run(child)
        await context().ask(human.approval("Go on?"))
        await context().run(helper())

    async with scripted() as runtime:
        await run(top, runtime=runtime, session_id="s")
        await runtime.sessions.respond("s", True)
        await resume(top, "s", runtime=runtime)
    owner = "invoke_workflow top > phase run > step top"
    assert [path for path in spans.paths() if path.endswith(("own", "chat m"))] == [
        f"{owner} > invoke_agent helper > chat m",
        f"{owner} > invoke_workflow child > phase run > step child > step look > own",
        f"{owner} > step outer > step own_span > own",
    ]
    assert (len(spans.named("step top")), len(spans.named("step outer"))) == (2, 1)


async def traced_loop(spans):
    model = Script(call("look", word="secret argument"), usage=Usage(8, 2, 0.5, cache_read_tokens=3))
    flow = using(look, prompt="secret prompt", system="secret system", options={"temperature": 0.5})
    async with scripted(model) as runtime:
        await run(flow, runtime=runtime, session_id="s")
    return spans.named("chat m")[0].attributes, spans.named("execute_tool look")[0].attributes


async def test_attributes_follow_the_conventions_and_hold_no_content(spans):
    chat, execute = await traced_loop(spans)
    assert dict(chat) == {
        "gen_ai.operation.name": "chat",
        "gen_ai.conversation.id": "s",
        "gen_ai.provider.name": "fake",
        "gen_ai.request.model": "m",
        "gen_ai.request.temperature": 0.5,
        "gen_ai.output.type": "text",
        "gen_ai.response.finish_reasons": ("tool_call",),
        "gen_ai.usage.input_tokens": 8,
        "gen_ai.usage.output_tokens": 2,
        "gen_ai.usage.cache_read.input_tokens": 3,
        "open_scaffold.usage.usd": 0.5,
        "open_scaffold.call": "1.0",
        "open_scaffold.attempt": 1,
    }
    assert (execute["gen_ai.tool.name"], spans.named("chat m")[0].kind) == ("look", trace.SpanKind.CLIENT)
    assert not [span for span in spans.ended if "secret" in span.to_json()]


async def test_content_is_captured_on_request_under_names_that_the_conventions_have(spans, monkeypatch):
    monkeypatch.setenv("OTEL_INSTRUMENTATION_GENAI_CAPTURE_MESSAGE_CONTENT", "True")
    chat, execute = await traced_loop(spans)
    parts = [{"type": "text", "content": "secret prompt"}]
    assert json.loads(chat["gen_ai.input.messages"]) == [{"role": "user", "parts": parts}]
    assert json.loads(chat["gen_ai.output.messages"])[0]["parts"][0]["name"] == "look"
    assert execute["gen_ai.tool.call.result"] == "secret result"
    known = {value for name, value in vars(conventions).items() if name.startswith("GEN_AI_")}
    assert {name for span in spans.ended for name in span.attributes if name.startswith("gen_ai.")} <= known
    operations = {span.attributes.get("gen_ai.operation.name") for span in spans.ended} - {None}
    assert operations == {"invoke_workflow", "invoke_agent", "chat", "execute_tool"}
    assert operations <= {each.value for each in conventions.GenAiOperationNameValues.__members__.values()}


async def test_each_failed_attempt_is_a_span_with_the_errors_code_alone(spans):
    def model(request):
        raise ProviderError("NETWORK", "secret")

    async with scripted(model) as runtime:
        with pytest.raises(AgentError):
            await run(using(retry=Retry(attempts=2, backoff=0)), runtime=runtime)
    assert [span.attributes["open_scaffold.attempt"] for span in spans.named("chat m")] == [1, 2]
    outcomes = [(span.status.status_code, span.attributes["error.type"]) for span in spans.ended]
    assert outcomes == [(trace.StatusCode.ERROR, "NETWORK")] * 5
    assert not [span for span in spans.ended if "secret" in span.to_json()]


async def test_a_run_that_waits_ends_its_spans_and_the_resume_opens_them_afresh(spans):
    flow = using(tool(look, approval=True))
    async with scripted(Script(call("look", word="a"))) as runtime:
        await run(flow, runtime=runtime, session_id="s")
        assert (spans.open, spans.ended[-1].attributes["open_scaffold.status"]) == (0, "waiting")
        await runtime.sessions.respond("s", True)
        await resume(flow, "s", runtime=runtime)
    assert "invoke_workflow flow > phase work > invoke_agent helper > execute_tool look" in spans.paths()


async def test_an_abort_ends_the_spans_of_the_work_it_cancels(spans):
    async def abort():
        await context().sessions.abort(context().session_id)
        await anyio.sleep_forever()

    async with scripted(Script(call("abort"))) as runtime:
        await run(one_phase(run=helper(abort)), runtime=runtime)
    assert (len(spans.named("execute_tool abort")), spans.open) == (1, 0)
