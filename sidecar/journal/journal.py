"""The observer that turns what it is told into rows. Nothing here touches the disk."""

import asyncio
import hashlib
import itertools
import logging
import os
import secrets
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any, TypeVar

import msgspec

from sidecar import __version__
from sidecar.clock import Clock
from sidecar.config import Config
from sidecar.journal.layout import Environment, Row, Table
from sidecar.journal.thinning import OpenWindow
from sidecar.journal.writer import Writer
from sidecar.logs import fields
from sidecar.observers import Detail, Observer, Reading, Sample
from sidecar.record import Event, Record, TaskRecord, rfc3339
from sidecar.state import Hasher

log = logging.getLogger(__name__)

_CLOSE_SECONDS = 5.0
_MAX_AUTO_FILES = 256
_Named = TypeVar("_Named", Record, TaskRecord)
_encode = msgspec.json.Encoder().encode


class Journal(Observer):
    name = "journal"

    def __init__(
        self,
        config: Config,
        state_dir: Path,
        hasher: Hasher,
        clock: Clock,
        environment: Callable[[], dict[str, Any]],
    ) -> None:
        assert config.journal is not None
        self._hasher = hasher
        self._clock = clock
        self._observe = environment
        self._observed: bytes | None = None
        self._config_digest = config_digest(config)
        self._run = secrets.token_hex(8)
        self._serial = itertools.count()
        self._max_queue = config.limits.max_journal_queue
        self._dropped = 0
        self._awaiting_end: set[str] = set()
        self._windows: dict[str, OpenWindow] = {}
        self._writer = Writer(_files(config.journal, state_dir), self._run, config.retention, clock)

    def start(self) -> None:
        self._note_environment()
        self._writer.start()

    async def close(self) -> None:
        """Write what is queued, giving up after a few seconds."""
        writer = self._writer
        if writer.stopping.is_set():
            return
        writer.stopping.set()
        if writer.is_alive():
            await asyncio.to_thread(writer.join, _CLOSE_SECONDS)
        if lost := writer.unwritten:
            self._dropped += lost
            log.error("journal closed with rows unwritten", extra=fields(rows=lost))

    def samples(self) -> Sequence[Sample]:
        writer, labels = self._writer, {"exporter": self.name}
        # A disk that hangs gives no error, only a full queue.
        up = writer.problem is None and writer.unwritten < self._max_queue
        return (
            Sample("exporter_up", labels, float(up)),
            Sample("exporter_written_total", labels, writer.written),
            Sample("exporter_dropped_total", labels, self._dropped),
            Sample("journal_size_bytes", {}, writer.size),
        )

    def request_arrived(self, record: Record) -> None:
        if self._put(self._request_row(record)):
            self._awaiting_end.add(record.id)

    def request_ended(self, record: Record, detail: Detail) -> None:
        # An arrival without its end would read as interrupted, so that end is never dropped.
        owed = record.id in self._awaiting_end
        self._awaiting_end.discard(record.id)
        self._put(self._request_row(record), owed)

    def request_revised(self, record: Record) -> None:
        self._put(self._request_row(record))

    def task_ended(self, task: TaskRecord) -> None:
        self._put(Row(Table.TASKS, task.submitted_at, task.id, self._hashed(task)))

    def task_marked(self, task: TaskRecord) -> None:
        self.task_ended(task)

    def event(self, event: Event) -> None:
        self._put(Row(Table.EVENTS, event.at, self._next_id(), _encode(event)))
        self._note_environment()

    def probed(self, reading: Reading) -> None:
        if reading.ok is not None:
            now = self._clock.now()
            current = self._windows.get(reading.probe)
            if current is None or now >= current.ends:
                current = OpenWindow(reading.probe, rfc3339(self._clock.wall()), now)
                self._windows[reading.probe] = current
            current.add(reading)
            # Written again after each reading, so that a crash does not take the window with it.
            window = current.window
            self._put(Row(Table.SAMPLES, window.at, window.probe, _encode(window)))
        self._note_environment()

    def _note_environment(self) -> None:
        observed = self._observe()
        if (encoded := msgspec.json.encode(observed, order="sorted")) == self._observed:
            return
        environment = Environment(
            at=rfc3339(self._clock.wall()),
            run=self._run,
            sidecar_version=__version__,
            config_digest=self._config_digest,
            observed=observed,
        )
        row = Row(Table.ENVIRONMENT, environment.at, self._next_id(), _encode(environment))
        if self._put(row):
            self._observed, self._writer.environment = encoded, row

    def _request_row(self, record: Record) -> Row:
        return Row(Table.REQUESTS, record.received_at, record.id, self._hashed(record))

    def _hashed(self, item: _Named) -> bytes:
        """Encoding it now is the cheapest copy, and no id waits in the queue as it came."""
        if item.task is None and item.tenant is None:
            return _encode(item)
        task = item.task and self._hasher.digest("task", item.task)
        tenant = item.tenant and self._hasher.digest("tenant", item.tenant)
        return _encode(msgspec.structs.replace(item, task=task, tenant=tenant))

    def _next_id(self) -> str:
        return f"{self._run}-{next(self._serial):010d}"

    def _put(self, row: Row, owed: bool = False) -> bool:
        if owed or self._writer.unwritten < self._max_queue:
            self._writer.queue.append(row)
            return True
        self._dropped += 1
        if self._dropped.bit_count() == 1:
            log.warning("journal queue full, dropping rows", extra=fields(dropped=self._dropped))
        return False


def config_digest(config: Config) -> str:
    """Unkeyed, so that hosts can be compared. Secrets are left out, lest they be guessed."""
    # The text form of a URL has no credentials.
    settings = msgspec.to_builtins(config, enc_hook=str)
    for rule in settings["class_rules"]:
        rule["credential_sha256"] = rule["credential_sha256"] is not None
        rule["headers"] = sorted(rule["headers"])
    return hashlib.sha256(msgspec.json.encode(settings, order="sorted")).hexdigest()[:16]


def _files(setting: str, state_dir: Path) -> list[Path]:
    if setting != "auto":
        # Path.expanduser would raise for a container's user who has no home.
        return [Path(os.path.expanduser(setting))]  # noqa: PTH111
    folder = state_dir / "journals"
    others = (folder / f"journal-{number}.db" for number in range(2, _MAX_AUTO_FILES + 1))
    return [folder / "journal.db", *others]
