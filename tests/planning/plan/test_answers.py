import dataclasses
import shlex

import numpy as np
import pytest
from msgspec.structs import replace

from sidecar.config import parse_config
from sidecar.planning import simulate as simulator
from sidecar.planning.pages.plan import document
from sidecar.planning.plan import sizing, what_ifs
from sidecar.planning.plan import study as studies
from sidecar.planning.plan.prediction import predict
from sidecar.planning.plan.result import build
from sidecar.planning.plan.study import Study
from sidecar.planning.plan.validation import validation_of
from sidecar.planning.simulate import Demand, EngineCalibration, EngineModel, Scenario, load_level
from sidecar.planning.traces import trace_from_records
from tests.planning.report.made import served

# A call of 100 tokens in and 11 out takes 2 s.
MODEL = EngineModel(prefill_per_token_s=0.01, step_s=(0.1,))
TRACE = trace_from_records([served(0)])


def study_of(at, model=MODEL, config=None, classes="interactive", inputs=100, **scenario):
    sizes = {"input_tokens": inputs, "output_tokens": 11, "class": classes}
    demand = Demand.of_columns(at=np.asarray(at, float), **sizes)
    asked = Scenario(config=parse_config(config or {}), **scenario)
    return Study(trace=TRACE, demand=demand, model=model, scenario=asked)


@pytest.fixture(autouse=True)
def small_stretches(monkeypatch):
    monkeypatch.setattr(studies, "STRETCH_CALLS", 200)
    monkeypatch.setattr(studies, "_MOST_SEEDS", 2)


@pytest.mark.parametrize("near", [None, 1, 7, 40])
def test_the_fewest_replicas_are_found_from_any_guess(near):
    # Each can start three of the 20 within the 5 s target.
    burst = study_of([0] * 20)
    assert sizing.fewest_on_stretch(burst, burst.scenario, near) == 7
    assert sizing.fewest_replicas(burst, burst.scenario.but(down=1)) == 8


def test_the_answers_allow_for_the_models_error():
    found = build(study_of([0] * 20, replace(MODEL, speed_error=0.3))).answers.fewest_replicas
    assert (found.low, found.value, found.high) == (5, 7, 10)


def test_no_number_of_replicas_makes_a_slow_engine_quick():
    config = {"classes": {"interactive": {"targets": {"completion": "1.7s"}}}}
    plan = build(study_of(np.arange(30) * 3, config=config))
    assert (plan.answers.fewest_replicas.value, plan.answers.growth.factor) == (None, None)
    assert plan.answers.missed_even_alone == {"completion": 1}
    assert document(plan).headline.startswith("The cheapest remedy is inputs half as long")


def test_growth_ends_where_the_engine_is_nearly_full():
    config = {"classes": {"interactive": {"targets": {"wait": "30s", "first_token": None}}}}
    study = study_of(np.arange(300) * 8, config=config)
    assert 3.5 < sizing.largest_factor(study, study.scenario) <= 4.1


def test_remedies_go_by_replica_hours():
    at = [0] * 30 + [*range(1, 60, 5), 600]
    mixed = study_of(at, classes=["batch"] * 30 + ["interactive"] * 13)
    found = what_ifs.remedies(mixed, sizing.fewest_replicas(mixed, mixed.scenario))
    assert (found[0].name, found[0].replicas) == ("policy_priority", 1)
    assert [remedy.name for remedy in found[-2:]] == ["more_replicas", "overflow"]


def test_no_remedy_is_tried_on_as_many_replicas_as_do_without_it(monkeypatch):
    burst, tried, simulate = study_of([0] * 20), [], simulator.simulate

    def noting(demand, scenario, *more):
        tried.append(scenario.replicas if scenario.config.admission.max_concurrency else 0)
        return simulate(demand, scenario, *more)

    monkeypatch.setattr(simulator, "simulate", noting)
    found = what_ifs.remedies(burst, 7)
    assert max(tried) == 6
    assert [remedy.name for remedy in found if remedy.replicas >= 7] == ["more_replicas"]


def test_a_large_trace_is_predicted_whole_and_searched_at_its_peak():
    at = np.concatenate([np.arange(400) * 20, 12_000 + np.arange(200) * 0.7, [20_000]])
    plan = build(study_of(at))
    assert (plan.simulated["whole"], plan.prediction.calls) == (True, 601)
    assert (plan.searched["whole"], plan.searched["since_s"]) == (False, 12_000)
    assert plan.answers.fewest_replicas.value == 3
    assert "the busiest 200 of 601 calls" in "".join(plan.notes)


