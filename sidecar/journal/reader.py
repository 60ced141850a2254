"""Streams a journal in order of time, whether or not a sidecar is writing it."""

import contextlib
import itertools
import shutil
import sqlite3
import tempfile
from collections.abc import Callable, Iterator, Sequence
from functools import partial
from pathlib import Path
from typing import Any, Self, TypeVar

import msgspec

from sidecar.incidents.incident import Incident
from sidecar.incidents.judge import HISTORY_SECONDS
from sidecar.incidents.observation import Observation
from sidecar.journal import layout
from sidecar.journal.hours import HourTotals, summed
from sidecar.journal.layout import DamagedError, Environment, Table, Window, companion
from sidecar.journal.lock import live_runs
from sidecar.record import Cause, Event, Outcome, Record, TaskRecord, epoch_seconds, rfc3339

# Each page is a transaction of its own: one held by a slow consumer would stop the log shrinking.
_PAGE_ROWS = 1000
# SQLite passes over this many in a few hundredths of a second.
_SEARCHED_ROWS = 20_000
_T = TypeVar("_T")


class ProbeSample(msgspec.Struct, kw_only=True):
    """One metric in the window that began `at`: its last value and, for a gauge, its highest."""

    at: str
    probe: str
    name: str
    labels: dict[str, str]
    value: float
    peak: float | None


