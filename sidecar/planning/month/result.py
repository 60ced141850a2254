"""Everything that `sidecar report --month` finds. These fields are its JSON."""

from collections import Counter, defaultdict
from collections.abc import Callable, Iterator, Sequence
from datetime import datetime
from pathlib import Path

import msgspec

from sidecar import words
from sidecar.config import Config
from sidecar.incidents.client_errors import MostlyClientErrors, mostly_client_errors
from sidecar.journal.hours import HourTotals
from sidecar.journal.siblings import left_out_sentences
from sidecar.planning.errors import require_teams
from sidecar.planning.month.calendar import Month
from sidecar.planning.month.journals import Kept, read_month
from sidecar.planning.month.spending import SpendingIncident, spending
from sidecar.planning.report.service import Attainment, attainment
from sidecar.planning.traces.coverage import in_utc, late_start_sentences
from sidecar.planning.traces.load import recorded_targets
from sidecar.record import Verdict, epoch_seconds, rfc3339


class ErrorBudget(msgspec.Struct, kw_only=True):
    """In misses. An unmeasured lineage neither adds to it nor spends it."""

    allowed: float
    spent: int
    # Below 0 once it is overspent.
    left_share: float


class Standing(msgspec.Struct, kw_only=True):
    # Those that ended, retries included.
    requests: int
    on_time: Attainment
    # Null unless they are more than half of the requests that ended.
    mostly_client_errors: MostlyClientErrors | None
    # Null where its classes have different goals.
    goal: float | None
    # Of those of its classes that have a goal. Null if nothing of theirs was measured.
    error_budget: ErrorBudget | None


class MonthReport(msgspec.Struct, kw_only=True):
    month: str
    timezone: str
    since: str
    until: str
    sources: list[str]
    only_teams: list[str]
    notes: list[str]
    # Those of the notes that tell of a part of the month that is not counted.
    missing: list[str]
    overall: Standing
    classes: dict[str, Standing]
    teams: dict[str, Standing]
    # By date, for each day with a request.
    days: dict[str, Standing]
    # Newest first.
    incidents: list[SpendingIncident]
    misses_outside_incidents: int


def build(
    files: Sequence[Path],
    month: Month,
    config: Config,
    teams: Sequence[str],
    now: float,
    show: Callable[[str], None] = lambda _: None,
) -> MonthReport:
    """Raises InputError."""
    since, until = month.span
    kept = read_month(files, since, until, show)
    if kept.hours:
        require_teams("--team", teams, {hour.team for hour in kept.hours if hour.team})
    hours = [hour for hour in kept.hours if not teams or hour.team in teams]
    goals, goal_notes = _goals(kept, config, until, {hour.class_name for hour in hours})

    def standings(key: Callable[[HourTotals], str | None]) -> dict[str, Standing]:
        groups = defaultdict(list)
        for hour in hours:
            groups[key(hour)].append(hour)
        found = {name: _standing(own, goals) for name, own in groups.items() if name is not None}
        return dict(sorted(found.items(), key=lambda pair: (-pair[1].requests, pair[0])))

    overall, classes = _standing(hours, goals), standings(lambda hour: hour.class_name)
    days = standings(lambda h: str(datetime.fromtimestamp(epoch_seconds(h.at), month.zone).date()))
    allowed = {name: c.error_budget.allowed for name, c in classes.items() if c.error_budget}
    incidents = spending(kept, hours, teams, allowed)
    missing = [*_missing(kept, month, config, now), *left_out_sentences(files, since, until)]
    return MonthReport(
        month=f"{month.start:%Y-%m}",
        timezone=month.zone.key,
        since=rfc3339(since),
        until=rfc3339(until),
        sources=list(map(str, files)),
        only_teams=list(dict.fromkeys(teams)),
        notes=[*missing, *kept.notes, *goal_notes, *_remarks(month, hours)],
        missing=missing,
        overall=overall,
        classes=classes,
        teams=standings(lambda hour: hour.team),
        days=dict(sorted(days.items())),
        incidents=incidents[::-1],
        misses_outside_incidents=overall.on_time.missed - sum(each.misses for each in incidents),
    )


def _goals(
    kept: Kept, config: Config, until: float, classes: set[str]
) -> tuple[dict[str, float], list[str]]:
    """The newest that were in force by the month's end, or else the nearest that are known."""
    end = rfc3339(until)
    then = recorded_targets(each for each in kept.environments if each.at < end)
    later = recorded_targets(each for each in reversed(kept.environments) if each.at >= end)
    sources = (config.classes, later, then)
    goals = {name: c.goal for known in sources for name, c in known.items() if c.goal}
    lacking = sorted(n for n in classes & goals.keys() if n not in then or not then[n].goal)
    note = (
        f"No goal of this month is recorded for {words.listed(lacking)}, so it is the next that"
        " the journal has, or else the config's."
    )
    return goals, [note] if lacking else []


def _standing(hours: Sequence[HourTotals], goals: dict[str, float]) -> Standing:
    counts = {each.value: sum(getattr(hour, each) for hour in hours) for each in Verdict}
    aimed = [(hour, goals[hour.class_name]) for hour in hours if hour.class_name in goals]
    # Rounded, or 1% of 100 would be a little over 1.
    allowed = round(sum((1 - goal) * (hour.met + hour.missed) for hour, goal in aimed), 9)
    spent, own_goals = sum(h.missed for h, _ in aimed), {goals.get(h.class_name) for h in hours}
    requests, errors = sum(hour.requests for hour in hours), Counter[str]()
    for hour in hours:
        errors.update(hour.client_errors)
    return Standing(
        requests=requests,
        mostly_client_errors=mostly_client_errors(errors, requests),
        on_time=attainment(counts),
        goal=own_goals.pop() if len(own_goals) == 1 else None,
        error_budget=ErrorBudget(allowed=allowed, spent=spent, left_share=1 - spent / allowed)
        if allowed
        else None,
    )


def _missing(kept: Kept, month: Month, config: Config, now: float) -> Iterator[str]:
    since, until = month.span
    age = config.retention.max_totals_age
    late = list(late_start_sentences(kept.coverage, since))
    yield from late
    if late and age and since < now - age:
        yield f"Totals are deleted after {words.duration(age)}, as `retention.max_totals_age` says."
    if now < since:
        yield f"{month.name} has not begun."
    elif now < until:
        yield f"{month.name} is not over, so the error budget is that of the requests so far."


def _remarks(month: Month, hours: list[HourTotals]) -> Iterator[str]:
    if month.span != (month.start.timestamp(), month.end.timestamp()):
        yield (
            f"Totals are kept by UTC hours, which do not begin at midnight in {month.zone.key},"
            f" so this is {' to '.join(map(in_utc, month.span))}."
        )
    teamless = sum(hour.requests for hour in hours if hour.team is None)
    if teamless and any(hour.team for hour in hours):
        yield f"{teamless:,} of the requests have no team, and count for none."
