import json
import random

import pytest

from tests.engine_wait.batching import Job, observe, serve
from tests.ledger.readings import gauges, loaded_models, start
from tests.recordings import CAPTURES
from tests.rig import has
from tests.wire import ANSWER, DONE, JSON, chat_body, delta, event

STOP = delta("stop") + DONE


def prompt(tokens, letter):
    return {"messages": [{"role": "user", "content": letter * 4 * tokens}]}


async def alone(rig, tokens, seconds, letter, report=b""):
    """A stream with the engine to itself, as far as the sidecar can see."""
    client, call = await rig.open_stream(**prompt(tokens, letter))
    await rig.after(seconds, call, client, delta(content="a"))
    call.finish(delta("stop"), *filter(None, [report]), DONE)
    return await rig.record(client)


async def warm_up(rig):
    """Teaches it that prefill takes a millisecond for each token."""
    for tokens, letter in ((100, "a"), (2000, "b")):
        await alone(rig, tokens, tokens / 1000, letter)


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
    await start(rig)
    await rig.send("POST", path, request_body)
    call = await rig.upstream.next()
    rig.clock.advance(9)
    call.respond(body, 200, [*JSON, *headers])
    record = await rig.record()
    has(record, engine_wait_s=7, wait_s=7, engine_wait_source="reported")
    assert record["verdicts"]["wait"] == "missed"


async def test_a_report_cannot_exceed_the_time_without_output(rig):
    await start(rig)
    client, call = await rig.open_stream()
    await rig.after(1, call, client, delta("stop", content="a"))
    call.finish(event({"choices": [], "metrics": {"queue_time_ms": 9000}}), DONE)
    has(await rig.record(), engine_wait_s=1)


async def test_learned_prefill_is_taken_off_the_first_token(rig):
    await start(rig)
    has(await alone(rig, 100, 9, "z"), engine_wait_source="upper_bound", engine_wait_s=9)
    await warm_up(rig)
    has(await alone(rig, 1000, 1, "c"), engine_wait_source="estimated", engine_wait_s=0)
    gauges(rig, waiting=3, running=2)
    assert (await alone(rig, 1000, 8, "d"))["engine_wait_s"] == pytest.approx(7, abs=0.05)


async def test_a_slow_prefill_is_a_wait_only_with_somebody_to_wait_for(rig):
    await start(rig)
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
    await start(rig)
    await warm_up(rig)
    assert (await alone(rig, 8000, 8, "c"))["verdicts"]["wait"] == "met"


async def test_a_sustained_overload_does_not_become_normal(rig):
    await start(rig)
    await warm_up(rig)
    for n in range(60):
        gauges(rig, waiting=3, running=2)
        record = await alone(rig, 1000, 21, chr(0x30 + n))
    assert record["engine_wait_s"] == pytest.approx(20, abs=0.05)


async def test_prompts_that_are_alone_do_not_wait_whatever_was_learned_from_cached_ones(rig):
    await start(rig)
    for letter in "abc":
        await alone(rig, 764, 0.15, letter)
    for letter, seconds in zip("def", (4.6, 6.4, 3.4), strict=True):
        record = await alone(rig, 764, seconds, letter)
        has(record, wait_s=0)
        assert record["verdicts"]["on_time"] == "met"


@pytest.mark.parametrize("cached_is_reported", [False, True])
async def test_one_cache_hit_on_a_long_prompt_does_not_spoil_later_ones(rig, cached_is_reported):
    await start(rig)

    def counts(tokens, cached=0):
        details = {"prompt_tokens_details": {"cached_tokens": cached}} if cached_is_reported else {}
        usage = {"prompt_tokens": tokens, "completion_tokens": 1, **details}
        return event({"choices": [], "usage": usage})

    for n, tokens in enumerate((100, 500, 2000, 8000, 20_000) * 4):
        await alone(rig, tokens, tokens / 10_000, chr(0x30 + n), counts(tokens))
    await alone(rig, 90_000, 0.15, "w", counts(90_000, 89_900))
    for letter in "xyz":
        record = await alone(rig, 70_000, 7, letter, counts(70_000))
        has(record, wait_s=0)
        assert set(record["verdicts"].values()) == {"met"}


@pytest.mark.parametrize("hits", [1, 3])
async def test_a_length_that_was_only_ever_cached_is_not_late_when_it_is_read(rig, hits):
    await start(rig)
    for n in range(20 + hits):
        await alone(rig, 100 if n < 20 else 70_000, 0.15, chr(0x30 + n))
    assert [(await alone(rig, 70_000, 7, letter))["wait_s"] for letter in "xyz"] == [0, 0, 0]


