"""Turns a trace into a schedule: its first attempts, with the lengths that they asked for."""

import operator
from collections import defaultdict
from typing import Any

import msgspec
import polars as pl

from sidecar import words
from sidecar.config import Config, Duration, RequestClass
from sidecar.config.checks import is_class_name
from sidecar.config.schema import Targets
from sidecar.planning.replay.schedule import (
    MAX_CALLS,
    Job,
    ReplayError,
    Schedule,
    ScheduledCall,
    waits_of,
)
from sidecar.planning.traces import Trace, spread_grid
from sidecar.planning.traces.columns import TASK_KEY
from sidecar.record import NO_GENERATION, SERVED, Outcome

_MAX_TOKENS = 10_000_000
_CLASS = pl.col("class").cast(pl.String).str.to_lowercase()
_SUBMITTED = pl.col("at") - pl.col("before_s").fill_null(0)
_task_key = operator.itemgetter(*TASK_KEY)
Row = dict[str, Any]


def with_classes_of(trace: Trace, config: Config, *, replace: bool) -> Config:
    """With the goals and targets that the trace recorded. `replace` lets them beat the config's."""
    classes = dict(config.classes)
    for name, recorded in trace.targets.items():
        if is_class_name(name) and (replace or name not in classes):
            known = classes.get(name, RequestClass())
            targets = {
                objective: Duration(seconds)
                for objective, seconds in recorded.targets.items()
                if objective in Targets.__struct_fields__
            }
            completion = recorded.task_completion
            classes[name] = msgspec.structs.replace(
                known,
                goal=recorded.goal or known.goal,
                targets=Targets(**targets) if targets else known.targets,
                task_completion=Duration(completion) if completion else None,
            )
    return msgspec.structs.replace(config, classes=classes)


def schedule_of(trace: Trace, config: Config, speed: float = 1.0) -> Schedule:
    """`speed` brings jobs closer together. It leaves gaps within a task, and time limits, alone."""
    if (count := int(trace.requests["root"].sum())) > MAX_CALLS:
        raise ReplayError(
            f"the trace has {count:,} calls, and a run takes at most {MAX_CALLS:,}; "
            "choose a part with --peak, or --since and --until"
        )
    roots, notes = first_attempts(trace, config)
    roots = _with_shared_parts(roots, trace)
    due = trace.tasks.select(*TASK_KEY, "deadline_s").drop_nulls("deadline_s")
    task_deadlines = {_task_key(row): row["deadline_s"] for row in due.iter_rows(named=True)}
    groups: defaultdict[object, list[Row]] = defaultdict(list)
    for number, row in enumerate(roots.iter_rows(named=True)):
        groups[number if row["task"] is None else _task_key(row)].append(row)
    origin = roots["submitted"][0]
    tenants: dict[str, int] = {}
    jobs = [
        Job(
            at=(first["submitted"] - origin) / speed,
            calls=_calls(rows),
            task=first["task"],
            task_deadline_s=task_deadlines.get(_task_key(first)),
            tenant=tenants.setdefault(first["tenant"], len(tenants)) if first["tenant"] else None,
        )
        for rows in groups.values()
        for first in rows[:1]
    ]
    models = roots["model"].cast(pl.String).value_counts(sort=True)["model"].to_list()
    if len(models) > 1:
        notes.append(f"The trace's calls to {len(models)} models all go to one.")
    return Schedule(jobs=jobs, assumed=trace.assumed, counted_by=tuple(models), notes=tuple(notes))


def first_attempts(
    trace: Trace, config: Config, *, with_lengths: bool = True
) -> tuple[pl.DataFrame, list[str]]:
    """The calls that a replay sends and a simulation makes, in order, and the notes on them."""
    trace = spread_grid(trace)
    notes = list(trace.notes)
    roots = _with_known_classes(_sendable(_lineages(trace), notes), config, notes)
    roots = _with_lengths(roots, notes) if with_lengths else roots
    return roots.sort("submitted", maintain_order=True), notes


def _lineages(trace: Trace) -> pl.DataFrame:
    """A row for each root, with what its retries found out."""
    outcome = pl.col("outcome").cast(pl.String)
    served = outcome.is_null() | outcome.is_in(list(SERVED))
    attempts = trace.requests.select(
        *("root", "root_id", *TASK_KEY, "model", "stream", "deadline_s", "prefix_ids"),
        *("input_tokens", "input_estimate", "cached_tokens"),
        *(pl.col(name).cast(pl.String) for name in ("dialect", "cause", "token_source")),
        outcome=outcome,
        class_name=_CLASS,
        submitted=_SUBMITTED,
        ended=_SUBMITTED + pl.col("ended_s").fill_null(0),
        # What a failed attempt got says nothing of what it wanted.
        output_tokens=pl.when(served).then("output_tokens"),
        patience_s=pl.coalesce(
            "patience_s", pl.when(outcome == Outcome.ABANDONED.value).then("ended_s")
        ),
        retried=pl.lit(False),
    )
    if trace.has("root_id") and not attempts["root"].all():
        known = pl.col("root_id").is_not_null()
        attempts = attempts.with_columns(
            *(
                pl.when(known).then(pl.col(name).max().over("root_id")).otherwise(name).alias(name)
                for name in ("input_tokens", "output_tokens", "ended")
            ),
            retried=known & (pl.len().over("root_id") > 1),
        )
    return attempts.filter("root")


