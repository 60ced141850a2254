import pytest

from sidecar.observers import Reading, Sample
from sidecar.record import Event, EventKind
from tests.proxy.test_overflow import ACME, overloaded
from tests.rig import WITH_TOKEN
from tests.wire import CHAT, chat_body, delta

STATES = ("running", "engine_queued", "queued", "shed", "overflow")


async def demand(rig):
    scrape = await rig.scrape()
    assert scrape("faults_total") == 0
    return {state: n for state in STATES if (n := scrape("saturation_requests", state=state))}


def engine_says(rig, running, waiting):
    samples = [
        Sample(f"engine_{state}_requests", {"upstream": "engine"}, count)
        for state, count in (("running", running), ("waiting", waiting))
    ]
    rig.sidecar.observers.probed(Reading("test", True, 0, samples, valid_for=5, upstream="engine"))


async def slots(rig):
    scrape = await rig.scrape()
    return scrape("replica_slots") if scrape.select("replica_slots") else None


async def test_it_is_zero_from_boot_with_the_upstream_down(rig):
    await rig.upstream.start()
    rig.upstream.stop()
    await rig.start()
    scrape = await rig.scrape()
    assert len(scrape.select("saturation_requests")) == len(STATES)
    assert await demand(rig) == {}
    assert scrape("autoscaling_headroom_ratio") == 0.25
    assert scrape("autoscaling_min_replicas") == 1
    assert await slots(rig) is None


async def test_each_request_is_in_one_state(rig):
    await rig.start(admission={"max_concurrency": 3})
    await rig.ready()
    client, call = await rig.open_stream()
    await rig.after(1, call, client, delta(content="a"))
    await rig.open_stream()
    await rig.chat()
    await rig.enqueue()
    assert await demand(rig) == {"running": 3, "queued": 1}
    engine_says(rig, running=2, waiting=1)
    assert await demand(rig) == {"running": 2, "engine_queued": 1, "queued": 1}
    # A reading that is out of date, or that counts other clients, adds nobody.
    engine_says(rig, running=2, waiting=50)
    assert await demand(rig) == {"running": 1, "engine_queued": 2, "queued": 1}


async def test_with_no_readings_those_beyond_the_slots_are_in_the_engines_queue(rig):
    await rig.start(autoscaling={"slots": 1})
    for _ in range(3):
        await rig.chat()
    assert await demand(rig) == {"running": 1, "engine_queued": 2}


async def test_a_request_at_the_overflow_is_still_demand(rig):
    remote = await overloaded(rig)
    await rig.send("POST", CHAT, chat_body(), ACME)
    await remote.next()
    assert await demand(rig) == {"running": 1, "overflow": 1}


async def test_a_paused_queue_asks_for_no_replicas(rig):
    await rig.start(WITH_TOKEN)
    await rig.operate("/api/queue/pause")
    await rig.enqueue()
    assert await demand(rig) == {}


async def test_a_shed_lineage_counts_once_for_the_time_it_would_have_taken(rig):
    await rig.start()
    await rig.call(seconds=12)
    refused = await rig.call(status=429, user="a")
    assert await demand(rig) == {"shed": pytest.approx(12 / 60)}
    again = await rig.call(status=429, user="a", headers={"X-Sidecar-Retry-Of": refused["id"]})
    assert await demand(rig) == {"shed": pytest.approx(12 / 60)}
    await rig.send("POST", CHAT, chat_body(user="a"), {"X-Sidecar-Retry-Of": again["id"]})
    await rig.upstream.next()
    assert await demand(rig) == {"running": 1}


async def test_shed_demand_is_forgotten_after_a_minute(rig):
    await rig.start()
    await rig.call(seconds=12)
    await rig.call(status=429, user="a")
    assert await demand(rig)
    rig.clock.advance(60)
    assert await demand(rig) == {}


async def test_slots_are_learned_from_a_queue_that_lasts(rig):
    await rig.start()
    for running, waiting in ((1, 1), (6, 0), (4, 2)):
        engine_says(rig, running, waiting)
        assert await slots(rig) is None
    engine_says(rig, 5, 2)
    assert await slots(rig) == 6
    rig.reload(admission={"max_concurrency": 4})
    assert await slots(rig) == 4
    rig.reload(autoscaling={"slots": 9})
    assert await slots(rig) == 9


async def test_the_lead_is_the_measured_cold_start_unless_one_is_set(rig):
    await rig.start()
    for seconds in (80, 120):
        ready = Event(at="", kind=EventKind.UPSTREAM_READY, upstream="engine", cold_start_s=seconds)
        rig.sidecar.observers.event(ready)
    assert (await rig.scrape())("autoscaling_lead_seconds") == 100
    rig.reload(autoscaling={"cold_start": "5m"})
    assert (await rig.scrape())("autoscaling_lead_seconds") == 300