def test_steady_overload_does_not_pass_because_the_trace_ends():
    plan = build(study_of(np.arange(600) * 0.55, classes="batch", replicas=3))
    assert (plan.meets_targets, plan.answers.fewest_replicas.value) == (True, 4)
    assert document(plan).headline.startswith("4 replicas would keep up.")


def test_a_kind_stretch_cannot_overrule_the_whole():
    at = np.concatenate([np.arange(450) * 2.1, [5000] * 9])
    plan = build(study_of(at, classes=["batch"] * 450 + ["interactive"] * 9))
    assert plan.meets_targets is False
    # Each can start three of the nine within the target, and no order of the queue helps.
    assert plan.answers.fewest_replicas.value == 3
    assert plan.answers.growth.factor < 1
    assert plan.what_ifs[0].meets_targets is False
    assert not [remedy for remedy in plan.answers.remedies if remedy.name.startswith("policy")]
    assert "worst-served 200 of 459" in "".join(plan.notes)


def test_a_harsh_stretch_cannot_overrule_it_either():
    study = study_of(np.sort(np.append(np.arange(900) * 20, [9010] * 9)), replicas=4)
    assert sizing.fewest_on_stretch(study, study.scenario, None) > 1
    assert sizing.fewest_replicas(study, study.scenario) == 1


@pytest.mark.parametrize("seed", range(2))
def test_the_answers_hold_for_the_whole_trace_at_the_cost_of_a_few_runs(seed, monkeypatch):
    random, simulated, simulate = np.random.default_rng(seed), [], simulator.simulate
    at = random.exponential(0.6, 1000).cumsum()
    inputs = random.lognormal(4.2, 0.7, 1000).astype(int) + 1
    study = study_of(at, inputs=inputs, config={"classes": {"interactive": {"goal": 0.95}}})

    def counting(demand, *more):
        run = simulate(demand, *more)
        simulated.append(len(run.demand) == 1000)
        return run

    monkeypatch.setattr(simulator, "simulate", counting)
    found = build(study).answers

    def meets(**changes):
        return simulate(study.demand, study.scenario.but(**changes), MODEL).meets_targets

    fewest = found.fewest_replicas.value
    assert (meets(replicas=fewest), meets(replicas=fewest - 1)) == (True, False)
    assert meets(demand=found.growth.factor)
    assert sum(simulated) <= 6


def test_the_end_of_the_search_is_not_called_a_limit():
    assert "even at 32" in document(build(study_of([0, 100_000]))).headline


def test_intervals_reach_a_faster_and_a_slower_engine():
    found = predict(study_of([0, 10], replace(MODEL, speed_error=0.1)))
    mean = found.timings["completion_mean"]
    assert (mean.low, mean.value, mean.high) == pytest.approx((1.8, 2, 2.2))
    assert found.on_time.low < 0.2  # Two calls prove little.


def test_what_was_never_measured_awaits_validation():
    asked = study_of(np.arange(100) * 4)
    calibration = EngineCalibration(model=MODEL, calibrated_up_to=load_level(asked.demand))
    asked = dataclasses.replace(asked, calibration=calibration, trace_arguments=["a b.csv"])
    assert validation_of(asked, asked.scenario).status == "within calibrated range"
    heavier = validation_of(asked, asked.scenario.but(demand=2))
    assert heavier.status == "awaiting validation"
    assert "0.5 requests a second on each replica, calibrated to 0.25" in heavier.reasons
    assert shlex.split(heavier.replay)[2:5] == ["a b.csv", "--speed", "2"]
    wider = validation_of(asked, asked.scenario.but(demand=2, replicas=2))
    assert wider.reasons == ["it was never tested on 2 replicas"]
    assert wider.replay.count("--target") == 2


def test_other_slots_than_were_recorded_are_an_assumption():
    asked = study_of([0, 10], replace(MODEL, slots=64))
    recorded = EngineCalibration(model=MODEL, calibrated_up_to=load_level(asked.demand))
    plan = build(dataclasses.replace(asked, calibration=recorded))
    assert "This assumes 64 slots, where the calibration had 1." in document(plan).headline
    assert plan.validation["prediction"].reasons == ["it was never tested with 64 slots"]
