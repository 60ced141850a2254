"""Arrival rates, peaks and burstiness, counting first attempts only."""

import msgspec
import numpy as np
import polars as pl
from numpy.typing import NDArray

from sidecar.planning.report.lineages import Population
from sidecar.planning.report.service import rate
from sidecar.planning.traces import busiest

MINUTE = 60
_WINDOWS = (1, 10, MINUTE, 600, 3600, 86400)


class Peak(msgspec.Struct, kw_only=True):
    """The most in any sliding window of this length, which began `at_s` into the trace."""

    window_s: float
    count: int
    per_minute: float
    at_s: float


class Burstiness(msgspec.Struct, kw_only=True):
    # The busiest minute over the mean minute.
    peak_to_mean: float | None
    # The gaps' standard deviation over their mean: 0 for even arrivals, and 1 for independent ones.
    gap_cv: float | None


class Arrivals(msgspec.Struct, kw_only=True):
    count: int
    retries: int
    # From the first arrival to the last, without the time in which no journal was written.
    span_s: float
    mean_per_minute: float | None
    peak_per_minute: int
    peaks: list[Peak]
    burstiness: Burstiness


def arrivals(everyone: Population) -> Arrivals:
    trace = everyone.trace
    times = arrival_times(everyone.roots)
    span = everyone.watched(trace.duration)
    mean = rate(len(times) * MINUTE, span)
    # A window finer than the trace's own clock would show bursts that never happened.
    windows = [w for w in _WINDOWS if w == MINUTE or (trace.grid_s or 0) < w <= trace.duration]
    peaks = {window: _peak(times, window) for window in windows}
    busiest_minute = peaks[MINUTE].count
    return Arrivals(
        count=len(times),
        retries=trace.requests.height - len(times),
        span_s=span,
        mean_per_minute=mean,
        peak_per_minute=busiest_minute,
        peaks=list(peaks.values()),
        burstiness=Burstiness(
            peak_to_mean=busiest_minute / mean if mean and span >= MINUTE else None,
            gap_cv=None if trace.grid_s else _gap_cv(times, everyone.unwatched),
        ),
    )


def arrival_times(rows: pl.LazyFrame) -> NDArray[np.float64]:
    return rows.select("at").collect()["at"].to_numpy()


def _peak(times: NDArray[np.float64], window: float) -> Peak:
    at, count = busiest(times, window)
    return Peak(window_s=window, count=count, per_minute=count * MINUTE / window, at_s=at)


def _gap_cv(times: NDArray[np.float64], unwatched: list[tuple[float, float]]) -> float | None:
    gaps = np.diff(times)
    if unwatched:
        across = np.searchsorted(times, [(start + end) / 2 for start, end in unwatched]) - 1
        gaps = np.delete(gaps, across[(across >= 0) & (across < len(gaps))])
    return float(gaps.std() / gaps.mean()) if len(gaps) > 1 and gaps.any() else None
