"""Tries each method on weeks that it has not seen, and takes the intervals from its errors."""

from typing import NamedTuple

import msgspec
import numpy as np
from scipy.optimize import nnls

from sidecar.planning.forecast.hours import DAY, WEEK, Floats, Ints
from sidecar.planning.forecast.methods import METHODS, Method

INTERVAL = 0.9
_NORMAL_EDGE = 1.645
_MOST_TRIALS = 6
# In observed hours. Each leaves room for a history that begins or ends in the middle of a day.
_LEAST_HISTORY = 2 * DAY - 2
_A_WEEK = WEEK - DAY // 2
_TO_FIT = 2 * WEEK - DAY


class Backtest(msgspec.Struct, kw_only=True):
    weeks: int
    # Absolute error as a share of the demand that came. Null if none came.
    seasonal_error: float | None
    same_as_last_week_error: float | None
    # The share of hours within an interval that was made from the weeks before theirs.
    interval_coverage: float | None


class MethodFit(msgspec.Struct):
    method: Method
    # As a share of the latest level, by the seasonal model, whether or not it won.
    growth_per_week: float | None
    backtest: Backtest | None


class Outlook(NamedTuple):
    expected: Floats
    low: Floats
    high: Floats
    fit: MethodFit


class _Trial(NamedTuple):
    predicted: Floats
    actual: Floats


def outlook(past: Floats, slots: Ints) -> Outlook | None:
    """For the hours that `slots` has after `past`. None if there is too little to go on."""
    observed = _observed(past)
    if observed < _LEAST_HISTORY:
        return None
    method: Method = "same_as_last_week" if observed >= _A_WEEK else "busiest_day"
    backtest = growth = None
    if fitted := _trials("seasonal", past, slots, WEEK, _TO_FIT):
        repeated = _trials("same_as_last_week", past, slots, WEEK, _TO_FIT)
        wins = _miss(fitted) < _miss(repeated)
        method, trials = ("seasonal", fitted) if wins else ("same_as_last_week", repeated)
        growth = METHODS["seasonal"](past, slots).growth_per_week
        came = sum(float(trial.actual.sum()) for trial in trials)
        backtest = Backtest(
            weeks=len(trials),
            seasonal_error=_miss(fitted) / came if came else None,
            same_as_last_week_error=_miss(repeated) / came if came else None,
            interval_coverage=_coverage(trials),
        )
    elif not (trials := _trials(method, past, slots, WEEK, _A_WEEK)):
        trials = _trials("busiest_day", past, slots, DAY, DAY - 2)
        if method == "same_as_last_week":
            # That knows the weekend, which is these days' two largest misses.
            trials = sorted(trials, key=lambda trial: _miss([trial]))[:-2] or trials
    if not trials:
        return None
    prediction = METHODS[method](past, slots)
    expected = prediction.expected
    below, above = _margins(trials, expected)
    # The errors were measured up to a week ahead. A repeated week drifts as a random walk does.
    later_weeks = np.arange(len(expected)) // WEEK
    drift = 1 if method == "seasonal" else np.sqrt(later_weeks + 1)
    below, above = (
        np.hypot(m * drift, _NORMAL_EDGE * prediction.growth_error) for m in (below, above)
    )
    if method != "seasonal" and growth:
        # Winning a week ahead does not rule out the trend in the weeks after.
        above = above + expected * max(growth, 0) * later_weeks
    low = np.maximum(expected - below, 0)
    return Outlook(expected, low, expected + above, MethodFit(method, growth, backtest))


def _observed(hours: Floats) -> int:
    return int(np.count_nonzero(~np.isnan(hours)))


def _trials(method: Method, past: Floats, slots: Ints, span: int, needs: int) -> list[_Trial]:
    """Each of the last spans, predicted from what came before it. The oldest is first."""
    trials: list[_Trial] = []
    for cut in range(len(past) - span, 0, -span):
        if len(trials) == _MOST_TRIALS or _observed(past[:cut]) < needs:
            break
        actual = past[cut : cut + span]
        if _observed(actual) >= span // 2:
            predicted = METHODS[method](past[:cut], slots[: cut + span]).expected
            trials.insert(0, _Trial(predicted[~np.isnan(actual)], actual[~np.isnan(actual)]))
    return trials


def _miss(trials: list[_Trial]) -> float:
    return sum(float(np.abs(trial.actual - trial.predicted).sum()) for trial in trials)


def _margins(trials: list[_Trial], expected: Floats) -> tuple[Floats, Floats]:
    """How far below and above hours of about this size came out."""

    def terms(size: Floats) -> Floats:
        # Stray requests, chance among many, and a day that is busier as a whole.
        return np.column_stack([np.ones_like(size), np.sqrt(size), size])

    predicted = np.concatenate([trial.predicted for trial in trials])
    errors = np.concatenate([trial.actual for trial in trials]) - predicted
    weights, _ = nnls(terms(predicted), np.abs(errors))
    least = np.abs(errors).mean() / 20 + 1e-12
    scaled = errors / np.maximum(terms(predicted) @ weights, least)
    low, high = np.quantile(scaled, [(1 - INTERVAL) / 2, (1 + INTERVAL) / 2])
    # A week's hours err together, so a few weeks that all erred one way say little of the other.
    even = np.quantile(np.abs(scaled), INTERVAL)
    scale = np.maximum(terms(expected) @ weights, least)
    return scale * max(-low, even), scale * max(high, even)


def _coverage(trials: list[_Trial]) -> float | None:
    inside = []
    for at, (predicted, actual) in enumerate(trials[1:], 1):
        below, above = _margins(trials[:at], predicted)
        inside += list((actual >= predicted - below - 1e-9) & (actual <= predicted + above + 1e-9))
    return float(np.mean(inside)) if inside else None
