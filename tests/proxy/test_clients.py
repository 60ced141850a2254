"""Clients that leave, and clients that are slow. The fake clock stands still unless moved."""

import asyncio
import gc
import random

import pytest

from sidecar.ledger.search import RequestSearch, newest_records
from sidecar.ledger.timeline import Timeline
from sidecar.proxy.exchange import Exchange
from sidecar.proxy.upstream import Pool
from tests.rig import has
from tests.wire import CHAT, DONE, BrokenResponseError, chat_body, delta, until

BULK = delta(content="x" * 60_000)


@pytest.mark.parametrize("how", ["close", "reset"])
@pytest.mark.parametrize(
    ("stream", "sent", "outcome", "cause"),
    [
        (False, None, "abandoned", "awaiting_output"),
        (True, None, "abandoned", "awaiting_output"),
        (True, delta(role="assistant"), "abandoned", "awaiting_output"),
        (True, delta(reasoning="Hm"), "abandoned", "streaming"),
        (True, delta(content="Hi"), "cancelled", "streaming"),
        (True, delta("stop", content="Hi"), "completed", None),
    ],
    ids=["not streaming", "before headers", "role only", "reasoning", "answering", "finished"],
)
async def test_leaving_closes_a_silent_upstream_at_once(rig, how, stream, sent, outcome, cause):
    await rig.start()
    client, call = await rig.chat(stream=stream)
    if sent:
        call.start()
        await rig.after(0, call, client, sent)
    rig.clock.advance(0.4)
    getattr(client, how)()
    await until(call.closed.is_set)
    has(await rig.record(), outcome=outcome, cause=cause, ended_s=0.4)


async def test_leaving_a_route_that_is_not_measured_closes_the_upstream(rig):
    await rig.start()
    client = await rig.send("POST", "/api/pull", b"{}")
    call = await rig.upstream.next()
    client.close()
    await until(call.closed.is_set)


async def test_leaving_in_mid_upload_is_counted_and_never_reaches_the_engine(rig):
    await rig.start()
    client = await rig.send("POST", CHAT, headers={"Content-Length": 100, "Expect": "100-continue"})
    await client.head()
    client.write(b'{"model"')
    client.close()
    await until(lambda: newest_records(rig.sidecar.tracker, RequestSearch(), 1))
    has(await rig.record(), outcome="abandoned", cause="uploading", upstream=None, status=None)
    assert rig.upstream.calls.empty()


async def test_leaving_while_connecting_gives_up_the_attempt(rig, monkeypatch):
    given_up = asyncio.Event()

    async def never_connect(pool):
        try:
            await asyncio.Future()
        finally:
            given_up.set()

    monkeypatch.setattr(Pool, "connect", never_connect)
    await rig.start()
    client = await rig.send("POST", CHAT, chat_body())
    await until(lambda: rig.sidecar.tracker.in_flight)
    client.close()
    await until(given_up.is_set)
    has(await rig.record(), outcome="abandoned")


async def test_a_client_that_sends_and_leaves_in_one_breath_is_still_counted(rig):
    await rig.start()
    for _ in range(20):
        (await rig.send("POST", CHAT, chat_body())).close()
    await until(
        lambda: (
            len(newest_records(rig.sidecar.tracker, RequestSearch(outcome="abandoned"), 100)) == 20
        )
    )


async def test_seven_who_leave_and_one_who_stays_sum_to_the_arrivals(rig):
    await rig.start()
    for tail in [b""] * 7 + [delta("stop") + DONE]:
        client, call = await rig.open_stream()
        await rig.after(1, call, client, delta(content="abc") * 3 + tail)
        client.close()
    records = await rig.records()
    assert [record["outcome"] for record in records] == ["cancelled"] * 7 + ["completed"]
    has(records[0], output_tokens=3, token_source="estimated", final_s=None)
    scrape = await rig.scrape()
    assert scrape("arrivals_total") == scrape("requests_total") == 8
    assert scrape("time_to_first_token_seconds_count") == 8


async def fill_every_buffer(rig, call):
    """Sends until the sidecar has stopped reading. Returns what was sent."""
    count = 0
    while call.end.writer.transport.get_write_buffer_size() < 2**22:
        call.send(BULK)
        count += 1
        assert count < 2000, "the sidecar buffers without limit"
        await asyncio.sleep(0.001)
    return BULK * count


async def test_a_slow_client_slows_its_own_upstream_and_nothing_else(rig):
    await rig.start()
    slow, call = await rig.open_stream()
    sent = await fill_every_buffer(rig, call)

    other, other_call = await rig.chat(stream=True)
    other_call.stream(delta("stop", content="Hi"), DONE)
    await other.whole()

    rig.clock.advance(40)
    call.finish(DONE)
    assert (await slow.whole()).body == sent + DONE
    has(await rig.record(slow), outcome="completed", client_stall_s=40, silence_s=0, final_s=40)
    assert (await rig.scrape())("output_gap_seconds_sum") == 0


async def test_a_slow_client_does_not_trip_the_silence_limit(rig):
    await rig.start(timeouts={"silence": "2s"})
    client, call = await rig.open_stream()
    await fill_every_buffer(rig, call)
    rig.clock.advance(100)
    call.finish(DONE)
    has(await rig.record(await client.whole()), outcome="completed")


@pytest.mark.parametrize("how", ["close", "half close"])
async def test_a_slow_client_that_leaves_closes_the_upstream(rig, how):
    await rig.start()
    client, call = await rig.open_stream()
    await fill_every_buffer(rig, call)
    client.close() if how == "close" else client.writer.write_eof()
    await until(call.closed.is_set)
    has(await rig.record(), outcome="cancelled")


async def test_a_client_that_never_reads_is_dropped_at_its_limit(rig):
    await rig.start()
    client, call = await rig.open_stream()
    await fill_every_buffer(rig, call)
    rig.clock.advance(300)
    await until(call.closed.is_set)
    has(await rig.record(), outcome="timeout", cause="client_stall")
    with pytest.raises(BrokenResponseError):
        await client.whole()


async def test_nothing_is_left_behind_by_a_mix_of_endings(rig):
    await rig.start(limits={"recent_requests": 10})
    choose = random.Random(1).choice
    for _ in range(300):
        client, call = await rig.chat(stream=True)
        ending = choose(["complete", "error", "leave early", "leave late", "break"])
        if ending == "error":
            call.respond({}, 500)
        elif ending != "leave early":
            call.start()
            await rig.after(0, call, client, delta(content="Hi"))
        if ending == "complete":
            call.finish(DONE)
        if ending in ("complete", "error"):
            await client.whole()
        call.end.close() if ending == "break" else client.close()
    await until(lambda: not rig.sidecar.tracker.in_flight)
    assert len(list(rig.sidecar.tracker.recent)) == 20
    scrape = await rig.scrape()
    assert scrape("arrivals_total") == scrape("requests_total") == 300
    assert scrape("in_flight_requests") == scrape("upstream_in_flight_requests") == 0
    rig.clock.advance(3600)
    gc.collect()
    alive = [o for o in gc.get_objects() if type(o) in (Exchange, Timeline)]
    own = [o for o in alive if getattr(o, "arrived_at", getattr(o, "_arrived_at", 0)) == 1000]
    assert len(own) < 10
