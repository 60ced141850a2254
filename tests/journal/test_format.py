"""A journal of each format. Format 1 has every field and word it began with. Never remake one."""

import json
import shutil
from pathlib import Path

import msgspec
import pytest

from sidecar.admin.live.step import Step
from sidecar.incidents.observation import Observation
from sidecar.journal.layout import FORMAT_VERSION, Table
from sidecar.journal.reader import JournalReader
from tests.journal.feed import at, read, sql

DIED = {"outcome": "interrupted", "cause": "sidecar_died", "phase": None}


@pytest.fixture
def old(file):
    return shutil.copyfile(Path(__file__).with_name("format-1.db"), file)


@pytest.mark.parametrize(
    ("table", "method", "count"),
    [
        ("requests", "records", 39),
        ("tasks", "tasks", 1),
        ("events", "events", 6),
        ("environment", "environments", 1),
    ],
)
def test_every_stored_value_is_read(old, table, method, count):
    stored = [json.loads(body) for (body,) in sql(old, f"SELECT body FROM {table} ORDER BY at")]
    assert len(stored) == count
    for then, now in zip(stored, msgspec.to_builtins(read(old, method)), strict=True):
        expected = then | DIED if then.get("phase") else then
        assert {name: now[name] for name in then} == expected


def test_its_readings_are_read(old):
    assert [(s.at, s.probe, s.name, s.labels, s.value, s.peak) for s in read(old, "samples")] == [
        (at(0), "engine", "engine_waiting_requests", {"upstream": "engine"}, 2, 9),
        (at(0), "engine", "engine_preemptions_total", {"upstream": "engine"}, 7, None),
    ]


def test_a_sidecar_carries_on_in_it(old, run):
    before = read(old)
    sidecar = run()
    sidecar.serve([200])
    assert sidecar.step()
    *kept, added = read(old)
    assert (kept, added.id) == (before, "r200")


def rows_of(file):
    return {table: sql(file, f"SELECT * FROM {table} ORDER BY at, id") for table in [*Table][:4]}


def test_a_sidecar_migrates_it_whole_and_keeps_its_totals_past_retention(old, run):
    before, hours = rows_of(old), read(old, "hours")
    assert (sum(hour.requests for hour in hours), read(old, "incidents")) == (39, [])
    sidecar = run()
    assert sidecar.step()
    assert (sql(old, "PRAGMA user_version"), rows_of(old)) == ([(FORMAT_VERSION,)], before)
    sidecar.clock.advance(40 * 86400)
    assert sidecar.step()
    assert (read(old), read(old, "hours")) == ([], hours)


def test_every_format_has_a_journal_here():
    files = sorted(Path(__file__).parent.glob("format-*.db"))
    assert [file.stem for file in files] == [f"format-{n + 1}" for n in range(FORMAT_VERSION)]


def test_format_2_opens_whole(file):
    """A flood and then errors, of which retention has deleted the first part."""
    shutil.copyfile(Path(__file__).with_name("format-2.db"), file)
    with JournalReader(file) as reader:
        tables = {
            "requests": reader.records(),
            "tasks": reader.tasks(),
            "events": reader.events(),
            "environment": reader.environments(),
            "incidents": reader.incidents(),
            "observations": reader.rows(Table.OBSERVATIONS, Observation),
            "charts": reader.rows(Table.CHARTS, Step),
        }
        for table, rows in tables.items():
            stored = sql(file, f"SELECT body FROM {table} ORDER BY at, id")
            assert stored
            for (body,), row in zip(stored, rows, strict=True):
                then, now = json.loads(body), msgspec.json.decode(msgspec.json.encode(row))
                assert {name: now[name] for name in then} == then
        assert sum(hour.requests for hour in reader.hours()) == 455
