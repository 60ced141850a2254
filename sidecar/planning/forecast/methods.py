"""The forecasting methods. Each takes past values, and the slots of past and future hours."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Literal

import numpy as np

from sidecar.planning.forecast.hours import DAY, WEEK, Floats, Ints

Method = Literal["seasonal", "same_as_last_week", "busiest_day"]
# Older habits say little about next week's.
MEMORY = 8 * WEEK
# A slope within this many standard errors of none is taken for noise. More than the usual two,
# because busy days come in runs.
_CLEAR_SLOPE = 3


@dataclass(frozen=True)
class MethodForecast:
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
    seen = seen[seen > seen[-1] - MEMORY]
    values, slot, weeks = past[seen], slots[seen], (seen - seen[-1]) / WEEK
    level = np.ones(len(seen))
    # Shape and level each depend on the other, and settle within a few rounds.
    for _ in range(4):
        shape = _by_slot(values / level, slot, _trimmed_mean)
        slope, error = _slope(values, shape[slot], weeks, seen // DAY)
        level = np.maximum(1 + slope * weeks, 0.1)
    if abs(slope) < _CLEAR_SLOPE * error:
        slope, level = 0.0, np.ones(len(seen))
    usual = _by_slot(values / level, slot, _trimmed_mean)[slots[len(past) :]]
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


def _trimmed_mean(values: Floats) -> float:
    """Without the highest and the lowest, so that one odd day does not become a habit."""
    if len(values) < 3:
        return float(values.mean())
    return float(np.sort(values)[1:-1].mean())


def _slope(values: Floats, usual: Floats, weeks: Floats, days: Ints) -> tuple[float, float]:
    """Growth per week as a share of the latest level, and its standard error, from daily totals."""
    due = np.bincount(days, usual)
    busy = due > 0
    if busy.sum() < 4:
        return 0.0, 0.0
    index = np.bincount(days, values)[busy] / due[busy]
    when = np.bincount(days, weeks * usual)[busy] / due[busy]
    # A day far from the rest, such as a holiday that nobody listed, must not tilt the line.
    weight = np.sqrt(due[busy])
    for _ in range(3):
        (slope, level), covariance = np.polyfit(when, index, 1, w=weight, cov=True)
        off = np.abs(index - level - slope * when) * np.sqrt(due[busy])
        weight = np.sqrt(due[busy]) * np.minimum(1, (3 * np.median(off) + 1e-9) / (off + 1e-9))
    if level <= 0:
        return 0.0, 0.0
    return float(slope / level), float(np.sqrt(covariance[0, 0]) / level)
