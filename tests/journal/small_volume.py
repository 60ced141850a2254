"""`python -m tests.journal.small_volume FOLDER SCENARIO` fills the volume at FOLDER."""

import contextlib
import itertools
import json
import sys
from pathlib import Path

from sidecar.journal.layout import JournalError
from tests.journal.feed import Stepped, ids_in, record, sql, written
from tests.journal.writer import Writer


def fill(file):
    with contextlib.suppress(OSError), file.with_name("other").open("ab", buffering=0) as other:
        while True:
            other.write(bytes(4096))


def serving(file):
    return 0


def log_filled_it(file, start=0):
    """By a writer with no retention. The log is left with no room for a checkpoint."""
    with contextlib.suppress(JournalError), Writer(file, hasher=None) as writer:
        for number in itertools.count(start):
            writer.record(record(number))
            if number % 20 == 0:
                writer.flush()
    assert file.with_name("j.db-wal").stat().st_size
    return len(ids_in(file))


def both_filled_it(file):
    written(file, map(record, range(800)))
    return log_filled_it(file, 800)


def stopped_full(file):
    for start in range(0, 1800, 100):
        written(file, map(record, range(start, start + 100)))
    file.with_name("j.db.lock").unlink()
    fill(file)
    return 1800


def greedy_neighbour(file):
    for start in range(0, 1500, 100):
        written(file, map(record, range(start, start + 100)))
    sidecar = Stepped(file.parent)
    for number in range(1500, 1530):
        fill(file)
        sidecar.serve([number])
        sidecar.writer.attempt()
    file.with_name("other").unlink()
    sidecar.stop()
    return 1530


def main(folder, scenario):
    file = folder / "j.db"
    served, failed = globals()[scenario](file), 0
    sidecar = Stepped(folder)
    for count in {"serving": [500] * 10, "greedy_neighbour": []}.get(scenario, [1, 1, 500]):
        sidecar.serve(range(served, served + count))
        served += count
        failed += not sidecar.step()
    sidecar.stop()
    seen = {"served": served, "failed_steps": failed, "ids": ids_in(file)}
    seen["integrity"] = sql(file, "PRAGMA integrity_check")[0][0]
    seen["damaged"] = [each.name for each in folder.glob("*damaged*")]
    json.dump(seen, sys.stdout)


if __name__ == "__main__":
    main(Path(sys.argv[1]), sys.argv[2])
