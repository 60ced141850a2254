"""Divides the replicas' time among the requests, so that no second is counted twice."""

from collections.abc import Sequence

import numpy as np
import polars as pl
from numpy.typing import NDArray

from sidecar.planning.cost.sidecars import AT_A_REPLICA, SidecarUsage
from sidecar.planning.traces import Trace
from sidecar.planning.traces.columns import ENDED_AT
from sidecar.planning.traces.work import TAKEN_ON, WORK_BEGAN_AT


def replica_seconds(trace: Trace, sidecars: Sequence[SidecarUsage]) -> NDArray[np.float64]:
    """For each request. Each moment of a replica is shared equally by those at work in it."""
    seconds = np.zeros(trace.requests.height)
    worked = AT_A_REPLICA & TAKEN_ON & (ENDED_AT > WORK_BEGAN_AT)
    times = trace.requests.select(
        "upstream", "file_number", began=WORK_BEGAN_AT, ended=ENDED_AT, worked=worked
    ).with_row_index()
    for sidecar in sidecars:
        own = times.filter(sidecar.rows & pl.col("worked"))
        for at_one in own.partition_by("upstream"):
            began, ended = at_one["began"].to_numpy(), at_one["ended"].to_numpy()
            seconds[at_one["index"].to_numpy()] = equal_shares(began, ended)
    return seconds


def equal_shares(began: NDArray[np.float64], ended: NDArray[np.float64]) -> NDArray[np.float64]:
    moments = np.concatenate([began, ended])
    order = moments.argsort(kind="stable")
    at_work = np.where(order < len(began), 1, -1).cumsum()[:-1]
    each = np.where(at_work > 0, np.diff(moments[order]) / np.maximum(at_work, 1), 0)
    # What one request would have been given by each moment, had it always been at work.
    given = np.empty(len(moments))
    given[order] = np.append(0, each.cumsum())
    return given[len(began) :] - given[: len(began)]
