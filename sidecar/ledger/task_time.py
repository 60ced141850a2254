"""Divides a task's time among what its calls were doing. Overlapping calls count once."""

from collections.abc import Iterable
from enum import IntEnum

# Beyond this, spans are summed even though a call that overlaps them is still in flight.
_MAX_SPANS = 1024


class Doing(IntEnum):
    """When calls overlap, the moment goes to the lowest of these that any of them was doing."""

    MODEL = 0
    UNSPLIT = 1
    WAITING = 2


Span = tuple[float, float, Doing]
# Until when it is summed, the totals in the order of `Doing`, and the spans after that.
SavedTime = tuple[float, list[float], list[Span]]


class TaskTime:
    def __init__(self, start: float) -> None:
        self._summed_until = start
        self._totals = dict.fromkeys(Doing, 0.0)
        self._spans: list[Span] = []

    @classmethod
    def restored(cls, saved: SavedTime, shift: float) -> "TaskTime":
        summed_until, totals, spans = saved
        time = cls(summed_until + shift)
        time._totals = dict(zip(Doing, totals, strict=True))
        time._spans = [(start + shift, end + shift, doing) for start, end, doing in spans]
        return time

    def saved(self) -> SavedTime:
        return self._summed_until, [*self._totals.values()], self._spans

    def add(self, spans: Iterable[Span]) -> None:
        self._spans += (span for span in spans if span[1] > max(span[0], self._summed_until))

    def settle(self, quiet_before: float, now: float) -> None:
        """Nothing that is added later will begin before `quiet_before`."""
        until = quiet_before
        if until < now:
            if len(self._spans) < _MAX_SPANS:
                return
            ends = sorted(end for _, end, _ in self._spans)
            until = max(until, ends[len(ends) // 2])
        self._totals = self.totals(until)
        self._spans = [span for span in self._spans if span[1] > until]
        self._summed_until = max(self._summed_until, until)

    def totals(self, until: float, unfinished: Iterable[Span] = ()) -> dict[Doing, float]:
        totals = self._totals.copy()
        edges = sorted(
            (min(max(at, self._summed_until), until), step, doing)
            for start, end, doing in (*self._spans, *unfinished)
            for at, step in ((start, 1), (end, -1))
        )
        active = [0] * len(Doing)
        previous = self._summed_until
        for at, step, doing in edges:
            if (leading := next((d for d in Doing if active[d] > 0), None)) is not None:
                totals[leading] += at - previous
            active[doing] += step
            previous = at
        return totals
