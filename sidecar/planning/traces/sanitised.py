"""Writes and reads a trace that is safe to share: enough to replay, with no real id or date."""

import io
from collections.abc import Mapping
from pathlib import Path
from typing import Annotated, Any

import msgspec
import polars as pl

from sidecar.journal import destination
from sidecar.planning.traces.columns import TASK_KEY
from sidecar.planning.traces.file_trace import FileTrace
from sidecar.planning.traces.options import TraceError
from sidecar.planning.traces.trace import ClassTargets, Trace

FORMAT_VERSION = 1
_KEPT = (
    *("at", "root", "root_id", "class", "team", "tenant", "task", "model", "dialect", "stream"),
    *("deadline_s", "patience_s", "input_tokens", "input_estimate", "cached_tokens"),
    *("output_tokens", "reasoning_tokens", "token_source", "prefix_ids"),
    # These show the gaps within a task, how long a client would wait, and which lengths are whole.
    *("before_s", "ended_s", "outcome", "cause"),
)
_STEP_ROWS = 100_000


class TaskDeadline(msgspec.Struct, kw_only=True, omit_defaults=True):
    at: float
    team: str | None = None
    tenant: str | None = None
    task: str
    deadline_s: float


class Heading(msgspec.Struct, kw_only=True, omit_defaults=True):
    """The first line of the file."""

    sidecar_trace: int
    assumed: bool = False
    block_tokens: Annotated[int, msgspec.Meta(ge=1)] | None = None
    grid_s: Annotated[float, msgspec.Meta(gt=0)] | None = None
    classes: dict[str, ClassTargets] = {}
    task_deadlines: list[TaskDeadline] = []


def write_trace(trace: Trace, file: Path) -> None:
    """As JSON Lines. Reading it and writing it again gives the same bytes."""
    requests = _renumbered(trace)
    heading = Heading(
        sidecar_trace=FORMAT_VERSION,
        assumed=trace.assumed,
        block_tokens=trace.block_tokens,
        grid_s=trace.grid_s,
        classes=trace.targets,
        task_deadlines=_task_deadlines(trace, requests),
    )
    try:
        if destination.belongs_to_a_journal(file):
            raise TraceError(f"{file} belongs to a journal; choose another file")
        with destination.replacing(file) as output:
            output.write(msgspec.json.encode(heading) + b"\n")
            for part in requests.iter_slices(_STEP_ROWS):
                part.write_ndjson(lines := io.BytesIO())
                output.write(lines.getbuffer())
    except OSError as error:
        raise TraceError(f"cannot write {file}: {error.strerror or error}") from None


def apply_heading(part: FileTrace, first_line: Mapping[str, Any]) -> None:
    try:
        heading = msgspec.convert(first_line, Heading, strict=False)
    except msgspec.ValidationError as error:
        raise TraceError(f"the first row is damaged: {error}") from None
    if heading.sidecar_trace > FORMAT_VERSION:
        raise TraceError("it is from a newer sidecar; upgrade llm-slo-sidecar")
    part.alone, part.assumed, part.targets = True, heading.assumed, heading.classes
    part.block_tokens, part.grid_s = heading.block_tokens, heading.grid_s
    if heading.task_deadlines:
        rows = [msgspec.structs.asdict(task) for task in heading.task_deadlines]
        part.tasks = pl.DataFrame(rows, infer_schema_length=None).with_columns(pl.col("at") * 1e6)


def _renumbered(trace: Trace) -> pl.DataFrame:
    """Lineages, teams, tenants, tasks and prefixes are numbered in order of appearance."""
    unneeded = ("root", "root_id") if trace.requests["root"].all() else ()
    kept = [name for name in _KEPT if trace.has(name) and name not in unneeded]
    keys = {"root_id": ["root_id"], "team": ["team"], "tenant": ["tenant"], "task": TASK_KEY}
    numbered = (
        pl.format(
            f"{name.removesuffix('_id')}-{{}}",
            pl.when(pl.col(name).is_not_null()).then(pl.min("index").over(key)).rank("dense"),
        ).alias(name)
        for name, key in keys.items()
        if name in kept
    )
    requests = trace.requests.with_row_index().with_columns(*numbered, pl.col("at").round(6))
    if "prefix_ids" in kept:
        known = requests["prefix_ids"].explode().drop_nulls().unique(maintain_order=True)
        if known.len():
            numbers = pl.int_range(known.len(), dtype=pl.UInt64, eager=True)
            renamed = pl.element().replace_strict(known, numbers, return_dtype=pl.UInt64)
            requests = requests.with_columns(pl.col("prefix_ids").list.eval(renamed))
    return requests.select(kept)


def _task_deadlines(trace: Trace, renumbered: pl.DataFrame) -> list[TaskDeadline]:
    due = trace.tasks.select(*TASK_KEY, "deadline_s").drop_nulls("deadline_s")
    if due.is_empty() or not trace.has("task"):
        return []
    names = renumbered.select(n for n in ("at", *TASK_KEY) if n in renumbered.columns)
    calls = trace.requests.select(TASK_KEY).with_columns(new=names.to_struct())
    tasks = calls.unique(TASK_KEY, keep="first", maintain_order=True).join(
        due.unique(TASK_KEY, keep="last"),
        on=TASK_KEY,
        nulls_equal=True,
        maintain_order="left",
    )
    return [TaskDeadline(**new, deadline_s=s) for new, s in tasks["new", "deadline_s"].rows()]
