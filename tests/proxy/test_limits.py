"""Input past a limit of size, number, nesting or pace. The rig checks that all bytes are let go."""

import asyncio
import gc
import gzip
import json
import tracemalloc

import brotli
import pytest

from sidecar.ledger.search import RequestSearch, newest_records
from tests.proxy.test_clients import fill_every_buffer
from tests.proxy.test_passthrough import pki  # noqa: F401
from tests.rig import has
from tests.wire import (
    ANSWER,
    CHAT,
    DONE,
    JSON,
    BrokenResponseError,
    Client,
    chat_body,
    delta,
    until,
)

MIB = 2**20
TIGHT = {"max_request_bytes": "1MiB", "max_buffered_bytes": "2MiB"}
GET = b"GET /healthz HTTP/1.1\r\nHost: localhost\r\n"
both_ports = pytest.mark.parametrize("admin", [False, True], ids=["proxy", "admin"])


@pytest.fixture
async def rig(rig):
    yield rig
    for client in rig._clients:
        client.writer.transport.abort()
    await until(lambda: port(rig).open == 0)
    await until(lambda: used(rig) == 0 and not rig.sidecar.tracker.in_flight)
    scrape = await rig.scrape()
    ended = sum(sample.value for sample in scrape.select("requests_total"))
    assert scrape("arrivals_total") == ended


def port(rig, admin=False):
    return rig.sidecar._admin._port if admin else rig.sidecar._proxy.port


def used(rig, admin=False):
    return port(rig, admin).budget.used


async def connect(rig, admin=False):
    before = set(port(rig, admin).idle)
    client = await Client.connect(rig.sidecar.admin_url if admin else rig.sidecar.url)
    rig._clients.append(client)
    await until(lambda: set(port(rig, admin).idle) - before)
    return client


async def trickle(rig, client, data, admin=False):
    """Waits until the sidecar has read it."""
    before = used(rig, admin)
    client.write(data)
    await until(lambda: used(rig, admin) >= before + len(data))


async def upload(rig, declared, sent=0):
    client = await rig.send("POST", CHAT, headers={"Content-Length": declared})
    before = used(rig)
    await until(lambda: used(rig) > before)
    await trickle(rig, client, b" " * sent)
    return client


async def raw_answer(client):
    head = await asyncio.wait_for(client.reader.readuntil(b"}}"), 10)
    return int(head[9:12]), json.loads(head.partition(b"\r\n\r\n")[2])["error"]["message"]


async def test_a_body_that_the_budget_has_no_room_for_is_refused_and_counted(rig):
    await rig.start(limits=TIGHT)
    running, call = await rig.chat(padding="x" * 900_000)
    await upload(rig, MIB, 800_000)
    refused = await (await rig.send("POST", CHAT, chat_body(padding="x" * 900_000))).whole()
    assert (refused.status, refused.header("retry-after")) == (429, "1")
    assert "limits.max_buffered_bytes" in refused.json()["error"]["message"]
    has(await rig.record(refused), outcome="rejected", cause="buffers_full")
    call.respond()
    await running.whole()
    has(await rig.call(padding="x" * 900_000), outcome="completed")


async def test_large_holders_leave_room_for_small_requests(rig):
    await rig.start(limits=TIGHT)
    for _ in range(2):
        await upload(rig, MIB, 915_000)
    assert (await (await rig.send("POST", CHAT, b" " * 265_000)).whole()).status == 429
    has(await rig.call(padding="x" * 200_000), outcome="completed")


async def test_declaring_a_size_takes_no_room(rig):
    await rig.start(limits=TIGHT)
    for _ in range(20):
        await upload(rig, MIB)
    has(await rig.call(padding="x" * 1_000_000), outcome="completed")


async def test_many_uploads_at_once_never_hold_more_than_the_budget(rig):
    await rig.start(limits=TIGHT)
    headers = {"Content-Length": MIB}
    clients = [await rig.send("POST", CHAT, headers=headers) for _ in range(20)]
    for client in clients:
        client.write(b" " * (MIB - 1))

    def all_but_one_are_refused():
        assert used(rig) <= 2 * MIB
        return len(newest_records(rig.sidecar.tracker, RequestSearch(outcome="rejected"), 20)) >= 19

    await until(all_but_one_are_refused)


async def test_one_refusal_makes_room_for_the_next_upload_in_the_same_turn(rig):
    await rig.start(limits=TIGHT)
    for _ in range(2):
        await upload(rig, MIB, 900_000)
    first, second = rig.proxy_connections()
    for connection in (first, second):
        connection.data_received(b" " * 100_000)
    assert (bool(first.refusal), bool(second.refusal)) == (True, False)


