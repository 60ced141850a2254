"""Other programs that delete, empty, rotate or hold the journal's files, and a small volume."""

import contextlib
import json
import os
import shutil
import sqlite3
import subprocess
import sys

import pytest

from sidecar.journal import wal
from sidecar.journal.layout import disk_size
from sidecar.journal.store import Store
from tests.journal.feed import ids, ids_in, read, record, sql, written
from tests.programs import ROOT, require

LIMIT = 2 * 2**20
_HOLD_A_CURSOR = """
import sqlite3, sys
cursor = sqlite3.connect(sys.argv[1]).execute("SELECT * FROM requests")
print(cursor.fetchone()[1], flush=True)
sys.stdin.read()
"""


@contextlib.contextmanager
def cursor_held(file):
    command = [sys.executable, "-c", _HOLD_A_CURSOR, file]
    with subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE) as reader:
        assert reader.stdout.readline()
        yield


def after_a_kill(file):
    """The ids in what the files hold now. `cp` is another process, so our locks stay."""
    (folder := file.parent / "copy").mkdir()
    subprocess.run(["cp", file, f"{file}-wal", folder], check=True)
    assert sql(folder / file.name, "PRAGMA integrity_check") == [("ok",)]
    return ids_in(folder / file.name)


def logging_rows(run):
    """A sidecar with rows 0 to 49 in the journal's file, and 50 to 99 only in its log."""
    sidecar = run()
    for start in (0, 50, 75):
        sidecar.serve(range(start, 50 if not start else start + 25))
        assert sidecar.step()
    return sidecar


def delete(path):
    path.unlink()


def empty(path):
    os.truncate(path, 0)


