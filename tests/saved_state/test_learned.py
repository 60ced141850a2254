"""Incidents, teams, and what was learned of the engine."""

import pytest

from tests.incidents.service import USUAL
from tests.rig import has
from tests.saved_state.conftest import saved, start_again, stop
from tests.wire import CHAT, DONE, delta

AUTO = {"admission": {"max_concurrency": "auto"}}


async def test_an_incident_stays_open_and_pages_once(service, succeed, journal):
    await service.start(journal=journal)
    service.status = 500
    await service.run(10, *USUAL)
    (fired,) = await service.messages()
    await succeed()
    assert (await service.rig.scrape())("incident_open", cause="engine_errors") == 1
    await service.run(10, *USUAL)
    assert len(await service.messages()) == 1
    service.status = 200
    await service.run(45, *USUAL)
    (incident,) = await service.incidents()
    has(incident, id=fired["commonLabels"]["incident"], recovered=True)
    assert [each["status"] for each in await service.messages()] == ["firing", "resolved"]


async def test_a_team_keeps_its_label_and_its_totals(rig, succeed, journal):
    await rig.start(journal=journal, limits={"max_teams": 1})
    first = await rig.call(headers={"Authorization": "Bearer one"})
    await succeed()
    assert (await rig.call(headers={"Authorization": "Bearer two"}))["team"] == "other"
    teams = (await (await rig.admin("/api/teams")).json())["teams"]
    assert teams[first["team"]]["requests"] == 1


async def teach(rig):
    await rig.start(**AUTO)
    await rig.ready()
    client, call = await rig.open_stream()
    await rig.after(0.25, call, client, delta("stop", content="Hi"))
    call.finish(DONE)
    await rig.record(client)
    for _ in range(3):
        await rig.call(2)
    sidecar = rig.sidecar
    sidecar.tracker.engine_waits["engine"].traffic.slots = 3
    sidecar.scheduler.replicas.by_name["engine"].auto.restore(23, rig.clock.now())
    for _ in range(3):
        sidecar._proxy.usage.refused("engine", type("Route", (), {"path": CHAT}))
    sidecar.incidents.monitor.set_longest_load("engine", 70)
    return learned(rig)


def learned(rig):
    sidecar = rig.sidecar
    waits = sidecar.tracker.engine_waits["engine"]
    return [
        waits.saved_speeds(),
        waits.traffic.slots,
        sidecar.scheduler.replicas.by_name["engine"].limit == 23,
        sidecar.scheduler.hold_times.of_class("interactive"),
        [*sidecar._proxy.usage.refusals("engine")],
        sidecar.incidents.monitor.longest_load("engine"),
    ]


async def test_what_was_learned_of_the_engine_is_kept(rig, succeed):
    before = await teach(rig)
    assert all(before)
    assert before[0][0].prefill
    await succeed()
    await saved(rig)
    assert learned(rig) == before


async def test_it_is_not_used_for_another_url(rig, succeed):
    await teach(rig)
    new = {"url": (await rig.another_server()).url, "name": "engine"}
    await succeed(upstreams=[new, {"url": rig.upstream.url, "name": "earlier"}])
    await saved(rig)
    assert not any(learned(rig))
    assert rig.sidecar.tracker.engine_waits["earlier"].saved_speeds()


@pytest.mark.parametrize("change", [{"version": "0.1"}, {"listed_models": frozenset({"before"})}])
async def test_it_is_not_used_for_another_version_or_model(rig, change):
    await teach(rig)
    vars(rig.sidecar.upstreams[0]).update(change)
    await stop(rig)
    await start_again(rig)
    await saved(rig)
    await saved(rig, 10)
    assert not any(learned(rig))


async def test_a_stop_in_the_middle_of_a_write_keeps_the_observations_in_order(service):
    await service.start(journal="off")
    await service.run(12, *USUAL)
    state = service.rig.sidecar._parts.saved
    file, state._is_behind = state._file, True
    service.rig.sidecar.hurry()
    await service.rig.sidecar.stop()
    assert [key for part, key, _ in file.read() if part == "observations"] == ["0", "1", "2"]
