import numpy as np
import polars as pl
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from sidecar.config import parse_config
from sidecar.planning.simulate import Demand, EngineModel, Scenario, demand_of, simulate
from sidecar.planning.simulate.changes import moved_off_peak, multiplied
from sidecar.planning.traces import load_trace
from tests.planning.calibrate.engines import arrivals, on_batching_engine
from tests.scheduling.desk import OVERFLOW

TEN_SECONDS = EngineModel(service_s=10)
LIMITED = {"max_concurrency": 1}


def run(model=TEN_SECONDS, config=None, scenario=None, **columns):
    columns = {("class" if name == "kind" else name): v for name, v in columns.items()}
    asked = Scenario(config=parse_config(config or {}), **scenario or {})
    return simulate(Demand.of_columns(**columns), asked, model)


def times(found, column="final_s"):
    return pytest.approx(found.calls.sort("at")[column].to_list(), abs=1e-4)


def test_a_batch_slows_with_its_size_and_its_context():
    model = EngineModel(slots=2, step_s=(0.1, 0.2))
    assert times(run(model, at=[0, 0.5], output_tokens=[11, 11])) == [1.5, 1.5]
    model = EngineModel(step_per_context_token_s=0.001)
    assert times(run(model, at=[0], input_tokens=[95], output_tokens=[10])) == [0.9]


def test_a_shared_prefill_holds_up_the_batch_and_shows_as_silence():
    sizes = {"at": [0, 1], "input_tokens": [1, 4000], "output_tokens": [101, 1]}
    config = {"classes": {"interactive": {"targets": {"silence": "1.5s"}}}}
    terms = {"slots": 2, "prefill_per_token_s": 0.001, "step_s": (0.1,)}
    beside = run(EngineModel(**terms), config, **sizes)
    assert times(beside) == [10.001, 4]
    assert beside.meets_targets
    shared = run(EngineModel(**terms, prefill_batch_tokens=2000), config, **sizes)
    # The prompt comes 1 ms before a step ends, and waits for that.
    assert times(shared) == [14.001, 4.201]
    assert shared.classes["interactive"].missed_by_objective == {"silence": 1}
    assert run(EngineModel(**terms, prefill_batch_tokens=500), config, **sizes).meets_targets


def test_only_uncached_tokens_are_prefilled():
    model = EngineModel(prefill_per_token_s=0.01, prefix_hit_ratio=0.5, cached_base_tokens=10)
    found = run(
        model,
        at=[0, 9, 18],
        input_tokens=[100] * 3,
        cached_tokens=[90, None, None],
        shared_tokens=[0, 80, 0],
    )
    assert times(found, "first_token_s") == [0.1, 0.6, 0.9]


def test_the_kv_cache_holds_back_what_a_slot_would_take():
    model = EngineModel(slots=4, kv_tokens=250, prefill_base_s=1)
    found = run(model, at=[0, 0.1, 0.2, 0.3], input_tokens=[100, 100, 100, 900])
    assert times(found, "wait_s") == [0, 0, 0.8, 1.7]


def test_the_policy_orders_the_queue():
    calls = {"at": [0, 1, 2], "kind": ["batch", "batch", "interactive"]}
    assert times(run(config={"admission": LIMITED}, **calls)) == [10, 29, 18]
    assert times(run(config={"admission": LIMITED | {"policy": "fifo"}}, **calls)) == [10, 19, 28]


def test_a_client_gives_up_once_but_retries_a_timeout_as_one_lineage():
    left = run(at=[0, 1], patience_s=[None, 4])
    assert left.outcomes == {"completed": 1, "abandoned": 1}
    assert times(left) == [10, None]
    retried = run(at=[0, 1], scenario={"patience_s": 4})
    assert retried.outcomes == {"completed": 2, "abandoned": 2}
    assert retried.calls["attempts"].to_list() == [1, 3]
    assert (retried.classes["interactive"].met, retried.classes["interactive"].missed) == (1, 1)


def test_one_that_leaves_while_served_frees_its_slot():
    found = run(at=[0, 1], stream=[False, True], patience_s=[3, None])
    assert times(found) == [None, 12]
    assert found.busy_slot_s == pytest.approx(13)


def test_the_queue_times_out_with_nothing_else_happening():
    config = {"admission": LIMITED | {"max_wait": "3s"}}
    found = run(config=config, scenario={"client_retries": 0}, at=[0, 1])
    assert times(found, "ended_s") == [10, 3]
    assert found.outcomes["rejected"] == 1


def test_batch_jobs_wait_for_as_long_as_their_target_allows():
    found = run(config={"admission": LIMITED}, at=[0] * 100, kind=["batch"] * 100)
    assert found.outcomes == {"completed": 100}


def test_the_overflow_keeps_to_its_cap_each_day():
    # Each call there costs 0.4.
    overflow = OVERFLOW | {"daily_cap": 1, "when_wait_exceeds": 1}
    at = [0] * 5 + [100_000] * 5
    config = {"admission": LIMITED, "overflow": overflow}
    found = run(config=config, at=at, input_tokens=[100_000] * 10, output_tokens=[20_000] * 10)
    assert (found.calls["overflowed"].sum(), found.outcomes) == (4, {"completed": 10})


