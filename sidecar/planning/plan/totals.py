"""Counts a scenario's calls, misses and overflow over the whole demand.

Nothing counted on the busiest stretch can be scaled up to the rest, because calls overflow and run
late far more often in it.
"""

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np
import polars as pl

from sidecar.config import Config
from sidecar.config.schema import Price
from sidecar.planning.plan.sample import SAME_MOMENT_S, replica_seconds
from sidecar.planning.plan.study import Study
from sidecar.planning.simulate import Demand, Scenario, SimulationRun, simulate
from sidecar.planning.simulate.changes import moved_off_peak

# After the demand is multiplied. More are estimated, from this many or from one in fifty.
CALLS = 5000
_GROUPS, _FEWEST_JOBS = 16, 50
# Of a part's length. It is run first and not counted, so that the part begins with a queue.
_RUN_UP = 0.25
# Work in excess of the replicas' is summed over this few jobs at a time, so that bursts show.
_BURST_JOBS = 16
# The backlog that the parts may leave behind them: of all calls, or of those that overflow.
_LEFT_OF_CALLS, _LEFT_OF_OVERFLOWED = 0.01, 0.1


class Totals(NamedTuple):
    calls: float
    on_time: float
    overflowed: float
    # Of the overflow. A call that its client left counts in full.
    input_tokens: float
    output_tokens: float
    # How many more were waiting at the end than at the start.
    left_waiting: float
    estimated: bool = False

    @property
    def hides_backlog(self) -> bool:
        """The backlog grows for longer than a part lasts, so this estimate flatters."""
        allowed = max(_LEFT_OF_CALLS * self.calls, _LEFT_OF_OVERFLOWED * self.overflowed)
        return self.estimated and self.left_waiting > allowed

    def charge(self, study: Study) -> float | None:
        """Of the overflow, with nothing cached there. None if it is used and cannot be priced."""
        price = overflow_price(study.scenario.config)
        if price is None or not study.demand.has_lengths:
            return None if self.overflowed else 0.0
        return price.of(self.input_tokens, self.output_tokens)


def overflow_price(config: Config) -> Price | None:
    """An overflow that a what-if made up has no real currency, and is not free."""
    price = config.overflow and config.overflow.price
    return price if price and config.prices and price.currency == config.prices.currency else None


def is_large(study: Study, scenario: Scenario) -> bool:
    return len(study.demand) * scenario.demand > CALLS


def totals_of(study: Study, scenario: Scenario) -> Totals:
    if is_large(study, scenario) and not study.known(scenario):
        sums = np.zeros(6)
        for seed, (part, since_s, calls) in enumerate(_typical_parts(study, scenario)):
            run = simulate(part, scenario.but(off_peak=()), study.model, seed)
            counted = _counted(run, since_s)
            # Below one times the demand, chance may leave nothing after the run-up.
            counted = counted if counted[0] else _counted(run)
            sums += counted * calls * scenario.demand / counted[0]
        found, overflow = Totals._make([*sums.tolist(), True]), scenario.config.overflow
        # A charge that came out too low could make an overflow pass for the cheapest.
        # And each part would have a whole day's cap to itself.
        if not (overflow and (found.hides_backlog or overflow.cap is not None)):
            return found
    runs = study.on_whole(scenario)
    means = np.mean([_counted(run) for run in runs.each], axis=0)
    return Totals(*(means * len(study.demand) / len(runs.stretch.demand)).tolist())


def _counted(run: SimulationRun, since_s: float = 0.0) -> np.ndarray:
    at = pl.col("at")

    def waiting(moment: float) -> int:
        return run.calls.filter(at < moment - SAME_MOMENT_S, at + pl.col("wait_s") > moment).height

    calls = run.calls.filter(at >= since_s - SAME_MOMENT_S)
    tokens = pl.col("input_tokens", "output_tokens").filter("overflowed").cast(pl.Float64)
    sums = calls.select(pl.sum("on_time", "overflowed"), tokens.sum()).row(0)
    # Calls that were never made have no row, and no time.
    count = len(run.demand) * calls.height / run.calls.height
    return np.array([count, *sums, waiting(run.demand.calls["at"][-1]) - waiting(since_s)])


def _typical_parts(study: Study, scenario: Scenario) -> Iterator[tuple[Demand, float, int]]:
    """Each with when its run-up ends, and how many calls it stands for.

    The demand is cut into parts, which are grouped by how overloaded they are. The most typical of
    each group stands for it. Groups are smaller where the overload is greater, so a rare burst
    stands only for itself.
    """
    demand = moved_off_peak(study.demand, scenario.off_peak)
    rows = demand.job_rows()
    at = demand.calls["at"].to_numpy()[rows]
    each = max(CALLS / scenario.demand, len(demand) / 50) / _GROUPS / (1 + _RUN_UP)
    jobs = max(_FEWEST_JOBS, int(each * len(rows) / len(demand)))
    # Jobs that arrive together stay together.
    firsts = np.unique(np.searchsorted(at, at[::jobs]))
    ends, calls = np.append(firsts[1:], len(at)), np.diff(rows[firsts], append=len(demand))

    work = np.add.reduceat(replica_seconds(demand, study.model), rows) * scenario.demand
    spare = np.diff(at, append=at[-1]) * scenario.working - work
    bursts = np.union1d(np.arange(0, len(at), _BURST_JOBS), firsts)
    excess = np.maximum(0, -np.add.reduceat(spare, bursts))
    overload = np.add.reduceat(excess, np.searchsorted(bursts, firsts))

    order = np.argsort(overload, kind="stable")
    sizes = (calls / calls.sum() + overload / (overload.sum() or 1))[order]
    groups = ((np.cumsum(sizes) - sizes / 2) / sizes.sum() * _GROUPS).astype(int)
    for group in np.split(order, np.flatnonzero(np.diff(groups)) + 1):
        typical = group[np.abs(overload[group] - overload[group].mean()).argmin()]
        chosen = np.arange(max(0, firsts[typical] - int(jobs * _RUN_UP)), ends[typical])
        began = at[chosen[0]]
        part = demand.with_jobs(chosen, at[chosen]).between(began, np.inf)
        yield part, float(at[firsts[typical]] - began), int(calls[group].sum())
