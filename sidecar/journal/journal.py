"""The observer that queues a row for what it is told. Only its threads touch the disk."""

import asyncio
import hashlib
import itertools
import logging
import math
import os
import secrets
from collections.abc import Callable, Collection, Sequence
from pathlib import Path
from typing import Any, TypeVar

import msgspec

from sidecar import __version__
from sidecar.clock import Clock
from sidecar.config import Config
from sidecar.incidents.incident import Incident
from sidecar.incidents.observation import Observation
from sidecar.journal.background import BackgroundWriter
from sidecar.journal.layout import Environment, JournalError, JournalRow, Table, Window
from sidecar.journal.reader import JournalReader
from sidecar.journal.thinning import OpenWindow
from sidecar.ledger.hashed_names import hash_of
from sidecar.logs import fields
from sidecar.observers import Detail, Observer, Reading, Sample
from sidecar.record import Event, EventKind, Hasher, Record, TaskRecord, rfc3339

log = logging.getLogger(__name__)

_CLOSE_SECONDS = 5.0
_MAX_AUTO_FILES = 256
# Of the queue. Probes never rest, so through a long outage they would leave requests no room.
_SAMPLES_SHARE = 0.25
_T = TypeVar("_T")
_Named = TypeVar("_Named", Record, TaskRecord)
# Encoding at once is the cheapest copy of something that may still change.
_encode = msgspec.json.Encoder().encode
_REQUESTS = Table.REQUESTS


