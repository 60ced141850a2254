"""The thread that empties the queue into a file, and keeps trying when it cannot."""

import contextlib
import logging
import sqlite3
import threading
from collections import deque
from collections.abc import Sequence
from pathlib import Path

from sidecar.clock import Clock
from sidecar.config.schema import Retention
from sidecar.journal import retention
from sidecar.journal.hours import HourKeeper
from sidecar.journal.layout import (
    PAGE_BYTES,
    DamagedError,
    JournalError,
    JournalRow,
    RefusedError,
    disk_size,
    explain,
)
from sidecar.journal.lock import InUseError
from sidecar.journal.store import MAX_BATCH, DisturbedError, Store
from sidecar.journal.volume import Volume
from sidecar.logs import fields

log = logging.getLogger(__name__)

# Well inside the second that a killed sidecar may lose.
_FLUSH_SECONDS = 0.2
_LONGEST_RETRY_SECONDS = 5.0
_UPKEEP_SECONDS = 10.0
# What a write adds to the log beyond its rows: the indexes and the pages above them.
_WRITE_OVERHEAD = 16 * PAGE_BYTES


class BackgroundWriter(threading.Thread):
    """The event loop appends to `queue` and sets `environment`, `others` and `files`."""

    def __init__(self, files: Sequence[Path], run: str, keep: Retention, clock: Clock) -> None:
        """It writes the first of `files` that it can have."""
        # A daemon, so that a disk that hangs cannot keep the process from exiting.
        super().__init__(name="journal", daemon=True)
        self.queue: deque[JournalRow] = deque()
        # Every file needs it, including one begun in the middle of a run.
        self.environment: JournalRow | None = None
        # The runs of replaced sidecars, whose rows come through the queue too.
        self.others: Sequence[str] = ()
        self.stopping = threading.Event()
        # The one that it writes, which is known once it has tried to open one.
        self.file = files[0]
        self.has_tried = threading.Event()
        # A whole round is over, so `problem` has its word.
        self.has_worked = threading.Event()
        self.problem: str | None = None
        self.written = 0
        self.size = 0
        self.files = files
        self._run = run
        self._max_ages = keep.max_age, keep.max_totals_age
        self._hours = HourKeeper()
        self._max_size = retention.size_limit(keep)
        self._clock = clock
        self._calendar = retention.RetentionClock(clock, keep.max_age)
        self._store: Store | None = None
        self._volume: Volume | None = None
        self.batch: list[JournalRow] = []
        # Written once, to a log that may since have been lost.
        self._rewrite: list[JournalRow] = []
        self._short_of_room = False
        self._upkeep_at = 0.0
        self._trimming = False
        self._described = False
        self._passed_over: set[Path] = set()

    @property
    def unwritten(self) -> int:
        return len(self.queue) + len(self.batch)

    def run(self) -> None:
        pause = 0.0
        while not self.stopping.wait(pause):
            if self.attempt():
                pause = 0.0 if self._trimming else _FLUSH_SECONDS
            else:
                pause = min(max(pause * 2, _FLUSH_SECONDS), _LONGEST_RETRY_SECONDS)
            self.has_worked.set()
        self.finish()

    def finish(self) -> None:
        # Twice, because the first may only get as far as setting a damaged file aside.
        if (self.attempt() or self.attempt()) and self._store:
            self._store.finish()
        self._drop_store()

    def attempt(self) -> bool:
        """One round of writing and upkeep. False if it failed."""
        try:
            try:
                self._work()
            except DisturbedError as error:
                self._note_disturbance(error)
                self._work()
        except Exception as error:
            self._failed(explain(self._store.file if self._store else self.files[0], error))
            return False
        if self.problem is not None:
            log.info("journal recovered")
            self.problem = None
        return True

    def _work(self) -> None:
        try:
            store = self._store or self._open()
        finally:
            self.has_tried.set()
        store.verify()
        # Read first, so that a run is not called dead before its last rows are there.
        others = self.others
        try:
            self._catch_up(store)
            store.write_for(others)
        except sqlite3.Error:
            # A log that was emptied in the middle of a write reads as damage, and is none.
            store.verify()
            raise

    def _catch_up(self, store: Store) -> None:
        store.limit = self._volume.limit() if self._volume else None
        # No more at a time than one step of trimming makes room for.
        most = min(MAX_BATCH, retention.step_rows(store.limit))
        if not self._described and self.environment:
            self._write(store, [self.environment])
            self._described = True
        while self._rewrite:
            self._write(store, self._rewrite[:most])
            del self._rewrite[:most]
        # Only what is here now, so that a steady flood cannot put off the upkeep for ever.
        for _ in range(0, self.unwritten, most):
            room = min(most - len(self.batch), len(self.queue))
            self.batch += [self.queue.popleft() for _ in range(room)]
            self._write(store, self.batch)
            self.written += len(self.batch)
            self.batch = []
        due = self._clock.now() >= self._upkeep_at
        self._calendar.observe()
        if due or self._trimming or store.blocked or self._is_large(store):
            self._upkeep(store)

    def _write(self, store: Store, rows: list[JournalRow]) -> None:
        if self._is_large(store) and not store.blocked:
            self._upkeep(store)
        growth = 2 * sum(len(row.body) for row in rows) + _WRITE_OVERHEAD
        if store.limit and self.size + growth > store.limit and not store.checkpoint():
            raise JournalError(
                store.file,
                "another program is holding a read open, so the journal cannot be trimmed, and"
                " it has reached its size limit; end that read",
            )
        store.write(rows)

    def _is_large(self, store: Store) -> bool:
        self.size, limit = disk_size(store.file), store.limit
        return limit is not None and self.size > limit - retention.headroom(limit) // 2

    def _upkeep(self, store: Store) -> None:
        self._upkeep_at = self._clock.now() + _UPKEEP_SECONDS
        self._trimming = False
        if self._is_large(store) and store.limit != self._max_size and not self._short_of_room:
            self._short_of_room = True
            log.warning(
                "journal's volume is nearly full, so deleting the oldest rows",
                extra=fields(file=str(store.file), limit_bytes=store.limit),
            )
        # While a reader blocks checkpoints, deleting rows would only lengthen the log.
        if store.checkpoint():
            expired = (age and self._calendar.now() - age for age in self._max_ages)
            self._trimming = retention.trim(store.db, self._hours, store.limit, *expired)
            store.checkpoint()
        self.size = disk_size(store.file)

    def _open(self) -> Store:
        self._store = store = self._claim()
        self.file = store.file
        if self._max_size and not (self._volume and self._volume.journal == store.file):
            self._volume = Volume(store.file, self._max_size)
        try:
            store.open()
        except Exception as error:
            problem = explain(store.file, error)
            try:
                if isinstance(problem, DamagedError):
                    store.set_aside()
                elif not isinstance(problem, RefusedError):
                    self._make_room(store)
            finally:
                self._drop_store()
            raise problem from None
        self._upkeep_at = self._clock.now()
        self._described = False
        log.info("journal open", extra=fields(file=str(store.file)))
        return store

    def _claim(self) -> Store:
        for file in self.files[:-1]:
            try:
                return Store(file, self._run, self._max_size, self.others)
            except InUseError:
                continue
            except RefusedError as error:
                if file not in self._passed_over:
                    self._passed_over.add(file)
                    log.error(
                        "journal refused, so using another file",
                        extra=fields(file=str(file), reason=error.reason),
                    )
        return Store(self.files[-1], self._run, self._max_size, self.others)

    def _note_disturbance(self, error: DisturbedError) -> None:
        log.warning(
            "journal's files were changed by another program, so opening it again",
            extra=fields(file=str(error.file), reason=error.reason),
        )
        self._drop_store()

    def _failed(self, error: JournalError) -> None:
        if store := self._store:
            try:
                if isinstance(error, DamagedError):
                    store.set_aside()
                    self._drop_store()
                elif not isinstance(error, DisturbedError):
                    self._make_room(store)
            except (OSError, JournalError) as second:
                error = explain(store.file, second)
        if error.reason != self.problem:
            log.error(
                "cannot write the journal", extra=fields(file=str(error.file), reason=error.reason)
            )
        self.problem = error.reason

    def _make_room(self, store: Store) -> None:
        """On a full disk, the log and old rows are the space that is ours to free."""
        with contextlib.suppress(sqlite3.Error, OSError, JournalError):
            if store.is_open:
                self._upkeep(store)
        with contextlib.suppress(sqlite3.Error, OSError, JournalError):
            if self._volume and not store.blocked and self._volume.filled_by_journal():
                try:
                    store.disconnect()
                    self._volume.free_room(self._hours)
                finally:
                    self._drop_store()
            self.size = disk_size(store.file)

    def _drop_store(self) -> None:
        store, self._store = self._store, None
        if store:
            store.close()
            self._rewrite[:0] = store.logged
