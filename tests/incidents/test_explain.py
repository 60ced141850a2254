"""`sidecar explain`, and the API's searches, on the journal of a flood."""

import asyncio
import json
import re

import pytest
from typer.testing import CliRunner

from sidecar.cli import app
from sidecar.record import rfc3339
from tests.incidents.service import USUAL
from tests.rig import has
from tests.wire import ANSWER, DONE, event, until


@pytest.fixture
async def flood(service, tmp_path, monkeypatch):
    """The sidecar has since been restarted. `late` and `early` are two requests of chat."""
    monkeypatch.setenv("SIDECAR_STATE_DIR", str(tmp_path / "state"))
    await service.start()
    service.early = await service.send("chat", headers={"X-Request-Id": '<early> "1"'})
    await service.run(30, *USUAL)
    await service.run(20, "chat", *["rag"] * 6)
    service.late = await service.send("chat", headers={"X-Sidecar-Task": "job 7"})
    service.during = service.rig.clock.wall()
    await service.run(15, "chat", *["rag"] * 6)
    await service.run(75, "chat")
    for client in (service.early, service.late):
        await client.whole()
    await service.restart()
    return service


async def explain(*arguments, code=0):
    result = await asyncio.to_thread(CliRunner().invoke, app, ["explain", *arguments])
    assert result.exit_code == code, result.output
    return json.loads(result.stdout) if "--json" in arguments else result.output


async def test_what_happened_to_a_request_a_task_an_incident_and_a_moment(flood):
    (incident,) = await flood.incidents()
    story = await explain(flood.late.id, "--json")
    has(story, kind="request", cause="team_flood", incident=incident)
    assert sum(story["seconds"].values()) == pytest.approx(story["request"]["ended_s"], abs=0.02)
    assert story["seconds"]["waiting in the engine"] > 10
    assert story["others"]["rag"] > 5 * story["others"]["chat"]
    assert story["sentences"] == (await flood.get(f"/api/explain?id={flood.late.id}"))["sentences"]
    text = await explain(flood.late.id)
    for part in ("waiting in the engine", "from rag", "`team_flood`", "max_slots", "`wait`"):
        assert part in text

    assert "What to do" not in text
    assert await explain(flood.late.id[:8]) == text

    story = await explain('<early> "1"', "--json")
    assert (story["cause"], story["request"]["id"]) == (None, flood.early.id)
    assert "It was on time." in story["sentences"]

    task = await explain("job 7", "--json")
    has(task, kind="task", cause="team_flood")
    assert await explain(task["task"]["id"], "--json") == task
    has(await explain(incident["id"], "--json"), kind="incident", cause="team_flood")
    has(await explain("--at", rfc3339(flood.during), "--json"), kind="moment", cause="team_flood")
    has(await explain("--at", rfc3339(flood.during + 70), "--json"), kind="moment")
    assert "the journal has nothing" in await explain("--at", "2001-01-01 10:00")

    assert "has the id 'nope'" in await explain("nope", code=1)
    assert "is not a time" in await explain("--at", "noonish", code=2)
    assert "not both" in await explain("x", "--at", "2h", code=2)


async def test_a_second_trouble_does_not_rewrite_the_first(service, tmp_path, monkeypatch):
    monkeypatch.setenv("SIDECAR_STATE_DIR", str(tmp_path / "state"))
    await service.start()
    await service.run(30, *USUAL)
    began = service.rig.clock.wall()
    await service.run(80, "chat", *["rag"] * 5)
    service.status = 500
    await service.run(70, "chat", *["rag"] * 5)
    await service.restart()
    (incident,) = await service.incidents()
    has(incident, cause="engine_errors", earlier_causes=["team_flood"])
    for seconds, cause in (10, "team_flood"), (90, "engine_errors"):
        has(await explain("--at", rfc3339(began + seconds), "--json"), cause=cause)
    assert "its cause was `team_flood`" in await explain(incident["id"])
    result = await asyncio.to_thread(CliRunner().invoke, app, ["report", "--json"])
    report = json.loads(result.stdout)
    blamed = report["diagnosis"]["findings"][0]["blamed"]
    assert min(blamed["team_flood"], blamed["engine_errors"]) > 100
    assert report["incidents"][0]["misses"] == blamed["team_flood"] + blamed["engine_errors"]


