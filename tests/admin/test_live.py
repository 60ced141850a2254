"""The live page's routes. tests/e2e/test_live_page.py looks at the page itself."""

import subprocess
import sys
import zipfile

import pytest

from sidecar.admin.live import census
from sidecar.ledger.timeline import Timeline
from tests.admin.callers import key_of, named_teams, tool_call
from tests.programs import ROOT
from tests.rig import WITH_TOKEN, has
from tests.wire import DONE, delta


async def state(rig, query=""):
    response = await rig.admin(f"/live/state?{query}")
    assert response.status == 200
    return await response.json()


async def test_a_token_guards_the_data_and_the_page_can_still_ask_for_it(rig):
    await rig.start(environ={"SIDECAR_ADMIN_TOKEN": "s3cret"})
    await rig.call(model="private-model")
    for given, status in (("", 401), ("Bearer wrong", 401), ("Bearer s3cret", 200)):
        headers = {"Authorization": given}
        data = await rig.admin("/live/state", headers=headers)
        assert (data.status, "private-model" in await data.text()) == (status, status == 200)
        page = await rig.admin("/", headers=headers)
        assert (page.status, page.content_type) == (status, "text/html")
        assert (await rig.admin("/live/past?at=now", headers=headers)).status == status
    assert (await rig.admin("/live/page.js")).status == 200


async def test_with_no_token_only_a_local_name_is_served(rig):
    await rig.start()
    for path in ("/", "/live/state", "/live/past?at=now"):
        assert (await rig.admin(path, headers={"Host": "other.example"})).status == 403


async def test_only_the_pages_own_files_are_served(rig):
    await rig.start()
    assert "default-src 'none'" in (await rig.admin("/")).headers["Content-Security-Policy"]
    for name in ("nope.js", "vendor", "..%2Fpage.py"):
        assert (await rig.admin(f"/live/{name}")).status == 404


async def test_a_bad_number_says_why(rig):
    await rig.start()
    for query in ("window=soon", "window=-1", "window=nan", "after=inf"):
        response = await rig.admin(f"/live/state?{query}")
        assert response.status == 400
        assert "must be a number of seconds" in (await response.json())["error"]


async def test_no_content_is_shown(rig):
    await rig.start()
    key = {"Authorization": "Bearer CANARY", "X-Sidecar-Task": "t"}
    fields = {"messages": [{"role": "user", "content": "CANARY"}]}
    client, call = await rig.open_stream(key, **fields)
    call.finish(delta(content="CANARY"), delta("stop"), DONE)
    await rig.record(await client.whole())
    await rig.open_stream(key, **fields)
    shown = await state(rig)
    assert all(shown[table] for table in ("requests", "waiting", "tasks"))
    assert "CANARY" not in str(shown)


async def test_all_who_wait_are_counted_and_the_worst_are_listed(rig, monkeypatch):
    monkeypatch.setattr(census, "SLICE", 4)
    await rig.start()
    patient, _ = await rig.open_stream({"X-Sidecar-Class": "batch"})
    await rig.chat()
    ids = []
    for _ in range(14):
        ids.append((await rig.open_stream())[0].id)
        rig.clock.advance(1.5)
    shown = await state(rig)
    has(shown["classes"][0], in_flight=15, waiting=14, overdue=11, unseen=1, oldest_wait_s=21)
    assert [row["id"] for row in shown["waiting"]] == [*ids[:11], patient.id]


async def test_it_shows_the_limit_and_who_holds_a_class(rig):
    async def shown():
        found = await (
            await rig.admin("/live/state", headers={"Authorization": "Bearer t0ken"})
        ).json()
        return found["upstreams"][0]["limit"], [row["held_by"] for row in found["classes"]]

    await rig.start(WITH_TOKEN, classes={"interactive": {"stopping_rule": {"after": "3s"}}})
    await rig.ready()
    assert await shown() == (None, [[], [], []])
    rig.reload(admission={"max_concurrency": 1})
    await rig.operate("/api/queue/pause", **{"class": "batch"})
    await rig.chat()
    await rig.enqueue()
    for _ in range(12):
        rig.clock.advance(1)
    assert await shown() == (1, [[], ["stopping_rule"], ["operator", "stopping_rule"]])


