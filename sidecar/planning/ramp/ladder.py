"""Tracks throughput as concurrency doubles, to find the most throughput and a concurrency limit."""

from collections.abc import Sequence

from sidecar.planning.ramp.stage import Stage

# Twice the concurrency for less than this much more is the top.
_LEAST_GAIN = 1.1
NEARLY_ALL = 0.95
# Between steps that are closer than this, noise would decide.
_FINEST_STEP = 1.13


class Ladder:
    def __init__(self, stages: Sequence[Stage], most: int) -> None:
        self._rungs = sorted((s for s in stages if s.purpose == "ladder"), key=lambda s: s.load)
        self._most = most

    @property
    def best(self) -> Stage | None:
        return max(self._rungs, key=_rate, default=None)

    @property
    def levelled_off(self) -> bool:
        if len(self._rungs) < 2:
            return False
        top = self._rungs[-1]
        halves = [rung for rung in self._rungs if rung.load <= top.load / 2]
        return bool(halves) and _rate(top) <= _LEAST_GAIN * max(map(_rate, halves))

    def next_concurrency(self) -> int | None:
        if not self._rungs:
            return 1
        top = int(self._rungs[-1].load)
        if not self.levelled_off:
            return min(2 * top, self._most) if top < self._most else None
        below, above = self._knee()
        if below is None or above.load <= max(below.load + 1, below.load * _FINEST_STEP):
            return None
        return int(below.load + above.load) // 2

    def max_concurrency(self) -> int | None:
        """The least that gives nearly all the throughput, or else the most that keeps pace."""
        if not self._rungs:
            return None
        below, above = self._knee()
        if not above.kept_pace:
            return int(below.load) if below else None
        return int(above.load) if self.levelled_off else None

    def _knee(self) -> tuple[Stage | None, Stage]:
        """The first rung at which more would not help, or would hurt, and the one before."""
        enough = NEARLY_ALL * max(map(_rate, self._rungs))
        place = next(
            n for n, rung in enumerate(self._rungs) if _rate(rung) >= enough or not rung.kept_pace
        )
        return self._rungs[place - 1] if place else None, self._rungs[place]


def _rate(stage: Stage) -> float:
    return stage.throughput.calls_per_s