@pytest.mark.parametrize("how", ["refused", "left"])
async def test_an_unfinished_body_is_freed_without_the_collector(rig, how):
    await rig.start(limits={"max_request_bytes": "8MiB", "max_buffered_bytes": "16MiB"})
    gc.disable()
    tracemalloc.start()
    try:
        client = await upload(rig, 8 * MIB, 6 * MIB)
        assert tracemalloc.get_traced_memory()[0] > 6 * MIB
        port(rig).budget.limit = 0
        client.write(b" ") if how == "refused" else client.close()
        await until(lambda: tracemalloc.get_traced_memory()[0] < 2 * MIB)
    finally:
        tracemalloc.stop()
        gc.enable()


async def test_large_bodies_are_decoded_one_at_a_time_and_small_ones_do_not_wait(rig):
    await rig.start()
    async with rig.sidecar._proxy._services.decoding:
        await rig.send("POST", CHAT, chat_body(padding="x" * MIB))
        await until(lambda: used(rig) > MIB)
        has(await rig.call(), outcome="completed")
        assert not rig.sidecar.tracker.in_flight
    assert len((await rig.upstream.next()).body) > MIB


@pytest.mark.parametrize("head", [10, 30_000])
async def test_a_kept_connection_does_not_add_up_its_requests(rig, head):
    await rig.start(limits=TIGHT)
    client = await rig.connect()
    for _ in range(80):
        client.request("POST", CHAT, chat_body(padding="x" * 50_000), {"Baggage": "k" * head})
        (await rig.upstream.next()).respond()
        assert (await client.whole()).status == 200
    await until(lambda: used(rig) < head + 200)


async def test_pipelining_past_the_limit_ends_the_connection_after_the_running_request(rig):
    await rig.start(limits=TIGHT)
    client, call = await rig.chat()
    (connection,) = rig.proxy_connections()
    for _ in range(20):
        client.write(
            b"PUT /x HTTP/1.1\r\nHost: a\r\nContent-Length: 200000\r\n\r\n" + b"x" * 200_000
        )
    await until(lambda: connection.refusal)
    assert used(rig) <= 2 * MIB
    call.respond()
    assert ((await client.whole()).json(), client.header("connection")) == (ANSWER, "close")
    assert rig.upstream.calls.empty()


async def test_pipelined_refusals_do_not_pile_up_for_a_client_that_never_reads(rig):
    await rig.start(allowed_paths=[])
    client = await connect(rig)
    (connection,) = port(rig).idle
    # Stands in for the megabytes of refusals that the kernel would take first.
    while not connection.transport.get_write_buffer_size():
        connection.write(b"x" * 2**18)
        await asyncio.sleep(0.001)
    client.write((GET + b"\r\n") * 100_000)
    await until(connection.transport.is_closing, 60)
    assert connection.transport.get_write_buffer_size() < 2 * MIB


async def test_a_response_with_no_room_to_be_measured_is_relayed_unharmed(rig):
    await rig.start(limits=TIGHT)
    answer = json.dumps(ANSWER | {"padding": "x" * 3 * MIB}).encode()
    for body, headers, cause in (
        (answer, JSON, None),
        (brotli.compress(answer, quality=2), [*JSON, ("Content-Encoding", "br")], "unreadable"),
    ):
        client, call = await rig.chat()
        call.respond(body, headers=headers)
        assert (await client.whole()).body == body
        has(await rig.record(client), outcome="completed", cause=cause)


async def test_an_event_with_no_room_is_condensed_and_the_next_is_read(rig):
    await rig.start(limits=TIGHT)
    client, call = await rig.open_stream()
    large = delta(content="x" * 3 * MIB)
    await rig.after(1, call, client, large[:MIB])
    assert used(rig) >= MIB
    await rig.after(1, call, client, large[MIB:])
    assert used(rig) < 1000
    call.finish(delta("stop", content="Hi"), DONE)
    assert (await client.whole()).body.startswith(large)
    has(await rig.record(client), outcome="completed", first_token_s=2, output_tokens=None)


