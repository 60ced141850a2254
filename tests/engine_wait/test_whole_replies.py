"""The wait of requests that do not stream, on engines that do not report it."""

import statistics

import pytest

from tests.engine_wait.batching import Job, bursts, observe, serve, steady
from tests.ledger.readings import gauges, loaded_models, no_answer, start
from tests.rig import has
from tests.wire import ANSWER, until

TIGHT = {"interactive": {"targets": {"wait": "750ms"}}}


def answer(tokens, **fields):
    return ANSWER | {"usage": {"prompt_tokens": 12, "completion_tokens": tokens}} | fields


async def finish(rig, sent, after, body):
    client, call = sent
    rig.clock.advance(after)
    call.respond(body)
    return await rig.record(await client.whole())


async def hold(rig, seconds, **reading):
    for _ in range(seconds // 2):
        rig.clock.advance(2)
        gauges(rig, **reading)


@pytest.mark.parametrize("order", [range(10), [3, 0, 9, 1, 7, 2, 8, 4, 6, 5]])
@pytest.mark.parametrize("tokens", [1, 20])
async def test_seven_of_ten_calls_to_one_slot_miss(rig, order, tokens):
    await start(rig, classes=TIGHT)
    calls = [await rig.chat() for _ in range(10)]
    records = [await finish(rig, calls[n], 0.3, answer(tokens)) for n in order]
    assert [r["wait_s"] for r in records] == pytest.approx([0.3 * n for n in range(10)])
    verdicts = await rig.verdicts()
    assert (verdicts["on_time missed"], verdicts["on_time met"]) == (7, 3)


@pytest.mark.parametrize(
    "earlier",
    [[(1, 20)], [(3, 20)], [(0.2, 1)], [(30, 20)], [(3, 20)] * 5],
    ids=["slow", "very slow", "one token", "held up", "five slow"],
)
async def test_a_slow_call_does_not_hide_the_queues_that_follow(rig, earlier):
    await start(rig, classes=TIGHT)
    for seconds, tokens in earlier:
        await finish(rig, await rig.chat(), seconds, answer(tokens))
    for _ in range(2):
        calls = [await rig.chat() for _ in range(10)]
        records = [await finish(rig, call, 0.3, answer(20)) for call in calls]
        assert [r["wait_s"] for r in records] == pytest.approx([0.3 * n for n in range(10)])


@pytest.mark.parametrize(
    ("loaded", "seconds"),
    [
        ([], [15.8, 2.2, 3.7, 3.3, 3, 3.3, 2.3, 3.4, 1.3, 1.5]),
        (["m"], [2, 1.4, 1.2, 1.3, 1.2, 0.8, 1.5, 0.8, 0.8, 1.4]),
        (["m"], [1.4, 0.8, 0.5, 0.7, 0.6, 0.8, 1, 0.9, 0.9, 1]),
    ],
    ids=["with a load", "uneven", "a slow start"],
)
async def test_a_burst_on_ollama_waits_in_turn_from_the_first(rig, loaded, seconds):
    """The times are real Ollama's, with one slot, on a busy machine."""
    await start(rig)
    loaded_models(rig, *loaded)
    calls = [await rig.chat() for _ in range(10)]
    order = [0, 7, 8, 5, 3, 6, 1, 2, 9, 4]
    waits = [
        (await finish(rig, calls[n], took, answer(25)))["wait_s"]
        for n, took in zip(order, seconds, strict=True)
    ]
    assert waits[1:] == pytest.approx([sum(seconds[:n]) for n in range(1, 10)], rel=0.11)


async def test_on_ollama_another_models_calls_are_not_a_queue(rig):
    await start(rig, classes=TIGHT)
    loaded_models(rig, "m", "small")
    await finish(rig, await rig.chat(), 4, answer(100))
    call = await rig.chat()
    for _ in range(4):
        has(await finish(rig, await rig.chat(model="small"), 1, answer(20)), wait_s=0)
    has(await finish(rig, call, 2, answer(100)), wait_s=0)


async def test_calls_that_took_far_too_long_for_their_tokens_were_held_up(rig):
    """As when Ollama's runner freezes, while Ollama itself answers the probe."""
    await start(rig)
    for _ in range(5):
        await finish(rig, await rig.chat(), 1, answer(20))
    calls = [await rig.chat() for _ in range(5)]
    rig.clock.advance(40)
    waits = [(await finish(rig, call, 1, answer(20)))["wait_s"] for call in calls]
    assert waits == pytest.approx([40, 41, 42, 43, 44])


@pytest.mark.parametrize("ollama", [False, True])
@pytest.mark.parametrize("longer_by", [0, 1, 40])
async def test_ten_long_replies_that_are_served_together_miss_nothing(rig, longer_by, ollama):
    await start(rig, classes=TIGHT)
    if ollama:
        loaded_models(rig, "m")
    await finish(rig, await rig.chat(), 0.2, answer(20))
    calls = [await rig.chat() for _ in range(10)]
    rig.clock.advance(8)
    for n, call in enumerate(calls):
        has(await finish(rig, call, longer_by * 0.02, answer(400 + n * longer_by)), wait_s=0)
    assert (await rig.verdicts())["on_time met"] == 11


async def test_each_wait_of_a_burst_goes_to_the_request_that_had_it(rig):
    """vLLM on two slots, which did not take the requests in the order that they were sent."""
    await start(rig)
    calls = [await rig.chat() for _ in range(8)]
    ends = dict(
        zip([0, 6, 1, 2, 3, 7, 4, 5], [3.5, 3.9, 7.4, 8, 12.4, 12.9, 16.2, 16.3], strict=True)
    )
    began, waits = rig.clock.now(), []
    for done, (n, end) in enumerate(ends.items()):
        if done % 2 == 0:
            rig.clock.advance(1)
            gauges(rig, waiting=6 - done, running=2, engine="vllm", tokens=done + 1)
        record = await finish(rig, calls[n], began + end - rig.clock.now(), answer(24))
        waits.append(record["wait_s"])
    assert waits == pytest.approx([0, 0, 3.5, 3.9, 7.4, 8, 12.4, 12.9])


async def test_an_overload_does_not_read_as_zero_wait(rig):
    await start(rig)
    calls = [await rig.chat() for _ in range(6)]
    waits = []
    for done in range(0, 6, 2):  # Two slots, and ten seconds each.
        gauges(rig, waiting=4 - done, running=2)
        rig.clock.advance(10)
        waits += [(await finish(rig, call, 0, ANSWER))["wait_s"] for call in calls[done : done + 2]]
    assert waits == [0, 0, 10, 10, 20, 20]
    assert (await rig.verdicts())["wait missed"] == 4


async def test_a_long_reply_that_was_alone_did_not_wait(rig):
    await start(rig)
    record = await finish(rig, await rig.chat(), 50, answer(1000))
    assert (record["wait_s"], record["verdicts"]["on_time"]) == (0, "met")


@pytest.mark.parametrize(("seconds", "verdict"), [(4, "met"), (50, "unmeasured")])
async def test_an_unknown_wait_is_on_time_only_if_the_whole_call_was(rig, seconds, verdict):
    await start(rig)
    record = await rig.call(seconds)
    has(record, engine_wait_source="unknown", wait_s=None)
    assert (record["verdicts"]["wait"], record["verdicts"]["on_time"]) == (verdict, verdict)
    assert (await rig.scrape())("wait_seconds_count") == 0


async def test_calls_that_were_all_held_up_do_not_vouch_for_each_other(rig):
    await start(rig)
    calls = [await rig.chat() for _ in range(3)]
    rig.clock.advance(133)
    for call in calls:
        assert (await finish(rig, call, 0.1, answer(8)))["verdicts"]["on_time"] != "met"


async def test_a_model_load_is_a_wait_once_the_models_pace_is_known(rig):
    await start(rig)
    loaded_models(rig)
    has(await finish(rig, await rig.chat(), 9, answer(100)), wait_s=None)
    has(await finish(rig, await rig.chat(), 2, answer(100)), wait_s=0)
    loaded_models(rig, "other")
    has(await finish(rig, await rig.chat(), 9, answer(100)), wait_s=7)


@pytest.mark.parametrize("running", [0, 2], ids=["while idle", "while busy"])
@pytest.mark.parametrize("reports", [False, True])
async def test_calls_to_a_frozen_engine_are_overdue_and_then_late(rig, caplog, running, reports):
    await start(rig)
    stale = {"waiting": 0, "running": running, "engine": "vllm", "tokens": 500}
    gauges(rig, **stale)
    calls = [await rig.chat() for _ in range(3)]
    await hold(rig, 8, **stale)
    scrape = await rig.scrape()
    assert (scrape("overdue_requests", objective="wait"), scrape("oldest_wait_seconds")) == (3, 8)
    await hold(rig, 124, **stale)
    assert await rig.verdicts() == {"wait missed": 3, "on_time missed": 3}
    assert caplog.text.count("producing nothing") == 1
    times = {"queue_time_ms": 1, "time_to_first_token_ms": 200, "generation_time_ms": 800}
    rig.clock.advance(2)
    for call in calls:
        record = await finish(rig, call, 0, answer(8, metrics=times if reports else None))
        assert record["wait_s"] == pytest.approx(133, abs=1)


@pytest.mark.parametrize(("running", "wait"), [(0, 22), (1, 20)])
async def test_tokens_of_an_earlier_reply_are_no_sign_of_work_on_a_later_one(rig, running, wait):
    await start(rig)
    gauges(rig, waiting=0, running=0, engine="vllm", tokens=0)
    await finish(rig, await rig.chat(), 0.1, answer(8))
    call = await rig.chat()
    await hold(rig, 22, waiting=0, running=running, tokens=8)
    has(await finish(rig, call, 0.1, answer(8)), wait_s=wait)


@pytest.mark.parametrize(
    ("engine", "tokens_a_reading"), [("vllm", 40), ("sglang", 40), ("llamacpp", 0), ("tgi", 0)]
)
async def test_a_long_reply_is_not_a_frozen_engine(rig, caplog, engine, tokens_a_reading):
    await start(rig)
    call = await rig.chat()
    for n in range(60):
        await hold(rig, 2, waiting=0, running=1, engine=engine, tokens=n * tokens_a_reading)
    record = await finish(rig, call, 0, answer(2400))
    assert (record["wait_s"], record["verdicts"]["on_time"]) == (0, "met")
    assert "producing nothing" not in caplog.text


@pytest.mark.parametrize(("probe_takes", "overdue"), [(2, 1), (0.01, 0)], ids=["hangs", "fails"])
async def test_any_engine_that_stops_answering_its_probe_is_frozen(rig, probe_takes, overdue):
    await start(rig)
    loaded_models(rig, "m")
    await rig.chat()
    for _ in range(4):
        rig.clock.advance(2)
        no_answer(rig, after=probe_takes)
    assert (await rig.scrape())("overdue_requests", objective="wait") == overdue


async def test_calls_in_the_engines_queue_are_overdue_while_they_wait(rig):
    await start(rig)
    for _ in range(5):
        await rig.chat()
        rig.clock.advance(1)
    for n in range(5):
        await hold(rig, 2, waiting=3, running=2, engine="vllm", tokens=n)
    rig.clock.advance(5)
    assert (await rig.scrape())("overdue_requests", objective="wait") == 3


async def test_a_queue_is_seen_live_on_an_engine_with_no_gauges(rig):
    await start(rig)
    calls = []
    for _ in range(10):
        calls.append(await rig.chat())
        rig.clock.advance(0.3)
    for n, call in enumerate(calls[:6]):
        await finish(rig, call, 3 if n else 0, answer(50))
    rig.clock.advance(5)
    assert (await rig.scrape())("overdue_requests", objective="wait") == 3
    calls[-1][0].close()
    await until(lambda: len(rig.sidecar.tracker.in_flight) == 3)


LOADS = {
    "bursts at once, one slot": (lambda **kind: bursts(1, spread=0, **kind), 1, 0.1),
    "bursts at once, two slots": (lambda **kind: bursts(2, spread=0, **kind), 2, 0.4),
    "bursts, four slots": (lambda **kind: bursts(3, spread=1, count=20, **kind), 4, 0.1),
    "a growing queue, two slots": (lambda **kind: steady(4, per_second=1.5, **kind), 2, 0.4),
    "a growing queue, eight slots": (lambda **kind: steady(5, per_second=4.5, **kind), 8, 0.1),
}


@pytest.mark.parametrize("has_gauges", [False, True])
@pytest.mark.parametrize("mixed", [False, True])
@pytest.mark.parametrize("load", LOADS)
def test_waits_are_found_under_any_load(load, mixed, has_gauges):
    make, slots, slowdown = LOADS[load]
    jobs = make(mixed=mixed)
    readings = serve(jobs, slots, slowdown=slowdown)
    observe(jobs, readings if has_gauges else None, wait_target="1s")
    errors = [abs((j.record.wait_s or 0) / j.wait - 1) for j in jobs if j.wait > 1]
    assert len(errors) > 10
    assert statistics.median(errors) < 0.15
    assert_few_false_misses(jobs)


@pytest.mark.parametrize(("slots", "per_second"), [(24, 12), (32, 15)])
def test_the_queue_of_a_wide_engine_is_found_without_gauges(slots, per_second):
    jobs = steady(0, mixed=True, per_second=per_second)
    serve(jobs, slots, slowdown=0.02, prefill_rate=20_000)
    observe(jobs, wait_target="1s")
    late = [job.record.verdicts["wait"] for job in jobs if job.wait > 1.1]
    assert late.count("missed") > 0.97 * len(late) > 50
    assert_few_false_misses(jobs)


@pytest.mark.parametrize("slots", [8, 256])
def test_an_even_load_is_a_queue_only_if_it_grows(slots):
    jobs = [Job(n / 2, 40, 250) for n in range(200)]
    serve(jobs, slots, slowdown=0.02)
    observe(jobs, wait_target="1s")
    assert statistics.median(abs(job.record.wait_s - job.wait) for job in jobs) < 0.1


@pytest.mark.parametrize("has_gauges", [False, True])
@pytest.mark.parametrize("streams", [0, 0.5, 1])
@pytest.mark.parametrize(("slowdown", "per_second"), [(0.03, 6), (0.3, 1.25)])
def test_an_engine_that_slows_with_its_batch_has_no_queue(
    slowdown, per_second, streams, has_gauges
):
    jobs = steady(6, mixed=True, per_second=per_second, streams=streams)
    readings = serve(jobs, 256, slowdown=slowdown, prefill_rate=8000)
    observe(jobs, readings if has_gauges else None, wait_target="1s")
    assert_few_false_misses(jobs)


def test_a_call_that_ends_as_it_is_sent_has_no_wait():
    observe(jobs := [Job(0, 1, 0), Job(0, 1, 0)])
    assert [job.record.wait_s for job in jobs] == [0, 0]


def assert_few_false_misses(jobs):
    missed = [job for job in jobs if job.record.verdicts["wait"] == "missed"]
    assert all(job.record.wait_s > 1 for job in missed)
    assert sum(job.wait < 0.3 for job in missed) <= 0.05 * sum(job.wait < 0.3 for job in jobs)
