"""Converts the sidecar's records to a trace's columns."""

import io
from collections.abc import Iterable, Sequence

import msgspec
import polars as pl

from sidecar.planning.record_columns import FIELDS, Kinds, Packed, Pages, pack
from sidecar.planning.traces import columns
from sidecar.planning.traces.columns import REQUESTS, verdict_column
from sidecar.planning.traces.options import TraceError
from sidecar.planning.traces.trace import Trace
from sidecar.record import Event, Objective, Record, TaskRecord

# Until a frame is in a trace, its `at` is in microseconds since the epoch.
UNPLACED_REQUESTS = {**REQUESTS, "at": pl.Int64()}
VERDICTS = pl.Struct({objective.value: pl.String for objective in Objective})
_RFC3339 = "%Y-%m-%dT%H:%M:%S%.fZ"
_TYPES = {**REQUESTS, "received_at": pl.String(), "prefix_hashes": pl.List(pl.String)}
# Together these take few values, so each combination is converted once, and not each row.
_FEW = [name for name in FIELDS if _TYPES.get(name) in (pl.Categorical(), pl.Boolean())]
_FLOATS = [name for name in FIELDS if _TYPES.get(name) == pl.Float64()]
KINDS = Kinds(_FEW, _FLOATS, [name for name in FIELDS if name not in (*_FEW, *_FLOATS, "verdicts")])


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


def request_frame(pages: Pages) -> pl.DataFrame:
    """Raises ValueError if a row is not a record."""
    return unpack(pack(pages, KINDS))


def unpack(packed: Packed) -> pl.DataFrame:
    if not packed.combinations:
        return columns.empty(UNPLACED_REQUESTS)
    schema = {name: REQUESTS[name] for name in (*_FEW, *map(verdict_column, Objective))}
    few = pl.DataFrame(packed.combinations, schema, orient="row")
    frame = _filled(few)[packed.combination_of_row].with_columns(
        *(pl.Series(name, values, nan_to_null=True) for name, values in packed.floats.items()),
        *pl.DataFrame(packed.others).select(
            pl.col(name).str.json_decode(pl.List(_TYPES[name])).explode() for name in packed.others
        ),
    )
    is_root = frame["id"] == frame["root_id"]
    retries = (~is_root).arg_true()
    frame = frame.with_columns(
        at=microseconds("received_at"),
        root=is_root,
        # A root's two ids share their memory, and the retries' are copied out of the rest.
        root_id=frame["id"].clone().scatter(retries, frame["root_id"][retries].to_list()),
        prefix_ids=prefix_ids(pl.col("prefix_hashes"), 16),
    )
    return _filled(frame)


def _filled(frame: pl.DataFrame) -> pl.DataFrame:
    """A column of nulls would take as much memory as any other."""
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
