"""Reads a table of any syntax and format into a trace's columns."""

import itertools
import math
from collections.abc import Iterator
from pathlib import Path

import polars as pl

from sidecar.planning.traces import fields, formats, sanitised, times, totals
from sidecar.planning.traces.cells import (
    ROW,
    CellError,
    Table,
    parse_numbers,
    parse_text,
    refuse,
    shown,
)
from sidecar.planning.traces.columns import REQUESTS, one_of
from sidecar.planning.traces.file_trace import FileTrace, in_order
from sidecar.planning.traces.formats import EXPORT, MOMENTS, MOONCAKE, SANITISED, Format
from sidecar.planning.traces.options import ReadOptions, TraceError
from sidecar.planning.traces.syntax import open_table
from sidecar.record import Outcome

_KINDS = {**REQUESTS, **formats.NUMBERS, **dict.fromkeys(MOMENTS, pl.Int64())}
_COUNTS = ("input_tokens", "output_tokens")
_MOONCAKE_BLOCK_TOKENS = 512


def read_table(file: Path, options: ReadOptions) -> FileTrace:
    try:
        table = open_table(file, lambda names: fields.header_likeness(names, options.columns))
        if not table.names:
            raise TraceError(f"{file}: there are no requests")
        known = fields.format_of(file, table.names)
        found = fields.find_fields(file, table, known, options.columns)
        cells = table.read(list(dict.fromkeys(itertools.chain(*found.values()))))
    except (pl.exceptions.PolarsError, pl.exceptions.PanicException):
        raise TraceError(f"{file}: the file is cut short or damaged") from None
    # The file's bytes are freed.
    table = table._replace(read=lambda _: pl.DataFrame())
    cells = pl.DataFrame(
        [cells[ROW], *(_first_value(cells, names).alias(f) for f, names in found.items())]
    )
    part = FileTrace(file=file, requests=cells, dated=False, own_prefix_ids=known is not EXPORT)
    part.notes += table.notes
    if known is SANITISED:
        sanitised.apply_heading(part, table.first_object or {})
        cells = cells.drop_nulls("time")
    if cells.is_empty():
        raise TraceError(f"{file}: there are no requests")
    try:
        rows = _typed(part, cells, table, known, found, options)
    except CellError as error:
        where = f"row {cells[ROW][error.index]}, column {shown(found[error.field][0])}"
        raise TraceError(f"{file}: {where}: {error}") from None
    if known.failed is not None:
        rows = _generations(part, rows, known, known.failed, options)
    if not known.ours:
        part.notes += _unknown_counts(file, rows)
    if "requests" in rows.columns and (rows["requests"] != 1).any():
        rows, note = totals.expanded(file, rows, found)
        part.assumed = True
        part.notes.append(note)
    kept = {c.name: c.cast(REQUESTS[c.name]) for c in rows if c.name in REQUESTS}
    part.requests = in_order(pl.DataFrame({"at": rows["time"], **kept}))
    if not known.ours:
        part.grid_s = times.grid_seconds(
            part.requests["at"], dated=part.dated, mooncake=known is MOONCAKE
        )
        if part.has("prefix_ids"):
            _size_blocks(part, options.block_tokens)
    return part


def _first_value(cells: pl.DataFrame, names: list[str]) -> pl.Series:
    values = pl.DataFrame({str(number): cells[name] for number, name in enumerate(names)})
    return values.select(pl.coalesce(pl.all().replace("", None))).to_series()


