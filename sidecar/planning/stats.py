"""The statistics that the planning commands share.

Percentiles follow the ledger's definition. Bounds on a share are exact (Clopper-Pearson) and assume
independent trials. Misses in a queue come in runs, so a short sample is optimistic.
"""

import math
from collections.abc import Iterable
from typing import cast

import numpy as np
import polars as pl
from numpy.typing import NDArray
from scipy.special import betaincinv

from sidecar.ledger.percentiles import FIELDS, Group, Ranking, Seconds, rank_groups

CONFIDENCE = 0.95
_MOST_SAMPLES = 10**9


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
    too_few, plenty = misses, _MOST_SAMPLES
    while plenty - too_few > 1:
        middle = math.ceil((too_few + plenty) / 2)
        too_few, plenty = (too_few, middle) if enough(middle) else (middle, plenty)
    return plenty


def rank_frame(measure: str, lineages: pl.LazyFrame, end: float) -> Ranking:
    """`end` is the time up to which a lineage in flight has waited, on the axis of `at`."""
    time = pl.col(FIELDS[measure])
    grouped = (
        lineages.group_by(
            "outcome",
            "cause",
            pl.col("stream").fill_null(True),
            had_first_token=pl.col("first_token_s").is_not_null(),
            timed=time.is_not_null(),
        )
        .agg(
            times=time.drop_nulls(),
            elapsed=pl.coalesce("ended_s", end - pl.col("at")),
            final=pl.col("final_s").drop_nulls(),
        )
        .collect()
    )
    endings = grouped.select("outcome", "cause", "stream", "had_first_token").rows()
    groups = (
        Group._make((*ending, *(column.to_numpy() for column in columns)))
        for ending, *columns in zip(endings, *grouped["times", "elapsed", "final"], strict=True)
    )
    return rank_groups(measure, groups, _merge)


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
