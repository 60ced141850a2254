"""The interface of a table in any format: its column names, and its cells in batches."""

from collections.abc import Callable, Collection, Iterator
from typing import NamedTuple, Protocol

import polars as pl

_SHOWN_CHARACTERS = 40
_BLANKS = ["", "-", "na", "n/a", "#n/a", "nan", "null", "none", "nil", "\\n"]


class Batch(NamedTuple):
    # By column name. A cell is text, unless the syntax has a type for it.
    cells: pl.DataFrame
    # From a position in the batch to the row's number in the file, as its editor would show it.
    row: Callable[[int], int]


class SourceTable(Protocol):
    names: list[str]
    # The text in an early row, by column.
    example: dict[str, str]

    def batches(self, names: Collection[str]) -> Iterator[Batch]: ...


class CellError(Exception):
    def __init__(self, index: int, problem: str) -> None:
        super().__init__(problem)
        self.index = index


def shown(value: object) -> str:
    """Short, because the wrong column may hold a prompt."""
    text = str(value)
    return repr(text if len(text) <= _SHOWN_CHARACTERS else text[:_SHOWN_CHARACTERS] + "…")


def trimmed(cells: pl.Series) -> pl.Series:
    """For numbers and times: without what guards them from a spreadsheet, and null where blank."""
    text = (
        pl.first()
        .str.normalize("NFKC")
        .str.replace_all(r"[\u200b\u200e\u200f]", "")
        .str.replace_all(r"\s+", " ")
        .str.strip_chars(" '\"=")
    )
    return evaluate(cells, pl.when(~text.str.to_lowercase().is_in(_BLANKS)).then(text))


def evaluate(cells: pl.Series, expression: pl.Expr) -> pl.Series:
    """Of an expression on `pl.first()`. The streaming engine shares the rows among the cores."""
    return cells.to_frame().lazy().select(expression).collect(engine="streaming").to_series()


def first_true(flags: pl.Series) -> int | None:
    found = flags.arg_true()
    return int(found[0]) if found.len() else None


def refuse(cells: pl.Series, bad: pl.Series, problem: str) -> None:
    if (index := first_true(bad)) is not None:
        raise CellError(index, f"{shown(cells[index])} {problem}")
