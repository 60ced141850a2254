"""The upstream pool, and limits on a request's size."""

import asyncio
import gc
import json

import pytest

from tests.rig import has
from tests.wire import CHAT, DONE, chat_body, delta, event, until, usage


async def used_connection(rig):
    client, call = await rig.chat()
    call.respond()
    await client.whole()
    return call


async def test_a_connection_is_reused_until_it_has_been_idle_too_long(rig):
    await rig.start()
    first = await used_connection(rig)
    rig.clock.advance(3)
    assert (await used_connection(rig)).end is first.end
    rig.clock.advance(3)
    assert (await used_connection(rig)).end is first.end
    rig.clock.advance(4)
    await until(first.closed.is_set)


@pytest.mark.parametrize("how", ["close", "reset"])
async def test_a_stale_connection_costs_one_resend_and_no_502(rig, how):
    await rig.start()
    (a, first), (b, second) = await rig.chat(), await rig.chat()
    first.respond(), second.respond()
    await a.whole(), await b.whole()

    client, call = await rig.chat(seed=7)
    getattr(call.end, how)()
    resent = await rig.upstream.next()
    resent.respond()
    assert resent.end not in (first.end, second.end)
    assert (resent.body, (await client.whole()).status) == (call.body, 200)
    has(await rig.record(client), outcome="completed", attempt=1)
    scrape = await rig.scrape()
    assert (scrape("arrivals_total"), scrape("incidents_total", kind="stale_connection")) == (3, 1)


async def test_an_upstream_that_closes_after_every_stream_never_costs_a_502(rig):
    async def like_llama_server():
        while True:
            call = await rig.upstream.next()
            call.stream(delta("stop", content="Hi"), DONE)
            call.end.close()

    await rig.start()
    serving = asyncio.create_task(like_llama_server())
    client = await rig.connect()
    for _ in range(100):
        assert (await client.request("POST", CHAT, chat_body(stream=True)).whole()).status == 200
    serving.cancel()


async def test_a_request_is_not_resent_twice(rig):
    await rig.start()
    await used_connection(rig)
    client, call = await rig.chat()
    call.end.close()
    (await rig.upstream.next()).end.close()
    assert (await client.whole()).status == 502
    assert rig.upstream.calls.empty()


async def test_a_request_is_not_resent_once_the_upstream_has_begun_to_answer(rig):
    await rig.start()
    await used_connection(rig)
    client, call = await rig.chat()
    call.end.write(b"HTTP/1.1 2")
    call.end.close()
    assert (await client.whole()).status == 502
    assert rig.upstream.calls.empty()


async def test_a_call_that_changes_things_takes_a_new_connection_and_is_sent_once(rig):
    await rig.start()
    used = await used_connection(rig)
    client = await rig.send("DELETE", "/api/delete", b"{}")
    call = await rig.upstream.next()
    call.end.close()
    assert call.end is not used.end
    assert (await client.whole()).status == 502


async def test_a_second_response_to_one_request_reaches_nobody(rig):
    await rig.start()
    client, call = await rig.chat()
    one = b"HTTP/1.1 200 OK\r\nContent-Length: 3\r\n\r\n"
    call.end.write(one + b"one" + one + b"two")
    assert (await client.whole()).body == b"one"
    assert (await used_connection(rig)).end is not call.end


async def test_there_is_no_cap_on_open_requests(rig):
    await rig.start()
    clients = [await rig.send("POST", CHAT, chat_body()) for _ in range(180)]
    calls = [await rig.upstream.next() for _ in clients]
    assert (await rig.scrape())("upstream_in_flight_requests") == 180
    for call in calls:
        call.respond()
    assert {(await client.whole()).status for client in clients} == {200}


async def test_a_9_mib_request_passes_on_defaults(rig):
    await rig.start()
    image = {"type": "image_url", "image_url": {"url": "data:," + "A" * 9 * 2**20}}
    messages = [{"role": "user", "content": [image]}]
    _, call = await rig.chat(messages=messages)
    assert call.json()["messages"] == messages