async def test_the_tables_are_bounded_and_successes_hide_no_failure(rig):
    await rig.start()
    for seed in range(5):
        failed = await rig.call(status=500, seed=seed)
        for _ in range(6):
            failed = await rig.call(headers={"X-Sidecar-Retry-Of": failed["id"]}, status=500)
    for number in range(13):
        await rig.call(1, {"X-Sidecar-Task": f"t{number}"}, model="other")
    shown = await state(rig)
    assert [row["outcome"] for row in shown["requests"]] == ["completed"] * 12
    assert [row["outcome"] for row in shown["troubled"]] == ["upstream_error"] * 12
    assert [[row["attempt"] for row in rows] for rows in shown["retried"]] == [[3, 4, 5, 6, 7]] * 4
    assert shown["retried"][0][-1]["id"] == failed["id"]
    assert [task["task"] for task in shown["tasks"]] == [f"t{n}" for n in range(12, 4, -1)]


async def test_attainment_covers_the_window_and_no_more_than_the_history(rig):
    await rig.start(limits={"live_history": "25s"})
    await rig.call()

    async def outcomes(window):
        return (await state(rig, f"window={window}"))["classes"][0]["counts"].get("outcome")

    rig.clock.advance(20)
    assert await outcomes(25) == {"completed": 1}
    assert await outcomes(10) is None
    rig.clock.advance(15)
    assert await outcomes(3600) is None
    assert len((await state(rig))["points"]) == 5


async def test_a_browser_gets_only_new_points_unless_its_own_are_from_another_run(rig):
    await rig.start()
    rig.clock.advance(15)
    whole = await state(rig)
    first, *rest = whole["points"]
    assert len(rest) == 2
    assert (await state(rig, f"after={first['at']}&edition={whole['edition']}"))["points"] == rest
    assert (await state(rig, f"after={first['at']}&edition=old"))["points"] == whole["points"]


async def test_a_teams_figures_cover_the_window_and_a_quiet_team_is_left_out(rig):
    await rig.start(limits={"live_history": "25s"}, teams=named_teams("chat", "rag"))
    for team in ("chat", "rag", "rag"):
        await rig.call(headers=key_of(team))
    rig.clock.advance(20)
    await rig.call(headers=key_of("chat"))

    async def teams(window):
        rows = (await state(rig, f"window={window}"))["teams"]
        return {row["name"]: (row["requests"], row["input_tokens"], row["met"]) for row in rows}

    assert await teams(25) == {"chat": (2, 6, 2), "rag": (2, 6, 2)}
    assert await teams(10) == {"chat": (1, 3, 1)}


async def test_lone_tool_calls_push_no_task_off_the_list(rig):
    await rig.start()
    await rig.call(1, {"X-Sidecar-Task": "report"})
    for number in range(9):
        client, call = await rig.open_stream(messages=[{"role": "user", "content": str(number)}])
        rig.clock.advance(1)
        call.finish(delta("tool_calls", tool_calls=[tool_call(f"c{number}")]), DONE)
        await rig.record(await client.whole())
    tasks = (await state(rig))["tasks"]
    assert [task["inferred"] for task in tasks] == [True] * 7 + [False]


@pytest.mark.timeout(300)
def test_the_wheel_has_every_file_of_the_page_and_each_librarys_licence(tmp_path):
    command = [sys.executable, "-m", "build", "--no-isolation", "--outdir", tmp_path, ROOT]
    subprocess.run(command, check=True, capture_output=True)
    with zipfile.ZipFile(next(tmp_path.glob("*.whl"))) as wheel:
        shipped = {ROOT / name for name in wheel.namelist()}
    static = ROOT / "sidecar/admin/live/static"
    licences = {library.with_suffix(".LICENSE") for library in static.glob("vendor/*.js")}
    assert licences
    assert {*static.rglob("*.*"), *licences} - shipped == set()


async def test_one_that_does_not_stream_is_waiting_or_unseen_and_never_both(rig, monkeypatch):
    await rig.start()
    await rig.chat(model="seen")
    await rig.chat(model="unseen")
    monkeypatch.setattr(
        Timeline, "live_wait", lambda self, now: 9.0 if self.reply.ask.model == "seen" else None
    )
    monkeypatch.setattr(Timeline, "wait_until", lambda self, now: self.live_wait(now) or 0.0)
    rig.clock.advance(9)
    shown = await state(rig)
    has(shown["classes"][0], in_flight=2, waiting=1, overdue=1, unseen=1)
    assert [row["model"] for row in shown["waiting"]] == ["seen"]
