"""Raises the concurrency in large steps, to find the most throughput and a concurrency limit."""

import math
from collections.abc import Sequence

from sidecar.planning.ramp.stage import Stage

_STEP = 4
# Twice the concurrency for less than this much more is the top.
_LEAST_GAIN = 1.1
_NEARLY_ALL = 0.95
# Between steps that are closer than this, noise would decide.
_FINEST_STEP = 1.13


class Ladder:
    def __init__(self, stages: Sequence[Stage], most: int) -> None:
        self.rungs = sorted((s for s in stages if s.purpose == "ladder"), key=lambda s: s.load)
        self._most = most
        self.best = max(self.rungs, key=_rate, default=None)
        # The most throughput, in calls a second.
        self.offline = _rate(self.best) if self.best else 0.0
        halves = [rung for rung in self.rungs if rung.load <= self.rungs[-1].load / 2]
        self.levelled_off = any(_rate(self.rungs[-1]) <= _LEAST_GAIN * _rate(r) for r in halves)

    def next_concurrency(self) -> int | None:
        if not self.rungs:
            return min(_STEP, self._most)
        if not self.levelled_off and (higher := self._climb()):
            return higher
        below, above = self._knee()
        if above.kept_pace and not self.levelled_off:
            return None
        too_few = below.load if below else 0
        if below and above.kept_pace and _rate(below):
            # Throughput grows at most in proportion, which rules out some more.
            too_few = math.ceil(below.load * _NEARLY_ALL * self.offline / _rate(below)) - 1
        if above.load <= max(too_few + 1, too_few * _FINEST_STEP):
            return None
        return int(too_few + above.load) // 2

    def max_concurrency(self) -> int | None:
        """The least that gives nearly all the throughput, or else the most that keeps pace."""
        if self.next_concurrency():
            return None
        below, above = self._knee()
        if not above.kept_pace:
            return int(below.load) if below else None
        return int(above.load) if self.levelled_off else None

    def _climb(self) -> int | None:
        """Where calls waited, it tries as many as were being served, and then twice that.

        Waits may be estimates, so they only choose the next rung. Throughput alone decides.
        """
        top = self.rungs[-1]
        load, served = int(top.load), round(top.throughput.being_served)
        waited = 0 < served * _FINEST_STEP < load
        if waited and all(rung.load != served for rung in self.rungs):
            return served
        if waited and 2 * served > load:
            higher = 2 * served
        else:
            doubled = all(_rate(top) >= 2 * _rate(rung) for rung in self.rungs[:-1])
            higher = load * (_STEP if doubled and not waited else 2)
        return min(higher, self._most) if load < self._most else None

    def _knee(self) -> tuple[Stage | None, Stage]:
        """The first rung at which more would not help, or would hurt, and the one before."""
        enough = _NEARLY_ALL * self.offline
        place = next(n for n, r in enumerate(self.rungs) if _rate(r) >= enough or not r.kept_pace)
        return self.rungs[place - 1] if place else None, self.rungs[place]


def _rate(stage: Stage) -> float:
    return stage.throughput.calls_per_s
