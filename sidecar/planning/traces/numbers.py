"""Numbers, with either decimal mark and any thousands separator."""

import re

import polars as pl

from sidecar.planning.traces.cells import evaluate, refuse, trimmed

MARKS = (".", ",")
# Far more than any context holds, and small enough that no sum of counts overflows.
_MAX_COUNT = 10**10


def plain_integers(cells: pl.Series) -> pl.Series | None:
    """The usual case, which is quick and means the same everywhere."""
    if cells.head(100).cast(pl.Int64, strict=False).null_count() > cells.head(100).null_count():
        return None
    numbers = cells.cast(pl.Int64, strict=False)
    return numbers if numbers.null_count() == cells.null_count() else None


def parse_numbers(cells: pl.Series, mark: str) -> pl.Series:
    """Raises CellError at the first that is not a number with this decimal mark."""
    if mark == ".":
        numbers = cells.cast(pl.Float64, strict=False)
        if numbers.null_count() == cells.null_count() and numbers.is_finite().all():
            return numbers
    text = trimmed(cells)
    between = f"[{'.' if mark == ',' else ','} '\u2019_]"
    # Groups of two are India's.
    whole = rf"\d*|[1-9]\d{{0,2}}(?:{between}\d{{2,3}})*{between}\d{{3}}"
    valid = pl.first().str.contains(
        rf"^[-+]?(?:{whole})(?:{re.escape(mark)}\d*)?(?:[eE][-+]?\d+)?$"
    )
    bare = pl.first().str.replace_all(between, "").str.replace(mark, ".", literal=True)
    numbers = evaluate(text, pl.when(valid).then(bare.cast(pl.Float64, strict=False)))
    refuse(cells, text.is_not_null() & ~numbers.is_finite().fill_null(False), "is not a number")
    return numbers


def as_counts(cells: pl.Series, numbers: pl.Series) -> pl.Series:
    refuse(cells, numbers < 0, "is below zero; leave an unknown count empty")
    refuse(cells, numbers > _MAX_COUNT, "is too large for a count")
    if numbers.dtype.is_float():
        refuse(cells, numbers != numbers.floor(), "is not a whole number")
    return numbers.cast(pl.Int64)
