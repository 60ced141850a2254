"""A month's report, for the terminal and the page."""

import itertools
from collections.abc import Iterator
from datetime import timedelta

from sidecar import words
from sidecar.planning import pages
from sidecar.planning.month.calendar import Month
from sidecar.planning.month.result import ErrorBudget, MonthReport, Standing
from sidecar.planning.month.spending import SpendingIncident
from sidecar.planning.pages import Block, Cell, ChartSeries, Note, Section, Tone, report_service
from sidecar.planning.pages.report_incidents import incident_blocks, incident_marks
from sidecar.planning.traces.columns import MOST_TEAMS

_VERDICTS: dict[str, Tone] = {"met": "good", "unmeasured": "warn", "missed": "bad"}


def document(report: MonthReport, month: Month) -> pages.Document:
    only = f", only {words.listed(report.only_teams)}" if report.only_teams else ""
    days = _table("Day", report.days, "Each day, against the budget of its own requests")
    tones = {report_service.standing(each) for each in report.classes.values()} or {None}
    tones.add("warn" if report.missing else "good")
    worst_first: list[Tone] = ["bad", "warn", None, "good"]
    on_time = report.overall.on_time
    figures = [
        pages.Figure("Requests", f"{report.overall.requests:,}", "retries included"),
        report_service.on_time_figure(report.overall, f"{on_time.met:,} of {on_time.judged:,}"),
    ]
    return pages.Document(
        title=f"Service in {month.name}",
        headline=" ".join(_headline(report, month)),
        tone=min(tones, key=worst_first.index),
        subject=f"{words.listed(report.sources)}{only}, {month.name} in {report.timezone}",
        figures=figures if report.classes else [],
        notes=[Note(text, "warn" if text in report.missing else None) for text in report.notes],
        sections=[
            Section("Classes", list(_table("Class", report.classes))),
            Section("Incidents", list(_incidents(report, month))),
            Section("Teams", list(_table("Team", report.teams))),
            Section("By day", [*_charts(report, month), *days], page_only=True),
        ],
    )


def _headline(report: MonthReport, month: Month) -> Iterator[str]:
    on_time = report.overall.on_time
    if not report.classes:
        yield f"Nothing is recorded of any request in {month.name}."
    elif on_time.share is None:
        yield f"No request in {month.name} has a verdict."
    else:
        yield f"In {month.name}, {words.percent(on_time.share)} of {on_time.judged:,} were on time."
    if on_time.unmeasured:
        yield report_service.unmeasured_sentence(on_time.unmeasured)
    yield from report_service.client_error_sentences(report.classes)
    left = {n: c.error_budget.left_share for n, c in report.classes.items() if c.error_budget}
    if overspent := [name for name, share in left.items() if share < 0]:
        yield f"The error budget is overspent for {words.listed(overspent)}."
    elif least := min(left, key=left.__getitem__, default=None):
        others = ", and no class has less" * (len(left) > 1)
        share = words.percent(left[least])
        yield f"The class {least} has {share} of its error budget left{others}."
    if report.classes and report.missing:
        yield "This is not the whole month."


def _table(heading: str, standings: dict[str, Standing], title: str = "") -> Iterator[Block]:
    columns = [heading, "Requests", "On time", "Goal", *map(str.capitalize, _VERDICTS)]
    rows: list[list[str | Cell]] = [
        [
            name,
            f"{each.requests:,}",
            report_service.on_time_cell(each),
            words.percent(each.goal),
            *(f"{getattr(each.on_time, verdict):,}" for verdict in _VERDICTS),
            *_budget(each.error_budget),
        ]
        for name, each in itertools.islice(standings.items(), MOST_TEAMS)
    ]
    if rows:
        yield pages.TableBlock([*columns, "Allowed", "Budget left"], rows, title)
    if len(standings) > len(rows):
        yield Note(f"These are the first {len(rows)} of {len(standings):,}. --json gives all.")


def _budget(budget: ErrorBudget | None) -> tuple[str, Cell]:
    if budget is None:
        return words.UNKNOWN, Cell(words.UNKNOWN)
    left = budget.left_share
    overspent = Cell(f"none; {words.percent(1 - left)} spent", "bad")
    return words.number(budget.allowed), overspent if left < 0 else Cell(words.percent(left))


def _incidents(report: MonthReport, month: Month) -> Iterator[Block]:
    def budget(each: SpendingIncident) -> str:
        shares = [f"{words.percent(share)} of {n}" for n, share in each.share_of_budget.items()]
        return words.listed(shares, 3) or words.UNKNOWN

    def misses(each: SpendingIncident) -> str:
        return f"{'≈ ' * each.estimated}{each.misses:,} ({words.percent(each.share_of_misses)})"

    if report.incidents:
        yield from incident_blocks(
            report.incidents, month.zone, {"Misses": misses, "Budget spent": budget}
        )
    if report.classes:
        yield Note(f"Misses outside incidents: {report.misses_outside_incidents:,}.")
    if any(each.estimated for each in report.incidents):
        yield Note("'≈' marks an incident's own count, since the requests of its time are deleted.")


def _charts(report: MonthReport, month: Month) -> Iterator[pages.Chart]:
    if not report.overall.on_time.judged:
        return
    first = month.start.replace(hour=12, tzinfo=None)
    noons = [first + timedelta(day) for day in range((month.end - month.start).days)]
    days = [report.days.get(f"{noon:%Y-%m-%d}") for noon in noons]
    marks = incident_marks(report.incidents, month.zone, *month.span)
    bars = [
        ChartSeries(
            name, noons, [getattr(d.on_time, name) if d else 0 for d in days], "bars", tone=tone
        )
        for name, tone in _VERDICTS.items()
    ]
    yield pages.Chart("Verdicts", bars, report.timezone, "Per day", marks, stacked=True, wide=True)
    if budget := report.overall.error_budget:
        spent = (d.error_budget.spent if d and d.error_budget else 0 for d in days)
        so_far = zip(days, itertools.accumulate(spent), strict=True)
        shares = [100 * count / budget.allowed if day else None for day, count in so_far]
        ends = [noon + timedelta(hours=12) for noon in noons]
        yield pages.Chart(
            "Share of all classes' error budget that was spent by each day's end, in %",
            [ChartSeries("Spent", ends, shares, "line+points")],
            report.timezone,
            marks=[*marks, pages.Mark("Budget", y=100)],
            y_range=(0, 115 * max(1, 1 - budget.left_share)),
            wide=True,
        )
