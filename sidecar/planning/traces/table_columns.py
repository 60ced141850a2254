"""Turns a table's cells into typed columns, a batch at a time, so that little text is held."""

import functools
from pathlib import Path

import polars as pl

from sidecar.planning.traces import dates, numbers
from sidecar.planning.traces.cells import Batch, CellError, first_true, shown, trimmed
from sidecar.planning.traces.columns import REQUESTS
from sidecar.planning.traces.fields import Found
from sidecar.planning.traces.interpretations import Interpretations
from sidecar.planning.traces.options import ReadOptions, TraceError
from sidecar.planning.traces.values import parse_values, require_text

_ORDER_WORDS = {"dmy": "day first", "mdy": "month first", "ymd": "year first"}
_COUNTS = ("input_tokens", "output_tokens")
# How a spreadsheet saves a long number, such as 1.77365E+12. A Unix time needs ten digits.
_ROUNDED = r"^\s*\d[.,]\d{1,6}[eE]\+?(?:09|9|1\d)\s*$"


class TableColumns:
    def __init__(self, file: Path, fields: Found, options: ReadOptions, *, escaped: bool) -> None:
        self._file = file
        self._fields = fields
        self._options = options
        self._escaped = escaped
        self._parsed: dict[str, Interpretations] = {}
        self._others: list[pl.DataFrame] = []
        self._with_comma: set[str] = set()
        self._date_apart = False
        self._hyphens = False
        self.rows = 0
        self.dates = False
        self.without_zone = False
        # By field.
        self.first_blank_row: dict[str, int] = {}

    def add(self, batch: Batch) -> None:
        height = batch.cells.height
        if not height:
            return
        others = pl.DataFrame(height=height)
        for field, (name, *_) in self._fields.items():
            cells = batch.cells[name]
            try:
                if field == "time":
                    self._add_times(batch, cells)
                elif REQUESTS.get(field, pl.Null()).is_numeric():
                    self._add_numbers(batch, field, cells)
                elif cells.null_count() < height:
                    others = others.hstack(parse_values(field, cells, escaped=self._escaped))
            except CellError as error:
                where = f"{self._file}: row {batch.row(error.index)}, column {shown(name)}"
                raise TraceError(f"{where}: {error}") from None
        self._others.append(others)
        self.rows += height

    def finish(self, separator: str | None) -> pl.DataFrame:
        """`time` is microseconds if `dates`, else the file's own numbers."""
        chosen = {"time": self._order()} if self.dates else {}
        marked = [field for field in self._parsed if field not in chosen]
        # A column that shows its decimal mark settles it for those that do not.
        agreed = [m for m in numbers.MARKS if all(m in self._parsed[f].left for f in marked)]
        chosen |= {field: self._mark(field, agreed, separator) for field in marked}
        taken = (self._parsed[field].take(fmt).alias(field) for field, fmt in chosen.items())
        frame = pl.DataFrame([column for column in taken if column.null_count() < self.rows])
        if any(others.width for others in self._others):
            frame = frame.hstack(pl.concat(self._others, how="diagonal", rechunk=True))
        self._others.clear()
        return frame

    def _add_times(self, batch: Batch, cells: pl.Series) -> None:
        _, *date = self._fields["time"]
        if "time" not in self._parsed:
            self._begin_times(cells, has_date=bool(date))
        if self._date_apart:
            cells = batch.cells[date[0]].cast(pl.String).str.strip_chars() + " " + cells
        if self.dates:
            read = self._parsed["time"].add(batch, cells, functools.partial(self._dates, cells))
        else:
            read = self._add_numbers(batch, "time", cells)
            if not self.rows:
                _refuse_rounded(cells)
        if (index := first_true(read.is_null())) is not None:
            raise CellError(index, "there is no time")

    def _begin_times(self, cells: pl.Series, *, has_date: bool) -> None:
        if cells.dtype != pl.Datetime:
            require_text(cells)
        # The most of a few, so that a bad first row is the one that gets named.
        sample = trimmed(cells.head(25).cast(pl.String)).drop_nulls()
        plain = sample.str.contains(r"^[-+]?[\d.,'\u2019_ ]+(?:[eE][-+]?\d+)?$")
        dotted = sample.str.contains(r"\.\d\d?\.")
        numeric = sum(
            p and not d and not dates.is_compact_date(s)
            for p, d, s in zip(plain, dotted, sample, strict=True)
        )
        given = self._options.date_format
        self.dates = 2 * numeric < sample.len() or "%" in (given or "")
        self._date_apart = has_date and sample.str.contains(r"^\d\d?:\d\d").any()
        short_year = sample.str.contains(r"^\d\d[-/.]\d\d[-/.]\d\d\b").any()
        orders = dates.ORDERS if short_year else dates.ORDERS[:2]
        self._hyphens = sample.str.contains(r"^\d\d-").any()
        self._parsed["time"] = Interpretations(
            ([given] if given else orders) if self.dates else numbers.MARKS
        )

    def _dates(self, cells: pl.Series, fmt: str) -> tuple[pl.Series, bool]:
        read = dates.parse_dates(cells, fmt, self._options.timezone)
        self.without_zone |= read.without_zone
        return read.microseconds, read.by_order

    def _add_numbers(self, batch: Batch, field: str, cells: pl.Series) -> pl.Series:
        require_text(cells)
        integers = numbers.plain_integers(cells)
        if integers is None and cells.str.contains(",", literal=True).any():
            self._with_comma.add(field)

        def parse(mark: str) -> tuple[pl.Series, bool]:
            read = numbers.parse_numbers(cells, mark) if integers is None else integers
            whole = REQUESTS.get(field) == pl.Int64
            return numbers.as_counts(cells, read) if whole else read.cast(
                pl.Float64
            ), integers is None

        read = self._parsed.setdefault(field, Interpretations(numbers.MARKS)).add(
            batch, cells, parse
        )
        if field in _COUNTS and field not in self.first_blank_row and read.null_count():
            self.first_blank_row[field] = batch.row(first_true(read.is_null()) or 0)
        return read

    def _order(self) -> str:
        formats = self._parsed["time"]
        left = formats.left
        # Few put a short year first without hyphens. If they did, days would be read as years.
        if not self._hyphens and "ymd" in left[1:] and formats.span("ymd") >= formats.span(left[0]):
            left.remove("ymd")
        if ambiguous := formats.ambiguous_cell(left):
            raise TraceError(
                f"{self._file}: row {ambiguous.row}: the date in {shown(ambiguous.cell)} is"
                f" ambiguous: it could be {' or '.join(_ORDER_WORDS[order] for order in left)};"
                f" pass --date-format {' or '.join(left)}"
            )
        return left[0]

    def _mark(self, field: str, agreed: list[str], separator: str | None) -> str:
        marks = agreed or self._parsed[field].left
        ambiguous = self._parsed[field].ambiguous_cell(marks)
        # A point is a decimal point, except where semicolons hint at a decimal comma.
        if ambiguous and (field in self._with_comma or separator == ";"):
            raise TraceError(
                f"{self._file}: row {ambiguous.row}, column {shown(self._fields[field][0])}:"
                f" {shown(ambiguous.cell)} is ambiguous: its mark could part thousands or decimals;"
                " save the file with no thousands separators, and with more or fewer than three"
                " decimals"
            )
        return marks[0]


def _refuse_rounded(times: pl.Series) -> None:
    """All of them, because one exact time may happen to end in zeros."""
    first = times.head(100).drop_nulls()
    if first.len() and first.str.contains(_ROUNDED).all():
        raise CellError(
            0,
            f"{shown(first[0])} has lost its last digits, as when a spreadsheet saves a Unix time;"
            " use the original file, or format the column as a number and save it again",
        )
