import asyncio

import pytest

from sidecar.ledger.search import RequestSearch, newest_records
from tests.rig import has
from tests.wire import CHAT, DONE, BrokenResponseError, chat_body, delta, until


async def begin_stopping(rig):
    stopping = asyncio.create_task(rig.sidecar.stop())
    await asyncio.sleep(0)
    return stopping


async def test_readiness_fails_at_once_and_a_running_stream_finishes(rig):
    await rig.start(shutdown={"drain": "10s"})
    await rig.ready()
    client, call = await rig.open_stream()
    assert (await rig.admin("/readyz")).status == 200
    stopping = await begin_stopping(rig)
    assert ((await rig.admin("/readyz")).status, (await rig.admin("/healthz")).status) == (503, 200)

    late = await (await rig.send("POST", CHAT, chat_body())).whole()
    assert (late.status, late.header("retry-after"), late.header("connection")) == (
        503,
        "1",
        "close",
    )
    has(await rig.record(late), outcome="rejected", cause="draining")

    await rig.after(9, call, client, delta(content="Hi"))
    assert not stopping.done()
    call.finish(DONE)
    await client.whole()
    await stopping
    assert rig.sidecar.tracker.find(client.id).outcome == "completed"


async def test_at_the_drain_limit_the_rest_end_as_interrupted(rig):
    await rig.start(shutdown={"drain": "2s"})
    streaming, call = await rig.open_stream()
    await rig.after(1, call, streaming, delta(content="Hi"))
    waiting, waiting_call = await rig.chat()
    stopping = await begin_stopping(rig)
    rig.clock.advance(2)
    await stopping
    with pytest.raises(BrokenResponseError):
        await streaming.whole()
    assert (await waiting.whole()).status == 503
    await until(lambda: call.closed.is_set() and waiting_call.closed.is_set())
    records = newest_records(rig.sidecar.tracker, RequestSearch(), 9)
    assert [(r.outcome, r.cause) for r in records] == [("interrupted", "shutdown")] * 2


async def test_during_the_delay_new_requests_are_still_served(rig):
    await rig.start(shutdown={"delay": "5s"})
    await rig.ready()
    stopping = await begin_stopping(rig)
    assert (await rig.admin("/readyz")).status == 503
    client, call = await rig.chat()
    call.respond()
    assert (await client.whole()).status == 200
    rig.clock.advance(5)
    await stopping


async def test_a_websocket_does_not_hold_up_the_exit(rig):
    await rig.start()
    client = await rig.send("GET", "/ws", headers={"Connection": "Upgrade", "Upgrade": "websocket"})
    call = await rig.upstream.next()
    call.end.write(b"HTTP/1.1 101 X\r\nConnection: Upgrade\r\nUpgrade: websocket\r\n\r\n")
    assert (await client.head()).status == 101
    await rig.sidecar.stop()
    assert await client.reader.read() == await call.end.reader.read() == b""
