"""The warnings and notes that are printed with a forecast."""

import time
from collections.abc import Iterator, Sequence

import numpy as np

from sidecar import words
from sidecar.config import Config
from sidecar.planning.cost.prices import price_notes
from sidecar.planning.forecast.backtest import INTERVAL
from sidecar.planning.forecast.events import KnownEvent
from sidecar.planning.forecast.history import PeakHistory
from sidecar.planning.forecast.hours import DAY, HOUR_S, WEEK, spans
from sidecar.planning.forecast.result import Forecast
from sidecar.planning.forecast.sizing import BUSY
from sidecar.planning.traces import Trace

_POOR_COVERAGE = INTERVAL - 0.1


def warnings(found: Forecast, trace: Trace, history: PeakHistory) -> Iterator[str]:
    fit = found.fits.get(BUSY) or found.fits.get("requests")
    if trace.start is None and found.observed_hours >= 2 * DAY:
        yield "The trace has no dates. Say when it began with --start."
    elif fit is None:
        yield "The history is too short: a forecast takes two days, without gaps and events."
    elif fit.backtest is None:
        yield "The history is too short for a trend, or to check the intervals."
    elif (coverage := fit.backtest.interval_coverage) is None:
        yield "The intervals are unchecked: that takes four weeks of history."
    elif coverage < _POOR_COVERAGE:
        yield f"Only {words.percent(coverage)} of past hours fell within their intervals."
    if fit and fit.growth_per_week and fit.method != "seasonal":
        yield "Last week won the backtest and is repeated, so the expected demand has no trend."
    if capacity := found.capacity:
        reasons = dict.fromkeys(target.unjudged for target in capacity.unjudged_targets)
        yield from (f"A target cannot be judged: {reason}." for reason in reasons)
        if capacity.checked_until and capacity.cold_start_s is None:
            yield "No cold-start time is known, so replicas have no lead. Pass --cold-start."
    peaks = history.peaks["requests"]
    for first, last in spans(peaks == 0):
        if last - first >= DAY:
            same = np.isin(np.arange(len(peaks)) % WEEK, np.arange(first, last) % WEEK)
            same[first:last] = False
            # A silent weekend is no surprise where every weekend is.
            if (peaks[same] > 0).sum() > same.sum() / 3:
                yield (
                    f"Nothing arrived for {words.duration((last - first) * HOUR_S)} on end. If"
                    " records are missing, list that span with --events."
                )
                return


def notes(
    found: Forecast, history: PeakHistory, events: Sequence[KnownEvent], config: Config | None
) -> Iterator[str]:
    hours, now = history.hours, history.length
    if found.capacity is None:
        yield "For replicas, pass --calibrate, --prefill-rate and --token-time, or --service-rate."
    elif found.capacity.assumed:
        yield "What one replica can do is assumed, not measured."
    elif (error := found.capacity.held_out_error.get("completion_mean")) is not None:
        yield f"The engine model's held-out error on completion is {words.percent(error)}."
    if found.cost and config and config.prices:
        yield from price_notes(config.prices)
        if config.overflow:
            yield "The cost leaves out what the overflow charges."
    if found.hours and hours.at(time.time()) > now + DAY:
        yield f"The forecast begins where the history ends, on {hours.local(now):%Y-%m-%d}."
    later = [e.name for e in events if hours.at(e.end) > now + len(found.hours)]
    if found.hours and later:
        yield f"Raise --horizon for all the hours and triggers of: {words.listed(later)}."
