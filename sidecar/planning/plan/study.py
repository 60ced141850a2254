"""Holds a plan's demand, model and scenario, and runs each simulation that its parts need once."""

import math
import statistics
from collections import Counter
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from pathlib import Path

import polars as pl

from sidecar import words
from sidecar.planning import simulate as simulator
from sidecar.planning.plan.sample import Stretch, busiest_stretch
from sidecar.planning.plan.targets import StatedTargets, Target, targets_of
from sidecar.planning.simulate import ClassRun, Demand, EngineModel, Scenario, SimulationRun
from sidecar.planning.simulate.changes import moved_off_peak
from sidecar.planning.traces import Trace

Measure = Callable[[SimulationRun], float | None]
# Calls, after the demand is multiplied. A plan runs a stretch some thirty times. Beyond the
# second, minutes and gigabytes would buy little.
STRETCH_CALLS, _MOST_CALLS = 1200, 2_000_000
# A stretch begins with empty engines, so it must outlast a call several times.
_FILLS, _FEWEST_CALLS = 5, 200
# A short trace is run with several seeds, so that chance does not decide an answer.
_CALLS_FOR_A_VERDICT, _MOST_SEEDS = 2000, 5
# Of the calls. With more still waiting at the last arrival, the backlog is growing.
_LEFT_WAITING = 0.02
# A stretch's misses only approximate those of the same calls in the whole demand.
_MISS_MARGIN = 1.25


@dataclass(frozen=True, eq=False)
class Runs:
    """One scenario on one stretch, with one or more seeds."""

    each: list[SimulationRun]
    stretch: Stretch
    sustained: bool

    @cached_property
    def classes(self) -> dict[str, ClassRun]:
        """Summed over the seeds."""
        pooled: dict[str, ClassRun] = {}
        for name, found in (item for run in self.each for item in run.classes.items()):
            total = pooled.setdefault(name, ClassRun(goal=found.goal))
            total.met += found.met
            total.missed += found.missed
            total.missed_by_objective = dict(
                Counter(total.missed_by_objective) + Counter(found.missed_by_objective)
            )
        return dict(sorted(pooled.items()))

    @property
    def meets_goals(self) -> bool:
        return all(found.meets_goal for found in self.classes.values())

    @cached_property
    def passes(self) -> bool:
        """It meets the goals, and would go on meeting them."""
        return self.meets_goals and (not self.sustained or all(map(_keeps_up, self.each)))

    def mean(self, measure: Measure) -> float | None:
        values = [value for value in map(measure, self.each) if value is not None]
        return statistics.fmean(values) if values else None

    def count(self, measure: Measure) -> int:
        return round(self.mean(measure) or 0)


