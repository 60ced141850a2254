"""The statistics that the planning commands share.

Percentiles follow the ledger's definition. Bounds on a share are exact (Clopper-Pearson) and assume
independent trials. Misses in a queue come in runs, so a short sample is optimistic.
"""

import bisect
import itertools
from collections import defaultdict
from collections.abc import Iterable
from typing import Any, NamedTuple, cast

import numpy as np
import polars as pl
from numpy.typing import ArrayLike, NDArray
from scipy.special import betaincinv, stdtr

from sidecar.ledger.percentiles import FIELDS, Group, Ranking, Seconds, rank_groups

CONFIDENCE = 0.95
_MOST_SAMPLES = 10**9
BATCHES = 20
# Low, because a report makes dozens of comparisons.
_BY_CHANCE = 0.001
# With no cap, a queue that only grows would be taken for one long swing.
_MOST_ALIKE = 0.8


def lower_bound(successes: int, trials: int, confidence: float = CONFIDENCE) -> float:
    """The true share is at least this, with one-sided confidence."""
    if not 0 <= successes <= trials:
        raise ValueError(f"{successes} successes in {trials} trials")
    if successes == 0:
        return 0.0
    return float(betaincinv(successes, trials - successes + 1, 1 - confidence))


def upper_bound(successes: int, trials: int, confidence: float = CONFIDENCE) -> float:
    return 1 - lower_bound(trials - successes, trials, confidence)


def interval(successes: int, trials: int, confidence: float = CONFIDENCE) -> tuple[float, float]:
    """Two-sided, so each end is further out than the one-sided bound."""
    each_side = (1 + confidence) / 2
    return lower_bound(successes, trials, each_side), upper_bound(successes, trials, each_side)


def samples_needed(goal: float, misses: int = 0, confidence: float = CONFIDENCE) -> int | None:
    """The fewest trials in all, with only these misses, whose lower bound meets the goal.

    None where no practical number would do, as for a goal of 100%.
    """

    def enough(trials: int) -> bool:
        return lower_bound(trials - misses, trials, confidence) >= goal

    if misses >= _MOST_SAMPLES or not enough(_MOST_SAMPLES):
        return None
    return bisect.bisect_left(range(_MOST_SAMPLES), True, lo=misses + 1, key=enough)


def in_flight(starts: ArrayLike, ends: ArrayLike, moments: ArrayLike) -> NDArray[np.int64]:
    """How many spans have begun by each moment, and have not ended."""
    begun, over = (
        np.searchsorted(np.sort(x), np.asarray(moments), "right") for x in (starts, ends)
    )
    return begun - over


class Rankings:
    """Ranks lineages for any measure: all of them, and each part that `by` divides them into.

    `end` is the time up to which a lineage in flight has waited, on the axis of `at`.
    """

    def __init__(self, lineages: pl.LazyFrame, end: float, by: pl.Expr) -> None:
        self._lineages = lineages
        streams, began = pl.col("stream").fill_null(True), pl.col("first_token_s").is_not_null()
        self._endings = (
            lineages.with_row_index()
            .group_by(by, "outcome", "cause", streams, began)
            .agg("index", elapsed=pl.coalesce("ended_s", end - pl.col("at")), final="final_s")
            .collect()
        )

    def of(self, measure: str) -> dict[str | None, Ranking]:
        """By part. The ranking of them all is under None."""
        times = self._lineages.select(FIELDS[measure]).collect().to_series().to_numpy()
        groups = defaultdict[str, list[Group]](list)
        keys, lists = self._endings[:, :-3].rows(), self._endings[:, -3:]
        for (part, *ending), index, *ends in zip(keys, *lists, strict=True):
            own = times[index.to_numpy()]
            untimed = np.isnan(own)
            for which in filter(np.any, (untimed, ~untimed)):
                timed, elapsed, final = (np.asarray(each)[which] for each in (own, *ends))
                groups[part].append(Group._make((*ending, _known(timed), elapsed, _known(final))))
        whole = rank_groups(measure, itertools.chain(*groups.values()), _merge)
        rankings: dict[str | None, Ranking] = {None: whole}
        for part, own_groups in groups.items():
            rankings[part] = rank_groups(measure, own_groups, _merge) if len(groups) > 1 else whole
        return rankings


