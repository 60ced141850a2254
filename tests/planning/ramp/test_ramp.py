"""The whole procedure, on the simulated engine's timing model and a fake clock."""

import math
import random

import pytest

from sidecar.planning.pages.ramp import ramp_document
from sidecar.planning.ramp.mix import Mix
from sidecar.planning.ramp.procedure import Ramp, RampSettings
from sidecar.planning.ramp.stage import judge
from sidecar.planning.replay.result import SendLag
from sidecar.planning.replay.schedule import ScheduledCall
from sidecar.planning.replay.session import Conditions
from sidecar.planning.replay.stopping_rule import BACKLOG
from sidecar.planning.replay.target import Target
from sidecar.record import Objective, Verdict
from tests.planning.ramp.simulated import SimulatedRunner, engine

GOALS = {"chat": 0.99, "batch": 0.9}


def call(class_name="chat", output_tokens=2, **fields):
    return ScheduledCall(
        class_name=class_name, input_tokens=1, output_tokens=output_tokens, **fields
    )


async def ramp(runner, calls=None, seed=0, **plan):
    settings = RampSettings(goals=GOALS, **plan)
    return await Ramp(runner, Mix(calls or [call()], seed), settings, lambda _: None).run()


def true_capacity(slots, wait_target):
    """The highest rate at which 99% wait no longer, from the queue's own recursion."""
    low, high = 0.0, float(slots)
    for _ in range(8):
        rate, source = (low + high) / 2, random.Random(1)
        now, starts, late = 0.0, [-math.inf] * slots, 0
        for _ in range(30_000):
            now += source.expovariate(rate)
            starts.append(max(now, starts[-slots] + 1))
            late += starts[-1] - now > wait_target
        low, high = (rate, high) if late <= 300 else (low, rate)
    return low


@pytest.mark.parametrize(("slots", "wait_target"), [(6, 5), (8, 1), (3, 2)])
async def test_it_finds_a_known_capacity_within_a_tenth(slots, wait_target):
    found = await ramp(SimulatedRunner(engine(slots), wait_target))
    capacity = found.capacity
    assert capacity.load == pytest.approx(true_capacity(slots, wait_target), rel=0.1)
    assert capacity.confirmed
    assert capacity.on_time["chat"].lower_bound >= 0.99
    assert capacity.interval[0] < capacity.interval[1] <= slots * 1.001
    assert found.offline["calls_per_s"] == pytest.approx(slots, rel=0.01)
    assert found.max_concurrency == slots


@pytest.mark.parametrize("slots", [1, 4, 32, 256])
async def test_it_brackets_quickly_and_holds_only_loads_near_the_limit(slots):
    found = await ramp(SimulatedRunner(engine(slots), 60), stage_s=None if slots < 256 else 10)
    short = [stage for stage in found.stages if stage.purpose != "search"]
    long = found.stages[len(short) :]
    # A call takes a second. One slot needs as long again for a probe of its 99% goal.
    assert sum(stage.duration_s for stage in short) < (130 if slots == 1 else 60)
    assert max(stage.load for stage in short) <= 4 * slots
    assert found.max_concurrency == pytest.approx(slots, rel=0.05)
    assert [stage.load for stage in long] == [found.capacity.load] * 2
    assert 0.9 * slots < found.capacity.load < slots


@pytest.mark.parametrize("wait_s", [None, 0.9])
async def test_waits_that_are_unknown_or_wrong_only_slow_the_ladder(wait_s):
    def misreport(result):
        for each in result.calls:
            each.record.wait_s = wait_s and wait_s * (each.ended_s - each.due_s)

    runner = SimulatedRunner(engine(12), wait_target=-1)
    runner.tamper = misreport
    found = await ramp(runner)
    assert found.offline["calls_per_s"] == pytest.approx(12, rel=0.1)
    assert 12 <= found.max_concurrency <= 13


