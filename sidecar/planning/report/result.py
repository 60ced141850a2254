"""Everything that `sidecar report` finds. These fields are its JSON."""

from collections.abc import Callable, Sequence

import msgspec
import polars as pl

from sidecar import words
from sidecar.config import Config
from sidecar.planning.cost.observed import Cost, observed_cost, priced_time
from sidecar.planning.cost.resources import Resources, project
from sidecar.planning.cost.sidecars import sidecars_of
from sidecar.planning.report.demand import Arrivals, DemandSummary, arrivals, demand
from sidecar.planning.report.diagnosis import LatenessDiagnosis, diagnose
from sidecar.planning.report.drift import Drift
from sidecar.planning.report.incidents import ReportedIncident
from sidecar.planning.report.lineages import OTHER, Population
from sidecar.planning.report.operation import Operation, operation
from sidecar.planning.report.service import ServiceSummary, summarise
from sidecar.planning.report.teams import (
    TeamTasks,
    Totals,
    team_tasks,
    team_totals,
    waiting_sentence,
)
from sidecar.record import rfc3339


class Report(msgspec.Struct, kw_only=True):
    sources: list[str]
    # Of the first arrival, where the trace has dates.
    start: str | None
    # In which its tables and charts give times.
    timezone: str
    assumed: bool
    notes: list[str]
    # Those of the notes that tell of a part of the period that the journals no longer hold.
    missing: list[str]
    arrivals: Arrivals
    demand: DemandSummary
    # Null for a trace with no timings.
    service: ServiceSummary | None = None
    # These four need a sidecar's records.
    diagnosis: LatenessDiagnosis | None = None
    operation: Operation | None = None
    resources: Resources | None = None
    # Null without prices too.
    cost: Cost | None = None
    # Newest first. Only journals hold them.
    incidents: list[ReportedIncident] = []
    # These are null for a trace with no teams. The sentence is about all, whichever are chosen.
    teams: dict[str, Totals] | None = None
    team_tasks: dict[str, TeamTasks] | None = None
    who_waited: str | None = None
    # Those that `--team` chose.
    only_teams: list[str] = []
    drift: Drift | None = None
    # YAML.
    suggested_config: str | None = None


def build(
    everyone: Population,
    show: Callable[[str], None] = lambda _: None,
    all_teams: Population | None = None,
) -> Report:
    """Give `all_teams` where `everyone` is only some of them."""
    trace = everyone.trace
    show("counting demand")
    report = Report(
        sources=list(trace.sources),
        start=None if trace.start is None else rfc3339(trace.start),
        timezone=trace.zone.key,
        assumed=trace.assumed,
        notes=[*trace.notes, *_notes(everyone)],
        missing=list(trace.missing),
        arrivals=arrivals(everyone),
        demand=demand(everyone),
    )
    if trace.timed:
        show("judging service")
        report.service = summarise(everyone)
    if trace.measured:
        report.operation = operation(trace)
        show("diagnosing")
        report.diagnosis, report.incidents = diagnose(everyone, all_teams)
    return report


def add_shared(
    report: Report, everyone: Population, config: Config, only_teams: Sequence[str] = ()
) -> None:
    """Adds what the teams share: the cost and the waiting. Raises CostError.

    `everyone` holds all the teams, because one's part depends on what the others did.
    """
    trace, costs = everyone.trace, _add_cost(report, everyone, config)
    if not trace.has("team"):
        return
    totals = team_totals(trace, costs)
    report.teams = {name: totals[name] for name in only_teams} or totals
    report.team_tasks = {n: each for n, each in team_tasks(trace).items() if n in report.teams}
    report.who_waited, report.only_teams = waiting_sentence(totals), list(dict.fromkeys(only_teams))
    if teamless := trace.requests["team"].null_count():
        report.notes.append(f"{teamless:,} of the requests have no team, and count for none.")


def _add_cost(report: Report, everyone: Population, config: Config) -> pl.Series | None:
    """Returns what each request cost, if there are teams to charge."""
    trace, end = everyone.trace, everyone.end
    if not trace.measured:
        if config.prices:
            report.notes.append("Cost needs a journal. `sidecar plan` prices this trace.")
        return None
    sidecars = sidecars_of(trace, end)
    report.resources = project(trace, sidecars, everyone.watched(end), config.retention)
    if not config.prices:
        return None
    report.cost = observed_cost(trace, sidecars, end, config.prices)
    return priced_time(trace, sidecars, end, config.prices).own if trace.has("team") else None


def _notes(everyone: Population) -> list[str]:
    trace, notes = everyone.trace, []
    if not trace.timed:
        notes.append(
            "This trace has no timings, so the report covers demand only."
            " `sidecar replay` measures how a server takes it."
        )
    elif not trace.measured:
        notes.append("The times and outcomes are those that the file's own tool recorded.")
    if unwatched := trace.duration - everyone.watched(trace.duration):
        notes.append(
            f"Rates leave out {words.duration(unwatched)} in which no journal was written."
        )
    if everyone.classes[-1] == OTHER:
        notes.append(f"The smallest classes are counted together as {OTHER}.")
    return notes
