"""Rows to write, and a journal whose writer takes a step only when the test says so."""

import contextlib
import sqlite3

from sidecar.config import parse_config
from sidecar.journal.journal import Journal
from sidecar.journal.reader import JournalReader
from sidecar.observers import Detail
from sidecar.record import Hasher, Outcome, Record, TaskRecord, rfc3339
from tests.fake_clock import WALL_AT_START, FakeClock
from tests.journal.writer import Writer

HASHER = Hasher(b"a key for tests")
DETAIL = Detail(0, (), 0.0)


def at(seconds):
    return rfc3339(WALL_AT_START + seconds)


def record(number, **changes):
    """It arrived `number` seconds after the fake clock's start."""
    usual = {
        "id": f"r{number}",
        "root_id": f"r{number}",
        "received_at": at(number),
        "class_name": "interactive",
        "route": "/v1/chat/completions",
        "dialect": "openai_chat",
        "stream": True,
        "outcome": Outcome.COMPLETED,
    }
    return Record(**usual | changes)


def task(**changes):
    usual = {"id": "t1", "task": "job", "class_name": "batch", "submitted_at": at(0)}
    return TaskRecord(**usual | changes)


def ids(numbers):
    return [f"r{number}" for number in numbers]


def written(file, records):
    with Writer(file, hasher=None) as writer:
        for each in records:
            writer.record(each)
    return file


def read(file, table="records", *span):
    with JournalReader(file) as reader:
        return list(getattr(reader, table)(*span))


def ids_in(file):
    return [each.id for each in read(file)]


def sql(file, statement):
    with contextlib.closing(sqlite3.connect(file, isolation_level=None)) as db:
        return db.execute(statement).fetchall()


def spoil_page(file, holding):
    """Overwrites the page that holds these bytes, and returns what the file then holds."""
    page = file.read_bytes().index(holding) // 4096
    with file.open("r+b") as raw:
        raw.seek(page * 4096)
        raw.write(b"\xff" * 4096)
    return file.read_bytes()


class Stepped:
    def __init__(self, folder, **settings):
        self.file = folder / "j.db"
        self.clock = FakeClock()
        self.observed = {"engine": None}
        config = parse_config({"journal": str(self.file)} | settings)
        self.journal = Journal(config, folder, HASHER, self.clock, lambda: self.observed)
        self.writer = self.journal._writer
        self.writer.start = lambda: None
        self.journal.start()

    def serve(self, numbers, **changes):
        for number in numbers:
            self.journal.request_in_flight(record(number, outcome=None, **changes))
            self.journal.request_ended(record(number, **changes), DETAIL)

    def step(self):
        """Whether the writer caught up without a fault."""
        while (worked := self.writer.attempt()) and self.writer._trimming:
            pass
        return worked

    def stop(self):
        self.writer.finish()

    def health(self, name):
        return next(sample.value for sample in self.journal.samples() if sample.name == name)
