"""One journal file, open for writing. Everything here blocks."""

import contextlib
import logging
import os
import sqlite3
from collections.abc import Iterable
from pathlib import Path

from sidecar.journal import layout
from sidecar.journal.layout import DamagedError, JournalError, RefusedError, Row, Table, companion
from sidecar.journal.lock import Lock
from sidecar.logs import fields

log = logging.getLogger(__name__)

# Four values each, within the 999 that SQLite allowed a statement before 3.32.
MAX_BATCH = 240
# The check reads every page. Damage in a larger file is found when a write reaches it.
_CHECKED_BYTES = 64 * 2**20
# They are never deleted, so a failing disk must not be able to make them without end.
_MAX_SET_ASIDE = 3
_BUSY_SECONDS = 0.25
_LOG_BYTES = 4 * 2**20


class Store:
    def __init__(self, file: Path, run: str, max_size: int | None) -> None:
        """Takes the lock. The file is left as it is until `open`."""
        # Every name for one file must lead to the same lock.
        self.file = file = Path(os.path.realpath(file))
        self._run = run
        self._log_bytes = min(_LOG_BYTES, max_size // 8) if max_size else _LOG_BYTES
        self._db: sqlite3.Connection | None = None
        file.parent.mkdir(mode=0o700, parents=True, exist_ok=True)
        if file.exists() and (not file.is_file() or file.stat().st_size):
            layout.check_header(file)
        self._lock = Lock(file, run)

    @property
    def db(self) -> sqlite3.Connection:
        assert self._db is not None
        return self._db

    def open(self) -> None:
        with contextlib.suppress(FileExistsError):
            self.file.touch(0o600, exist_ok=False)
        if self.file.stat().st_size and companion(self.file, "-wal").exists():
            # The version may be in the log, which a writing connection folds in when it closes.
            with contextlib.closing(layout.connect(self.file, "mode=ro")) as db:
                layout.check_version(db, self.file)
        self._db = db = layout.connect(self.file, "mode=rw", _BUSY_SECONDS)
        if not layout.scalar(db, "PRAGMA page_count"):
            db.executescript(layout.SCHEMA)
        layout.check_version(db, self.file)
        self._check_pages()
        # NORMAL hands each commit to the kernel, which is all that outliving the process takes.
        db.executescript(f"""
            PRAGMA journal_mode = WAL;
            PRAGMA synchronous = NORMAL;
            PRAGMA journal_size_limit = {self._log_bytes};
            PRAGMA wal_autocheckpoint = {max(self._log_bytes // layout.PAGE_BYTES, 1)};
        """)
        self.measure()

    def write(self, rows: Iterable[Row]) -> None:
        """Safe to repeat after a failure. One statement a table, as each must win back the GIL."""
        latest = {row[:3]: row for row in rows}
        values: dict[Table, list[object]] = {}
        for row in latest.values():
            values.setdefault(row.table, []).extend((row.at, row.id, self._run, row.body))
        for table, flat in values.items():
            slots = ",".join(["(?,?,?,CAST(? AS TEXT))"] * (len(flat) // 4))
            self.db.execute(
                f"INSERT INTO {table} VALUES {slots}"
                " ON CONFLICT (at, id) DO UPDATE SET body = excluded.body",
                flat,
            )

    def checkpoint(self) -> None:
        """Fold the log into the file, and give the log's disk back."""
        layout.scalar(self.db, "PRAGMA wal_checkpoint(TRUNCATE)")

    def measure(self) -> int:
        """Bytes on disk. Call it after writing, so that `verify` can tell our changes apart."""
        self._seen = self.file.stat()
        try:
            return self._seen.st_size + companion(self.file, "-wal").stat().st_size
        except FileNotFoundError:
            return self._seen.st_size

    def verify(self) -> bool:
        """False if the file has gone from under us. SQLite's cache would hide that, and damage."""
        try:
            now = self.file.stat()
        except (FileNotFoundError, NotADirectoryError):
            return False
        if not os.path.samestat(now, self._seen):
            return False
        if (now.st_mtime_ns, now.st_size) != (self._seen.st_mtime_ns, self._seen.st_size):
            try:
                layout.check_header(self.file)
            except RefusedError:
                raise DamagedError(self.file, "the journal was overwritten while open") from None
            self.db.execute("PRAGMA shrink_memory")
            self._check_pages()
            self._seen = now
        return self._lock.intact()

    def set_aside(self) -> None:
        """Rename a damaged file. Do it before closing, which would write the log into it."""
        for number in range(1, _MAX_SET_ASIDE + 1):
            kept = companion(self.file, f".damaged-{number}")
            if not os.path.lexists(kept):
                break
        else:
            raise JournalError(
                self.file,
                f"the journal is damaged, and {_MAX_SET_ASIDE} damaged ones are already kept"
                " beside it; remove one",
            )
        self.file.rename(kept)
        with contextlib.suppress(FileNotFoundError):
            companion(self.file, "-wal").rename(companion(kept, "-wal"))
        companion(self.file, "-shm").unlink(missing_ok=True)
        log.error("damaged journal set aside", extra=fields(file=str(self.file), kept=str(kept)))

    def finish(self) -> None:
        """Leave one plain file, which can be read from anywhere. A reader may prevent that."""
        with contextlib.suppress(sqlite3.Error):
            self.checkpoint()
            layout.scalar(self.db, "PRAGMA journal_mode = DELETE")

    def close(self) -> None:
        with contextlib.suppress(sqlite3.Error):
            if self._db is not None:
                self._db.close()
        with contextlib.suppress(OSError):
            self._lock.release()

    def _check_pages(self) -> None:
        small = self.file.stat().st_size <= _CHECKED_BYTES
        if small and layout.scalar(self.db, "PRAGMA quick_check(1)") != "ok":
            raise DamagedError(self.file, "the journal is damaged")
