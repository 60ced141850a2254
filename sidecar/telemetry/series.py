"""The values behind the metrics.

prometheus-client's own classes take a lock for each sample, and can neither take a batch of
observations nor merge two series. Everything here happens on the event loop, so these need none.
"""

import operator
from collections import defaultdict
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field
from itertools import product
from typing import NamedTuple

from sidecar.telemetry.catalogue import Metric

Labels = tuple[str, ...]


class Exemplar(NamedTuple):
    trace_id: str
    value: float
    wall: float


@dataclass(slots=True)
class Histogram:
    edges: Sequence[float]
    # Not cumulative. The last one is for values past every edge.
    counts: list[int]
    total: float = 0.0
    # The latest for each bucket.
    exemplars: dict[int, Exemplar] = field(default_factory=dict)

    def add(self, counts: Sequence[int], total: float, edges: Sequence[float]) -> None:
        """`edges` may lack some of ours. A count stays under the edge that it was under."""
        if edges != self.edges:
            under = dict(zip(edges, counts, strict=False))
            counts = [*(under.get(edge, 0) for edge in self.edges), counts[-1]]
        self.counts = list(map(operator.add, self.counts, counts))
        self.total += total

    def copy(self) -> "Histogram":
        return Histogram(self.edges, self.counts.copy(), self.total, self.exemplars.copy())


class Series:
    """A set of series, each created by its first use."""

    def __init__(self) -> None:
        self.numbers = defaultdict[Metric, dict[Labels, float]](lambda: defaultdict(int))
        self.histograms: dict[Metric, dict[Labels, Histogram]] = {}

    def add(self, metric: Metric, labels: Labels, amount: float = 1) -> None:
        self.numbers[metric][labels] += amount

    def start_at_zero(self, metric: Metric, *label_values: Iterable[str]) -> None:
        """Prometheus cannot see the first increment of a series that it has never scraped."""
        for labels in product(*label_values):
            self.add(metric, labels, 0)

    def set(self, metric: Metric, labels: Labels, value: float) -> None:
        self.numbers[metric][labels] = value

    def histogram(self, metric: Metric, labels: Labels, edges: Sequence[float]) -> Histogram:
        try:
            return self.histograms[metric][labels]
        except KeyError:
            new = Histogram(edges, [0] * (len(edges) + 1))
            return self.histograms.setdefault(metric, {}).setdefault(labels, new)

    def add_edges(self, metric: Metric, edges: Sequence[float]) -> None:
        """`edges` holds all the earlier ones, so that no bucket's count falls."""
        for labels, old in self.histograms.pop(metric, {}).items():
            self.histogram(metric, labels, edges).add(old.counts, old.total, old.edges)

    def copy(self) -> "Series":
        copy = Series()
        copy.numbers.update((metric, numbers.copy()) for metric, numbers in self.numbers.items())
        copy.histograms = {
            metric: {labels: histogram.copy() for labels, histogram in histograms.items()}
            for metric, histograms in self.histograms.items()
        }
        return copy

    def remove(self, label: str, value: str, metrics: Iterable[Metric]) -> None:
        for metric in metrics:
            at = metric.labels.index(label)
            for series in (self.numbers.get(metric, {}), self.histograms.get(metric, {})):
                for labels in [labels for labels in series if labels[at] == value]:
                    del series[labels]

    def merge(self, label: str, old: str, new: str) -> None:
        """Move every series with this label's `old` value into its `new` one, keeping the sums."""

        def moves(metric: Metric, keys: list[Labels]) -> list[tuple[Labels, Labels]]:
            if label not in metric.labels:
                return []
            at = metric.labels.index(label)
            return [(key, (*key[:at], new, *key[at + 1 :])) for key in keys if key[at] == old]

        for metric, numbers in self.numbers.items():
            for source, target in moves(metric, list(numbers)):
                self.add(metric, target, numbers.pop(source))
        for metric, histograms in self.histograms.items():
            for source, target in moves(metric, list(histograms)):
                moved = histograms.pop(source)
                self.histogram(metric, target, moved.edges).add(
                    moved.counts, moved.total, moved.edges
                )
