"""The columns of a trace's frames. They follow the record's type, new fields included."""

from collections.abc import Mapping

import polars as pl
from msgspec import Struct, inspect

from sidecar.planning.record_columns import UNREAD_IDS
from sidecar.record import Objective, Record, TaskRecord

Schema = Mapping[str, pl.DataType]
IS_ROOT = pl.col("root")
# An `unmatched` retry is a root too, because no earlier attempt was found.
IS_RETRY = ~IS_ROOT | pl.col("link").is_not_null()
SUBMITTED_AT = pl.col("at") - pl.col("before_s").fill_null(0)
ENDED_AT = SUBMITTED_AT + pl.col("ended_s")
# Two teams, or two tenants, may use one task id.
TASK_KEY = ("team", "tenant", "task")
# An inferred task that stopped at a tool call, which many callers take as their result.
UNANSWERED = (
    pl.col("inferred").fill_null(False) & pl.col("final_s").is_null() & pl.col("verdict").is_null()
)
# A column of ids that was taken for the team must not fill pages, nor cost a pass for each one.
MOST_TEAMS = 100

# Text that has few values takes a quarter of the memory as a category.
_FEW_VALUES = {
    *("class", "team", "model", "served_model", "route", "dialect", "upstream"),
    *("currency", "finish_reason", "ended_by"),
}


def verdict_column(objective: str) -> str:
    return f"verdict_{objective}"


def one_of(column: str, *words: str) -> pl.Expr:
    return pl.any_horizontal(pl.col(column).eq_missing(str(word)) for word in words)


def _scalar_type(name: str, kind: inspect.Type) -> pl.DataType | None:
    match kind:
        case inspect.UnionType(types=(only, inspect.NoneType()) | (inspect.NoneType(), only)):
            return _scalar_type(name, only)
        case inspect.BoolType():
            return pl.Boolean()
        case inspect.IntType():
            return pl.Int64()
        case inspect.FloatType():
            return pl.Float64()
        case inspect.EnumType():
            return pl.Categorical()
        case inspect.StrType():
            return pl.Categorical() if name in _FEW_VALUES else pl.String()
    return None


def _timed(kind: type[Struct], *left_out: str) -> dict[str, pl.DataType]:
    struct = inspect.type_info(kind)
    assert isinstance(struct, inspect.StructType)
    types = {f.encode_name: _scalar_type(f.encode_name, f.type) for f in struct.fields}
    kept = {name: found for name, found in types.items() if found and name not in left_out}
    return {"at": pl.Float64(), **kept}


REQUESTS: Schema = {
    **_timed(Record, "received_at", *UNREAD_IDS),
    "root": pl.Boolean(),
    # How long the client would wait for usable output, where the source states it.
    "patience_s": pl.Float64(),
    **{verdict_column(objective): pl.Categorical() for objective in Objective},
    "prefix_ids": pl.List(pl.UInt64),
    # The place among the trace's sources of the file that speaks for its sidecar.
    "file_number": pl.UInt16(),
}
TASKS: Schema = _timed(TaskRecord, "submitted_at")
READINGS: Schema = {
    "at": pl.Float64(),
    "probe": pl.Categorical(),
    "name": pl.Categorical(),
    "upstream": pl.Categorical(),
    "gpu": pl.Categorical(),
    "labels": pl.Categorical(),
    "value": pl.Float64(),
    "peak": pl.Float64(),
}


def conform(frame: pl.DataFrame, schema: Schema) -> pl.DataFrame:
    """With just these columns. Polars keeps a constant column as one value, so a lack is free."""
    present = [name for name in schema if name in frame.columns]
    lacking = (
        pl.lit({"root": True, "file_number": 0}.get(name), kind).alias(name)
        for name, kind in schema.items()
        if name not in present
    )
    typed = frame.select(pl.col(name).cast(schema[name]) for name in present)
    return typed.with_columns(lacking).select(list(schema))


def empty(schema: Schema) -> pl.DataFrame:
    return pl.DataFrame(schema=schema)