def _typed(
    part: FileTrace,
    cells: pl.DataFrame,
    table: Table,
    known: Format,
    found: dict[str, list[str]],
    options: ReadOptions,
) -> pl.DataFrame:
    """With `time` and any other moment in microseconds."""
    file, name, zone = part.file, found["time"][0], known.zone or options.timezone
    if "date" in cells.columns and cells["time"].head(25).str.contains(r"^\s*\d\d?:\d\d").any():
        cells = cells.with_columns(time=pl.col("date").str.strip_chars() + " " + pl.col("time"))
    moments = [field for field in MOMENTS if field in cells.columns]
    dates = "%" in (options.date_format or "") or not times.are_numbers(cells["time"])
    numeric = [
        f
        for f in cells.columns
        if _KINDS.get(f, pl.Null()).is_numeric() and not (dates and f in moments)
    ]
    # A mean of totals may have decimals.
    whole = (
        f
        for f in numeric
        if _KINDS[f] == pl.Int64 and f not in moments and not totals.is_mean(found[f][0])
    )
    rows = parse_numbers(cells.select(numeric), whole, table.separator)
    if dates:
        if (
            "requests" in rows.columns
            and (rows["requests"] > 1).any()
            and not options.date_format
            and not times.are_dates(cells["time"].head(25)).any()
        ):
            raise totals.not_requests(file, found["requests"][0], "they have no time of day")
        read = times.parse_dates(cells.select(moments), options.date_format, zone)
        refuse(cells["time"], read.microseconds["time"].is_null(), "is no time")
    else:
        refuse(cells["time"], rows["time"].is_null(), "is no time")
        unit = options.time_unit or known.time_unit or fields.unit_in_name(name)
        mooncake, point = (
            known is MOONCAKE and "prefix_ids" in found,
            isinstance(table.example.get(name), float),
        )
        read = times.numeric_times(
            cells["time"],
            rows.select(moments),
            unit,
            zone,
            mooncake=mooncake,
            point=point and known is MOONCAKE,
        )
    if not (read.dated or known.ours or "time" in options.columns):
        # Beside a date, a small number named `time` may well be a duration.
        examples = times.are_dates(
            pl.Series([str(cell)[:100] for cell in table.example.values()], dtype=pl.String)
        )
        for other in [*found.get("date", ()), *itertools.compress(table.example, examples)]:
            raise TraceError(
                f"{file}: the columns {shown(name)} and {shown(other)} could each be the time;"
                " choose with --column time=NAME"
            )
    part.dated = read.dated
    part.notes += [f"{file}: {read.note}"] if read.note else []
    escaped = known is EXPORT and table.separator is not None
    text = (
        parse_text(column, _KINDS.get(column.name, pl.String()), escaped=escaped)
        for column in cells.drop(ROW, *numeric, *moments, "date", strict=False)
    )
    typed = {column.name: column for column in (cells[ROW], *rows, *read.microseconds, *text)}
    return pl.DataFrame([c for c in typed.values() if c.null_count() < c.len()])


def _generations(
    part: FileTrace, rows: pl.DataFrame, known: Format, failed: pl.Expr, options: ReadOptions
) -> pl.DataFrame:
    """The rows of a tool's file that asked for a generation, with how each ended."""
    used = {*known.columns, *MOMENTS, *_COUNTS, "first_token_ms", "ended_ms", "code"} - set(
        rows.columns
    )
    rows = rows.with_columns(pl.lit(None, _KINDS.get(f, pl.String())).alias(f) for f in used)
    for what, unwanted in known.left_out.items():
        before, rows = rows.height, rows.filter(~unwanted)
        if rows.height < before:
            part.notes.append(
                f"{part.file}: {what} were left out: {before - rows.height:,} of the rows."
            )
    if rows.is_empty():
        raise TraceError(f"{' '.join(part.notes)} No request is left.")
    if count := rows.select(failed.sum()).item():
        part.notes.append(
            f"{part.file}: {count:,} of the requests failed or were cut off. They count as"
            " arrivals, of unknown output length."
        )
    for step in (known.derived, formats.how_they_ended(rows, failed)):
        # What the user has named stays as it is.
        rows = rows.with_columns(**{f: v for f, v in step.items() if f not in options.columns})
    return rows


def _unknown_counts(file: Path, rows: pl.DataFrame) -> Iterator[str]:
    if "outcome" in rows.columns:
        rows = rows.filter(pl.col("outcome").is_null() | one_of("outcome", Outcome.COMPLETED))
    for field in _COUNTS:
        if field not in rows.columns:
            yield f"{file}: no {field} were found. --column {field}=NAME names their column."
        elif (blank := rows[ROW].filter(rows[field].is_null())).len():
            yield (
                f"{file}: {field} is unknown in {blank.len():,} of the rows, first in row"
                f" {blank[0]}. They still count as arrivals."
            )


def _size_blocks(part: FileTrace, given: int | None) -> None:
    """A prompt has an id for each block, give or take a last one that is not full."""
    part.block_tokens = given
    if given:
        return
    ids = pl.when(pl.col("prefix_ids").list.len() > 0).then(pl.col("prefix_ids").list.len())
    tokens = pl.col("input_tokens") if part.has("input_tokens") else pl.lit(None, pl.Int64)
    # A few odd rows do not decide it.
    low, high = part.requests.select(
        low=(tokens / (ids + 1)).quantile(0.99).fill_null(math.inf),
        high=(tokens / (ids - 1)).quantile(0.01).fill_null(math.inf),
    ).row(0)
    sizes = [2**n for n in range(17) if low < 2**n < high]
    if not sizes and low < high < low + 3:
        sizes = [size for size in (round((low + high) / 2),) if low < size < high]
    unknown = "the lengths do not show how many tokens a prefix id covers, so"
    if len(sizes) == 1:
        part.block_tokens, said = (
            sizes[0],
            f"by the lengths, each prefix id covers {sizes[0]} tokens.",
        )
    elif high > _MOONCAKE_BLOCK_TOKENS:
        part.block_tokens = _MOONCAKE_BLOCK_TOKENS
        said = f"{unknown} Mooncake's {_MOONCAKE_BLOCK_TOKENS} is assumed."
    else:
        part.requests = part.requests.drop("prefix_ids")
        said = f"{unknown} the ids were left out."
    part.notes.append(f"{part.file}: {said} --block-tokens states it.")
