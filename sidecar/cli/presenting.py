"""What the planning commands share: `--html`, progress, and printing a document."""

import contextlib
import itertools
import os
import sys
import threading
import time
from collections.abc import Callable, Iterable, Iterator
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Literal, NamedTuple

import typer

from sidecar.cli.common import FAILED, fail, inert, print_json
from sidecar.planning.pages import Block, Code, Document, Figure, Figures, Note, TableBlock, Tone

if TYPE_CHECKING:
    from rich.console import RenderableType
    from rich.text import Text

HtmlOption = Annotated[
    Path | None,
    typer.Option("--html", metavar="FILE", help="Also write one page, with charts."),
]

_STYLES: dict[Tone, str] = {None: "", "good": "green", "warn": "yellow", "bad": "red"}
_PIPED_WIDTH = 120
# Between two columns.
_GAP = 2


def check_html(page: Path | None, inputs: Iterable[Path | None] = ()) -> None:
    # `--html *.csv` takes the first trace for the page, so an existing file must be a page.
    check_output("--html", page, "a page", _is_a_page, inputs)


def check_output(
    flag: str,
    file: Path | None,
    kind: str,
    is_of_kind: Callable[[Path], bool],
    inputs: Iterable[Path | None] = (),
) -> None:
    """Refuses a path before the work, if writing it would fail or destroy something."""
    from sidecar.journal.destination import belongs_to_a_journal

    if file is None:
        return
    real = Path(os.path.realpath(file))
    try:
        if real.is_dir():
            fail(f"{flag} {file} is a folder; name a file")
        if real in (Path(os.path.realpath(given)) for given in inputs if given):
            fail(f"{flag} {file} is also an input; choose another file")
        if belongs_to_a_journal(real):
            fail(f"{flag} {file} belongs to a journal; choose another file")
        if real.is_file() and not is_of_kind(real):
            fail(f"{flag} {file} exists and is not {kind}; choose another file")
        if not real.parent.is_dir():
            fail(f"{flag} {file}: there is no folder {file.parent}")
        is_device = file.exists() and not file.is_file()
        if not os.access(file if is_device else real.parent, os.W_OK):
            fail(f"{flag} {file}: no permission to write there")
    except OSError as error:
        fail(f"{flag} {file}: {error.strerror}")


def _is_a_page(file: Path) -> bool:
    with file.open("rb") as content:
        start = content.read(256).lstrip().lower()
    return file.suffix.lower() in (".html", ".htm") or not start or start.startswith(b"<!doctype")


class WriteResult(NamedTuple):
    """The message about an output file, to print after the result."""

    message: str
    failed: bool = False


def present(
    result: object, document: Document, as_json: bool, page: Path | None, *others: WriteResult
) -> None:
    show = partial(print_json, result) if as_json else partial(print_document, document)
    write_then_show(document, page, show, *others)


def write_then_show(
    document: Document, page: Path | None, show: Callable[[], None], *others: WriteResult
) -> None:
    """Writes before it prints, so a closed pipe cannot lose a file, nor a full disk the result."""
    files = list(others)
    try:
        if page is not None:
            from sidecar.planning.pages.page import render

            files.append(write_file(page, render(document)))
    finally:
        show()
    for message, failed in files:
        print(inert(f"error: {message}" if failed else message), file=sys.stderr)
    if any(file.failed for file in files):
        raise typer.Exit(FAILED)


def write_file(path: Path, content: bytes) -> WriteResult:
    from sidecar.journal.destination import replacing

    try:
        with replacing(path) as file:
            file.write(content)
    except OSError as error:
        return WriteResult(f"cannot write {path}: {error.strerror or error}", failed=True)
    return WriteResult(f"wrote {path}")


def print_document(document: Document) -> None:
    from rich.console import Console

    console = Console(highlight=False, width=None if sys.stdout.isatty() else _PIPED_WIDTH)

    def show(blocks: list[Block]) -> None:
        before = None
        for block in blocks:
            if (shown := _renderable(block, console.width)) is not None:
                if before and (isinstance(block, TableBlock) or not isinstance(before, Note)):
                    console.print()
                # The terminal wraps prose, so that a pipe gets each sentence on one line.
                console.print(shown, soft_wrap=isinstance(block, Note | Code))
                before = block

    console.print(_text(document.headline, document.tone, "bold"), soft_wrap=True)
    if document.subject:
        console.print(_text(document.subject, style="dim"), soft_wrap=True)
    console.print()
    show([Figures(document.figures), *document.notes])
    for section in document.sections:
        shown = [block for block in section.blocks if _renderable(block, console.width) is not None]
        if shown and not section.page_only:
            console.print()
            console.print(_text(section.title, style="bold underline"))
            show(shown)


