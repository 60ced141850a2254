"""The report's charts. Each has a bounded number of points, however long the trace."""

import math
from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple, Self

import numpy as np
import polars as pl
from numpy.typing import NDArray

from sidecar import words
from sidecar.planning.pages import Chart, ChartSeries, Mark, Tone
from sidecar.planning.pages.report_incidents import incident_marks, local
from sidecar.planning.pages.report_service import MEASURE_NAMES
from sidecar.planning.report.demand import LENGTHS, MINUTE
from sidecar.planning.report.incidents import ReportedIncident
from sidecar.planning.report.lineages import Population, verdict
from sidecar.planning.report.operation import GPU_USED, HIGHEST, KV_CACHE, gpu_names, peaks
from sidecar.planning.report.result import Report
from sidecar.planning.report.service import ServiceSummary
from sidecar.planning.traces import Trace, verdict_column
from sidecar.record import Objective, Verdict

_MOST_BARS, _MOST_SERIES, _CURVE_POINTS = 120, 7, 300
_STEPS = (1, 2, 5, 10, 15, 30, 60, 120, 300, 600, 1800, 3600, 7200, 21600, 43200, 86400)
_GIB = 2**30
_LENGTH_TITLES = {"input_tokens": "Input length", "output_tokens": "Output length"}
_VERDICTS: dict[str | None, tuple[str, Tone]] = {
    Verdict.MET.value: ("On time", "good"),
    Verdict.MISSED.value: ("Late or failed", "bad"),
    Verdict.UNMEASURED.value: ("Unmeasured", "warn"),
    None: ("No verdict", None),
}


class Charts(NamedTuple):
    demand: Sequence[Chart] = ()
    service: Sequence[Chart] = ()
    probes: Sequence[Chart] = ()

    @classmethod
    def of(cls, everyone: Population, report: Report) -> Self:
        time = TimeAxis(everyone, report.incidents)
        service = list(_service_charts(everyone, report.service, time)) if report.service else []
        return cls(
            list(_demand_charts(everyone, time)), service, list(probe_charts(everyone, time))
        )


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

    def counts(self, times: NDArray[np.float64]) -> NDArray[np.int64]:
        return np.bincount((times / self.step).astype(np.int64), minlength=len(self.x))


def _demand_charts(everyone: Population, time: TimeAxis) -> Iterator[Chart]:
    # Scaling a short step up to a minute would show more than the busiest minute had.
    scale = min(MINUTE / time.step, 1)
    series = [
        ChartSeries(name, time.x, (time.counts(times) * scale).tolist(), "bars")
        for name, times in _by_class(everyone, everyone.roots, pl.col("at"))
    ]
    title = f"Arrivals, in steps of {words.duration(time.step)}"
    unit = "Mean per minute" if scale < 1 else "Arrivals"
    yield Chart(title, series, time.label, unit, time.marks, stacked=True, wide=True)
    for measure, title in _LENGTH_TITLES.items():
        counts = {
            name: np.bincount(np.ceil(np.log2(values.clip(1))).astype(int), minlength=64)
            for name, values in _by_class(everyone, everyone.lineages, LENGTHS[measure])
        }
        if used := np.flatnonzero(sum(counts.values())).tolist():
            powers = range(used[0], used[-1] + 1)
            labels = [f"{2**p:,}" for p in powers]
            bars = [ChartSeries(n, labels, c[powers].tolist(), "bars") for n, c in counts.items()]
            yield Chart(title, bars, "Tokens, up to", "Arrivals", stacked=True)


def _by_class(
    everyone: Population, rows: pl.LazyFrame, value: pl.Expr
) -> Iterator[tuple[str, NDArray[Any]]]:
    values = everyone.by_class(rows, value)
    yield from ((name, values[name]) for name in everyone.classes[:_MOST_SERIES])
    if rest := everyone.classes[_MOST_SERIES:]:
        yield f"{len(rest)} more", np.concatenate([values[name] for name in rest])


def _service_charts(
    everyone: Population, summary: ServiceSummary, time: TimeAxis
) -> Iterator[Chart]:
    if everyone.trace.has(verdict_column(Objective.ON_TIME)):
        on_time, times = everyone.lineages.select(verdict(Objective.ON_TIME), "at").collect()
        series = [
            ChartSeries(name, time.x, counts.tolist(), "bars", tone=tone)
            for word, (name, tone) in _VERDICTS.items()
            if (counts := time.counts(times.filter(on_time.eq_missing(word)).to_numpy())).any()
        ]
        per_step = f"Calls per {words.duration(time.step)}"
        title = "Verdicts, by arrival"
        yield Chart(title, series, time.label, per_step, time.marks, stacked=True, wide=True)
    for measure in ("first_token", "completion"):
        if (timing := summary.overall.timings.get(measure)) and timing.reached:
            yield _curves(everyone, summary, measure)


def _curves(everyone: Population, summary: ServiceSummary, measure: str) -> Chart:
    """A curve that stops short of 100% shows those that never got there."""
    series, rankings = [], everyone.rankings.of(measure)
    for name in everyone.classes[:_MOST_SERIES]:
        if not (ranking := rankings.get(name)) or not (timed := len(ranking.reached)):
            # It keeps its place, and so every class its colour.
            series.append(ChartSeries(name, [], []))
            continue
        # Even steps, and finer ones in the tail.
        tail = timed - np.geomspace(1, timed, _CURVE_POINTS // 3)
        ranks = np.unique(np.r_[np.linspace(0, timed - 1, _CURVE_POINTS), tail].astype(int))
        share = (ranks + 1) / timed * (timed + ranking.unmeasured) / ranking.count * 100
        seconds = np.asarray(ranking.reached)[ranks].clip(1e-3)
        series.append(ChartSeries(name, seconds.tolist(), share.tolist(), "steps"))
    slowest = rankings[None].reached[-1]
    targets = {n: s.targets[measure] for n, s in summary.classes.items() if measure in s.targets}
    # A target far beyond every request would only squeeze the curves.
    marks = [Mark(f"{n} target", x=at) for n, at in targets.items() if at <= 2 * slowest][:1]
    title = f"{MEASURE_NAMES[measure]}: who had it by when"
    return Chart(title, series, "Seconds", "% of calls", marks, log_x=True, y_range=(0, 102))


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