class JournalReader:
    """Reads a journal's rows with since <= time < until, in seconds since the epoch.

    Any method can raise JournalError. Where rows are damaged, it yields the others first.
    """

    def __init__(self, file: Path) -> None:
        self.file = file
        self._held = contextlib.ExitStack()
        with layout.explained(file):
            try:
                file.stat()
                self._real = file.resolve()
                layout.check_header(file)
                self._db = self._connect()
                self._tables = layout.tables_in(self._db)
            except BaseException:
                self.close()
                raise

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def close(self) -> None:
        self._held.close()

    def records(self, since: float | None = None, until: float | None = None) -> Iterator[Record]:
        """By arrival. A request with no outcome is in flight in a sidecar that is running now."""
        return self.records_between(_text(since) or "", _text(until) or "~")

    def page_edges(self, since: float | None, until: float | None, rows: int) -> list[str]:
        """Times that cut the period's requests into pages of about this many rows."""
        first = _text(since) or ""
        following = "SELECT at FROM requests WHERE at > edge AND at < :end ORDER BY at LIMIT 1"
        select = (
            f"WITH RECURSIVE edges(edge) AS (SELECT :first UNION ALL SELECT ({following}"
            f" OFFSET {rows - 1}) FROM edges WHERE edge NOT NULL) SELECT edge FROM edges"
        )
        with layout.explained(self.file):
            end = self._end(Table.REQUESTS, _text(until))
            with _despite_damage():
                *found, _ = self._db.execute(select, {"first": first, "end": end}).fetchall()
                return [*(str(edge) for (edge,) in found), end]
        return [first, end]

    def page_reader(self) -> Callable[[Sequence[str]], Iterator[tuple[int, bytes]]]:
        """A function from edges to pages, which another process may call while this is open."""
        return partial(_read_pages, self.file, self._opened)

    def records_between(self, first_edge: str, last_edge: str) -> Iterator[Record]:
        for record, live in self._rows(Table.REQUESTS, Record, first_edge, last_edge):
            yield record if live else _settled(record)

    def tasks(self, since: float | None = None, until: float | None = None) -> Iterator[TaskRecord]:
        return (task for task, _ in self._rows(Table.TASKS, TaskRecord, _text(since), _text(until)))

    def events(self, since: float | None = None, until: float | None = None) -> Iterator[Event]:
        return (event for event, _ in self._rows(Table.EVENTS, Event, _text(since), _text(until)))

    def samples(
        self, since: float | None = None, until: float | None = None
    ) -> Iterator[ProbeSample]:
        for window, _ in self._rows(Table.SAMPLES, Window, _text(since), _text(until)):
            for series in window.series:
                for name, value in series.values.items():
                    yield ProbeSample(
                        at=window.at,
                        probe=window.probe,
                        name=name,
                        labels=series.labels,
                        value=value,
                        peak=None if layout.is_counter(name) else series.peaks.get(name, value),
                    )

    def environments(
        self, since: float | None = None, until: float | None = None
    ) -> Iterator[Environment]:
        """Begins with the one that was in force at `since`."""
        start = _text(since)
        with layout.explained(self.file):
            in_force = "SELECT max(at) FROM environment WHERE at <= ?"
            start = layout.scalar(self._db, in_force, start) or start
        return (row for row, _ in self._rows(Table.ENVIRONMENT, Environment, start, _text(until)))

    def rows(
        self, table: Table, kind: type[_T], since: float | None = None, until: float | None = None
    ) -> Iterator[_T]:
        return (row for row, _ in self._rows(table, kind, _text(since), _text(until)))

    def incidents(
        self, since: float | None = None, until: float | None = None
    ) -> Iterator[Incident]:
        """Those that lasted into the period. An open one is being watched by a running sidecar."""
        for stored, live in self._rows(Table.INCIDENTS, Incident, None, _text(until)):
            incident = stored if live else stored.unwatched()
            if since is None or incident.span[1] >= since:
                yield incident

    def hours(
        self,
        since: float | None = None,
        until: float | None = None,
        through: Callable[[Iterator[Any]], Iterator[Any]] = iter,
    ) -> list[HourTotals]:
        """Of every request, deleted or not. The period must begin and end on the hour.

        Each table's rows are read `through` a function, which may pass over damage.
        """
        deleted = through(self.rows(Table.HOURS, HourTotals, since, until))
        kept = map(HourTotals.of, through(self.records(since, until)))
        return sorted(summed(itertools.chain(deleted, kept)).values(), key=lambda hour: hour.at)

    def latest_observations(self) -> list[Observation]:
        """All that a judge needs to go on from where the last sidecar's stopped."""
        last = next(self.newest(Table.OBSERVATIONS, Observation), None)
        if last is None:
            return []
        incident = next(self.newest(Table.INCIDENTS, Incident), None)
        since = min(last.at, incident.span[0]) if incident and not incident.ended_at else last.at
        return list(self.rows(Table.OBSERVATIONS, Observation, since - HISTORY_SECONDS))

    def newest(
        self,
        table: Table,
        kind: type[_T],
        containing: Sequence[bytes] = (),
        since: float | None = None,
        before: tuple[str, str] = ("~", ""),
    ) -> Iterator[_T]:
        """Newest first, from before this time and id. Rows that cannot be read are left out.

        It passes over the rows whose JSON lacks any of `containing`, which spares an index.
        """
        decode, first = msgspec.json.Decoder(kind).decode, (_text(since) or "", "")
        span = f"FROM {table} WHERE (at, id) < (?, ?) AND (at, id) >= (?, ?)"
        order, having = "ORDER BY at DESC, id DESC", " AND instr(body, ?)" * len(containing)
        wanted, rows = [each.decode() for each in containing], 64
        with layout.explained(self.file):
            while table in self._tables and before > first:
                edge = f"SELECT at, id {span} {order} LIMIT 1 OFFSET {rows - 1}"
                low = next(iter(self._db.execute(edge, (*before, *first)).fetchall()), first)
                select = f"SELECT run, CAST(body AS BLOB) {span}{having} {order}"
                found = self._db.execute(select, (*before, *low, *wanted)).fetchall()
                live, before = live_runs(self._real), low
                # More at a time while few are found.
                rows = min(4 * rows, _SEARCHED_ROWS) if len(found) < _PAGE_ROWS / 4 else rows
                for run, body in found:
                    with contextlib.suppress(msgspec.DecodeError, UnicodeError):
                        item = decode(body)
                        if isinstance(item, Record) and run not in live:
                            _settled(item)
                        yield item

    def count_records(self, since: float | None = None, until: float | None = None) -> int:
        """It is 0 where damage prevents the count."""
        select = "SELECT count(*) FROM requests WHERE at >= ? AND at < ?"
        with layout.explained(self.file), _despite_damage():
            return int(layout.scalar(self._db, select, _text(since) or "", _text(until) or "~"))
        return 0

    def runs(
        self, since: float | None = None, until: float | None = None
    ) -> dict[str, tuple[float, float]]:
        """The times of each run's first and last rows. None at all where damage hides some.

        Where two runs wrote at once, one of them may be given less than its whole time.
        """
        times: dict[str, list[float]] = {}
        with layout.explained(self.file), _despite_damage(), contextlib.suppress(ValueError):
            for table in {*layout.TIMED, Table.ENVIRONMENT}.intersection(self._tables):
                for run, at in self._ends_of_runs(table, _text(since) or "", _text(until) or "~"):
                    times.setdefault(run, []).append(at)
            return {run: (min(found), max(found)) for run, found in times.items()}
        return {}

    def _ends_of_runs(self, table: Table, since: str, until: str) -> Iterator[tuple[str, float]]:
        """Halves the period until one run has both its ends, so that it reads few rows."""
        select = f"SELECT run, at FROM {table} WHERE at >= ? AND at < ? ORDER BY at {{}} LIMIT 1"
        ends = [
            (run, epoch_seconds(str(at)))
            for order in ("ASC", "DESC")
            for run, at in self._db.execute(select.format(order), (since, until)).fetchall()
        ]
        yield from ends
        if len({run for run, _ in ends}) == 2:
            middle = rfc3339((ends[0][1] + ends[1][1]) / 2)
            if since < middle < until:
                yield from self._ends_of_runs(table, since, middle)
                yield from self._ends_of_runs(table, middle, until)

    def _end(self, table: Table, until: str | None) -> str:
        """No later than just after the newest row of this moment, however fast more are written."""
        with _despite_damage():
            newest = layout.scalar(self._db, f"SELECT max(at) FROM {table}")
            return min(until or "~", f"{newest or ''}+")
        return until or "~"

    def _rows(
        self, table: Table, kind: type[_T], since: str | None, until: str | None
    ) -> Iterator[tuple[_T, bool]]:
        """Each row, and whether the run that wrote it is alive."""
        decode = msgspec.json.Decoder(kind).decode
        skipped, first = 0, ""
        with layout.explained(self.file):
            for page, live in self._pages(table, since, until):
                for at, _, run, body in page:
                    try:
                        item = decode(body or b"")
                    except (msgspec.DecodeError, UnicodeError) as error:
                        skipped += 1
                        first = first or f"{at!r}: {error if body else 'it is missing'}"
                        continue
                    yield item, run in live
        if skipped:
            raise DamagedError(
                self.file,
                f"could not read {skipped} of the rows of {table}, which are damaged or from a"
                f" newer sidecar; the first is at {first}",
            )

    def _pages(
        self, table: Table, since: str | None, until: str | None
    ) -> Iterator[tuple[list[Any], set[str]]]:
        if table not in self._tables:
            return
        after, end = (since or "", ""), self._end(table, until)
        while True:
            # Before and after, because a run can start or stop in between.
            live = live_runs(self._real)
            page = self._page(table, after, end)
            if not page:
                return
            yield page, live | live_runs(self._real)
            last = (str(page[-1][0]), str(page[-1][1]))
            if last <= after:
                raise DamagedError(self.file, "the journal is damaged (its rows are out of order)")
            after = last

    def _page(self, table: Table, after: tuple[str, str], end: str) -> list[Any]:
        content = "run, CAST(body AS BLOB)"
        span = f"FROM {table} WHERE (at, id) > (?, ?) AND at < ? ORDER BY at, id LIMIT"
        with _despite_damage():
            select = f"SELECT at, id, {content} {span} {_PAGE_ROWS}"
            return self._db.execute(select, (*after, end)).fetchall()
        # By the index alone and one at a time, so that damage costs only the damaged rows.
        page: list[Any] = []
        while len(page) < _PAGE_ROWS:
            try:
                keys = self._db.execute(f"SELECT at, id, rowid {span} 1", (*after, end)).fetchall()
            except sqlite3.DatabaseError:
                if not page:
                    raise
                keys = []
            if not keys:
                break
            after, found = keys[0][:2], []
            with _despite_damage():
                select = f"SELECT {content} FROM {table} WHERE rowid = ?"
                found = self._db.execute(select, keys[0][2:]).fetchall()
            page.append((*after, *(found[0] if found else (None, None))))
        return page

    def _connect(self) -> sqlite3.Connection:
        try:
            return self._open(self._real, "mode=ro")
        except sqlite3.OperationalError as error:
            if layout.error_code(error) not in (sqlite3.SQLITE_CANTOPEN, sqlite3.SQLITE_READONLY):
                raise
        # A copy of a running journal, in a folder where SQLite cannot make its helper files.
        logs = [suffix for suffix in ("-wal", "-journal") if companion(self._real, suffix).exists()]
        if not logs:
            return self._open(self._real, "mode=ro&immutable=1")
        copy = Path(self._held.enter_context(tempfile.TemporaryDirectory()), "journal.db")
        for suffix in ("", *logs):
            shutil.copyfile(companion(self._real, suffix), companion(copy, suffix))
        return self._open(copy, "mode=rw")

    def _open(self, file: Path, options: str) -> sqlite3.Connection:
        db = self._held.enter_context(contextlib.closing(layout.connect(file, options)))
        layout.allow_short_file(db)
        layout.check_version(db, self.file)
        self._opened = file, options
        return db


