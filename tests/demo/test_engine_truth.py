"""The true times, through real sockets on a fake clock."""

import asyncio
import time

import openai
import pytest

from sidecar.demo.engine import EngineFaults
from tests.fake_clock import FakeClock

# A request prefills for 2 s, then takes 4 s more for three reasoning and two answer tokens.
TIMED = {
    "slots": 1,
    "prefill_base_s": 2,
    "step_s": 1,
    "reasoning": "reasoning",
    "reasoning_tokens": 3,
    "answer_tokens": 2,
    "request_metrics": True,
}


async def test_a_queued_stream_has_every_stamp(serve):
    clock = FakeClock(100)
    served = await serve(clock, **TIMED)
    ahead = await served.chat("ahead", stream=True)
    clock.advance(1)
    stream = await served.chat(stream=True, stream_options={"include_usage": True})
    assert served.engine.truth["r"].started_at is None
    clock.advance(20)
    first, *_, last = [chunk async for chunk in stream]
    assert first.choices[0].delta.role == "assistant"
    await ahead.close()

    assert await (await served.http.get("/simulated/requests/r")).json() == pytest.approx(
        {
            "id": "r",
            "route": "/v1/chat/completions",
            "stream": True,
            "received_at": 101,
            "started_at": 106,
            "first_token_at": 108,
            "first_usable_at": 111,
            "last_output_at": 112,
            "ended_at": 112,
            "queue_s": 5,
            "prefill_s": 2,
            "input_tokens": 3,
            "cached_tokens": 0,
            "output_tokens": 5,
            "reasoning_tokens": 3,
            "preemptions": 0,
            "status": 200,
            "finish_reason": "stop",
            "ending": "completed",
        }
    )
    assert last.metrics == pytest.approx(
        {
            "queue_time_ms": 5000,
            "time_to_first_token_ms": 2000,
            "time_to_first_content_token_ms": 5000,
            "generation_time_ms": 4000,
            "mean_itl_ms": 1000,
            "tokens_per_second": 5 / 6,
        }
    )


async def test_a_whole_reply_is_stamped_when_its_body_is_written(serve):
    clock = FakeClock()
    served = await serve(clock, **TIMED)
    call = asyncio.ensure_future(served.chat())
    await served.until(lambda: served.engine.running)
    clock.advance(7)
    assert (await call).metrics["generation_time_ms"] == pytest.approx(4000)
    truth = served.engine.truth["r"]
    assert (truth.first_token_at, truth.first_usable_at, truth.last_output_at) == (None, 7, 7)


async def test_real_stamps_are_on_the_monotonic_clock(serve):
    served = await serve()
    before = time.monotonic()
    await served.chunks()
    truth = served.engine.truth["r"]
    stamps = [before, truth.received_at, truth.first_token_at, truth.ended_at, time.monotonic()]
    assert stamps == sorted(stamps)


@pytest.mark.parametrize(("after_s", "tokens"), [(1, 0), (3.5, 2)])
async def test_work_stops_when_a_streaming_client_leaves(serve, after_s, tokens):
    clock = FakeClock()
    served = await serve(clock, **TIMED)
    stream = await served.chat(stream=True)
    clock.advance(after_s)
    await stream.close()
    await served.until(lambda: not served.engine.running)
    clock.advance(20)
    truth = served.engine.truth["r"]
    assert (truth.ending, truth.ended_at, truth.output_tokens) == ("client_left", after_s, tokens)


async def test_a_client_that_leaves_the_queue_is_never_started(serve):
    served = await serve(faults=EngineFaults(freeze_rate=1), slots=1)
    ahead = await served.chat("ahead", stream=True)
    call = asyncio.ensure_future(served.chat())
    await served.until(lambda: served.engine.waiting)
    call.cancel()
    await served.until(lambda: not served.engine.waiting)
    await ahead.close()
    truth = served.engine.truth["r"]
    assert (truth.ending, truth.started_at, truth.status) == ("client_left", None, None)


async def test_stopping_cuts_running_and_queued_streams(serve):
    served = await serve(faults=EngineFaults(freeze_rate=1), slots=1)
    streams = [await served.chat(name, stream=True) for name in "ab"]
    await served.engine.stop()
    for stream in streams:
        with pytest.raises(openai.APIConnectionError):
            _ = [chunk async for chunk in stream]
    assert [truth.ending for truth in served.engine.truth] == ["stopped", "stopped"]
    assert served.engine.truth["b"].started_at is None


async def test_a_request_without_an_id_is_given_one(serve):
    served = await serve()
    response = await served.http.post("/v1/embeddings", json={"input": "hi"})
    assert served.engine.truth[response.headers["X-Request-Id"]].route == "/v1/embeddings"


async def test_the_history_is_bounded_and_a_reused_id_finds_the_later_request(serve):
    served = await serve(history=2)
    for tokens, name in enumerate(["gone", "twice", "twice", "last"], start=1):
        await served.chat(name, max_tokens=tokens)
    listed = await (await served.http.get("/simulated/requests")).json()
    assert [truth["id"] for truth in listed["requests"]] == ["last", "twice"]
    assert served.engine.truth["twice"].output_tokens == 3
    assert (await served.http.get("/simulated/requests/gone")).status == 404
