"""A trace that can be handed on: the demand, with no id, name or date from the service."""

import io
from pathlib import Path
from typing import Annotated

import msgspec
import polars as pl

from sidecar.journal import destination
from sidecar.planning.traces.options import TraceError
from sidecar.planning.traces.trace import Trace

_KEPT = (
    *("at", "class", "task", "dialect", "stream", "deadline_s", "patience_s", "outcome"),
    *("input_tokens", "cached_tokens", "output_tokens", "reasoning_tokens", "token_source"),
    # With these, a replay can tell the gaps within a task and how long a client would wait.
    *("before_s", "ended_s", "prefix_ids"),
)
_STEP_ROWS = 100_000
FORMAT_VERSION = 1


class Heading(msgspec.Struct, kw_only=True):
    """The first line of the file."""

    sidecar_trace: int = FORMAT_VERSION
    assumed: bool = False
    block_tokens: Annotated[int, msgspec.Meta(ge=1)] | None = None
    grid_s: Annotated[float, msgspec.Meta(gt=0)] | None = None


def write_trace(trace: Trace, file: Path) -> None:
    """As JSON Lines. Of a lineage it keeps the root; tasks and prefixes are numbered afresh."""
    roots = trace.roots()
    if roots.is_empty():
        raise TraceError("the trace holds only retries")
    roots = roots.select(name for name in _KEPT if trace.has(name))
    roots = roots.with_columns((pl.col("at") - pl.col("at").first()).round(6))
    if trace.has("task"):
        # Two tenants may use one id.
        named = trace.roots().select("tenant", "task").with_row_index()
        first = pl.when(pl.col("task").is_not_null()).then(pl.min("index").over("tenant", "task"))
        roots = roots.with_columns(named.select(task=pl.format("task-{}", first.rank("dense"))))
    if trace.has("prefix_ids"):
        known = roots["prefix_ids"].explode().drop_nulls().unique(maintain_order=True)
        numbers = pl.int_range(known.len(), dtype=pl.UInt64, eager=True)
        renamed = pl.element().replace_strict(known, numbers, return_dtype=pl.UInt64)
        roots = roots.with_columns(pl.col("prefix_ids").list.eval(renamed))
    heading = Heading(assumed=trace.assumed, block_tokens=trace.block_tokens, grid_s=trace.grid_s)
    try:
        if destination.belongs_to_a_journal(file):
            raise TraceError(f"{file} belongs to a journal; choose another file")
        with destination.replacing(file) as output:
            output.write(msgspec.json.encode(heading) + b"\n")
            for part in roots.iter_slices(_STEP_ROWS):
                part.write_ndjson(lines := io.BytesIO())
                output.write(lines.getbuffer())
    except OSError as error:
        raise TraceError(f"cannot write {file}: {error.strerror or error}") from None
