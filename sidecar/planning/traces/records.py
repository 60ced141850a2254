"""Converts the sidecar's records to a trace's columns."""

import dataclasses
import io
from collections.abc import Iterable

import msgspec
import polars as pl

from sidecar.planning.traces import columns
from sidecar.planning.traces.columns import verdict_column
from sidecar.planning.traces.options import TraceError
from sidecar.planning.traces.trace import Trace
from sidecar.record import Event, Objective, Record, TaskRecord

_RFC3339 = "%Y-%m-%dT%H:%M:%S%.fZ"


def _as_json(kind: type[msgspec.Struct]) -> dict[str, pl.DataType]:
    fields = columns.scalar_fields(kind).items()
    return {name: pl.String() if found == pl.Categorical else found for name, found in fields}


VERDICTS = pl.Struct({objective.value: pl.String for objective in Objective})
_RECORD = {name: kind for name, kind in _as_json(Record).items() if name not in columns.UNREAD_IDS}
_RECORD |= {
    "prefix_hashes": pl.List(pl.String),
    "verdicts": VERDICTS,
}
_TASK = _as_json(TaskRecord)


def trace_from_records(
    records: Iterable[Record], tasks: Iterable[TaskRecord] = (), events: Iterable[Event] = ()
) -> Trace:
    encode = msgspec.json.Encoder().encode_lines
    requests = request_frame(encode(list(records))).sort("at", maintain_order=True)
    if requests.is_empty():
        raise TraceError("there are no requests")
    origin = requests["at"][0]
    trace = Trace(requests=from_origin(requests, origin, columns.REQUESTS), start=origin / 1e6)
    ended = task_frame(encode(list(tasks))).sort("at", maintain_order=True)
    return dataclasses.replace(
        trace, tasks=from_origin(ended, origin, columns.TASKS), events=tuple(events)
    )


def request_frame(lines: bytes) -> pl.DataFrame:
    """With `at` in microseconds since the epoch, as in every frame that is not yet in a trace."""
    frame = _read(lines, _RECORD).with_columns(
        *(pl.col("verdicts").struct.field(o).alias(verdict_column(o)) for o in Objective),
        at=microseconds("received_at"),
        root=pl.col("id") == pl.col("root_id"),
        prefix_ids=prefix_ids(pl.col("prefix_hashes"), 16),
    )
    return columns.conform(frame, {**columns.REQUESTS, "at": pl.Int64()})


def task_frame(lines: bytes) -> pl.DataFrame:
    frame = _read(lines, _TASK).with_columns(at=microseconds("submitted_at"))
    return columns.conform(frame, {**columns.TASKS, "at": pl.Int64()})


def prefix_ids(hashes: pl.Expr, base: int) -> pl.Expr:
    number = pl.element().str.to_integer(base=base, dtype=pl.UInt64, strict=False)
    return hashes.list.eval(number.fill_null(pl.element().hash()))


def microseconds(column: str) -> pl.Expr:
    return pl.col(column).str.to_datetime(_RFC3339, time_unit="us", cache=False).cast(pl.Int64)


def from_origin(frame: pl.DataFrame, origin: int, schema: columns.Schema) -> pl.DataFrame:
    return columns.conform(frame.with_columns(at=((pl.col("at") - origin) / 1e6).round(6)), schema)


def _read(lines: bytes, schema: columns.Schema) -> pl.DataFrame:
    if not lines:
        return columns.empty(schema)
    return pl.read_ndjson(io.BytesIO(lines), schema=schema)