def _sendable(roots: pl.DataFrame, notes: list[str]) -> pl.DataFrame:
    left_out = {
        "were the caller's mistakes": pl.col("outcome") == Outcome.CLIENT_ERROR.value,
        "generate no text": pl.col("cause").is_in(list(NO_GENERATION))
        | pl.col("dialect").is_in(["openai_embeddings", "opaque"]),
    }
    for reason, condition in left_out.items():
        kept = roots.filter(~condition.fill_null(False))
        if dropped := roots.height - kept.height:
            notes.append(f"Calls that {reason} are left out: {dropped:,}.")
        roots = kept
    if roots.is_empty():
        raise ReplayError(" ".join(["the trace has no call to send.", *notes]))
    return roots


def _with_known_classes(roots: pl.DataFrame, config: Config, notes: list[str]) -> pl.DataFrame:
    if unknown := sorted(set(roots["class_name"].drop_nulls().unique()) - set(config.classes)):
        notes.append(
            f"The config has no class {words.listed(unknown)}, "
            f"so those calls are judged as {config.default_class}."
        )
    name = pl.col("class_name")
    known = pl.when(name.is_in(list(config.classes))).then(name)
    return roots.with_columns(class_name=known.otherwise(pl.lit(config.default_class)))


def _with_lengths(roots: pl.DataFrame, notes: list[str]) -> pl.DataFrame:
    inputs, outputs = pl.col("input_tokens"), pl.col("output_tokens")
    estimated = (pl.col("token_source") == "estimated").fill_null(False)
    roots = roots.with_columns(
        guessed=inputs.is_null() | outputs.is_null() | estimated,
        input_tokens=pl.coalesce(inputs, "input_estimate"),
    )
    for name in ("input_tokens", "output_tokens"):
        column, largest = pl.col(name), roots[name].max()
        if not isinstance(largest, int):
            raise ReplayError(f"the trace has no {name}; name its column with --column {name}=NAME")
        if largest > _MAX_TOKENS:
            raise ReplayError(f"the trace has a call with {largest:,} {name}, which cannot be sent")
        typical = pl.coalesce(column, column.median().over("class_name"), column.median())
        roots = roots.with_columns(typical.cast(pl.Int64).clip(1).alias(name))
    if guessed := int(roots["guessed"].sum()):
        notes.append(
            f"The lengths of {words.counted(guessed, 'call')} are assumed: they were estimated, "
            "or never known and so set to the class's median."
        )
    return roots


def _with_shared_parts(roots: pl.DataFrame, trace: Trace) -> pl.DataFrame:
    """Joins each prompt's blocks into parts, which end only where another prompt branches off.

    So a call holds a few parts however small the blocks are, and none that no other call has.
    """
    roots = roots.with_row_index("row")
    block, sharers = pl.int_range(pl.len()).over("row"), pl.col("sharers")
    blocks = (
        roots.select("row", "prefix_ids")
        .filter(pl.col("prefix_ids").list.len() > 0)
        .explode("prefix_ids")
        .with_columns(block=block)
        # A cache finds a block only after the same beginning, whatever the trace's ids stand for.
        .with_columns(parts=pl.struct("prefix_ids", "block").hash().cum_sum().over("row"))
        .with_columns(sharers=pl.len().over("parts"))
        .filter(sharers > 1, sharers.ne_missing(sharers.shift(-1).over("row")))
    )
    ends = pl.Series(trace.block_ends(blocks.select(pl.col("block").max() + 1).item() or 0))
    shared = blocks.with_columns(ends=ends.gather(blocks["block"])).group_by("row")
    return roots.drop("prefix_ids").join(
        shared.agg("parts", "ends"), on="row", how="left", maintain_order="left"
    )


def _calls(rows: list[Row]) -> tuple[ScheduledCall, ...]:
    waits = waits_of((row["submitted"], row["ended"]) for row in rows)
    return tuple(
        ScheduledCall(
            class_name=row["class_name"],
            input_tokens=row["input_tokens"],
            output_tokens=row["output_tokens"],
            stream=row["stream"] is not False,
            prefix=tuple(zip(row["parts"] or (), row["ends"] or (), strict=True)),
            deadline_s=row["deadline_s"],
            patience_s=row["patience_s"],
            retries_on_timeout=row["retried"],
            waits_for=waits_for,
            gap_s=gap_s,
        )
        for row, (waits_for, gap_s) in zip(rows, waits, strict=True)
    )