def test_those_that_have_waited_too_long_overflow():
    scenario = Scenario(config=parse_config({})).with_overflow(2, 1)
    found = simulate(Demand.of_columns(at=[0, 0.1]), scenario, TEN_SECONDS)
    assert found.calls["overflowed"].to_list() == [False, True]
    assert times(found) == [10, 12]
    assert found.busy_slot_s == pytest.approx(10)


def test_a_stopping_rule_sheds_the_class_below():
    calls = {"at": [0, 1, 2, 3, 4], "kind": ["interactive"] * 4 + ["batch"]}
    rule = {"interactive": {"stopping_rule": {"after": "2s", "action": "shed"}}}
    assert "rejected" not in run(config={"admission": LIMITED}, **calls).outcomes
    found = run(
        config={"admission": LIMITED, "classes": rule}, scenario={"client_retries": 0}, **calls
    )
    assert found.outcomes == {"completed": 4, "rejected": 1}
    assert found.calls.filter(pl.col("class") == "batch")["ended_s"].item() < 6


TASK = {"at": [0, 0, 0], "more": [2, 1, 0], "made_s": [0, 3, 3.5], "ended_s": [1, 5, 6]}


def test_a_task_keeps_its_order_its_gaps_and_its_overlaps():
    assert times(run(EngineModel(slots=2, service_s=10), **TASK), "at") == [0, 12, 12.5]


@pytest.mark.parametrize(
    "later",
    [
        {"at": [0, 0], "more": [1, 0], "made_s": [0, 2], "ended_s": [1, 3]},
        {"at": [0, 5000], "more": [0, 0], "made_s": [0, 0], "ended_s": [0, 0]},
        {"at": [0, 0], "more": [1, 0], "made_s": [0, 5000], "ended_s": [1, 5001]},
    ],
    ids=["a task's next call", "a stray request", "a task with a long gap"],
)
def test_what_arrives_after_a_backlog_does_not_shorten_its_drain(later):
    found = run(**{name: [0] * 99 + values for name, values in later.items()})
    assert (found.peak_backlog, found.drain_seconds) == (100, pytest.approx(1000))


def test_a_backlog_has_not_drained_while_later_arrivals_keep_it_up():
    found = run(at=[0] * 10 + [25, 45, 65])
    assert (found.peak_backlog, found.drain_seconds) == (10, pytest.approx(130))


@pytest.mark.parametrize("rate", [0.5, 1.5])
def test_each_request_is_served_as_by_an_engine_that_works_step_by_step(rate):
    calls = arrivals(200, rate, inputs=(50, 500), outputs=(1, 60))
    on_batching_engine(calls, 4, lambda tokens: tokens / 1000, lambda batch, _: 0.01 + batch / 200)
    model = EngineModel(
        slots=4,
        prefill_per_token_s=0.001,
        prefill_batch_tokens=2048,
        step_s=(0.015,),
        step_per_request_s=0.005,
    )
    at, inputs, outputs = zip(*((c.at, c.inputs, c.outputs) for c in calls), strict=True)
    found = run(model, at=list(at), input_tokens=list(inputs), output_tokens=list(outputs))
    assert times(found, "first_token_s") == [call.first - call.at for call in calls]
    assert times(found) == [call.ended - call.at for call in calls]


def test_a_failed_call_ends_its_task():
    found = run(stream=[False] * 3, patience_s=[1] * 3, **TASK)
    assert (found.never_made, found.classes["interactive"].missed) == (2, 3)


class Scripted:
    interval_s = 10

    def __init__(self, wanted):
        self.wanted, self.seen = wanted, []

    def desired(self, load):
        self.seen.append(load)
        return self.wanted[min(len(self.seen), len(self.wanted)) - 1]


def test_replicas_take_a_cold_start_to_come_and_drain_to_go():
    controller = Scripted([1, 2, 2, 1])
    found = run(
        EngineModel(service_s=40, cold_start_s=15),
        {"admission": LIMITED},
        {"controller": lambda: controller},
        at=[0, 1, 100],
    )
    assert times(found, "wait_s") == [0, 24, 0]
    assert found.replica_history == [(0, 1, 1), (10, 2, 1), (25, 2, 2), (30, 2, 1), (65, 1, 1)]
    assert found.replica_hours * 3600 == pytest.approx(140 + 55)
    load = controller.seen[1]
    assert (load.running, load.queued, load.engine_queued, load.arrived) == (1, 1, 0, 2)


def test_a_replica_that_is_down_is_paid_for_and_serves_nothing():
    found = run(scenario={"replicas": 2, "down": 1}, at=[0, 0.5])
    assert times(found) == [10, 19.5]
    assert found.replica_hours * 3600 == pytest.approx(40)


