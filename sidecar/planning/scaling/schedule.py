"""Simulates the cron triggers that running `forecast` once a day would have given."""

import math
from dataclasses import dataclass

import numpy as np

from sidecar.planning.forecast.backtest import outlook
from sidecar.planning.forecast.history import history_of
from sidecar.planning.forecast.hours import DAY, HOUR_S, SOME_MONDAY, Hours, Ints
from sidecar.planning.forecast.methods import busiest_day
from sidecar.planning.forecast.sizing import BUSY, Sizing
from sidecar.planning.simulate import Demand
from sidecar.planning.simulate.demand import MADE_AT
from sidecar.planning.traces import Trace


@dataclass(frozen=True)
class CronSchedule:
    # By hour, and 0 where there was nothing to forecast from.
    replicas: Ints
    # Of the first arrival, from the start of hour 0.
    offset_s: float
    lead_s: float

    def at(self, seconds: float) -> int:
        first, last = (int((seconds + self.offset_s + s) // HOUR_S) for s in (0, self.lead_s))
        return int(self.replicas[first : last + 1].max(initial=0))


def schedule_from_the_past(demand: Demand, trace: Trace, sizing: Sizing) -> CronSchedule:
    start = SOME_MONDAY if demand.start is None else demand.start
    hours, lead_s = Hours.around(start, trace.timezone), sizing.model.cold_start_s or 0.0
    made = demand.calls.select(MADE_AT).to_series().to_numpy()
    order, work = np.argsort(made), sizing.replica_minutes(demand)
    amounts = {BUSY: work[order]}
    peaks = history_of(hours, start, made[order], amounts, demand.duration, trace.gaps).peaks[BUSY]
    slots = hours.slots(len(peaks) + DAY + 1)
    replicas = np.zeros(len(peaks) + 1, np.int64)
    for day in range(DAY, len(replicas), DAY):
        # The first replicas of the day are asked for before the day before has ended.
        known = max(day - math.ceil(lead_s / HOUR_S), 0)
        past, span = peaks[:known], replicas[day : day + DAY]
        if ahead := outlook(past, slots[: day + DAY]):
            busy = ahead.high
        elif np.count_nonzero(~np.isnan(past)) >= DAY // 2:
            busy = busiest_day(past, slots[: day + DAY]).expected
        else:
            continue
        span[:] = sizing.needed(busy[day - known :][: len(span)])
    return CronSchedule(replicas, start - hours.origin, lead_s)