async def test_what_a_slow_client_has_not_read_counts_and_it_is_dropped_if_there_is_no_room(rig):
    await rig.start(limits=TIGHT)
    _, call = await rig.open_stream()
    await fill_every_buffer(rig, call)
    assert used(rig) > 2**16
    client, call = await rig.open_stream()
    port(rig).budget.limit = used(rig)
    while not call.closed.is_set():
        call.send(delta(content="x" * 8000) * 16)
        await asyncio.sleep(0.001)
    has(await rig.record(client), outcome="timeout", cause="client_stall")
    with pytest.raises(BrokenResponseError):
        await client.whole()
    port(rig).budget.limit = 2 * MIB


@both_ports
@pytest.mark.parametrize("ending", [b"", b"\r\n"], ids=["endless", "whole"])
async def test_a_head_is_limited_as_a_whole(rig, admin, ending):
    await rig.start(limits={"max_header_bytes": "1KiB"})
    client = await connect(rig, admin)
    client.write(GET + b"X: %b\r\n" % (b"x" * 1000) * 5 + ending)
    status, message = await raw_answer(client)
    assert (status, "limits.max_header_bytes" in message) == (431, True)


@both_ports
@pytest.mark.parametrize(
    "lines", [b"X: %b\r\n" % (b"x" * 70_000), b"X: 1\r\n" * 257], ids=["size", "count"]
)
async def test_one_header_and_their_number_are_limited(rig, admin, lines):
    await rig.start()
    client = await connect(rig, admin)
    client.write(GET + lines + b"\r\n")
    status, message = await raw_answer(client)
    assert (status, "limits.max_headers" in message) == (400, True)


@both_ports
async def test_a_head_sent_a_byte_at_a_time_is_refused_at_its_limit(rig, admin):
    await rig.start()
    client = await connect(rig, admin)
    rig.clock.advance(100)  # The limit runs from the first byte.
    for i in range(6):
        await trickle(rig, client, GET[i : i + 1], admin)
        rig.clock.advance(10)
    assert await raw_answer(client) == (
        408,
        "sidecar: the request's head took over 1m (timeouts.client_head)",
    )
    rig.clock.advance(10)
    assert await client.reader.read() == b""


async def test_a_head_is_not_timed_while_it_waits_behind_a_running_request(rig):
    await rig.start()
    client, call = await rig.chat()
    await trickle(rig, client, GET)
    rig.clock.advance(200)
    call.respond()
    await client.whole()
    client.write(b"\r\n")
    assert (await rig.upstream.next()).target == b"/healthz"


async def test_a_body_sent_a_byte_at_a_time_is_refused_however_fast_it_began(rig):
    await rig.start()
    client = await upload(rig, 2 * MIB, MIB)
    for _ in range(3):
        await trickle(rig, client, b" ")
        rig.clock.advance(101)
    assert (await client.whole()).status == 408
    assert "limits.min_upload_rate" in client.json()["error"]["message"]
    has(await rig.record(), outcome="timeout", cause="client_stall")


async def test_a_slow_body_that_keeps_the_pace_takes_as_long_as_it_needs(rig):
    await rig.start()
    client = await upload(rig, 10 * 102_400)
    for _ in range(10):
        rig.clock.advance(100)
        await trickle(rig, client, b" " * 102_400)
    assert len((await rig.upstream.next()).body) == 1_024_000


async def test_a_slow_body_on_the_admin_port_is_refused(rig):
    await rig.start(environ={"SIDECAR_ADMIN_TOKEN": "t"})
    client = await connect(rig, admin=True)
    client.request(
        "POST", "/api/queue/pause", None, {"Authorization": "Bearer t", "Content-Length": 9}
    )
    await until(lambda: not port(rig, admin=True).idle)
    rig.clock.advance(300)
    assert (await client.whole()).status == 408


async def test_endless_chunk_framing_counts_as_body(rig):
    await rig.start(limits={"max_request_bytes": "1KiB", "max_header_bytes": "1KiB"})
    client = await rig.send("POST", CHAT, headers={"Transfer-Encoding": "chunked"})
    client.write(b"1;x=" + b"y" * 100_000)
    assert (await client.whole()).status == 413
    has(await rig.record(), outcome="client_error", cause="body_too_large")


async def test_a_bad_chunk_in_mid_body_is_refused_at_once(rig):
    await rig.start()
    client = await rig.send("POST", CHAT, headers={"Transfer-Encoding": "chunked"})
    await until(lambda: used(rig))
    client.write(b"1\r\n{\r\nzz\r\n")
    assert (await client.whole()).status == 400
    has(await rig.record(), outcome="client_error", cause="bad_request")


