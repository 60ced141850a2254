"""Lays out a month's report, for the terminal and the page."""

import itertools
from collections import Counter
from collections.abc import Iterator
from datetime import datetime, time, timedelta

from sidecar import words
from sidecar.planning.month.calendar import Month
from sidecar.planning.month.result import ErrorBudget, MonthReport, SpendingIncident, Standing
from sidecar.planning.pages import (
    Block,
    Cell,
    Chart,
    ChartSeries,
    Document,
    Figure,
    Mark,
    Note,
    Section,
    TableBlock,
    Tone,
)
from sidecar.planning.report.incident_blocks import incident_blocks, incident_marks
from sidecar.planning.report.service_blocks import (
    client_error_sentences,
    on_time_cell,
    on_time_figure,
    standing,
    unmeasured_sentence,
)
from sidecar.planning.traces.columns import MOST_TEAMS

_ESTIMATED = (
    "'≈' marks an estimate. Requests of that time are deleted, so the figure is the incident's own"
    " count of those that suffered, capped by the misses of its hours."
)


def document(report: MonthReport, month: Month) -> Document:
    only = f", only {words.listed(report.only_teams)}" if report.only_teams else ""
    days = _table("Day", report.days, "Each day, against the budget of its own requests")
    sections = [
        Section("Classes", list(_table("Class", report.classes))),
        Section("Incidents", list(_incidents(report, month))),
        Section("Teams", list(_table("Team", report.teams))),
        Section("By day", [*_charts(report, month), *days], page_only=True),
    ]
    return Document(
        title=f"Service in {month.name}",
        headline=" ".join(_headline(report, month)),
        tone=_tone(report),
        subject=f"{words.listed(report.sources)}{only}, {month.name} in {report.timezone}",
        figures=list(_figures(report)),
        notes=[Note(text, "warn" if text in report.missing else None) for text in report.notes],
        sections=sections,
    )


def _headline(report: MonthReport, month: Month) -> Iterator[str]:
    on_time = report.overall.on_time
    if not report.classes:
        yield f"Nothing is recorded of any request in {month.name}."
        return
    if on_time.share is None:
        yield f"No request in {month.name} has a verdict."
        yield from client_error_sentences(report.classes)
        return
    yield f"In {month.name}, {words.percent(on_time.share)} of {on_time.judged:,} were on time."
    if on_time.unmeasured:
        yield unmeasured_sentence(on_time.unmeasured)
    yield from client_error_sentences(report.classes)
    left = {n: c.error_budget.left_share for n, c in report.classes.items() if c.error_budget}
    if overspent := [name for name, share in left.items() if share < 0]:
        yield f"The error budget is overspent for {words.listed(overspent)}."
    elif left:
        least = min(left, key=left.__getitem__)
        others = ", and no class has less" * (len(left) > 1)
        share = words.percent(left[least])
        yield f"The class {least} has {share} of its error budget left{others}."
    by_cause = Counter[str]()
    for each in report.incidents:
        by_cause[each.cause.value] += each.misses
    if by_cause.total():
        about = "about " * any(each.estimated for each in report.incidents)
        yield (
            f"Incidents account for {about}{words.percent(by_cause.total() / on_time.missed)} of"
            f" the misses, and their main cause is {by_cause.most_common(1)[0][0]}."
        )
    if report.missing:
        yield "This is not the whole month."


def _tone(report: MonthReport) -> Tone:
    tones = {standing(each) for each in report.classes.values()}
    if "bad" in tones:
        return "bad"
    if "warn" in tones or report.missing:
        return "warn"
    return "good" if tones == {"good"} else None


def _figures(report: MonthReport) -> Iterator[Figure]:
    if not report.classes:
        return
    on_time = report.overall.on_time
    yield Figure("Requests", f"{report.overall.requests:,}", "retries included")
    yield on_time_figure(report.overall, f"{on_time.met:,} of {on_time.judged:,}")
    about = "about " * any(each.estimated for each in report.incidents)
    outside = f"{about}{report.misses_outside_incidents:,} outside incidents"
    yield Figure("Misses", f"{on_time.missed:,}", outside)
    yield Figure("Incidents", f"{len(report.incidents):,}")


