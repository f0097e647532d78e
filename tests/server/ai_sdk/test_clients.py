"""The routes under the real `ai` package, versions 6 and 7."""

import json
import subprocess
import uuid

import pytest

from open_scaffold_server.chats.ai_sdk.streams import STARTED_OVER
from tests.server.ai_sdk.flows import PROVIDERS, support
from tests.server.hosts import in_process, in_thread, over_http

PDF = {
    "type": "file",
    "mediaType": "application/pdf",
    "filename": "a.pdf",
    "url": "data:application/pdf;base64,JVBERg==",
}


class Page:
    def __init__(self, process, version):
        self.process, self.version = process, version

    def __call__(self, *command):
        print(json.dumps(command), file=self.process.stdin, flush=True)
        shown = json.loads(self.process.stdout.readline())
        self.error, self.messages = shown.get("error"), shown["messages"]
        return self.texts

    def open(self, url, id=None):
        self.url, self.id = url, id or uuid.uuid4().hex
        self("open", f"{url}/ai-sdk/support", self.id)

    def say(self, text, **more):
        return self("send", {"text": text, **more})

    def http(self, method, path, **options):
        with over_http(self.url) as http:
            return http.request(method, f"/sessions/{self.id}{path}", **options).raise_for_status().json()

    @property
    def texts(self):
        return ["".join(part["text"] for part in each["parts"] if part["type"] == "text") for each in self.messages]

    def parts(self, kind):
        return [part for part in self.messages[-1]["parts"] if part["type"].startswith(kind)]

    def reloads_the_same(self):
        def essence():
            return [{**each, "parts": [{**part, "id": None} for part in each["parts"]]} for each in self.messages]

        before = essence()
        self.open(self.url, self.id)
        self("load")
        assert essence() == before


@pytest.fixture(scope="module")
def url():
    with in_thread(":memory:", workflows=[support], providers=PROVIDERS) as url:
        yield url


@pytest.fixture(scope="module", params=[6, 7])
def browser(request, node):
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "text": True}
    with subprocess.Popen(node("ai_sdk.js", request.param), **pipes) as process:
        yield Page(process, request.param)
        process.kill()


@pytest.fixture
def page(browser, url):
    browser.open(url)
    return browser


def test_text_reasoning_and_history(page):
    assert page("resume") == [] and page.error is None
    assert page.say("Hi") == ["Hi", "triage: Hi"]
    assert page.say("think")[-1] == "Yes."
    assert [part["text"] for part in page.parts("reasoning")] == ["Hmm."]
    page.reloads_the_same()
    assert len(page("resume")) == 4 and page.error is None


def test_tools_and_a_handoff(page):
    page.say("use look_up broken")
    found, failed = page.parts("tool-")
    assert (found["input"], found["output"]) == ({"order": "A1"}, {"order": "A1", "total": 12})
    assert failed["state"] == "output-error" and "No such shelf" in failed["errorText"]
    assert page.say("use transfer_to_billing")[-1] == "billing: Transferred to billing."
    assert page.messages[-1]["metadata"] == {"agent": "billing"}
    page.reloads_the_same()


@pytest.mark.parametrize("reload", [False, True])
def test_an_approval(page, reload):
    page.say("use look_up refund")
    if reload:
        page.reloads_the_same()
    (asked,) = page.parts("tool-refund")
    assert asked["state"] == "approval-requested"
    assert page("answer", {"id": asked["approval"]["id"], "approved": True})[1:] == ["triage: Refunded A1."]
    assert [part["state"] for part in page.parts("tool-")] == ["output-available"] * 2
    page.reloads_the_same()


def test_a_denial_tells_the_model_why(page):
    page.say("use refund")
    texts = page("answer", {"id": page.parts("tool-")[0]["approval"]["id"], "approved": False, "reason": "Too much."})
    assert "Too much." in texts[-1] and page.parts("tool-")[0]["state"] == "output-denied"


def test_a_message_in_place_of_an_approval(page):
    page.say("use refund")
    assert page.say("Never mind") == page("load") == ["use refund", "", "Never mind", "triage: Never mind"]
    assert page.messages[1]["parts"][-1]["state"] == "output-denied"


