"""Narrows in on the highest load that meets the targets: first with probes, then long stages."""

import math
from collections.abc import Sequence

import msgspec

from sidecar.planning import stats
from sidecar.planning.ramp.stage import By, OnTime, Purpose, Stage, finding_of, on_time

_PRECISION = 0.05
_PROBE_PRECISION = 0.12
# Of the most that it can do. Lighter loads than this take too long to sample.
_LIGHTEST = 1 / 32


class Capacity(msgspec.Struct, kw_only=True):
    # The highest load that long stages show, with 95% confidence, to meet every goal.
    load: float | None
    # The true capacity lies between these. An end that no stage established is None.
    interval: tuple[float | None, float | None]
    # The highest load whose samples met every goal, even if they were too few or a probe's.
    estimate: float | None
    # `load` held in a second stage.
    confirmed: bool
    # At `load`, or else at `estimate`, over its long stages.
    calls_per_s: float | None
    on_time: dict[str, OnTime]


class Search:
    def __init__(
        self, stages: Sequence[Stage], by: By, most: float, ceiling: float = math.inf
    ) -> None:
        """It tries loads up to `most`. `ceiling` is already known to be too much."""
        # By concurrency, the ladder's rungs serve as probes.
        stages = [stage for stage in stages if stage.by == by]
        self._long = [stage for stage in stages if stage.purpose == "search"]
        self._probes = [stage for stage in stages if stage.purpose != "search"]
        self._whole = by == "concurrency"
        self._most = most
        self._ceiling = ceiling
        self._failed = min([ceiling, *(s.load for s in stages if s.finding == "failed")])

    def next_stage(self) -> tuple[Purpose, float] | None:
        if not self._long:
            if load := self._next_load(self._probes, _PROBE_PRECISION):
                return "probe", load
            good, _ = self._bracket(self._probes)
            return ("search", good[0]) if good else None
        good, _ = self._bracket(self._long)
        again = good[0] if good and len(self._at(good[0])) < 2 else None
        # Time may run out, so it shows one load to be met before it tries a higher one.
        # At the end it repeats the best, which is more likely than the rest to have been lucky.
        first = again if self.capacity().load is None else None
        load = first or self._next_load(self._long, _PRECISION) or again
        return ("search", load) if load else None

    def capacity(self) -> Capacity:
        good, high = self._bracket(self._long)
        load = next((x for x in good if finding_of(self._pooled(x).values()) == "met"), None)
        probed = [each for each in self._bracket(self._probes)[0] if each < high]
        estimate = max(good or probed, default=None)
        rates = [stage.throughput.calls_per_s for stage in self._at(load or estimate)]
        return Capacity(
            load=load,
            interval=(load, None if self._failed == math.inf else self._failed),
            estimate=estimate,
            confirmed=len(self._at(load)) > 1,
            calls_per_s=sum(rates) / len(rates) if rates else None,
            on_time=self._pooled(load or estimate),
        )

    def _bracket(self, stages: Sequence[Stage]) -> tuple[list[float], float]:
        """The loads that looked good, highest first, and the lowest that did not.

        Luck can pass a load that is too high, so the lowest that looked bad bounds the rest.
        """
        high = min([self._failed, *(stage.load for stage in stages if self._too_high(stage))])
        return sorted({stage.load for stage in stages if stage.load < high}, reverse=True), high

    def _next_load(self, stages: Sequence[Stage], precision: float) -> float | None:
        """None once the bracket is this narrow, or there is nowhere left to go."""
        if not stages:
            return self._most
        good, high = self._bracket(stages)
        if good:
            low = good[0]
            higher = min(self._rounded(min((low + high) / 2, 2 * low)), self._most)
            return higher if higher > low and high > low * (1 + precision) else None
        # The further it has had to come down, the longer the step, up to a half.
        step = max(high * precision, (self._most - high) / 4)
        lower = min([high - step, *(self._suggested_by(s) for s in stages if s.load == high)])
        lower = self._rounded(max(lower, high / 2))
        return lower if lower >= (1 if self._whole else self._most * _LIGHTEST) else None

    def _suggested_by(self, stage: Stage) -> float:
        """The rate at which half the misses that the goals allow would be left.

        In a queue, the share that waits too long falls about exponentially with the spare capacity.
        """
        times_as_much = max(
            math.log((1 - each.goal) / 2) / math.log(min(1 - each.share, 0.99))
            if each.share is not None and each.share < each.goal
            else 1.0
            for each in stage.on_time.values()
        )
        spare = 0.0 if self._ceiling == math.inf else self._ceiling - stage.load
        return stage.load - spare * (times_as_much - 1)

    def _too_high(self, stage: Stage) -> bool:
        """Or too near to tell: two stages would have shown it, but for their misses."""
        if not stage.promising:
            return True
        return len(self._at(stage.load)) > 1 and any(
            each.lower_bound < each.goal <= stats.lower_bound(each.samples, each.samples)
            for each in self._pooled(stage.load).values()
        )

    def _at(self, load: float | None) -> list[Stage]:
        return [stage for stage in self._long if stage.load == load]

    def _pooled(self, load: float | None) -> dict[str, OnTime]:
        tallies = [stage.on_time for stage in self._at(load)]
        return {
            name: on_time(
                sum(each[name].met for each in tallies),
                sum(each[name].samples for each in tallies),
                first.goal,
                sum(each[name].unmeasured for each in tallies),
            )
            for name, first in (tallies[0].items() if tallies else ())
        }

    def _rounded(self, load: float) -> float:
        return math.floor(load) if self._whole else load
