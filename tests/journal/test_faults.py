"""Full disks, damaged and foreign files, and sidecars that want the same file."""

import pytest

from sidecar.journal.layout import FORMAT_VERSION, JournalError
from tests.journal.feed import ids, ids_in, read, record, spoil_page, sql, written
from tests.journal.writer import Writer


def test_a_full_disk_loses_only_what_the_queue_cannot_hold(run, file, errors):
    sidecar = run(limits={"max_journal_queue": 200})
    sidecar.serve(range(10))
    sidecar.step()
    db = sidecar.writer._store.db
    # SQLite then fails as it does when the disk has no room.
    db.execute("PRAGMA max_page_count = 1")
    sidecar.serve(range(10, 130))
    assert [sidecar.step() for _ in range(3)] == [False] * 3
    assert errors() == [{"file": str(file), "reason": "database or disk is full"}]
    assert (sidecar.health("exporter_up"), sidecar.health("exporter_dropped_total")) == (0, 40)
    assert ids_in(file) == ids(range(10))
    db.execute("PRAGMA max_page_count = 100000")
    assert sidecar.step()
    assert sidecar.health("exporter_up") == 1
    assert read(file) == [record(number) for number in range(110)]


def test_a_folder_that_cannot_be_made_is_tried_again(run, tmp_path, errors):
    (obstacle := tmp_path / "volume").touch()
    sidecar = run(journal=str(obstacle / "j.db"))
    sidecar.serve([1])
    assert not sidecar.step()
    assert errors()[0]["file"] == str(obstacle / "j.db")
    obstacle.unlink()
    assert sidecar.step()
    assert ids_in(obstacle / "j.db") == ["r1"]


def spoil(file):
    return spoil_page(file, b'"id":"r50"')


def cut_short(file):
    file.write_bytes(file.read_bytes()[:30_000])
    return file.read_bytes()


def drop_a_table(file):
    sql(file, "DROP TABLE requests")


def overwrite(file):
    file.write_bytes(b"notes\n" * 2000)
    return file.read_bytes()


@pytest.mark.parametrize("damage", [spoil, cut_short])
def test_a_damaged_journal_is_kept_as_it_is_and_a_new_one_begun(run, file, errors, damage):
    damaged = damage(written(file, map(record, range(100))))
    sidecar = run()
    sidecar.serve([200])
    assert [sidecar.step(), sidecar.step()] == [False, True]
    kept = file.with_name("j.db.damaged-1")
    assert errors()[0] == {"file": str(file), "kept": str(kept)}
    assert kept.read_bytes() == damaged
    assert ids_in(file) == ["r200"]


@pytest.mark.parametrize("damage", [spoil, cut_short, overwrite, drop_a_table])
def test_damage_to_an_open_journal_is_noticed(run, file, damage):
    sidecar = run()
    sidecar.serve(range(100))
    sidecar.step()
    damaged = damage(file)
    sidecar.serve([200])
    assert [sidecar.step(), sidecar.step()] == [False, True]
    sidecar.stop()
    kept = file.with_name("j.db.damaged-1").read_bytes()
    assert kept == (damaged or kept)
    assert ids_in(file) == ["r200"]
    assert len(read(file, "environments")) == 1


def test_damaged_journals_are_neither_replaced_nor_kept_without_end(run, file, errors):
    earlier = [file.with_name(f"j.db.damaged-{number}") for number in (1, 2, 3)]
    for each in earlier:
        each.write_text("earlier")
    damaged = spoil(written(file, map(record, range(100))))
    sidecar = run()
    assert [sidecar.step(), sidecar.step()] == [False, False]
    assert "remove one" in errors()[0]["reason"]
    assert [each.read_text() for each in earlier] == ["earlier"] * 3
    assert file.read_bytes() == damaged


def newer(file):
    sql(written(file, [record(1)]), f"PRAGMA user_version = {FORMAT_VERSION + 1}")


def foreign(file):
    sql(file, "CREATE TABLE accounts (name)")


@pytest.mark.parametrize(
    ("make", "reason"),
    [
        (newer, "format 3 is newer than this sidecar's, which is 2; upgrade llm-slo-sidecar"),
        (foreign, "not a journal"),
        (overwrite, "not a journal, or its header is damaged"),
        (lambda file: file.write_text("x"), "not a journal"),
    ],
)
def test_a_file_that_is_not_ours_is_refused_and_untouched(run, file, errors, make, reason):
    make(file)
    before = {each: each.read_bytes() for each in file.parent.iterdir()}
    sidecar = run()
    assert [sidecar.step(), sidecar.step()] == [False, False]
    sidecar.stop()
    assert [reason in error["reason"] for error in errors()] == [True]
    assert sidecar.health("exporter_up") == 0
    for use in (read, lambda file: Writer(file, hasher=None)):
        with pytest.raises(JournalError, match=f"j.db: .*{reason}"):
            use(file)
    assert {each: each.read_bytes() for each in file.parent.iterdir()} == before


@pytest.mark.parametrize("name", ["j.db", "link.db"])
def test_the_second_sidecar_on_a_path_waits_and_then_takes_over(run, file, errors, name):
    file.with_name("link.db").symlink_to(file)
    first, second = run(), run(journal=str(file.with_name(name)))
    first.serve([1])
    second.serve([2])
    assert [first.step(), second.step()] == [True, False]
    assert errors() == [{"file": str(file), "reason": "another sidecar is writing this journal"}]
    assert ids_in(file) == ["r1"]
    first.stop()
    assert second.step()
    assert ids_in(file) == ["r1", "r2"]


def test_by_default_each_sidecar_takes_the_first_file_that_it_can_have(run, tmp_path, errors):
    newer(tmp_path / "journals/journal.db")
    for number in (2, 3):
        sidecar = run(journal="auto")
        sidecar.serve([number])
        assert sidecar.step()
        assert ids_in(tmp_path / f"journals/journal-{number}.db") == ids([number])
    assert "newer" in errors()[0]["reason"]


def test_a_journal_that_is_moved_away_is_whole_and_a_new_one_is_begun(run, file):
    sidecar = run()
    for number in (1, 2):
        sidecar.serve([number])
        sidecar.step()
    moved = file.rename(file.with_name("moved.db"))
    sidecar.serve([3])
    assert sidecar.step()
    assert (ids_in(moved), ids_in(file)) == (["r1", "r2"], ["r3"])
    assert len(read(file, "environments")) == 1


def test_a_deleted_lock_is_taken_again(run, file):
    first = run()
    first.step()
    file.with_name("j.db.lock").unlink()
    assert [first.step(), run().step()] == [True, False]
