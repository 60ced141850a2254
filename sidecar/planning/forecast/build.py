"""Builds a forecast of demand from a trace, and with an engine, of the replicas that it needs."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np
from numpy.typing import NDArray

from sidecar.config.schema import Prices
from sidecar.planning.forecast import caveats, cron, result
from sidecar.planning.forecast.backtest import Outlook, outlook
from sidecar.planning.forecast.events import KnownEvent, factors
from sidecar.planning.forecast.history import PeakHistory, amounts_of, history_of
from sidecar.planning.forecast.hours import HOUR_S, WEEK, Floats, Hours, Ints, spans
from sidecar.planning.forecast.result import Forecast
from sidecar.planning.forecast.sizing import BUSY, Sizing, work_of
from sidecar.planning.plan.question import changes_asked, engine_assumed
from sidecar.planning.plan.study import Study
from sidecar.planning.simulate import Demand
from sidecar.planning.traces import Trace
from sidecar.telemetry.prices import hourly

# About the time that it takes to buy hardware.
_LOOK_AHEAD = 26 * WEEK
# An hour is quiet within this share of the way from the week's lowest to its peak.
_QUIET = 0.15
_SHORTEST_WINDOW = 2


def build(
    trace: Trace,
    horizon: int = WEEK,
    events: Sequence[KnownEvent] = (),
    study: Study | None = None,
) -> tuple[Forecast, PeakHistory]:
    """`horizon` is in hours. `study` is the plan of the trace on the replicas that there are."""
    amounts, notes = amounts_of(trace)
    if study:
        amounts[BUSY] = work_of(study.demand, study)
    history = history_of(trace, amounts)
    hours, now = history.hours, history.length
    found = Forecast(
        sources=trace.sources,
        assumed=trace.assumed,
        timezone=trace.timezone,
        observed_hours=int(np.count_nonzero(~np.isnan(history.peaks["requests"]))),
        observed_peak=history.highest,
        notes=[*(study.demand.notes if study else trace.notes), *notes],
    )
    slots, usual = hours.slots(now + max(horizon, _LOOK_AHEAD)), {}
    factor, unusual = np.ones(len(slots) - now), np.zeros(now, bool)
    if trace.start is not None:
        factor = factors(events, hours, now, len(slots))
        for event in events:
            unusual |= event.touches(hours, np.arange(now))
        for measure, peaks in history.peaks.items():
            if ahead := outlook(np.where(unusual, np.nan, peaks), slots):
                usual[measure] = ahead
    if usual:
        found.fits = {measure: ahead.fit for measure, ahead in usual.items()}
        found.history_too_short = usual["requests"].fit.backtest is None
        found.hours = [_hour(usual, factor, events, history, at) for at in range(horizon)]
        load = usual.get(BUSY, usual["requests"]).expected[:WEEK]
        found.quiet_windows = _quiet_windows(load, factor[:WEEK], hours, now)
    if study:
        ordinary = replace(study, demand=_without(unusual, hours, study.demand))
        sizing = Sizing.of(ordinary, history) if study.can_size else None
        calibration = study.calibration
        found.capacity = result.CapacityForecast(
            assumed=calibration is None,
            assumptions=[*changes_asked(study), *engine_assumed(study)],
            held_out_error=calibration.held_out_error if calibration else {},
            replicas=study.scenario.replicas,
            min_replicas=study.scenario.config.autoscaling.min_replicas,
            cold_start_s=study.model.cold_start_s,
            replicas_for_observed_peak=sizing.for_observed_peak if sizing else None,
            unjudged_targets=study.unjudged,
        )
        found.notes += calibration.notes if calibration else ()
        if sizing and usual:
            needed = _size(found, found.capacity, sizing, usual[BUSY], factor, slots[now:], history)
            if prices := study.scenario.config.prices:
                found.cost = _cost(needed, study.model.cold_start_s or 0.0, prices)
    found.warnings = list(caveats.warnings(found, trace, history))
    found.notes += caveats.notes(found, history, events, study.scenario.config if study else None)
    return found, history


def _without(unusual: NDArray[np.bool_], hours: Hours, demand: Demand) -> Demand:
    """Or a load test would stand for every busy hour."""
    hour = (demand.calls["at"].to_numpy() + (demand.start or 0.0) - hours.origin) // HOUR_S
    calls = demand.calls.filter(~np.isin(hour, np.flatnonzero(unusual)))
    return replace(demand, calls=calls) if calls.height else demand


def _hour(
    usual: dict[str, Outlook],
    factor: Floats,
    events: Sequence[KnownEvent],
    history: PeakHistory,
    at: int,
) -> result.Hour:
    estimates = {
        measure: result.ForecastInterval(
            *(round(float(each[at] * factor[at]), 4) for each in (o.expected, o.low, o.high))
        )
        for measure, o in usual.items()
    }
    return result.Hour(
        start=history.hours.text(history.length + at),
        requests_per_minute=estimates["requests"],
        input_tokens_per_minute=estimates.get("input_tokens"),
        output_tokens_per_minute=estimates.get("output_tokens"),
        busy_replicas=estimates.get(BUSY),
        events=[e.name for e in events if e.touches(history.hours, history.length + at)],
    )


def _size(
    found: Forecast,
    capacity: result.CapacityForecast,
    sizing: Sizing,
    usual: Outlook,
    factor: Floats,
    slots: Ints,
    history: PeakHistory,
) -> Ints:
    """Adds each hour's replicas, when they run out, and the triggers. Returns the first."""
    hours, now, horizon = history.hours, history.length, len(found.hours)
    needed, lead_s = sizing.needed((usual.high * factor)[:horizon]), capacity.cold_start_s or 0.0
    for at, hour in enumerate(found.hours):
        hour.replicas = int(needed[at])
        if at == 0 or needed[at] > needed[at - 1]:
            hour.scale_up_at = hours.text(now + at - lead_s / HOUR_S)
    # With no trend, nothing is known of the weeks after those asked about.
    span = max(horizon, WEEK)
    reach = span if found.history_too_short else len(factor)
    capacity.checked_until = hours.text(now + reach)
    loads = ((load * factor)[:reach] for load in (usual.expected, usual.high))
    shorts = (sizing.first_short(load, capacity.replicas) for load in loads)
    capacity.runs_out_at, capacity.may_run_out_at = (
        None if short is None else hours.text(now + short) for short in shorts
    )
    # A week in which the clocks change lacks a slot, and a queue can outlast the week.
    span = (span if len(set(slots[:span])) == WEEK else 2 * WEEK) + sizing.held_hours
    weekly = np.zeros(WEEK, np.int64)
    np.maximum.at(weekly, slots[:span], sizing.needed(usual.high[:span]))
    extra = np.where(needed > weekly[slots[:horizon]], needed, 0)
    found.keda_triggers = cron.weekly_triggers(weekly, lead_s, hours, now)
    found.keda_triggers += cron.dated_triggers(extra, lead_s, hours, now)
    return needed


