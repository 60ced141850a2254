"""Incidents as the parts of a document."""

import dataclasses
from collections.abc import Callable, Iterator, Sequence
from datetime import datetime
from typing import TypeVar
from zoneinfo import ZoneInfo

from sidecar import words
from sidecar.incidents.incident import Incident
from sidecar.planning.pages import Block, Mark, Note, TableBlock
from sidecar.planning.report.incidents import ReportedIncident

_Reported = TypeVar("_Reported", bound=ReportedIncident)
_MOST_ROWS, _MOST_TOLD, _MOST_MARKS = 30, 5, 50


def incident_blocks(
    incidents: Sequence[_Reported], zone: ZoneInfo, counts: dict[str, Callable[[_Reported], str]]
) -> Iterator[Block]:
    """Those with the most misses come first. `counts` gives the last columns."""
    worst = _worst(incidents)
    rows = [
        [
            each.id,
            f"{local(each.span[0], zone):%Y-%m-%d %H:%M:%S}",
            _cause(each),
            _lasted(each),
            *(cell(each) for cell in counts.values()),
        ]
        for each in worst[:_MOST_ROWS]
    ]
    columns = ["Incident", f"Began, {zone.key}", "Cause", "Lasted", *counts]
    yield TableBlock(columns, rows, text_columns=(0, 1, 2))
    if len(worst) > _MOST_ROWS:
        yield Note(f"These are the worst {_MOST_ROWS} of {len(worst):,}. --json gives all.")
    for each in worst[:_MOST_TOLD]:
        yield Note(f"{each.id}: {each.summary} {each.action}", "warn")


def incident_marks(
    incidents: Sequence[ReportedIncident], zone: ZoneInfo, since: float, until: float
) -> list[Mark]:
    """Only the worst have a label, and none that would run into another's."""
    marks, labelled = [], list[float]()
    for each in _worst(incidents)[:_MOST_MARKS]:
        start, end = max(each.span[0], since), min(each.span[1], until)
        if start > end:
            continue
        middle = ((start + end) / 2 - since) / (until - since)
        has_room = all(abs(middle - other) > 0.2 for other in labelled)
        labelled += [middle] * has_room
        # Or a minute in a week would not show.
        end = max(end, start + (until - since) / 300)
        label = each.cause.value if has_room else ""
        mark = Mark(label, x=local(start, zone), until=local(end, zone), tone="bad")
        if not 0.15 < middle < 0.85:
            mark = dataclasses.replace(mark, align="left" if middle < 0.5 else "right")
        marks.append(mark)
    return marks


def local(moment: float, zone: ZoneInfo) -> datetime:
    return datetime.fromtimestamp(moment, zone).replace(tzinfo=None)


def _worst(incidents: Sequence[_Reported]) -> list[_Reported]:
    return sorted(incidents, key=lambda each: -each.misses)


def _cause(incident: Incident) -> str:
    return incident.cause.value + (f" ({incident.team})" if incident.team else "")


def _lasted(incident: Incident) -> str:
    if incident.ended_at is None:
        return "still open"
    start, end = incident.span
    return ("" if incident.recovered else "≥ ") + words.duration(round(end - start))
