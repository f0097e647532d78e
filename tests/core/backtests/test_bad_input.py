"""What a backtest refuses before any model is paid, and what it reports and goes on from."""

import math
import os
import sqlite3
from contextlib import closing

import pytest
from msgspec.structs import replace

from open_scaffold import Budget, ScaffoldError, agent, backtest, context, judge, open_runtime, run, step
from open_scaffold.domain import events as ev
from open_scaffold.layers.database import is_same_database
from open_scaffold.services.store import NewSession
from tests.core.backtests.desk import Model, desk
from tests.support.flows import one_phase, scripted

CHANGED = desk([], sort="File")
IDS = ["a", "b", "c"]


@pytest.fixture
def anyio_backend():
    return "asyncio"


@pytest.fixture
def model():
    return Model()


@pytest.fixture
async def runtime(model, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    async with scripted(model, "source.db") as opened:
        for id in IDS:
            await run(desk([]), id, runtime=opened, session_id=id)
            await opened.sessions.abort(id)
        model.asked.clear()
        yield opened


def on_the_last(value):
    return {"scores": {"mine": lambda case: value() if case.input == "a" else 1}}


REFUSALS = [
    ({"sessions": []}, "No session of 'desk' matches"),
    ({"sessions": {"status": "completed"}}, "No session of 'desk' matches"),
    ({"sessions": {"limt": 1}}, "Did you mean 'limit'"),
    ({"sessions": 10}, "sessions takes ids"),
    ({"sessions": ["nobody"]}, "None of the sessions can be used.*nobody"),
    (on_the_last(lambda: 1 / 0), "On session a .*'mine' raised ZeroDivisionError"),
    (on_the_last(lambda: math.nan), "'mine' gave nan"),
    (on_the_last(lambda: math.inf), "'mine' gave inf"),
    (on_the_last(lambda: None), "'mine' gave None"),
    (on_the_last(lambda: "1"), "'mine' gave '1'"),
    ({"scores": {"cost": len}}, "'cost' is always there"),
    ({"scores": [len]}, "scores takes a dict"),
    ({"scores": {"kind": judge("fak:m", "Is it kind?")}}, "fak"),
    ({"allow": ["sent"]}, "allow names 'sent'.*Did you mean 'send'"),
    ({"allow": [len]}, "allow takes a list of names"),
    ({"reuse": ["refunds"]}, "reuse names 'refunds'.*Did you mean 'refund'"),
    ({"reuse": ["sorter"]}, "no step, tool or call of that name"),
    ({"resample": "xyz"}, "resample names 'xyz'.*Choose from"),
    ({"stand_ins": {"sendd": len}}, "stand_ins names 'sendd'"),
    ({"stand_ins": {"send": None}}, "stand_ins takes a dict"),
    ({"model": {"writter": "fake:n"}}, "model names 'writter'.*Did you mean 'writer'"),
    ({"model": {"send": "fake:n"}}, "no agent of that name"),
    ({"model": "fak:n"}, "fak"),
    ({"model": ["fake:n"]}, "model takes a model string"),
    ({"until": "reveiw"}, "Did you mean 'review'"),
    ({"until": ["review"]}, "until must be a str"),
    ({"answers": "yes"}, "answers takes"),
    ({"repeat": 0}, "repeat"),
    ({"budget": 5}, "budget must be a Budget"),
    ({"on_progress": True}, "on_progress takes a function"),
]


async def test_bad_options_are_refused_before_any_model_is_paid(runtime, model):
    for options, message in REFUSALS:
        with pytest.raises(ScaffoldError, match=message):
            await backtest(CHANGED, runtime=runtime, **{"into": ":memory:", **options})
        assert model.asked == [], options


async def test_a_score_is_tried_first_with_two_arms_too(runtime, model):
    with pytest.raises(ScaffoldError, match="gave nan"):
        await backtest(CHANGED, runtime=runtime, against=desk([]), until="pay", **on_the_last(lambda: math.nan))
    assert model.asked == []


async def test_a_name_that_only_the_old_code_had_is_unknown(runtime):
    renamed = one_phase(dict(CHANGED.initial_state), name="desk", run=agent("filer", model="fake:m"))
    with pytest.raises(ScaffoldError, match="model names 'sorter'"):
        await backtest(renamed, runtime=runtime, model={"sorter": "fake:n"})


async def test_a_changed_step_may_be_allowed_a_call_that_no_baseline_made(runtime):
    ledger = []

    async def notify():
        ledger.append("sent")

    async def old(state):
        pass

    async def new(state):
        await context().call(notify)

    await run(one_phase(run=step("work", run=old)), runtime=runtime)
    await backtest(one_phase(run=step("work", run=new)), runtime=runtime, resample="work", allow=["work", "notify"])
    assert ledger == ["sent"]


async def test_into_may_not_be_the_source_under_any_name(runtime, model, tmp_path):
    os.symlink("source.db", "soft.db")
    os.link("source.db", "hard.db")
    os.symlink(tmp_path, "folder")
    source = tmp_path / "source.db"
    for into in (
        "./source.db",
        source,
        source.as_uri(),
        f"sqlite:///{source}",
        "soft.db",
        "hard.db",
        "folder/source.db",
    ):
        with pytest.raises(ScaffoldError, match="into is the database that holds the sessions"):
            await backtest(CHANGED, runtime=runtime, into=into)
    assert (model.asked, len(await runtime.sessions.list())) == ([], len(IDS))


async def test_into_is_known_for_the_source_by_its_sessions_where_no_address_tells(runtime):
    async with open_runtime(store=runtime.store) as by_store:
        with pytest.raises(ScaffoldError, match="into is the database that holds the sessions"):
            await backtest(CHANGED, runtime=by_store, into="source.db")
    assert len(await runtime.sessions.list()) == len(IDS)


@pytest.mark.parametrize(
    ("other", "is_same"),
    [
        ("postgres://owner:secret@LOCALHOST:5432/app?sslmode=disable", True),
        ("postgresql://127.0.0.1/app", True),
        ("postgresql://reader@localhost/trials", False),
        ("postgresql://reader@localhost:5433/app", False),
        ("postgresql://reader@localhost/app?options=-csearch_path%3Dtrials", False),
        ("app", False),
    ],
)
async def test_a_server_s_address_is_compared_without_its_role(other, is_same):
    assert await is_same_database("postgresql://reader@localhost/app", other) is is_same


async def test_unreadable_sessions_are_reported_and_the_rest_run(runtime, model):
    await run(one_phase(run=step("nothing", run=lambda state: None)), runtime=runtime, session_id="other")
    info, events = await runtime.sessions.get("a"), await runtime.sessions.events("a")
    # Each event of this one can be read, but an agent's call ends that never began.
    senseless = [
        replace(event, session_id="senseless", payload=replace(event.payload, call="9.9"))
        if isinstance(event.payload, ev.AgentCompleted)
        else replace(event, session_id="senseless")
        for event in events
    ]
    (await runtime.store.create([NewSession(replace(info, id="senseless"), senseless)])).unwrap()
    with closing(sqlite3.connect("source.db")) as database, database:
        database.execute("UPDATE chunks SET data = x'00ff' WHERE log = (SELECT log FROM sessions WHERE id = 'b')")
    progress, bad = [], ["senseless", "b", "missing", "other"]
    report = await backtest(
        CHANGED, runtime=runtime, sessions=[*bad, "a", "c"], until="pay", on_progress=lambda *at: progress.append(at)
    )
    assert [(trial.session_id, trial.outcome) for trial in report.trials] == [("a", "changed"), ("c", "changed")]
    assert (model.asked, progress) == (["sorter"] * 2, [(1, 3), (2, 3), (3, 3)])
    for id, why in zip(bad, ["makes no sense", "damaged", "missing", "runs 'flow', not 'desk'"], strict=True):
        assert why in report.unreadable[id]


async def test_a_budget_in_dollars_stops_at_the_first_reply_with_no_price(runtime, tmp_path):
    asked = []
    async with scripted(lambda request: asked.append(request) or "Free?", "source.db") as unpriced:
        with pytest.raises(ScaffoldError, match="no price is known for 'fake:m'"):
            await backtest(CHANGED, runtime=unpriced, until="pay", budget=Budget(usd=1))
    assert len(asked) <= 1
    report = await backtest(CHANGED, runtime=runtime, until="pay", budget=Budget(usd=1))
    assert [trial.outcome for trial in report.trials] == ["changed"] * 3
