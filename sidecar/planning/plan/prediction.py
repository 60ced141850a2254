"""Predicts the scenario's results, with intervals."""

import math
from collections import Counter

import msgspec

from sidecar.planning import stats
from sidecar.planning.plan.study import Measure, Study
from sidecar.planning.simulate.run import finite
from sidecar.planning.traces.columns import MOST_TEAMS


class Estimate(msgspec.Struct):
    value: float | None
    low: float | None = None
    high: float | None = None


class ClassPrediction(msgspec.Struct, kw_only=True):
    calls: int
    goal: float
    on_time: Estimate
    meets_goal: bool | None
    missed_by_objective: dict[str, int]


class TeamPrediction(msgspec.Struct, kw_only=True):
    calls: int
    on_time: Estimate
    wait_p95: Estimate


class Prediction(msgspec.Struct, kw_only=True):
    calls: int
    runs: int
    meets_targets: bool | None
    on_time: Estimate
    classes: dict[str, ClassPrediction]
    teams: dict[str, TeamPrediction]
    timings: dict[str, Estimate]
    peak_backlog: Estimate
    drain_seconds: Estimate
    replica_hours: float
    # The share of the working replicas' slot time that was used.
    utilization: float | None
    # Requests, retries included.
    outcomes: dict[str, int]
    overflowed: int
    # Calls whose task had already failed. They count as missed.
    never_made: int


def timings_of(study: Study) -> dict[str, Measure]:
    """A mean is of the calls that got that far. A percentile is of all."""
    return {
        "wait_mean": lambda run: run.mean("wait"),
        "wait_p95": lambda run: run.percentile("wait", 0.95),
        "first_token_p95": lambda run: (
            None if study.model.service_s else run.percentile("first_token", 0.95)
        ),
        "completion_mean": lambda run: run.mean("completion"),
        "completion_p95": lambda run: run.percentile("completion", 0.95),
    }


def predict(study: Study) -> Prediction:
    scenario, runs = study.scenario, study.on_whole(study.scenario)
    calls, seeds = runs.count(lambda run: len(run.demand)), len(runs.each)
    duration_s = runs.mean(lambda run: run.duration_s) or 0.0
    slot_s = duration_s * scenario.working * study.model.slots
    outcomes = sum((Counter(run.outcomes) for run in runs.each), Counter[str]())
    counts = study.demand.calls["team"].drop_nulls().value_counts()
    teams = counts.sort("count", "team", descending=[True, False])["team"][:MOST_TEAMS]
    return Prediction(
        calls=calls,
        runs=seeds,
        meets_targets=study.verdict(runs.meets_goals),
        on_time=_share(study, lambda run: run.on_time_share, calls),
        classes={name: _of_class(study, name) for name in runs.classes},
        teams={name: _of_team(study, name) for name in teams},
        timings={name: _estimate(study, measure) for name, measure in timings_of(study).items()},
        peak_backlog=_estimate(study, lambda run: run.peak_backlog),
        drain_seconds=_estimate(study, lambda run: run.drain_seconds),
        replica_hours=duration_s * scenario.replicas / 3600,
        utilization=runs.mean(lambda run: run.busy_slot_s / slot_s if slot_s else None),
        outcomes={name: math.ceil(total / seeds) for name, total in outcomes.items()},
        overflowed=runs.count(lambda run: int(run.calls["overflowed"].sum())),
        never_made=runs.count(lambda run: run.never_made),
    )


def _of_class(study: Study, name: str) -> ClassPrediction:
    runs = study.on_whole(study.scenario)
    found, seeds = runs.classes[name], len(runs.each)
    calls = math.ceil((found.met + found.missed) / seeds)
    share = _share(study, lambda r: r.classes[name].share if name in r.classes else None, calls)
    is_judged = all(target.class_name != name for target in study.unjudged)
    return ClassPrediction(
        calls=calls,
        goal=found.goal,
        on_time=Estimate(found.share, share.low, share.high),
        meets_goal=found.meets_goal and (is_judged or None),
        missed_by_objective={k: math.ceil(n / seeds) for k, n in found.missed_by_objective.items()},
    )


def _of_team(study: Study, name: str) -> TeamPrediction:
    calls = study.on_whole(study.scenario).count(lambda run: run.calls_of(name))
    return TeamPrediction(
        calls=calls,
        on_time=_share(study, lambda run: run.on_time_share_of(name), calls),
        wait_p95=_estimate(study, lambda run: run.percentile("wait", 0.95, name)),
    )


def _estimate(study: Study, measure: Measure, *, by_ratio: bool = True) -> Estimate:
    """The interval spans the seeds, and an engine as much faster and slower as the model allows.

    It is found on the stretch, and carried over to the whole where the two differ.
    """
    scenario, error = study.scenario, study.model.speed_error
    value = study.on_whole(scenario).mean(measure)
    middle = study.on_stretch(scenario).mean(measure)
    if value is None or middle is None or math.inf in (value, middle):
        return Estimate(finite(value))
    runs = (run for e in (-error, 0, error) for run in study.on_stretch(scenario, 1.0 + e).each)
    spread = [each for each in map(measure, runs) if each is not None]
    scale = value / middle if by_ratio and middle > value else 1.0
    low, high = (value + (end(spread) - middle) * scale for end in (min, max))
    return Estimate(value, max(0.0, min(low, value)), finite(max(high, value)))


def _share(study: Study, measure: Measure, calls: int) -> Estimate:
    """No narrower than that many calls could show."""
    found = _estimate(study, measure, by_ratio=False)
    if found.value is None or not calls:
        return found
    low, high = stats.interval(round(found.value * calls), calls)
    if found.low is not None and found.high is not None:
        low, high = min(low, found.low), max(high, found.high)
    return Estimate(found.value, low, min(1.0, high))
