"""Picks the busiest part of a large demand, so that searches need not simulate all of it."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
import polars as pl
from numpy.typing import NDArray

from sidecar.planning.simulate import Demand, EngineModel

# A run's times have been through its clock, and are rounded.
SAME_MOMENT_S = 1e-3


@dataclass(frozen=True, kw_only=True, eq=False)
class Stretch:
    demand: Demand
    whole: bool
    # From the first arrival of the whole demand.
    since_s: float = 0.0
    # How many replicas its work would keep fully busy.
    replicas_of_work: float


def busiest_stretch(
    demand: Demand, model: EngineModel, calls: int, misses: Sequence[float] = ()
) -> Stretch:
    """The consecutive jobs that bring work fastest, with about this many calls in all.

    Given the times of `misses`, in order, it is one of the stretches that hold the most of them.
    """
    rows = demand.job_rows()
    at = demand.calls["at"].to_numpy()[rows]
    work = np.cumsum(np.append(0, np.add.reduceat(replica_seconds(demand, model), rows)))
    if len(demand) <= calls:
        rate = float(work[-1] / max(demand.duration, 1))
        return Stretch(demand=demand, whole=True, replicas_of_work=rate)
    jobs = max(1, int(calls * len(rows) / len(demand)))
    begins, ends = at[: len(at) - jobs + 1], at[jobs - 1 :]
    rates = (work[jobs:] - work[:-jobs]) / np.maximum(ends - begins, 1)
    before, through = np.searchsorted(misses, [begins - SAME_MOMENT_S, ends + SAME_MOMENT_S])
    held = through - before
    first = int(np.where(held == held.max(), rates, -1).argmax())
    chosen = np.arange(first, first + jobs)
    part = demand.with_jobs(chosen, at[chosen]).between(at[first], np.inf)
    rate = float((work[first + jobs] - work[first]) / max(part.duration, 1))
    return Stretch(demand=part, whole=False, since_s=float(at[first]), replicas_of_work=rate)


def replica_seconds(demand: Demand, model: EngineModel) -> NDArray[np.float64]:
    """About how much of a full replica's time each call takes."""
    if model.service_s is not None:
        return np.full(len(demand), model.service_s / model.slots)
    inputs, outputs = (demand.calls[name].to_numpy() for name in ("input_tokens", "output_tokens"))
    likely = demand.calls["shared_tokens"] * model.prefix_hit_ratio
    cached = demand.calls["cached_tokens"].cast(pl.Float64).fill_null(likely).to_numpy()
    prefill = model.prefill_base_s + (inputs - cached) * (
        model.prefill_per_token_s + (inputs + cached) / 2 * model.prefill_per_pair_s
    )
    step_s = model.step_time(model.slots) / model.slots + inputs * model.step_per_context_token_s
    sharing = model.slots if model.prefill_batch_tokens is None else 1
    return np.asarray(prefill / sharing + outputs * step_s, dtype=np.float64)
