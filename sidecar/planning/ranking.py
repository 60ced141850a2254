"""Applies the ledger's definition of a percentile to a frame with a row for each lineage."""

from collections.abc import Iterable
from typing import cast

import numpy as np
import polars as pl

from sidecar.ledger.percentiles import FIELDS, Group, Ranking, Seconds, rank_groups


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
