"""Reads a table of any syntax, and applies what is known of the public formats."""

import functools
import itertools
import os
import re
from collections.abc import Callable, Iterator
from pathlib import Path

import msgspec
import polars as pl

from sidecar.planning.traces import dates, fields, parquet_table, text, units
from sidecar.planning.traces.cells import SourceTable, shown
from sidecar.planning.traces.csv_table import CsvTable
from sidecar.planning.traces.file_trace import FileTrace, in_order
from sidecar.planning.traces.json_table import JsonTable
from sidecar.planning.traces.options import Progress, ReadOptions, TraceError
from sidecar.planning.traces.parquet_table import ParquetTable
from sidecar.planning.traces.sanitised import FORMAT_VERSION, Heading
from sidecar.planning.traces.table_columns import TableColumns
from sidecar.record import Outcome

_MOONCAKE_KEYS = ("timestamp", "input_length", "output_length")
_MOONCAKE_BLOCK_TOKENS = 512
_BURSTGPT_COLUMNS = ("Timestamp", "Request tokens", "Response tokens", "Log Type")
# A log may have these on only a few rows, none of them among the first.
_LATE_KEYS = (
    *("class", "model", "task", "team", "tenant"),
    *("deadline_s", "cached_tokens", "reasoning_tokens"),
)
_COMMENTS = rb"\s*(?:(?:#|//)[^\n]*\n\s*)*"
_JSON_START = re.compile(_COMMENTS + rb"(?:\{|\[\s*[{\]])")
_HEADING = re.compile(_COMMENTS + rb'(\{[^\n]*"sidecar_trace"[^\n]*)')


def read_table(file: Path, options: ReadOptions, progress: Progress) -> FileTrace:
    with file.open("rb") as raw:
        size = os.fstat(raw.fileno()).st_size if raw.seekable() else 0
        if size and raw.peek(4).startswith(parquet_table.MAGIC):
            parquet = ParquetTable(file)
            return _read(file, parquet, None, options, lambda: progress(parquet.share_read))
        table, heading = _text_table(file, text.pieces(file, raw), options)
        return _read(
            file,
            table,
            heading,
            options,
            lambda: progress(min(raw.tell() / size, 1) if size else 0),
        )


def _text_table(
    file: Path, pieces: Iterator[bytes], options: ReadOptions
) -> tuple[SourceTable, Heading | None]:
    first, heading = next(pieces, b""), None
    if not first or first.isspace():
        raise TraceError(f"{file}: the file is empty")
    if found := _HEADING.match(first):
        heading = _heading(file, found[1])
        first = first[: found.start(1)] + first[found.end(1) :]
    pieces = itertools.chain([first], pieces)
    if heading or _JSON_START.match(first):
        return JsonTable(file, pieces), heading
    likeness = functools.partial(fields.header_likeness, mapping=options.columns)
    return CsvTable(file, pieces, likeness), None


def _heading(file: Path, line: bytes) -> Heading:
    try:
        heading = msgspec.json.decode(line, type=Heading, strict=False)
    except msgspec.DecodeError as error:
        raise TraceError(f"{file}: the first row is damaged: {error}") from None
    if heading.sidecar_trace > FORMAT_VERSION:
        raise TraceError(f"{file}: this trace is from a newer sidecar; upgrade llm-slo-sidecar")
    return heading


