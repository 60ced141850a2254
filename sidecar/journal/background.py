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
from sidecar.journal.layout import DamagedError, JournalError, RefusedError, Row, explain
from sidecar.journal.lock import InUseError
from sidecar.journal.store import MAX_BATCH, Store
from sidecar.logs import fields

log = logging.getLogger(__name__)

# Well inside the second that a killed sidecar may lose.
_FLUSH_SECONDS = 0.2
_LONGEST_RETRY_SECONDS = 5.0
_UPKEEP_SECONDS = 10.0


class BackgroundWriter(threading.Thread):
    """The event loop appends to `queue` and sets `environment`. The rest it only reads."""

    def __init__(self, files: Sequence[Path], run: str, keep: Retention, clock: Clock) -> None:
        """It writes the first of `files` that it can have."""
        # A daemon, so that a disk that hangs cannot keep the process from exiting.
        super().__init__(name="journal", daemon=True)
        self.queue: deque[Row] = deque()
        # Every file needs it, including one begun in the middle of a run.
        self.environment: Row | None = None
        self.stopping = threading.Event()
        self.problem: str | None = None
        self.written = 0
        self.size = 0
        self._files = files
        self._run = run
        self._keep = keep
        self._max_size = retention.size_limit(keep)
        self._clock = clock
        self._calendar = retention.Calendar(clock, keep.max_age)
        self._store: Store | None = None
        self._batch: list[Row] = []
        self._upkeep_at = 0.0
        self._trimming = False
        self._described = False
        self._passed_over: set[Path] = set()

    @property
    def unwritten(self) -> int:
        return len(self.queue) + len(self._batch)

    def run(self) -> None:
        pause = 0.0
        while not self.stopping.wait(pause):
            if self.attempt():
                pause = 0.0 if self._trimming else _FLUSH_SECONDS
            else:
                pause = min(max(pause * 2, _FLUSH_SECONDS), _LONGEST_RETRY_SECONDS)
        self.finish()

    def finish(self) -> None:
        # Twice, because the first may only get as far as setting a damaged file aside.
        if (self.attempt() or self.attempt()) and self._store:
            self._store.finish()
        self._drop_store()

    def attempt(self) -> bool:
        """One round of writing and upkeep. False if it failed."""
        try:
            self._work()
        except Exception as error:
            self._failed(explain(self._store.file if self._store else self._files[0], error))
            return False
        if self.problem is not None:
            log.info("journal recovered")
            self.problem = None
        return True

    def _work(self) -> None:
        if self._store and not self._store.verify():
            log.warning("journal moved or deleted", extra=fields(file=str(self._store.file)))
            # A moved file gets its last rows, and a new one does not inherit them.
            with contextlib.suppress(sqlite3.Error):
                self._store.checkpoint()
            self._drop_store()
        store = self._store or self._open()
        if not self._described and self.environment:
            store.write([self.environment])
            self._described = True
        # Only what is here now, so that a steady flood cannot put off the upkeep for ever.
        for _ in range(0, self.unwritten, MAX_BATCH):
            room = min(MAX_BATCH - len(self._batch), len(self.queue))
            self._batch += [self.queue.popleft() for _ in range(room)]
            store.write(self._batch)
            self.written += len(self._batch)
            self._batch = []
        self.size = store.measure()
        self._upkeep(store)

    def _upkeep(self, store: Store) -> None:
        limit, today = self._max_size, self._calendar.now()
        large = limit is not None and self.size > limit - retention.headroom(limit) // 2
        if self._trimming or large or self._clock.now() >= self._upkeep_at:
            self._upkeep_at = self._clock.now() + _UPKEEP_SECONDS
            self._trimming = retention.trim(store.db, self._keep, today)
            if not self._trimming:
                store.checkpoint()
            self.size = store.measure()

    def _open(self) -> Store:
        self._store = store = self._claim()
        try:
            store.open()
        except Exception as error:
            problem = explain(store.file, error)
            try:
                if isinstance(problem, DamagedError):
                    store.set_aside()
            finally:
                self._drop_store()
            raise problem from None
        self._upkeep_at = self._clock.now()
        self._described = False
        log.info("journal open", extra=fields(file=str(store.file)))
        return store

    def _claim(self) -> Store:
        for file in self._files[:-1]:
            try:
                return Store(file, self._run, self._max_size)
            except InUseError:
                continue
            except RefusedError as error:
                if file not in self._passed_over:
                    self._passed_over.add(file)
                    log.error(
                        "journal refused, so using another file",
                        extra=fields(file=str(file), reason=error.reason),
                    )
        return Store(self._files[-1], self._run, self._max_size)

    def _failed(self, error: JournalError) -> None:
        if store := self._store:
            try:
                if isinstance(error, DamagedError):
                    store.set_aside()
                    self._drop_store()
                else:
                    self._make_room(store)
            except (OSError, JournalError) as second:
                error = explain(store.file, second)
        if error.reason != self.problem:
            log.error(
                "cannot write the journal", extra=fields(file=str(error.file), reason=error.reason)
            )
        self.problem = error.reason

    def _make_room(self, store: Store) -> None:
        """On a full disk, the log and expired rows are the space that is ours to free."""
        with contextlib.suppress(sqlite3.Error):
            store.checkpoint()
            retention.trim(store.db, self._keep, self._calendar.now())
        with contextlib.suppress(OSError):
            self.size = store.measure()

    def _drop_store(self) -> None:
        store, self._store = self._store, None
        if store:
            store.close()
