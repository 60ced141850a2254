"""A forecast, for the terminal and the page."""

import itertools
from collections.abc import Iterator
from datetime import datetime

from sidecar import words
from sidecar.planning import pages
from sidecar.planning.cost.prices import money
from sidecar.planning.forecast.history import PeakHistory
from sidecar.planning.forecast.hours import DAY, HOUR_S, WEEK
from sidecar.planning.forecast.result import CapacityForecast, Forecast, ForecastInterval, Hour
from sidecar.planning.pages import Block, Cell, Figure, Note, Section, TableBlock, Tone
from sidecar.planning.pages import plan_words as say

_RATES = {"requests": "Requests", "input_tokens": "Input tokens", "output_tokens": "Output tokens"}
_PAST_SHOWN = 2 * WEEK


def document(found: Forecast, history: PeakHistory) -> pages.Document:
    headline, tone = _headline(found)
    observed = f"{words.counted(found.observed_hours, 'hour')} observed"
    return pages.Document(
        title="Forecast",
        headline=headline,
        tone=tone,
        subject=f"{words.listed(found.sources)}: {observed}. Times are in {found.timezone}.",
        figures=list(_figures(found)),
        notes=[*(Note(text, "warn") for text in found.warnings), *map(Note, found.notes)],
        sections=_sections(found, history) if found.hours else [],
    )


def _sections(found: Forecast, history: PeakHistory) -> list[Section]:
    days = [list(day) for _, day in itertools.groupby(found.hours, lambda hour: hour.start[:10])]
    return [
        Section("The coming days", [*_charts(found, history), _daily_peaks(found, days)]),
        Section("Replicas by hour", list(_replicas(found, days))),
        Section("Quiet windows for batch work", [_quiet(found)]),
        Section("Method", [_method(found)]),
    ]


def _headline(found: Forecast) -> tuple[str, Tone]:
    demand = "No forecast can be made yet."
    if found.hours:
        top = max(found.hours, key=lambda hour: hour.requests_per_minute.expected)
        demand = (
            f"In the next {words.duration(len(found.hours) * HOUR_S)}, demand should peak at"
            f" {words.number(top.requests_per_minute.expected)} requests a minute, on"
            f" {_when(top.start)}."
        )
    if found.capacity is None:
        return demand, None if found.hours else "warn"
    supply, tone = _capacity(found.capacity, found.history_too_short)
    unjudged = found.capacity.unjudged_targets
    if chosen := sorted({target.name for target in unjudged if not target.default}):
        supply, tone = (
            f"No replicas are given, since {words.listed(chosen)} cannot be judged.",
            "warn",
        )
    elif names := sorted({target.name for target in unjudged}):
        supply += f" Default targets that cannot be judged are left out: {words.listed(names)}."
    headline = say.sentences(supply, demand, say.assuming(found.capacity.assumptions))
    return headline, "warn" if tone == "good" and found.warnings else tone


def _capacity(capacity: CapacityForecast, no_trend: bool) -> tuple[str, Tone]:
    subject = f"With {words.counted(capacity.replicas, 'replica')}, capacity"
    moments = capacity.runs_out_at, capacity.may_run_out_at, capacity.checked_until
    expected, earliest, until = (moment and moment[:10] for moment in moments)
    if (needed := capacity.replicas_for_observed_peak) is None:
        return "No number of replicas meets the targets. `sidecar plan` shows which fail.", "bad"
    if capacity.min_replicas > capacity.replicas:
        return f"{subject} is already short of the warm minimum, {capacity.min_replicas}.", "bad"
    if needed > capacity.replicas:
        short = f"{subject} is already short: the busiest stretch so far needs {needed}."
        if when := expected or earliest:
            return f"{short} It {'will' if expected else 'may'} be short again on {when}.", "bad"
        return short + " No such peak is expected again." * bool(until), "warn"
    if expected:
        sooner = f", or as early as {earliest}" * (earliest != expected)
        return f"{subject} runs out on {expected}{sooner}.", "bad"
    if earliest:
        return f"{subject} may run out on {earliest}, if demand is higher than expected.", "warn"
    if until:
        proviso = ", unless demand grows" * no_trend
        return f"{subject} lasts until at least {until}{proviso}.", "good"
    return f"{subject} is enough for the busiest stretch so far, which needs {needed}.", "good"


def _figures(found: Forecast) -> Iterator[Figure]:
    for measure, name in _RATES.items():
        if (peak := found.observed_peak.get(measure)) is not None:
            yield Figure(f"{name} a minute", words.number(peak), "the most so far")
    if counts := [hour.replicas for hour in found.hours if hour.replicas]:
        span = " to ".join(map(str, sorted({min(counts), max(counts)})))
        yield Figure("Replicas", span, "to meet the targets at the top of the interval")
    if cost := found.cost:
        used = f"for {words.number(cost.replica_hours)} replica-hours in these hours"
        yield Figure("Cost of the schedule", f"{money(cost.schedule)} {cost.currency}", used)
        fleet = f"for {words.counted(cost.fixed_replicas, 'replica')} throughout"
        yield Figure("Cost of a fixed fleet", f"{money(cost.fixed)} {cost.currency}", fleet)


