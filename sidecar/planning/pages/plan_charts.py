"""The charts of a plan's prediction."""

import numpy as np
import polars as pl

from sidecar.planning.pages import Chart, ChartSeries, Mark
from sidecar.planning.simulate import SimulationRun
from sidecar.planning.stats import in_flight

_POINTS, _BINS = 600, 40
_UNITS = ((180, 1, "seconds"), (3 * 3600, 60, "minutes"), (np.inf, 3600, "hours"))


def charts(run: SimulationRun) -> list[Chart]:
    span = run.duration_s or 1.0
    per_unit, unit = next((per, unit) for below, per, unit in _UNITS if span < below)
    axis = f"{unit} from the first arrival"
    moments = np.linspace(0, span, _POINTS)
    at, waited, ended = (run.calls[name].to_numpy() for name in ("at", "wait_s", "ended_s"))
    x = (moments / per_unit).tolist()
    peak = Mark("peak", x=run.peak_at_s / per_unit)
    backlog = Chart(
        "Backlog",
        [
            ChartSeries("in the system", x, _most_open(at, at + ended, moments), "steps"),
            ChartSeries("waiting", x, _most_open(at, at + waited, moments), "steps", tone="warn"),
        ],
        x_label=axis,
        y_label="calls",
        marks=[peak] if run.drain_seconds > span / 10 else [],
    )
    width = max(float(at.max()), 1.0) / min(_BINS, max(1, len(at) // 10))
    middle = ((pl.col("at") / width - 1e-9).floor().clip(0) + 0.5) * width / per_unit
    shares = run.calls.group_by("class", x=middle).agg(y=pl.col("on_time").mean() * 100).sort("x")
    series = [
        ChartSeries(name, rows["x"].to_list(), rows["y"].to_list(), "line+points")
        for name in run.classes
        for rows in [shares.filter(pl.col("class") == name)]
    ]
    on_time = Chart("On time, by arrival", series, x_label=axis, y_label="%", y_range=(-3, 103))
    return [backlog, on_time]


def _most_open(begins: np.ndarray, ends: np.ndarray, moments: np.ndarray) -> list[float]:
    """From each moment to the next, so that no peak falls between two points."""
    most, at_each = in_flight(begins, ends, moments), in_flight(begins, ends, begins)
    np.maximum.at(most, np.searchsorted(moments, begins, "right") - 1, at_each)
    return [float(count) for count in most]