def halve(path):
    os.truncate(path, path.stat().st_size // 2)


def rotate(path):
    path.rename(f"{path}.1")
    path.touch()


def overwrite(path):
    path.write_bytes(b"notes\n" * 100_000)


def warnings(caplog):
    return [entry.fields["reason"] for entry in caplog.records if entry.levelname == "WARNING"]


@pytest.mark.parametrize("harm", [delete, empty, halve, rotate, overwrite])
@pytest.mark.parametrize("suffixes", [["-wal"], ["-shm"], [".lock"], ["-wal", "-shm", ".lock"]])
def test_harm_to_the_files_beside_it_is_logged_and_loses_nothing(run, file, caplog, harm, suffixes):
    sidecar = logging_rows(run)
    for suffix in suffixes:
        harm(file.with_name(file.name + suffix))
    sidecar.serve([100])
    assert sidecar.step()
    assert [suffixes[0] in reason for reason in warnings(caplog)] == [True]
    sidecar.journal.request_in_flight(record(101, outcome=None))
    assert sidecar.step()
    assert read(file)[-1].outcome is None
    assert after_a_kill(file) == ids(range(102))
    assert sidecar.health("exporter_written_total") == 2 * 101 + 2


@pytest.mark.parametrize("harm", [delete, empty])
def test_harm_to_the_log_just_before_a_stop_loses_nothing(run, file, harm):
    sidecar = logging_rows(run)
    harm(file.with_name("j.db-wal"))
    sidecar.stop()
    assert ids_in(file) == ids(range(100))


def test_a_log_emptied_just_before_a_write_is_not_copied_into_the_journal(run, file, monkeypatch):
    sidecar, write = logging_rows(run), Store.write

    def empty_and_write(store, rows):
        monkeypatch.undo()
        empty(file.with_name("j.db-wal"))
        write(store, rows)

    monkeypatch.setattr(Store, "write", empty_and_write)
    sidecar.serve([100])
    sidecar.clock.advance(60)
    assert sidecar.step()
    assert after_a_kill(file) == ids(range(101))


@pytest.mark.parametrize("suffix", ["-wal", "-shm"])
def test_a_deletion_under_another_programs_cursor_loses_nothing(run, file, suffix):
    sidecar = logging_rows(run)
    with cursor_held(file):
        sidecar.serve(range(100, 150))
        sidecar.clock.advance(60)
        assert sidecar.step()
        delete(file.with_name(file.name + suffix))
        assert sidecar.step()
    assert after_a_kill(file) == ids(range(150))


def test_another_programs_checkpoint_is_no_harm(run, file, caplog):
    sidecar = logging_rows(run)
    sql(file, "PRAGMA wal_checkpoint(TRUNCATE)")
    assert sidecar.step()
    assert (warnings(caplog), after_a_kill(file)) == ([], ids(range(100)))


@pytest.mark.parametrize("suffixes", [[""], ["", "-wal", "-shm", ".lock"]])
def test_copying_and_truncating_it_every_day_loses_nothing(run, file, suffixes):
    sidecar, kept = run(), set()
    for day in range(5):
        for number in (2 * day, 2 * day + 1):
            sidecar.serve([number])
            assert sidecar.step()
        kept.update(ids_in(shutil.copy(file, file.with_name(f"day-{day}.db"))))
        for suffix in suffixes:
            empty(file.with_name(file.name + suffix))
    assert sidecar.step()
    assert kept | set(after_a_kill(file)) == set(ids(range(10)))
    assert not list(file.parent.glob("*damaged*"))


def test_a_journal_put_in_its_place_does_not_inherit_its_log(run, file):
    sidecar = logging_rows(run)
    with cursor_held(file):
        sidecar.serve([100])
        assert sidecar.step()
        written(file.with_name("backup.db"), [record(-1)]).replace(file)
        assert sidecar.step()
    assert after_a_kill(file) == ids([-1, *range(50, 101)])


@pytest.mark.parametrize("moved", [True, False])
def test_a_new_folder_is_made_when_its_own_has_gone(run, tmp_path, caplog, moved):
    file = tmp_path / "state/j.db"
    sidecar = run(journal=str(file))
    for number in (1, 2):
        sidecar.serve([number])
        sidecar.step()
    file.parent.rename(tmp_path / "old") if moved else shutil.rmtree(file.parent)
    sidecar.serve([3])
    assert sidecar.step()
    assert (warnings(caplog), ids_in(file)) == (["the journal was moved or deleted"], ["r3"])
    assert not moved or ids_in(tmp_path / "old/j.db") == ["r1", "r2"]


@pytest.mark.parametrize("before", [20, 2000])
def test_the_size_holds_while_another_program_holds_a_cursor(run, file, errors, before):
    sidecar = run(retention={"max_size": LIMIT})
    sidecar.serve(range(before))
    assert sidecar.step()
    with cursor_held(file):
        for start in range(before, before + 2000, 500):
            sidecar.serve(range(start, start + 500))
            sidecar.step()
            assert sidecar.health("journal_size_bytes") == disk_size(file) <= LIMIT
        assert sidecar.health("exporter_up") == 0
        assert ["holding a read open" in error["reason"] for error in errors()] == [True]
    assert sidecar.step()
    assert (sidecar.health("exporter_up"), sidecar.health("exporter_dropped_total")) == (1, 0)
    assert disk_size(file) <= LIMIT
    assert ids_in(file)[-900:] == ids(range(before + 1100, before + 2000))


def test_a_checkpoint_from_memory_keeps_what_was_committed_and_no_more(tmp_path, file):
    written(file, map(record, range(100)))
    with contextlib.closing(sqlite3.connect(file, isolation_level=None)) as db:
        db.executescript("""
            PRAGMA journal_mode = WAL;
            DELETE FROM requests WHERE id = 'r0';
            DELETE FROM requests WHERE id = 'r1';
        """)
        copy = shutil.copy(file, tmp_path / "copy.db")
        log = file.with_name("j.db-wal").read_bytes()
    # The last transaction is torn.
    copy.with_name("copy.db-wal").write_bytes(log[:-8] + b"not this")
    wal.checkpoint_from_memory(copy)
    assert not copy.with_name("copy.db-wal").exists()
    assert ids_in(copy) == ids(range(1, 100))
    assert sql(copy, "PRAGMA integrity_check") == [("ok",)]


def on_a_small_volume(folder, scenario):
    """Runs it in a mount namespace of its own, where `folder` is a volume of 3 MiB."""
    unshare = [require("unshare", "apt-get install util-linux"), "--map-root-user", "--mount"]
    mount = 'mount -t tmpfs -o size=3m tmpfs "$0"'
    if subprocess.run([*unshare, "sh", "-c", mount, folder], capture_output=True).returncode:
        pytest.skip("this user cannot mount a volume in a namespace")
    python = [sys.executable, "-m", "tests.journal.small_volume", folder, scenario]
    command = [*unshare, "sh", "-c", f'{mount} && exec "$@"', folder, *python]
    return json.loads(subprocess.run(command, cwd=ROOT, stdout=subprocess.PIPE, check=True).stdout)


@pytest.mark.parametrize("scenario", ["serving", "log_filled_it", "both_filled_it", "stopped_full"])
def test_on_a_volume_that_it_fills_the_oldest_rows_make_room(tmp_path, scenario):
    seen = on_a_small_volume(tmp_path, scenario)
    assert seen["failed_steps"] <= (scenario != "serving")
    assert (seen["integrity"], seen["damaged"]) == ("ok", [])
    assert len(seen["ids"]) > 1000
    assert seen["ids"] == ids(range(seen["served"] - len(seen["ids"]), seen["served"]))


def test_a_program_that_takes_every_free_byte_cannot_empty_the_journal(tmp_path):
    seen = on_a_small_volume(tmp_path, "greedy_neighbour")
    assert (seen["integrity"], seen["damaged"]) == ("ok", [])
    assert ids(range(700, 1500)) == seen["ids"][seen["ids"].index("r700") :][:800]
    assert seen["ids"][-1] == f"r{seen['served'] - 1}"
