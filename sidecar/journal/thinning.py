"""Folds a probe's readings into one row for every few seconds, without losing the peaks."""

import math
from collections.abc import Mapping

from sidecar.journal.layout import StoredSeries, Window, is_counter
from sidecar.observers import Reading, Sample

WINDOW_SECONDS = 10.0


class OpenWindow:
    def __init__(self, probe: str, at: str, now: float) -> None:
        self.ends = now + WINDOW_SECONDS
        self.window = Window(at=at, probe=probe, series=[])
        self._by_labels: dict[frozenset[tuple[str, str]], StoredSeries] = {}

    def add(self, reading: Reading) -> None:
        labels: Mapping[str, str] = {"upstream": reading.upstream} if reading.upstream else {}
        health = Sample("probe_up", labels, float(bool(reading.ok)))
        for name, labels, value in (*reading.samples, health):
            if not math.isfinite(value):
                continue
            key = frozenset(labels.items())
            if (series := self._by_labels.get(key)) is None:
                series = self._by_labels[key] = StoredSeries(labels=dict(labels), values={})
                self.window.series.append(series)
            peak = series.peaks.pop(name, series.values.get(name, value))
            series.values[name] = value
            if peak > value and not is_counter(name):
                series.peaks[name] = peak