def _cost(needed: Ints, lead_s: float, prices: Prices) -> result.ScheduleCost:
    price, most = hourly(prices), int(needed.max())
    replica_hours = float(cron.led(needed.repeat(60), lead_s).sum() / 60)
    # Hardware that was bought costs as much while it is off.
    owned = (price.hardware or 0.0) + (price.upkeep or 0.0) if prices.purchase else 0.0
    return result.ScheduleCost(
        currency=str(prices.currency),
        replica_hours=replica_hours,
        schedule=most * len(needed) * owned + replica_hours * (price.total - owned),
        fixed_replicas=most,
        fixed=most * len(needed) * price.total,
    )


def _quiet_windows(
    usual: Floats, factor: Floats, hours: Hours, now: int
) -> list[result.QuietWindow]:
    """Demand that is about level has none. An event's peak does not make a working day quiet."""
    lowest, peak, load = usual.min(), usual.max(), usual * factor
    return [
        result.QuietWindow(
            start=hours.text(now + first),
            end=hours.text(now + last),
            hours=last - first,
            share_of_peak=float(load[first:last].max() / peak),
        )
        for first, last in spans((load <= lowest + _QUIET * (peak - lowest)) & (load < peak / 2))
        if last - first >= _SHORTEST_WINDOW
    ]