async def test_the_estimate_recovers_from_bad_samples_within_three_requests(rig):
    await start(rig)
    for n in range(20):
        await alone(rig, 2000, 0.1, chr(0x30 + n))
    waits = [(await alone(rig, 2000, 4, letter))["wait_s"] for letter in "vwxyz"]
    assert waits[0] > 3
    assert waits[3:] == [0, 0]


async def test_a_slot_that_is_handed_on_before_its_response_closes_was_waited_for(rig):
    await start(rig)
    first_client, first = await rig.open_stream(**prompt(500, "a"))
    await rig.after(0.02, first, first_client, delta(content="a"))
    client, second = await rig.open_stream(**prompt(500, "b"))
    await rig.after(7, first, first_client, STOP)
    await rig.after(0.02, second, client, delta(content="a"))
    rig.clock.advance(0.5)
    first.finish()
    await rig.record(first_client)
    second.finish(STOP)
    record = await rig.record(client)
    has(record, wait_s=7)
    assert record["verdicts"]["wait"] == "missed"


async def test_the_first_long_prompt_ever_seen_is_not_a_wait(rig):
    await start(rig)
    record = await alone(rig, 100_000, 9.9, "a")
    has(record, wait_s=0)
    assert set(record["verdicts"].values()) == {"met"}


async def test_the_prefill_of_an_image_is_not_a_wait_and_teaches_nothing_about_text(rig):
    await start(rig)
    for n in range(20):
        await alone(rig, 10, 0.05, chr(0x30 + n))
    image = {"type": "image_url", "image_url": {"url": "data:image/png;base64,AAAA"}}
    for _ in range(3):
        client, call = await rig.open_stream(messages=[{"role": "user", "content": [image]}])
        await rig.after(6, call, client, delta(content="a"))
        call.finish(STOP)
        record = await rig.record(client)
        assert (record["wait_s"], record["verdicts"]["on_time"]) == (0, "met")
    has(await alone(rig, 10, 6.05, "z"), wait_s=6)


async def test_a_lone_stream_with_two_choices_does_not_wait(rig):
    await start(rig)
    await alone(rig, 10, 0.1, "a")
    client, call = await rig.open_stream(n=2, **prompt(10, "b"))
    await rig.after(0.6, call, client, delta(content="a"))
    call.finish(STOP)
    has(await rig.record(client), engine_wait_s=0)


async def test_a_long_prompt_that_the_gauges_show_running_is_not_overdue(rig):
    await start(rig)
    for n in range(20):
        await alone(rig, 2000, 0.1, chr(0x30 + n))
    client, call = await rig.open_stream(**prompt(2000, "z"))
    rig.clock.advance(1)
    gauges(rig, waiting=0, running=1)
    await rig.after(7, call, client, delta(content="a"))
    call.finish(STOP)
    record = await rig.record(client)
    assert (record["wait_s"], record["verdicts"]["wait"]) == (0, "met")


@pytest.mark.parametrize(
    ("engine", "fields"), [(None, {"include_reasoning": False}), ("vllm", {}), ("sglang", {})]
)
async def test_hidden_reasoning_after_the_role_frame_is_not_waiting(rig, engine, fields):
    await start(rig, classes={"interactive": {"targets": {"wait": "500ms"}}})
    gauges(rig, 0, 0, engine=engine)
    for letter in "abcde":
        await alone(rig, 2, 0.05, letter)
    client, call = await rig.open_stream(**fields)
    await rig.after(0.05, call, client, delta(role="assistant"))
    rig.clock.advance(3)
    assert (await rig.scrape())("oldest_wait_seconds") == 0
    await rig.after(0.15, call, client, delta(content="a"))
    call.finish(STOP)
    record = await rig.record(client)
    assert (record["wait_s"], record["verdicts"]["wait"]) == (0, "met")


async def test_a_role_frame_from_another_server_does_not_end_the_wait(rig):
    await start(rig)
    await alone(rig, 2, 0.05, "a")
    client, call = await rig.open_stream()
    await rig.after(0.01, call, client, delta(role="assistant"))
    await rig.after(8.04, call, client, delta(content="a"))
    call.finish(STOP)
    has(await rig.record(client), wait_s=8)


async def test_hidden_reasoning_with_no_role_frame_is_never_a_missed_wait(rig):
    await start(rig)
    await alone(rig, 2, 0.05, "a")
    client, call = await rig.open_stream(include_reasoning=False)
    await rig.after(8, call, client, delta(content="a"))
    call.finish(STOP)
    record = await rig.record(client)
    assert (record["engine_wait_source"], record["verdicts"]["wait"]) == (
        "upper_bound",
        "unmeasured",
    )


