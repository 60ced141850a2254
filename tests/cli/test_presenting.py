import contextlib
import io
import os
import threading
from pathlib import Path

import pytest
import typer

from sidecar.cli.presenting import check_html, present, print_document, progress
from sidecar.planning.pages import Cell, Code, Document, Figure, Note, Section, TableBlock
from tests.journal.feed import record, written


@pytest.fixture(autouse=True)
def in_a_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def test_text_cannot_drive_the_terminal_or_start_a_line(capsys):
    text = "[red]a\x1b[2J\n:x:"
    blocks = [TableBlock([text], [[Cell(text)]], text), Code(text.replace("\n", " "))]
    parts = [Figure(text, text, text)], [Note(text)], [Section(text, blocks)]
    print_document(Document(text, text, None, text, *parts))
    printed = capsys.readouterr().out
    assert printed.count(r"[red]a\x1b[2J\n:x:") == 10
    assert "\x1b" not in printed


@pytest.mark.parametrize(
    ("page", "reason"),
    [
        ("input.html", "also an input"),
        ("link.html", "also an input"),
        ("other.csv", "not a page"),
        ("j.db", "belongs to a journal"),
        ("j.db-wal", "belongs to a journal"),
        (".", "is a folder"),
        ("absent/page.html", "no folder absent"),
        ("x" * 300, "too long"),
    ],
)
def test_a_page_goes_nowhere_that_would_lose_something(page, reason, capsys):
    for name in ("input.html", "other.csv"):
        Path(name).write_text("time,tokens\n")
    Path("link.html").symlink_to("input.html")
    written(Path("j.db"), [record(1)])
    with pytest.raises(typer.Exit) as stop:
        check_html(Path(page), [Path("input.html"), None])
    assert stop.value.exit_code == 2
    assert reason in capsys.readouterr().err


def test_an_earlier_page_is_replaced():
    for answer in ("first", "second"):
        check_html(Path("page"))
        present({}, Document("Title", answer), True, Path("page"))
    assert "second" in Path("page").read_text()


def test_the_answer_survives_a_page_that_cannot_be_written(capsys):
    with pytest.raises(typer.Exit) as stop:
        present({"a": 1}, Document("Title", "Answer"), True, Path("gone/page.html"))
    printed = capsys.readouterr()
    assert (stop.value.exit_code, '"a": 1' in printed.out) == (1, True)
    assert "cannot write gone/page.html" in printed.err


def test_progress_goes_to_a_log_in_plain_lines():
    shown = threading.Event()

    class Log(io.StringIO):
        def flush(self):
            if "half" in self.getvalue():
                shown.set()

    with contextlib.redirect_stderr(Log()) as log, progress("start", 0, 0.001) as show:
        show("half\x1b")
        shown.wait()
    assert log.getvalue().endswith(" s] half\\x1b\n")


def test_on_a_terminal_a_line_that_stays_first_clears_the_progress(monkeypatch):
    monkeypatch.setattr(os, "environ", {"TERM": "xterm"})

    class Terminal(io.StringIO):
        def isatty(self):
            return True

    with contextlib.redirect_stderr(Terminal()) as terminal, progress("working") as show:
        show.say("stage done")
        show.say("next done")
    assert "working\r\x1b[2Knext done\n" in terminal.getvalue()


def test_a_table_wider_than_the_terminal_goes_on_below_with_no_word_broken(capsys):
    columns = [f"Unmeasured{n:02}" for n in range(14)]
    table = TableBlock(["Class", *columns], [["interactive", *map(str, range(14))]])
    print_document(Document("", "", sections=[Section("Times", [table])]))
    lines = [line.split() for line in capsys.readouterr().out.splitlines()]
    assert [line for line in lines if len(line) > 1] == [
        ["Class", *columns[:7]],
        ["interactive", *map(str, range(7))],
        ["Class", *columns[7:]],
        ["interactive", *map(str, range(7, 14))],
    ]
