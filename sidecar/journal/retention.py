"""Deletes the oldest rows, a step at a time so that new ones are not kept waiting."""

import contextlib
import sqlite3
from collections.abc import Iterator, Sequence

import msgspec

from sidecar.clock import Clock
from sidecar.config.schema import Retention
from sidecar.journal.hours import HourKeeper, HourTotals
from sidecar.journal.layout import PAGE_BYTES, PERIODIC, TIMED, Table, scalar, tables_in
from sidecar.record import Record, rfc3339

# The empty tables take a third of this.
SMALLEST_LIMIT = 256 * 2**10
# Probes write day and night. Without a share, they would push out a quiet service's requests.
PERIODIC_SHARE = 0.25
# And the totals of many teams could push out everything.
_TOTALS_SHARE = 0.5
_TOTALS = (Table.HOURS, Table.INCIDENTS)
_STEP_ROWS = 2000
# Far more than reading two clocks one after the other can be off by, and nothing beside a day.
_DRIFT_SECONDS = 60.0


class RetentionClock:
    """A wall clock for retention that ignores forward jumps, which would empty the journal.

    It follows the earliest setting that the wall clock has had within `max_age`. By the time that
    it believes a later one, the rows dated by the earlier one have truly expired.
    """

    def __init__(self, clock: Clock, max_age: float | None) -> None:
        self._clock = clock
        self._max_age = max_age or 0.0
        self._seen_at = clock.now()
        self._offset = clock.wall() - self._seen_at

    def observe(self) -> None:
        """Call it often, since it knows only of the settings that it has seen."""
        now = self._clock.now()
        offset = self._clock.wall() - now
        if offset <= self._offset + _DRIFT_SECONDS or now - self._seen_at > self._max_age:
            self._offset, self._seen_at = offset, now

    def now(self) -> float:
        self.observe()
        return self._clock.now() + self._offset


def size_limit(retention: Retention) -> int | None:
    return None if retention.max_size is None else max(retention.max_size, SMALLEST_LIMIT)


def headroom(limit: int) -> int:
    """Bytes kept free for SQLite's log, and for what arrives between two trims."""
    return min(limit // 4, 32 * 2**20)


def step_rows(limit: int | None) -> int:
    """Rows take about a kilobyte, so this many are a few percent of even a small journal."""
    return _STEP_ROWS if limit is None else min(_STEP_ROWS, limit // 32_000)


def trim(
    db: sqlite3.Connection,
    hours: HourKeeper,
    limit: int | None,
    expired: float | None = None,
    totals_expired: float | None = None,
) -> bool:
    """One step. Rows from before the two times go first. False when there was nothing to delete."""
    deleted, rows = False, step_rows(limit)
    for tables, before in ((TIMED, expired), (_TOTALS, totals_expired)):
        if before is not None and not deleted:
            deleted = _delete_oldest(db, hours, tables, rows, rfc3339(max(before, 0)))
    if not deleted and limit is not None:
        pages = scalar(db, "PRAGMA page_count") - scalar(db, "PRAGMA freelist_count")
        if pages * PAGE_BYTES > limit - headroom(limit):
            shares = ((PERIODIC, PERIODIC_SHARE), (_TOTALS, _TOTALS_SHARE))
            crowded = [tables for tables, share in shares if _bytes(db, tables) > limit * share]
            deleted = any(
                _delete_oldest(db, hours, tables, rows) for tables in (*crowded, TIMED, _TOTALS)
            )
    if scalar(db, "PRAGMA freelist_count"):
        # As a script, because `execute` would stop after the first page.
        db.executescript("PRAGMA incremental_vacuum")
    return deleted


def _delete_oldest(
    db: sqlite3.Connection, hours: HourKeeper, wanted: Sequence[Table], rows: int, before: str = "9"
) -> bool:
    # A full disk may have to be trimmed before a journal can be migrated.
    present = tables_in(db)
    if not (tables := [table for table in wanted if table in present]):
        return False
    times = " UNION ALL ".join(f"SELECT at FROM {table} WHERE at < :before" for table in tables)
    ((last,),) = db.execute(
        f"SELECT max(at) FROM ({times} ORDER BY at LIMIT {rows})", {"before": before}
    ).fetchall()
    if last is None:
        return False
    db.execute("BEGIN IMMEDIATE")
    with db:
        added: dict[str, HourTotals] = {}
        for table in tables:
            oldest = f"FROM {table} WHERE at <= ? ORDER BY at LIMIT {rows}"
            bodies = []
            if table is Table.REQUESTS and Table.HOURS in present:
                bodies = db.execute(f"SELECT CAST(body AS BLOB) {oldest}", (last,)).fetchall()
            db.execute(f"DELETE FROM {table} WHERE rowid IN (SELECT rowid {oldest})", (last,))
            added |= hours.add(db, _readable(bodies))
        if wanted is TIMED:
            # The newest of the old ones still describes the rows that remain.
            in_force = "SELECT max(at) FROM environment WHERE at <= ?"
            db.execute(f"DELETE FROM environment WHERE at < ({in_force})", (last,))
    hours.committed(added)
    return True


def _readable(bodies: list[tuple[bytes]]) -> Iterator[Record]:
    decode = msgspec.json.Decoder(Record).decode
    for (body,) in bodies:
        with contextlib.suppress(msgspec.DecodeError, UnicodeError):
            yield decode(body)


def _bytes(db: sqlite3.Connection, tables: Sequence[Table]) -> float:
    """An estimate, which reads only the two ends of each table."""
    sizes = (
        scalar(
            db,
            f"SELECT ((SELECT max(rowid) FROM {table}) - (SELECT min(rowid) FROM {table}) + 1)"
            " * avg(length(body) + 150)"
            f" FROM (SELECT body FROM {table} ORDER BY rowid DESC LIMIT 32)",
        )
        for table in tables
        if table in tables_in(db)
    )
    return float(sum(size or 0 for size in sizes))
