"""What the charts and the attainment table show: a fixed number of points, one for each step."""

from collections import Counter, deque
from collections.abc import Sequence
from itertools import takewhile

from msgspec import Struct

from sidecar.admin.live.census import Census
from sidecar.clock import Clock
from sidecar.observers import Observer, Reading, Sample
from sidecar.record import Phase
from sidecar.telemetry import catalogue as m
from sidecar.telemetry.readings import Readings
from sidecar.telemetry.series import Series

MAX_POINTS = 900
_SHORTEST_STEP = 2.0
# The class, then an objective and its verdict, or `outcome` and the outcome.
Counts = Counter[tuple[str, str, str]]


def step_for(span: float) -> float:
    return max(_SHORTEST_STEP, span / MAX_POINTS)


class Point(Struct):
    # On the monotonic clock, so that a jump of the wall clock cannot fold a chart.
    at: float
    # By class: the longest wait at this moment, and of the requests that ended in this step.
    waiting: dict[str, float]
    waited: dict[str, float]
    phases: dict[Phase, int]
    engine_queue: float | None
    # Shares of the whole, by GPU and by upstream.
    gpus: dict[str, float]
    kv_cache: dict[str, float]


class ChartHistory(Observer):
    name = "live_page"

    def __init__(self, clock: Clock, series: Series) -> None:
        self.readings = Readings(clock)
        self._series = series
        self._steps: deque[tuple[Point, Counts]] = deque(maxlen=MAX_POINTS)
        # When the last step closed.
        self._totals: Counts = Counter()

    def probed(self, reading: Reading) -> None:
        self.readings.probed(reading)

    def close_step(self, census: Census, waited: dict[str, float]) -> None:
        readings = self.readings.samples()
        queues = by_label(readings, "engine_waiting_requests", "upstream")
        totals = by_label(readings, "gpu_memory_total_bytes", "gpu")
        used = by_label(readings, "gpu_memory_used_bytes", "gpu")
        point = Point(
            at=census.at,
            waiting={name: round(c.oldest_wait_s, 3) for name, c in census.classes.items()},
            waited={name: round(wait, 3) for name, wait in waited.items()},
            phases={p: sum(c.phases[p] for c in census.classes.values()) for p in Phase},
            engine_queue=sum(queues.values()) if queues else None,
            gpus={gpu: round(n / totals[gpu], 4) for gpu, n in used.items() if totals.get(gpu)},
            kv_cache=by_label(readings, "engine_kv_cache_usage_ratio", "upstream"),
        )
        earlier, self._totals = self._totals, self._read_totals()
        self._steps.append((point, self._totals - earlier))

    def points(self, after: float) -> list[Point]:
        return [point for point, _ in self._since(after)][::-1]

    def counts(self, after: float) -> Counts:
        """Those of the steps that closed after this time, and of the step that is open."""
        total = self._read_totals() - self._totals
        for _, counts in self._since(after):
            for key, count in counts.items():
                total[key] += count
        return total

    def _read_totals(self) -> Counts:
        """From the metrics' own counters, so that the two cannot differ."""
        totals: Counts = Counter()
        for (name, objective, verdict), count in self._series.numbers[m.VERDICTS].items():
            totals[name, objective, verdict] = int(count)
        for (name, outcome), count in self._series.numbers[m.OUTCOMES].items():
            totals[name, "outcome", outcome] = int(count)
        return totals

    def _since(self, after: float) -> list[tuple[Point, Counts]]:
        return list(takewhile(lambda step: step[0].at > after, reversed(self._steps)))


def by_label(readings: Sequence[Sample], name: str, label: str) -> dict[str, float]:
    return {sample.labels[label]: sample.value for sample in readings if sample.name == name}
