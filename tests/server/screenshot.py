"""Draws docs/images/inspector.png, from a session with a scripted model: python -m tests.server.screenshot"""

from dataclasses import dataclass, field

import anyio

from open_scaffold import Usage, agent, append, assign, human, phase, step, tool, workflow
from open_scaffold.providers import FunctionProvider, Reply, ToolCall
from tests.server.browser import chromium
from tests.server.hosts import in_thread, over_http
from tests.support.needs import ROOT

FINDINGS = {
    "logs": "Connection pool exhausted on checkout-db, 412 times since 09:14.",
    "metrics": "The 99th percentile rose from 180 ms to 4.2 s at 09:13.",
    "deploys": "Release 2.41 went out at 09:12 and lowered pool_size to 5.",
}
PLANS = [
    "Restart the checkout pods to free their connections, then watch the latency.",
    "Roll back to release 2.40. It restores pool_size to 50, which removes the cause; a restart would only "
    "free the connections for a few minutes. No migration ran in 2.41, so the rollback is safe.",
]


@dataclass
class Incident:
    alert: str = ""
    sources: list[str] = field(default_factory=lambda: list(FINDINGS))
    findings: list[str] = field(default_factory=list)
    plan: str = ""
    verdicts: list[str] = field(default_factory=list)


async def search(source: str, since: str) -> str:
    """Search one source of telemetry."""
    await anyio.sleep(0.1 * len(source))
    return FINDINGS[source]


async def model(request):
    if request.agent == "investigator" and request.messages[-1].role == "user":
        await anyio.sleep(0.3)
        call = ToolCall("search", {"source": request.prompt.split()[2], "since": "09:00"})
        yield Reply(tool_calls=[call], usage=Usage(410, 32, 0.0017))
        return
    text = request.messages[-1].text if request.agent == "investigator" else PLANS["Refused" in request.prompt]
    for word in text.split(" ")[:-1]:
        await anyio.sleep(0.04)
        yield f"{word} "
    yield text.split(" ")[-1]
    yield Reply(usage=Usage(400 + len(request.prompt), len(text) // 3, 0.00003 * len(text)))


def planning_prompt(incident):
    refused = [f"Refused: {incident.plan}"] if incident.verdicts else []
    return "\n".join([f"Alert: {incident.alert}", *(f"- {finding}" for finding in incident.findings), *refused])


investigator = agent(
    "investigator",
    model="scripted:fast",
    prompt=lambda incident, source: f"Search the {source} for: {incident.alert}",
    tools=[tool(search)],
    update=append("findings"),
)
planner = agent(
    "planner",
    model="scripted:careful",
    system="You are on call. Propose the smallest safe fix.",
    prompt=planning_prompt,
    update=assign("plan"),
)
triage = workflow(
    "incident-triage",
    initial_state=Incident(),
    start=assign("alert"),
    phases={
        "investigate": phase(run=investigator, for_each=lambda incident: incident.sources, parallel=3, next="plan"),
        "plan": phase(run=planner, next="review"),
        "review": phase(
            human=human.choice("Go ahead with this plan?", ["Apply it", "Think again", "Page someone"]),
            on_response=append("verdicts"),
            next=lambda it: {"Apply it": "apply", "Think again": "plan"}.get(it.verdicts[-1], "escalate"),
        ),
        "apply": phase(run=step("run plan", run=lambda incident: None), next="resolved"),
        "escalate": phase(run=step("page", run=lambda incident: None), next="resolved"),
        "resolved": phase.terminal(),
    },
)
PROVIDERS = {"scripted": FunctionProvider(model)}


def play(http, answers):
    """Starts a session, gives those answers, and returns its id at the next question or the end."""
    id = http.post("/sessions", json={"workflow": triage.name, "input": "Checkout is slow"}).json()["sessionId"]
    with http.stream("GET", f"/sessions/{id}/events?names=input:requested") as events:
        for _ in (line for line in events.iter_lines() if line.startswith("data:")):
            if not answers:
                break
            http.post(f"/sessions/{id}/input", json={"answer": answers.pop(0)})
    return id


def main():
    with in_thread(":memory:", [triage], providers=PROVIDERS) as url, over_http(url) as http, chromium() as browser:
        first, *_ = [play(http, answers) for answers in (["Apply it"], ["Page someone"], [])]
        http.post(f"/sessions/{first}/fork", json={"position": 5})
        id = play(http, ["Think again"])
        spans = http.get(f"/inspector/api/sessions/{id}/outline").json()["spans"]
        page = browser.new_page(viewport={"width": 1440, "height": 1020}, device_scale_factor=1.5)
        page.goto(f"{url}/#/sessions/{id}?span={spans[-2]['start']}")
        page.get_by_text("You are on call").wait_for()
        page.get_by_text("Whole state").wait_for()
        page.get_by_text("From planner").wait_for()
        page.screenshot(path=ROOT / "docs" / "images" / "inspector.png", animations="disabled")


if __name__ == "__main__":
    main()
