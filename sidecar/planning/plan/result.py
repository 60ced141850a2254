"""A plan, as `--json` prints it."""

from collections.abc import Iterator
from typing import Literal

import msgspec

from sidecar import words
from sidecar.planning.cost.prices import NO_PRICES
from sidecar.planning.plan import sizing
from sidecar.planning.plan.deployments import Deployments, compare_deployments
from sidecar.planning.plan.prediction import Estimate, Prediction, TeamPrediction, predict
from sidecar.planning.plan.question import changes_asked, engine_assumed
from sidecar.planning.plan.sample import Stretch
from sidecar.planning.plan.study import Study
from sidecar.planning.plan.targets import Target
from sidecar.planning.plan.validation import Validation, validation_of
from sidecar.planning.plan.what_ifs import Remedy, WhatIf, remedies, what_ifs
from sidecar.planning.simulate import EngineCalibration, EngineModel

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


class Growth(msgspec.Struct):
    # The most that the scenario's demand can be multiplied by. None if no factor was found to do.
    factor: float | None = None
    low: float | None = None
    high: float | None = None
    # The search ended with the targets still met.
    at_least: bool = False
    on_whole_demand: bool = False


class Answers(msgspec.Struct, kw_only=True):
    # None if no number would do. The interval is for a faster and a slower engine.
    fewest_replicas: Estimate = msgspec.field(default_factory=lambda: Estimate(None))
    fewest_replicas_with_one_down: Estimate = msgspec.field(default_factory=lambda: Estimate(None))
    # If none would: the share of calls that miss each target even with a replica each.
    missed_even_alone: dict[str, float] = {}
    growth: Growth = msgspec.field(default_factory=Growth)
    # Empty while the scenario meets the targets.
    remedies: list[Remedy] = []
    cheapest_remedy: str | None = None
    ranked_by: Literal["cost", "replica_hours"] = "replica_hours"
    currency: str | None = None


class Plan(msgspec.Struct, kw_only=True):
    sources: tuple[str, ...]
    peak_backlog: int
    drain_seconds: float
    # A target that cannot be judged is not met. The prediction's tells that from a miss.
    meets_targets: bool
    targets: list[Target]
    # The engine's speed, or the traffic, was stated and not measured.
    assumed: bool
    assumptions: list[str]
    scenario: ScenarioSummary
    model_source: Literal["calibrated", "assumed"]
    model: EngineModel
    calibration: EngineCalibration | None
    prediction: Prediction
    # The same scenario without `--team-demand`. Null if that was not given.
    teams_before: dict[str, TeamPrediction] | None = None
    # If a target that the user chose cannot be judged, the first is empty and the second is not.
    answers: Answers
    answers_for_judged_targets: Answers | None
    what_ifs: list[WhatIf]
    # For `prediction`, and for those of `fewest_replicas`, `growth` and `cheapest_remedy` found.
    validation: dict[str, Validation]
    # What the prediction ran on, and what the what-ifs did, before any change to the demand.
    simulated: dict[str, float]
    searched: dict[str, float]
    scaling: msgspec.Struct | None = None
    cost: Deployments | None
    notes: list[str]


def build(study: Study) -> Plan:
    scenario, prices = study.scenario, study.scenario.config.prices
    covered = study.on_whole(scenario).stretch
    # The searches come first, because they may move the stretch that the rest runs on.
    found = _answers(study)
    cost = compare_deployments(study, prices) if prices else None
    prediction = predict(study)
    checks = {"prediction": validation_of(study, scenario)}
    if fewest := found.fewest_replicas.value:
        checks["fewest_replicas"] = validation_of(study, scenario.but(replicas=fewest, down=0))
    if factor := found.growth.factor:
        checks["growth"] = validation_of(study, scenario.but(demand=scenario.demand * factor))
    if found.remedies:
        checks["cheapest_remedy"] = found.remedies[0].validation
    return Plan(
        sources=study.trace.sources,
        peak_backlog=round(prediction.peak_backlog.value or 0),
        drain_seconds=prediction.drain_seconds.value or 0.0,
        meets_targets=bool(prediction.meets_targets),
        targets=study.targets,
        assumed=study.calibration is None or study.demand.assumed,
        assumptions=[*changes_asked(study), *engine_assumed(study)],
        scenario=_asked(study),
        model_source="calibrated" if study.calibration else "assumed",
        model=study.model,
        calibration=study.calibration,
        prediction=prediction,
        answers=found if study.can_size else Answers(),
        answers_for_judged_targets=None if study.can_size else found,
        what_ifs=list(what_ifs(study)),
        validation=checks,
        simulated=_period(covered),
        searched=_period(study.stretch(scenario)),
        cost=cost,
        notes=[*notes_of(study), *_sampling_notes(study, found), *([] if cost else [NO_PRICES])],
    )


