"""Writes a journal for a test: blocking, with no retention, and raising on any fault."""

from pathlib import Path
from typing import Any, Self

from sidecar.journal.journal import RowMaker
from sidecar.journal.layout import JournalRow, Window, explained
from sidecar.journal.store import MAX_BATCH, Store
from sidecar.record import Event, Hasher, Record, TaskRecord


class Writer:
    """Makes the file, or adds to it. Any method can raise JournalError.

    A request, task or window that is written again replaces the earlier one.
    """

    def __init__(self, file: Path, *, hasher: Hasher | None) -> None:
        """Pass no hasher only if `task` and `tenant` are hashes already, as a Reader's are."""
        self.file = file
        self._rows = RowMaker(hasher or Hasher())
        if hasher is None:
            self._rows._hashed = lambda item: item
        self._batch: list[JournalRow] = []
        self._closed = False
        with explained(file):
            self._store = Store(file, self._rows.run, None)
            try:
                self._store.open()
            except BaseException:
                self._store.close()
                raise

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def record(self, record: Record) -> None:
        self._put(self._rows.request(record))

    def task(self, task: TaskRecord) -> None:
        self._put(self._rows.task(task))

    def event(self, event: Event) -> None:
        self._put(self._rows.event(event))

    def window(self, window: Window) -> None:
        self._put(self._rows.window(window))

    def environment(self, at: str, config_digest: str, observed: dict[str, Any]) -> None:
        self._put(self._rows.environment(at, config_digest, observed))

    def flush(self) -> None:
        """Let readers see what was written so far."""
        with explained(self.file):
            while self._batch:
                self._store.write(self._batch[:MAX_BATCH])
                del self._batch[:MAX_BATCH]

    def close(self) -> None:
        if self._closed:
            return
        self._closed = True
        try:
            self.flush()
            self._store.finish()
        finally:
            self._store.close()

    def _put(self, row: JournalRow) -> None:
        self._batch.append(row)
        if len(self._batch) >= MAX_BATCH:
            self.flush()
