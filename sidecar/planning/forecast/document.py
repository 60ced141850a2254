"""A forecast, for the terminal and the page."""

import itertools
from datetime import datetime

from sidecar import words
from sidecar.planning.forecast.history import PeakHistory
from sidecar.planning.forecast.hours import DAY, WEEK
from sidecar.planning.forecast.plots import charts
from sidecar.planning.forecast.result import (
    CapacityForecast,
    Forecast,
    ForecastInterval,
    Hour,
    MethodFit,
)
from sidecar.planning.pages import Cell, Document, Figure, Note, Section, TableBlock, Tone

_MEASURES = {
    "requests": "Requests",
    "input_tokens": "Input tokens",
    "output_tokens": "Output tokens",
    "busy_replicas": "Busy replicas",
}


def document(found: Forecast, history: PeakHistory) -> Document:
    headline, tone = _headline(found)
    hours = words.counted(found.observed_hours, "hour") if found.observed_hours else "under an hour"
    return Document(
        title="Forecast",
        headline=headline,
        tone=tone,
        subject=f"{words.listed(found.sources)}: {hours} observed. Times are in {found.timezone}.",
        figures=_figures(found),
        notes=[*(Note(text, "warn") for text in found.warnings), *map(Note, found.notes)],
        sections=_sections(found, history) if found.hours else [],
    )


def _when(moment: str) -> str:
    return f"{datetime.fromisoformat(moment):%a %Y-%m-%d %H:%M}"


def _headline(found: Forecast) -> tuple[str, Tone]:
    if not found.hours:
        peak = words.number(found.observed_peak["requests"])
        return f"No forecast can be made yet. The peak so far is {peak} requests a minute.", "warn"
    top = max(found.hours, key=lambda hour: hour.requests_per_minute.expected)
    rate = words.number(top.requests_per_minute.expected)
    peak = f"Demand should peak at {rate} requests a minute, on {_when(top.start)}."
    if found.capacity is None:
        return peak, None
    runs_out, tone = _running_out(found.capacity)
    return f"{peak} {runs_out}", tone


def _running_out(capacity: CapacityForecast) -> tuple[str, Tone]:
    subject = f"With {words.counted(capacity.replicas, 'replica')}, capacity"
    expected, earliest = (
        moment and moment[:10] for moment in (capacity.runs_out_at, capacity.may_run_out_at)
    )
    if expected:
        sooner = f", or as early as {earliest}" if earliest != expected else ""
        return f"{subject} runs out on {expected}{sooner}.", "bad"
    until = f"until at least {(capacity.checked_until or '')[:10]}"
    if earliest:
        return f"{subject} should last {until}, but may run out on {earliest}.", "warn"
    return f"{subject} lasts {until}.", "good"


def _figures(found: Forecast) -> list[Figure]:
    figures = []
    for measure, name in list(_MEASURES.items())[:3]:
        if measure not in found.observed_peak:
            continue
        label, seen = f"{name} a minute", words.number(found.observed_peak[measure])
        if found.hours:
            top = max((hour.estimate(measure) for hour in found.hours), key=lambda e: e.expected)
            detail = f"at the peak, {_range(top)}; the most so far is {seen}"
            figures.append(Figure(label, words.number(top.expected), detail))
        else:
            figures.append(Figure(label, seen, "in the busiest five minutes"))
    if not found.history_too_short:
        figures.append(Figure("Trend", _trend(found.fits["requests"]), "in requests"))
    if capacity := found.capacity:
        spare = f"with {words.percent(capacity.headroom)} headroom"
        if needed := sorted({hour.replicas or 0 for hour in found.hours}):
            span = " to ".join(map(str, sorted({needed[0], needed[-1]})))
            figures.append(Figure("Replicas", span, f"for the top of the interval, {spare}"))
        else:
            count = str(capacity.replicas_for_observed_peak)
            figures.append(Figure("Replicas", count, f"for that peak, {spare}"))
    return figures


def _trend(fit: MethodFit) -> str:
    if fit.growth_per_week is None:
        return words.UNKNOWN
    return f"{fit.growth_per_week:+.1%} a week" if fit.growth_per_week else "none"


def _range(estimate: ForecastInterval) -> str:
    return f"{words.number(estimate.low)} to {words.number(estimate.high)}"


def _sections(found: Forecast, history: PeakHistory) -> list[Section]:
    days = [list(day) for _, day in itertools.groupby(found.hours, lambda hour: hour.start[:10])]
    sections = [
        Section("Demand", [*charts(found, history), _daily_peaks(found, days)]),
        Section("Quiet windows for batch work", [_quiet(found)]),
        Section("Method", _method(found)),
        Section("Hour by hour", [_hourly(found.hours[: 4 * WEEK])], page_only=True),
    ]
    if found.capacity:
        sections.insert(1, Section("Replicas by hour", _replicas(found.capacity, days)))
    return sections