async def test_a_freeze_is_told_while_its_requests_have_no_verdict(service):
    await service.start()
    service.stream = False
    await service.run(30, *USUAL)
    service.speed = 0
    await service.send("chat", headers={"X-Request-Id": "stuck"})
    await service.run(40, *USUAL)

    now = rfc3339(service.rig.clock.wall())
    await until(lambda: not service.rig.sidecar._journal._writer.unwritten)
    moment = " ".join((await service.get(f"/api/explain?at={now}"))["sentences"])
    assert re.search(r"may be late\. The engine .* showed no work for [34]\d s", moment)
    request = " ".join((await service.get("/api/explain?id=stuck"))["sentences"])
    assert re.search("has not ended yet, after 40 s.* Meanwhile", request)
    for query in ("id=", "at=2200-01-01"):
        assert "error" in await service.get(f"/api/explain?{query}")


async def test_the_api_reaches_what_an_earlier_sidecar_served(flood):
    has(await flood.get(f"/api/requests/{flood.late.id}"), outcome="completed", team="chat")
    has(await flood.get("/api/tasks/job 7"), calls=1)
    assert len((await flood.get("/api/tasks"))["tasks"]) == 1
    for query in ("task=job 7", f"id={flood.late.id}", f"id={flood.late.id[:8]}"):
        assert [r["id"] for r in (await flood.get(f"/api/requests?{query}"))["requests"]] == [
            flood.late.id
        ]
    await flood.run(3, "chat")
    pages, cursor = [], ""
    while cursor is not None:
        page = await flood.get(f"/api/requests?team=rag&limit=7&before={cursor}")
        pages.append(page["requests"])
        cursor = page["next"]
    listed = [record for page in pages for record in page]
    assert len({record["id"] for record in listed}) == len(listed) == 30 + 35 * 6
    times = [record["received_at"] for record in listed]
    assert times == sorted(times, reverse=True)
    period = f"since={rfc3339(flood.during)}&until={rfc3339(flood.during + 2)}"
    late = (await flood.get(f"/api/requests?outcome=late&team=chat&{period}"))["requests"]
    assert [record["verdicts"]["on_time"] for record in late] == ["missed"] * 3


ANTHROPIC = {"id": "the-id", "content": [{"type": "text", "text": "Hi"}], "stop_reason": "end_turn"}
CHUNK = {"id": "the-id", "choices": [{"delta": {"content": "Hi"}, "finish_reason": "stop"}]}


@pytest.mark.parametrize(
    ("path", "reply"),
    [
        ("/v1/chat/completions", ANSWER | {"id": "the-id"}),
        ("/v1/chat/completions", [event(CHUNK), DONE]),
        ("/v1/completions", {"id": "the-id", "choices": [{"text": "Hi", "finish_reason": "stop"}]}),
        ("/v1/messages", ANTHROPIC),
        ("/v1/messages", [event({"type": "message_start", "message": ANTHROPIC})]),
        ("/v1/responses", {"id": "the-id", "status": "completed", "output": []}),
    ],
)
async def test_a_request_is_found_by_the_engines_id(rig, tmp_path, path, reply):
    await rig.start(journal=str(tmp_path / "j.db"))
    client, call = await rig.chat(path=path, stream=isinstance(reply, list))
    call.stream(*reply) if isinstance(reply, list) else call.respond(reply)
    has(await rig.record(await client.whole()), response_id="the-id")
    assert (await (await rig.admin("/api/requests/the-id")).json())["id"] == client.id
    await rig.sidecar.stop()
    story = await explain("the-id", "--journal", str(tmp_path / "j.db"), "--json")
    assert story["request"]["id"] == client.id


async def test_a_moment_counts_those_in_flight_that_are_already_late(service):
    await service.start()
    await service.run(30, *USUAL)
    service.speed = 0
    await service.run(20, *USUAL)
    now = rfc3339(service.rig.clock.wall())
    await until(lambda: not service.rig.sidecar._journal._writer.unwritten)
    moment = " ".join((await service.get(f"/api/explain?at={now}"))["sentences"])
    assert re.search(r"At least [23]\d had already passed a target", moment)
