"""The report's charts. Each has a bounded number of points, however long the trace."""

import math
from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np
import polars as pl
from numpy.typing import NDArray

from sidecar import words
from sidecar.planning.pages import Chart, ChartSeries, Mark, Tone
from sidecar.planning.pages.report_incidents import incident_marks, local
from sidecar.planning.pages.report_service import MEASURE_NAMES
from sidecar.planning.report.arrivals import MINUTE, arrival_times
from sidecar.planning.report.demand import lengths
from sidecar.planning.report.incidents import ReportedIncident
from sidecar.planning.report.lineages import CLASS, Population, verdict
from sidecar.planning.report.operation import GPU_USED, HIGHEST, KV_CACHE, gpu_names, peaks
from sidecar.planning.report.service import ServiceSummary
from sidecar.planning.stats import rank_frame
from sidecar.planning.traces import Trace, verdict_column
from sidecar.record import Objective, Verdict

_MOST_BARS, _MOST_SERIES, _CURVE_POINTS = 120, 7, 300
_STEPS = (1, 2, 5, 10, 15, 30, 60, 120, 300, 600, 1800, 3600, 7200, 21600, 43200, 86400)
_GIB = 2**30
_LENGTH_TITLES = {"input_tokens": "Input length", "output_tokens": "Output length"}


