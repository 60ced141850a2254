import json

import pytest

from sidecar.observers import Reading, Sample
from tests.recordings import CAPTURES
from tests.rig import has
from tests.wire import ANSWER, DONE, JSON, chat_body, delta, event

STOP = delta("stop") + DONE


def prompt(tokens, letter):
    return {"messages": [{"role": "user", "content": letter * 4 * tokens}]}


async def alone(rig, tokens, seconds, letter):
    """A stream with the engine to itself, as far as the sidecar can see."""
    client, call = await rig.open_stream(**prompt(tokens, letter))
    await rig.after(seconds, call, client, delta(content="a"))
    call.finish(STOP)
    return await rig.record(client)


async def warm_up(rig):
    """Teaches it that prefill takes a millisecond for each token."""
    for tokens, letter in ((100, "a"), (2000, "b")):
        await alone(rig, tokens, tokens / 1000, letter)


def gauges(rig, waiting, running):
    values = {"engine_waiting_requests": waiting, "engine_running_requests": running}
    samples = [Sample(name, {"upstream": "engine"}, value) for name, value in values.items()]
    rig.sidecar.observers.probed(Reading("engine", True, 0, samples, 10, "engine"))


async def replay(rig, name):
    capture = json.loads((CAPTURES / f"{name}.json").read_text())
    client = await rig.send("POST", capture["request"]["path"], capture["request"]["body"])
    call, response, began = await rig.upstream.next(), capture["response"], rig.clock.now()
    call.start(200, [h for h in response["headers"] if h[0].lower() == "content-type"])
    for at_ms, text in response["chunks"]:
        await rig.after(began + at_ms / 1000 - rig.clock.now(), call, client, text.encode())
    call.finish()
    return await rig.record()


async def test_llama_cpps_recorded_queue_is_recovered(rig):
    record = await replay(await rig.start(), "llama.cpp/chat_stream_queued")
    assert record["engine_wait_source"] == "reported"
    assert [record["engine_wait_s"], record["first_token_s"]] == pytest.approx(
        [2.69, 2.78], abs=0.01
    )


async def test_ollamas_model_load_is_part_of_the_wait(rig):
    record = await replay(await rig.start(), "ollama/api_chat_stream_cold")
    assert record["engine_wait_source"] == "reported"
    assert 0.5 < record["load_s"] <= record["engine_wait_s"] < record["first_token_s"]


@pytest.mark.parametrize(
    ("path", "request_body", "headers", "body"),
    [
        ("/v1/chat/completions", chat_body(), [], ANSWER | {"metrics": {"queue_time_ms": 7000}}),
        ("/generate", {"inputs": "a"}, [("x-queue-time", 7000)], {"generated_text": "b"}),
        (
            "/generate",
            {"text": "a"},
            [],
            {"text": "b", "meta_info": {"finish_reason": {"type": "stop"}, "queue_time": 7}},
        ),
    ],
    ids=["vllm", "tgi", "sglang"],
)
async def test_a_reported_wait_is_used_and_judged(rig, path, request_body, headers, body):
    await rig.start()
    await rig.send("POST", path, request_body)
    call = await rig.upstream.next()
    rig.clock.advance(9)
    call.respond(body, 200, [*JSON, *headers])
    record = await rig.record()
    has(record, engine_wait_s=7, wait_s=7, engine_wait_source="reported")
    assert record["verdicts"]["wait"] == "missed"


async def test_a_report_cannot_exceed_the_time_without_output(rig):
    await rig.start()
    client, call = await rig.open_stream()
    await rig.after(1, call, client, delta("stop", content="a"))
    call.finish(event({"choices": [], "metrics": {"queue_time_ms": 9000}}), DONE)
    has(await rig.record(), engine_wait_s=1)


async def test_learned_prefill_is_taken_off_the_first_token(rig):
    await rig.start()
    has(await alone(rig, 100, 0.1, "z"), engine_wait_source="upper_bound", engine_wait_s=0.1)
    await warm_up(rig)
    has(await alone(rig, 1000, 1, "c"), engine_wait_source="estimated", engine_wait_s=0)
    assert (await alone(rig, 1000, 8, "d"))["engine_wait_s"] == pytest.approx(7, abs=0.05)


async def test_a_slow_prefill_is_a_wait_only_with_somebody_to_wait_for(rig):
    await rig.start()
    await warm_up(rig)
    other, call = await rig.open_stream(**prompt(100, "c"))
    await rig.after(0.1, call, other, delta(content="a"))
    client, queued = await rig.open_stream(**prompt(1000, "d"))
    rig.clock.advance(0.9)
    call.finish(STOP)
    await rig.record(other)
    await rig.after(1, queued, client, delta(content="a"))
    queued.finish(STOP)
    has(await rig.record(client), engine_wait_s=0.9)
    has(await alone(rig, 300, 0.58, "e"), engine_wait_source="estimated", engine_wait_s=0)


async def test_a_long_prefill_is_not_a_missed_wait(rig):
    await rig.start()
    await warm_up(rig)
    assert (await alone(rig, 8000, 8, "c"))["verdicts"]["wait"] == "met"


async def test_a_sustained_overload_does_not_become_normal(rig):
    await rig.start()
    await warm_up(rig)
    for n in range(60):
        record = await alone(rig, 1000, 21, chr(0x30 + n))
    assert record["engine_wait_s"] == pytest.approx(20, abs=0.05)


async def test_non_streaming_calls_with_no_evidence_have_an_unknown_wait(rig):
    await rig.start()
    has(await rig.call(50), engine_wait_source="unknown", wait_s=None)
    assert (await rig.scrape())("wait_seconds_count") == 0


async def test_a_non_streaming_call_borrows_the_wait_of_a_stream_beside_it(rig):
    await rig.start()
    await warm_up(rig)
    whole, whole_call = await rig.chat()
    await alone(rig, 100, 12.1, "c")
    rig.clock.advance(5)
    whole_call.respond()
    record = await rig.record(await whole.whole())
    assert (record["engine_wait_source"], round(record["engine_wait_s"])) == ("estimated", 12)


async def test_a_stream_of_another_model_does_not_hide_a_cold_load(rig):
    await rig.start()
    await warm_up(rig)
    whole, whole_call = await rig.chat(model="cold")
    has(await alone(rig, 100, 0.1, "c"), engine_wait_source="estimated", engine_wait_s=0)
    rig.clock.advance(7)
    whole_call.respond()
    has(await rig.record(await whole.whole()), engine_wait_source="unknown", wait_s=None)


async def test_a_stream_that_has_ended_does_not_vouch_that_its_model_is_still_loaded(rig):
    await rig.start()
    await warm_up(rig)
    has(await alone(rig, 100, 0.1, "c"), engine_wait_source="estimated", engine_wait_s=0)
    rig.clock.advance(1)
    has(await rig.call(7), engine_wait_source="unknown", wait_s=None)


async def test_an_overload_of_non_streaming_calls_does_not_read_as_zero_wait(rig):
    await rig.start()
    calls = [await rig.chat() for _ in range(6)]
    for done in range(0, 6, 2):  # Two slots, and ten seconds each.
        gauges(rig, waiting=4 - done, running=2)
        rig.clock.advance(10)
        for client, call in calls[done : done + 2]:
            call.respond()
            await rig.record(await client.whole())
    records = sorted(await rig.records(), key=lambda record: record["ended_s"])
    assert [record["wait_s"] for record in records] == [0, 0, 10, 10, 20, 20]
    assert (await rig.verdicts())["wait missed"] == 4