async def test_past_the_connection_limit_a_request_is_refused_and_counted(rig):
    await rig.start(limits={"max_connections": 2})
    streams = [await rig.open_stream() for _ in range(2)]
    rig.clock.advance(5)
    refused = await (await rig.send("POST", CHAT, chat_body())).whole()
    assert (refused.status, refused.header("connection")) == (429, "close")
    has(await rig.record(refused), outcome="rejected", cause="too_many_connections")
    for client, call in streams:
        call.finish(delta("stop", content="Hi"), DONE)
        has(await rig.record(await client.whole()), outcome="completed")


async def statuses_of(rig, count):
    """Of this many requests in one instant."""
    statuses = []
    for _ in range(count):
        client = await rig.send("GET", "/anything")
        answered = asyncio.ensure_future(client.whole())
        await until(lambda it=answered: it.done() or not rig.upstream.calls.empty())
        if not answered.done():
            (await rig.upstream.next()).respond()
        statuses.append((await answered).status)
    return statuses


async def test_a_seconds_worth_of_requests_may_come_at_once_and_then_the_rate_holds(rig):
    await rig.start(limits={"max_requests_per_second": 4})
    assert await statuses_of(rig, 8) == [200] * 4 + [429] * 4
    rig.clock.advance(0.5)
    assert await statuses_of(rig, 3) == [200, 200, 429]
    assert (await rig.scrape())("http_requests_total", code="4xx") == 5
    rig.reload(limits={"max_requests_per_second": 1})
    rig.clock.advance(1)
    assert await statuses_of(rig, 2) == [200, 429]
    rig.reload(limits={"max_requests_per_second": "off"})
    assert await statuses_of(rig, 2) == [200, 200]


async def test_a_request_over_the_rate_is_recorded_and_its_retry_carries_the_wait(rig):
    await rig.start(limits={"max_requests_per_second": 1})
    await rig.call()
    refused = await (await rig.send("POST", CHAT, chat_body())).whole()
    assert (refused.status, refused.header("retry-after")) == (429, "1")
    assert "limits.max_requests_per_second" in refused.json()["error"]["message"]
    has(await rig.record(refused), outcome="rejected", cause="too_many_requests", model="m")
    rig.clock.advance(1)
    has(await rig.call(headers={"X-Stainless-Retry-Count": "1"}), root_id=refused.id, before_s=1)


async def test_a_large_request_over_the_rate_does_not_wait_to_be_decoded(rig):
    await rig.start(limits={"max_requests_per_second": 1})
    await rig.call()
    async with rig.sidecar._proxy._services.decoding:
        refused = await (await rig.send("POST", CHAT, chat_body(padding="x" * MIB))).whole()
    assert refused.status == 429
    has(await rig.record(refused), outcome="rejected", cause="too_many_requests", model=None)


async def test_those_let_in_to_be_refused_are_limited_too(rig, monkeypatch):
    monkeypatch.setattr("sidecar.proxy.port._SURPLUS", 2)
    await rig.start(limits={"max_connections": 1})
    for _ in range(10):
        await connect(rig)
    assert port(rig).open == 3


@both_ports
async def test_idle_connections_make_way_for_new_ones(rig, admin):
    await rig.start(limits={"max_connections": 2, "max_admin_connections": 2})
    first, _ = await connect(rig, admin), await connect(rig, admin)
    rig.clock.advance(1)
    client = (await connect(rig, admin)).request("GET", "/healthz")
    if not admin:
        (await rig.upstream.next()).respond()
    assert (await client.whole()).status == 200
    assert await first.reader.read() == b""


@pytest.mark.parametrize(("depth", "allowed"), [(256, True), (257, False), (100_000, False)])
async def test_json_nested_past_the_limit_is_refused_and_counted(rig, depth, allowed):
    await rig.start()
    body = b'{"tools":%b%b}' % (b"[" * (depth - 1), b"]" * (depth - 1))
    client = await rig.send("POST", CHAT, body)
    if allowed:
        assert (await rig.upstream.next()).body == body
    else:
        assert "limits.max_json_depth" in (await client.whole()).json()["error"]["message"]
        has(await rig.record(), status=400, outcome="client_error", upstream=None)


async def test_the_budget_is_reloaded(rig):
    await rig.start(limits=TIGHT)
    rig.reload(limits=TIGHT | {"max_buffered_bytes": "4MiB"})
    for _ in range(3):
        await rig.chat(padding="x" * 1_000_000)
    assert used(rig) > 3_000_000


