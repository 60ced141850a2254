"""Divides a month's misses among its incidents."""

from collections import Counter
from collections.abc import Collection, Sequence

import numpy as np

from sidecar.journal.hours import HourTotals
from sidecar.planning.month.journals import Kept
from sidecar.planning.report.incidents import NONE, ReportedIncident, incident_of_each
from sidecar.planning.traces.coverage import HOUR_S
from sidecar.record import epoch_seconds

# An hour holds those that arrived in it, and an incident's first sufferers arrived before it began.
_ARRIVED_BEFORE_S = 60


class SpendingIncident(ReportedIncident, kw_only=True, frozen=True):
    misses_by_class: dict[str, int]
    share_of_misses: float | None
    # By class: its misses, over those that the class is allowed.
    share_of_budget: dict[str, float]
    # Some requests of its hours are deleted, so its misses come from its own counts.
    estimated: bool


def spending(
    kept: Kept, hours: Sequence[HourTotals], teams: Collection[str], allowed: dict[str, float]
) -> list[SpendingIncident]:
    """`hours` are those of the chosen teams, if any are chosen. `allowed` is by class."""
    misses = [miss for miss in kept.misses.values() if not teams or miss.team in teams]
    spent = {incident.id: Counter[str]() for incident in kept.incidents}
    began, ended = np.array([(m.began, m.ended) for m in misses], float).reshape(-1, 2).T
    for miss, at in zip(misses, incident_of_each(kept.incidents, began, ended), strict=True):
        if at != NONE:
            spent[kept.incidents[at].id][miss.class_name] += 1
    deleted = Counter[tuple[str, str]]()
    for hour in hours:
        deleted[hour.at, hour.class_name] += hour.missed
    missed = deleted.total()
    deleted -= Counter((miss.hour, miss.class_name) for miss in misses)
    starts = {key: epoch_seconds(key[0]) for key in sorted(deleted, reverse=True)}
    found = {}
    for incident in sorted(kept.incidents, key=lambda each: -each.late - each.failed):
        own, (start, end) = spent[incident.id], incident.span
        most = sum([incident.teams.get(team, 0) for team in teams] or incident.classes.values())
        gone = [key for key, at in starts.items() if start - _ARRIVED_BEFORE_S - HOUR_S < at < end]
        for at_hour, name in gone:
            # It counted attempts, of which several can be one miss.
            claimed = min(incident.classes.get(name, 0) - own[name], most - own.total())
            taken = max(0, min(claimed, deleted[at_hour, name]))
            own[name] += taken
            deleted[at_hour, name] -= taken
        by_class = dict((+own).most_common())
        found[incident.id] = SpendingIncident.of(
            incident,
            misses=own.total(),
            misses_by_class=by_class,
            share_of_misses=own.total() / missed if missed else None,
            share_of_budget={n: by_class[n] / allowed[n] for n in by_class if n in allowed},
            estimated=bool(gone),
        )
    return [found[incident.id] for incident in kept.incidents]
