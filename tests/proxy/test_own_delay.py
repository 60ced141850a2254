"""The time that a request lies unread in the kernel is waiting too."""

import asyncio
import contextlib
import socket
import sys

import pytest

from sidecar.proxy.delays import TICK, Delays, LoopLag, since_last_data
from tests.fake_clock import FakeClock
from tests.ledger.readings import gauges
from tests.proxy.test_passthrough import pki  # noqa: F401
from tests.rig import has
from tests.wire import ANSWER, CHAT, DONE, chat_body, delta, until


class Kernel:
    """Stands in for the kernel's times and for the loop's lag."""

    def __init__(self):
        self.age = None
        self.stall = self.stalls = 0.0
        self.noted = []

    def stalled_for(self):
        return self.stall

    def total(self):
        return self.stalls

    def note(self, seconds):
        self.noted.append(seconds)


@pytest.fixture
def kernel():
    return Kernel()


async def start(rig, kernel, **settings):
    await rig.start(classes={"interactive": {"targets": {"wait": "2s"}}}, **settings)
    rig.sidecar._proxy.port.delays = Delays(kernel, lambda _: kernel.age)


async def connect(rig, ssl=None):
    client = await rig.connect(ssl)
    await until(rig.proxy_connections)
    return client


async def record_of(rig, client, **fields):
    client.request("POST", CHAT, chat_body(stream=True, **fields))
    (await rig.upstream.next()).stream(delta("stop", content="Hi"), DONE)
    return await rig.record(await client.whole())


async def test_time_in_the_accept_queue_is_in_the_wait_and_in_every_time_and_verdict(rig, kernel):
    await start(rig, kernel)
    kernel.age = 20
    client = await connect(rig)
    # As when reading a large body lets more of it in.
    kernel.age = 0
    record = await record_of(rig, client)
    has(record, upload_s=0, queue_s=20, wait_s=20, first_token_s=20, final_s=20)
    assert record["verdicts"]["wait"] == record["verdicts"]["on_time"] == "missed"
    assert max(kernel.noted) == 20
    has(await record_of(rig, client), queue_s=0)


@pytest.mark.parametrize(("age", "counted"), [(0, 0), (0.01, 0), (3, 3)])
async def test_of_an_open_connection_only_the_time_since_its_request_counts(
    rig, kernel, age, counted
):
    await start(rig, kernel)
    client = await connect(rig)
    for _ in range(2):
        rig.clock.advance(60)
        kernel.age = age
        has(await record_of(rig, client), queue_s=counted, first_token_s=counted)


@pytest.mark.parametrize(("idle", "counted"), [(0, 20), (5, 0)])
async def test_a_late_handshake_counts_if_a_request_was_waiting_for_it(
    rig,
    kernel,
    pki,  # noqa: F811
    tmp_path,
    idle,
    counted,
):
    await start(rig, kernel, tls=dict.fromkeys(["cert_file", "key_file"], tmp_path / "server.pem"))
    kernel.age = 20
    client = await connect(rig, pki[1])
    kernel.age = 0
    rig.clock.advance(idle)
    has(await record_of(rig, client), queue_s=counted)


@pytest.mark.parametrize(
    ("age", "size", "stall", "verdict"),
    [
        (None, 1, 5, "unmeasured"),
        (0, 40_000, 5, "unmeasured"),
        (0, 1, 5, "met"),
        (None, 40_000, 0.01, "met"),
    ],
)
async def test_where_the_kernel_cannot_tell_a_lagging_loop_meets_no_wait(
    rig, kernel, age, size, stall, verdict
):
    await start(rig, kernel)
    client = await connect(rig)
    rig.clock.advance(5)
    kernel.age, kernel.stall = age, stall
    record = await record_of(rig, client, user="x" * size)
    expected = dict.fromkeys(["wait", "first_token", "completion", "on_time"], verdict)
    assert record["verdicts"] == expected | {"silence": "met"}
    assert await rig.verdicts() == {" ".join(each): 1 for each in record["verdicts"].items()}
    assert (record["wait_s"] is None) is (verdict == "unmeasured")


@pytest.mark.parametrize("stream", [True, False])
@pytest.mark.parametrize(
    ("unread", "stalls", "verdict"), [(1.5, 0, "met"), (1.5, 0.9, "unmeasured"), (0.5, 0.9, "met")]
)
async def test_a_stall_after_dispatch_is_not_taken_for_the_engines_work(
    rig, kernel, stream, unread, stalls, verdict
):
    await start(rig, kernel)
    for _ in range(3):  # They show that the engine takes 0.9 s over this request.
        await rig.call(0.9)
    kernel.age, kernel.stalls = unread, 100
    client, call = await rig.chat(stream=stream)
    rig.clock.advance(0.9)
    kernel.stalls += stalls
    if stream:
        call.stream(delta("stop", content="Hi"), DONE)
    else:
        call.respond(ANSWER)
    verdicts = (await rig.record(await client.whole()))["verdicts"]
    assert verdicts["wait"] == verdicts["on_time"] == verdict


async def test_a_stall_after_the_first_token_leaves_the_wait_known(rig, kernel):
    await start(rig, kernel)
    kernel.age = 1.5
    client, call = await rig.open_stream()
    await rig.after(0.9, call, client, delta(content="Hi"))
    kernel.stalls = 5
    call.finish(delta("stop"), DONE)
    has(await rig.record(await client.whole()), wait_s=1.5)


