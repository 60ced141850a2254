"""The reader, and the writer that commands use."""

import pickle
import shutil

import pytest

from sidecar.journal.layout import DamagedError, JournalError
from sidecar.journal.reader import JournalReader
from tests.fake_clock import WALL_AT_START
from tests.journal.feed import HASHER, at, ids, ids_in, read, record, spoil_page, sql, written
from tests.journal.writer import Writer


@pytest.fixture(autouse=True)
def small_pages(monkeypatch):
    monkeypatch.setattr("sidecar.journal.reader._PAGE_ROWS", 7)


def until_damage(file):
    found = []
    with JournalReader(file) as reader, pytest.raises(DamagedError) as raised:
        found.extend(each.id for each in reader.records())
    return found, str(raised.value)


def test_rows_come_in_order_of_time_however_they_were_written(file):
    together = [record(number, received_at=at(10)) for number in range(10, 40)]
    rows = [*map(record, range(10)), *together, *map(record, range(40, 300))]
    assert read(written(file, reversed(rows))) == rows


def test_since_is_included_and_until_is_not(file):
    written(file, map(record, range(50)))
    found = read(file, "records", WALL_AT_START + 10, WALL_AT_START + 30)
    assert [each.id for each in found] == ids(range(10, 30))


def test_environments_begin_with_the_one_in_force(file):
    with Writer(file, hasher=None) as writer:
        for second in (0, 10, 20, 30):
            writer.environment(at(second), "digest", {})
    found = read(file, "environments", WALL_AT_START + 15, WALL_AT_START + 30)
    assert [each.at for each in found] == [at(10), at(20)]


def test_a_stalled_reader_holds_nothing_up_and_ends_where_the_journal_did(run, file):
    written(file, map(record, range(20)))
    with JournalReader(file) as reader:
        rows = reader.records()
        next(rows)
        sidecar = run()
        for batch in (range(20, 40), range(40, 60)):
            sidecar.serve(batch)
            sidecar.clock.advance(60)
            assert sidecar.step()
            assert file.with_name("j.db-wal").stat().st_size == 0
            for _ in range(7):
                next(rows)
        assert [each.id for each in rows] == ids(range(15, 20))


def test_a_copy_taken_with_its_log_is_whole(run, file, tmp_path):
    sidecar = run()
    for number in (1, 2):
        sidecar.serve([number])
        sidecar.step()
    for suffix in ("", "-wal"):
        shutil.copy(f"{file}{suffix}", tmp_path / f"odd ?#% name{suffix}")
    assert ids_in(tmp_path / "odd ?#% name") == ["r1", "r2"]


def test_a_damaged_page_costs_only_its_own_rows(file):
    spoil_page(written(file, map(record, range(100))), b'"id":"r50"')
    found, message = until_damage(file)
    lost = [number for number in range(100) if f"r{number}" not in found]
    assert 50 in lost
    assert len(lost) <= 6
    assert f"could not read {len(lost)} of the rows of requests" in message
    assert at(lost[0]) in message


def test_a_file_cut_short_gives_its_beginning(file):
    whole = written(file, map(record, range(1000))).read_bytes()
    file.write_bytes(whole[: len(whole) // 2])
    found, _ = until_damage(file)
    assert len(found) > 300
    assert found == ids(range(len(found)))


def test_fields_may_be_absent_or_unknown_but_an_unknown_word_is_reported(file):
    written(file, map(record, range(3)))
    edits = ["json_remove(body, '$.trace_id')", "json_set(body, '$.later', 1.5)"]
    for number, edit in enumerate(edits):
        sql(file, f"UPDATE requests SET body = {edit} WHERE id = 'r{number}'")
    assert read(file) == [record(number) for number in range(3)]
    sql(file, "UPDATE requests SET body = json_set(body, '$.cause', 'later') WHERE id = 'r1'")
    found, message = until_damage(file)
    assert found == ["r0", "r2"]
    assert "from a newer sidecar" in message


def test_the_writer_adds_to_a_journal_and_hashes_when_given_a_key(file):
    written(file, [record(1, tenant="a hash")])
    with Writer(file, hasher=HASHER) as writer:
        writer.record(record(2, tenant="ada"))
        writer.flush()
        assert [each.tenant for each in read(file)] == ["a hash", HASHER.digest("tenant", "ada")]
        with pytest.raises(JournalError, match="another sidecar is writing"):
            Writer(file, hasher=None)


def test_the_writer_leaves_a_damaged_file_alone(file):
    damaged = spoil_page(written(file, map(record, range(100))), b'"id":"r50"')
    for _ in range(2):
        with pytest.raises(DamagedError):
            Writer(file, hasher=None)
    assert file.read_bytes() == damaged


def test_an_error_keeps_its_text_on_its_way_from_a_worker(tmp_path):
    error = pickle.loads(pickle.dumps(DamagedError(tmp_path, "a reason")))
    assert (type(error), str(error)) == (DamagedError, f"{tmp_path}: a reason")
