import shlex
from pathlib import Path

import numpy as np
import pytest
from msgspec.structs import replace

from sidecar.config import parse_config
from sidecar.planning.plan import answers, study, what_ifs
from sidecar.planning.plan.document import document
from sidecar.planning.plan.prediction import Predictor
from sidecar.planning.plan.replay_command import Inputs
from sidecar.planning.plan.result import build
from sidecar.planning.plan.study import Study
from sidecar.planning.plan.validation import Validator
from sidecar.planning.simulate import Demand, EngineCalibration, EngineModel, Scenario, load_level
from sidecar.planning.traces import Trace

# A call of 100 tokens in and 11 out takes 2 s.
MODEL = EngineModel(prefill_per_token_s=0.01, step_s=(0.1,))
INPUTS = Inputs([Path("-a b.csv")])


def study_of(at, model=MODEL, config=None, classes="interactive", **scenario):
    sizes = {"input_tokens": 100, "output_tokens": 11, "class": classes}
    demand = Demand.of_columns(at=np.asarray(at, float), **sizes)
    asked = Scenario(config=parse_config(config or {}), **scenario)
    return Study(trace=Trace(requests=demand.calls), demand=demand, model=model, scenario=asked)


@pytest.mark.parametrize("near", [None, 1, 7, 40])
def test_the_fewest_replicas_are_found_from_any_guess(near):
    # Each can start three of the 20 within the 5 s target.
    burst = study_of([0] * 20)
    assert burst.fewest_replicas(burst.scenario, near=near) == 7
    assert burst.fewest_replicas(burst.scenario.but(down=1), near=near) == 8


def test_the_answers_allow_for_the_models_error():
    found = answers.fewest_replicas(study_of([0] * 20, replace(MODEL, speed_error=0.3)))
    assert (found.low, found.value, found.high) == (5, 7, 10)


def test_no_number_of_replicas_makes_a_slow_engine_quick():
    config = {"classes": {"interactive": {"targets": {"completion": "1.7s"}}}}
    plan, _ = build(study_of(np.arange(30) * 3, config=config), None, INPUTS)
    assert (plan.answers.fewest_replicas.value, plan.answers.growth.factor) == (None, None)
    assert plan.answers.cheapest_remedy == "shorter_inputs"
    assert "inputs half as long" in document(plan).headline


def test_growth_ends_where_the_engine_is_nearly_full():
    config = {"classes": {"interactive": {"targets": {"wait": "30s", "first_token": None}}}}
    growth = answers.growth_left(study_of(np.arange(300) * 8, config=config))
    assert 3.5 < growth.factor <= 4.1
    assert not growth.at_least


def test_remedies_go_by_replica_hours_or_by_cost():
    at = [0] * 30 + [*range(1, 60, 5), 600]
    mixed = study_of(at, classes=["batch"] * 30 + ["interactive"] * 13)
    validator = Validator(mixed, None, INPUTS)
    by_hours = what_ifs.remedies(mixed, None, None, validator)
    assert (by_hours[0].name, by_hours[0].replicas) == ("policy_priority", 1)
    assert [remedy.name for remedy in by_hours[-2:]] == ["more_replicas", "overflow"]
    by_cost = what_ifs.remedies(
        mixed, None, lambda _, counts: 1 if counts and counts.overflowed else 2, validator
    )
    assert (by_cost[0].name, by_cost[0].cost) == ("overflow", 1)


def test_a_large_trace_is_predicted_whole_and_searched_at_its_peak(monkeypatch):
    monkeypatch.setattr(study, "SAMPLE_CALLS", 300)
    at = np.concatenate([np.arange(600) * 20, 12_000 + np.arange(300) * 0.7, [20_000]])
    plan, _ = build(study_of(at), None, INPUTS)
    assert (plan.simulated.whole, plan.prediction.calls) == (True, 901)
    assert (plan.searched.whole, plan.searched.since_s) == (False, 12_000)
    assert plan.answers.fewest_replicas.value == 3
    assert "the busiest 300 of 901 calls" in plan.notes[-1]


def test_a_short_stretch_of_steady_overload_does_not_pass(monkeypatch):
    monkeypatch.setattr(study, "SAMPLE_CALLS", 300)
    steady = study_of(np.arange(20_000) * 0.55, classes="batch")
    assert steady.run(steady.scenario).meets_targets
    assert steady.fewest_replicas(steady.scenario) == 4


def test_a_kind_stretch_cannot_overrule_the_whole(monkeypatch):
    monkeypatch.setattr(study, "SAMPLE_CALLS", 300)
    at = np.concatenate([np.arange(300) * 2.1, [5000] * 9])
    plan, _ = build(study_of(at, classes=["batch"] * 300 + ["interactive"] * 9), None, INPUTS)
    assert not plan.meets_targets
    # Each can start three of the nine within the target, and no order of the queue helps.
    assert plan.answers.fewest_replicas.value == 3
    assert (plan.answers.growth.factor or 0) < 1
    assert not plan.what_ifs[0].meets_targets
    assert not [remedy for remedy in plan.answers.remedies if remedy.name.startswith("policy")]
    assert "worst-served 300 of 309" in plan.notes[-1]


def test_the_headline_says_when_only_the_peak_needs_more(monkeypatch):
    monkeypatch.setattr(study, "SAMPLE_CALLS", 300)
    at = np.sort(np.append(np.arange(900) * 20, [9010] * 9))
    plan, _ = build(study_of(at), None, INPUTS)
    assert (plan.meets_targets, plan.answers.fewest_replicas.value) == (True, 2)
    assert "but not in the busiest stretch, which needs 2" in document(plan).headline


def test_the_end_of_the_search_is_not_called_a_limit():
    plan, _ = build(study_of([0, 100_000]), None, INPUTS)
    assert "even at 32" in document(plan).headline


def test_intervals_reach_a_faster_and_a_slower_engine():
    found = Predictor(study_of([0, 10], replace(MODEL, speed_error=0.1))).prediction()
    mean = found.timings.completion_mean
    assert (mean.low, mean.value, mean.high) == pytest.approx((1.8, 2, 2.2))
    assert found.on_time.low < 0.2  # Two calls prove little.


def test_what_was_never_measured_awaits_validation():
    asked = study_of(np.arange(100) * 4)
    calibration = EngineCalibration(model=MODEL, calibrated_up_to=load_level(asked.demand))
    validator = Validator(asked, calibration, INPUTS)
    assert validator.of(asked.scenario).status == "within calibrated range"
    heavier = validator.of(asked.scenario.but(demand=2))
    assert heavier.status == "awaiting validation"
    assert "0.5 requests a second on each replica, calibrated to 0.25" in heavier.reasons
    assert shlex.split(heavier.replay)[2:5] == ["./-a b.csv", "--speed", "2"]
    wider = validator.of(asked.scenario.but(demand=2, replicas=2))
    assert wider.reasons == ["it was never tested on 2 replicas"]
    assert wider.replay.count("--target") == 2
