"""Each cause, from traffic through a real sidecar to one page, and on to recovery."""

import re

import pytest
import yaml

from sidecar.incidents.incident import IncidentCause
from sidecar.incidents.judge import incidents_in
from sidecar.incidents.observation import Observation
from sidecar.journal.layout import Table
from sidecar.journal.reader import JournalReader
from sidecar.record import epoch_seconds
from sidecar.telemetry.incidents import IncidentWatch
from tests.incidents.service import TEAMS, USUAL
from tests.rig import has
from tests.wire import until

LOADING = {"error": {"message": "Loading model"}}, 503


async def engine_down(it):
    port = int(it.rig.upstream.url.rpartition(":")[2])
    it.rig.upstream.stop()
    await until(lambda: not it.rig.sidecar.tracker.in_flight)
    it.jobs.clear()
    await it.run(15, *USUAL)
    yield
    await it.rig.upstream.start(port=port)
    await until(lambda: it.rig.clock.advance(0.5) or it.rig.sidecar.upstreams[0].ready)


async def engine_stalled(it):
    it.speed = 0
    await it.run(25, *USUAL)
    yield
    it.speed = 1


async def engine_errors(it):
    it.status = 500
    await it.run(15, *USUAL)
    yield
    it.status = 200


async def engine_slower(it):
    it.speed = 0.25
    await it.run(45, *USUAL)
    yield
    it.speed = 1


async def model_loading(it):
    it.status, it.rig.upstream.probe_replies["/v1/models"] = 503, LOADING
    await until(lambda: it.rig.clock.advance(0.5) or not it.rig.sidecar.upstreams[0].ready)
    await it.run(10, *USUAL)
    it.rig.clock.advance(880)
    assert (await it.incidents(), await it.state()) == ([], "degraded")
    await it.run(25, *USUAL)
    yield
    it.status = 200
    del it.rig.upstream.probe_replies["/v1/models"]
    await until(lambda: it.rig.clock.advance(0.5) or it.rig.sidecar.upstreams[0].ready)


async def team_flood(it):
    await it.run(35, "chat", *["rag"] * 6)
    yield


async def demand(it):
    await it.run(35, *USUAL * 4)
    yield


async def longer_requests(it):
    await it.run(45, *USUAL, tokens=8)
    yield


async def retry_storm(it):
    for _ in range(35):
        for _ in range(5):
            await it.send("rag", headers={"x-stainless-retry-count": "1"})
        await it.run(1, *USUAL)
    yield


async def held_by_operator(it):
    await it.rig.operate("/api/queue/pause")
    await it.run(30, *USUAL)
    yield
    await it.rig.operate("/api/queue/resume")


async def sidecar_overloaded(it):
    it.rig.reload(limits={"max_buffered_bytes": "1MiB", "max_request_bytes": "1MiB"})
    it.rig.sidecar._proxy.port.budget.limit = 0
    await it.run(15, *USUAL, words=2000)
    yield
    it.rig.reload()


async def unknown(it):
    """Another program takes most of the engine's slots, and the engine does not say so."""
    it.slots = 2
    await it.run(35, *USUAL)
    yield
    it.slots = 8


ACTIONS = {
    engine_down: "start it again",
    engine_stalled: "restart it",
    engine_errors: "undo its last change",
    engine_slower: "throttled GPU",
    model_loading: "stuck download",
    team_flood: "`teams: {rag: {max_slots: ",
    demand: "Add a replica",
    longer_requests: "Cap `max_tokens`",
    retry_storm: "back off",
    held_by_operator: "`sidecar queue resume interactive`",
    sidecar_overloaded: "Raise the limit",
    unknown: "`sidecar explain ID`",
}
WITHOUT_STREAMS = (engine_stalled, team_flood, demand, engine_errors)
WITH_A_LIMIT = (engine_stalled, engine_slower, team_flood, longer_requests)
CASES = [
    *((trouble, True, None) for trouble in ACTIONS),
    *((trouble, False, None) for trouble in WITHOUT_STREAMS),
    *((trouble, True, 8) for trouble in WITH_A_LIMIT),
]


def test_every_cause_has_a_case():
    assert {trouble.__name__ for trouble in ACTIONS} == set(IncidentCause)


@pytest.mark.parametrize(("trouble", "stream", "limit"), CASES)
async def test_one_trouble_is_one_page_and_ends_when_service_is_good(
    service, tmp_path, trouble, stream, limit
):
    service.stream, rig, cause = stream, service.rig, trouble.__name__
    await service.start(admission={"max_concurrency": limit}, journal=str(tmp_path / "j.db"))
    await service.run(30, *USUAL)
    assert (await service.incidents(), await service.state()) == ([], "ok")

    async for _ in trouble(service):
        (incident,) = await service.incidents()
        has(incident, cause=cause, ended_at=None)
        assert epoch_seconds(incident["opened_at"]) - epoch_seconds(incident["started_at"]) <= 30
        assert incident["classes"].keys() == {"interactive"}
        # Under a limit, fair sharing keeps a flood from the other team.
        is_contained = trouble is team_flood and limit is not None
        assert ("chat" in incident["teams"]) != is_contained
        assert (incident["team"] == "rag") == (trouble in (team_flood, retry_storm))
        assert await service.state() == "incident"
        scrape = await rig.scrape()
        assert scrape("incident_open") == scrape("incident_open", cause=cause) == 1
        (page,) = await service.messages()
        said = page["commonAnnotations"]
        assert said["summary"].startswith(f"{cause}: ")
        assert "rag" in said["summary"]
        assert ("{class: batch}" if is_contained else ACTIONS[trouble]) in said["action"]

    service.slots = 40
    await service.run(150 if limit else 75, *USUAL)
    (over,) = await service.incidents()
    has(over, id=incident["id"], cause=cause, recovered=True)
    assert await service.state() == "ok"
    assert (await rig.scrape())("incident_open") == 0
    assert [each["status"] for each in await service.messages()] == ["firing", "resolved"]

    rig.sidecar.hurry()
    await rig.sidecar.stop()
    with JournalReader(tmp_path / "j.db") as reader:
        judged_again = incidents_in(reader.rows(Table.OBSERVATIONS, Observation))
        assert judged_again == list(reader.incidents()) == [*rig.sidecar.incidents.latest.values()]


