"""Everything that `sidecar report` finds. These fields are its JSON."""

from collections.abc import Callable

import msgspec

from sidecar.config import Config
from sidecar.planning.cost.observed import Cost, observed_cost
from sidecar.planning.cost.resources import Resources, project
from sidecar.planning.cost.sidecars import sidecars_of
from sidecar.planning.pages import words
from sidecar.planning.report.arrivals import Arrivals, arrivals
from sidecar.planning.report.demand import DemandSummary, demand
from sidecar.planning.report.diagnosis import LatenessDiagnosis, diagnose
from sidecar.planning.report.drift import Drift
from sidecar.planning.report.lineages import OTHER, Population
from sidecar.planning.report.operation import Operation, operation
from sidecar.planning.report.service import ServiceSummary, summarise
from sidecar.record import rfc3339


class Report(msgspec.Struct, kw_only=True):
    sources: list[str]
    # Of the first arrival, where the trace has dates.
    start: str | None
    assumed: bool
    notes: list[str]
    arrivals: Arrivals
    demand: DemandSummary
    # These five are null for a trace with no timings.
    service: ServiceSummary | None = None
    diagnosis: LatenessDiagnosis | None = None
    operation: Operation | None = None
    resources: Resources | None = None
    # Null without prices too.
    cost: Cost | None = None
    drift: Drift | None = None
    # YAML.
    suggested_config: str | None = None


def build(everyone: Population, show: Callable[[str], None] = lambda _: None) -> Report:
    trace = everyone.trace
    show("counting demand")
    report = Report(
        sources=list(trace.sources),
        start=None if trace.start is None else rfc3339(trace.start),
        assumed=trace.assumed,
        notes=[*trace.notes, *_notes(everyone)],
        arrivals=arrivals(everyone),
        demand=demand(everyone),
    )
    if trace.measured:
        show("judging service")
        report.service, report.operation = summarise(everyone), operation(trace)
        show("diagnosing")
        report.diagnosis = diagnose(everyone)
    return report


def add_cost(report: Report, everyone: Population, config: Config) -> None:
    """Raises CostError."""
    trace, end = everyone.trace, everyone.end
    if not trace.measured:
        if config.prices:
            report.notes.append("Cost needs timings too. `sidecar plan` prices this trace.")
        return
    sidecars = sidecars_of(trace, end)
    report.resources = project(trace, sidecars, everyone.watched(end), config.retention)
    if config.prices:
        report.cost = observed_cost(trace, sidecars, end, config.prices)


def _notes(everyone: Population) -> list[str]:
    trace, notes = everyone.trace, []
    if not trace.measured:
        notes.append(
            "This trace has no timings, so the report covers demand only."
            " `sidecar replay` measures how a server takes it."
        )
    if unwatched := trace.duration - everyone.watched(trace.duration):
        notes.append(
            f"Rates leave out {words.duration(unwatched)} in which no journal was written."
        )
    if everyone.classes[-1] == OTHER:
        notes.append(f"The smallest classes are counted together as {OTHER}.")
    return notes
