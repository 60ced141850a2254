"""The latest requests and tasks of earlier sidecars, so that a restart empties no table."""

from dataclasses import dataclass, field
from itertools import islice

from sidecar.incidents.story import span_of
from sidecar.journal.layout import Table
from sidecar.journal.reader import JournalReader
from sidecar.journal.search import stored_records
from sidecar.ledger.search import LATE, RequestSearch
from sidecar.ledger.tracker import RecentRecords
from sidecar.observers import Detail
from sidecar.record import Record, TaskRecord, Verdict, epoch_seconds, rfc3339

REQUESTS, ATTEMPTS, TASKS = 12, 5, 8


@dataclass(slots=True)
class Earlier:
    requests: RecentRecords = field(default_factory=lambda: RecentRecords(2 * REQUESTS * ATTEMPTS))
    # Newest first.
    tasks: list[TaskRecord] = field(default_factory=list)

    @classmethod
    def read(cls, reader: JournalReader, since: float, until: float) -> "Earlier":
        before = rfc3339(until), ""

        def newest(search: RequestSearch, most: int) -> dict[str, Record]:
            search.before = before
            return {each.id: each for each in islice(stored_records(reader, search), most)}

        found = newest(RequestSearch(since=since), REQUESTS)
        found |= newest(RequestSearch(since=since, outcome=LATE), REQUESTS)
        for root, retry in {r.root_id: r for r in found.values() if r.root_id != r.id}.items():
            found |= newest(RequestSearch(id=root, since=span_of(retry)[0] - 1), ATTEMPTS)
        late = {r.root_id for r in found.values() if Verdict.MISSED in r.verdicts.values()}
        tasks = reader.newest(Table.TASKS, TaskRecord, since=since, before=before)
        earlier = cls(tasks=list(islice(tasks, TASKS)))
        for record in sorted(found.values(), key=lambda each: span_of(each)[1]):
            earlier.requests.add(record, _detail(record, late=record.root_id in late))
        return earlier


def _detail(record: Record, *, late: bool) -> Detail:
    """As much of it as the record shows."""
    return Detail(
        output_events=0,
        gap_counts=(),
        gap_sum=0.0,
        arrived_wall=epoch_seconds(record.received_at),
        ended_wall=span_of(record)[1],
        last_output_s=record.final_s,
        reasoning_seen=(record.first_usable_s or 0) > (record.first_token_s or 0),
        late=late,
    )
