"""Keeps an hour of the few series that the alert conditions read, and answers range queries."""

import math
from collections import deque
from collections.abc import Iterator
from itertools import pairwise, takewhile

from sidecar.telemetry.catalogue import COLD_START, PREFIX
from sidecar.telemetry.series import Labels, Series

_Numbers = dict[str, dict[Labels, float]]
_LONGEST_WINDOW = 3600.0
_READ_OVER_TIME = (
    "slo_verdicts_total",
    "outcomes_total",
    "upstream_up",
    "upstream_in_flight_requests",
    "output_events_total",
    "engine_output_tokens_total",
    "engine_restarts_total",
    "upstream_info",
    "on_demand_loads_total",
    "on_demand_load_seconds_total",
)


class SeriesHistory:
    def __init__(self) -> None:
        self._latest: _Numbers = {}
        self._earlier: deque[tuple[float, _Numbers]] = deque()

    def add(self, now: float, series: Series) -> None:
        self._latest = {m.name.removeprefix(PREFIX): found for m, found in series.numbers.items()}
        starts = series.histograms.get(COLD_START, {}).items()
        self._latest["cold_start_seconds_sum"] = {key: each.total for key, each in starts}
        self._latest["cold_start_seconds_count"] = {key: sum(each.counts) for key, each in starts}
        self._earlier.append((now, {name: self.now(name) for name in _READ_OVER_TIME}))
        while self._earlier[0][0] < now - _LONGEST_WINDOW:
            self._earlier.popleft()

    def now(self, name: str) -> dict[Labels, float]:
        return self._latest.get(name, {})

    def over(self, window: float, name: str, *labels: str) -> list[float]:
        """Newest first, like a range in PromQL: a time with no value is left out."""
        return [found[labels] for found in self._within(window, name) if labels in found]

    def zero_for(self, name: str, *labels: str) -> float:
        """Seconds since it was last anything else."""
        times = (at for at, numbers in reversed(self._earlier) if numbers[name].get(labels))
        return self._earlier[-1][0] - next(times, -math.inf)

    def labels_over(self, window: float, name: str) -> set[Labels]:
        return {labels for found in self._within(window, name) for labels in found}

    def increase(self, window: float, name: str, *labels: str) -> float:
        """An engine's counter starts again at zero when the engine does."""
        values = self.over(window, name, *labels)
        return sum(new - old if new >= old else new for new, old in pairwise(values))

    def _within(self, window: float, name: str) -> Iterator[dict[Labels, float]]:
        since = self._earlier[-1][0] - window
        entries = takewhile(lambda entry: entry[0] >= since, reversed(self._earlier))
        return (numbers[name] for _, numbers in entries)
