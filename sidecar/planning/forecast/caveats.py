"""The warnings that are printed with a forecast."""

import time
from collections.abc import Sequence

import numpy as np

from sidecar import words
from sidecar.planning.forecast.backtest import INTERVAL
from sidecar.planning.forecast.events import KnownEvent
from sidecar.planning.forecast.history import PeakHistory
from sidecar.planning.forecast.hours import DAY, WEEK
from sidecar.planning.forecast.result import Forecast
from sidecar.planning.forecast.sizing import BUSY
from sidecar.planning.traces import Trace

_POOR_COVERAGE = INTERVAL - 0.1


def warnings(found: Forecast, trace: Trace, history: PeakHistory) -> list[str]:
    said = []
    if trace.start is None and found.observed_hours >= 2 * DAY:
        said.append("The trace has no dates. Say when it began with --start.")
    elif not found.hours:
        said.append(
            "The history is too short. A daily pattern takes two days, a weekly one a week, and a"
            " trend and a backtest three weeks, not counting gaps and events."
        )
    elif found.history_too_short:
        fit = found.fits["requests"]
        daily = ", and every day is taken to be alike" if fit.method == "busiest_day" else ""
        said.append(
            "The history is too short for a backtest or a trend, which take three weeks."
            f" The intervals are unchecked{daily}."
        )
    elif backtest := (fit := found.fits.get(BUSY, found.fits["requests"])).backtest:
        if (coverage := backtest.interval_coverage) is None:
            said.append("The intervals are unchecked: that takes four weeks of history.")
        elif coverage < _POOR_COVERAGE:
            said.append(
                f"The intervals held only {words.percent(coverage)} of past hours, and should hold"
                f" {words.percent(INTERVAL)}. Demand has been changing in ways that neither method"
                " foresees."
            )
        if fit.method != "seasonal" and fit.growth_per_week:
            said.append(
                "Last week is repeated, because it won the backtest. The trend of"
                f" {fit.growth_per_week:+.1%} a week is not in the expected demand."
            )
    if found.hours and found.capacity and found.capacity.cold_start_s is None:
        said.append("No cold-start time is known, so replicas have no lead. Pass --cold-start.")
    if silence := _odd_silence(history):
        said.append(
            f"Nothing arrived for {words.duration(silence * 3600)} on end, which counts as no"
            " demand. If records are missing, list that span with --events."
        )
    return said


def notes(found: Forecast, history: PeakHistory, events: Sequence[KnownEvent]) -> list[str]:
    said = []
    hours, now = history.hours, history.length
    if found.capacity is None:
        said.append(
            "This is demand alone. For replicas, cron triggers and the date when capacity runs"
            " out, say what one replica can do with --calibrate JOURNAL or --service-rate RATE."
        )
    elif found.capacity.assumed:
        said.append("What one replica can do is assumed, not measured.")
    elif (error := found.capacity.held_out_error.get("completion_mean")) is not None:
        said.append(f"The engine model's held-out error on completion is {words.percent(error)}.")
    if not found.hours:
        return said
    if hours.at(time.time()) > now + DAY:
        said.append(f"The forecast begins where the history ends, on {hours.local(now):%Y-%m-%d}.")
    if later := [e.name for e in events if hours.at(e.end) > now + len(found.hours)]:
        said.append(f"Raise --horizon for all the hours and triggers of: {words.listed(later)}.")
    return said


def _odd_silence(history: PeakHistory) -> int | None:
    """In hours, if it is a day or more, and the same hours of other weeks were busy."""
    peaks = history.peaks["requests"]
    longest = 0
    for first, last in np.flatnonzero(np.diff(np.pad(peaks == 0, 1))).reshape(-1, 2).tolist():
        if last - first >= DAY:
            same = np.isin(np.arange(len(peaks)) % WEEK, np.arange(first, last) % WEEK)
            same[first:last] = False
            if (peaks[same] > 0).sum() > same.sum() / 3:
                longest = max(longest, last - first)
    return longest or None