@pytest.mark.parametrize(("stall", "wait"), [(0.8, 0.9), (0, 0)])
async def test_our_stalls_are_not_learned_as_prefill(rig, kernel, stall, wait):
    async def stream(letter, seconds, stall=0):
        client, call = await rig.open_stream(messages=[{"role": "user", "content": letter * 400}])
        kernel.stalls += stall
        await rig.after(seconds, call, client, delta(content="Hi"))
        call.finish(delta("stop"), DONE)
        return await rig.record(await client.whole())

    await start(rig, kernel)
    await stream("a", 0.1)
    for letter in "bcdef":
        await stream(letter, 0.9, stall)
    gauges(rig, waiting=3, running=2)
    assert (await stream("g", 1))["engine_wait_s"] == pytest.approx(wait, abs=0.01)


# In these, the clock passes the limit with no turn of the loop, as it does in a stall.
@pytest.mark.parametrize(("stall", "cause"), [(10, None), (0, "connect_timeout")])
async def test_a_connection_that_was_made_during_a_stall_is_used(rig, kernel, stall, cause):
    await start(rig, kernel)
    pool = rig.sidecar._proxy._services.pools["engine"]
    connect_upstream = pool.connect

    def connect_and_stall():
        kernel.stall = stall
        asyncio.get_running_loop().call_soon(rig.clock.advance, 10.5)
        return connect_upstream()

    pool.connect = connect_and_stall
    client = await rig.send("POST", CHAT, chat_body())
    if cause is None:
        (await rig.upstream.next()).respond(ANSWER)
    has(await rig.record(await client.whole()), cause=cause)


@pytest.mark.parametrize("limit", ["first_token", "silence"])
@pytest.mark.parametrize("was_sent", [True, False])
async def test_a_stall_cuts_only_a_stream_that_sent_nothing(rig, kernel, limit, was_sent):
    await start(rig, kernel, timeouts={limit: "10s"})
    client, call = await rig.open_stream()
    if limit == "silence":
        await rig.after(0, call, client, delta(content="Hi"))
    if was_sent:
        call.finish(delta("stop", content="!"), DONE)
    kernel.stall = 10
    rig.clock.advance(10.5 if was_sent else 11.1)
    has(await rig.record(), cause=None if was_sent else f"{limit}_timeout")


@pytest.mark.parametrize(("stall", "status"), [(60, 200), (0, 408)])
async def test_a_head_that_was_finished_during_a_stall_is_served(rig, kernel, stall, status):
    await start(rig, kernel)
    client = await connect(rig)
    client.write(b"GET /x HTTP/1.1\r\n")
    (connection,) = rig.proxy_connections()
    await until(lambda: connection.last_read_at)
    client.write(b"Host: localhost\r\n\r\n")
    kernel.stall = stall
    rig.clock.advance(60.5)
    if status == 200:
        (await rig.upstream.next()).respond(ANSWER)
    assert (await client.reader.readline()).startswith(b"HTTP/1.1 %d" % status)


async def test_an_unfinished_handshake_is_closed_after_the_same_grace(
    rig,
    kernel,
    pki,  # noqa: F811
    tmp_path,
):
    await start(rig, kernel, tls=dict.fromkeys(["cert_file", "key_file"], tmp_path / "server.pem"))
    port = rig.sidecar._proxy.port
    client = await rig.connect()
    await until(lambda: port.open)
    kernel.stall = 60
    rig.clock.advance(60.5)
    assert port.open == 1
    rig.clock.advance(0.6)
    assert await asyncio.wait_for(client.reader.read(), 10) == b""


async def test_a_connection_with_an_unread_request_is_not_closed_as_idle(rig, kernel):
    await start(rig, kernel, limits={"max_connections": 1})
    client = await connect(rig)
    listener = rig.sidecar._proxy.listener
    (listening,) = listener.sockets
    client.request("POST", CHAT, chat_body())
    rig.clock.advance(5)
    with socket.create_connection(listening.getsockname()):
        listener._accept(listening)
    (await rig.upstream.next()).respond(ANSWER)
    assert (await client.whole()).status == 200


async def test_a_stale_connection_that_is_noticed_after_a_stall_is_still_replaced(rig, kernel):
    await start(rig, kernel)
    await rig.call()
    client, call = await rig.chat()
    call.end.reset()
    rig.clock.advance(8)
    kernel.stalls += 8
    (await rig.upstream.next()).respond(ANSWER)
    assert (await client.whole()).status == 200


async def test_the_total_of_stalls_has_the_one_under_way_and_no_jitter():
    clock = FakeClock()
    lag = LoopLag(clock)
    ticking = asyncio.create_task(lag.run())
    for late, total in ((0.01, 0), (3, 3), (2, 5)):
        await asyncio.sleep(0)
        clock.advance(TICK + late)
        assert lag.total() == pytest.approx(total)
    ticking.cancel()


async def test_a_burst_is_accepted_in_one_turn_of_the_loop(rig):
    await rig.start()
    listener = rig.sidecar._proxy.listener
    (listening,) = listener.sockets
    with contextlib.ExitStack() as stack:
        for _ in range(20):
            stack.enter_context(socket.create_connection(listening.getsockname()))
        listener._accept(listening)
        assert rig.sidecar._proxy.port.open == 20
    await until(lambda: rig.sidecar._proxy.port.open == 0)


@pytest.mark.skipif(sys.platform != "linux", reason="only Linux tells")
async def test_linux_tells_the_age_of_data_and_not_of_a_connection():
    with (
        socket.create_server(("127.0.0.1", 0)) as server,
        socket.create_connection(server.getsockname()) as client,
        server.accept()[0] as accepted,
    ):
        assert since_last_data(accepted) is None
        client.send(b"x")
        await until(lambda: (since_last_data(accepted) or 0) > 0.03)