def _when(moment: str) -> str:
    return f"{datetime.fromisoformat(moment):%a %Y-%m-%d %H:%M}"


def _with_interval(rate: ForecastInterval) -> str:
    return f"{words.number(rate.expected)} ({words.number(rate.low)} to {words.number(rate.high)})"


def _daily_peaks(found: Forecast, days: list[list[Hour]]) -> TableBlock:
    measures, rows = [measure for measure in _RATES if measure in found.fits], []
    for day in days:
        top = max(day, key=lambda hour: hour.requests_per_minute.expected)
        events = ", ".join(dict.fromkeys(name for hour in day for name in hour.events))
        peaks = (max((h.estimate(m) for h in day), key=lambda e: e.expected) for m in measures)
        rows.append([f"{_when(top.start)} {events}".strip(), *map(_with_interval, peaks)])
    title = f"Each day's peak per minute, with its {words.percent(found.interval)} interval"
    return TableBlock(["Busiest hour", *map(_RATES.__getitem__, measures)], rows, title)


def _replicas(found: Forecast, days: list[list[Hour]]) -> Iterator[Block]:
    if not (capacity := found.capacity) or not capacity.checked_until:
        return
    if capacity.cold_start_s:
        lead = words.duration(capacity.cold_start_s)
        yield Note(f"Ask for each rise {lead} before its hour. --keda writes that schedule.")
    rows = []
    for day in days:
        cells: list[str | Cell] = [""] * DAY
        # Of an hour that comes twice, the higher stays.
        for count, at in sorted((hour.replicas or 0, int(hour.start[11:13])) for hour in day):
            cells[at] = Cell(str(count), "bad" if count > capacity.replicas else None)
        rows.append([f"{datetime.fromisoformat(day[0].start):%a %m-%d}", *cells])
    yield TableBlock(["Day", *map(str, range(DAY))], rows)


def _quiet(found: Forecast) -> Block:
    rows = [
        [_when(w.start), _when(w.end), str(w.hours), words.percent(w.share_of_peak)]
        for w in found.quiet_windows
    ]
    table = TableBlock(["From", "Until", "Hours", "Of the peak"], rows, text_columns=(0, 1))
    return table if rows else Note("The coming week has none.")


def _method(found: Forecast) -> Block:
    if (backtest := found.fits["requests"].backtest) is None:
        weekly = found.fits["requests"].method == "same_as_last_week"
        basis = "in the last week" if weekly else "on the day when it was busiest"
        return Note(f"Each hour is taken to be as it was {basis}.")
    rows = [
        [
            *(name.replace("_", " ") for name in (measure.capitalize(), fit.method)),
            f"{fit.growth_per_week:+.1%} a week" if fit.growth_per_week else "none",
            *map(words.percent, (b.seasonal_error, b.same_as_last_week_error, b.interval_coverage)),
        ]
        for measure, fit in found.fits.items()
        if (b := fit.backtest)
    ]
    columns = ["", "Uses", "Trend", "Error: seasonal", "Same as last week", "Within the interval"]
    title = f"Backtest on the last {words.counted(backtest.weeks, 'week')}"
    return TableBlock(columns, rows, title, text_columns=(0, 1))


def _charts(found: Forecast, history: PeakHistory) -> Iterator[pages.Chart]:
    now, zone = history.length, found.timezone
    shown = range(max(now - _PAST_SHOWN, 0), now + len(found.hours) + 1)
    # Without their zone, or the chart would turn them into UTC.
    times = [history.hours.local(hour).replace(tzinfo=None) for hour in shown]
    past, future, marks = times[: now - shown.start], times[now - shown.start :], []
    for names, group in itertools.groupby(enumerate(found.hours), lambda pair: pair[1].events):
        if names and (span := [at for at, _ in group]):
            marks.append(
                pages.Mark(words.listed(names), future[span[0]], until=future[span[-1] + 1])
            )
    future = future[:-1]
    if found.capacity and (counts := [hour.replicas for hour in found.hours if hour.replicas]):
        have, needed = found.capacity.replicas, pages.ChartSeries("needed", future, counts, "steps")
        lines, top = [pages.Mark("available", y=have, tone="bad"), *marks], 1.2 * max(have, *counts)
        yield pages.Chart("Replicas", [needed], zone, marks=lines, y_range=(0, top), wide=True)
    for measure in (measure for measure in _RATES if measure in found.fits):
        coming = (hour.estimate(measure) for hour in found.hours)
        expected, low, high = zip(*((e.expected, e.low, e.high) for e in coming), strict=True)
        series = [
            pages.ChartSeries("observed", past, history.peaks[measure][shown.start :].tolist()),
            pages.ChartSeries("forecast, with its interval", future, expected, low=low, high=high),
        ]
        title = f"{_RATES[measure]} a minute, at each hour's peak"
        yield pages.Chart(title, series, zone, marks=marks, wide=True)
