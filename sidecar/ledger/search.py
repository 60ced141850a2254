"""Which records a search wants, and those of them that are in flight or ended lately."""

import heapq
from collections.abc import Iterable, Sequence
from itertools import chain

import msgspec

from sidecar.ledger.timeline import Timeline
from sidecar.ledger.tracker import Tracker
from sidecar.record import Objective, Record, Verdict, rfc3339

# Beside the outcomes. A late request is one that missed any target.
IN_FLIGHT, LATE = "in_flight", "late"
_SHORTEST_PREFIX = 8
# A time of arrival and an id, which is the order of every list.
Position = tuple[str, str]


class RequestSearch(msgspec.Struct, kw_only=True):
    # The sidecar's id of a request or its first attempt, the client's, or the engine's.
    id: str | None = None
    class_name: str | None = None
    team: str | None = None
    outcome: str | None = None
    # A task's id, or its name as one record or another has it.
    task: tuple[str, ...] = ()
    since: float | None = None
    before: Position = ("~", "")

    @property
    def _prefix(self) -> str | tuple[()]:
        """The start of an id will do, as the live page shows it."""
        return self.id if self.id and len(self.id) >= _SHORTEST_PREFIX else ()

    def wants(self, item: Timeline | Record) -> bool:
        if isinstance(item, Timeline):
            team, task, response_id = item.team_name, item.hints.task, item.reply.id
        else:
            team, task, response_id = item.team or "", item.task, item.response_id
        is_late = item.verdicts.get(Objective.ON_TIME) is Verdict.MISSED
        return (
            (
                self.id in (None, item.id, item.root_id, item.client_request_id, response_id)
                or item.id.startswith(self._prefix)
            )
            and self.class_name in (None, item.class_name)
            and self.team in (None, team)
            and self.outcome in (None, item.outcome or IN_FLIGHT, LATE if is_late else None)
            and (not self.task or task in self.task or item.task_id in self.task)
        )

    def of_earlier_attempts(self, found: Sequence[Record]) -> "RequestSearch | None":
        """An inferred task is known only from the attempt at its first call that was answered."""
        first = min(found, key=position, default=None) if self.task else None
        if first is None or first.root_id == first.id or self.id:
            return None
        return msgspec.structs.replace(self, task=(), id=first.root_id)

    def texts(self) -> list[list[bytes]]:
        """The JSON of a wanted record holds all the texts in one of these lists."""
        outcome = {IN_FLIGHT: None, LATE: Verdict.MISSED}.get(self.outcome or "", self.outcome)
        common = [
            msgspec.json.encode(each) for each in (self.class_name, self.team, outcome) if each
        ]
        common += [msgspec.json.encode(self.id)[:-1]] if self.id else []
        return [[*common, msgspec.json.encode(name)] for name in self.task] or [common]


def position(item: Timeline | Record) -> Position:
    return rfc3339(item.arrived_wall) if isinstance(item, Timeline) else item.received_at, item.id


def newest_records(tracker: Tracker, search: RequestSearch, limit: int) -> list[Record]:
    ended = (record for record, _ in tracker.recent)
    items: Iterable[Timeline | Record] = chain(tracker.in_flight.values(), ended)
    first = rfc3339(search.since) if search.since else "", ""
    found = {
        p: each
        for each in filter(search.wants, items)
        if first <= (p := position(each)) < search.before
    }
    newest = set(heapq.nlargest(limit, found))
    chosen = (each for at, each in found.items() if at in newest)
    return [each.record() if isinstance(each, Timeline) else each for each in chosen]
