"""The forecasting methods. Each takes past values, and the slots of past and future hours."""

from collections.abc import Callable
from typing import Literal, NamedTuple

import numpy as np

from sidecar.planning.forecast.hours import DAY, WEEK, Floats, Ints
from sidecar.planning.stats import robust_line, trimmed_mean

Method = Literal["seasonal", "same_as_last_week", "busiest_day"]
# Older habits say little about next week's.
_MEMORY = 8 * WEEK
# A slope within this many standard errors of none is taken for noise. More than the usual two,
# because busy days come in runs.
_CLEAR_SLOPE = 3


class MethodForecast(NamedTuple):
    expected: Floats
    # The standard error that growth adds to each hour.
    growth_error: Floats
    # As a share of the latest level.
    growth_per_week: float | None = None


def same_as_last_week(past: Floats, slots: Ints) -> MethodForecast:
    return _repeat(past, slots, WEEK, lambda values: values[-1])


def busiest_day(past: Floats, slots: Ints) -> MethodForecast:
    """Until a week is known: yesterday might be a Sunday."""
    return _repeat(past, slots, DAY, np.max)


def seasonal(past: Floats, slots: Ints) -> MethodForecast:
    """Each slot's usual share of a level, and a straight line through that level."""
    seen = np.flatnonzero(~np.isnan(past))
    seen = seen[seen > seen[-1] - _MEMORY]
    values, slot, weeks = past[seen], slots[seen], (seen - seen[-1]) / WEEK
    level = np.ones(len(seen))
    # Shape and level each depend on the other, and settle within a few rounds.
    for _ in range(4):
        shape = _by_slot(values / level, slot, trimmed_mean)
        slope, error = _slope(values, shape[slot], weeks, seen // DAY)
        level = np.maximum(1 + slope * weeks, 0.1)
    if abs(slope) < _CLEAR_SLOPE * error:
        slope, level = 0.0, np.ones(len(seen))
    usual = _by_slot(values / level, slot, trimmed_mean)[slots[len(past) :]]
    ahead = (np.arange(len(past), len(slots)) - seen[-1]) / WEEK
    return MethodForecast(usual * np.maximum(1 + slope * ahead, 0), usual * error * ahead, slope)


METHODS: dict[Method, Callable[[Floats, Ints], MethodForecast]] = {
    "seasonal": seasonal,
    "same_as_last_week": same_as_last_week,
    "busiest_day": busiest_day,
}


def _repeat(
    past: Floats, slots: Ints, period: int, choose: Callable[[Floats], float]
) -> MethodForecast:
    seen = np.flatnonzero(~np.isnan(past))
    chosen = _by_slot(past[seen], slots[seen] % period, choose)
    expected = chosen[slots[len(past) :] % period]
    return MethodForecast(expected, np.zeros_like(expected))


def _by_slot(values: Floats, slots: Ints, summary: Callable[[Floats], float]) -> Floats:
    """A slot never observed takes that hour on the busiest other day, or else its neighbours'."""
    shape = np.full(WEEK, np.nan)
    for slot in np.unique(slots):
        shape[slot] = summary(values[slots == slot])
    same_hour = np.tile(np.fmax.reduce(shape.reshape(7, DAY)), 7)
    shape = np.where(np.isnan(shape), same_hour, shape)
    known = np.flatnonzero(~np.isnan(shape))
    return np.asarray(np.interp(np.arange(WEEK), known, shape[known], period=WEEK))


def _slope(values: Floats, usual: Floats, weeks: Floats, days: Ints) -> tuple[float, float]:
    """Growth per week as a share of the latest level, and its standard error, from daily totals."""
    due = np.bincount(days, usual)
    busy = due > 0
    if busy.sum() < 4:
        return 0.0, 0.0
    index = np.bincount(days, values)[busy] / due[busy]
    when = np.bincount(days, weeks * usual)[busy] / due[busy]
    # A day far from the rest, such as a holiday that nobody listed, must not tilt the line.
    slope, level, error = robust_line(when, index, np.sqrt(due[busy]))
    return (slope / level, error / level) if level > 0 else (0.0, 0.0)