async def test_a_ramp_that_stops_after_a_probe_gives_its_bracket_and_no_capacity():
    runner = SimulatedRunner(engine(64), 60)

    def interrupt_the_first_long_stage(result):
        if result.duration_s > 25:
            result.stopped = "it was interrupted"

    runner.tamper = interrupt_the_first_long_stage
    found = await ramp(runner)
    probe, capacity = found.stages[-1], found.capacity
    assert probe.on_time["chat"].lower_bound > 0.99
    assert (probe.purpose, probe.finding) == ("probe", "inconclusive")
    assert (capacity.load, capacity.estimate) == (None, probe.load)
    assert capacity.interval == (None, pytest.approx(64))
    conditions = Conditions(
        target=Target(urls=["u"], engine="unknown", engine_version=None, model="m"),
        journal=None,
        assumed=False,
        lengths_assumed=False,
        output_forced=True,
        peaks={"gpu_memory_bytes": None, "kv_cache_ratio": None},
        warnings=[],
        notes=[],
    )
    headline = ramp_document(found, conditions, "").headline
    assert headline.startswith("Inconclusive: 61.5 calls/s looked good")
    assert "64 calls/s is too much. The ramp stopped early" in headline


async def test_by_concurrency_it_finds_the_last_that_waits_little_enough():
    # With 18 at once each waits for two turns of the slots, and with 19 some wait for three.
    found = await ramp(SimulatedRunner(engine(6), wait_target=2.5), by="concurrency")
    assert found.capacity.interval == (18, 19)


async def test_a_mix_of_very_different_lengths_still_shows_its_knee():
    source = random.Random(0)
    calls = [call(output_tokens=2 + int(source.lognormvariate(4, 1))) for _ in range(500)]
    mean_s = sum(0.98 + 0.01 * each.output_tokens for each in calls) / len(calls)
    found = await ramp(SimulatedRunner(engine(6), wait_target=-1), calls)
    assert found.offline["calls_per_s"] == pytest.approx(6 / mean_s, rel=0.05)
    assert found.max_concurrency == 6
    assert found.stopped_because == "a typical call misses its targets even alone"
    assert found.capacity.load is None


async def test_the_limit_stays_where_streams_keep_their_pace():
    # Each other stream adds 10 ms to a step, so a sixth would take it past 55 ms.
    runner = SimulatedRunner(engine(16, step_per_request_s=0.01), 60, tpot_target=0.055)
    assert (await ramp(runner, [call(output_tokens=200)], stage_s=5)).max_concurrency == 5


@pytest.mark.parametrize(("calls", "finding"), [(298, "inconclusive"), (299, "met")])
async def test_a_goal_of_99_needs_299_without_a_miss(calls, finding):
    result = await SimulatedRunner(engine(8), 5).run(Mix([call()]).arrivals(calls, 2), "")
    stage = judge(result, "search", "rate", 2, {"chat": 0.99})
    assert (stage.finding, stage.on_time["chat"].samples_needed) == (finding, 299)


async def test_a_call_that_left_no_record_is_a_miss():
    result = await SimulatedRunner(engine(8), 5).run(Mix([call()]).arrivals(300, 2), "")
    result.calls[100].records = ()
    stage = judge(result, "search", "rate", 2, {"chat": 0.99})
    assert (stage.finding, stage.outcomes) == ("inconclusive", {"completed": 299, "unsent": 1})


@pytest.mark.parametrize(("rate", "finding"), [(7, "met"), (10, "failed")])
async def test_a_growing_backlog_fails_a_stage_in_which_all_were_on_time(rate, finding):
    result = await SimulatedRunner(engine(8), 3600).run(Mix([call()]).arrivals(400, rate), "")
    stage = judge(result, "search", "rate", rate, {"chat": 0.99})
    assert (stage.on_time["chat"].share, stage.finding) == (1, finding)


async def test_short_stages_give_an_estimate_and_no_capacity():
    capacity = (await ramp(SimulatedRunner(engine(4), 60), stage_s=20)).capacity
    assert capacity.load is None
    assert 3 < capacity.estimate < 4


