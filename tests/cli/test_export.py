import csv
import io
import json
import subprocess
import sys
import time
import tracemalloc
from datetime import datetime
from pathlib import Path

import msgspec
import polars
import pytest
from typer.testing import CliRunner

from sidecar.cli import app
from sidecar.cli.export import Exported
from sidecar.journal.layout import StoredSeries, Window
from sidecar.record import Event, EventKind, Objective, Verdict, rfc3339
from tests.journal.feed import at, ids, ids_in, record, spoil_page, sql, task, written
from tests.journal.writer import Writer

JOURNAL = Path("j.db")
FORMATS = ["jsonl", "csv", "parquet"]
COMMAND = [sys.executable, "-m", "sidecar", "export", "j.db"]
FULL = record(
    1,
    model='模型, "large"\nv2',
    deadline_s=-0.5,
    input_tokens=7,
    prefix_hashes=["ab"],
    verdicts={Objective.WAIT: Verdict.MET},
)


@pytest.fixture(autouse=True)
def in_a_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def export(*options):
    return CliRunner().invoke(app, ["export", "j.db", *options])


def parse(name, data):
    if name == "parquet":
        return polars.read_parquet(io.BytesIO(data)).to_dicts()
    if name == "csv":
        return list(csv.DictReader(io.StringIO(data.decode(), newline="")))
    return [json.loads(line) for line in data.splitlines()]


def exported(name="jsonl", *options):
    result = export("--format", name, *options)
    assert (result.exit_code, result.stderr) == (0, "")
    return parse(name, result.stdout_bytes)


def refusal(*options):
    result = export(*options)
    assert (result.exit_code, result.stdout) == (2, "")
    return result.stderr


def test_by_default_records_are_printed_as_json_lines():
    written(JOURNAL, [FULL, record(2)])
    assert parse("jsonl", export().stdout_bytes) == msgspec.to_builtins([FULL, record(2)])


def test_csv_has_every_field_and_leaves_a_null_empty():
    written(JOURNAL, [FULL])
    [row] = exported("csv")
    assert list(row) == list(msgspec.to_builtins(FULL))
    assert (row["received_at"], row["model"], row["outcome"]) == (at(1), FULL.model, "completed")
    assert (row["deadline_s"], row["wait_s"], row["stream"]) == ("-0.5", "", "true")
    assert json.loads(row["verdicts"]) == {"wait": "met"}


def test_parquet_is_typed_and_in_order_across_its_parts(monkeypatch):
    monkeypatch.setattr("sidecar.journal.formats._PARQUET_BATCH", 2)
    written(JOURNAL, [FULL, *map(record, range(2, 30))])
    rows = exported("parquet")
    assert [row["id"] for row in rows] == ids(range(1, 30))
    assert rows[0] == msgspec.to_builtins(FULL) | {
        "received_at": datetime.fromisoformat(at(1)),
        "verdicts": dict.fromkeys(Objective) | {"wait": "met"},
    }


@pytest.mark.parametrize("name", FORMATS)
def test_every_table_exports_empty_and_full(name):
    written(JOURNAL, [])
    assert [exported(name, "--table", table) for table in Exported] == [[]] * len(Exported)
    with Writer(JOURNAL, hasher=None) as writer:
        writer.record(FULL)
        writer.task(task())
        writer.event(Event(at=at(0), kind=EventKind.OPERATOR_ACTION, detail={"action": "pause"}))
        writer.window(Window(at=at(0), probe="gpu", series=[StoredSeries(values={"power": 1.0})]))
        writer.environment(at(0), "digest", {"engine": "vllm"})
    for table, column, text in [
        ("requests", "id", "r1"),
        ("tasks", "task", "job"),
        ("events", "detail", "pause"),
        ("samples", "name", "power"),
        ("environment", "observed", "vllm"),
    ]:
        [row] = exported(name, "--table", table)
        assert text in str(row[column])


def test_text_stays_text_in_a_spreadsheet_and_exact_elsewhere():
    marked = ["=1+1", "+A1", "-A1", "@SUM(A1)", " =1", "\uff1d1", "'quoted", "#N/A", "TRUE"]
    marked += ["007", "3.10", "1e5", "1-2", "2024-05-13", "MAR1", "1 May", "50%", "3:15 pm"]
    plain = ["llama3.1:8b", "gpt-4", "7b", "mars-2", "marco-1", "a=b", "org/model"]
    cells = {text: f"'{text}" for text in marked} | {text: text for text in plain}
    cells |= {"a;=1+1": "a;'=1+1", "a\n=1": "a\n'=1", "\t=1": "'\t'=1", "\x1b[2J": "\\x1b[2J"}
    written(JOURNAL, [record(number, model=text) for number, text in enumerate(cells)])
    assert [row["model"] for row in exported("csv")] == list(cells.values())
    for name in ("jsonl", "parquet"):
        assert [row["model"] for row in exported(name)] == list(cells)


