"""Tells a change from a period's own swings.

Requests come in runs from the same users, so the swings are measured between consecutive batches
of them. A test that took each request as independent would flag any two hours of real traffic.
"""

from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray
from scipy.special import stdtr

# Low, because a report makes dozens of comparisons.
_BY_CHANCE = 0.001
_BATCHES, FEWEST = 20, 20
# With no cap, a queue that only grows would be taken for one long swing.
_MOST_ALIKE = 0.8


@dataclass(frozen=True)
class Measured:
    value: float
    count: int
    # What the test compares, and its variance from batch to batch.
    level: float = 0.0
    variance: float = 0.0


def mean_of(values: NDArray[Any]) -> Measured:
    mean = float(values.mean())
    batches = np.array([batch.mean() for batch in _batches(values)])
    return Measured(mean, len(values), mean, _variance(batches))


def percentile_of(seconds: NDArray[Any], share: float, floor: float) -> Measured:
    """Tested by its logarithm, so that one cold start does not hide a change in all the rest."""

    def percentile(values: NDArray[Any]) -> float:
        return float(np.quantile(values, share, method="inverted_cdf"))

    batches = np.log([percentile(batch) + floor for batch in _batches(seconds)])
    variance = _variance(batches) * _for_spells(batches)
    return Measured(percentile(seconds), len(seconds), float(batches.mean()), variance)


def share_of(marks: NDArray[np.bool_]) -> Measured:
    """For how requests fared, which depends on how those just before them did."""
    share, batches = float(marks.mean()), np.array([batch.mean() for batch in _batches(marks)])
    return Measured(share, len(marks), share, _variance(batches) * _for_spells(batches))


def _for_spells(batches: NDArray[Any]) -> float:
    """One busy spell of a queue can span many batches, which then say less than their number."""
    swings = batches - batches.mean()
    alike = float(swings[1:] @ swings[:-1] / (swings @ swings or 1))
    # Kendall's correction, because a correlation from so few reads low.
    alike = min(max(alike + (1 + 3 * alike) / len(batches), 0), _MOST_ALIKE)
    return (1 + alike) / (1 - alike)


def beyond_noise(was: Measured, now: Measured) -> bool:
    """Student's t on the batches, with the fewest degrees of freedom that Welch's test can have."""
    change = now.level - was.level
    if min(was.count, now.count) < FEWEST or change * (now.value - was.value) <= 0:
        return False
    error = (was.variance + now.variance) ** 0.5
    return not error or 2 * stdtr(_BATCHES - 1, -abs(change) / error) < _BY_CHANCE


def _batches(values: NDArray[Any]) -> list[NDArray[Any]]:
    return np.array_split(values, min(_BATCHES, len(values)))


def _variance(batches: NDArray[Any]) -> float:
    return float(np.var(batches, ddof=1)) / len(batches) if len(batches) > 1 else 0.0
