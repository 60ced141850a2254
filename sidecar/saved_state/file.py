"""The file that holds a service's saved state. Everything here blocks.

Each service has a folder, with the file and two locks. Every sidecar that uses the folder shares
one lock, which keeps other services from taking or deleting it. The writer alone has the other.
"""

import contextlib
import fcntl
import os
import secrets
import shutil
import sqlite3
from collections.abc import Collection, Iterator, Mapping
from pathlib import Path
from urllib.parse import quote

import msgspec

from sidecar.config import Address
from sidecar.journal.layout import is_same_file

# By part and key. None deletes.
Changes = Mapping[tuple[str, str], bytes | None]
SERVICE_PART = "service"
MOST_SERVICES = 64
_FILE, _IN_USE, _WRITER = "state.sqlite", "in-use.lock", "writer.lock"
_TABLE = "CREATE TABLE IF NOT EXISTS state (part, key, body, PRIMARY KEY (part, key))"
_READ = "SELECT CAST(part AS TEXT), CAST(key AS TEXT), CAST(body AS BLOB) FROM state"
_BUSY_SECONDS = 1.0
# The last is for a table of another shape.
_DAMAGE = (sqlite3.SQLITE_NOTADB, sqlite3.SQLITE_CORRUPT, sqlite3.SQLITE_ERROR)


class Service(msgspec.Struct):
    """What other services read of this one."""

    upstreams: list[str] = []
    journal: str | None = None


class Found(msgspec.Struct):
    rows: list[tuple[str, str, bytes]]
    # Another sidecar is running, and writes the file.
    has_other_writer: bool
    journals_of_others: set[str]
    problem: str | None = None


class StateFile:
    def __init__(self, state_dir: Path, listen: Address) -> None:
        # Any number of services may ask for any free port.
        port = listen.port or f"any-{secrets.token_hex(4)}"
        host = quote(listen.canonical_host, safe="")[:128]
        self._folder = state_dir / "services" / f"{host}-{port}"
        self.path = self._folder / _FILE
        self._in_use: int | None = None
        self._writer: int | None = None

    @property
    def is_writer(self) -> bool:
        return self._writer is not None

    def open(self, upstreams: Collection[str]) -> Found:
        """With no file for its address, it takes over an unused one that has any of `upstreams`."""
        others, problem, has_other_writer = self._others(), None, False
        try:
            if not self._folder.exists():
                self._take_over(others, upstreams)
            has_other_writer = not self.claim()
            for folder in [*others][MOST_SERVICES - 1 :]:
                with _unused(folder) as is_unused:
                    if is_unused:
                        shutil.rmtree(folder, ignore_errors=True)
        except OSError as error:  # What is on a read-only disk still holds.
            problem = str(error)
        journals = {each.journal for each in others.values() if each.journal}
        try:
            return Found(self.read(), has_other_writer, journals, problem)
        except (OSError, sqlite3.Error) as error:
            if not is_damage(error) and not problem:
                raise
            return Found([], has_other_writer, journals, problem or str(error))

    def claim(self) -> bool:
        """Becomes the writer, unless another sidecar is."""
        if self._in_use is not None and not is_same_file(self._folder / _IN_USE, self._in_use):
            self.close()
        if self._in_use is None:
            self._folder.parent.mkdir(mode=0o700, parents=True, exist_ok=True)
            self._folder.mkdir(mode=0o700, exist_ok=True)
            self._in_use = _lock(self._folder / _IN_USE, fcntl.LOCK_SH)
        if self._writer is None:
            self._writer = _lock(self._folder / _WRITER, fcntl.LOCK_EX)
        return self.is_writer

    def read(self) -> list[tuple[str, str, bytes]]:
        """In the order of writing."""
        if not self.path.exists() or not self.path.stat().st_size:
            return []
        with self._connection() as db:
            return db.execute(f"{_READ} ORDER BY rowid").fetchall()

    def write(self, changes: Changes, *, is_everything: bool = False) -> None:
        """All of the changes, or none."""
        if not self.path.exists():
            if not is_everything:
                raise FileNotFoundError("the file has been deleted")
            self.path.touch(0o600)
        with self._connection() as db, db:
            db.execute(_TABLE)
            if is_everything:
                db.execute("DELETE FROM state")
            deleted = (row for row, body in changes.items() if body is None)
            db.executemany("DELETE FROM state WHERE part = ? AND key = ?", deleted)
            rows = ((*row, body) for row, body in changes.items() if body is not None)
            db.executemany("REPLACE INTO state VALUES (?, ?, ?)", rows)

    def stop_writing(self) -> None:
        if self._writer is not None:
            os.close(self._writer)
            self._writer = None

    def close(self) -> None:
        self.stop_writing()
        if self._in_use is not None:
            os.close(self._in_use)
            self._in_use = None

    @contextlib.contextmanager
    def _connection(self) -> Iterator[sqlite3.Connection]:
        """A damaged file is deleted, so that the next write can begin another."""
        try:
            with _connect(self.path) as db:
                yield db
        except sqlite3.Error as error:
            if is_damage(error) and self.is_writer:
                self.path.unlink(missing_ok=True)
            raise

    def _others(self) -> dict[Path, Service]:
        """The most recently written first."""
        found = []
        for folder in self._folder.parent.glob("*/"):
            if folder != self._folder:
                written, service = 0.0, Service()
                with contextlib.suppress(OSError, sqlite3.Error, msgspec.DecodeError):
                    written = (folder / _FILE).stat().st_mtime
                    with _connect(folder / _FILE) as db:
                        for *_, body in db.execute(f"{_READ} WHERE part = ?", [SERVICE_PART]):
                            service = msgspec.json.decode(body or b"", type=Service)
                found.append((written, folder, service))
        return {folder: service for _, folder, service in sorted(found, reverse=True)}

    def _take_over(self, others: dict[Path, Service], upstreams: Collection[str]) -> None:
        for folder, service in others.items():
            if any(url in upstreams for url in service.upstreams):
                with _unused(folder) as is_unused, contextlib.suppress(OSError):
                    if is_unused:
                        folder.rename(self._folder)
                        del others[folder]
                        return


def is_damage(error: Exception) -> bool:
    return getattr(error, "sqlite_errorcode", 0) & 0xFF in _DAMAGE


def _connect(file: Path) -> contextlib.closing[sqlite3.Connection]:
    uri = f"{file.absolute().as_uri()}?mode=rw"
    return contextlib.closing(sqlite3.connect(uri, _BUSY_SECONDS, uri=True))


def _lock(file: Path, mode: int) -> int | None:
    descriptor = os.open(file, os.O_RDWR | os.O_CREAT, 0o600)
    try:
        fcntl.flock(descriptor, mode | fcntl.LOCK_NB)
    except OSError as error:
        os.close(descriptor)
        if isinstance(error, BlockingIOError):
            return None
        raise
    return descriptor


@contextlib.contextmanager
def _unused(folder: Path) -> Iterator[bool]:
    """Whether no sidecar uses it."""
    descriptor = None
    with contextlib.suppress(OSError):
        descriptor = _lock(folder / _IN_USE, fcntl.LOCK_EX)
    try:
        yield descriptor is not None
    finally:
        if descriptor is not None:
            os.close(descriptor)
