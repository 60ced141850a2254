import shutil
from pathlib import Path

import msgspec
import pytest
from polars.testing import assert_frame_equal
from typer.testing import CliRunner

from sidecar.cli import app
from sidecar.config import parse_config
from sidecar.journal.layout import StoredSeries, Window
from sidecar.journal.merged import MergedReader
from sidecar.planning.replay.from_trace import schedule_of
from sidecar.planning.traces import (
    ReadOptions,
    TraceError,
    journals,
    load_trace,
    trace_from_records,
    write_trace,
)
from sidecar.record import Event, EventKind, Outcome
from tests.fake_clock import WALL_AT_START
from tests.journal.feed import at, ids, read, record, spoil_page, sql, task, written
from tests.journal.writer import Writer

EVERY_FIELD = Path(__file__).parents[2] / "journal/format-1.db"
CLASSES = {"batch": {"goal": 0.9, "targets": {"completion": 60.0}, "task_completion": None}}


def export(journal, output, *flags):
    result = CliRunner().invoke(app, ["export", str(journal), "--output", str(output), *flags])
    assert result.exit_code == 0, result.output
    return output


def whole_journal(file):
    with Writer(file, hasher=None) as writer:
        writer.environment(at(0), "digest", {"classes": CLASSES})
        prefixes = ["00000000abcd", "00000000ef01"]
        first = {"task": "secret-job", "tenant": "secret-tenant", "prefix_hashes": prefixes}
        writer.record(record(1, **first, outcome=Outcome.TIMEOUT, input_estimate=9))
        writer.record(record(2, **first, root_id="r1", verdicts={"on_time": "met"}, ended_s=2.5))
        writer.record(record(4, task="secret-job", input_tokens=5, prefix_hashes=prefixes[:1]))
        writer.task(task(task="secret-job", submitted_at=at(4), deadline_s=30.0))
        writer.event(Event(at=at(3), kind=EventKind.UPSTREAM_DOWN))
        name = "gpu_memory_used_bytes"
        series = StoredSeries(labels={"gpu": "0"}, values={name: 5, "probe_up": 1}, peaks={name: 9})
        writer.window(Window(at=at(2), probe="gpu", series=[series]))
    return file


@pytest.mark.parametrize("copies", [1, 2])
def test_all_that_a_journal_holds_counts_once(tmp_path, copies):
    file = whole_journal(tmp_path / "j.db")
    trace = load_trace([file, Path(shutil.copy(file, tmp_path / "copy.db"))][:copies])
    assert trace.requests.select("at", "root", "verdict_on_time", "prefix_ids").rows() == [
        (0, True, None, [0xABCD, 0xEF01]),
        (1, False, "met", [0xABCD, 0xEF01]),
        (3, True, None, [0xABCD]),
    ]
    assert (trace.start, trace.measured, trace.gaps) == (WALL_AT_START + 1, True, ())
    assert trace.tasks.select("at", "deadline_s").rows() == [(3, 30)]
    assert trace.readings.select("at", "gpu", "value", "peak").rows() == [(1, "0", 5, 9)]
    assert [trace.offset(event.at) for event in trace.events] == [2]
    assert msgspec.to_builtins(trace.targets) == CLASSES
    assert_frame_equal(trace.requests, trace_from_records(read(file)).requests)


@pytest.mark.parametrize("step", [1, -1])
def test_the_copy_that_knows_a_request_s_end_wins(tmp_path, step):
    early = written(tmp_path / "early.db", [record(0), record(1, outcome=None)])
    late = written(tmp_path / "late.db", [record(1), record(2)])
    assert "A sidecar died under 1" in load_trace([early]).notes[0]
    trace = load_trace([early, export(late, tmp_path / "late.csv")][::step])
    assert trace.requests["id"].to_list() == ids(range(3))
    assert set(trace.requests["outcome"]) == {"completed"}


def test_a_live_journal_has_requests_in_flight(tmp_path):
    with Writer(tmp_path / "j.db", hasher=None) as writer:
        writer.record(record(0, outcome=None))
        writer.flush()
        trace = load_trace([writer.file])
    assert trace.requests["outcome"].to_list() == [None]
    assert trace.notes == ("1 of the requests had not ended yet.",)


