"""Holds a plan's demand, model and scenario, and runs the simulations that its parts share."""

import functools
import math
from collections.abc import Callable, Iterable
from dataclasses import dataclass, field

import numpy as np

from sidecar.planning.plan.sample import DemandSample, busiest_stretch
from sidecar.planning.plan.targets import StatedTargets, Target, targets_of
from sidecar.planning.simulate import Demand, EngineModel, Scenario, SimulationRun, simulate
from sidecar.planning.simulate.changes import moved_off_peak
from sidecar.planning.traces import Trace

MOST_REPLICAS = 1024
# Under half a second for each run.
SAMPLE_CALLS, _FEWEST_CALLS = 5000, 300
# After the demand is multiplied.
_MOST_CALLS = 60_000
# A short trace is run with several seeds, so that chance does not decide an answer.
_CALLS_FOR_A_VERDICT, _MOST_SEEDS = 2000, 5
# Of a stretch's calls. With more still waiting at its end, a longer one would not be served.
_LEFT_WAITING = 0.02


@dataclass(frozen=True, kw_only=True, eq=False)
class Study:
    trace: Trace
    # All of it, before the scenario's changes.
    demand: Demand
    model: EngineModel
    # What the user asked about.
    scenario: Scenario
    # Already applied to the scenario's config.
    stated: StatedTargets = field(default_factory=StatedTargets)
    show: Callable[[str], None] = field(default=lambda _: None)

    _samples: dict[tuple[tuple[str, ...], int], DemandSample] = field(default_factory=dict)
    _runs: dict[tuple[str, int, float], SimulationRun] = field(default_factory=dict)
    _misses: list[float] = field(default_factory=list)

    @property
    def unjudged(self) -> list[Target]:
        found = targets_of(self.scenario.config, self.stated, self.trace, self.demand, self.model)
        return [target for target in found if target.unjudged]

    @property
    def sample(self) -> DemandSample:
        """What searches and comparisons run on. It is the whole demand, unless that is large."""
        return self.sample_for(self.scenario)

    def sample_for(self, scenario: Scenario) -> DemandSample:
        """Shorter for a far heavier demand, so that no run takes much longer than another."""
        halvings = max(0, math.ceil(math.log2(scenario.demand)) - 1)
        calls = min(max(_FEWEST_CALLS, SAMPLE_CALLS >> halvings), _MOST_CALLS >> (halvings + 1))
        if (key := (scenario.off_peak, calls)) not in self._samples:
            demand = moved_off_peak(self.demand, scenario.off_peak)
            self._samples[key] = busiest_stretch(demand, self.model, calls, self._misses)
        return self._samples[key]

    def look_at(self, misses: Iterable[float]) -> None:
        """Moves the sample to where most of these arrival times are."""
        self._misses[:] = sorted(misses)
        self._samples.clear()
        self._runs.clear()

    @property
    def follows_misses(self) -> bool:
        return bool(self._misses)

    def run(self, scenario: Scenario, seed: int = 0, slowdown: float = 1.0) -> SimulationRun:
        """On the sample."""
        key = repr(scenario), seed, slowdown
        if scenario.controller or key not in self._runs:
            demand, model = self.sample_for(scenario).demand, self.model.slowed(slowdown)
            self._runs[key] = simulate(demand, scenario.but(off_peak=()), model, seed)
        return self._runs[key]

    def runs(self, scenario: Scenario, slowdown: float = 1.0) -> list[SimulationRun]:
        """On the sample, as often as it takes to even out chance."""
        model, calls = self.model, len(self.sample_for(scenario).demand) * scenario.demand
        by_chance = model.prefill_noise or model.decode_noise or scenario.demand != 1
        seeds = min(_MOST_SEEDS, math.ceil(_CALLS_FOR_A_VERDICT / calls)) if by_chance else 1
        return [self.run(scenario, seed, slowdown) for seed in range(seeds)]

    def meets_targets(self, runs: list[SimulationRun]) -> bool:
        for name in {name for run in runs for name in run.classes}:
            found = [run.classes[name] for run in runs if name in run.classes]
            met, missed = sum(c.met for c in found), sum(c.missed for c in found)
            if met + missed and met / (met + missed) < found[0].goal:
                return False
        return not self.sample.sustained or all(map(_keeps_up, runs))

    def fewest_replicas(
        self, scenario: Scenario, slowdown: float = 1.0, near: int | None = None
    ) -> int | None:
        """That meet the targets, counting those that are down. None if no number would."""

        @functools.cache
        def meets(working: int) -> bool:
            self.show(f"trying {working} replicas")
            tried = scenario.but(replicas=working, down=0)
            return self.meets_targets(self.runs(tried, slowdown))

        def has_one_to_spare(working: int) -> bool:
            runs = self.runs(scenario.but(replicas=working, down=0), slowdown)
            return all(run.peak_backlog <= working for run in runs)

        # It starts near the answer, because a hopeless run and a huge one are both slow.
        sample = self.sample_for(scenario)
        most = min(MOST_REPLICAS, math.ceil(len(sample.demand) * scenario.demand))
        guess = near or sample.replicas_of_work * scenario.demand * slowdown
        too_few, enough, step = 0, int(np.clip(math.ceil(guess), 1, most)), 1
        if meets(enough):
            while enough > step and meets(enough - step):
                enough, step = enough - step, step * 2
            too_few = max(0, enough - step)
        else:
            step = math.ceil(enough / (10 if near else 4))
            while not meets(enough):
                if enough == most or has_one_to_spare(enough):
                    return None
                too_few, enough, step = enough, min(most, enough + step), step * 3
        while enough - too_few > 1:
            middle = (too_few + enough) // 2
            too_few, enough = (too_few, middle) if meets(middle) else (middle, enough)
        return enough + scenario.down


def _keeps_up(run: SimulationRun) -> bool:
    at, waited = run.calls["at"].to_numpy(), run.calls["wait_s"].to_numpy()
    last = run.demand.calls["at"][-1]
    return bool(((at <= last) & (at + waited > last)).mean() <= _LEFT_WAITING)
