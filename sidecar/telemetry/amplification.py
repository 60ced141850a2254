"""How many arrivals each first attempt has lately turned into.

It is worked out from the counters of arrivals and retries, so a request costs nothing more.
"""

from collections import Counter, deque
from typing import NamedTuple

from sidecar.telemetry import catalogue as m
from sidecar.telemetry.series import Series

_STEP_S = 10.0
_WINDOW_S = 300.0


class _ArrivalTotals(NamedTuple):
    at: float
    # By class.
    arrivals: Counter[str]
    retries: Counter[str]


class Amplification:
    def __init__(self, series: Series, now: float) -> None:
        self._series = series
        self._totals = deque([self._read(now)])

    def advance(self, now: float) -> None:
        totals = self._totals
        if now - totals[-1].at >= _STEP_S:
            totals.append(self._read(now))
        while totals[0].at < now - _WINDOW_S:
            totals.popleft()

    def add_to(self, snapshot: Series, now: float) -> None:
        self.advance(now)
        old, new = self._totals[0], self._read(now)
        for name in new.arrivals:
            retries = new.retries[name] - old.retries[name]
            first_attempts = new.arrivals[name] - old.arrivals[name] - retries
            snapshot.set(m.RETRY_AMPLIFICATION, (name,), 1 + retries / max(1, first_attempts))

    def _read(self, now: float) -> _ArrivalTotals:
        totals = _ArrivalTotals(now, Counter(), Counter())
        for by_class, metric in ((totals.arrivals, m.ARRIVALS), (totals.retries, m.RETRIES)):
            for (name, _), count in self._series.numbers[metric].items():
                by_class[name] += int(count)
        return totals