@pytest.mark.parametrize("stream", [True, False])
async def test_it_stays_open_when_the_callers_of_a_frozen_engine_give_up(service, stream):
    service.stream = stream
    await service.start()
    await service.run(30, *USUAL)
    service.speed = 0
    await service.run(15, *USUAL)
    assert await service.state() not in ("ok", "idle")
    await service.run(10, *USUAL)
    await service.everyone_leaves()
    service.rig.clock.advance(1800)
    (incident,) = await service.incidents()
    has(incident, cause="engine_stalled", ended_at=None)
    assert [each["status"] for each in await service.messages()] == ["firing"]


async def test_the_restart_that_ends_a_freeze_is_part_of_it(service):
    await service.start()
    await service.run(30, *USUAL)
    service.speed = 0
    await service.run(60, *USUAL)
    service.speed = 1
    async for _ in engine_down(service):
        pass
    await service.run(45, *USUAL)
    (incident,) = await service.incidents()
    has(incident, cause="engine_stalled", recovered=True)


async def test_a_crash_during_a_flood_corrects_the_cause_of_the_same_alert(service):
    await service.start()
    await service.run(30, *USUAL)
    async for _ in team_flood(service):
        await service.messages()
    async for _ in engine_down(service):
        (incident,) = await service.incidents()
        has(incident, cause="engine_down", earlier_causes=["team_flood"])
        first, second = await service.messages()
        assert first["commonLabels"] == second["commonLabels"]
        assert second["commonAnnotations"]["cause"] == "engine_down"


async def test_the_line_that_it_offers_caps_a_team_that_has_no_name(service):
    await service.start(teams={})
    await service.run(30, *USUAL)
    await service.run(35, "chat", *["new"] * 6)
    (incident,) = await service.incidents()
    line = re.search("`(.*?)`", incident["action"])[1]
    assert re.fullmatch(r"teams: {key-\w{8}: {max_slots: \d}}", line)
    service.rig.reload(**yaml.safe_load(line))
    service.slots = 200
    await service.run(3)
    await service.run(1, *["new"] * 20, *["chat"] * 20, tokens=9)
    assert service.rig.sidecar.scheduler.queued == 20 - int(line[-3])
    assert service.rig.sidecar.config.share_of("key-00000000") == "key-00000000"


async def test_a_flood_that_has_been_capped_is_not_told_to_be_capped_further(service):
    await service.start(teams={})
    await service.run(30, *USUAL)
    await service.run(35, "chat", *["new"] * 6)
    (incident,) = await service.incidents()
    service.rig.reload(teams={incident["team"]: {"max_slots": 2}})
    service.slots = 200
    await service.run(20, "chat", *["new"] * 6)
    (incident,) = await service.incidents()
    assert "only its own requests suffer now" in incident["action"]
    assert "max_slots" not in incident["action"]


async def test_a_lowered_limit_is_the_operators(service):
    await service.start(admission={"max_concurrency": 8})
    await service.run(30, *USUAL)
    await service.rig.operate("/api/queue/limit", max_concurrency=1)
    await service.run(35, *USUAL)
    (incident,) = await service.incidents()
    has(incident, cause="held_by_operator", figures={"limit": 1})
    assert "`sidecar queue limit config`" in incident["action"]


async def test_an_incident_and_the_totals_outlast_a_restart_with_no_second_page(service):
    await service.start()
    await service.run(30, *USUAL)
    async for _ in engine_errors(service):
        before, teams = await service.incidents(), await service.get("/api/teams")
        await service.messages()
        await service.restart()
        assert (await service.rig.scrape())("incident_open", cause="engine_errors") == 1
        after = await service.get("/api/teams")
        assert (after["since"], after["teams"]["chat"]["requests"]) == (teams["since"], 45)
        has(after["teams"]["chat"], met=30, missed=15, on_time_share=round(2 / 3, 6))
        await service.run(10, *USUAL)
    await service.run(45, *USUAL)
    (incident,) = await service.incidents()
    has(incident, id=before[0]["id"], recovered=True, failed=50)
    assert [each["status"] for each in await service.messages()] == ["firing", "resolved"]


async def test_a_scrape_before_the_journal_is_read_does_not_say_all_is_well(service, monkeypatch):
    start, scraped = IncidentWatch.start, []

    def scrape_then_start(watch, judge):
        scraped.append(watch.samples())
        start(watch, judge)

    monkeypatch.setattr(IncidentWatch, "start", scrape_then_start)
    await service.start()
    assert scraped == [[]]


async def test_one_that_nobody_watched_to_its_end_is_not_said_to_have_recovered(service):
    await service.start(teams=TEAMS)
    await service.run(30, *USUAL)
    service.status = 500
    await service.run(15, *USUAL)
    await service.rig.sidecar.stop()
    service.rig.clock.advance(3600)
    service.status = 200
    await service.restart()
    await service.run(5, *USUAL)
    (incident,) = await service.incidents()
    assert (incident["recovered"], await service.state()) == (False, "ok")
