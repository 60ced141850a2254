"""The few series that the conditions read, kept for as long as they look back."""

from collections import deque
from itertools import pairwise, takewhile

from sidecar.telemetry.catalogue import PREFIX
from sidecar.telemetry.series import Labels, Series

_Numbers = dict[str, dict[Labels, float]]
_LONGEST_WINDOW = 3600.0
_READ_OVER_TIME = (
    "slo_verdicts_total",
    "upstream_up",
    "upstream_in_flight_requests",
    "output_events_total",
    "engine_output_tokens_total",
    "engine_restarts_total",
)


class Past:
    def __init__(self) -> None:
        self._latest: _Numbers = {}
        self._earlier: deque[tuple[float, _Numbers]] = deque()

    def add(self, now: float, series: Series) -> None:
        self._latest = {m.name.removeprefix(PREFIX): found for m, found in series.numbers.items()}
        self._earlier.append((now, {name: self.now(name) for name in _READ_OVER_TIME}))
        while self._earlier[0][0] < now - _LONGEST_WINDOW:
            self._earlier.popleft()

    def now(self, name: str) -> dict[Labels, float]:
        return self._latest.get(name, {})

    def over(self, window: float, name: str, *labels: str) -> list[float]:
        """Newest first, like a range in PromQL: a time with no value is left out."""
        since = self._earlier[-1][0] - window
        within = takewhile(lambda entry: entry[0] >= since, reversed(self._earlier))
        return [numbers[name][labels] for _, numbers in within if labels in numbers[name]]

    def increase(self, window: float, name: str, *labels: str) -> float:
        """An engine's counter starts again at zero when the engine does."""
        values = self.over(window, name, *labels)
        return sum(new - old if new >= old else new for new, old in pairwise(values))
