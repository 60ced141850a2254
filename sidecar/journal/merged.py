"""Reads several journals as one, in order of time. What two of them hold comes once."""

import contextlib
import heapq
import itertools
from collections.abc import Callable, Hashable, Iterable, Iterator, Sequence
from operator import itemgetter
from pathlib import Path
from typing import Any, Self, TypeVar

import msgspec

from sidecar.incidents.incident import Incident
from sidecar.journal.layout import Environment, JournalError, Table
from sidecar.journal.reader import JournalReader, ProbeSample
from sidecar.record import Cause, Event, Record, TaskRecord

_T = TypeVar("_T")
_Named = TypeVar("_Named", Record, TaskRecord)


class MergedReader:
    """Its methods are those of `JournalReader`. One file's damage hides no row of another."""

    def __init__(self, files: Sequence[Path]) -> None:
        with contextlib.ExitStack() as opened:
            self._readers = [opened.enter_context(JournalReader(file)) for file in files]
            self._held = opened.pop_all()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self._held.close()

    def records(self, since: float | None = None, until: float | None = None) -> Iterator[Record]:
        return _merged([each.records(since, until) for each in self._readers])

    def tasks(self, since: float | None = None, until: float | None = None) -> Iterator[TaskRecord]:
        return _merged([each.tasks(since, until) for each in self._readers])

    def events(self, since: float | None = None, until: float | None = None) -> Iterator[Event]:
        return _merged([each.events(since, until) for each in self._readers])

    def samples(
        self, since: float | None = None, until: float | None = None
    ) -> Iterator[ProbeSample]:
        return _merged([each.samples(since, until) for each in self._readers])

    def environments(
        self, since: float | None = None, until: float | None = None
    ) -> Iterator[Environment]:
        return _merged([each.environments(since, until) for each in self._readers])

    def rows(
        self, table: Table, kind: type[_T], since: float | None = None, until: float | None = None
    ) -> Iterator[_T]:
        return _merged([each.rows(table, kind, since, until) for each in self._readers])

    def incidents(
        self, since: float | None = None, until: float | None = None
    ) -> Iterator[Incident]:
        errors: list[JournalError] = []
        yield from latest_incidents(
            up_to_error(each.incidents(since, until), errors) for each in self._readers
        )
        if errors:
            raise errors[0]

    def newest(
        self,
        table: Table,
        kind: type[_Named],
        containing: Sequence[bytes] = (),
        since: float | None = None,
        before: tuple[str, str] = ("~", ""),
    ) -> Iterator[_Named]:
        found = [each.newest(table, kind, containing, since, before) for each in self._readers]
        return _merged(found, reverse=True)


def latest_incidents(lists: Iterable[Iterable[Incident]]) -> tuple[Incident, ...]:
    """Oldest first, each from the copy that knows most. A copy cannot tell that one is open."""
    copies = sorted(itertools.chain(*lists), key=lambda e: (e.updated_at, e.recovered is not False))
    return tuple(sorted({each.id: each for each in copies}.values(), key=lambda e: e.started_at))


def _merged(sources: Sequence[Iterator[_T]], *, reverse: bool = False) -> Iterator[_T]:
    if len(sources) == 1:
        yield from sources[0]
        return
    errors: list[JournalError] = []
    placed = [_placed(up_to_error(rows, errors), number) for number, rows in enumerate(sources)]
    place: Callable[[tuple[Any, int, _T]], Any] = itemgetter(0)
    for _, group in itertools.groupby(heapq.merge(*placed, key=place, reverse=reverse), place):
        together = [(number, row) for _, number, row in group]
        yield from (together[0][1],) if len(together) == 1 else _without_copies(together)
    if errors:
        raise errors[0]


def _placed(rows: Iterable[Any], number: int) -> Iterator[tuple[Any, int, Any]]:
    for row in rows:
        if isinstance(row, Record):
            yield (row.received_at, row.id), number, row
        else:
            yield (row.submitted_at, row.id) if isinstance(row, TaskRecord) else row.at, number, row


def _without_copies(together: list[tuple[int, _T]]) -> list[_T]:
    """Of the rows at one place in the order, each with the number of its file."""
    if isinstance(together[0][1], Record | TaskRecord):
        return [max((row for _, row in together), key=_known)]
    counts: dict[Hashable, int] = {}
    found: dict[Hashable, _T] = {}
    for number, row in together:
        # Twice in one file is twice.
        text = msgspec.json.encode(row)
        counts[number, text] = count = counts.get((number, text), 0) + 1
        found[text, count] = row
    return list(found.values())


def _known(row: Any) -> tuple[int, ...]:
    """An earlier copy lacks a mark, an end or a verdict, or reads as if its sidecar had died."""
    if isinstance(row, TaskRecord):
        return row.ended_by != "shutdown", row.accepted is not None
    return row.cause is not Cause.SIDECAR_DIED, row.outcome is not None, len(row.verdicts)


def up_to_error(rows: Iterator[_T], errors: list[JournalError]) -> Iterator[_T]:
    """The rows that can be read. The error that ends them is added to `errors`."""
    try:
        yield from rows
    except JournalError as error:
        errors.append(error)
