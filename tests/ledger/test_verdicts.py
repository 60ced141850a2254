import pytest

from tests.wire import DONE, delta

STOP = delta("stop") + DONE
ALL_MET = {f"{o} met": 1 for o in ("wait", "first_token", "silence", "completion", "on_time")}


async def overdue(rig):
    samples = (await rig.scrape()).select("overdue_requests")
    return {sample.labels["objective"]: sample.value for sample in samples if sample.value}


async def test_a_frozen_engine_misses_as_each_target_passes_with_nothing_completed(rig):
    await rig.start()
    for _ in range(3):
        await rig.open_stream()
    rig.clock.advance(5)
    assert (await rig.verdicts(), await overdue(rig)) == ({}, {})
    rig.clock.advance(0.01)
    assert await rig.verdicts() == {"wait missed": 3, "on_time missed": 3}
    rig.clock.advance(5)
    assert await overdue(rig) == {"wait": 3, "first_token": 3}
    rig.clock.advance(590)
    missed = ("wait", "first_token", "completion", "on_time")
    assert await rig.verdicts() == {f"{objective} missed": 3 for objective in missed}
    assert (await rig.scrape())("requests_total") == 0


async def test_queued_requests_are_each_overdue_by_their_own_age_and_kind(rig):
    await rig.start(admission={"max_concurrency": 1})
    await rig.open_stream()
    for streams, seconds in (((True, True, False), 6), ((True, False, False), 3), ((True,), 3)):
        for stream in streams:
            await rig.enqueue(stream=stream)
        rig.clock.advance(seconds)
    # They are 12, 6 and 3 s old, and the one at the engine is 12 s old too.
    assert await overdue(rig) == {"wait": 7, "first_token": 3}
    scrape = await rig.scrape()
    assert scrape("in_flight_requests", phase="queued") == 7
    assert scrape("oldest_wait_seconds") == 12


async def test_first_objectives_are_met_at_their_output_and_the_rest_at_completion(rig):
    await rig.start()
    client, call = await rig.open_stream()
    await rig.after(1, call, client, delta(content="a"))
    assert await rig.verdicts() == {"wait met": 1, "first_token met": 1}
    call.finish(STOP)
    record = await rig.record()
    assert await rig.verdicts() == ALL_MET
    assert {f"{k} {v}" for k, v in record["verdicts"].items()} == set(ALL_MET)


async def test_a_long_think_is_on_time_by_default(rig):
    await rig.start()
    client, call = await rig.open_stream()
    for _ in range(60):
        await rig.after(3, call, client, delta(reasoning="hm"))
    call.finish(delta(content="a"), STOP)
    await rig.record()
    assert await rig.verdicts() == ALL_MET


async def test_first_usable_and_tpot_are_judged_once_they_have_targets(rig):
    await rig.start(classes={"interactive": {"targets": {"first_usable": "2s", "tpot": "1s"}}})
    client, call = await rig.open_stream()
    await rig.after(1, call, client, delta(reasoning="a"))
    await rig.after(2, call, client, delta(content="b"))
    call.finish(STOP)
    verdicts = (await rig.record())["verdicts"]
    assert [verdicts[o] for o in ("first_token", "first_usable", "tpot")] == [
        "met",
        "missed",
        "missed",
    ]


async def test_a_silence_misses_while_it_lasts_and_the_miss_stands(rig):
    await rig.start()
    client, call = await rig.open_stream()
    await rig.after(1, call, client, delta(content="a"))
    rig.clock.advance(30.1)
    assert await overdue(rig) == {"silence": 1}
    await rig.after(0, call, client, delta(content="b"))
    assert await overdue(rig) == {}
    call.finish(STOP)
    verdicts = (await rig.record())["verdicts"]
    assert [verdicts[o] for o in ("silence", "completion", "on_time")] == [
        "missed",
        "met",
        "missed",
    ]


async def test_a_client_error_drops_what_is_open(rig):
    await rig.start()
    await rig.call(1, status=400)
    rig.clock.advance(700)
    assert await rig.verdicts() == {}


async def test_cancelling_drops_what_is_open_and_keeps_the_misses(rig):
    await rig.start()
    client, call = await rig.open_stream()
    await rig.after(6, call, client, delta(content="a"))
    client.close()
    await rig.record()
    rig.clock.advance(700)
    assert await rig.verdicts() == {"wait missed": 1, "first_token met": 1, "on_time missed": 1}


async def test_a_failure_stays_open_for_a_retry_until_its_target_or_the_window(rig):
    await rig.start()
    await rig.call(1, status=500)
    rig.clock.advance(3.9)
    assert await rig.verdicts() == {}
    rig.clock.advance(0.2)
    assert await rig.verdicts() == {"wait missed": 1, "on_time missed": 1}
    rig.clock.advance(56)
    assert (await rig.verdicts())["completion missed"] == 1
    assert set((await rig.record())["verdicts"]) == {"wait", "completion", "on_time"}


@pytest.mark.parametrize(("excused_within", "misses"), [(None, 1), ("1s", 1), ("3s", 0)])
async def test_a_class_may_excuse_early_abandonment(rig, excused_within, misses):
    await rig.start(classes={"interactive": {"excuse_abandonment_within": excused_within}})
    client, _ = await rig.open_stream()
    rig.clock.advance(2)
    client.close()
    await rig.record()
    rig.clock.advance(61)
    assert (await rig.verdicts()).get("on_time missed", 0) == misses


@pytest.mark.parametrize(("trusted", "on_time"), [([], "met"), (["127.0.0.1"], "missed")])
async def test_only_a_trusted_deadline_counts_toward_on_time(rig, trusted, on_time):
    await rig.start(trusted_proxies=trusted)
    verdicts = (await rig.call(2, {"X-Sidecar-Deadline": "1s"}))["verdicts"]
    assert (verdicts["deadline"], verdicts["on_time"]) == ("missed", on_time)


async def test_shutdown_closes_what_waits_for_a_retry(rig):
    await rig.start()
    record = await rig.call(1, status=500)
    await rig.sidecar.stop()
    assert rig.sidecar.tracker.find(record["id"]).verdicts["on_time"] == "missed"