class RowMaker:
    """Turns what a run observed into rows. No id of a person gets past here as it came."""

    def __init__(self, hasher: Hasher) -> None:
        self.run = secrets.token_hex(8)
        self._hasher = hasher
        self._serial = itertools.count()

    def request(self, record: Record) -> JournalRow:
        return JournalRow(_REQUESTS, record.received_at, record.id, _encode(self._hashed(record)))

    def task(self, task: TaskRecord) -> JournalRow:
        return JournalRow(Table.TASKS, task.submitted_at, task.id, _encode(self._hashed(task)))

    def event(self, event: Event) -> JournalRow:
        return JournalRow(Table.EVENTS, event.at, self._next_id(), _encode(event))

    def window(self, window: Window) -> JournalRow:
        return JournalRow(Table.SAMPLES, window.at, window.probe, _encode(window))

    def periodic(self, table: Table, at: float, item: object) -> JournalRow:
        return JournalRow(table, rfc3339(at), self._next_id(), _encode(item))

    def environment(self, at: str, config_digest: str, observed: dict[str, Any]) -> JournalRow:
        environment = Environment(
            at=at,
            run=self.run,
            sidecar_version=__version__,
            config_digest=config_digest,
            observed=observed,
        )
        return JournalRow(Table.ENVIRONMENT, at, self._next_id(), _encode(environment))

    def _hashed(self, item: _Named) -> _Named:
        if item.task is None and item.tenant is None:
            return item
        task = item.task and hash_of(self._hasher, "task", item.task)
        tenant = item.tenant and hash_of(self._hasher, "tenant", item.tenant)
        return msgspec.structs.replace(item, task=task, tenant=tenant)

    def _next_id(self) -> str:
        return f"{self.run}-{next(self._serial):010d}"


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
        self._rows = RowMaker(hasher)
        self._clock = clock
        self._observe = environment
        self._observed: bytes | None = None
        self._config_digest = config_digest(config)
        self._max_queue = config.limits.max_journal_queue
        self._dropped = 0
        # Dropped rows, other than readings, that the journal itself does not yet tell of.
        self._unnoted = 0
        self._awaiting_end: set[str] = set()
        self._windows: dict[str, OpenWindow] = {}
        self._reading = asyncio.Lock()
        self._retention = config.retention
        self._writer = self._new_writer(journal_files(config.journal, state_dir))
        # Where rows go once another sidecar has the file.
        self._send: Callable[[JournalRow], None] | None = None
        self._is_replaced = self.awaits_file = False

    @property
    def file(self) -> Path:
        return self._writer.file

    @property
    def runs(self) -> list[str]:
        return [self._rows.run, *self._writer.others]

    def continues(self, file: Path) -> bool:
        """True if it may write this file, which another sidecar has. It then writes no other."""
        if os.path.realpath(file) not in map(os.path.realpath, self._writer.files):
            return False
        self._writer.file, self._writer.files, self.awaits_file = file, [file], True
        return True

    @property
    def chosen_name(self) -> str | None:
        """That of its file, once it has tried to open one."""
        return self.file.name if self._writer.has_tried.is_set() else None

    def prefer(self, own: str | None, of_others: Collection[str]) -> None:
        """Before the start: the service's own file comes first, and other services' come last."""
        if (writer := self._writer).ident is None:
            writer.files = sorted(writer.files, key=lambda f: (f.name != own, f.name in of_others))
            writer.file = writer.files[0]

    def start(self) -> None:
        self.awaits_file = False
        if self._writer.ident is None:
            self._note_environment()
            self._writer.start()

    async def try_to_start(self) -> str | None:
        """Returns why it cannot write, if that is so."""
        self.start()
        writer = self._writer
        await asyncio.to_thread(writer.has_worked.wait, _CLOSE_SECONDS)
        return writer.problem if writer.has_worked.is_set() else "the disk does not answer"

    def write_for(self, runs: Sequence[str]) -> None:
        """Those of replaced sidecars, whose rows `add_row` is given."""
        self._writer.others = runs

    def add_row(self, row: JournalRow) -> None:
        self._put(row, share=math.inf)

    def step_down(self) -> None:
        """Leaves events and readings to the sidecar that has replaced this one."""
        self._is_replaced = True

    async def hand_over(self, send: Callable[[JournalRow], None]) -> None:
        """Lets go of the file. The rows that it could not write, and all later ones, are sent."""
        writer = self._writer
        await self._stop_writer()
        self._send = send
        left, writer.batch = [*writer.batch, *writer.queue], []
        writer.queue.clear()
        for row in left:
            self._put(row)

    def take_back(self) -> None:
        earlier, self._writer, self._send = self._writer, self._new_writer([self.file]), None
        self._writer.others = earlier.others
        self.start()

    async def close(self) -> None:
        """Write what is queued, giving up after a few seconds."""
        writer = self._writer
        if writer.stopping.is_set() or writer.ident is None:
            return
        await self._stop_writer()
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

    def reconfigured(self, config: Config) -> None:
        self._config_digest, self._observed = config_digest(config), None
        self._note_environment()

    def keep(self, table: Table, at: float, item: object) -> None:
        """For what is written every few seconds."""
        self._put(self._rows.periodic(table, at, item), share=_SAMPLES_SHARE)

    def judged(self, seen: Observation, changed: Sequence[Incident]) -> None:
        self.keep(Table.OBSERVATIONS, seen.at, seen)
        for incident in changed:
            row = JournalRow(Table.INCIDENTS, incident.started_at, incident.id, _encode(incident))
            self._put(row, share=math.inf if incident.ended_at else 1)

    async def read(self, use: Callable[[JournalReader], _T], patience: float) -> _T | None:
        """On a thread, and one at a time. None if the file cannot be read, or not in time."""

        def on_a_thread() -> _T:
            self._writer.has_tried.wait(patience)
            with JournalReader(self._writer.file) as reader:
                return use(reader)

        def done(reading: "asyncio.Future[_T]") -> None:
            self._reading.release()
            if not reading.cancelled():
                reading.exception()  # Or it is logged, should nobody be waiting any more.

        try:
            async with asyncio.timeout(patience):
                # Held until the thread is done, so that a disk that hangs takes only one.
                await self._reading.acquire()
                reading = asyncio.ensure_future(asyncio.to_thread(on_a_thread))
                reading.add_done_callback(done)
                return await asyncio.shield(reading)
        except (JournalError, TimeoutError):
            return None

    def request_in_flight(self, record: Record) -> None:
        if self._put(self._rows.request(record)):
            self._awaiting_end.add(record.id)

    def request_ended(self, record: Record, detail: Detail) -> None:
        # An arrival without its end would read as interrupted, so that end is never dropped.
        owed = record.id in self._awaiting_end
        self._awaiting_end.discard(record.id)
        self._put(self._rows.request(record), share=math.inf if owed else 1)

    def request_revised(self, record: Record) -> None:
        self._put(self._rows.request(record))

    def task_ended(self, task: TaskRecord) -> None:
        self._put(self._rows.task(task))

    def task_left_open(self, task: TaskRecord) -> None:
        """At a stop, when all come at once. `limits.max_tasks` bounds them."""
        self._put(self._rows.task(task), share=math.inf)

    def task_marked(self, task: TaskRecord) -> None:
        self.task_ended(task)

    def event(self, event: Event) -> None:
        if not self._is_replaced:
            self._put(self._rows.event(event))
        self._note_environment()

    def probed(self, reading: Reading) -> None:
        if self._is_replaced:
            return
        if reading.ok is not None:
            now = self._clock.now()
            current = self._windows.get(reading.probe)
            if current is None or now >= current.ends:
                current = OpenWindow(reading.probe, rfc3339(self._clock.wall()), now)
                self._windows[reading.probe] = current
            current.add(reading)
            # Written again after each reading, so that a crash does not take the window with it.
            self._put(self._rows.window(current.window), share=_SAMPLES_SHARE)
        self._note_environment()

    def _new_writer(self, files: Sequence[Path]) -> BackgroundWriter:
        return BackgroundWriter(files, self._rows.run, self._retention, self._clock)

    async def _stop_writer(self) -> None:
        self._note_drops()
        self._writer.stopping.set()
        if self._writer.is_alive():
            await asyncio.to_thread(self._writer.join, _CLOSE_SECONDS)

    def _note_environment(self) -> None:
        if self._is_replaced:
            return
        observed = self._observe()
        if (encoded := msgspec.json.encode(observed, order="sorted")) == self._observed:
            return
        row = self._rows.environment(rfc3339(self._clock.wall()), self._config_digest, observed)
        if self._put(row):
            self._observed, self._writer.environment = encoded, row

    def _note_drops(self) -> None:
        if self._unnoted:
            at = rfc3339(self._clock.wall())
            event = Event(at=at, kind=EventKind.ROWS_DROPPED, detail={"rows": self._unnoted})
            self._writer.queue.append(self._rows.event(event))
            self._unnoted = 0

    def _put(self, row: JournalRow, share: float = 1) -> bool:
        if self._send:
            self._send(msgspec.structs.replace(row, run=row.run or self._rows.run))
            return True
        writer = self._writer
        if self._unnoted and writer.unwritten < self._max_queue * _SAMPLES_SHARE:
            self._note_drops()
        if len(writer.queue) + len(writer.batch) < self._max_queue * share:
            writer.queue.append(row)
            return True
        self._dropped += 1
        self._unnoted += share >= 1
        if self._dropped.bit_count() == 1:
            log.warning("journal queue full, dropping rows", extra=fields(dropped=self._dropped))
        return False


def config_digest(config: Config) -> str:
    """Unkeyed, so that hosts can be compared. Secrets are left out, lest they be guessed."""
    # The text form of a URL has no credentials.
    settings = msgspec.to_builtins(config, enc_hook=str)
    for rule in (*settings["class_rules"], *settings["teams"].values()):
        rule["credential_sha256"] = bool(rule["credential_sha256"])
        rule["headers"] = sorted(rule["headers"])
    return hashlib.sha256(msgspec.json.encode(settings, order="sorted")).hexdigest()[:16]


def journal_files(setting: str, state_dir: Path) -> list[Path]:
    if setting != "auto":
        # Path.expanduser would raise for a container's user who has no home.
        return [Path(os.path.expanduser(setting))]  # noqa: PTH111
    folder = state_dir / "journals"
    others = (folder / f"journal-{number}.db" for number in range(2, _MAX_AUTO_FILES + 1))
    return [folder / "journal.db", *others]
