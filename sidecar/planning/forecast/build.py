"""Builds a forecast from a trace."""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace

import numpy as np
from numpy.typing import NDArray

from sidecar.planning.forecast import caveats, cron
from sidecar.planning.forecast.backtest import Outlook, outlook
from sidecar.planning.forecast.events import KnownEvent, factors, touched
from sidecar.planning.forecast.history import TOKENS, PeakHistory, history_of, lengths_of
from sidecar.planning.forecast.hours import (
    HOUR_S,
    SOME_MONDAY,
    WEEK,
    Floats,
    ForecastError,
    Hours,
    Ints,
)
from sidecar.planning.forecast.result import (
    CapacityForecast,
    Forecast,
    ForecastInterval,
    Hour,
    MethodFit,
    QuietWindow,
)
from sidecar.planning.forecast.sizing import BUSY, Sizing
from sidecar.planning.simulate import Demand
from sidecar.planning.traces import Trace

# About the time that it takes to buy hardware.
_LOOK_AHEAD = 26 * WEEK
# An hour is quiet within this share of the way from the week's lowest to its peak.
_QUIET = 0.15
_SHORTEST_WINDOW = 2


@dataclass(frozen=True, kw_only=True)
class ForecastOptions:
    horizon_s: float = WEEK * HOUR_S
    events: Sequence[KnownEvent] = ()
    sizing: Sizing | None = None


def build(
    trace: Trace, question: ForecastOptions, show: Callable[[str], None] = lambda _: None
) -> tuple[Forecast, PeakHistory]:
    show("finding each hour's peak")
    history, notes = _history(trace, question.sizing)
    found = Forecast(
        sources=trace.sources,
        assumed=trace.assumed,
        timezone=trace.timezone,
        observed_hours=int(np.count_nonzero(~np.isnan(history.peaks["requests"]))),
        observed_peak=history.highest,
        capacity=_capacity(question.sizing, history) if question.sizing else None,
        notes=[*trace.notes, *notes],
    )
    if trace.start is not None:
        _look_ahead(found, history, question, show)
    found.warnings = caveats.warnings(found, trace, history)
    found.notes += caveats.notes(found, history, question.events)
    return found, history


def _history(trace: Trace, sizing: Sizing | None) -> tuple[PeakHistory, list[str]]:
    roots, filled = lengths_of(trace)
    amounts = {"requests": np.ones(roots.height)}
    amounts |= {name: roots[name].to_numpy() for name in TOKENS if name in roots.columns}
    if sizing:
        if sizing.model.service_s is None and not all(name in amounts for name in TOKENS):
            raise ForecastError(
                "a calibrated model needs lengths, and no request in the trace completed"
            )
        amounts[BUSY] = sizing.replica_minutes(Demand.of_columns(**roots.to_dict()))
    start = SOME_MONDAY if trace.start is None else trace.start
    hours = Hours.around(start, trace.timezone)
    history = history_of(hours, start, roots["at"].to_numpy(), amounts, trace.duration, trace.gaps)
    note = f"Requests whose length is unknown or was cut short have an estimated one: {filled:,}."
    fitted = sizing.calibration.notes if sizing and sizing.calibration else ()
    return history, [*([note] if filled else ()), *fitted]


def _capacity(sizing: Sizing, history: PeakHistory) -> CapacityForecast:
    return CapacityForecast(
        assumed=sizing.calibration is None,
        held_out_error=sizing.calibration.held_out_error if sizing.calibration else {},
        replicas=sizing.replicas,
        headroom=sizing.settings.headroom,
        min_replicas=sizing.settings.min_replicas,
        cold_start_s=sizing.model.cold_start_s,
        replicas_for_observed_peak=int(sizing.needed(np.array(history.highest[BUSY]))),
    )


