"""Commands with no file read all of a service's journals, and say when they read only some."""

import json
import shutil
from pathlib import Path

import pytest
from typer.testing import CliRunner

from sidecar.cli import app
from tests.cli.test_report_journals import journal
from tests.journal.feed import at, sql, written
from tests.planning.report.made import served

FIRST, SECOND = "journals/journal.db", "journals/journal-2.db"
PLAN = ("plan", "--service-rate", "60/min")
READERS = [("report",), ("report", "--month", "2023-11"), PLAN, ("export",), ("explain",)]


@pytest.fixture(autouse=True)
def two_journals(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("SIDECAR_STATE_DIR", str(tmp_path))
    Path("journals").mkdir()
    written(Path(FIRST), [served(n) for n in range(33) if n not in (5, 10, 15)])
    written(Path(SECOND), [served(n) for n in (5, 10, 15)])


def run(*arguments, **environment):
    return CliRunner().invoke(app, arguments, env=environment, catch_exceptions=False)


def exported(*arguments, **environment):
    lines = run("export", *arguments, **environment).stdout.splitlines()
    return [json.loads(line) for line in lines]


@pytest.mark.parametrize("command", READERS)
def test_it_names_what_it_read(command):
    result = run(*command)
    assert result.exit_code == 0, result.output
    assert f"Reading {Path(FIRST).absolute()}, {Path(SECOND).absolute()}\n" in result.stderr
    assert "was not read" not in " ".join(result.output.split())


@pytest.mark.parametrize("command", READERS)
def test_it_says_what_one_named_journal_leaves_out(command):
    result = run(*command, *["--journal"] * (command == ("explain",)), SECOND)
    assert "has 30 more requests of this period" in " ".join(result.output.split())


@pytest.mark.parametrize("command", ["report", "export"])
def test_a_sibling_with_nothing_in_the_period_is_not_mentioned(command):
    result = run(command, FIRST, "--since", at(16))
    assert result.exit_code == 0
    assert "journal-2" not in result.output


def test_export_is_in_order_and_takes_the_better_of_two_copies():
    shutil.copy(FIRST, "journals/journal-3.db")
    written(Path("journals/journal-4.db"), [served(40, outcome=None)])
    written(Path("journals/journal-5.db"), [served(40)])
    rows = exported()
    assert [row["received_at"] for row in rows] == [at(n) for n in (*range(33), 40)]
    assert rows[-1]["outcome"] == "completed"


@pytest.mark.parametrize("table", ["environment", "incidents"])
def test_other_rows_of_two_copies_come_once(table):
    shutil.copy(journal(), "copy.db")
    assert exported("j.db", "copy.db", "--table", table) == exported("j.db", "--table", table) != []


def test_damage_in_one_journal_hides_no_row_of_another():
    sql(Path(SECOND), f"UPDATE requests SET body = 'x' WHERE at = '{at(5)}'")
    result = run("export")
    assert (result.exit_code, len(result.stdout.splitlines())) == (2, 32)
    assert "journal-2.db: could not read 1" in result.stderr


def test_explain_tells_one_story_of_them_all():
    assert "33 requests" in run("explain", "--at", at(0)).stdout
    assert run("explain", served(10).id).exit_code == 0


def test_the_config_and_the_variable_say_where_to_look():
    Path("c.yaml").write_text(f"journal: {SECOND}")
    assert len(exported("--config", "c.yaml")) == 3
    assert len(exported(SIDECAR_JOURNAL=FIRST)) == 30
    assert "there is no journal at" in run("export", SIDECAR_STATE_DIR="elsewhere").stderr


def test_what_cannot_be_read_is_named_and_the_rest_is_read():
    Path("journals/journal-3.db").write_text("something else")
    Path(f"{FIRST}.damaged-1").touch()
    result = run("export")
    assert (result.exit_code, len(result.stdout.splitlines())) == (0, 33)
    assert "journal-3.db: not a journal" in result.stderr
    assert "damaged-1: it is damaged" in result.stderr
