"""Several upstreams, and holding requests while one loads or restarts."""

import asyncio

from sidecar.proxy.upstream import Pool
from tests.rig import has
from tests.wire import CHAT, chat_body, until

LOADING = {"error": {"code": 503, "message": "Loading model"}}, 503


async def two_upstreams(rig, **settings):
    await rig.upstream.start()
    other = await rig.another_server()
    upstreams = [{"url": rig.upstream.url, "name": "a"}, {"url": other.url, "name": "b"}]
    await rig.start(upstreams=upstreams, **settings)
    await rig.ready()
    return other


async def test_a_death_fails_only_what_was_running_there(rig):
    other = await two_upstreams(rig, admission={"max_concurrency": 1})
    doomed, _ = await rig.chat()
    clients = [await rig.send("POST", CHAT, chat_body())]
    call = await other.next()
    clients += [await rig.enqueue() for _ in range(3)]
    rig.upstream.stop()
    assert (await doomed.whole()).status == 502
    for _ in range(3):
        call.respond()
        call = await other.next()
    call.respond()
    assert [(await client.whole()).status for client in clients] == [200] * 4
    scrape = await rig.scrape()
    assert (scrape("upstream_up", upstream="a"), scrape("upstream_up", upstream="b")) == (0, 1)
    assert (await rig.admin("/readyz")).status == 200


async def test_a_request_that_no_engine_took_moves_on_as_the_same_request(rig):
    other = await two_upstreams(rig)
    rig.upstream.stop()
    client = await rig.send("POST", CHAT, chat_body())
    (await other.next()).respond()
    await client.whole()
    has(await rig.record(), outcome="completed", upstream="b", attempt=1)
    assert (await rig.scrape())("incidents_total", kind="requeued") == 1
    await rig.send("GET", "/v1/models")
    assert (await other.next()).method == "GET"


async def test_so_does_one_whose_connection_hangs(rig, monkeypatch):
    other, connect, hanging = await two_upstreams(rig), Pool.connect, asyncio.Event()

    async def black_hole(pool):
        if pool.name == "a":
            hanging.set()
            await asyncio.Future()
        return await connect(pool)

    monkeypatch.setattr(Pool, "connect", black_hole)
    client = await rig.send("POST", CHAT, chat_body())
    await hanging.wait()
    rig.clock.advance(10)
    (await other.next()).respond()
    has(await rig.record(await client.whole()), outcome="completed", upstream="b", queue_s=10)


async def test_requests_are_held_through_a_restart_and_a_load(rig):
    await rig.start(admission={"max_concurrency": 2})
    await rig.ready()
    upstream, status = rig.upstream, rig.sidecar.upstreams[0]
    upstream.stop()
    client = await rig.enqueue()
    await until(lambda: not status.ready)
    rig.clock.advance(20)
    await upstream.start(port=int(upstream.url.rpartition(":")[2]))
    await until(lambda: rig.clock.advance(0.5) or status.ready)
    # Its health route may say ready a moment before it takes requests.
    (await upstream.next()).respond(*LOADING)
    (await upstream.next()).respond()
    assert (await client.whole()).status == 200
    record = await rig.record()
    assert (record["attempt"], record["queue_s"] > 20) == (1, True)


async def test_a_hold_ends_at_the_queues_limit_as_an_outage(rig):
    rig.upstream.probe_replies["/v1/models"] = LOADING
    await rig.start(admission={"max_concurrency": 2, "max_wait": "30s"})
    client = await rig.enqueue()
    rig.clock.advance(30.2)
    assert ((await client.whole()).status, client.header("retry-after")) == (503, "60")
    has(await rig.record(), outcome="upstream_error", cause="not_ready")


async def test_an_upstream_that_only_claims_to_be_ready_does_not_keep_a_request_circling(rig):
    await rig.start(admission={"max_concurrency": 2})
    client = await rig.send("POST", CHAT, chat_body())
    for _ in range(9):
        (await rig.upstream.next()).respond(*LOADING)
    assert ((await client.whole()).status, client.json()) == LOADING[::-1]
    has(await rig.record(), cause="model_loading")


async def test_holding_can_be_switched_off(rig):
    await rig.start(admission={"max_concurrency": 2, "hold_while_unready": False})
    rig.upstream.stop()
    assert (await (await rig.send("POST", CHAT, chat_body())).whole()).status == 502
