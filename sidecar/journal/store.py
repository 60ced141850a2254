"""One journal file, open for writing. Everything here blocks."""

import contextlib
import logging
import os
import sqlite3
from collections import deque
from collections.abc import Iterable, Sequence
from pathlib import Path

from sidecar.journal import layout
from sidecar.journal.layout import (
    DamagedError,
    JournalError,
    JournalRow,
    RefusedError,
    Table,
    companion,
)
from sidecar.journal.lock import Lock
from sidecar.journal.wal import Wal
from sidecar.logs import fields

log = logging.getLogger(__name__)

# Four values each, within the 999 that SQLite allowed a statement before 3.32.
MAX_BATCH = 240
# The check reads every page. Damage in a larger file is found when a write reaches it.
_CHECKED_BYTES = 64 * 2**20
# They are never deleted, so a failing disk must not be able to make them without end.
_MAX_SET_ASIDE = 3
_BUSY_SECONDS = 0.25
_CHECKPOINT = "PRAGMA wal_checkpoint(TRUNCATE)"
_LOG_BYTES = 4 * 2**20
# More than a log of that size holds.
_MAX_LOGGED_ROWS = 10_000


class DisturbedError(JournalError):
    """Another program moved, deleted or emptied one of its files. Close it and open it again."""


class Store:
    def __init__(self, file: Path, run: str, limit: int | None, others: Sequence[str] = ()) -> None:
        """Takes the lock. The file is left as it is until `open`."""
        # Every name for one file must lead to the same lock.
        self.file = file = Path(os.path.realpath(file))
        self._run = run
        self.limit = limit
        # A copy of the rows that only the log holds, to write again if the log is lost.
        self.logged: deque[JournalRow] = deque(maxlen=_MAX_LOGGED_ROWS)
        # Whether a reader kept the last checkpoint from emptying the log.
        self.blocked = False
        self._db: sqlite3.Connection | None = None
        self._wal: Wal | None = None
        self._uses_log = True
        file.parent.mkdir(mode=0o700, parents=True, exist_ok=True)
        if file.exists() and (not file.is_file() or file.stat().st_size):
            layout.check_header(file)
        self._lock = Lock(file, [run, *others])

    @property
    def db(self) -> sqlite3.Connection:
        assert self._db is not None
        return self._db

    @property
    def is_open(self) -> bool:
        return self._wal is not None

    def open(self) -> None:
        self._lock.write_name()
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
        if layout.scalar(db, "PRAGMA user_version") < layout.FORMAT_VERSION:
            db.executescript(layout.SCHEMA)
        # NORMAL hands each commit to the kernel, which is all that outliving the process takes.
        # Checkpoints are ours to make, so that none copies from a log that was tampered with.
        db.executescript("""
            PRAGMA journal_mode = WAL;
            PRAGMA synchronous = NORMAL;
            PRAGMA wal_autocheckpoint = 0;
        """)
        # The first read makes the log.
        layout.scalar(db, "PRAGMA user_version")
        self._seen = self.file.stat()
        self._wal = Wal(self.file)

    def write(self, rows: Iterable[JournalRow]) -> None:
        """Safe to repeat after a failure. One statement a table, as each must win back the GIL."""
        log_bytes = min(_LOG_BYTES, self.limit // 8) if self.limit else _LOG_BYTES
        if not self.blocked and self._wal and self._wal.size() >= log_bytes:
            self.checkpoint()
        latest = {(row.table, row.at, row.id): row for row in rows}
        values: dict[Table, list[object]] = {}
        for row in latest.values():
            values.setdefault(row.table, []).extend(
                (row.at, row.id, row.run or self._run, row.body)
            )
        for table, flat in values.items():
            slots = ",".join(["(?,?,?,CAST(? AS TEXT))"] * (len(flat) // 4))
            self.db.execute(
                f"INSERT INTO {table} VALUES {slots}"
                " ON CONFLICT (at, id) DO UPDATE SET run = excluded.run, body = excluded.body",
                flat,
            )
        self.logged.extend(latest.values())

    def write_for(self, others: Sequence[str]) -> None:
        """Tells readers that these runs are alive too."""
        self._lock.rename([self._run, *others])

    def checkpoint(self) -> bool:
        """Fold the log into the file, and give the log's disk back. False if a reader is in it."""
        self.verify()
        try:
            self._checkpoint(self.db)
        finally:
            with contextlib.suppress(OSError):
                if os.path.samestat(now := self.file.stat(), self._seen):
                    self._seen = now
        return not self.blocked

    def verify(self) -> None:
        """Raise if the files have changed under us, which SQLite would not notice."""
        assert self._wal is not None
        if (now := self._stat()) is None:
            raise DisturbedError(self.file, "the journal was moved or deleted")
        if not now.st_size:
            raise DisturbedError(self.file, "the journal was emptied")
        if not self._wal.in_place():
            raise DisturbedError(self.file, "its -wal or -shm file was moved or deleted")
        if not self._wal.whole():
            raise DisturbedError(self.file, "its -wal or -shm file was emptied or overwritten")
        if not self._lock.intact():
            raise DisturbedError(self.file, "its .lock file was moved, deleted or emptied")
        if (now.st_mtime_ns, now.st_size) != (self._seen.st_mtime_ns, self._seen.st_size):
            try:
                layout.check_header(self.file)
            except RefusedError:
                raise DamagedError(self.file, "the journal was overwritten while open") from None
            self.db.execute("PRAGMA shrink_memory")
            self._check_pages()
            self._seen = now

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
        self._uses_log = False
        with contextlib.suppress(FileNotFoundError):
            companion(self.file, "-wal").rename(companion(kept, "-wal"))
        companion(self.file, "-shm").unlink(missing_ok=True)
        log.error("damaged journal set aside", extra=fields(file=str(self.file), kept=str(kept)))

    def finish(self) -> None:
        """Leave one plain file, which can be read from anywhere. A reader may prevent that."""
        with contextlib.suppress(sqlite3.Error, OSError, JournalError):
            if self.checkpoint():
                layout.scalar(self.db, "PRAGMA journal_mode = DELETE")
                self._uses_log = False

    def disconnect(self) -> None:
        """Keeps the lock. Leaves a sound file, whatever was done to the files while open."""
        db, wal = self._db, self._wal
        self._db = self._wal = None
        if db is None:
            return
        with contextlib.suppress(OSError, sqlite3.Error), contextlib.ExitStack() as closing:
            if wal:
                closing.callback(wal.close)
            closing.callback(db.close)
            if wal and self._uses_log:
                self._salvage(db, wal)

    def close(self) -> None:
        self.disconnect()
        with contextlib.suppress(OSError):
            self._lock.release()

    def _salvage(self, db: sqlite3.Connection, wal: Wal) -> None:
        now = self._stat()
        if now and not now.st_size:
            wal.empty()
        elif not wal.whole():
            wal.reindex()
        elif now is None:
            # A moved file gets its last rows, and a new one does not inherit them.
            with contextlib.suppress(sqlite3.Error):
                self._checkpoint(db)
        if now is None:
            wal.unlink()
        elif not wal.in_place():
            with contextlib.suppress(sqlite3.Error):
                # So that there is nothing to put back, as a rule.
                layout.scalar(db, _CHECKPOINT)
            db.close()
            wal.put_back()

    def _checkpoint(self, db: sqlite3.Connection) -> None:
        self.blocked = bool(layout.scalar(db, _CHECKPOINT))
        if not self.blocked:
            self.logged.clear()

    def _stat(self) -> os.stat_result | None:
        """None if its name no longer leads to the file that we opened."""
        try:
            now = self.file.stat()
        except (FileNotFoundError, NotADirectoryError):
            return None
        return now if os.path.samestat(now, self._seen) else None

    def _check_pages(self) -> None:
        small = self.file.stat().st_size <= _CHECKED_BYTES
        if small and layout.scalar(self.db, "PRAGMA quick_check(1)") != "ok":
            raise DamagedError(self.file, "the journal is damaged")
