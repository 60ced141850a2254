"""What a full disk does at moments that a seeded run does not reach."""

import errno
import json
import logging
import os
import subprocess
import sys

import pytest

from sidecar import logs
from tests.e2e.processes import eventually
from tests.journal.feed import ids, ids_in, record, sql, written
from tests.programs import ROOT

_BEGIN_A_JOURNAL = """
import pathlib, resource, sys
from tests.journal.writer import Writer
resource.setrlimit(resource.RLIMIT_FSIZE, (int(sys.argv[2]),) * 2)
Writer(pathlib.Path(sys.argv[1]), hasher=None)
"""


@pytest.mark.parametrize("room", [2000, 10_000, 30_000])
def test_a_journal_that_had_no_room_to_begin_is_begun_later(tmp_path, room):
    file = tmp_path / "j.db"
    command = [sys.executable, "-c", _BEGIN_A_JOURNAL, file, str(room)]
    assert b"JournalError" in subprocess.run(command, cwd=ROOT, capture_output=True).stderr
    assert ids_in(written(file, [record(0)])) == ids([0])
    # Without incremental vacuum, retention could not give the disk back.
    assert sql(file, "PRAGMA auto_vacuum") == [(2,)]


def test_lost_lines_are_counted_and_a_cut_one_does_not_spoil_the_next(tmp_path, monkeypatch):
    room, refusals, real_write = [10], [], os.write

    def write(descriptor, data):
        if descriptor != file.fileno():
            return real_write(descriptor, data)
        if not room[0]:
            refusals.append(data)
            raise OSError(errno.ENOSPC, "No space left on device")
        written = real_write(descriptor, data[: room[0]])
        room[0] -= written
        return written

    with (tmp_path / "log").open("wb") as file:
        monkeypatch.setattr(os, "write", write)
        handler = logs.BackgroundHandler(file.fileno())
        handler.setFormatter(logs.JsonFormatter())
        for message in ("cut", "lost", "lost too"):
            handler.emit(logging.makeLogRecord({"msg": message}))
        eventually(lambda: len(refusals) == 3, "three failed writes")
        room[0] = 10_000
        handler.emit(logging.makeLogRecord({"msg": "kept"}))
        handler.close()
    cut, *whole = (tmp_path / "log").read_text().splitlines()
    assert len(cut) == 10
    assert [(entry["message"], entry.get("count")) for entry in map(json.loads, whole)] == [
        ("log lines were dropped", 3),
        ("kept", None),
    ]