def _look_ahead(
    found: Forecast, history: PeakHistory, question: ForecastOptions, show: Callable[[str], None]
) -> None:
    hours, now, events = history.hours, history.length, list(question.events)
    horizon = math.ceil(question.horizon_s / HOUR_S)
    slots = hours.slots(now + max(horizon, _LOOK_AHEAD))
    factor = factors(events, hours, now, len(slots))
    usual: dict[str, Outlook] = {}
    for measure, peaks in history.peaks.items():
        show(f"backtesting {measure.replace('_', ' ')}")
        ordinary = peaks.copy()
        for event in events:
            ordinary[touched(event, hours)] = np.nan
        if (ahead := outlook(ordinary, slots)) is None:
            return
        usual[measure] = ahead
    coming = {
        measure: replace(o, expected=o.expected * factor, low=o.low * factor, high=o.high * factor)
        for measure, o in usual.items()
    }
    found.history_too_short = usual["requests"].backtest is None
    found.fits = {
        measure: MethodFit(method=o.method, growth_per_week=o.growth_per_week, backtest=o.backtest)
        for measure, o in usual.items()
    }
    found.hours = [_hour(coming, events, hours, now, at) for at in range(horizon)]
    load = usual.get(BUSY, usual["requests"]).expected[:WEEK]
    found.quiet_windows = _quiet_windows(load, factor[:WEEK], hours, now)
    if (sizing := question.sizing) and (capacity := found.capacity):
        needed = sizing.needed(coming[BUSY].high)
        lead_s = sizing.model.cold_start_s or 0.0
        for at, hour in enumerate(found.hours):
            hour.replicas = int(needed[at])
            if at == 0 or needed[at] > needed[at - 1]:
                hour.scale_up_at = hours.text(now + at - lead_s / HOUR_S)
        # With no trend, nothing is known of the weeks after those asked about.
        reach = max(horizon, WEEK) if found.history_too_short else len(needed)
        capacity.checked_until = hours.text(now + reach)
        usually = sizing.needed(coming[BUSY].expected)
        capacity.runs_out_at = _first(usually[:reach] > sizing.replicas, hours, now)
        capacity.may_run_out_at = _first(needed[:reach] > sizing.replicas, hours, now)
        weekly = _weekly(sizing.needed(usual[BUSY].high), slots[now:], horizon)
        extra = np.where(needed > weekly[slots[now:]], needed, 0) * (factor > 1)
        found.keda_triggers = cron.weekly_triggers(weekly, lead_s, hours, now)
        found.keda_triggers += cron.dated_triggers(extra[:horizon], lead_s, hours, now)


def _first(coming: NDArray[np.bool_], hours: Hours, now: int) -> str | None:
    return hours.text(now + int(coming.argmax())) if coming.any() else None


def _weekly(needed: Ints, slots: Ints, horizon: int) -> Ints:
    """The most that each slot needs. A week in which the clocks change lacks one."""
    span = max(horizon, WEEK)
    if len(np.unique(slots[:span])) < WEEK:
        span = 2 * WEEK
    weekly = np.zeros(WEEK, np.int64)
    np.maximum.at(weekly, slots[:span], needed[:span])
    return weekly


def _hour(
    coming: dict[str, Outlook], events: list[KnownEvent], hours: Hours, now: int, at: int
) -> Hour:
    def estimate(ahead: Outlook) -> ForecastInterval:
        return ForecastInterval(
            *(round(float(n[at]), 4) for n in (ahead.expected, ahead.low, ahead.high))
        )

    estimates = {measure: estimate(ahead) for measure, ahead in coming.items()}
    return Hour(
        start=hours.text(now + at),
        requests_per_minute=estimates["requests"],
        input_tokens_per_minute=estimates.get("input_tokens"),
        output_tokens_per_minute=estimates.get("output_tokens"),
        busy_replicas=estimates.get(BUSY),
        replicas=None,
        scale_up_at=None,
        events=[e.name for e in events if hours.at(e.start) - 1 < now + at < hours.at(e.end)],
    )


def _quiet_windows(usual: Floats, factor: Floats, hours: Hours, now: int) -> list[QuietWindow]:
    """Demand that is about level has none. An event's peak does not make a working day quiet."""
    lowest, peak, load = usual.min(), usual.max(), usual * factor
    quiet = (load <= lowest + _QUIET * (peak - lowest)) & (load < peak / 2)
    return [
        QuietWindow(
            start=hours.text(now + first),
            end=hours.text(now + last),
            hours=last - first,
            share_of_peak=float(load[first:last].max() / peak),
        )
        for first, last in np.flatnonzero(np.diff(np.pad(quiet, 1))).reshape(-1, 2).tolist()
        if last - first >= _SHORTEST_WINDOW
    ]
