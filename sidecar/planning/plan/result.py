"""A plan, as `--json` prints it."""

from typing import Literal

import msgspec

from sidecar import words
from sidecar.planning.plan import answers, totals, what_ifs
from sidecar.planning.plan.deployments import pricing_of
from sidecar.planning.plan.prediction import Prediction, Predictor, TeamPrediction
from sidecar.planning.plan.replay_command import Inputs
from sidecar.planning.plan.sample import DemandSample
from sidecar.planning.plan.study import Study
from sidecar.planning.plan.validation import Validation, Validator
from sidecar.planning.simulate import (
    Demand,
    EngineCalibration,
    EngineModel,
    Scenario,
    SimulationRun,
)

_SHORT_TRACE_S = 300


class ScenarioSummary(msgspec.Struct, kw_only=True):
    replicas: int
    replicas_down: int
    demand: float
    teams: tuple[str, ...]
    team_demand: dict[str, float]
    policy: str
    max_concurrency: int | str | None
    off_peak: tuple[str, ...]
    input_scale: float
    overflow_after_s: float | None
    patience_s: float | None


class SimulatedPeriod(msgspec.Struct, kw_only=True):
    """The part of the trace that was simulated, before any change to the demand."""

    whole: bool
    calls: int
    since_s: float
    duration_s: float


class Answers(msgspec.Struct, kw_only=True):
    fewest_replicas: answers.Replicas
    fewest_replicas_with_one_down: answers.Replicas
    growth: answers.Growth
    # Empty while the scenario meets the targets.
    remedies: list[what_ifs.Remedy]
    cheapest_remedy: str | None
    ranked_by: Literal["cost", "replica_hours"]
    currency: str | None = None


class Plan(msgspec.Struct, kw_only=True):
    sources: tuple[str, ...]
    peak_backlog: int
    drain_seconds: float
    meets_targets: bool
    # The engine's speed, or the traffic, was stated and not measured.
    assumed: bool
    scenario: ScenarioSummary
    model_source: Literal["calibrated", "assumed"]
    model: EngineModel
    calibration: EngineCalibration | None
    prediction: Prediction
    # The same scenario without `--team-demand`. Null if that was not given.
    teams_before: dict[str, TeamPrediction] | None = None
    answers: Answers
    what_ifs: list[what_ifs.WhatIf]
    # For `prediction`, and for those of `fewest_replicas`, `growth` and `cheapest_remedy` found.
    validation: dict[str, Validation]
    # What the prediction ran on, and what the answers and what-ifs did.
    simulated: SimulatedPeriod
    searched: SimulatedPeriod
    scaling: msgspec.Struct | None = None
    cost: msgspec.Struct | None = None
    notes: list[str]


def build(
    study: Study,
    calibration: EngineCalibration | None,
    inputs: Inputs,
) -> tuple[Plan, SimulationRun]:
    """With one of the prediction's runs, for the charts."""
    scenario, predictor = study.scenario, Predictor(study)
    prediction = predictor.prediction()
    validator = Validator(study, calibration, inputs)
    found = _answers(study, prediction, validator)
    plan = Plan(
        sources=study.trace.sources,
        peak_backlog=round(prediction.peak_backlog.value or 0),
        drain_seconds=prediction.drain_seconds.value or 0.0,
        meets_targets=prediction.meets_targets,
        assumed=calibration is None or study.demand.assumed,
        scenario=_asked(scenario, study.demand),
        model_source="calibrated" if calibration else "assumed",
        model=study.model,
        calibration=calibration,
        prediction=prediction,
        answers=found,
        what_ifs=what_ifs.what_ifs(study, validator),
        validation=_validation(study, found, validator),
        simulated=_stretch(predictor.covers),
        searched=_stretch(study.sample),
        notes=[
            *study.demand.notes,
            *(calibration.notes if calibration else ()),
            *_sampling_notes(study, predictor.covers, found),
        ],
    )
    return plan, predictor.runs[0]