async def test_a_body_over_64_mib_is_refused_before_it_is_sent(rig):
    await rig.start()
    client = await rig.send("POST", "/api/chat", headers={"Content-Length": 64 * 2**20 + 1})
    await client.whole()
    assert (client.status, client.header("connection")) == (413, "close")
    assert "over 64MiB (limits.max_request_bytes: 67108864 bytes)" in client.json()["error"]
    has(await rig.record(client), outcome="client_error", cause="body_too_large", status=413)
    assert (await rig.scrape())("requests_total", outcome="client_error") == 1


@pytest.mark.parametrize("chunked", [False, True])
async def test_the_body_limit_is_exact(rig, chunked):
    async def post(body):
        if not chunked:
            return await rig.send("POST", CHAT, body)
        client = await rig.send("POST", CHAT, headers={"Transfer-Encoding": "chunked"})
        client.write(b"%x\r\n%b\r\n0\r\n\r\n" % (len(body), body))
        return client

    await rig.start(limits={"max_request_bytes": "1KiB"})
    assert (await (await post(b" " * 1025)).whole()).status == 413
    await post(b" " * 1024)
    assert len((await rig.upstream.next()).body) == 1024


def tool_call_of(size):
    function = {"name": "f", "arguments": json.dumps({"text": "x" * size})}
    return delta("tool_calls", tool_calls=[{"index": 0, "function": function}])


@pytest.mark.parametrize(
    ("large", "cause"),
    [
        pytest.param(delta("stop", content="x" * 3 * 2**20), None, id="3 MiB of text"),
        pytest.param(tool_call_of(10**6), None, id="a call of 1 MB"),
        # Condensing drops the end of its arguments, so nothing shows whether they were whole.
        pytest.param(tool_call_of(3 * 2**20), "unreadable", id="a call of 3 MiB"),
    ],
)
async def test_a_large_event_is_relayed_and_read(rig, large, cause):
    await rig.start()
    client, call = await rig.chat(stream=True, stream_options={"include_usage": True})
    call.stream(body := large + usage(31, 9) + DONE)
    assert (await client.whole()).body == body
    has(await rig.record(), outcome="completed", cause=cause, input_tokens=31, output_tokens=9)


async def test_an_80_mib_line_is_relayed_and_skipped(rig):
    await rig.start()
    client, call = await rig.chat(stream=True, stream_options={"include_usage": True})
    endless = event({"padding": "x" * 80 * 2**20})
    call.stream(body := endless + delta("stop", content="Hi") + usage(31, 9) + DONE)
    assert (await client.whole()).body == body
    has(await rig.record(), outcome="completed", cause=None, input_tokens=31, output_tokens=9)
    assert (await rig.scrape())("incidents_total", kind="skipped_event") == 1


@pytest.mark.parametrize("ending", ["completed", "client left", "upstream broke"])
async def test_a_request_is_freed_without_the_collector(rig, ending):
    """Freeing a minute's cycles at once stalls every stream for a tenth of a second."""
    await rig.start(admission={"max_concurrency": 2})
    gc.collect()
    gc.set_debug(gc.DEBUG_SAVEALL)
    try:
        for _ in range(3):
            client, call = await rig.open_stream()
            await rig.after(1, call, client, delta(content="a"))
            await rig.after(1, call, client, delta(content="b"))
            if ending == "completed":
                call.finish(delta("stop"))
            else:
                (client if ending == "client left" else call.end).close()
            await rig.record(client)
        gc.collect()
        kinds = {type(item).__name__ for item in gc.garbage}
    finally:
        gc.set_debug(0)
        gc.garbage.clear()
    ours = {"Exchange", "Timeline", "Reply", "Relay", "Meter", "_ResponseParser"}
    ours |= {"ClientConnection", "ClientRequest", "Watchdog"}
    assert kinds & ours == set()


async def test_the_spare_file_is_taken_back_before_another_connection_is_accepted(rig):
    await rig.start()
    listener = rig.sidecar._proxy.listener
    # As a shortage leaves it. Without one, connections would hang in the next shortage.
    listener._spare = listener._spare.close()
    await rig.call(1)
    assert listener._spare.fileno() > 0
