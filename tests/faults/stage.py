"""A sidecar and everything around it, all on loopback and under the suite's control."""

import asyncio
import contextlib
import itertools
import random
import struct
import subprocess
import sys
import traceback
from collections import Counter
from dataclasses import dataclass
from pathlib import Path

import pytest

from sidecar.journal.reader import JournalReader
from sidecar.state import load_hasher
from tests.faults.child import Child
from tests.faults.visit import TAG_HEADER, Note, Visit
from tests.probes import stand_in
from tests.programs import require
from tests.telemetry.otel.collector import Collector
from tests.wire import ScriptedUpstream

NEEDS_LINUX = pytest.mark.skipif(sys.platform != "linux", reason="it needs /proc and LD_PRELOAD")
MAX_PARSE_BYTES = 2**20
# One request of this class runs at a time, so the next is sure to queue.
NARROW = {"X-Sidecar-Class": "narrow"}


@dataclass(frozen=True)
class Setup:
    seed: int
    killed: bool = False
    # Whether the sidecar limits concurrency, and so holds requests while the upstream is down.
    limits: bool = False
    # A short one overflows while the disk is full.
    short_journal_queue: bool = False
    otlp: str = "http/protobuf"


class _Upstream(ScriptedUpstream):
    def forget_closed(self):
        self._ends = [end for end in self._ends if not end.writer.is_closing()]
        return len(self._ends)


class _Collector(Collector):
    def _accepts(self, export):
        """Lets go of its threads when the silence ends, since a gRPC server has only a few."""
        if (mode := self.mode) == "working":
            self.exports.append(export)
        while self.mode == mode == "silent" and not self._stopping.wait(0.05):
            pass
        return mode == "working"


class Stage:
    def __init__(self, folder, setup):
        self.folder, self.setup = folder, setup
        self.random = random.Random(setup.seed)
        self.journal = folder / "journal.db"
        self.upstream, self.collector = _Upstream(), _Collector(setup.otlp)
        self.driver = stand_in.Driver(folder / "driver")
        self.child = None
        self.notes = []
        # Scripts that did not go as written, and those that did.
        self.mishaps = []
        self.played = Counter()
        self.restarts = 0
        self.killed_at = None
        self._visits = {}
        self._numbers = itertools.count()
        self._shift = folder / "clock-shift"

    @contextlib.asynccontextmanager
    async def opened(self):
        stand_in.build(self.folder)
        source = Path(__file__).with_name("shifted_clock.c")
        compiler = require("cc", "apt-get install gcc")
        command = [compiler, "-shared", "-fPIC", "-o", self.folder / "clock.so", source, "-ldl"]
        await asyncio.to_thread(subprocess.run, command, check=True)
        self._shift.write_bytes(bytes(8))
        await self.upstream.start()
        dispatching = asyncio.create_task(self._dispatch())
        try:
            with self.collector:
                async with self.sidecar("first"):
                    yield self
        finally:
            dispatching.cancel()
            self.upstream.stop()

    @contextlib.asynccontextmanager
    async def sidecar(self, name):
        environment = self.collector.environ(
            OTEL_BSP_SCHEDULE_DELAY=100,
            OTEL_METRIC_EXPORT_INTERVAL=500,
            OTEL_EXPORTER_OTLP_TIMEOUT=1,
            SIDECAR_STATE_DIR=self.folder / "state",
            LD_PRELOAD=self.folder / "clock.so",
            CLOCK_SHIFT=self._shift,
            LD_LIBRARY_PATH=self.folder,
            STAND_IN_NVML=self.driver.folder,
        )
        starting = Child.started(self.folder / name, self.upstream.url, environment, self._config())
        async with starting as self.child:
            yield self.child

    @contextlib.contextmanager
    def visit(self, script, seed=0):
        """A request that counts as having arrived, unless its script says otherwise."""
        note = Note(f"v{next(self._numbers)}", script)
        self.notes.append(note)
        self._visits[note.tag] = visit = Visit(self.child.url, note, seed)
        try:
            yield visit
        finally:
            del self._visits[note.tag]
            visit.close()

    @contextlib.contextmanager
    def playing(self, name):
        """A script asserts that its fault took effect, so it counts only if it reaches its end."""
        try:
            yield
        except (Exception, pytest.fail.Exception) as error:
            frames = traceback.extract_tb(error.__traceback__)
            own = [f"{Path(f.filename).name}:{f.lineno}" for f in frames if "faults" in f.filename]
            self.mishaps.append(f"{name}: {error!r} at {' > '.join(own[1:])}")
        else:
            self.played[name] += 1

    async def play(self, name, script, seed=0):
        with self.playing(name), self.visit(name, seed) as visit:
            await script(visit)

    def shift_clock(self, seconds):
        with self._shift.open("r+b") as file:
            file.write(struct.pack("q", seconds))

    def records(self, since=None):
        """The journal's requests, each with its tag. One that no visit sent has None."""
        hasher = load_hasher(self.folder / "state")
        tags = {hasher.digest("task", note.tag): note.tag for note in self.notes}
        with JournalReader(self.journal) as reader:
            return [(tags.get(record.task), record) for record in reader.records(since)]

    async def _dispatch(self):
        while call := await self.upstream.calls.get():
            if visit := self._visits.get(call.header(TAG_HEADER)):
                visit.on_call(call)

    def _config(self):
        return {
            "journal": str(self.journal),
            "classes": {"narrow": {"max_slots": 1}},
            "admission": {"max_concurrency": 24 if self.setup.limits else None},
            # A script lowers the other limits only for its own requests, by a reload. That cannot
            # change `client_stall`, so it is far longer than a busy machine stops a process for.
            "timeouts": {"connect": "5m", "client_stall": 6, "upstream_idle": 0.3},
            # Small tables fill early, so that any later growth is a leak.
            "limits": {
                "max_parse_bytes": MAX_PARSE_BYTES,
                "recent_requests": 100,
                "max_journal_queue": 400 if self.setup.short_journal_queue else 20_000,
            },
            "retry_window": 0.5,
            "tasks": {"idle": 0.5},
            "probes": {"interval": 0.2},
        }
