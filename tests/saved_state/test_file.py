"""Whose file it is, and disks that fail."""

import shutil
import sqlite3
import threading

import pytest

from sidecar import app
from sidecar.config import Address
from sidecar.saved_state import disk
from sidecar.saved_state.file import MOST_SERVICES, StateFile
from tests.rig import has
from tests.saved_state.conftest import kill, saved, start_again, stop
from tests.saved_state.test_tasks import NAMED, rows, task
from tests.wire import until


def files(tmp_path):
    return list((tmp_path / "state/services").glob("*/state.sqlite"))


def complaints(caplog):
    return [r for r in caplog.records if "saved state" in r.message]


def known_as(monkeypatch, address):
    """As in a network of its own, where any port is free."""
    monkeypatch.setattr(app, "StateFile", lambda d, _: StateFile(d, Address.parse(address)))


async def journal_of(rig):
    await until(lambda: rig.sidecar._journal.chosen_name)
    return rig.sidecar._journal.chosen_name


async def test_two_services_keep_their_own_pause_and_journal(rig, other, tmp_path):
    await rig.start()
    rig.sidecar.control.pause(None)
    assert await journal_of(rig) == "journal.db"
    await stop(rig)
    for _ in range(2):
        await other.start()
        assert (other.sidecar.scheduler.paused, await journal_of(other)) == (False, "journal-2.db")
        await start_again(rig)
        assert (rig.sidecar.scheduler.paused, await journal_of(rig)) == (True, "journal.db")
        await stop(rig)
        await stop(other)
    assert [file.stat().st_mode & 0o777 for file in files(tmp_path)] == [0o600] * 2


async def test_a_file_follows_a_change_of_port_but_is_never_taken_from_the_living(
    rig, other, monkeypatch
):
    known_as(monkeypatch, "127.0.0.1:1")
    await rig.start()
    rig.sidecar.control.pause(None)
    await stop(rig)
    known_as(monkeypatch, "127.0.0.1:2")
    await start_again(rig)
    assert rig.sidecar.scheduler.paused
    known_as(monkeypatch, "127.0.0.1:3")
    await other.start(**rig._settings)
    assert not other.sidecar.scheduler.paused


async def test_a_second_pod_has_the_pause_at_once_and_the_tasks_later(rig, other, monkeypatch):
    known_as(monkeypatch, "0.0.0.0:1")
    await rig.start()
    await rig.call(1, NAMED)
    rig.sidecar.control.pause("batch")
    await saved(rig)
    await other.start(**rig._settings)
    queues = other.sidecar.scheduler.queues
    await saved(other)
    assert queues["batch"].paused
    assert not [*other.sidecar.tracker.tasks.open]
    rig.sidecar.control.pause("interactive")
    await stop(rig)
    await saved(other)
    assert queues["interactive"].paused
    has(await task(other), calls=1, ended_by=None)


async def test_a_pause_of_the_second_pod_is_saved_too(rig, other, monkeypatch):
    known_as(monkeypatch, "0.0.0.0:1")
    await rig.start()
    await saved(rig)
    await other.start(**rig._settings)
    other.sidecar.control.pause(None)
    await kill(other)
    await stop(rig)
    await start_again(rig)
    assert rig.sidecar.scheduler.paused


def test_the_files_are_bounded_and_one_in_use_stays(tmp_path):
    opened = [StateFile(tmp_path / "state", Address("::1", n + 1)) for n in range(70)]
    for file in opened:
        file.open([])
        file.write({("a", ""): b"b"}, is_everything=True)
        if file is not opened[0]:
            file.close()
    assert len(files(tmp_path)) == MOST_SERVICES + 1
    assert opened[0].read() == [("a", "", b"b")]
    opened[0].close()


@pytest.mark.parametrize(
    "change",
    [
        None,
        "UPDATE state SET body = x'5b5d5d'",
        "UPDATE state SET body = NULL",
        "ALTER TABLE state RENAME body TO later",
    ],
)
async def test_what_cannot_be_read_is_logged_once_and_written_anew(
    rig, tmp_path, caplog, monkeypatch, change
):
    known_as(monkeypatch, "127.0.0.1:1")
    await rig.start()
    await rig.call(1, NAMED)
    await stop(rig)
    (file,) = files(tmp_path)
    if change:
        db = sqlite3.connect(file, isolation_level=None)
        db.execute(change)
        db.close()
    else:
        file.write_bytes(b"junk" * 2000)
    await start_again(rig)
    await rig.call()
    rig.sidecar.control.pause(None)
    await kill(rig)
    await start_again(rig)
    assert rig.sidecar.scheduler.paused
    assert len(complaints(caplog)) == 1


@pytest.mark.parametrize("reason", ["database or disk is full", "attempt to write a readonly"])
@pytest.mark.parametrize("recovers", [False, True])
async def test_a_disk_that_refuses_loses_no_task(
    rig, tmp_path, caplog, monkeypatch, reason, recovers
):
    def refuse(*_, **__):
        raise sqlite3.OperationalError(reason)

    await rig.start()
    with monkeypatch.context() as patch:
        patch.setattr(StateFile, "write", refuse)
        await rig.call(1, NAMED)
        for _ in range(3):
            await saved(rig, 5)
        if not recovers:
            await stop(rig)
    if recovers:
        await saved(rig, 5)
        await kill(rig)
    assert len(complaints(caplog)) == 1
    assert [row.ended_by for row in rows(tmp_path)] == ([] if recovers else ["shutdown"])
    await start_again(rig)
    assert len([*rig.sidecar.tracker.tasks.open]) == recovers


async def test_a_disk_that_hangs_at_the_start_is_read_when_it_answers(rig, monkeypatch, caplog):
    await rig.start()
    rig.sidecar.control.pause("batch")
    await stop(rig)
    answers, read = threading.Event(), StateFile.read
    with monkeypatch.context() as patch:
        patch.setattr(disk, "PATIENCE", 0)
        patch.setattr(StateFile, "read", lambda file: answers.wait() and read(file))
        await start_again(rig)
    await rig.call(headers={"X-Sidecar-Class": "batch"})
    await saved(rig, 5)
    answers.set()
    await until(rig.sidecar._parts.saved._disk._last.done)
    await saved(rig, 5)
    assert rig.sidecar.scheduler.queues["batch"].paused
    assert len(complaints(caplog)) == 1


async def test_deleting_the_folder_forgets_only_while_stopped(rig, tmp_path):
    await rig.start()
    rig.sidecar.control.pause("batch")
    await saved(rig)
    shutil.rmtree(tmp_path / "state/services")
    await rig.call()
    await saved(rig)
    await stop(rig)
    await start_again(rig)
    assert rig.sidecar.scheduler.queues["batch"].paused
    await stop(rig)
    shutil.rmtree(tmp_path / "state/services")
    await start_again(rig)
    assert not rig.sidecar.scheduler.queues["batch"].paused
