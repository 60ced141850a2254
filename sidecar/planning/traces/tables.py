"""Reads a table of any syntax and format into a trace's columns."""

import itertools
import math
from pathlib import Path

import polars as pl

from sidecar.planning.traces import fields, formats, sanitised, times, totals
from sidecar.planning.traces.cells import ROW, CellError, parse_numbers, parse_text, shown
from sidecar.planning.traces.columns import REQUESTS, one_of
from sidecar.planning.traces.file_trace import FileTrace, in_order
from sidecar.planning.traces.formats import EXPORT, MOMENTS, MOONCAKE, SANITISED
from sidecar.planning.traces.options import ReadOptions, TraceError
from sidecar.planning.traces.syntax import open_table
from sidecar.record import Outcome

_KINDS = {**REQUESTS, **formats.NUMBERS, **dict.fromkeys(MOMENTS, pl.Int64())}
_COUNTS = ("input_tokens", "output_tokens")
_MOONCAKE_BLOCK_TOKENS = 512


def read_table(file: Path, options: ReadOptions) -> FileTrace:
    """Raises TraceError, whose message does not name the file."""
    try:
        reader = _Reader(file, options)
    except (pl.exceptions.PolarsError, pl.exceptions.PanicException):
        raise TraceError("the file is cut short or damaged") from None
    try:
        return reader.read()
    except CellError as error:
        row, column = reader.rows[ROW][error.index], shown(reader.found[error.field][0])
        raise TraceError(f"row {row}, column {column}: {error}") from None