async def test_a_model_that_was_seen_to_hide_its_reasoning_misses_no_more_waits(rig):
    await start(rig)
    usage = {"completion_tokens": 400, "completion_tokens_details": {"reasoning_tokens": 399}}
    report = event({"choices": [], "usage": usage | {"prompt_tokens": 2}})
    await alone(rig, 2, 0.5, "a", report)
    assert (await alone(rig, 2, 8, "b", report))["verdicts"]["wait"] == "unmeasured"


async def test_a_model_load_is_a_wait_and_is_not_learned_as_prefill(rig):
    await start(rig)
    await warm_up(rig)
    for letter in "xyz":
        loaded_models(rig, "other")
        has(await alone(rig, 2000, 9, letter), wait_s=7)


def reporting(prefill):
    return event({"choices": [], "timings": {"prompt_ms": prefill * 1000, "predicted_ms": 0}})


async def test_a_report_of_a_wait_that_was_not_seen_is_judged(rig):
    await start(rig)
    record = await alone(rig, 2000, 8, "a", reporting(prefill=1))
    assert (record["wait_s"], record["verdicts"]["wait"]) == (7, "missed")


async def test_a_prefill_a_little_longer_than_predicted_causes_no_miss(rig):
    await start(rig)
    await warm_up(rig)
    await rig.open_stream()
    client, call = await rig.open_stream(**prompt(400, "c"))
    await rig.after(5.53, call, client, delta(content="a"))
    call.finish(delta("stop"), reporting(prefill=0.57), DONE)
    record = await rig.record(client)
    has(record, wait_s=4.96, engine_wait_source="reported")
    assert record["verdicts"]["wait"] == "met"


def streams(*times):
    """Sent together. Each is given as the times of its first token and of its end."""
    jobs = [Job(0, 10, 16, True, first_token=first, ended=end) for first, end in times]
    observe(jobs)
    return [job.record for job in jobs]


def test_a_prefill_that_is_under_way_at_the_target_is_no_miss_before_any_is_learned():
    last = streams((0.62, 4.38), (1.13, 4.83), (4.84, 8.69), (5.34, 9.18))[-1]
    assert (last.wait_s, last.verdicts["wait"]) == (pytest.approx(4.83, abs=0.02), "met")


@pytest.mark.parametrize(
    ("second_round", "second_end"),
    [(((2.95, 5.1), (2.95, 5.1)), 2.79), (((3.0, 5.1), (3.3, 5.4)), 3.0)],
    ids=["together", "in turn"],
)
def test_streams_with_a_quicker_prefill_each_begin_when_a_slot_is_freed(second_round, second_end):
    records = streams((0.6, 2.7), (0.6, second_end), *second_round)
    assert [record.wait_s for record in records[2:]] == pytest.approx([2.7, second_end])


@pytest.mark.parametrize("has_gauges", [True, False])
@pytest.mark.parametrize("slots", [2, 4])
@pytest.mark.parametrize("warm_up", [0, 0.6, 1.5])
def test_a_slow_first_prefill_does_not_shorten_the_waits_of_later_bursts(
    warm_up, slots, has_gauges
):
    choose, burst = random.Random(0), 4 * slots
    jobs = [Job(0, 40, 24, True) for _ in range(burst)]
    for sent in (100, 200, 300):
        jobs += [
            Job(sent, choose.randint(40, 115), choose.randint(12, 36), True) for _ in range(burst)
        ]
    gauges = serve(jobs, slots, step=0.1, prefill_rate=250, warm_up=warm_up)
    observe(jobs, gauges if has_gauges else None)
    queued = [job for job in jobs[burst:] if job.wait > 2]
    assert len(queued) >= 8 * slots
    waits = [job.record.wait_s for job in queued]
    assert waits == pytest.approx([job.wait for job in queued], rel=0.1)


async def test_the_wait_of_a_user_who_was_never_served_has_no_figure(rig):
    await start(rig)
    client, _call = await rig.open_stream()
    rig.clock.advance(1)
    client.close()
    has(await rig.record(), wait_s=1)
    rig.clock.advance(10)
    assert (await rig.verdicts())["wait missed"] == 1
    record = await rig.record()
    has(record, wait_s=None, engine_wait_s=1)
    assert record["verdicts"]["wait"] == "missed"


async def test_a_miss_never_stands_beside_a_wait_that_is_within_target(rig):
    await start(rig)
    record = await alone(rig, 2, 8, "a", reporting(prefill=8))
    has(record, wait_s=8, engine_wait_source="upper_bound")
    assert record["verdicts"]["wait"] == "missed"
