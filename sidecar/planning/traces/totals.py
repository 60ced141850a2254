"""Makes requests of a table whose rows are totals by period, such as a provider's hourly usage."""

import re
from collections.abc import Mapping

import numpy as np
import polars as pl

from sidecar.planning.traces.cells import shown
from sidecar.planning.traces.options import MAX_REQUESTS, TraceError

# An even spread over more than this would hide the day's peak.
_LONGEST_PERIOD_S = 3600
# In tokens. Few requests of any service are longer.
_LONGEST_REQUEST = 500_000
_PERIOD, _SUM, _MEAN = "^(hour|day|period|bucket)", "total|sum", "avg|average|mean|per.?(req|call)"
# Names that may be a count, but not surely of all requests.
_COUNT = r"(requests|calls|hits|queries)($|[^a-z])|^(rp[mh]|n|num|qty)$"


def is_mean(name: str) -> bool:
    return bool(re.search(_MEAN, name.lower()))


def not_requests(column: str, why: str) -> TraceError:
    return TraceError(
        f"the rows are totals, as the column {shown(column)} shows, and {why}. Give"
        " totals by the hour or less, a row for each request, or a workload. If each row is one"
        " request, pass --column requests="
    )


def are_totals(
    rows: pl.DataFrame, names: Mapping[str, list[str]], example: Mapping[str, object]
) -> bool:
    """Raises TraceError for totals that do not say of how many requests."""
    if "requests" in rows.columns:
        return (rows["requests"] != 1).any()
    known = names.keys() & rows.columns
    if rows.height > 1 and (rows["time"] % 60_000_000 == 0).all():
        for field in [f for f in ("time", "input_tokens", "output_tokens") if f in known]:
            name = names[field][0]
            huge = field != "time" and (rows[field] > _LONGEST_REQUEST).sum() > rows.height / 2
            if huge or re.search(f"{_PERIOD}|{_SUM}|{_MEAN}", name.lower()):
                raise not_requests(name, "no column counts their requests")
        for name, cell in example.items():
            if re.search(_COUNT, name.lower()) and re.fullmatch(r"(?!1$)\d[\d,. ]*", str(cell)):
                raise not_requests(name, f"--column requests={name} would take that as their count")
        steps = rows["time"].sort().diff().drop_nulls()
        if len(steps) > 1 and ((steps > 0) & (steps % 3_600_000_000 == 0)).all():
            raise not_requests(names["time"][0], "no column counts their requests")
    return False


def expanded(rows: pl.DataFrame, names: Mapping[str, list[str]], notes: list[str]) -> pl.DataFrame:
    """Each row's requests, at random times in its period and of its mean lengths."""
    column, counts = names["requests"][0], rows["requests"]
    steps = np.diff(rows["time"].unique().sort().to_numpy())
    period = int(steps.min()) if len(steps) else 0
    if not period or (steps % period).any():
        raise not_requests(column, "their times show no regular period")
    if period > _LONGEST_PERIOD_S * 1e6:
        raise not_requests(column, "periods of over an hour hide the peak")
    if counts.has_nulls():
        raise not_requests(column, "one of them has no count")
    if not 0 < counts.sum() <= MAX_REQUESTS:
        raise not_requests(column, f"they must count 1 to {MAX_REQUESTS:,} requests")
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
        stated = re.search(_SUM, name.lower())
        if field in ("input_tokens", "output_tokens") and not stated and rows.select(doubt).item():
            why = f"{shown(name)} may hold means or sums; begin its name with mean_ or total_"
            raise not_requests(column, why)
        rows = rows.with_columns((pl.col(field) / pl.col("requests")).round())
    requests = rows[np.repeat(np.arange(rows.height), rows["requests"].to_numpy())]
    within = np.random.default_rng(0).integers(0, period, requests.height)
    notes.append(
        f"the rows are totals for periods of {period / 1e6:,g} s. Their {requests.height:,}"
        " requests are assumed to arrive at random within each period, and to be of its mean"
        " lengths. Real traffic has sharper bursts and longer requests, and needs more."
    )
    return requests.with_columns(pl.col("time") + pl.Series(within))
