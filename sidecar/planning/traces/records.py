"""Converts the sidecar's records to a trace's columns."""

import io
import itertools
from collections import defaultdict
from collections.abc import Iterable, Sequence
from typing import Any

import msgspec
import numpy as np
import polars as pl
from msgspec.structs import astuple

from sidecar.planning.traces import columns
from sidecar.planning.traces.columns import REQUESTS, verdict_column
from sidecar.planning.traces.options import TraceError
from sidecar.planning.traces.trace import Trace
from sidecar.record import Event, Objective, Record, TaskRecord, Verdict

# Until a frame is in a trace, its `at` is in microseconds since the epoch.
UNPLACED_REQUESTS = {**REQUESTS, "at": pl.Int64()}
VERDICTS = pl.Struct({objective.value: pl.String for objective in Objective})
_RFC3339 = "%Y-%m-%dT%H:%M:%S%.fZ"
_Verdicts = msgspec.defstruct(
    "_Verdicts", [(each.value, Verdict | None, None) for each in Objective], frozen=True, gc=False
)
# Types and defaults that differ from the record's. A later release may add causes.
_READ_AS: dict[str, tuple[Any, Any]] = {
    "cause": (str | None, None),
    "prefix_hashes": (msgspec.Raw, msgspec.Raw(b"[]")),
    "verdicts": (_Verdicts, _Verdicts()),
}
_FIELDS = {
    field.encode_name: _READ_AS.get(field.name, (field.type, field.default))
    for field in msgspec.structs.fields(Record)
    if field.name not in columns.UNREAD_IDS
}
_Stored = msgspec.defstruct(
    "_Stored", [(n, *f) for n, f in _FIELDS.items()], kw_only=True, gc=False
)
_decoder = msgspec.json.Decoder(_Stored)
_TYPES = {**REQUESTS, "received_at": pl.String(), "prefix_hashes": pl.List(pl.String)}
# Together these take few values, so each combination is converted once, and not each row.
_FEW = [name for name in _FIELDS if _TYPES.get(name) in (pl.Categorical(), pl.Boolean())]
_FLOATS = [name for name in _FIELDS if _TYPES.get(name) == pl.Float64()]
_OTHERS = [name for name in _FIELDS if name not in (*_FEW, *_FLOATS, "verdicts")]


def trace_from_records(
    records: Iterable[Record], tasks: Iterable[TaskRecord] = (), events: Iterable[Event] = ()
) -> Trace:
    requests = request_frame([page_of(list(records))]).sort("at", maintain_order=True)
    if requests.is_empty():
        raise TraceError("there are no requests")
    origin, ended = requests["at"][0], task_frame(list(tasks)).sort("at", maintain_order=True)
    return Trace(
        requests=from_origin(requests, origin, REQUESTS),
        start=origin / 1e6,
        tasks=from_origin(ended, origin, columns.TASKS),
        events=tuple(events),
    )


def page_of(rows: Sequence[msgspec.Struct]) -> tuple[int, bytes]:
    return len(rows), msgspec.json.Encoder().encode_lines(rows)


def request_frame(pages: Iterable[tuple[int, bytes]]) -> pl.DataFrame:
    """From counts of records and their JSON Lines. Raises ValueError if a row is not a record.

    Polars' own JSON reader takes twice as long. No object outlasts its page, and no line here runs
    once for each row.
    """
    combinations = defaultdict[tuple[Any, ...], int](itertools.count().__next__)
    packed = defaultdict[str, list[Any]](list)
    for count, lines in pages:
        if len(rows := _decoder.decode_lines(lines)) != count:
            raise ValueError("a row is not one record")
        if not count:
            continue
        page = dict(zip(_FIELDS, zip(*map(astuple, rows), strict=True), strict=True))
        few = zip(*(page[name] for name in (*_FEW, "verdicts")), strict=True)
        packed["few"].append(np.fromiter(map(combinations.__getitem__, few), np.uint32, count))
        nulls, unknown = (None,) * count, np.full(count, np.nan)
        for name in _FLOATS:
            packed[name].append(
                unknown if page[name] == nulls else np.fromiter(page[name], float, count)
            )
        for name in _OTHERS:
            packed[name].append(msgspec.json.encode(page[name]).decode())
    if not packed:
        return columns.empty(UNPLACED_REQUESTS)
    distinct = msgspec.to_builtins([(*few, *astuple(last)) for *few, last in combinations])
    schema = {name: REQUESTS[name] for name in (*_FEW, *map(verdict_column, Objective))}
    frame = pl.DataFrame(distinct, schema, orient="row")[np.concatenate(packed["few"])]
    frame = frame.with_columns(
        *(pl.Series(name, np.concatenate(packed[name]), nan_to_null=True) for name in _FLOATS),
        *pl.DataFrame({name: packed[name] for name in _OTHERS}).select(
            pl.col(name).str.json_decode(pl.List(_TYPES[name])).explode() for name in _OTHERS
        ),
    ).with_columns(
        at=microseconds("received_at"),
        root=(is_root := pl.col("id") == pl.col("root_id")),
        # A root's two ids share their memory, and the retries' are copied out of the rest.
        root_id=pl.coalesce(pl.when(~is_root).then("root_id") + "", "id"),
        prefix_ids=prefix_ids(pl.col("prefix_hashes"), 16),
    )
    # A column of nulls would take as much memory as any other.
    return frame[[c.name for c in frame if c.name in REQUESTS and c.null_count() < len(c)]]


def task_frame(tasks: Sequence[TaskRecord]) -> pl.DataFrame:
    schema = {**columns.TASKS, "submitted_at": pl.String()}
    count, lines = page_of(tasks)
    frame = pl.read_ndjson(io.BytesIO(lines), schema=schema) if count else columns.empty(schema)
    placed = frame.with_columns(at=microseconds("submitted_at"))
    return columns.conform(placed, {**columns.TASKS, "at": pl.Int64()})


def prefix_ids(hashes: pl.Expr, base: int) -> pl.Expr:
    number = pl.element().str.to_integer(base=base, dtype=pl.UInt64, strict=False)
    return hashes.list.eval(number.fill_null(pl.element().hash()))


def microseconds(column: str) -> pl.Expr:
    return pl.col(column).str.to_datetime(_RFC3339, time_unit="us", cache=False).cast(pl.Int64)


def from_origin(frame: pl.DataFrame, origin: int, schema: columns.Schema) -> pl.DataFrame:
    return columns.conform(frame.with_columns(at=((pl.col("at") - origin) / 1e6).round(6)), schema)
