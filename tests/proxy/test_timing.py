"""The timestamps, through real sockets, on a clock that the test moves."""

import pytest

from tests.rig import has
from tests.wire import CHAT, DONE, delta, usage

TOOL_CALL = [{"index": 0, "function": {"name": "f", "arguments": '{"a": '}}]


async def test_a_whole_stream(rig):
    await rig.start()
    client, call = await rig.open_stream(stream_options={"include_usage": True})
    await rig.after(0.02, call, client, delta(role="assistant", content=""))
    await rig.after(0.08, call, client, b": comment\n\n")
    await rig.after(0.6, call, client, delta(content="\n"))
    await rig.after(0.1, call, client, delta(content="Hi"))
    await rig.after(0.5, call, client, delta(content=" there"))
    await rig.after(0.2, call, client, delta("stop") + usage(31, 7) + DONE)
    call.finish()
    has(
        await rig.record(await client.whole()),
        received_at="2023-11-14T22:13:20.000000Z",
        class_="interactive",
        model="m",
        route=CHAT,
        stream=True,
        upstream="engine",
        before_s=0,
        queue_s=0,
        first_token_s=0.7,
        first_usable_s=0.8,
        final_s=1.3,
        ended_s=1.5,
        tpot_s=0.1,
        silence_s=0.5,
        input_tokens=31,
        output_tokens=7,
        token_source="reported",
        status=200,
        finish_reason="stop",
        outcome="completed",
    )
    scrape = await rig.scrape()
    for name, count, total in (
        ("time_to_first_token", 1, 0.7),
        ("time_to_first_usable", 1, 0.8),
        ("time_to_final", 1, 1.3),
        ("time_per_output_token", 1, 0.1),
        ("output_gap", 2, 0.6),
    ):
        assert scrape(f"{name}_seconds_count", class_="interactive", model="m") == count
        assert scrape(f"{name}_seconds_sum") == pytest.approx(total)


async def test_a_stream_with_no_text_is_counted_with_no_first_token_sample(rig):
    await rig.start()
    client, call = await rig.chat(stream=True)
    call.stream(delta(role="assistant", content=""), delta("stop"), DONE)
    has(
        await rig.record(await client.whole()),
        outcome="unusable",
        cause="empty",
        first_token_s=None,
    )
    scrape = await rig.scrape()
    assert (scrape("requests_total"), scrape("time_to_first_token_seconds_count")) == (1, 0)


@pytest.mark.parametrize(
    ("first", "second"),
    [
        (delta(reasoning="Hm"), delta(content="Hi")),
        (delta(reasoning_content="Hm"), delta(content="Hi")),
        (delta(content="<think>Hm</thi"), delta(content="nk>\n\nHi")),
        (delta(content="Hm"), delta(content="</think>Hi")),
        (
            delta(tool_calls=TOOL_CALL),
            delta(tool_calls=[{"index": 0, "function": {"arguments": "1}"}}]),
        ),
    ],
    ids=["reasoning", "reasoning_content", "inline", "pre-opened", "tool call"],
)
async def test_first_token_and_first_usable_are_apart(rig, first, second):
    await rig.start()
    client, call = await rig.open_stream()
    await rig.after(0.2, call, client, first)
    await rig.after(2.8, call, client, second)
    call.finish(delta("stop"), DONE)
    has(await rig.record(await client.whole()), first_token_s=0.2, first_usable_s=3, final_s=3)


async def test_reasoning_alone_has_no_usable_sample(rig):
    await rig.start()
    client, call = await rig.open_stream()
    await rig.after(0.2, call, client, delta(reasoning="Hm"))
    call.finish(delta("length"), DONE)
    record = await rig.record(await client.whole())
    has(record, outcome="unusable", cause="reasoning_only", first_token_s=0.2, first_usable_s=None)
    assert (await rig.scrape())("time_to_first_usable_seconds_count") == 0


async def test_a_reply_that_is_not_streamed(rig):
    await rig.start()
    client, call = await rig.chat()
    rig.clock.advance(4)
    call.respond()
    has(
        await rig.record(await client.whole()),
        stream=False,
        first_token_s=None,
        tpot_s=None,
        silence_s=None,
        first_usable_s=4,
        final_s=4,
        engine_wait_source="unknown",
        wait_s=None,
    )


async def test_an_opaque_route_times_its_first_and_last_byte(rig):
    await rig.start(routes=[{"path": "/v2/models/*/generate_stream", "dialect": "opaque"}])
    client = await rig.send("POST", "/v2/models/secret/generate_stream", b"\x89PNG")
    call = await rig.upstream.next()
    call.start(200, [("Content-Type", "audio/wav")])
    await rig.after(2, call, client, b"RIFF")
    await rig.after(3, call, client, b"WAVE")
    rig.clock.advance(1)
    call.finish()
    has(
        await rig.record(await client.whole()),
        route="/v2/models/*/generate_stream",
        outcome="completed",
        first_token_s=2,
        first_usable_s=2,
        final_s=5,
        tpot_s=None,
        token_source="unknown",
    )


async def test_a_slow_upload_counts_from_its_first_byte_but_is_not_waiting(rig):
    await rig.start()
    body = b'{"stream": true}'
    client = await rig.send(
        "POST", CHAT, headers={"Content-Length": len(body), "Expect": "100-continue"}
    )
    await client.head()
    rig.clock.advance(7)
    client.write(body)
    call = await rig.upstream.next()
    rig.clock.advance(1)
    call.stream(delta("stop", content="Hi"))
    has(await rig.record(await client.whole()), upload_s=7, wait_s=0, first_token_s=8)


async def test_each_request_on_a_kept_connection_has_its_own_start(rig):
    await rig.start()
    client = await rig.connect()
    for _ in range(2):
        rig.clock.advance(60)
        client.request("POST", CHAT, {})
        call = await rig.upstream.next()
        rig.clock.advance(1)
        call.respond()
        has(await rig.record(await client.whole()), final_s=1)
