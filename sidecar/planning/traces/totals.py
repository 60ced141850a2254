"""Makes requests of a table whose rows are totals by period, such as a provider's hourly usage."""

import re
from collections.abc import Mapping
from pathlib import Path

import numpy as np
import polars as pl

from sidecar.planning.traces.cells import shown
from sidecar.planning.traces.options import MAX_REQUESTS, TraceError

# An even spread over more than this would hide the day's peak.
_LONGEST_PERIOD_S = 3600


def is_mean(name: str) -> bool:
    return bool(re.search("avg|average|mean|per.?(req|call)", name, re.IGNORECASE))


def not_requests(file: Path, column: str, why: str) -> TraceError:
    return TraceError(
        f"{file}: the rows are totals, as the column {shown(column)} shows, and {why}. Give"
        " totals by the hour or less, a row for each request, or a workload. If each row is one"
        " request, pass --column requests="
    )


def expanded(
    file: Path, rows: pl.DataFrame, names: Mapping[str, list[str]]
) -> tuple[pl.DataFrame, str]:
    """Each row's requests, at random times in its period and of its mean lengths; and a note."""
    column, counts = names["requests"][0], rows["requests"]
    steps = np.diff(rows["time"].unique().sort().to_numpy())
    period = int(steps.min()) if len(steps) else 0
    if not period or (steps % period).any():
        raise not_requests(file, column, "their times show no regular period")
    if period > _LONGEST_PERIOD_S * 1e6:
        raise not_requests(file, column, "periods of over an hour hide the peak")
    if counts.has_nulls():
        raise not_requests(file, column, "one of them has no count")
    if not 0 < counts.sum() <= MAX_REQUESTS:
        raise not_requests(file, column, f"they must count 1 to {MAX_REQUESTS:,} requests")
    rows = rows.filter(pl.col("requests") > 0)
    for field in (name for name in rows.columns if name.endswith("_tokens")):
        name = names[field][0]
        if is_mean(name):
            rows = rows.with_columns(pl.col(field).round())
            continue
        sums = pl.when(pl.col(field) > 0).then(field)
        each = sums / pl.col("requests")
        # Sums rise and fall with the count, and are no less than it.
        doubt = (each.log().std() > 2 * sums.log().std() + 1e-9) | (each.median() < 1)
        stated = re.search("total|sum", name, re.IGNORECASE)
        if field in ("input_tokens", "output_tokens") and not stated and rows.select(doubt).item():
            why = f"{shown(name)} may hold means or sums; begin its name with mean_ or total_"
            raise not_requests(file, column, why)
        rows = rows.with_columns((pl.col(field) / pl.col("requests")).round())
    requests = rows[np.repeat(np.arange(rows.height), rows["requests"].to_numpy())]
    within = np.random.default_rng(0).integers(0, period, requests.height)
    note = (
        f"{file}: the rows are totals for periods of {period / 1e6:,g} s. Their {requests.height:,}"
        " requests are assumed to arrive at random within each period, and to be of its mean"
        " lengths. Real traffic has sharper bursts and longer requests, and needs more."
    )
    return requests.with_columns(pl.col("time") + pl.Series(within)), note