def notes_of(study: Study) -> Iterator[str]:
    yield from study.demand.notes
    yield from study.calibration.notes if study.calibration else ()
    if study.stated.times and (whole := (~study.demand.calls["stream"]).sum()):
        yield f"Calls that do not stream are judged only by wait and completion: {whole:,}."
    if study.demand.duration < _SHORT_TRACE_S:
        yield (
            f"The trace lasts only {words.duration(study.demand.duration)}, so a load that could "
            "not be kept up may still meet the targets in it."
        )


def _answers(study: Study) -> Answers:
    asked, prices, error = study.scenario, study.scenario.config.prices, study.model.speed_error
    found = Answers(
        ranked_by="cost" if prices else "replica_hours",
        currency=str(prices.currency) if prices else None,
    )
    working = asked.but(replicas=asked.working, down=0)
    if fewest := sizing.fewest_replicas(study, working):
        middle = sizing.fewest_on_stretch(study, working, fewest)
        ends = (sizing.fewest_on_stretch(study, working, middle, 1 + e) for e in (-error, error))
        low, high = (n and middle and max(1, round(fewest * n / middle)) for n in ends)
        counts = fewest, min(low or fewest, fewest), high and max(high, fewest)
        found.fewest_replicas = Estimate(*counts)
        found.fewest_replicas_with_one_down = Estimate(*(n and n + 1 for n in counts))
    else:
        found.missed_even_alone = sizing.missed_even_alone(study, working)
    # With a replica for each call it fails, so a smaller demand would pass only by chance.
    if fewest and (factor := sizing.largest_factor(study, asked, working.replicas / fewest)):
        found.growth = _growth(study, factor)
    if not study.on_whole(asked).meets_goals:
        found.remedies = remedies(study, fewest and fewest + asked.down)
        found.cheapest_remedy = found.remedies[0].name if found.remedies else None
    return found


def _growth(study: Study, factor: float) -> Growth:
    asked, error = study.scenario, study.model.speed_error
    low: float | None = factor
    high: float | None = factor
    if error and (middle := sizing.factor_on_stretch(study, asked, factor)):
        ends = (
            sizing.factor_on_stretch(study, asked, middle / (1 + e), 1 + e) for e in (error, -error)
        )
        low, high = (end and factor * end / middle for end in ends)
    is_checked = study.known(asked.but(demand=asked.demand * factor)) is not None
    at_least = factor == sizing.MOST_FACTOR
    return Growth(factor, low and min(low, factor), max(high or 0, factor), at_least, is_checked)


def _asked(study: Study) -> ScenarioSummary:
    scenario, config = study.scenario, study.scenario.config
    return ScenarioSummary(
        replicas=scenario.replicas,
        replicas_down=scenario.down,
        demand=scenario.demand,
        teams=study.demand.only_teams,
        team_demand=study.demand.team_factors,
        policy=config.admission.policy,
        max_concurrency=config.admission.max_concurrency,
        off_peak=scenario.off_peak,
        input_scale=scenario.input_scale,
        overflow_after_s=float(config.overflow.when_wait_exceeds) if config.overflow else None,
        patience_s=scenario.patience_s,
    )


def _period(stretch: Stretch) -> dict[str, float]:
    return {
        "whole": stretch.whole,
        "calls": len(stretch.demand),
        "since_s": stretch.since_s,
        "duration_s": stretch.demand.duration,
    }


def _sampling_notes(study: Study, found: Answers) -> Iterator[str]:
    def described(stretch: Stretch, which: str = "busiest") -> str:
        calls, span = len(stretch.demand), words.duration(stretch.demand.duration)
        return f"the {which} {calls:,} of {len(study.demand):,} calls, which span {span}"

    if not (covered := study.on_whole(study.scenario).stretch).whole:
        yield f"The prediction and the answers are for {described(covered)}."
    if not (stretch := study.stretch(study.scenario)).whole:
        searched = described(stretch, "worst-served" if study.follows_misses else "busiest")
        yield (
            "The what-ifs, the intervals, any replicas beside an overflow, and every remedy but the"
            f" first come from {searched}. Targets are usually harder to meet there."
        )
    if found.growth.factor and not found.growth.on_whole_demand:
        yield "The growth left was searched only on the busiest part of the trace."
