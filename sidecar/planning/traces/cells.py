"""A table whose cells are text, and how such cells become numbers, names and lists."""

import re
from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import Any, NamedTuple

import polars as pl

from sidecar.journal.formats import text_from_spreadsheet
from sidecar.planning.traces.columns import verdict_column
from sidecar.planning.traces.records import prefix_ids
from sidecar.record import Objective, Outcome, TokenSource, Verdict

# The column of each row's number, as the file's editor would show it.
ROW = "row number"
_SHOWN_CHARACTERS = 40
_BLANKS = ["", "-", "na", "n/a", "#n/a", "nan", "null", "none", "nil", "\\n"]
# Far more than any context holds, and small enough that no sum of counts overflows.
_MAX_COUNT = 10**12
_TRUTH = {"true": True, "1": True, "yes": True, "false": False, "0": False, "no": False}
_WORDS: dict[str, list[str]] = {
    "outcome": [word.value for word in Outcome],
    "token_source": [word.value for word in TokenSource],
    **{verdict_column(o): [word.value for word in Verdict] for o in Objective},
}


class Table(NamedTuple):
    names: list[str]
    # Gives the named columns and ROW, for the rows that hold data.
    read: Callable[[Sequence[str]], pl.DataFrame]
    # An early value of each column.
    example: Mapping[str, Any]
    # Of CSV.
    separator: str | None = None
    # Of JSON.
    first_object: Mapping[str, Any] | None = None
    notes: Sequence[str] = ()


class CellError(Exception):
    def __init__(self, field: str, index: int, problem: str) -> None:
        super().__init__(problem)
        self.field, self.index = field, index


def cell_at(names: list[str], name: str) -> pl.Expr:
    """A column, or as `outer.inner` a key of the JSON in one. By position: a name may be `*`."""
    if name in names:
        return pl.nth(names.index(name)).alias(name)
    outer, _, path = name.partition(".")
    return pl.nth(names.index(outer)).str.json_path_match(f"$.{path}").alias(name)


def shown(value: object) -> str:
    """Short, because the wrong column may hold a prompt."""
    text = str(value)
    return repr(text if len(text) <= _SHOWN_CHARACTERS else text[:_SHOWN_CHARACTERS] + "…")


def refuse(cells: pl.Series, bad: pl.Series, problem: str) -> None:
    if (found := bad.arg_true()).len():
        raise CellError(cells.name, found[0], f"{shown(cells[found[0]] or '')} {problem}")


def evaluate(cells: pl.Series, expression: pl.Expr) -> pl.Series:
    """Of an expression on `pl.first()`. The streaming engine shares the rows among the cores."""
    frame = cells.to_frame().lazy().select(expression.alias(cells.name))
    return frame.collect(engine="streaming").to_series()


def trimmed(cells: pl.Series) -> pl.Series:
    """For numbers and times: without what guards them from a spreadsheet, and null where blank."""
    text = pl.first().str.normalize("NFKC").str.replace_all(r"[\u200b\u200e\u200f]", "")
    text = text.str.replace_all(r"\s+", " ").str.strip_chars(" '\"=")
    return evaluate(cells, pl.when(~text.str.to_lowercase().is_in(_BLANKS)).then(text))


def readings(
    cells: pl.DataFrame, ways: Iterable[str], parse: Callable[[pl.Series, str], pl.Series]
) -> dict[str, pl.DataFrame]:
    """The values, in each way that fits every cell: only the whole file can say what 1.234 is."""
    left = {way: pl.DataFrame(height=cells.height) for way in ways}
    for column in cells:
        errors = []
        for way in list(left):
            try:
                # A wrong way mostly shows at once.
                parse(column.head(100), way)
                left[way] = left[way].with_columns(parse(column, way))
            except CellError as error:
                errors.append(error)
                del left[way]
        if not left:
            raise max(errors, key=lambda error: error.index)
    return left