def _read(
    file: Path,
    table: SourceTable,
    heading: Heading | None,
    options: ReadOptions,
    advance: Callable[[], None],
) -> FileTrace:
    if not table.names:
        raise TraceError(f"{file}: there are no requests")
    export = fields.is_export(table.names)
    ours = export or heading is not None
    found = fields.find_fields(file, table.names, options.columns, ours=ours)
    if isinstance(table, JsonTable) and not ours:
        taken = {*found, *options.columns, *itertools.chain(*found.values()), *table.names}
        found |= {key: (key,) for key in _LATE_KEYS if key not in taken}
    separator = table.separator if isinstance(table, CsvTable) else None
    read = TableColumns(file, found, options, escaped=export and separator is not None)
    for batch in table.batches(dict.fromkeys(itertools.chain(*found.values()))):
        read.add(batch)
        advance()
    if not read.rows:
        raise TraceError(f"{file}: there are no requests")
    frame = read.finish(separator)

    mooncake = fields.has_names(table.names, *_MOONCAKE_KEYS)
    burstgpt = fields.has_names(table.names, *_BURSTGPT_COLUMNS)
    name = found["time"][0]
    if read.dates:
        local = read.without_zone and options.timezone is None
        note = f"{file}: the times name no zone, and were read as UTC. --timezone sets another."
        times = units.Times(frame["time"], True, note if local else None)
    else:
        stated = options.time_unit or ("s" if burstgpt else fields.unit_in_name(name))
        hints = units.TimeUnitHints(
            unit="s" if heading else stated,
            mooncake_keys=mooncake,
            hash_ids="prefix_ids" in found,
            written_with_point=isinstance(table, JsonTable) and name in table.written_with_point,
        )
        where = f"{file}, column {shown(name)}"
        times = units.numeric_times(where, frame["time"], hints, options.timezone)
    if not times.dated and not ours and "time" not in options.columns:
        _refuse_beside_a_date(file, table, found["time"])
    frame = in_order(frame.drop("time").with_columns(at=times.microseconds))
    part = FileTrace(file=file, requests=frame, dated=times.dated, own_prefix_ids=not export)
    part.notes += filter(None, [times.note])
    if heading:
        _apply_heading(part, heading)
    elif not export:
        part.block_tokens = _MOONCAKE_BLOCK_TOKENS if part.has("prefix_ids") else None
        part.grid_s = units.grid_seconds(frame["at"], dated=part.dated, mooncake_keys=mooncake)
        part.notes += _unknown_counts(part, read.first_blank_row)
        if counts := fields.request_counts(table.names):
            part.notes.append(
                f"{file}: each row was read as one request, but the column {shown(counts)} suggests"
                " that it sums up several. If so, the rates and lengths here are wrong: use a log"
                " with a row for each request, or write a workload."
            )
    if burstgpt and part.has("output_tokens") and not part.has("outcome"):
        _mark_failures(part)
    return part


def _refuse_beside_a_date(file: Path, table: SourceTable, chosen: tuple[str, ...]) -> None:
    """There, a small number named `time` may well be a duration."""
    dated = (name for name, cell in table.example.items() if dates.is_date_and_time(cell))
    if len(both := [*chosen, *dated][:2]) > 1:
        raise TraceError(
            f"{file}: the columns {' and '.join(map(shown, both))} could each be the time;"
            " choose with --column time=NAME"
        )


def _apply_heading(part: FileTrace, heading: Heading) -> None:
    part.alone, part.assumed, part.targets = True, heading.assumed, heading.classes
    part.block_tokens, part.grid_s = heading.block_tokens, heading.grid_s
    if heading.task_deadlines:
        rows = [msgspec.structs.asdict(task) for task in heading.task_deadlines]
        part.tasks = pl.DataFrame(rows, infer_schema_length=None).with_columns(pl.col("at") * 1e6)


def _unknown_counts(part: FileTrace, first_blank_row: dict[str, int]) -> Iterator[str]:
    for field in ("input_tokens", "output_tokens"):
        if not part.has(field):
            yield f"{part.file}: no {field} were found. --column {field}=NAME names their column."
        elif blank := part.requests[field].null_count():
            yield (
                f"{part.file}: {field} is unknown in {blank:,} of the rows, first in row"
                f" {first_blank_row[field]}. They still count as arrivals."
            )


def _mark_failures(part: FileTrace) -> None:
    """BurstGPT's 0 is not a length: how much the request would have written is unknown."""
    failed = pl.col("output_tokens") == 0
    if count := part.requests.select(failed.sum()).item():
        part.notes.append(
            f"{part.file}: {count:,} of the requests have 0 response tokens, which in BurstGPT"
            " is a failure. They count as arrivals, of unknown output length."
        )
    error, completed = (
        pl.lit(outcome.value, pl.Categorical)
        for outcome in (Outcome.UPSTREAM_ERROR, Outcome.COMPLETED)
    )
    part.requests = part.requests.with_columns(
        outcome=pl.when(failed).then(error).when(~failed).then(completed),
        output_tokens=pl.when(~failed).then("output_tokens"),
    )