class TimeAxis:
    """Divides the trace's duration into equal buckets, and marks its incidents."""

    def __init__(self, everyone: Population, incidents: Sequence[ReportedIncident]) -> None:
        trace = everyone.trace
        least = max(trace.duration / _MOST_BARS, 5 * (trace.grid_s or 0))
        self.step = next((s for s in _STEPS if s >= least), math.ceil(least / 86400) * 86400)
        self.edges = np.arange(trace.duration // self.step + 2) * self.step
        middles = self.edges[:-1] + self.step / 2
        self.x: list[Any]
        self.marks: list[Mark] = []
        if trace.start is None:
            self.x, self.label = (middles / MINUTE).tolist(), "Minutes from the start"
            return
        zone = trace.zone
        self.x, self.label = [local(trace.start + at, zone) for at in middles], zone.key
        self.marks = incident_marks(incidents, zone, trace.start, trace.start + self.edges[-1])

    def counts(self, rows: pl.LazyFrame) -> NDArray[np.float64]:
        steps = (arrival_times(rows) // self.step).astype(np.int64)
        return np.bincount(steps, minlength=len(self.x)).astype(float)


def demand_charts(everyone: Population, time: TimeAxis) -> Iterator[Chart]:
    # Scaling a short step up to a minute would show more than the busiest minute had.
    scale = min(MINUTE / time.step, 1)
    series = [
        ChartSeries(name, time.x, (time.counts(roots) * scale).tolist(), "bars")
        for name, roots in _by_class(everyone, everyone.roots)
    ]
    title = f"Arrivals, in steps of {words.duration(time.step)}"
    unit = "Mean per minute" if scale < 1 else "Arrivals"
    yield Chart(title, series, time.label, unit, time.marks, stacked=True, wide=True)
    for measure, title in _LENGTH_TITLES.items():
        counts = {
            name: _by_doubling(values)
            for name, rows in _by_class(everyone, everyone.lineages)
            if len(values := lengths(rows, measure))
        }
        if used := np.flatnonzero(sum(counts.values())).tolist():
            powers = range(used[0], used[-1] + 1)
            labels = [f"{2**p:,}" for p in powers]
            bars = [ChartSeries(n, labels, c[powers].tolist(), "bars") for n, c in counts.items()]
            yield Chart(title, bars, "Tokens, up to", "Arrivals", stacked=True)


def _by_doubling(values: NDArray[np.int64]) -> NDArray[np.int64]:
    return np.bincount(np.searchsorted(2 ** np.arange(63), values), minlength=64)


def _by_class(everyone: Population, rows: pl.LazyFrame) -> Iterator[tuple[str, pl.LazyFrame]]:
    named, rest = everyone.classes[:_MOST_SERIES], everyone.classes[_MOST_SERIES:]
    yield from ((name, rows.filter(CLASS.eq(name))) for name in named)
    if rest:
        yield f"{len(rest)} more", rows.filter(~CLASS.cast(pl.String).is_in(named))


def service_charts(
    everyone: Population, summary: ServiceSummary, time: TimeAxis
) -> Iterator[Chart]:
    if everyone.trace.has(verdict_column(Objective.ON_TIME)):
        on_time = verdict(Objective.ON_TIME)
        kinds: list[tuple[str, pl.Expr, Tone]] = [
            ("On time", on_time == Verdict.MET.value, "good"),
            ("Late or failed", on_time == Verdict.MISSED.value, "bad"),
            ("Unmeasured", on_time == Verdict.UNMEASURED.value, "warn"),
            ("No verdict", on_time.is_null(), None),
        ]
        series = [
            ChartSeries(name, time.x, counts.tolist(), "bars", tone=tone)
            for name, which, tone in kinds
            if (counts := time.counts(everyone.lineages.filter(which))).any()
        ]
        per_step = f"Lineages per {words.duration(time.step)}"
        title = "Verdicts, by arrival"
        yield Chart(title, series, time.label, per_step, time.marks, stacked=True, wide=True)
    for measure in ("first_token", "completion"):
        if summary.overall.timings[measure].reached:
            yield _curves(everyone, summary, measure)


def _curves(everyone: Population, summary: ServiceSummary, measure: str) -> Chart:
    """A curve that stops short of 100% shows those that never got there."""
    series, slowest = [], 0.0
    for name, rows in _by_class(everyone, everyone.lineages):
        ranking = rank_frame(measure, rows, everyone.end)
        reached, timed = np.asarray(ranking.reached), len(ranking.reached)
        if not timed:
            series.append(ChartSeries(name, [], []))
            continue
        slowest = max(slowest, reached[-1])
        # Even steps, and finer ones in the tail.
        tail = timed - np.geomspace(1, timed, _CURVE_POINTS // 3)
        ranks = np.unique(np.r_[np.linspace(0, timed - 1, _CURVE_POINTS), tail].astype(int))
        share = (ranks + 1) / timed * (timed + ranking.unmeasured) / ranking.count * 100
        series.append(
            ChartSeries(name, reached[ranks].clip(1e-3).tolist(), share.tolist(), "steps")
        )
    targets = {n: s.targets[measure] for n, s in summary.classes.items() if measure in s.targets}
    # A target far beyond every request would only squeeze the curves.
    marks = [Mark(f"{n} target", x=at) for n, at in targets.items() if at <= 2 * slowest][:1]
    title = f"{MEASURE_NAMES[measure]}: who had it by when"
    return Chart(title, series, "Seconds", "% of lineages", marks, log_x=True, y_range=(0, 102))


def probe_charts(everyone: Population, time: TimeAxis) -> Iterator[Chart]:
    """Each is drawn up to its capacity, so that the room left can be seen."""
    trace = everyone.trace
    names = {labels: f"GPU {name}" for labels, name in gpu_names(trace).items()}
    if series := _highest_by_step(trace, time, GPU_USED, "labels", names, 1 / _GIB):
        totals = {gpu.total_bytes / _GIB for gpu in peaks(trace).gpu_memory if gpu.total_bytes}
        marks = [Mark("Capacity", y=total) for total in sorted(totals)]
        span = (0, 1.1 * max(totals)) if totals else None
        title = "GPU memory, highest in each step"
        yield Chart(title, series, time.label, "GiB", [*marks, *time.marks], y_range=span)
    if series := _highest_by_step(trace, time, KV_CACHE, "upstream", {}, 100):
        title = "KV cache, highest in each step"
        yield Chart(title, series, time.label, "% used", time.marks, y_range=(0, 102))


def _highest_by_step(
    trace: Trace, time: TimeAxis, name: str, key: str, names: dict[str, str], scale: float
) -> list[ChartSeries]:
    step = (pl.col("at") // time.step).cast(pl.Int64).clip(0, len(time.x) - 1)
    readings = trace.readings.filter(pl.col("name") == name)
    highest = readings.group_by(key, step=step).agg(HIGHEST.max() * scale).sort("step")
    return [
        ChartSeries(
            names.get(label, str(label)), [time.x[s] for s in rows["step"]], rows["value"].to_list()
        )
        for (label,), rows in sorted(highest.partition_by(key, as_dict=True).items(), key=str)
    ]