def test_more_demand_keeps_the_period_the_shape_and_whole_tasks():
    at = np.repeat(np.concatenate([np.arange(100.0), 1000 + np.arange(300.0)]), 2)
    more = multiplied(Demand.of_columns(at=at, more=[1, 0] * 400), 2.5, np.random.default_rng(1))
    assert more.calls["more"].to_list() == [1, 0] * 1000
    assert more.calls["at"].is_sorted()
    assert more.duration == 1299
    assert (more.calls["at"] < 500).mean() == pytest.approx(0.25, abs=0.02)


def test_batch_moves_to_where_the_others_are_not():
    at = np.sort(np.concatenate([np.arange(0, 100, 0.25), np.arange(0.1, 50), [400]]))
    kinds = np.where(np.isclose(at % 1, 0.1), "batch", "interactive")
    moved = moved_off_peak(Demand.of_columns(at=at, **{"class": kinds}), ("batch",)).calls
    batch = moved.filter(pl.col("class") == "batch")["at"]
    assert (len(batch), batch.min() > 100, batch.max() > 350) == (50, True, True)


def test_a_trace_gives_its_tasks_and_its_shared_prefixes(tmp_path):
    file = tmp_path / "w.yaml"
    file.write_text(
        "duration: 1m\ntraffic:\n- {rate: 6/min, arrivals: even, input_tokens: 2000,"
        " output_tokens: 9, shared_prefix_tokens: 1024, task: {calls: 3, gap: 7s}}"
    )
    config = parse_config({})
    demand = demand_of(load_trace([file]), config)
    assert demand.calls["more"].to_list()[:4] == [2, 1, 0, 2]
    assert demand.calls["shared_tokens"][0] == 0
    assert demand.calls["shared_tokens"][1:].min() >= 1024
    found = simulate(demand, Scenario(config=config), EngineModel(slots=9, service_s=1))
    assert sorted(found.calls["at"])[:5] == pytest.approx([0, 8, 10, 16, 18])


@pytest.mark.parametrize("batch_tokens", [None, 512])
@pytest.mark.parametrize(("busy_s", "missed"), [(4, {}), (5.5, {"wait": 1})])
def test_a_live_judge_does_not_take_a_prefill_after_a_wait_for_more_waiting(
    batch_tokens, busy_s, missed
):
    model = EngineModel(prefill_per_token_s=0.001, prefill_batch_tokens=batch_tokens)
    config = {"classes": {"long_running": {"stopping_rule": {"after": "1s"}}}}
    tokens = {"input_tokens": [int(busy_s * 1000), 3000], "output_tokens": [1, 1]}
    found = run(model, config, at=[0, 0], stream=[True, True], **tokens)
    assert found.classes["interactive"].missed_by_objective == missed


CALL = st.tuples(
    st.floats(0, 20),
    st.sampled_from(["interactive", "batch"]),
    st.integers(1, 3000),
    st.integers(1, 60),
    st.booleans(),
    st.none() | st.floats(0.01, 9),
    st.none() | st.floats(0.01, 9),
)


@settings(max_examples=80)
@given(
    calls=st.lists(CALL, min_size=1, max_size=25),
    limit=st.sampled_from([None, 1, 3, "auto"]),
    batch_tokens=st.sampled_from([None, 512]),
    overflow=st.booleans(),
    wanted=st.lists(st.integers(0, 3), min_size=1, max_size=4),
)
def test_nothing_vanishes_and_a_live_judge_agrees(calls, limit, batch_tokens, overflow, wanted):
    names = "at", "class", "input_tokens", "output_tokens", "stream", "patience_s", "deadline_s"
    columns = zip(*sorted(calls, key=lambda call: call[0]), strict=True)
    demand = Demand.of_columns(**{n: list(c) for n, c in zip(names, columns, strict=True)})
    model = EngineModel(
        slots=2,
        kv_tokens=4000,
        cold_start_s=3,
        prefill_per_token_s=0.001,
        prefill_batch_tokens=batch_tokens,
        step_s=(0.05, 0.08),
        decode_noise=0.3,
    )
    admission = {"max_concurrency": limit, "max_queue": 4, "max_wait": "8s", "refuse_late": True}
    runs = []
    # This rule stops nobody, but makes the judge follow every request live.
    for classes in ({}, {"long_running": {"stopping_rule": {"after": "1s"}}}):
        config = parse_config({"admission": admission, "classes": classes})
        scenario = Scenario(config=config, controller=lambda: Scripted(wanted))
        runs.append(simulate(demand, scenario.with_overflow(1, 2) if overflow else scenario, model))
    for found in runs:
        assert sum(c.met + c.missed for c in found.classes.values()) == len(calls)
        assert found.calls["attempts"].sum() == sum(found.outcomes.values())
        assert found.calls["on_time"].sum() == found.on_time
    # The rule's look at the time can find a due request a moment sooner, and reorder two ends.
    lazy, live = (found.calls.sort("at", "ended_s")["on_time"].to_list() for found in runs)
    assert lazy == live