def refuse_ambiguous(cells: pl.DataFrame, values: Iterable[pl.DataFrame], why: str) -> None:
    first, *others = values
    for other in others:
        for column in other:
            refuse(cells[column.name], column != first[column.name], f"is ambiguous: {why}")


def parse_numbers(
    cells: pl.DataFrame, counts: Iterable[str], separator: str | None
) -> pl.DataFrame:
    """With either decimal mark, and any thousands separator. `counts` are whole numbers."""
    whole = set(counts)
    read = readings(cells, ".,", lambda column, mark: _numbers(column, mark, column.name in whole))
    # A point is a decimal point, except where commas or semicolons put that in doubt.
    if separator == ";" or any(column.str.contains(",", literal=True).any() for column in cells):
        why = (
            "its mark could part thousands or decimals; save the file with no thousands"
            " separators, and with more or fewer than three decimals"
        )
        refuse_ambiguous(cells, read.values(), why)
    return next(iter(read.values()))


def _numbers(cells: pl.Series, mark: str, whole: bool) -> pl.Series:
    numbers = cells.cast(pl.Float64 if mark == "." else pl.Int64, strict=False).cast(pl.Float64)
    if numbers.null_count() > cells.null_count() or not numbers.is_finite().all():
        text = trimmed(cells)
        between = f"[{'.' if mark == ',' else ','} '\u2019_]"
        # Groups of two are India's.
        digits = rf"\d*|[1-9]\d{{0,2}}(?:{between}\d{{2,3}})*{between}\d{{3}}"
        valid = rf"^[-+]?(?:{digits})(?:{re.escape(mark)}\d*)?(?:[eE][-+]?\d+)?$"
        bare = pl.first().str.replace_all(between, "").str.replace(mark, ".", literal=True)
        number = pl.when(pl.first().str.contains(valid)).then(bare.cast(pl.Float64, strict=False))
        numbers = evaluate(text, number)
        refuse(cells, text.is_not_null() & ~numbers.is_finite().fill_null(False), "is not a number")
    if not whole:
        return numbers
    refuse(cells, numbers < 0, "is below zero; leave an unknown count empty")
    refuse(cells, numbers > _MAX_COUNT, "is too large for a count")
    refuse(cells, numbers != numbers.floor(), "is not a whole number")
    return numbers.cast(pl.Int64)


def parse_text(cells: pl.Series, kind: pl.DataType, *, escaped: bool) -> pl.Series:
    """What is no number or time. `escaped` is for CSV that `sidecar export` wrote."""
    field = cells.name
    if field in ("prefix_ids", "prefix_hashes"):
        refuse(cells, ~trimmed(cells).str.contains(r"^\[.*\]$"), "is not a JSON list")
        items = pl.first().str.extract(r"\[([^\]]*)").str.extract_all(r"[^\s\"',]+")
        ids = prefix_ids(items, 10 if field == "prefix_ids" else 16)
        return evaluate(cells, ids).alias("prefix_ids")
    if words := list(_TRUTH) if kind == pl.Boolean else _WORDS.get(field):
        text = cells if cells.is_in(words).all() else trimmed(cells).str.to_lowercase()
        refuse(cells, ~text.is_in(words), f"is not one of {', '.join(words)}")
        return (
            text.replace_strict(_TRUTH, return_dtype=kind)
            if kind == pl.Boolean
            else text.cast(kind)
        )
    if escaped:
        guarded = cells.filter(cells.str.contains(r"'|\\x")).unique()
        cells = cells.replace({text: text_from_spreadsheet(text) for text in guarded})
    name = pl.first().str.strip_chars()
    # macOS stores an accent apart from its letter, and class names are lower case in a config.
    name = name.str.normalize("NFC") if kind == pl.Categorical else name
    name = name.str.to_lowercase() if field == "class" else name
    return evaluate(cells, pl.when(name != "").then(name).cast(kind))
