"""Simulates the whole trace once under each scaling strategy."""

import math
from collections.abc import Callable
from dataclasses import dataclass

import msgspec
import numpy as np

from sidecar.planning.forecast.autoscaler import Autoscaler, ScalingRule
from sidecar.planning.forecast.backtest import outlook
from sidecar.planning.forecast.history import history_of
from sidecar.planning.forecast.hours import DAY, HOUR_S, SOME_MONDAY, ForecastError, Hours, Ints
from sidecar.planning.forecast.methods import busiest_day
from sidecar.planning.forecast.sizing import BUSY, Sizing, within_limit
from sidecar.planning.plan.study import Study
from sidecar.planning.simulate import Demand, PlanError, Scenario, SimulationRun, simulate
from sidecar.planning.simulate.demand import MADE_AT
from sidecar.planning.traces import Trace

_MOST_POINTS = 1000


class Strategy(msgspec.Struct, kw_only=True):
    # The share of calls that were on time.
    attainment: float | None
    attainment_by_class: dict[str, float | None]
    meets_targets: bool
    # At one GPU for each replica, with the time spent starting and draining.
    gpu_hours: float
    peak_replicas: int
    # Pairs of seconds from the first arrival, and replicas paid for from then.
    replicas: list[tuple[float, int]]


class Scaling(msgspec.Struct, kw_only=True):
    fixed: Strategy
    reactive: Strategy
    # Null if the trace is too short to forecast any of it.
    forecast_led: Strategy | None
    cold_start_s: float | None
    headroom: float
    min_replicas: int
    max_replicas: int
    # Before this many seconds there was no forecast, and it only reacted.
    forecast_from_s: float | None


def compare_scaling(study: Study) -> Scaling:
    asked, settings = study.scenario, study.scenario.config.autoscaling
    model, lead_s = study.model, study.model.cold_start_s
    # Each begins with these, so that none is judged on its first cold start.
    enough = asked.but(replicas=study.fewest_replicas(asked) or asked.replicas)
    most = max(2 * enough.replicas, settings.min_replicas)
    sizing = Sizing(model=within_limit(model, asked.config), settings=settings)

    def run(name: str, scenario: Scenario) -> SimulationRun:
        def progress(share: float) -> None:
            study.show(f"{name} scaling: {share:.0%}")

        return simulate(study.demand, scenario, model, progress=progress)

    def scaled(scheduled: Callable[[float], int]) -> Scenario:
        def controller() -> Autoscaler:
            rule = ScalingRule(
                slots=settings.slots or sizing.model.slots,
                headroom=settings.headroom,
                min_replicas=settings.min_replicas,
                lead_s=lead_s or 0.0,
            )
            return Autoscaler(rule, most, scheduled)

        return enough.but(controller=controller)

    fixed = run("fixed", enough)
    try:
        schedule = schedule_from_the_past(fixed.demand, study.trace, sizing)
    except ForecastError as error:
        raise PlanError(str(error)) from None
    led_from = next((h * 3600 - schedule.offset_s for h in np.flatnonzero(schedule.replicas)), None)
    if led_from is not None and led_from > fixed.demand.duration:
        led_from = None
    return Scaling(
        fixed=_strategy(fixed),
        reactive=_strategy(run("reactive", scaled(lambda _: 0))),
        forecast_led=_strategy(run("forecast-led", scaled(schedule.at))) if led_from else None,
        cold_start_s=None if lead_s is None else float(lead_s),
        headroom=settings.headroom,
        min_replicas=settings.min_replicas,
        max_replicas=most,
        forecast_from_s=float(led_from) if led_from else None,
    )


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


def _strategy(run: SimulationRun) -> Strategy:
    steps = [(round(at, 3), paid) for at, paid, _ in run.replica_history if at <= run.duration_s]
    stride = -(-len(steps) // _MOST_POINTS)
    parts = (steps[at : at + stride] for at in range(0, len(steps), stride))
    shown = [(part[0][0], max(paid for _, paid in part)) for part in parts]
    return Strategy(
        attainment=run.on_time_share,
        attainment_by_class={name: found.share for name, found in run.classes.items()},
        meets_targets=run.meets_targets,
        gpu_hours=run.replica_hours,
        peak_replicas=max(paid for _, paid in steps),
        replicas=[*shown, (round(run.duration_s, 3), steps[-1][1])],
    )