def rank_frame(measure: str, lineages: pl.LazyFrame, end: float) -> Ranking:
    return Rankings(lineages, end, pl.lit("").alias("all")).of(measure)[None]


def _known(values: NDArray[np.float64]) -> NDArray[np.float64]:
    return values[~np.isnan(values)]


def _merge(parts: Iterable[Seconds]) -> Seconds:
    return cast("Seconds", np.sort(np.concatenate([np.empty(0), *parts])))


def trimmed_mean(values: NDArray[np.float64]) -> float:
    """Without the highest and the lowest, if that leaves any."""
    return float((np.sort(values)[1:-1] if len(values) > 2 else values).mean())


def robust_line(
    x: NDArray[np.float64], y: NDArray[np.float64], weights: NDArray[np.float64]
) -> tuple[float, float, float]:
    """The slope, the value at 0 and the slope's standard error. Far points count for less."""
    used = weights
    for _ in range(3):
        (slope, level), covariance = np.polyfit(x, y, 1, w=used, cov=True)
        off = np.abs(y - level - slope * x) * weights
        used = weights * np.minimum(1, (3 * np.median(off) + 1e-9) / (off + 1e-9))
    return float(slope), float(level), float(np.sqrt(covariance[0, 0]))


class Measured(NamedTuple):
    """A figure of one period, with what `beyond_noise` needs to compare it with another's.

    Requests come in runs from the same users, so the swings are measured between consecutive
    batches of them. A test that took each as independent would flag any two hours of real traffic.
    """

    value: float
    size: int
    # What the test compares, and its variance from batch to batch.
    level: float = 0.0
    variance: float = 0.0


def mean_of(values: NDArray[Any], *, queued: bool = False) -> Measured:
    """`queued` is for how requests fared, which depends on how those just before them did."""
    mean, batches = float(values.mean()), np.array([each.mean() for each in _batches(values)])
    return Measured(mean, len(values), mean, _variance(batches, queued))


def percentile_of(seconds: NDArray[Any], share: float, floor: float) -> Measured:
    """Tested by its logarithm, so that one cold start does not hide a change in all the rest."""
    whole, *parts = (
        float(np.quantile(each, share, method="inverted_cdf"))
        for each in (seconds, *_batches(seconds))
    )
    batches = np.log(np.add(parts, floor))
    return Measured(whole, len(seconds), float(batches.mean()), _variance(batches, queued=True))


def beyond_noise(was: Measured, now: Measured) -> bool:
    """Student's t on the batches, with the fewest degrees of freedom that Welch's test can have."""
    change = now.level - was.level
    if min(was.size, now.size) < BATCHES or change * (now.value - was.value) <= 0:
        return False
    error = (was.variance + now.variance) ** 0.5
    return not error or 2 * stdtr(BATCHES - 1, -abs(change) / error) < _BY_CHANCE


def _batches(values: NDArray[Any]) -> list[NDArray[Any]]:
    return np.array_split(values, min(BATCHES, len(values)))


def _variance(batches: NDArray[Any], queued: bool) -> float:
    """One busy spell of a queue can span many batches, which then say less than their number."""
    swings, count = batches - batches.mean(), len(batches)
    alike = float(swings[1:] @ swings[:-1] / (swings @ swings or 1))
    # Kendall's correction, because a correlation from so few reads low.
    alike = min(max(alike + (1 + 3 * alike) / count, 0), _MOST_ALIKE) if queued else 0.0
    return float(swings @ swings) / (count * max(count - 1, 1)) * (1 + alike) / (1 - alike)