def test_a_gap_is_when_no_journal_was_written(tmp_path):
    file = written(tmp_path / "a.db", [record(0), record(100)])
    written(file, [record(400), record(500)])
    assert load_trace([file]).gaps == ((100, 400, str(file)),)
    other = written(tmp_path / "b.db", [record(50), record(300)])
    assert load_trace([file, other]).gaps == ((300, 400, str(other)),)


def test_a_period_of_a_journal(tmp_path):
    file = whole_journal(tmp_path / "j.db")
    for options in (ReadOptions(since=at(4)), ReadOptions(since="+3s")):
        trace = load_trace([file], options)
        assert (trace.requests["id"].to_list(), trace.events) == (["r4"], ())
        assert list(trace.targets) == ["batch"]
    with pytest.raises(TraceError, match="no request arrived between"):
        load_trace([file], ReadOptions(since=at(5)))


@pytest.mark.parametrize("body", ["{", "{}", "", '{"id": 3}'])
def test_a_damaged_row_is_left_out_aloud(tmp_path, body):
    file = written(tmp_path / "j.db", map(record, range(3)))
    sql(file, f"UPDATE requests SET body = '{body}' WHERE id = 'r1'")
    trace = load_trace([file])
    assert trace.requests["id"].to_list() == ["r0", "r2"]
    assert "could not read 1 of the rows" in trace.notes[0]


def test_a_damaged_page_costs_only_its_rows(tmp_path):
    file = written(tmp_path / "j.db", map(record, range(50)))
    spoil_page(file, b'"id":"r25"')
    trace = load_trace([file])
    assert 40 < trace.requests.height < 50
    assert f"could not read {50 - trace.requests.height} of the rows" in trace.notes[0]


