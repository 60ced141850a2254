"""Bisects for the highest load that meets the targets."""

import math
from collections.abc import Sequence

import msgspec

from sidecar.planning import stats
from sidecar.planning.ramp.stage import By, OnTime, Stage, finding_of, on_time

PRECISION = 0.05
# Of the most that it can do. Lighter loads than this take too long to sample.
_LIGHTEST = 1 / 32


class Capacity(msgspec.Struct, kw_only=True):
    # The highest load that is shown, with 95% confidence, to meet every goal.
    load: float | None
    # The true capacity lies between these. An end that no stage established is None.
    interval: tuple[float | None, float | None]
    # The highest load whose samples met every goal, even if they were too few to show it.
    estimate: float | None
    # `load` held in a second stage.
    confirmed: bool
    # At `load`, or else at `estimate`, over all its stages.
    calls_per_s: float | None
    on_time: dict[str, OnTime]


class Search:
    def __init__(
        self, stages: Sequence[Stage], by: By, start: float, most: float, ceiling: float = math.inf
    ) -> None:
        """It tries loads up to `most`. `ceiling` is already known to be too much."""
        self._stages = [stage for stage in stages if stage.purpose == "search"]
        self._whole = by == "concurrency"
        self._start = start
        self._most = most
        self._ceiling = ceiling
        # Luck can pass a load that is too high, so the lowest that looked bad bounds the rest.
        self._high = min([self._ceiling, *(s.load for s in self._stages if self._too_high(s))])
        self._good = sorted({s.load for s in self._stages if s.load < self._high}, reverse=True)

    def next_load(self) -> float | None:
        if not self._stages:
            return self._start
        high = self._high
        if not self._good:
            lower = self._rounded(high / 2)
            return lower if lower >= (1 if self._whole else self._most * _LIGHTEST) else None
        low = self._good[0]
        higher = min(2 * low if high == math.inf else self._rounded((low + high) / 2), self._most)
        if higher > low and high > low * (1 + PRECISION):
            return higher
        # The best of several stages is more likely than the rest to have been lucky.
        return low if len(self._at(low)) < 2 else None

    def capacity(self) -> Capacity:
        shown = (load for load in self._good if finding_of(self._pooled(load).values()) == "met")
        load, estimate = next(shown, None), next(iter(self._good), None)
        high = min([self._ceiling, *(s.load for s in self._stages if s.finding == "failed")])
        rates = [stage.throughput.calls_per_s for stage in self._at(load or estimate)]
        return Capacity(
            load=load,
            interval=(load, None if high == math.inf else high),
            estimate=estimate,
            confirmed=len(self._at(load)) > 1,
            calls_per_s=sum(rates) / len(rates) if rates else None,
            on_time=self._pooled(load or estimate),
        )

    def _too_high(self, stage: Stage) -> bool:
        """Or too near to tell: two stages would have shown it, but for their misses."""
        if not stage.promising:
            return True
        return len(self._at(stage.load)) > 1 and any(
            each.lower_bound < each.goal <= stats.lower_bound(each.samples, each.samples)
            for each in self._pooled(stage.load).values()
        )

    def _at(self, load: float | None) -> list[Stage]:
        return [stage for stage in self._stages if stage.load == load]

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
