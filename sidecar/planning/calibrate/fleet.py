"""Tells apart the replicas of a fleet, whose sidecars may all give their upstream one name."""

import dataclasses

import polars as pl

from sidecar.planning.cost.sidecars import AT_A_REPLICA, sidecars_of
from sidecar.planning.traces import Trace


def with_replicas_apart(trace: Trace) -> Trace:
    """Sidecars that served at the same time are different replicas. One after another are one."""
    if len(trace.sources) < 2 or not trace.measured:
        return trace
    requests = trace.requests
    sidecars = sidecars_of(trace, requests.select(pl.col("at").max()).item())
    spans = []
    for number, sidecar in enumerate(sidecars):
        served = requests.select("upstream", "at", own=sidecar.rows & AT_A_REPLICA).filter("own")
        times = served.group_by("upstream").agg(first=pl.col("at").min(), last=pl.col("at").max())
        spans += [(first, last, name, number) for name, first, last in times.iter_rows()]
    # For each name, until when each of its replicas was in use.
    used_until: dict[str, list[float]] = {}
    upstream = named = pl.col("upstream").cast(pl.String)
    places = []
    for first, last, name, number in sorted(spans):
        ends = used_until.setdefault(name, [])
        place = next((n for n, end in enumerate(ends) if end < first), len(ends))
        ends[place : place + 1] = [last]
        places.append((name, number, place))
    for name, number, place in places:
        # The first is renamed too, because readings under the old name are of any of them.
        if len(used_until[name]) > 1:
            its_rows = sidecars[number].rows & (upstream == name)
            named = pl.when(its_rows).then(pl.lit(f"{name} ({place + 1})")).otherwise(named)
    return dataclasses.replace(
        trace, requests=requests.with_columns(upstream=named.cast(pl.Categorical))
    )