@dataclass(frozen=True, kw_only=True, eq=False)
class Study:
    trace: Trace
    # All of it, before the scenario's changes.
    demand: Demand
    model: EngineModel
    calibration: simulator.EngineCalibration | None = None
    # What the user asked about. `stated` is already applied to its config.
    scenario: Scenario
    stated: StatedTargets = field(default_factory=StatedTargets)
    # As the user gave them, for a command that is to read the same trace.
    trace_arguments: Sequence[str] = ()
    config_file: Path | None = None
    show: Callable[[str], None] = field(default=lambda _: None)

    _stretches: dict[object, Stretch] = field(default_factory=dict, init=False)
    _runs: dict[object, Runs] = field(default_factory=dict, init=False)
    _misses: list[float] = field(default_factory=list, init=False)

    @cached_property
    def targets(self) -> list[Target]:
        config = self.scenario.config
        return list(
            targets_of(config, self.stated, self.trace, self.demand, self.model, self.calibration)
        )

    @property
    def unjudged(self) -> list[Target]:
        return [target for target in self.targets if target.unjudged]

    @property
    def can_size(self) -> bool:
        """Whether every target that the user chose can be judged."""
        return all(target.default for target in self.unjudged)

    def verdict(self, passes: bool) -> bool | None:
        """None where no target is missed, but one cannot be judged."""
        return None if passes and self.unjudged else passes

    @cached_property
    def load(self) -> simulator.LoadLevel:
        return simulator.load_level(self.demand)

    @property
    def follows_misses(self) -> bool:
        return bool(self._misses)

    def stretch(self, scenario: Scenario) -> Stretch:
        """What searches and comparisons run on. It is the whole demand, unless that is large."""
        at_once = self._whole(scenario).replicas_of_work * self.model.slots
        wanted = max(STRETCH_CALLS, len(self.demand) // 200) / 2 ** round(
            math.log2(scenario.demand)
        )
        calls = int(max(wanted, _FEWEST_CALLS, _FILLS * at_once))
        if len(self.demand) <= 2 * calls or calls * scenario.demand > _MOST_CALLS:
            return self._whole(scenario)
        return self._busiest(scenario, calls, self._misses)

    def is_sustained(self, scenario: Scenario) -> bool:
        """The demand is long and never lets up, so a backlog would get no rest."""
        peak, mean = self.stretch(scenario), self._whole(scenario).replicas_of_work
        return not peak.whole and mean >= peak.replicas_of_work / 2

    def on_stretch(self, scenario: Scenario, slowdown: float = 1.0) -> Runs:
        return self.run(scenario, self.stretch(scenario), slowdown)

    def on_whole(self, scenario: Scenario) -> Runs:
        """If this fails where the stretch passed, the stretch moves, once, to the misses.

        Otherwise any change would pass for a remedy there.
        """
        runs = self.run(scenario, self._whole(scenario))
        if not (runs.meets_goals or self._misses) and self.on_stretch(scenario).passes:
            failing = [name for name, found in runs.classes.items() if not found.meets_goal]
            missed = runs.each[0].calls.filter(pl.col("class").is_in(failing) & ~pl.col("on_time"))
            self._misses.extend(missed["at"].sort() + runs.stretch.since_s)
        return runs

    def known(self, scenario: Scenario) -> Runs | None:
        """`on_whole`, if it has been run."""
        return self._runs.get(_key(scenario, self._whole(scenario), 1.0))

    def deciding(self, scenario: Scenario) -> Runs:
        """`on_whole`, unless the stretch alone has more misses than the whole demand may have."""
        if known := self.known(scenario):
            return known
        runs = self.on_stretch(scenario)
        calls = dict(self.demand.calls["class"].value_counts().rows())
        for name, found in runs.classes.items():
            allowed = (1 - found.goal) * calls[name] * scenario.demand
            if not found.meets_goal and found.missed / len(runs.each) > allowed * _MISS_MARGIN:
                return runs
        return self.on_whole(scenario)

    def _whole(self, scenario: Scenario) -> Stretch:
        return self._busiest(scenario, min(len(self.demand), int(_MOST_CALLS / scenario.demand)))

    def _busiest(self, scenario: Scenario, calls: int, misses: Sequence[float] = ()) -> Stretch:
        if (key := (scenario.off_peak, calls, bool(misses))) not in self._stretches:
            demand = moved_off_peak(self.demand, scenario.off_peak)
            self._stretches[key] = busiest_stretch(demand, self.model, calls, misses)
        return self._stretches[key]

    def run(self, scenario: Scenario, stretch: Stretch, slowdown: float = 1.0) -> Runs:
        if (key := _key(scenario, stretch, slowdown)) not in self._runs:
            model, calls = self.model.slowed(slowdown), len(stretch.demand) * scenario.demand
            by_chance = model.prefill_noise or model.decode_noise or scenario.demand != 1
            seeds = min(_MOST_SEEDS, max(1, int(_CALLS_FOR_A_VERDICT / calls))) if by_chance else 1
            replicas = words.counted(scenario.replicas, "replica")

            def progress(share: float) -> None:
                self.show(f"simulating {calls:,.0f} calls on {replicas}: {share:.0%}")

            moved = scenario.but(off_peak=())
            each = [
                simulator.simulate(stretch.demand, moved, model, seed, progress)
                for seed in range(seeds)
            ]
            self._runs[key] = Runs(each, stretch, self.is_sustained(scenario))
        return self._runs[key]


def _key(scenario: Scenario, stretch: Stretch, slowdown: float) -> object:
    """A replica that is down changes only the cost, which is not read from a run."""
    working = scenario.but(replicas=scenario.working, down=0)
    return repr(working.but(demand=float(scenario.demand))), stretch, slowdown


def _keeps_up(run: SimulationRun) -> bool:
    at, waited = run.calls["at"].to_numpy(), run.calls["wait_s"].to_numpy()
    last = run.demand.calls["at"][-1]
    return bool(((at <= last) & (at + waited > last)).mean() <= _LEFT_WAITING)