def _read_pages(
    file: Path, opened: tuple[Path, str], edges: Sequence[str]
) -> Iterator[tuple[int, bytes]]:
    """Each page's count of rows, and the rows as JSON Lines, unchecked and as they are stored."""
    lines = "CAST(group_concat(body, char(10)) AS BLOB)"
    select = f"SELECT count(*), {lines} FROM requests WHERE at >= ? AND at < ?"
    with layout.explained(file), contextlib.closing(layout.connect(*opened)) as db:
        layout.allow_short_file(db)
        for span in itertools.pairwise(edges):
            ((count, text),) = db.execute(select, span).fetchall()
            yield count, text or b""


def _settled(record: Record) -> Record:
    """Marks a request that a dead sidecar left in flight as interrupted."""
    if record.outcome is None:
        record.outcome, record.cause = Outcome.INTERRUPTED, Cause.SIDECAR_DIED
        record.phase = None
    return record


@contextlib.contextmanager
def _despite_damage() -> Iterator[None]:
    try:
        yield
    except sqlite3.DatabaseError as error:
        # Text that is not UTF-8 is Python's error, and has no code.
        if layout.error_code(error) not in (sqlite3.SQLITE_CORRUPT, 0):
            raise


def _text(moment: float | None) -> str | None:
    return None if moment is None else rfc3339(moment)
