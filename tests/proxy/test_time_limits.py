import asyncio

import pytest

from sidecar.proxy.upstream import Pool
from tests.rig import has
from tests.wire import CHAT, DONE, BrokenResponseError, chat_body, delta, until


async def test_a_cold_load_and_a_long_answer_finish_on_defaults(rig):
    await rig.start()
    client, call = await rig.chat(stream=True)
    rig.clock.advance(20 * 60)
    call.start()
    for _ in range(400):
        await rig.after(1, call, client, delta(content="a"))
    call.finish(DONE)
    has(
        await rig.record(await client.whole()),
        outcome="completed",
        first_token_s=1201,
        final_s=1600,
    )


async def test_no_stream_limit_applies_to_a_reply_that_is_not_streamed_or_not_measured(rig):
    await rig.start(timeouts={"first_token": "1s", "silence": "1s"})
    client, call = await rig.chat()
    other = await rig.send("POST", "/api/pull", b"{}")
    other_call = await rig.upstream.next()
    rig.clock.advance(7200)
    call.respond(), other_call.respond()
    assert ((await client.whole()).status, (await other.whole()).status) == (200, 200)


@pytest.mark.parametrize(("stream", "key"), [(True, "first_token"), (False, "non_streaming")])
async def test_a_limit_before_the_response_gives_a_504_that_names_it(rig, stream, key):
    await rig.start(timeouts={key: "90s", "silence": "2s"})
    client, call = await rig.chat(stream=stream)
    rig.clock.advance(90)
    assert (await client.whole()).status == 504
    assert f"within 90s (timeouts.{key})" in client.json()["error"]["message"]
    await until(call.closed.is_set)
    has(await rig.record(), outcome="timeout", cause=f"{key}_timeout", ended_s=90)


async def test_role_frames_and_pings_do_not_satisfy_the_first_token_limit(rig):
    await rig.start(timeouts={"first_token": "3s", "silence": "1s"})
    client, call = await rig.open_stream()
    await rig.after(1, call, client, delta(role="assistant", content=""))
    await rig.after(1.5, call, client, b": ping\n\n")
    rig.clock.advance(0.5)
    with pytest.raises(BrokenResponseError):
        await client.whole()
    has(await rig.record(), cause="first_token_timeout", ended_s=3, first_token_s=None, wait_s=3)


async def test_silence_ends_a_stream_at_its_limit_whatever_pings_come(rig):
    await rig.start(timeouts={"silence": "2s"})
    client, call = await rig.open_stream()
    await rig.after(30.3, call, client, delta(content="a"))
    await rig.after(1.9, call, client, delta(content="b"))
    await rig.after(1.9, call, client, b": ping\n\n")
    rig.clock.advance(0.1)
    with pytest.raises(BrokenResponseError):
        await client.whole()
    await until(call.closed.is_set)
    has(await rig.record(), outcome="timeout", cause="silence_timeout", ended_s=34.2, silence_s=2)


async def test_a_stream_that_cannot_be_read_is_kept_alive_by_its_bytes(rig):
    await rig.start(timeouts={"first_token": "2s", "silence": "2s"})
    client, call = await rig.chat(stream=True)
    call.start(200, [("Content-Type", "text/event-stream"), ("Content-Encoding", "novel")])
    for _ in range(5):
        await rig.after(1.5, call, client, b"bytes")
    call.finish()
    await client.whole()
    has(
        await rig.record(), outcome="completed", cause="unreadable", first_token_s=None, final_s=7.5
    )


async def test_the_connect_limit_gives_a_502(rig, monkeypatch):
    monkeypatch.setattr(Pool, "connect", lambda pool: asyncio.Future())
    await rig.start()
    client = await rig.send("POST", CHAT, chat_body())
    await until(lambda: rig.sidecar.tracker.in_flight)
    rig.clock.advance(10)
    assert (await client.whole()).status == 502
    assert "within 10s (timeouts.connect)" in client.json()["error"]["message"]
    has(await rig.record(), outcome="upstream_error", cause="connect_timeout")


async def test_an_upload_that_stalls_gives_a_408(rig):
    await rig.start()
    client = await rig.send("POST", CHAT, headers={"Content-Length": 9, "Expect": "100-continue"})
    await client.head()
    rig.clock.advance(300)
    assert (await client.whole()).status == 408
    has(await rig.record(), outcome="timeout", cause="client_stall", upload_s=300, queue_s=0)
