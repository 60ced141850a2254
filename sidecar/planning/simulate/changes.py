"""Applies a scenario's changes to the demand."""

import dataclasses

import numpy as np
import polars as pl
from numpy.typing import NDArray

from sidecar.planning.simulate.demand import Demand
from sidecar.planning.simulate.scenario import Scenario

# A copy of a job lands among this many of its neighbours on either side. So bursts grow with the
# demand, but copies do not arrive in step.
_NEIGHBOURS = 8
_QUIET_BINS = 96


def changed(demand: Demand, scenario: Scenario, random: np.random.Generator) -> Demand:
    if scenario.demand != 1:
        demand = multiplied(demand, scenario.demand, random)
    demand = moved_off_peak(demand, scenario.off_peak)
    if scenario.input_scale != 1:
        prompt = pl.col("input_tokens", "cached_tokens", "shared_tokens")
        calls = demand.calls.with_columns((prompt * scenario.input_scale).ceil().cast(pl.Int64))
        demand = dataclasses.replace(demand, calls=calls)
    return demand


def multiplied(demand: Demand, factor: float, random: np.random.Generator) -> Demand:
    at = demand.calls["at"].to_numpy()[demand.job_rows()]
    return demand.with_jobs(*_copies(at, factor, random))


def with_teams_multiplied(demand: Demand, factors: dict[str, float]) -> Demand:
    """The other teams' jobs stay as they were."""
    random = np.random.default_rng(0)
    for team, factor in sorted(factors.items()):
        firsts = demand.calls["at", "team"][demand.job_rows()]
        at, theirs = firsts["at"].to_numpy(), firsts["team"].eq_missing(team).to_numpy()
        copied, times = _copies(at[theirs], factor, random)
        jobs = np.concatenate([np.flatnonzero(~theirs), np.flatnonzero(theirs)[copied]])
        # Jobs that arrive together keep their order, so that no team is put first.
        order = np.argsort(jobs, kind="stable")
        demand = demand.with_jobs(jobs[order], np.concatenate([at[~theirs], times])[order])
    return dataclasses.replace(demand, team_factors=factors)


def _copies(
    at: NDArray[np.float64], factor: float, random: np.random.Generator
) -> tuple[NDArray[np.int64], NDArray[np.float64]]:
    """Which of these jobs come, and when."""
    count = len(at)
    wanted = max(1, round(count * factor))
    # In one order whatever the factor, so that a larger one only adds to a smaller.
    jobs = np.resize(random.permutation(count), wanted)
    copies, last = jobs[count:], count - 1
    places = np.abs(copies + random.uniform(-1, 1, len(copies)) * min(_NEIGHBOURS, last))
    times = np.interp(last - np.abs(last - places), np.arange(count), at)
    return jobs, np.concatenate([at[jobs[:count]], times])


def moved_off_peak(demand: Demand, classes: tuple[str, ...]) -> Demand:
    """They fill the valleys that the other classes leave, in their old order."""
    if not classes:
        return demand
    calls, rows = demand.calls, demand.job_rows()
    at = calls["at"].to_numpy()[rows]
    work = np.add.reduceat((calls["input_tokens"] + calls["output_tokens"]).to_numpy(), rows)
    moves = calls["class"].is_in(classes).to_numpy()[rows]
    if not moves.any() or at[-1] <= at[0]:
        return demand
    bins = int(np.clip((~moves).sum() // 20, 1, _QUIET_BINS))
    others, edges = np.histogram(at[~moves], bins, (at[0], at[-1]), weights=work[~moves])
    levels = (work[moves].sum() + np.cumsum(np.sort(others))) / np.arange(1, bins + 1)
    room = np.concatenate([[0], np.cumsum(np.maximum(0, levels.min() - others))])
    at[moves] = np.interp(np.cumsum(work[moves]) - work[moves] / 2, room, edges)
    return demand.with_jobs(np.arange(len(at)), at)