async def test_compression_does_not_hide_nesting(rig):
    await rig.start()
    body = gzip.compress(b'{"tools":%b%b}' % (b"[" * 256, b"]" * 256))
    client = await rig.send("POST", CHAT, body, {"Content-Encoding": "gzip"})
    assert "limits.max_json_depth" in (await client.whole()).json()["error"]["message"]


async def test_a_tls_client_is_behind_at_the_same_point_and_gives_its_room_back(rig, pki, tmp_path):  # noqa: F811
    await rig.start(tls=dict.fromkeys(["cert_file", "key_file"], tmp_path / "server.pem"))
    client = (await rig.connect(pki[1])).request("POST", CHAT, chat_body(stream=True))
    call = await rig.upstream.next()
    call.start()
    (connection,) = rig.proxy_connections()
    while connection.transport.get_write_buffer_size() <= 2**16:
        call.send(delta(content="x" * 30_000))
        await asyncio.sleep(0.001)
    assert used(rig) > 2**16
    call.finish(DONE)
    await client.whole()
    await until(lambda: used(rig) == 0)


async def test_an_admin_connection_is_still_limited_after_an_unknown_expectation(rig):
    await rig.start()
    client = await connect(rig, admin=True)
    client.write(GET + b"Expect: x\r\n\r\n")
    assert b" 417 " in await client.reader.readuntil(b"Expect: x")
    await trickle(rig, client, GET, admin=True)
    rig.clock.advance(61)
    assert (await raw_answer(client))[0] == 408


@pytest.mark.parametrize("when", ["waiting its turn", "between steps"])
async def test_a_client_that_leaves_while_its_body_is_decoded_is_counted_once(
    rig, monkeypatch, when
):
    await rig.start()
    decoding, reached = rig.sidecar._proxy._services.decoding, asyncio.Event()

    def endless_steps(*_):
        while True:
            reached.set()
            yield

    with monkeypatch.context() as patch:
        patch.setattr("sidecar.stream.request_json._count_values", endless_steps)
        if when == "waiting its turn":
            await decoding.acquire()
        client = await rig.send("POST", CHAT, chat_body(padding="x" * MIB))
        await until(lambda: reached.is_set() or decoding._waiters)
        client.close()
        await until(lambda: newest_records(rig.sidecar.tracker, RequestSearch(), 1))
    has(await rig.record(), outcome="abandoned", cause="uploading", upstream=None)
    assert used(rig) == 0
    if when == "waiting its turn":
        decoding.release()
    has(await rig.call(padding="x" * MIB), outcome="completed")
    assert (await rig.scrape())("arrivals_total") == 2


@both_ports
async def test_a_connection_is_closed_once_it_has_been_idle_since_its_last_response(rig, admin):
    await rig.start(allowed_paths=[], timeouts={"client_idle": "100s"})
    client = await connect(rig, admin)
    for _ in range(3):
        rig.clock.advance(99)
        await client.request("GET", "/healthz").whole()
        await until(lambda: port(rig, admin).idle)
    rig.clock.advance(100)
    assert await asyncio.wait_for(client.reader.read(), 10) == b""


async def test_a_large_pipelined_request_waits_unread_and_is_then_served(rig):
    await rig.start()
    client, call = await rig.chat()
    client.write(b"PUT /x HTTP/1.1\r\nHost: localhost\r\nContent-Length: %d\r\n\r\n" % (8 * MIB))
    client.write(b"x" * 8 * MIB)
    (connection,) = rig.proxy_connections()
    await until(lambda: not connection.transport.is_reading())
    assert used(rig) < 3 * MIB
    call.respond()
    assert (await rig.upstream.next()).body == b"x" * 8 * MIB


@both_ports
async def test_what_is_not_http_is_refused_after_the_requests_before_it(rig, admin):
    await rig.start(allowed_paths=[])
    client = await connect(rig, admin)
    client.write((GET + b"\r\n") * 3 + b"nonsense\r\n\r\n" + GET + b"\r\n")
    answers = (await asyncio.wait_for(client.reader.read(), 10)).split(b"HTTP/1.1 ")[1:]
    assert [int(answer[:3]) for answer in answers] == [200 if admin else 403] * 3 + [400]


@pytest.mark.parametrize(("size", "status"), [(2**16, 200), (2**16 + 1, 413)])
async def test_a_body_on_the_admin_port_is_limited(rig, size, status):
    await rig.start(environ={"SIDECAR_ADMIN_TOKEN": "t"})
    client = await connect(rig, admin=True)
    client.request("POST", "/api/queue/pause", b" " * size, {"Authorization": "Bearer t"})
    assert (await client.whole()).status == status