def test_questions_from_inside_a_tool(page):
    page.say("use confirm")
    (asked,) = page.parts("tool-approval")
    assert asked["input"] == {"prompt": "Really?"}
    assert page("answer", {"id": asked["approval"]["id"], "approved": True})[-1] == "triage: Sure: True"
    page.say("use interview")
    (question,) = page.parts("data-question")
    assert (question["data"]["prompt"], question["data"]["open"]) == ("Your name?", True)
    page.http("POST", "/input", json={"answer": "Ada", "requestId": question["id"]})
    page("resume")
    assert page("load")[-1] == "triage: Ada" and not page.parts("data-question")[0]["data"]["open"]


def test_a_pdf(page):
    page.say("Read it", files=[PDF])
    file = {"type": "file", "url": PDF["url"], "media_type": "application/pdf", "name": "a.pdf"}
    assert page.http("GET", "/state")["state"]["messages"][0]["content"][0] == file
    page.reloads_the_same()


def test_stop_keeps_what_was_said(page, tmp_path):
    page("until", "One", "send", {"text": f"wait {tmp_path / 'never'}"})
    page.http("POST", "/cancel")
    assert page("settle")[1:] == ["One, "] and page.error is None
    page("until", "input-available", "send", {"text": "use stuck"})
    page.http("POST", "/cancel")
    page("settle")
    assert page.parts("tool-")[0]["state"] == "output-error"
    assert page.say("Hi")[-1] == "triage: Hi"
    page.reloads_the_same()


def test_edit_and_regenerate(page):
    for text in ("Hi", "Tpyo", "More"):
        page.say(text)
    count = f"count {page.id}"
    assert page.say(count, messageId=page.messages[2]["id"]) == ["Hi", "triage: Hi", count, "Reply 1."]
    assert page("regenerate")[2:] == [count, "Reply 2."]
    page.reloads_the_same()
    assert page("regenerate")[2:] == [count, "Reply 3."]
    assert [each["content"] for each in page.http("GET", "/state")["state"]["messages"]] == page.texts
    assert page("regenerate", {"messageId": page.messages[1]["id"]}) == ["Hi", "triage: Hi"]
    page.reloads_the_same()


def test_a_failed_reply_is_an_error_and_the_chat_goes_on(page):
    page.say("fail")
    assert (error := page.error)
    assert page.say("Hi")[-1] == "triage: Hi" and page.error is None
    page("load")
    assert page.messages[1]["metadata"]["error"] == error


@pytest.mark.parametrize("reload", [False, True])
def test_rejoining_after_a_dropped_connection(page, tmp_path, reload):
    page("until", "One", "send", {"text": f"wait {tmp_path / 'go'}"})
    page("stop")
    if reload:
        page.open(page.url, page.id)
        assert page("load")[1:] == ["One, "]
    page("until", "One", "resume")
    page("streaming")
    (tmp_path / "go").touch()
    assert page("settle")[1:] == ["One, two."]


def test_the_text_of_a_retried_turn_is_shown_once(page, tmp_path):
    page("until", "One", "send", {"text": f"falter {tmp_path / 'go'}"})
    (tmp_path / "go").touch()
    page("settle")
    if page.version == 6:
        assert (page.texts[1:], page.error) == (["One, "], STARTED_OVER)
        page("resume")
        page("load")
    assert page.texts[1:] == ["Again: one, two."] and page.error is None


def test_rejoining_after_the_server_is_killed(browser, tmp_path):
    page, database, module = browser, tmp_path / "chat.db", "tests.server.ai_sdk.flows"
    with in_process(database, module=module) as (_, url):
        page.open(url)
        page("until", "One", "send", {"text": f"wait {tmp_path / 'go'}"})
    page("settle")
    assert page.error
    with in_process(database, url, module=module), over_http(url) as http:
        with http.stream("GET", f"/sessions/{page.id}/events?names=text:delta") as deltas:
            next(line for line in deltas.iter_lines() if '"attempt":2' in line)
        page("until", "One", "resume")
        page("streaming")
        (tmp_path / "go").touch()
        assert page("settle")[1:] == ["One, two."] and page.error is None
        page.reloads_the_same()
