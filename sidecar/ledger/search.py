"""Finds the newest records, among those in flight and those that ended lately."""

import heapq
from collections.abc import Iterable
from itertools import chain

from sidecar.ledger.timeline import Timeline
from sidecar.ledger.tracker import Tracker
from sidecar.record import Record, rfc3339


def newest_records(
    tracker: Tracker,
    limit: int,
    *,
    class_name: str | None = None,
    outcome: str | None = None,
    team: str | None = None,
    task: str | None = None,
) -> list[Record]:
    """`outcome` may also be `in_flight`, and `task` is a name or an id."""
    roots = {root for each in (tracker.tasks.find(task) if task else ()) for root in each.roots}

    def is_wanted(item: Timeline | Record) -> bool:
        if isinstance(item, Timeline):
            its_team, its_task = item.team_name, item.hints.task
        else:
            its_team, its_task = item.team or "", item.task
        return (
            class_name in (None, item.class_name)
            and outcome in (None, item.outcome or "in_flight")
            and team in (None, its_team)
            and (task in (None, its_task) or item.root_id in roots)
        )

    ended = (record for record, _ in tracker.recent)
    items: Iterable[Timeline | Record] = chain(tracker.in_flight.values(), ended)
    newest = heapq.nlargest(limit, filter(is_wanted, items), key=_received_at)
    return [item.record() if isinstance(item, Timeline) else item for item in newest]


def _received_at(item: Timeline | Record) -> str:
    return rfc3339(item.arrived_wall) if isinstance(item, Timeline) else item.received_at