def _renderable(block: Block, width: int) -> "RenderableType | None":
    from rich.text import Text

    match block:
        case Note():
            return _text(block.text, block.tone)
        case Code():
            return Text("\n".join(map(inert, block.text.splitlines())))
        case Figures() if block.figures:
            return _figures(block.figures)
        case TableBlock() if not block.page_only:
            return _table(block, width)
    return None


def _figures(figures: Iterable[Figure]) -> "RenderableType":
    from rich.table import Column
    from rich.table import Table as Grid

    grid = Grid.grid(*(Column(overflow="fold") for _ in range(3)), padding=(0, 2))
    for figure in figures:
        value = _text(figure.value, figure.tone, "bold")
        grid.add_row(_text(figure.label), value, _text(figure.detail, style="dim"))
    return grid


def _table(table: TableBlock, width: int) -> "RenderableType":
    from rich.console import Group
    from rich.table import Table as Grid

    rows = table.cells()
    shown: list[RenderableType] = [_text(table.title)] if table.title else []
    for number, columns in enumerate(_column_groups(table, width)):
        grid = Grid(box=None, pad_edge=False, header_style="dim")
        for at in columns:
            side: Literal["left", "right"] = "left" if at in table.text_columns else "right"
            grid.add_column(_text(table.columns[at]), justify=side, overflow="fold")
        for row in rows:
            grid.add_row(*(_text(row[at].text, row[at].tone) for at in columns if at < len(row)))
        shown += ["", grid] if number else [grid]
    return Group(*shown)


def _column_groups(table: TableBlock, width: int) -> list[list[int]]:
    """Splits a wide table into groups of columns that fit, each repeating the rows' names."""
    from rich.cells import cell_len

    every, rows = range(len(table.columns)), table.cells()
    widths = [
        max(map(cell_len, [table.columns[at], *(row[at].text for row in rows if at < len(row))]))
        for at in every
    ]
    names = list(itertools.takewhile(table.text_columns.__contains__, every))
    # Prose, and names that would leave little room, are better wrapped.
    has_prose = any(widths[at] > width / 2 for at in every)
    if has_prose or sum(widths[at] + _GAP for at in names) > width * 2 / 3:
        return [list(every)]
    groups = [names.copy()]
    for at in every[len(names) :]:
        if sum(widths[each] + _GAP for each in groups[-1]) + widths[at] > width:
            groups.append(names.copy())
        groups[-1].append(at)
    return [group for group in groups if group != names] or groups


def _text(text: str, tone: Tone = None, style: str = "") -> "Text":
    from rich.text import Text

    return Text(inert(text), style=f"{style} {_STYLES[tone]}".strip())


class ProgressLine:
    """The current progress message. Setting it is only an assignment: a thread prints it."""

    def __init__(self, message: str) -> None:
        self._message, self._began = message, time.monotonic()

    def __call__(self, message: str) -> None:
        self._message = message

    def __str__(self) -> str:
        return f"[{time.monotonic() - self._began:.0f} s] {self._message}"

    def say(self, line: str) -> None:
        """A line that stays, such as the result of a stage."""
        with contextlib.suppress(OSError, ValueError):
            print(inert(line), file=sys.stderr, flush=True)


@contextlib.contextmanager
def progress(
    message: str, quiet_for: float = 2.0, log_every: float = 5.0
) -> Iterator[ProgressLine]:
    """Shown on standard error: one changing line on a terminal, or a line now and then in a log."""
    from rich.console import Console
    from rich.live import Live

    state, console = ProgressLine(message), Console(file=sys.stderr, soft_wrap=True)
    if sys.stderr.isatty() and console.is_interactive:
        # It keeps whatever else goes to standard error, such as an error, above the line.
        with Live(
            console=console,
            get_renderable=lambda: _text(str(state)[: console.width - 1]),
            transient=True,
            redirect_stdout=False,
        ):
            yield state
        return
    done = threading.Event()

    def log() -> None:
        pause = quiet_for
        while not done.wait(pause):
            state.say(str(state))
            pause = log_every

    thread = threading.Thread(target=log, name="progress", daemon=True)
    thread.start()
    try:
        yield state
    finally:
        done.set()
        thread.join()