@pytest.mark.parametrize("fewest", [1, 100], ids=["in workers", "in this process"])
def test_a_journal_of_many_parts_reads_as_its_records(tmp_path, monkeypatch, fewest):
    """Parts that are read quickly, and between them one that is damaged and one with no end."""
    monkeypatch.setattr(journals, "_PAGE_ROWS", 2)
    monkeypatch.setattr(journals, "_PAGES", 2)
    monkeypatch.setattr(journals, "_FEWEST_PARTS_FOR_WORKERS", fewest)
    odd = {5: {"outcome": None}, 9: {"root_id": "r8", "tenant": "t", "load_s": 0.0}}
    records = [
        record(n // 2, **{"id": f"r{n}", "root_id": f"r{n}"} | odd.get(n, {})) for n in range(30)
    ]
    file = written(tmp_path / "j.db", records)
    whole = trace_from_records(read(file)).requests
    sql(file, "UPDATE requests SET body = '{' WHERE id = 'r20'")
    requests = load_trace([file]).requests
    assert_frame_equal(requests, whole.filter(whole["id"] != "r20"))
    assert requests.filter(cause="sidecar_died")["id"].to_list() == ["r5"]
    assert requests.filter(root=False).select("root_id", "tenant", "load_s").rows() == [
        ("r8", "t", 0)
    ]


def test_the_gaps_between_many_runs(tmp_path):
    for first in (0, 100, 130, 5000):
        file = written(tmp_path / "j.db", [record(first + n) for n in range(3)])
    assert [gap[:2] for gap in load_trace([file]).gaps] == [(2, 100), (102, 130), (132, 5000)]


def test_an_empty_journal(tmp_path):
    with pytest.raises(TraceError, match="there are no requests"):
        load_trace([written(tmp_path / "j.db", [])])


@pytest.mark.parametrize("suffix", ["csv", "jsonl", "parquet"])
def test_an_export_reads_as_its_journal(tmp_path, suffix):
    file = Path(shutil.copy(EVERY_FIELD, tmp_path))
    names = ["=1+1", "'quoted", "007", "1e5", "a;@b", "bell\a", 'two\n"lines"', "true", "null"]
    written(file, (record(n, id=f"{n}e4", model=name) for n, name in enumerate(names)))
    trace = load_trace([export(file, tmp_path / f"out.{suffix}")])
    assert_frame_equal(trace.requests.sort("id"), load_trace([file]).requests.sort("id"))
    assert trace.measured


@pytest.mark.parametrize("table", ["tasks", "samples", "events", "environment"])
def test_an_export_of_another_table_is_not_taken_for_requests(tmp_path, table):
    other = export(whole_journal(tmp_path / "j.db"), tmp_path / "t.csv", "--table", table)
    with pytest.raises(TraceError, match=f"an export of {table}"):
        load_trace([other])


def test_files_without_ids(tmp_path):
    def saved(name, *times):
        (tmp_path / name).write_text("time_s,isl,osl\n" + "".join(f"{t},1,1\n" for t in times))
        return tmp_path / name

    one, copy, other = saved("a", 1, 1, 5), saved("b", 1, 1, 5), saved("c", 4)
    assert load_trace([one, copy]).requests.height == 3
    trace = load_trace([one, other])
    assert trace.requests["at"].to_list() == [0, 0, 3, 4]
    assert "counts twice" in trace.notes[0]
    with pytest.raises(TraceError, match="has dates and"):
        load_trace([one, whole_journal(tmp_path / "j.db")])


def test_a_sanitised_trace_keeps_the_demand_and_no_id(tmp_path):
    journal = whole_journal(tmp_path / "j.db")
    original, file = load_trace([journal]), tmp_path / "trace.jsonl"
    write_trace(original, file)
    for secret in ("secret", '"r1"', str(0xABCD), at(0)[:10]):
        assert secret not in file.read_text()
    trace = load_trace([file])
    same = ["at", "root", "class", "outcome", "ended_s", "input_tokens", "input_estimate"]
    assert_frame_equal(trace.requests.select(same), original.requests.select(same))
    assert trace.requests.select("root_id", "task", "prefix_ids").rows() == [
        ("root-1", "task-1", [0, 1]),
        ("root-1", "task-1", [0, 1]),
        ("root-2", "task-2", [0]),
    ]
    assert trace.tasks.select("at", "tenant", "task", "deadline_s").rows() == [
        (3, None, "task-2", 30)
    ]
    assert (trace.targets, trace.start, trace.measured) == (original.targets, None, False)
    write_trace(trace, tmp_path / "again.jsonl")
    assert (tmp_path / "again.jsonl").read_bytes() == file.read_bytes()
    with pytest.raises(TraceError, match="belongs to a journal"):
        write_trace(trace, journal)


def test_a_sanitised_trace_numbers_teams_and_keeps_their_tasks_apart(tmp_path):
    sizes = {"task": "job", "input_tokens": 5, "output_tokens": 5}
    records = [record(n, team=f"secret-{name}", **sizes) for n, name in enumerate("bab")]
    due = task(team="secret-a", submitted_at=at(1), deadline_s=30.0)
    write_trace(trace_from_records(records, [due]), file := tmp_path / "trace.jsonl")
    assert "secret" not in file.read_text()
    trace = load_trace([file])
    assert trace.requests["team"].to_list() == ["team-1", "team-2", "team-1"]
    jobs = schedule_of(trace, parse_config({})).jobs
    assert [(len(job.calls), job.task_deadline_s) for job in jobs] == [(2, None), (1, 30)]


@pytest.mark.parametrize("since", ["+2s", at(3)])
def test_a_period_keeps_the_reading_that_covers_its_start(tmp_path, since):
    trace = load_trace([whole_journal(tmp_path / "j.db")], ReadOptions(since=since))
    assert trace.readings.select("at", "peak").rows() == [(-2, 9)]


@pytest.mark.parametrize("endings", [("shutdown", "idle"), ("idle", "shutdown")])
def test_a_task_that_went_on_in_another_journal_has_its_real_end(tmp_path, endings):
    files = [tmp_path / f"{number}.db" for number in (0, 1)]
    for number, ending in enumerate(endings):
        with Writer(files[number], hasher=None) as writer:
            writer.record(record(number))
            writer.task(task(ended_by=ending))
    assert load_trace(files).tasks["ended_by"].to_list() == ["idle"]
    with MergedReader(files) as reader:
        assert [each.ended_by for each in reader.tasks()] == ["idle"]


def test_a_journal_s_models_have_one_spelling(tmp_path):
    records = (record(n, model=name) for n, name in enumerate(["LLAMA", "llama", "llama"]))
    trace = load_trace([written(tmp_path / "j.db", records)])
    assert trace.requests["model"].to_list() == ["llama"] * 3
