"""Counts a scenario's calls, misses and overflow over the whole demand.

Searches run on the busiest stretch. Nothing counted there can be scaled up to the rest, because
calls overflow and run late far more often in it.
"""

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np
import polars as pl

from sidecar.planning.plan.prediction import MOST_CALLS
from sidecar.planning.plan.sample import SAME_MOMENT_S, replica_seconds
from sidecar.planning.plan.study import Study
from sidecar.planning.simulate import Demand, Scenario, SimulationRun, simulate
from sidecar.planning.simulate.changes import moved_off_peak

# A second or two for each scenario, after the demand is multiplied. More are estimated from these.
CALLS = 20_000
_STRETCHES, _FEWEST_JOBS = 16, 50
# Of a stretch's length. It is run first and not counted, so that the stretch begins with a queue.
_RUN_UP = 0.25
# Work in excess of the replicas' is summed over this few jobs at a time, so that bursts show.
_BURST_JOBS = 16
# The backlog that stretches may leave behind them: of all calls, or of those that overflow.
_LEFT_OF_CALLS, _LEFT_OF_OVERFLOWED = 0.01, 0.1
ESTIMATED = "estimated from stretches of the demand, both quiet and busy"


class ScenarioCounts(NamedTuple):
    calls: float
    on_time: float
    judged: float
    overflowed: float
    # One that its client left counts in full.
    overflowed_input_tokens: float
    overflowed_output_tokens: float


class ScenarioTotals(NamedTuple):
    counts: ScenarioCounts
    # Until the system was empty. None in an estimate.
    duration_s: float | None = None
    # The backlog grows for longer than a stretch lasts, so this estimate flatters.
    hides_backlog: bool = False


class _DemandSlice(NamedTuple):
    demand: Demand
    counted_from_s: float
    # How many of the whole demand's calls it stands for.
    calls: int


def is_large(study: Study, scenario: Scenario) -> bool:
    return not study.sample_for(scenario).whole and len(study.demand) * scenario.demand > CALLS


def totals_of(study: Study, scenario: Scenario) -> ScenarioTotals:
    if study.sample_for(scenario).whole:
        return _of_whole_runs(study.runs(scenario))
    if is_large(study, scenario):
        calls = len(study.demand) * scenario.demand
        found = _estimate(study, scenario)
        # A charge that came out too low could make an overflow pass for the cheapest.
        # And each stretch would have a whole day's cap to itself.
        overflow = scenario.config.overflow
        misleads = overflow and (found.hides_backlog or overflow.cap is not None)
        if not (misleads and calls <= MOST_CALLS):
            return found
    return _of_whole_runs([simulate(study.demand, scenario, study.model)])


def _of_whole_runs(runs: list[SimulationRun]) -> ScenarioTotals:
    means = np.mean([_counted(run) for run in runs], axis=0)
    return ScenarioTotals(ScenarioCounts(*means.tolist()), max(run.duration_s for run in runs))


def _estimate(study: Study, scenario: Scenario) -> ScenarioTotals:
    sums, left = np.zeros(len(ScenarioCounts._fields)), 0.0
    for seed, stretch in enumerate(_stretches(study, scenario)):
        run = simulate(stretch.demand, scenario.but(off_peak=()), study.model, seed)
        counted = _counted(run, stretch.counted_from_s)
        # Below one times the demand, chance may leave nothing after the run-up.
        counted = counted if counted.calls else _counted(run)
        weight = stretch.calls * scenario.demand / counted.calls
        sums += weight * np.array(counted)
        last = run.demand.calls["at"][-1]
        left += weight * (_waiting(run, last) - _waiting(run, stretch.counted_from_s))
    counts = ScenarioCounts(*sums.tolist())
    allowed = max(_LEFT_OF_CALLS * counts.calls, _LEFT_OF_OVERFLOWED * counts.overflowed)
    return ScenarioTotals(counts, hides_backlog=left > allowed)


def _counted(run: SimulationRun, since_s: float = 0.0) -> ScenarioCounts:
    calls = run.calls.filter(pl.col("at") >= since_s - SAME_MOMENT_S)
    # Calls that were never made have no row, and no time.
    share = calls.height / run.calls.height
    tokens = pl.col("input_tokens", "output_tokens").filter("overflowed").cast(pl.Float64).sum()
    return ScenarioCounts(
        len(run.demand) * share,
        calls.filter("on_time").height,
        sum(found.met + found.missed for found in run.classes.values()) * share,
        calls.filter("overflowed").height,
        *calls.select(tokens).row(0),
    )


def _waiting(run: SimulationRun, moment: float) -> int:
    at = pl.col("at")
    return run.calls.filter(at < moment - SAME_MOMENT_S, at + pl.col("wait_s") > moment).height


def _stretches(study: Study, scenario: Scenario) -> Iterator[_DemandSlice]:
    """The demand is cut into stretches, which are grouped by how overloaded they are.

    The most typical of each group stands for it. Groups are smaller where the overload is greater,
    so a rare burst stands only for itself.
    """
    demand = moved_off_peak(study.demand, scenario.off_peak)
    rows = demand.job_rows()
    at = demand.calls["at"].to_numpy()[rows]
    each = CALLS / _STRETCHES / (1 + _RUN_UP) / scenario.demand
    jobs = max(_FEWEST_JOBS, int(each * len(rows) / len(demand)))
    # Jobs that arrive together stay together.
    firsts = np.unique(np.searchsorted(at, at[::jobs]))
    ends = np.append(firsts[1:], len(at))
    calls = np.diff(rows[firsts], append=len(demand))

    work = np.add.reduceat(replica_seconds(demand, study.model), rows) * scenario.demand
    spare = np.diff(at, append=at[-1]) * (scenario.replicas - scenario.down) - work
    bursts = np.union1d(np.arange(0, len(at), _BURST_JOBS), firsts)
    excess = np.maximum(0, -np.add.reduceat(spare, bursts))
    overload = np.add.reduceat(excess, np.searchsorted(bursts, firsts))

    order = np.argsort(overload, kind="stable")
    sizes = (calls / calls.sum() + overload / (overload.sum() or 1))[order]
    groups = ((np.cumsum(sizes) - sizes / 2) / sizes.sum() * _STRETCHES).astype(int)
    for group in np.split(order, np.flatnonzero(np.diff(groups)) + 1):
        typical = group[np.abs(overload[group] - overload[group].mean()).argmin()]
        chosen = np.arange(max(0, firsts[typical] - int(jobs * _RUN_UP)), ends[typical])
        began = at[chosen[0]]
        part = demand.with_jobs(chosen, at[chosen]).between(began, np.inf)
        yield _DemandSlice(part, float(at[firsts[typical]] - began), int(calls[group].sum()))