def _table(heading: str, standings: dict[str, Standing], title: str = "") -> Iterator[Block]:
    columns = [heading, "Requests", "On time", "Goal", "Met", "Unmeasured"]
    columns += ["Missed", "Allowed", "Budget left"]
    rows: list[list[str | Cell]] = [
        [
            name,
            f"{each.requests:,}",
            on_time_cell(each),
            words.percent(each.goal),
            *(f"{n:,}" for n in (each.on_time.met, each.on_time.unmeasured, each.on_time.missed)),
            words.number(each.error_budget.allowed if each.error_budget else None),
            _left(each.error_budget),
        ]
        for name, each in itertools.islice(standings.items(), MOST_TEAMS)
    ]
    if rows:
        yield TableBlock(columns, rows, title)
    if len(standings) > len(rows):
        yield Note(f"These are the first {len(rows)} of {len(standings):,}. --json gives all.")


def _left(budget: ErrorBudget | None) -> Cell:
    if budget is None:
        return Cell(words.UNKNOWN)
    if budget.left_share < 0:
        return Cell(f"none; {words.percent(1 - budget.left_share)} spent", "bad")
    return Cell(words.percent(budget.left_share))


def _incidents(report: MonthReport, month: Month) -> Iterator[Block]:
    if not report.incidents:
        if report.classes:
            yield Note("No incident is recorded for this month.")
        return

    def budget(each: SpendingIncident) -> str:
        shares = [f"{words.percent(share)} of {n}" for n, share in each.share_of_budget.items()]
        return words.listed(shares, 3) or words.UNKNOWN

    yield from incident_blocks(
        report.incidents,
        month.zone,
        {
            "Misses": lambda each: f"{'≈ ' * each.estimated}{each.misses:,}",
            "Share of misses": lambda each: words.percent(each.share_of_misses),
            "Budget spent": budget,
        },
    )
    yield Note(f"Misses outside incidents: {report.misses_outside_incidents:,}.")
    if any(each.estimated for each in report.incidents):
        yield Note(_ESTIMATED)


def _charts(report: MonthReport, month: Month) -> Iterator[Chart]:
    if not report.overall.on_time.judged:
        return
    noons = [datetime.combine(day, time(12)) for day in month.days]
    days = [report.days.get(str(day)) for day in month.days]
    marks = incident_marks(report.incidents, month.zone, *month.span)
    kinds: list[tuple[str, str, Tone]] = [
        ("On time", "met", "good"),
        ("Late or failed", "missed", "bad"),
        ("Unmeasured", "unmeasured", "warn"),
    ]
    series = [
        ChartSeries(
            name, noons, [getattr(d.on_time, field) if d else 0 for d in days], "bars", tone=tone
        )
        for name, field, tone in kinds
        if getattr(report.overall.on_time, field)
    ]
    yield Chart("Verdicts", series, report.timezone, "Per day", marks, stacked=True, wide=True)
    if budget := report.overall.error_budget:
        spent = (d.error_budget.spent if d and d.error_budget else 0 for d in days)
        so_far = [100 * count / budget.allowed for count in itertools.accumulate(spent)]
        used = [at for at, day in enumerate(days) if day]
        shown = [each if used[0] <= at <= used[-1] else None for at, each in enumerate(so_far)]
        ends = [noon + timedelta(hours=12) for noon in noons]
        line = ChartSeries("Spent", ends, shown, "line+points")
        yield Chart(
            "Error budget of all classes together, spent by each day's end",
            [line],
            report.timezone,
            "% of the budget",
            [*marks, Mark("Budget", y=100)],
            y_range=(0, 1.15 * max(100, so_far[-1])),
            wide=True,
        )
