"""What the live page keeps of each step, and reads back from the journal."""

import sqlite3
from contextlib import closing

import msgspec
import pytest

from sidecar.admin.live.history import History
from sidecar.admin.live.step import Point, Step, Tally, TeamStep, total_of
from sidecar.record import rfc3339
from tests.admin.callers import key_of, named_teams
from tests.admin.test_live import state
from tests.admin.traffic import restart, serve_well, written
from tests.wire import delta


def stored_steps(rig):
    with closing(sqlite3.connect(rig.sidecar._journal._writer.file)) as db:
        rows = db.execute("SELECT body FROM charts ORDER BY at").fetchall()
    return [msgspec.json.decode(body) for (body,) in rows]


def spans(shown):
    start = shown["points"][0]["since"]
    return [(point["since"] - start, point["at"] - start) for point in shown["points"]]


async def past(rig, at, window):
    return await (await rig.admin(f"/live/past?at={rfc3339(at)}&window={window}")).json()


async def test_a_step_holds_only_what_happened_in_it(rig):
    await rig.start(teams=named_teams("chat"))
    await rig.call(1 / 3, key_of("chat"))
    rig.clock.advance(10)
    await written(rig)
    busy, quiet = stored_steps(rig)
    assert busy["tally"]["teams"] == {
        "chat": {"requests": 1, "input_tokens": 3, "output_tokens": 1, "slot_s": 0.333, "met": 1}
    }
    assert busy["tally"]["counts"]["interactive"]["on_time.met"] == 1
    assert quiet == {"point": {"since": busy["point"]["at"], "at": busy["point"]["at"] + 5}}


async def test_the_backlog_is_split_by_where_each_request_is(rig):
    await rig.start(admission={"max_concurrency": 3})
    await rig.ready()
    client, call = await rig.open_stream()
    await rig.after(0, call, client, delta(content="Hi"))
    await rig.open_stream(seed=1)
    await rig.chat()
    await rig.enqueue(seed=2)
    rig.clock.advance(5)
    (point,) = (await state(rig))["points"]
    assert point["backlog"] == {"streaming": 1, "awaiting_output": 2, "queued": 1}
    assert point["waiting"] == {"interactive": 5}


async def test_restarts_lose_nothing_count_nothing_twice_and_leave_gaps(rig):
    await rig.start(teams=named_teams("chat", "rag"))
    await serve_well(rig, 7)
    failed = await rig.call(headers={"X-Sidecar-Task": "report"}, status=500)
    rig.clock.advance(6)
    await rig.call(headers={"X-Sidecar-Task": "report", "X-Sidecar-Retry-Of": failed["id"]})
    before = await state(rig)
    for _ in range(2):
        await restart(rig, down_for=60)
        after = await state(rig)
        assert after["classes"] == before["classes"]
        assert sorted(after["teams"], key=str) == sorted(before["teams"], key=str)
        for table in ("requests", "troubled"):
            rows = [{r["id"]: r["verdicts"] for r in shown[table]} for shown in (before, after)]
            assert rows[0] == rows[1]
        assert [row["attempt"] for row in after["retried"][0]] == [1, 2]
        assert [task["id"] for task in after["tasks"]] == [failed["task_id"]]
        rig.clock.advance(2)
    assert spans(after) == [(0, 5), (5, 10), (10, 13), (73, 75)]


async def test_the_last_sidecars_good_state_is_not_this_ones(rig):
    await rig.start()
    await rig.ready()
    await serve_well(rig, 5)
    assert (await state(rig))["service"]["name"] == "ok"
    await restart(rig, down_for=3600)
    assert (await state(rig))["service"]["name"] != "ok"


async def test_a_damaged_row_costs_only_itself(rig):
    await rig.start()
    rig.clock.advance(15)
    await written(rig)
    with closing(sqlite3.connect(rig.sidecar._journal._writer.file)) as db, db:
        db.execute("UPDATE charts SET body = '{' WHERE at = ?", [rfc3339(rig.clock.wall() - 5)])
    rig.clock.advance(1)
    await restart(rig, down_for=1)
    assert spans(await state(rig)) == [(0, 5), (10, 15), (15, 16)]


@pytest.mark.parametrize(("journal", "long_ago"), [("auto", {"completed": 20}), ("off", None)])
async def test_a_past_time_reaches_as_far_as_the_journal_or_else_memory(rig, journal, long_ago):
    await rig.start(journal=journal, limits={"live_history": "1m"})
    start = rig.clock.wall()
    await serve_well(rig, 10)
    rig.clock.advance(110)
    await serve_well(rig, 5)
    rig.clock.advance(5)
    if journal == "auto":
        await written(rig)
    old, new = await past(rig, start + 10, 30), await past(rig, start + 125, 30)
    assert old["classes"][0]["counts"].get("outcome") == long_ago
    assert new["classes"][0]["counts"]["outcome"] == {"completed": 10}
    assert old["complete"] == (journal == "auto")


async def test_a_past_time_must_be_one(rig):
    await rig.start()
    for query in ("", "at=soon", "at=2999-01-01", "at=now&window=nan"):
        assert (await rig.admin(f"/live/past?{query}")).status == 400
    assert (await rig.admin("/live/past?at=1970-01-01&window=1e300")).status == 200


@pytest.mark.parametrize(
    ("jump", "expected"), [(-600, [(0, 5), (5, 10)]), (600, [(0, 5), (605, 610)])]
)
async def test_a_jump_of_the_wall_clock_folds_no_chart(rig, jump, expected):
    await rig.start()
    await rig.call()
    rig.clock.advance(5)
    rig.clock._wall_offset += jump
    rig.clock.advance(5)
    shown = await state(rig)
    assert spans(shown) == expected
    assert shown["points"][-1]["at"] == shown["wall"]
    assert shown["classes"][0]["counts"]["outcome"] == {"completed": 1}


def test_a_long_history_joins_steps_and_keeps_every_count_and_the_longest_wait():
    history, day = History(86400), range(0, 86400, 5)
    for at in day:
        tally = Tally({"batch": {"on_time.met": 1}}, {"rag": TeamStep(requests=2)})
        history.add(Step(Point(at, at + 5, waiting={"batch": 9 if at == 500 else 1}), tally))
    steps = history.after(0)
    assert 800 < len(steps) <= 900
    assert total_of([step.tally for step in steps]) == Tally(
        {"batch": {"on_time.met": len(day)}}, {"rag": TeamStep(requests=2 * len(day))}
    )
    assert sum(step.point.waiting["batch"] == 9 for step in steps) == 1


@pytest.mark.parametrize("trouble", ["waiting past the target", "failed just now", "No upstream"])
async def test_trouble_shows_before_the_judge_next_speaks(rig, trouble):
    await rig.start(classes={"interactive": {"targets": {"wait": "1s"}}})
    await rig.ready()
    await serve_well(rig, 5)
    assert (await state(rig))["service"]["name"] == "ok"
    if trouble == "failed just now":
        await rig.call(status=500)
    elif trouble == "No upstream":
        rig.sidecar.upstreams[0].ready = False
    else:
        await rig.open_stream()
        rig.clock.advance(4)
    service = (await state(rig))["service"]
    assert (rig.sidecar.incidents.judge.state.name, service["name"]) == ("ok", "degraded")
    assert trouble in service["reason"]