@pytest.mark.parametrize(
    ("options", "expected"),
    [
        (["--since", at(1), "--until", at(3)], [1, 2]),
        (["--since", "2023-11-14T23:13:23+01:00"], [3, 4]),
        (["--until", "2023-11-14 22:13:21"], [0]),
        (["--since", "2023-11-15"], [4]),
        (["--since", "1h"], [4]),
        (["--until", "1h"], [0, 1, 2, 3]),
        (["--since", "99999999d", "--until", "9999-12-31T23:59:59.999999Z"], range(5)),
    ],
)
def test_since_and_until(options, expected):
    written(JOURNAL, [*map(record, range(4)), record(4, received_at=rfc3339(time.time()))])
    assert [row["id"] for row in exported("jsonl", *options)] == ids(expected)


@pytest.mark.parametrize("text", ["last week", "2026", "1700000000", "", "nan", "2026-13-01"])
def test_a_time_that_is_unclear_is_refused(text):
    assert refusal("--until", text).startswith(f"error: --until: {text!r} is not a time")


def test_bad_input_is_named():
    assert refusal() == "error: j.db: No such file or directory\n"
    assert not JOURNAL.exists()
    written(JOURNAL, [FULL])
    assert "--since 1h is not before --until 2h" in refusal("--since", "1h", "--until", "2h")
    assert "cannot write no/out: No such file or directory" in refusal("--output", "no/out")
    assert "cannot write .: Is a directory" in refusal("--output", ".")
    sql(JOURNAL, "PRAGMA user_version = 9")
    assert "j.db: journal format 9 is newer" in refusal()


def test_parquet_names_the_extra_that_it_needs(monkeypatch):
    monkeypatch.setitem(sys.modules, "polars", None)
    assert "pip install 'llm-slo-sidecar[plan]'" in refusal("--output", "out.parquet")


@pytest.mark.parametrize("name", FORMATS)
def test_the_output_is_replaced_in_the_format_of_its_extension(name):
    written(JOURNAL, [FULL])
    (output := Path(f"out.{name}")).touch(0o600)
    result = export("--output", str(output))
    assert (result.exit_code, result.output) == (0, "")
    assert parse(name, output.read_bytes()) == exported(name)
    assert output.stat().st_mode & 0o777 == 0o600


@pytest.mark.parametrize("output", ["j.db", "soft", "hard", "j.db-wal", "j.db.lock", "other.db"])
def test_no_journal_is_overwritten(output):
    written(JOURNAL, [FULL])
    written(Path("other.db"), [FULL])
    Path("soft").symlink_to(JOURNAL)
    Path("hard").hardlink_to(JOURNAL)
    before = {file: file.read_bytes() for file in Path().iterdir()}
    assert f"{output} belongs to a journal" in refusal("--output", output)
    assert {file: file.read_bytes() for file in Path().iterdir()} == before


def test_standard_output_may_not_be_the_journal():
    before = written(JOURNAL, [FULL]).read_bytes()
    with JOURNAL.open("ab") as appended:
        result = subprocess.run(COMMAND, stdout=appended, stderr=subprocess.PIPE)
    assert result.stderr == b"error: standard output is the journal itself\n"
    assert JOURNAL.read_bytes() == before


def test_a_failed_export_leaves_the_earlier_one(monkeypatch):
    def fill_the_disk(kind, rows, output):
        output.write(b"half")
        raise OSError(28, "No space left on device")

    monkeypatch.setattr("sidecar.journal.formats.write_jsonl", fill_the_disk)
    written(JOURNAL, [FULL])
    Path("out").write_text("earlier")
    result = export("--output", "out")
    assert result.exit_code == 1
    assert result.stderr == "error: cannot write out: No space left on device\n"
    assert Path("out").read_text() == "earlier"
    assert {file.name for file in Path().iterdir()} == {"j.db", "j.db.lock", "out"}


@pytest.mark.parametrize("name", FORMATS)
def test_a_damaged_journal_gives_what_it_has_and_says_so(name):
    spoil_page(written(JOURNAL, map(record, range(100))), b'"id":"r50"')
    message = refusal("--format", name, "--output", "out")
    rows = parse(name, Path("out").read_bytes())
    assert f"j.db: could not read {100 - len(rows)} of the rows" in message
    assert rows[-1]["id"] == "r99"


def test_a_closed_pipe_is_quiet():
    written(JOURNAL, map(record, range(1000)))
    with subprocess.Popen(COMMAND, stdout=subprocess.PIPE, stderr=subprocess.PIPE) as process:
        assert json.loads(process.stdout.readline())["id"] == "r0"
        process.stdout.close()
        assert (process.stderr.read(), process.wait()) == (b"", 0)


def test_memory_does_not_hold_the_journal():
    written(JOURNAL, map(record, range(12_000)))
    export("--until", at(1))
    tracemalloc.start()
    try:
        export("--output", "out")
        _, peak = tracemalloc.get_traced_memory()
    finally:
        tracemalloc.stop()
    assert peak < Path("out").stat().st_size / 2
    assert len(Path("out").read_bytes().splitlines()) == len(ids_in(JOURNAL))
