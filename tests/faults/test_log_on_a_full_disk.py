import errno
import json
import logging
import os

from sidecar import logs
from tests.e2e.processes import eventually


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
