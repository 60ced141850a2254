"""Streams a journal in order of time, whether or not a sidecar is writing it."""

import contextlib
import shutil
import sqlite3
import tempfile
from collections.abc import Iterator
from pathlib import Path
from typing import Self, TypeVar

import msgspec

from sidecar.journal import layout
from sidecar.journal.layout import Environment, JournalError, Table, Window, companion
from sidecar.journal.lock import is_locked
from sidecar.record import Cause, Event, Outcome, Record, TaskRecord, rfc3339

# Each page is a transaction of its own: one held by a slow consumer would stop the log shrinking.
_PAGE_ROWS = 1000
_T = TypeVar("_T")


class ProbeSample(msgspec.Struct, kw_only=True):
    """A metric over the window that began `at`: its last value and, for a gauge, its highest."""

    at: str
    probe: str
    name: str
    labels: dict[str, str]
    value: float
    peak: float | None


class Reader:
    """Any method can raise JournalError. Times are seconds since the epoch: since <= t < until."""

    def __init__(self, file: Path) -> None:
        self.file = file
        self._held = contextlib.ExitStack()
        with self._explained():
            try:
                file.stat()
                self._real = file.resolve()
                layout.check_header(file)
                self._db = self._connect()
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
        for record, live in self._rows(Table.REQUESTS, Record, _text(since), _text(until)):
            if record.outcome is None and not live:
                record.outcome, record.cause = Outcome.INTERRUPTED, Cause.SIDECAR_DIED
                record.phase = None
            yield record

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
        with self._explained():
            in_force = "SELECT max(at) FROM environment WHERE at <= ?"
            start = layout.scalar(self._db, in_force, start) or start
        return (row for row, _ in self._rows(Table.ENVIRONMENT, Environment, start, _text(until)))

    def _rows(
        self, table: Table, kind: type[_T], since: str | None, until: str | None
    ) -> Iterator[tuple[_T, bool]]:
        """Each row, and whether the run that wrote it is alive."""
        decode = msgspec.json.Decoder(kind).decode
        select = (
            f"SELECT at, id, run, CAST(body AS BLOB) FROM {table}"
            f" WHERE (at, id) > (?, ?) AND at < ? ORDER BY at, id LIMIT {_PAGE_ROWS}"
        )
        with self._explained():
            # Stop just after the newest row of this moment, however fast more are written.
            end = f"{layout.scalar(self._db, f'SELECT max(at) FROM {table}') or ''}+"
            after = (since or "", "")
            while True:
                # Before and after, because a run can start or stop in between.
                live = {self._live_run()}
                page = self._db.execute(select, (*after, min(end, until or end))).fetchall()
                live.add(self._live_run())
                for at, _, run, body in page:
                    try:
                        item = decode(body or b"")
                    except (msgspec.DecodeError, UnicodeError) as error:
                        raise JournalError(
                            self.file,
                            f"the row of {table} at {at} is damaged, or from a newer sidecar"
                            f" ({error})",
                        ) from None
                    yield item, run in live
                if len(page) < _PAGE_ROWS:
                    return
                after = page[-1][:2]

    def _live_run(self) -> str | None:
        if not is_locked(self._real):
            return None
        return str(layout.scalar(self._db, "SELECT run FROM last_run"))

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
        layout.check_version(db, self.file)
        return db

    @contextlib.contextmanager
    def _explained(self) -> Iterator[None]:
        try:
            yield
        except (sqlite3.Error, OSError) as error:
            raise layout.explain(self.file, error) from None


def _text(moment: float | None) -> str | None:
    return None if moment is None else rfc3339(moment)
