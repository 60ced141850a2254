"""The file format.

Rows hold JSON, so neither a new field with a default nor a new word in a vocabulary needs a new
version. Renaming or removing one does, and so does a new table. The files in `tests/journal` of
every earlier format must still open.
"""

import contextlib
import os
import sqlite3
from collections.abc import Iterator
from enum import StrEnum
from pathlib import Path
from typing import Any

import msgspec

FORMAT_VERSION = 2
APPLICATION_ID = int.from_bytes(b"LSLO")
PAGE_BYTES = 4096


class Table(StrEnum):
    REQUESTS = "requests"
    TASKS = "tasks"
    EVENTS = "events"
    SAMPLES = "samples"
    ENVIRONMENT = "environment"
    # Since format 2.
    OBSERVATIONS = "observations"
    CHARTS = "charts"
    INCIDENTS = "incidents"
    # The totals of the requests that retention has deleted.
    HOURS = "hours"


# These are written day and night, whatever the traffic.
PERIODIC = (Table.SAMPLES, Table.OBSERVATIONS, Table.CHARTS)
# `retention.max_age` applies to these.
TIMED = (Table.REQUESTS, Table.TASKS, Table.EVENTS, *PERIODIC)


class JournalRow(msgspec.Struct, frozen=True, gc=False):
    table: Table
    # From `rfc3339`, whose text sorts in order of time.
    at: str
    id: str
    body: bytes
    # Set if it is of a sidecar that the writer has replaced.
    run: str | None = None


class Environment(msgspec.Struct, kw_only=True):
    """What was running, from this time until the next such row."""

    at: str
    run: str
    sidecar_version: str
    config_digest: str
    # The engine, its models and the GPUs.
    observed: dict[str, Any] = {}


class StoredSeries(msgspec.Struct, kw_only=True, omit_defaults=True):
    """The samples that share some labels, by name. A peak is kept only if it was not the last."""

    labels: dict[str, str] = {}
    values: dict[str, float]
    peaks: dict[str, float] = {}


class Window(msgspec.Struct, kw_only=True):
    """One probe's readings over a few seconds."""

    at: str
    probe: str
    series: list[StoredSeries]


def is_counter(name: str) -> bool:
    return name.endswith("_total")


_TABLES = "".join(
    f"CREATE TABLE IF NOT EXISTS {table} (at TEXT NOT NULL, id TEXT NOT NULL, run TEXT NOT NULL,"
    " body TEXT NOT NULL, UNIQUE (at, id));"
    for table in Table
)
# It also migrates format 1, which lacks only tables.
SCHEMA = f"""
    PRAGMA page_size = {PAGE_BYTES};
    BEGIN;
    PRAGMA auto_vacuum = INCREMENTAL;
    PRAGMA application_id = {APPLICATION_ID};
    PRAGMA user_version = {FORMAT_VERSION};
    {_TABLES}
    COMMIT;
"""


class JournalError(Exception):
    """Its text names the file, and is fit to show."""

    def __init__(self, file: Path, reason: str) -> None:
        super().__init__(f"{file}: {reason}")
        self.file = file
        self.reason = reason

    def __reduce__(self) -> tuple[type["JournalError"], tuple[Path, str]]:
        """So that a worker process can raise it."""
        return type(self), (self.file, self.reason)


class RefusedError(JournalError):
    """Not a journal, or a newer one. Such a file is never touched."""


class DamagedError(JournalError):
    pass


def explain(file: Path, error: Exception) -> JournalError:
    if isinstance(error, JournalError):
        return error
    if isinstance(error, OSError):
        return JournalError(file, error.strerror or type(error).__name__)
    if not isinstance(error, sqlite3.Error):
        return JournalError(file, type(error).__name__)
    if error_code(error) in (sqlite3.SQLITE_CORRUPT, sqlite3.SQLITE_NOTADB, sqlite3.SQLITE_ERROR):
        # Our statements are fixed, so a plain error means that the tables are not as they were.
        return DamagedError(file, f"the journal is damaged ({error})")
    return JournalError(file, str(error))


@contextlib.contextmanager
def explained(file: Path) -> Iterator[None]:
    try:
        yield
    except (sqlite3.Error, OSError) as error:
        raise explain(file, error) from None


def error_code(error: sqlite3.Error) -> int:
    return int(getattr(error, "sqlite_errorcode", 0)) & 0xFF


def companion(file: Path, suffix: str) -> Path:
    return file.with_name(file.name + suffix)


def file_size(file: Path) -> int:
    try:
        return file.stat().st_size
    except FileNotFoundError:
        return 0


def disk_size(journal: Path) -> int:
    return file_size(journal) + file_size(companion(journal, "-wal"))


def is_same_file(path: Path, descriptor: int) -> bool:
    try:
        return os.path.samestat(path.stat(), os.fstat(descriptor))
    except (FileNotFoundError, NotADirectoryError):
        return False


def connect(file: Path, options: str, timeout: float = 5.0) -> sqlite3.Connection:
    uri = f"{file.absolute().as_uri()}?{options}"
    return sqlite3.connect(uri, timeout=timeout, isolation_level=None, uri=True)


def is_journal(file: Path) -> bool:
    """Of any version, and whether or not it is whole."""
    if not file.is_file():
        return False
    try:
        with _header(file) as db:
            return bool(scalar(db, "PRAGMA application_id") == APPLICATION_ID)
    except sqlite3.Error:
        return False


def check_header(file: Path) -> None:
    """Refuse what is not ours, without writing a byte to it or beside it."""
    if not file.is_file():
        raise RefusedError(file, "not a journal, nor a regular file")
    try:
        with _header(file) as db:
            check_version(db, file)
    except sqlite3.DatabaseError as error:
        if not isinstance(explain(file, error), DamagedError):
            raise
        raise RefusedError(file, "not a journal, or its header is damaged") from None


@contextlib.contextmanager
def _header(file: Path) -> Iterator[sqlite3.Connection]:
    # Through SQLite, because closing a plain descriptor drops this process's locks on the file.
    with contextlib.closing(connect(file, "mode=ro&immutable=1")) as db:
        allow_short_file(db)
        yield db


def allow_short_file(db: sqlite3.Connection) -> None:
    """A file is shorter than its header says during a checkpoint, or after a failed copy."""
    db.execute("PRAGMA writable_schema = ON")


def check_version(db: sqlite3.Connection, file: Path) -> None:
    if scalar(db, "PRAGMA application_id") != APPLICATION_ID:
        raise RefusedError(file, "not a journal")
    if (version := scalar(db, "PRAGMA user_version")) > FORMAT_VERSION:
        raise RefusedError(
            file,
            f"journal format {version} is newer than this sidecar's, which is {FORMAT_VERSION};"
            " upgrade llm-slo-sidecar",
        )


def tables_in(db: sqlite3.Connection) -> list[Table]:
    return [*Table][: 5 if scalar(db, "PRAGMA user_version") < 2 else None]


def scalar(db: sqlite3.Connection, statement: str, *values: object) -> Any:
    rows = db.execute(statement, values).fetchall()
    return rows[0][0] if rows else None
