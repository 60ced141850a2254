"""Predicts the scenario's results, with intervals."""

import math
import statistics
from collections import Counter
from collections.abc import Callable

import msgspec
import polars as pl

from sidecar.planning import stats
from sidecar.planning.plan.sample import DemandSample, busiest_stretch
from sidecar.planning.plan.study import Study
from sidecar.planning.simulate import SimulationRun, simulate
from sidecar.planning.simulate.changes import moved_off_peak
from sidecar.planning.simulate.run import finite
from sidecar.planning.traces.columns import MOST_TEAMS

# Beyond this, minutes and gigabytes would buy little.
MOST_CALLS = 2_000_000
Measure = Callable[[SimulationRun], float | None]


class Estimate(msgspec.Struct):
    value: float | None
    low: float | None
    high: float | None


class Timings(msgspec.Struct, kw_only=True):
    """In seconds. A mean is of the calls that got that far.

    A percentile that falls on one that did not is None.
    """

    wait_mean: Estimate
    wait_p95: Estimate
    first_token_p95: Estimate
    completion_mean: Estimate
    completion_p95: Estimate


class ClassPrediction(msgspec.Struct, kw_only=True):
    calls: int
    goal: float
    on_time: Estimate
    meets_goal: bool
    missed_by_objective: dict[str, int]


class TeamPrediction(msgspec.Struct, kw_only=True):
    calls: int
    on_time: Estimate
    wait_p95: Estimate


class Prediction(msgspec.Struct, kw_only=True):
    calls: int
    runs: int
    meets_targets: bool
    on_time: Estimate
    classes: dict[str, ClassPrediction]
    teams: dict[str, TeamPrediction]
    timings: Timings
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


class Predictor:
    """Intervals span the seeds, and an engine as much faster and slower as the model allows."""

    def __init__(self, study: Study) -> None:
        self._study = study
        scenario, error = study.scenario, study.model.speed_error
        self.covers: DemandSample = study.sample
        self.runs = study.runs(scenario) if self.covers.whole else [self._run_all()]
        if not self.runs[0].meets_targets and not study.sample.whole:
            self._follow_the_misses(self.runs[0])
        self._middle = study.runs(scenario)
        study.show("finding the intervals")
        edges = (study.runs(scenario, 1 + e) for e in ((-error, error) if error else ()))
        self._spread = [run for runs in (self._middle, *edges) for run in runs]

    def prediction(self) -> Prediction:
        runs, estimate = self.runs, self._estimate
        names = sorted({name for run in runs for name in run.classes})
        classes = {name: self._of_class(name) for name in names}
        calls = self._count(lambda run: len(run.demand))
        working = self._study.scenario.replicas - self._study.scenario.down
        slot_s = sum(run.duration_s for run in runs) * working * self._study.model.slots
        outcomes = sum((Counter(run.outcomes) for run in runs), Counter[str]())
        return Prediction(
            calls=calls,
            runs=len(runs),
            meets_targets=all(found.meets_goal for found in classes.values()),
            on_time=self._share(lambda run: run.on_time_share, calls),
            classes=classes,
            teams=self.teams(),
            timings=Timings(
                wait_mean=estimate(lambda run: run.mean("wait")),
                wait_p95=estimate(lambda run: run.percentile("wait", 0.95)),
                first_token_p95=estimate(lambda run: run.percentile("first_token", 0.95)),
                completion_mean=estimate(lambda run: run.mean("completion")),
                completion_p95=estimate(lambda run: run.percentile("completion", 0.95)),
            ),
            peak_backlog=estimate(lambda run: run.peak_backlog),
            drain_seconds=estimate(lambda run: run.drain_seconds),
            replica_hours=statistics.fmean(run.replica_hours for run in runs),
            utilization=sum(run.busy_slot_s for run in runs) / slot_s if slot_s else None,
            outcomes=self._per_run(outcomes),
            overflowed=self._count(lambda run: int(run.calls["overflowed"].sum())),
            never_made=self._count(lambda run: run.never_made),
        )

    def teams(self) -> dict[str, TeamPrediction]:
        """Those with the most calls come first."""
        counts = self._study.demand.calls["team"].drop_nulls().value_counts()
        largest = counts.sort("count", "team", descending=[True, False])["team"][:MOST_TEAMS]
        return {name: self._of_team(name) for name in largest}

    def _of_team(self, name: str) -> TeamPrediction:
        calls = self._count(lambda run: run.calls_of(name))
        return TeamPrediction(
            calls=calls,
            on_time=self._share(lambda run: run.on_time_share_of(name), calls),
            wait_p95=self._estimate(lambda run: run.percentile("wait", 0.95, name)),
        )

    def _run_all(self) -> SimulationRun:
        study, scenario = self._study, self._study.scenario
        demand = moved_off_peak(study.demand, scenario.off_peak)
        self.covers = busiest_stretch(demand, study.model, int(MOST_CALLS / scenario.demand))
        return simulate(
            self.covers.demand,
            scenario.but(off_peak=()),
            study.model,
            progress=lambda share: study.show(f"simulating: {share:.0%}"),
        )

    def _follow_the_misses(self, run: SimulationRun) -> None:
        """On a stretch that already meets the targets, any change would pass for a remedy."""
        study = self._study
        if study.meets_targets(study.runs(study.scenario)):
            failing = [name for name, found in run.classes.items() if not found.meets_goal]
            missed = run.calls.filter(pl.col("class").is_in(failing) & ~pl.col("on_time"))
            study.look_at(missed["at"] + self.covers.since_s)

    def _of_class(self, name: str) -> ClassPrediction:
        found = [run.classes[name] for run in self.runs if name in run.classes]
        met, judged = sum(c.met for c in found), sum(c.met + c.missed for c in found)
        calls = math.ceil(judged / len(self.runs))
        misses = sum((Counter(c.missed_by_objective) for c in found), Counter[str]())
        share = self._share(lambda r: r.classes[name].share if name in r.classes else None, calls)
        share.value = met / judged if judged else None
        return ClassPrediction(
            calls=calls,
            goal=found[0].goal,
            on_time=share,
            meets_goal=share.value is None or share.value >= found[0].goal,
            missed_by_objective=self._per_run(misses),
        )

    def _count(self, measure: Callable[[SimulationRun], int]) -> int:
        return round(statistics.fmean(map(measure, self.runs)))

    def _per_run(self, totals: Counter[str]) -> dict[str, int]:
        return {name: math.ceil(total / len(self.runs)) for name, total in totals.items()}

    def _estimate(self, measure: Measure, *, by_ratio: bool = True) -> Estimate:
        """The sample's spread, carried over to the whole where the two differ."""
        values, middles, spread = (
            [value for value in map(measure, runs) if value is not None]
            for runs in (self.runs, self._middle, self._spread)
        )
        value = statistics.fmean(values) if values else None
        middle = statistics.fmean(middles) if middles else math.inf
        if value is None or math.inf in (value, middle):
            return Estimate(finite(value), None, None)
        scale = value / middle if by_ratio and middle > value else 1.0
        low, high = (value + (end(spread) - middle) * scale for end in (min, max))
        return Estimate(value, max(0.0, min(low, value)), finite(max(high, value)))

    def _share(self, measure: Measure, calls: int) -> Estimate:
        """No narrower than that many calls could show."""
        found = self._estimate(measure, by_ratio=False)
        if found.value is None or not calls:
            return found
        low, high = stats.interval(round(found.value * calls), calls)
        if found.low is not None and found.high is not None:
            low, high = min(low, found.low), max(high, found.high)
        return Estimate(found.value, low, min(1.0, high))
