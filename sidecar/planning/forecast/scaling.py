"""Simulates the whole trace once under each way to scale. This is `scaling` in a plan."""

import dataclasses
import math
from collections.abc import Callable

import msgspec
import numpy as np

from sidecar.planning.forecast.autoscaler import Autoscaler, ScalingRule
from sidecar.planning.forecast.backtest import outlook
from sidecar.planning.forecast.history import history_of
from sidecar.planning.forecast.hours import DAY, HOUR_S, Floats, Hours, Ints
from sidecar.planning.forecast.methods import busiest_day
from sidecar.planning.forecast.sizing import BUSY, Sizing, usable_model, work_of
from sidecar.planning.plan.sizing import fewest_replicas
from sidecar.planning.plan.study import Study
from sidecar.planning.simulate import Demand, SimulationRun, simulate

_MOST_POINTS = 1000


class Strategy(msgspec.Struct, kw_only=True):
    # The share of calls that were on time.
    attainment: float | None
    attainment_by_class: dict[str, float | None]
    # None if no target is missed, but one cannot be judged.
    meets_targets: bool | None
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
    slots, lead_s = settings.slots or usable_model(study).slots, study.model.cold_start_s or 0.0
    # Each begins with these, so that none is judged on its first cold start.
    enough = asked.but(replicas=fewest_replicas(study, asked) or asked.replicas)
    most = max(2 * enough.replicas, settings.min_replicas)

    def run(name: str, scheduled: Callable[[float], int] | None) -> SimulationRun:
        def controller() -> Autoscaler:
            rule = ScalingRule(slots, settings.headroom, settings.min_replicas, lead_s)
            return Autoscaler(rule, most, scheduled or (lambda _: 0))

        study.show(f"simulating {name} scaling")
        return simulate(study.demand, enough.but(controller=scheduled and controller), study.model)

    fixed = run("fixed", None)
    schedule, offset_s = _schedule(study, fixed.demand, lead_s)

    def scheduled(at: float) -> int:
        first, last = (int((at + offset_s + lead) // HOUR_S) for lead in (0, lead_s))
        return int(schedule[max(first, 0) : last + 1].max(initial=0))

    starts = (float(hour * HOUR_S - offset_s) for hour in np.flatnonzero(schedule))
    led_from = next((at for at in starts if at <= fixed.demand.duration), None)
    return Scaling(
        fixed=_strategy(study, fixed),
        reactive=_strategy(study, run("reactive", lambda _: 0)),
        forecast_led=_strategy(study, run("forecast-led", scheduled)) if led_from else None,
        cold_start_s=study.model.cold_start_s,
        headroom=settings.headroom,
        min_replicas=settings.min_replicas,
        max_replicas=most,
        forecast_from_s=led_from,
    )


def _schedule(study: Study, demand: Demand, lead_s: float) -> tuple[Ints, float]:
    """Each hour's replicas, or 0 with no forecast, and how far into the first the demand begins."""
    history = history_of(study.trace, {BUSY: work_of(demand, study)})
    loads = daily_forecasts(history.peaks[BUSY], history.hours, lead_s)
    # The demand already has the scenario's changes.
    scenario = study.scenario.but(demand=1.0, input_scale=1.0, off_peak=(), down=0)
    study = dataclasses.replace(study, demand=demand, scenario=scenario)
    known, replicas = ~np.isnan(loads), np.zeros(len(loads), np.int64)
    if known.any() and (sizing := Sizing.of(study, history)):
        replicas[known] = sizing.needed(loads[known])
    return replicas, (demand.start or 0.0) - history.hours.origin


def daily_forecasts(peaks: Floats, hours: Hours, lead_s: float) -> Floats:
    """The load that `forecast`, run once a day, would have sized each hour for. NaN if none."""
    slots, loads = hours.slots(len(peaks) + DAY + 1), np.full(len(peaks) + 1, np.nan)
    for day in range(DAY, len(loads), DAY):
        # The first replicas of the day are asked for before the day before has ended.
        known = max(day - math.ceil(lead_s / HOUR_S), 0)
        past, span = peaks[:known], loads[day : day + DAY]
        if ahead := outlook(past, slots[: day + DAY]):
            span[:] = ahead.high[day - known :][: len(span)]
        elif np.count_nonzero(~np.isnan(past)) >= DAY // 2:
            span[:] = busiest_day(past, slots[: day + DAY]).expected[day - known :][: len(span)]
    return loads


def _strategy(study: Study, run: SimulationRun) -> Strategy:
    steps = [(round(at, 3), paid) for at, paid, _ in run.replica_history if at <= run.duration_s]
    stride = -(-len(steps) // _MOST_POINTS)
    parts = (steps[at : at + stride] for at in range(0, len(steps), stride))
    shown = [(part[0][0], max(paid for _, paid in part)) for part in parts]
    return Strategy(
        attainment=run.on_time_share,
        attainment_by_class={name: found.share for name, found in run.classes.items()},
        meets_targets=study.verdict(run.meets_targets),
        gpu_hours=run.replica_hours,
        peak_replicas=max(paid for _, paid in steps),
        replicas=[*shown, (round(run.duration_s, 3), steps[-1][1])],
    )
