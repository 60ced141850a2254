"""Hourly totals by class and team, which outlast the requests that they are of.

A request is counted either from its own row or, once retention has deleted that, from its hour's.
Both happen in one transaction, so the two together always hold each request once.
"""

import contextlib
import sqlite3
from collections import Counter, OrderedDict
from collections.abc import Iterable

import msgspec

from sidecar.incidents.client_errors import error_kind
from sidecar.record import Objective, Outcome, Record, ServedBy, Verdict

# A request's row may be written again after it was deleted, with a late verdict or its end.
_REMEMBERED = 10_000
_Key = tuple[str, str, str | None]


class HourTotals(msgspec.Struct, kw_only=True, omit_defaults=True, gc=False):
    """Of the requests that arrived in one hour. The numbers are those of `TeamTotals`."""

    at: str
    class_name: str = msgspec.field(name="class")
    team: str | None = None
    requests: int = 0
    input_tokens: int = 0
    output_tokens: int = 0
    slot_s: float = 0.0
    wait_s: float = 0.0
    caused_wait_s: float = 0.0
    met: int = 0
    missed: int = 0
    unmeasured: int = 0
    # By `error_kind`.
    client_errors: dict[str, int] = {}

    @classmethod
    def of(cls, record: Record) -> "HourTotals":
        on_time = record.verdicts.get(Objective.ON_TIME)
        is_client_error = record.outcome is Outcome.CLIENT_ERROR
        return cls(
            at=f"{record.received_at[:13]}:00:00.000000Z",
            class_name=record.class_name,
            team=record.team,
            requests=1,
            input_tokens=record.input_tokens or 0,
            output_tokens=record.output_tokens or 0,
            slot_s=record.work_seconds() if record.served_by is ServedBy.LOCAL else 0.0,
            wait_s=record.own_wait_s or 0.0,
            caused_wait_s=record.caused_wait_s or 0.0,
            met=int(on_time is Verdict.MET),
            missed=int(on_time is Verdict.MISSED),
            unmeasured=int(on_time is Verdict.UNMEASURED),
            client_errors={error_kind(record.cause, record.status): 1} if is_client_error else {},
        )

    @property
    def key(self) -> _Key:
        return self.at, self.class_name, self.team

    def add(self, other: "HourTotals", sign: int = 1) -> None:
        for name in self.__struct_fields__[3:-1]:
            setattr(self, name, getattr(self, name) + sign * getattr(other, name))
        if other.client_errors:
            kinds = Counter(self.client_errors)
            kinds.update({kind: sign * count for kind, count in other.client_errors.items()})
            self.client_errors = dict(+kinds)


def summed(parts: Iterable[HourTotals]) -> dict[_Key, HourTotals]:
    totals: dict[_Key, HourTotals] = {}
    for part in parts:
        if total := totals.get(part.key):
            total.add(part)
        else:
            totals[part.key] = msgspec.structs.replace(part)
    return totals


class HourKeeper:
    """Adds requests to their hours as they are deleted."""

    def __init__(self) -> None:
        self._added: OrderedDict[str, HourTotals] = OrderedDict()

    def add(self, db: sqlite3.Connection, records: Iterable[Record]) -> dict[str, HourTotals]:
        """Call it inside the transaction, and pass its result to `committed` afterwards."""
        parts = {record.id: HourTotals.of(record) for record in records}
        totals = summed(parts.values())
        for request_id in parts.keys() & self._added.keys():
            earlier = self._added[request_id]
            empty = HourTotals(at=earlier.at, class_name=earlier.class_name, team=earlier.team)
            totals.setdefault(earlier.key, empty).add(earlier, -1)
        for (at, *names), total in totals.items():
            row_id = msgspec.json.encode(names).decode()
            for (body,) in db.execute(
                "SELECT body FROM hours WHERE at = ? AND id = ?", (at, row_id)
            ):
                with contextlib.suppress(msgspec.DecodeError):
                    total.add(msgspec.json.decode(body, type=HourTotals))
            db.execute(
                "INSERT INTO hours VALUES (?, ?, '', ?)"
                " ON CONFLICT (at, id) DO UPDATE SET body = excluded.body",
                (at, row_id, msgspec.json.encode(total).decode()),
            )
        return parts

    def committed(self, parts: dict[str, HourTotals]) -> None:
        self._added |= parts
        while len(self._added) > _REMEMBERED:
            self._added.popitem(last=False)
