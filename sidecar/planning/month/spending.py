"""Divides a month's misses among its incidents."""

from collections import Counter
from collections.abc import Collection, Sequence
from dataclasses import dataclass, field

import numpy as np

from sidecar.incidents.incident import Incident
from sidecar.journal.hours import HourTotals
from sidecar.planning.month.journals import Miss
from sidecar.planning.report.incidents import NONE, incident_of_each
from sidecar.planning.traces.coverage import HOUR_S
from sidecar.record import epoch_seconds

# An hour holds those that arrived in it, and an incident's first sufferers arrived before it began.
_ARRIVED_BEFORE_S = 60


@dataclass
class Spent:
    by_class: Counter[str] = field(default_factory=Counter)
    estimated: bool = False


def spending(
    incidents: Sequence[Incident],
    hours: Sequence[HourTotals],
    misses: Sequence[Miss],
    teams: Collection[str],
) -> list[Spent]:
    """One for each incident. `hours` and `misses` are of the chosen teams, if any are chosen."""
    spent = [Spent() for _ in incidents]
    began, ended = np.array([(m.began, m.ended) for m in misses], float).reshape(-1, 2).T
    for miss, at in zip(misses, incident_of_each(incidents, began, ended), strict=True):
        if at != NONE:
            spent[at].by_class[miss.class_name] += 1
    deleted = Counter[tuple[str, str]]()
    for hour in hours:
        deleted[hour.at, hour.class_name] += hour.missed
    deleted -= Counter((miss.hour, miss.class_name) for miss in misses)
    starts = {key: epoch_seconds(key[0]) for key in sorted(deleted, reverse=True)}
    for incident, own in sorted(
        zip(incidents, spent, strict=True), key=lambda pair: -pair[0].late - pair[0].failed
    ):
        start, end = incident.span
        most = (
            sum(incident.teams.get(t, 0) for t in teams)
            if teams
            else sum(incident.classes.values())
        )
        for key, at in starts.items():
            if start - _ARRIVED_BEFORE_S - HOUR_S < at < end:
                # It counted attempts, of which several can be one miss.
                claimed = incident.classes.get(key[1], 0) - own.by_class[key[1]]
                taken = max(0, min(claimed, most - own.by_class.total(), deleted[key]))
                own.by_class[key[1]] += taken
                own.estimated = True
                deleted[key] -= taken
    return spent