def teams_before(study: Study, today: Demand) -> dict[str, TeamPrediction]:
    before = Study(
        trace=study.trace, demand=today, model=study.model, scenario=study.scenario, show=study.show
    )
    return Predictor(before).teams()


def _answers(study: Study, prediction: Prediction, validator: Validator) -> Answers:
    config = study.scenario.config
    pricing = pricing_of(study)
    fewest = answers.fewest_replicas(study)
    growth, remedies = answers.growth_left(study), []
    if not prediction.meets_targets:
        # The whole demand has the last word, if the stretch that was searched is kinder.
        fewest = fewest.above(study.scenario.replicas - study.scenario.down)
        if growth.factor and growth.factor >= 1:
            growth = answers.Growth(factor=None, low=None, high=1, on_whole_demand=False)
        remedies = what_ifs.remedies(study, fewest.value, pricing, validator)
    return Answers(
        fewest_replicas=fewest,
        fewest_replicas_with_one_down=fewest.with_one_more(),
        growth=growth,
        remedies=remedies,
        cheapest_remedy=remedies[0].name if remedies else None,
        ranked_by="cost" if pricing else "replica_hours",
        currency=str(config.prices.currency) if config.prices else None,
    )


def _validation(study: Study, found: Answers, validator: Validator) -> dict[str, Validation]:
    scenario = study.scenario
    results = {"prediction": validator.of(scenario)}
    if fewest := found.fewest_replicas.value:
        results["fewest_replicas"] = validator.of(scenario.but(replicas=fewest, down=0))
    if factor := found.growth.factor:
        results["growth"] = validator.of(scenario.but(demand=scenario.demand * factor))
    if found.remedies:
        results["cheapest_remedy"] = found.remedies[0].validation
    return results


def _asked(scenario: Scenario, demand: Demand) -> ScenarioSummary:
    admission, overflow = scenario.config.admission, scenario.config.overflow
    return ScenarioSummary(
        replicas=scenario.replicas,
        replicas_down=scenario.down,
        demand=scenario.demand,
        teams=demand.only_teams,
        team_demand=demand.team_factors,
        policy=admission.policy,
        max_concurrency=admission.max_concurrency,
        off_peak=scenario.off_peak,
        input_scale=scenario.input_scale,
        overflow_after_s=float(overflow.when_wait_exceeds) if overflow else None,
        patience_s=scenario.patience_s,
    )


def _stretch(sample: DemandSample) -> SimulatedPeriod:
    demand = sample.demand
    return SimulatedPeriod(
        whole=sample.whole, calls=len(demand), since_s=sample.since_s, duration_s=demand.duration
    )


def _sampling_notes(study: Study, simulated: DemandSample, found: Answers) -> list[str]:
    def described(sample: DemandSample, which: str = "busiest") -> str:
        calls, span = len(sample.demand), words.duration(sample.demand.duration)
        return f"the {which} {calls:,} of {len(study.demand):,} calls, which span {span}"

    notes = []
    if study.demand.duration < _SHORT_TRACE_S:
        notes.append(
            f"The trace lasts only {words.duration(study.demand.duration)}, so a load that could "
            "not be kept up may still meet the targets in it."
        )
    if not simulated.whole:
        notes.append(f"The prediction is for {described(simulated)}.")
    if not study.sample.whole:
        searched = described(study.sample, "worst-served" if study.follows_misses else "busiest")
        notes.append(
            f"The answers, the what-ifs and the width of the intervals come from "
            f"{searched}. Targets are usually harder to meet there than overall, "
            "but a backlog that takes longer to build does not show in full."
        )
        overflows = study.scenario.config.overflow or any(
            r.name == "overflow" for r in found.remedies
        )
        if found.remedies and overflows and totals.is_large(study, study.scenario):
            notes.append(f"In the remedies, the overflow's use is {totals.ESTIMATED}.")
    elif not found.growth.on_whole_demand and found.growth.factor:
        notes.append("The growth left was searched on the busiest part of the trace.")
    return notes
