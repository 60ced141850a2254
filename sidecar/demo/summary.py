"""Sums up a demo's records, by class."""

import math
from collections import Counter, deque
from collections.abc import Iterable

from msgspec import Struct

from sidecar.observers import Detail, Observer
from sidecar.record import Record

TIMES = ("wait_s", "first_token_s", "first_usable_s", "final_s")
_RECORDS_FOR_PERCENTILES = 2000


class Percentiles(Struct):
    p50: float
    p95: float


class ClassSummary(Struct):
    arrivals: int
    outcomes: dict[str, int]
    times: dict[str, Percentiles | None]


def _percentiles(values: list[float]) -> Percentiles | None:
    values.sort()
    if not values:
        return None
    return Percentiles(*(values[math.ceil(share * len(values)) - 1] for share in (0.5, 0.95)))


class Tally(Observer):
    name = "demo"

    def __init__(self, classes: Iterable[str]) -> None:
        self._arrivals = dict.fromkeys(classes, 0)
        self._outcomes: dict[str, Counter[str]] = {name: Counter() for name in self._arrivals}
        self._records: deque[Record] = deque(maxlen=_RECORDS_FOR_PERCENTILES)

    def request_arrived(self, record: Record) -> None:
        self._arrivals[record.class_name] += 1

    def request_ended(self, record: Record, detail: Detail) -> None:
        self._outcomes[record.class_name][str(record.outcome)] += 1
        self._records.append(record)

    def by_class(self) -> dict[str, ClassSummary]:
        return {name: self._summary(name) for name in self._arrivals}

    def _summary(self, name: str) -> ClassSummary:
        records = [record for record in self._records if record.class_name == name]
        times = {
            field: _percentiles([t for r in records if (t := getattr(r, field)) is not None])
            for field in TIMES
        }
        return ClassSummary(self._arrivals[name], dict(self._outcomes[name].most_common()), times)