async def test_a_rare_class_gets_its_samples():
    found = await ramp(SimulatedRunner(engine(8), 60), [call(), *[call("batch")] * 3])
    assert found.capacity.load
    assert all(s.on_time["chat"].samples >= 299 for s in found.stages if s.purpose == "search")


async def test_a_load_that_fails_its_second_stage_is_not_the_answer():
    lucky = (await ramp(SimulatedRunner(engine(8), 60))).stages
    runner = SimulatedRunner(engine(8), 60)

    def cut_the_repeat(result):
        if len(runner.runs) == 2 + len(lucky):
            result.stopped = BACKLOG

    runner.tamper = cut_the_repeat
    capacity = (await ramp(runner)).capacity
    assert capacity.confirmed
    assert capacity.load < capacity.interval[1] == lucky[-1].load


async def test_it_narrows_in_on_what_can_be_shown_and_not_on_what_only_looks_good():
    runner = SimulatedRunner(engine(8), 60)

    def miss_a_few_above_seven_a_second(result):
        if len(result.calls) > 7 * result.calls[-1].due_s:
            for missed in result.calls[199::200]:
                missed.record.verdicts["on_time"] = Verdict.MISSED

    runner.tamper = miss_a_few_above_seven_a_second
    assert 6.6 < (await ramp(runner, stage_s=60)).capacity.load < 7


@pytest.mark.parametrize("invalid", [False, True])
async def test_the_stopping_rule_or_a_late_sender_ends_it_and_keeps_the_earlier_stages(invalid):
    runner = SimulatedRunner(engine(8), 60)

    def spoil_the_third_stage(result):
        if len(runner.runs) == 5 and invalid:
            result.send_lag = SendLag.of([1.0], 0.1)
        elif len(runner.runs) == 5:
            result.stopped = "the target went down"

    runner.tamper = spoil_the_third_stage
    found = await ramp(runner)
    assert ([stage.load for stage in found.stages], len(runner.runs)) == ([4, 16], 5)
    assert ("fell behind" if invalid else "went down") in found.stopped_because
    assert found.valid is not invalid
    assert found.max_concurrency is None


async def test_it_stays_within_the_limit_on_calls_in_flight():
    found = await ramp(SimulatedRunner(engine(64), 60), by="concurrency", max_in_flight=12)
    assert max(stage.load for stage in found.stages) == 12
    assert found.capacity.interval == (12, None)
    assert not found.offline["levelled_off"]


async def test_the_cold_start_is_what_the_first_job_waited_more():
    found = await ramp(SimulatedRunner(engine(1), 60, load_s=7), stage_s=5)
    assert found.alone.cold_start_s == pytest.approx(7)
    assert found.alone.completion_s == pytest.approx(1)


def test_a_call_that_is_drawn_twice_shares_nothing_with_itself():
    mix = Mix([call(prefix=((1, 50), (2, 100))), call(prefix=((1, 50), (3, 100)))])
    prefixes = [job.calls[0].prefix for job in mix.arrivals(4, 1).jobs]
    assert (len({p[0] for p in prefixes}), len({p[1] for p in prefixes})) == (2, 4)


@pytest.mark.parametrize("also_alone", [False, True])
async def test_unmeasured_calls_show_no_capacity_and_no_failure(also_alone):
    def hide_waits(result):
        for each in result.calls if also_alone or len(result.calls) > 1 else ():
            each.record.verdicts[Objective.ON_TIME] = Verdict.UNMEASURED

    runner = SimulatedRunner(engine(2), wait_target=5)
    runner.tamper = hide_waits
    found = await ramp(runner)
    assert (found.capacity.load, found.capacity.estimate) == (None, None)
    searched = {stage.finding for stage in found.stages if stage.purpose != "ladder"}
    if also_alone:
        assert "cannot be measured even alone" in found.stopped_because
    else:
        assert searched == {"inconclusive"}
