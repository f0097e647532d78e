from collections import Counter

import msgspec
import pytest

from open_scaffold import open_runtime
from open_scaffold.providers import FunctionProvider
from open_scaffold_examples.support_desk import Label
from open_scaffold_examples.support_desk.try_prompt import LABELLED, compare


@pytest.mark.anyio
@pytest.mark.parametrize("anyio_backend", ["asyncio"])
async def test_only_the_classifier_is_called_and_a_second_run_keeps_the_baselines(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    topics, calls = {row["text"]: row["topic"] for row in LABELLED}, Counter()

    def model(request):
        has_examples = len(request.messages) > 1
        calls[request.agent, "old" if has_examples else "new"] += 1
        return {"topic": "bug" if has_examples else topics[request.prompt], "priority": "low"}

    async with open_runtime(":memory:", providers={"openai": FunctionProvider(model)}) as runtime:
        await compare(LABELLED[::8], runtime)
        report = await compare(LABELLED[::8], runtime)

    assert calls == {("classifier", "old"): 8, ("classifier", "new"): 16}
    topic, priority = report.scores["topic"], report.scores["priority"]
    assert (topic.before, topic.after, topic.verdict) == (0.25, 1, "better")
    assert (priority.before, priority.after, priority.verdict) == (0.5, 0.5, "unclear")


def test_every_ticket_has_a_label_that_the_classifier_can_give():
    assert len({row["text"] for row in LABELLED}) == 64
    labels = msgspec.convert(LABELLED, list[Label])
    assert set(Counter(label.topic for label in labels).values()) == {16}
    assert all(None not in row for row in LABELLED)  # An unquoted comma would cut a ticket short.