def _day(hour: Hour) -> str:
    return f"{datetime.fromisoformat(hour.start):%a %Y-%m-%d}"


def _daily_peaks(found: Forecast, days: list[list[Hour]]) -> TableBlock:
    def most(day: list[Hour], measure: str) -> str:
        known = measure in found.fits
        return words.number(max(h.estimate(measure).expected for h in day) if known else None)

    rows = []
    for day in days:
        top = max(day, key=lambda hour: hour.requests_per_minute.expected)
        events = dict.fromkeys(name for hour in day for name in hour.events)
        rows.append(
            [
                _day(top) + (f" ({len(day)} h)" if len(day) < DAY - 1 else ""),
                top.start[11:16],
                *(most(day, "requests"), _range(top.requests_per_minute)),
                *(most(day, "input_tokens"), most(day, "output_tokens")),
                words.listed(list(events)),
            ]
        )
    interval = f"{words.percent(found.interval)} interval"
    columns = ["Day", "Busiest", "Requests", interval, "Input tokens", "Output tokens", "Events"]
    width = len(columns) - (not any(row[-1] for row in rows))
    title = "Each day's peak, per minute"
    return TableBlock(columns[:width], [row[:width] for row in rows], title, text_columns=(0, 6))


def _replicas(capacity: CapacityForecast, days: list[list[Hour]]) -> list[TableBlock | Note]:
    rows: list[list[str | Cell]] = []
    for day in days:
        cells: list[str | Cell] = [""] * DAY
        # Of an hour that comes twice, the higher stays.
        for hour in sorted(day, key=lambda hour: hour.replicas or 0):
            over = (hour.replicas or 0) > capacity.replicas
            cells[int(hour.start[11:13])] = Cell(str(hour.replicas), "bad" if over else None)
        rows.append([_day(day[0])[:4] + day[0].start[5:10], *cells])
    columns = ["Day", *map(str, range(DAY))]
    widest = max(hour.replicas or 0 for day in days for hour in day)
    # Wider numbers would not fit a terminal in one piece.
    halves = [slice(1, None)] if widest < 100 else [slice(1, 13), slice(13, None)]
    tables = [
        TableBlock([columns[0], *columns[half]], [[row[0], *row[half]] for row in rows])
        for half in halves
    ]
    if not capacity.cold_start_s:
        return [*tables]
    lead = words.duration(capacity.cold_start_s)
    return [
        Note(f"Ask for each rise {lead} before its hour. --keda writes that schedule."),
        *tables,
    ]


def _quiet(found: Forecast) -> TableBlock | Note:
    if not found.quiet_windows:
        return Note("The coming week has no two hours on end that are much quieter than the rest.")
    rows = [
        [_when(w.start), _when(w.end), str(w.hours), words.percent(w.share_of_peak)]
        for w in found.quiet_windows
    ]
    return TableBlock(["From", "Until", "Hours", "Of the peak"], rows, text_columns=(0, 1))


def _method(found: Forecast) -> list[TableBlock | Note]:
    if (backtest := found.fits["requests"].backtest) is None:
        weekly = found.fits["requests"].method == "same_as_last_week"
        basis = "in the last week" if weekly else "on the day when it was busiest"
        return [Note(f"Each hour is taken to be as it was {basis}.")]
    rows = [
        [
            *(_MEASURES[measure], fit.method.replace("_", " "), _trend(fit)),
            *map(words.percent, (b.seasonal_error, b.same_as_last_week_error, b.interval_coverage)),
        ]
        for measure, fit in found.fits.items()
        if (b := fit.backtest)
    ]
    columns = ["", "Uses", "Trend", "Error: seasonal", "Same as last week", "Within the interval"]
    title = f"Backtest on the last {words.counted(backtest.weeks, 'week')}"
    return [TableBlock(columns, rows, title, text_columns=(0, 1))]


def _hourly(hours: list[Hour]) -> TableBlock:
    def rate(estimate: ForecastInterval | None) -> str:
        return f"{words.number(estimate.expected)} ({_range(estimate)})" if estimate else "-"

    rows = [
        [
            _when(hour.start),
            *map(rate, (hour.requests_per_minute, hour.input_tokens_per_minute)),
            rate(hour.output_tokens_per_minute),
            words.number(hour.replicas),
            (hour.scale_up_at or "")[11:16],
        ]
        for hour in hours
    ]
    columns = ["Hour", "Requests", "Input tokens", "Output tokens", "Replicas", "Ask at"]
    return TableBlock(columns, rows, "Peaks per minute, with their intervals")
