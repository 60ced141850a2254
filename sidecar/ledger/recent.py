"""The latest ended records. Failures are kept apart, so that a flood of successes hides none."""

from collections import OrderedDict
from collections.abc import Iterator

from sidecar.record import Outcome, Record


class RecentRecords:
    def __init__(self, size: int) -> None:
        self._size = size
        self._completed: OrderedDict[str, Record] = OrderedDict()
        self._others: OrderedDict[str, Record] = OrderedDict()

    def add(self, record: Record) -> None:
        records = self._completed if record.outcome is Outcome.COMPLETED else self._others
        records[record.id] = record
        if len(records) > self._size:
            records.popitem(last=False)

    def get(self, request_id: str) -> Record | None:
        return self._completed.get(request_id) or self._others.get(request_id)

    def __iter__(self) -> Iterator[Record]:
        yield from self._completed.values()
        yield from self._others.values()