class _Reader:
    """`rows` has a column for each field. They begin as text, and each step takes them further."""

    def __init__(self, file: Path, options: ReadOptions) -> None:
        table = open_table(file, lambda names: fields.header_likeness(names, options.columns))
        if not table.names:
            raise TraceError("there are no requests")
        self.options, self.example, self.separator = options, table.example, table.separator
        self.format = fields.format_of(table.names)
        self.found = fields.find_fields(table, self.format, options.columns)
        cells = table.read(list(dict.fromkeys(itertools.chain(*self.found.values()))))
        self.rows = cells.select(ROW)
        for field, names in self.found.items():
            values = (pl.lit(cells[name]).replace("", None) for name in names)
            self.rows = self.rows.with_columns(pl.coalesce(values).alias(field))
        self.part = FileTrace(file=file, requests=pl.DataFrame(), dated=False)
        self.part.own_prefix_ids = self.format is not EXPORT
        self.notes = list(table.notes)
        if self.format is SANITISED:
            sanitised.apply_heading(self.part, table.first_object or {})
            self.rows = self.rows.drop_nulls("time")

    def read(self) -> FileTrace:
        part, ours = self.part, self.format.ours
        if self.rows.is_empty():
            raise TraceError("there are no requests")
        self._parse()
        if self.format.failed is not None:
            self._keep_generations(self.format.failed)
        if not ours:
            self._note_unknown_counts()
            may_be_totals = self.options.columns.get("requests") != ""
            if may_be_totals and totals.are_totals(self.rows, self.found, self.example):
                self.rows = totals.expanded(self.rows, self.found, self.notes)
                part.assumed = True
            if "prefix_ids" in self.rows:
                part.block_tokens = self.options.block_tokens or self._block_tokens()
        kept = {
            name: pl.col(name).cast(kind) for name, kind in REQUESTS.items() if name in self.rows
        }
        part.requests = in_order(self.rows.select(at="time", **kept))
        if not ours:
            part.grid_s = times.grid_seconds(
                part.requests["at"], part.dated, self.format is MOONCAKE
            )
        part.notes = [f"{part.file}: {note}" for note in self.notes]
        return part

    def _parse(self) -> None:
        cells, zone = self.rows, self.format.zone or self.options.timezone
        # A column such as `queries` may hold the prompts.
        if "requests" in cells and not times.are_numbers(cells["requests"]):
            cells = cells.drop("requests")
        if "date" in cells and cells["time"].head(25).str.contains(r"^\s*\d\d?:\d\d").any():
            cells = cells.with_columns(time=pl.col("date").str.strip_chars() + " " + pl.col("time"))
        moments = [field for field in MOMENTS if field in cells]
        amounts = [
            f for f in cells.columns if f not in moments and _KINDS.get(f, pl.Null).is_numeric()
        ]
        whole = {field for field in amounts if _KINDS[field] == pl.Int64}
        if "requests" in cells:
            whole -= {field for field in whole if totals.is_mean(self.found[field][0])}
            if cells["time"].head(25).str.contains(times.DAY_ALONE).all():
                raise totals.not_requests(self.found["requests"][0], "they have no time of day")
        if "%" in (self.options.date_format or "") or not times.are_numbers(cells["time"]):
            read = times.parse_dates(cells[moments], self.options.date_format, zone)
            numbers = parse_numbers(cells.select(amounts), whole, self.separator)
        else:
            numbers = parse_numbers(cells[moments + amounts], whole, self.separator)
            read = times.numeric_times(cells["time"], numbers[moments], self._unit_signs(), zone)
        if not (read.dated or self.format.ours or "time" in self.options.columns):
            self._refuse_beside_a_date()
        self.part.dated = read.dated
        self.notes += filter(None, [read.note])
        escaped = self.format is EXPORT and self.separator is not None
        others = cells.drop(ROW, *amounts, *moments, "date", strict=False)
        text = (parse_text(c, _KINDS.get(c.name, pl.String()), escaped=escaped) for c in others)
        typed = {
            column.name: column for column in (cells[ROW], *numbers, *read.microseconds, *text)
        }
        self.rows = pl.DataFrame([c for c in typed.values() if c.null_count() < c.len()])

    def _unit_signs(self) -> times.UnitSigns:
        name, keys = self.found["time"][0], self.format is MOONCAKE
        return times.UnitSigns(
            unit=self.options.time_unit or self.format.time_unit or fields.unit_in_name(name),
            mooncake=keys and "prefix_ids" in self.found,
            decimal=keys and isinstance(self.example.get(name), float),
        )

    def _refuse_beside_a_date(self) -> None:
        """There, a small number named `time` may well be a duration."""
        cells = pl.Series([str(cell)[:100] for cell in self.example.values()], dtype=pl.String)
        dated = itertools.compress(self.example, times.are_dates(cells))
        for other in (*self.found.get("date", ()), *dated):
            raise fields.two_columns("time", self.found["time"][0], other)

    def _keep_generations(self, failed: pl.Expr) -> None:
        """The rows of a tool's file that asked for a generation, with how each ended."""
        absent = {*self.format.columns, *formats.ENDING_FIELDS, *_COUNTS} - set(self.rows.columns)
        rows = self.rows.with_columns(**{f: pl.lit(None, _KINDS.get(f, pl.String)) for f in absent})
        for what, unwanted in self.format.left_out.items():
            before, rows = rows.height, rows.filter(~unwanted)
            if rows.height < before:
                self.notes.append(f"{what} were left out: {before - rows.height:,} of the rows.")
        if rows.is_empty():
            raise TraceError(f"{' '.join(self.notes)} No request is left.")
        if count := rows.select(failed.sum()).item():
            self.notes.append(
                f"{count:,} of the requests failed or were cut off. They count as arrivals, of"
                " unknown output length."
            )
        named = self.options.columns
        for step in (self.format.derived, formats.how_they_ended(rows, failed)):
            rows = rows.with_columns(**{f: value for f, value in step.items() if f not in named})
        self.rows = rows

    def _note_unknown_counts(self) -> None:
        rows = self.rows
        if "outcome" in rows:
            rows = rows.filter(pl.col("outcome").is_null() | one_of("outcome", Outcome.COMPLETED))
        for field in _COUNTS:
            if field not in rows:
                self.notes.append(
                    f"no {field} were found. --column {field}=NAME names their column."
                )
            elif (blank := rows[ROW].filter(rows[field].is_null())).len():
                self.notes.append(
                    f"{field} is unknown in {blank.len():,} of the rows, first in row {blank[0]}."
                    " They still count as arrivals."
                )

    def _block_tokens(self) -> int | None:
        """A prompt has an id for each block, give or take a last one that is not full."""
        ids = pl.col("prefix_ids").list.len().replace(0, None)
        tokens = pl.col("input_tokens") if "input_tokens" in self.rows else pl.lit(None, pl.Int64)
        # A few odd rows do not decide it.
        low, high = self.rows.select(
            low=(tokens / (ids + 1)).quantile(0.99).fill_null(math.inf),
            high=(tokens / (ids - 1)).quantile(0.01).fill_null(math.inf),
        ).row(0)
        fitting = [2**n for n in range(17) if low < 2**n < high]
        fitting = fitting or [size for size in range(1, 2**16) if low < size < high]
        size, said = None, "the lengths do not show how many tokens a prefix id covers, so"
        if len(fitting) == 1:
            size, said = fitting[0], f"by the lengths, each prefix id covers {fitting[0]} tokens"
        elif high > _MOONCAKE_BLOCK_TOKENS:
            size = _MOONCAKE_BLOCK_TOKENS
            said += f" Mooncake's {size} is assumed"
        else:
            self.rows = self.rows.drop("prefix_ids")
            said += " the ids were left out"
        self.notes.append(f"{said}. --block-tokens states it.")
        return size
