"""Deletes the oldest rows, a step at a time so that new ones are not kept waiting."""

import sqlite3

from sidecar.clock import Clock
from sidecar.config.schema import Retention
from sidecar.journal.layout import PAGE_BYTES, Table, scalar
from sidecar.record import rfc3339

# The empty tables take a fifth of this.
SMALLEST_LIMIT = 256 * 2**10
# Probes write day and night. Without a share, they would push out a quiet service's requests.
_SAMPLES_SHARE = 0.25
_STEP_ROWS = 2000
_TIMED: list[Table] = [table for table in Table if table is not Table.ENVIRONMENT]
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


def trim(db: sqlite3.Connection, limit: int | None, expired: float | None) -> bool:
    """One step. Rows from before `expired` go first. False when there was nothing to delete."""
    deleted, rows = False, step_rows(limit)
    if expired is not None:
        deleted = _delete_oldest(db, _TIMED, rows, before=rfc3339(max(expired, 0)))
    if not deleted and limit is not None:
        pages = scalar(db, "PRAGMA page_count") - scalar(db, "PRAGMA freelist_count")
        if pages * PAGE_BYTES > limit - headroom(limit):
            crowded = _samples_bytes(db) > limit * _SAMPLES_SHARE
            deleted = _delete_oldest(db, [Table.SAMPLES] if crowded else _TIMED, rows)
    if scalar(db, "PRAGMA freelist_count"):
        # As a script, because `execute` would stop after the first page.
        db.executescript("PRAGMA incremental_vacuum")
    return deleted


def _delete_oldest(
    db: sqlite3.Connection, tables: list[Table], rows: int, before: str = "9"
) -> bool:
    times = " UNION ALL ".join(f"SELECT at FROM {table} WHERE at < :before" for table in tables)
    ((last,),) = db.execute(
        f"SELECT max(at) FROM ({times} ORDER BY at LIMIT {rows})", {"before": before}
    ).fetchall()
    if last is None:
        return False
    for table in tables:
        oldest = f"SELECT rowid FROM {table} WHERE at <= ? ORDER BY at LIMIT {rows}"
        db.execute(f"DELETE FROM {table} WHERE rowid IN ({oldest})", (last,))
    if tables == _TIMED:
        # The newest of the old ones still describes the rows that remain.
        in_force = "SELECT max(at) FROM environment WHERE at <= ?"
        db.execute(f"DELETE FROM environment WHERE at < ({in_force})", (last,))
    return True


def _samples_bytes(db: sqlite3.Connection) -> float:
    """An estimate, which reads only the two ends of the table."""
    size = scalar(
        db,
        "SELECT ((SELECT max(rowid) FROM samples) - (SELECT min(rowid) FROM samples) + 1)"
        " * avg(length(body) + 150) FROM (SELECT body FROM samples ORDER BY rowid DESC LIMIT 32)",
    )
    return float(size or 0)
