"""Summarises first attempts: their mix, their sizes, their tasks and their shared prefixes."""

import msgspec
import numpy as np
import polars as pl
from numpy.typing import NDArray

from sidecar.ledger.percentiles import nearest_rank
from sidecar.planning.report.arrivals import MINUTE, arrival_times
from sidecar.planning.report.lineages import CLASS, OUTCOME, Population, tally
from sidecar.planning.traces import busiest
from sidecar.planning.traces.columns import TASK_KEY, one_of
from sidecar.record import Outcome, TokenSource

_MOST_MODELS = 50
_RAN_TO_ITS_END = OUTCOME.is_null() | one_of("outcome", Outcome.COMPLETED, Outcome.UNUSABLE)
LENGTHS = {
    # A request that was shed has only the estimate made on its arrival, and is demand all the same.
    "input_tokens": pl.coalesce("input_tokens", "input_estimate"),
    # A reply that was cut short does not show how long it would have been.
    "output_tokens": pl.when(_RAN_TO_ITS_END).then("output_tokens"),
}


class Distribution(msgspec.Struct, kw_only=True):
    count: int
    mean: float
    p50: int
    p90: int
    p95: int
    p99: int
    max: int


class ClassDemand(msgspec.Struct, kw_only=True):
    count: int
    share: float | None
    peak_per_minute: int
    input_tokens: Distribution | None
    output_tokens: Distribution | None


class DemandSummary(msgspec.Struct, kw_only=True):
    classes: dict[str, ClassDemand]
    models: dict[str, int]
    input_tokens: Distribution | None
    output_tokens: Distribution | None
    # Of the lineages, those whose lengths the engine did not report.
    estimated_length_share: float | None
    calls_per_task: Distribution | None
    # Of the input tokens: those that repeat the start of an earlier prompt, however long ago.
    shared_prefix_share: float | None
    shared_prefix_is_estimate: bool
    # Of the input tokens of requests for which the engine says: those that it had cached.
    cached_share: float | None


def demand(everyone: Population) -> DemandSummary:
    trace = everyone.trace
    total = int(trace.requests["root"].sum())
    classes = {name: _class_demand(everyone, name, total) for name in everyone.classes}
    only = next(iter(classes.values())) if len(classes) == 1 else None
    overall = {
        name: getattr(only, name) if only else distribution(lengths(everyone.lineages, name))
        for name in LENGTHS
    }
    shared = _shared_prefix_share(everyone)
    return DemandSummary(
        classes=classes,
        models=dict(list(tally(everyone.roots, "model").items())[:_MOST_MODELS]),
        **overall,
        estimated_length_share=_estimated_share(everyone),
        calls_per_task=distribution(calls_per_task(everyone)),
        shared_prefix_share=shared,
        shared_prefix_is_estimate=shared is not None and trace.block_tokens is None,
        cached_share=_cached_share(everyone),
    )


def lengths(lineages: pl.LazyFrame, name: str) -> NDArray[np.int64]:
    return lineages.select(LENGTHS[name].drop_nulls()).collect().to_series().to_numpy()


def distribution(values: NDArray[np.int64]) -> Distribution | None:
    if not len(values):
        return None
    ordered = np.sort(values)
    shares = {"p50": 0.5, "p90": 0.9, "p95": 0.95, "p99": 0.99, "max": 1}
    points = {name: int(ordered[nearest_rank(s, len(ordered)) - 1]) for name, s in shares.items()}
    return Distribution(count=len(ordered), mean=float(ordered.mean()), **points)


def calls_per_task(everyone: Population) -> NDArray[np.int64]:
    """In the order in which the tasks began."""
    trace = everyone.trace
    # A task's own record is better: a caller may use the same id again the next day.
    if trace.tasks.height:
        return everyone.tasks.select("calls").drop_nulls().collect().to_series().to_numpy()
    if not trace.has("task"):
        return np.empty(0, np.int64)
    key = pl.struct(TASK_KEY).hash()
    keys = everyone.roots.filter(pl.col("task").is_not_null()).select(key).collect().to_series()
    return keys.unique_counts().cast(pl.Int64).to_numpy()


def _class_demand(everyone: Population, name: str, total: int) -> ClassDemand:
    times = arrival_times(everyone.roots.filter(CLASS.eq(name)))
    lineages = everyone.lineages.filter(CLASS.eq(name))
    return ClassDemand(
        count=len(times),
        share=len(times) / total if total else None,
        peak_per_minute=busiest(times, MINUTE)[1],
        **{length: distribution(lengths(lineages, length)) for length in LENGTHS},
    )


def _estimated_share(everyone: Population) -> float | None:
    if not everyone.trace.has("token_source"):
        return None
    sized = everyone.lineages.filter(LENGTHS["input_tokens"].is_not_null())
    share = sized.select((~one_of("token_source", TokenSource.REPORTED)).mean()).collect().item()
    return None if share is None else float(share)


def _cached_share(everyone: Population) -> float | None:
    counts = everyone.requests.select("cached_tokens", "input_tokens").drop_nulls()
    cached, read = counts.cast(pl.Float64).sum().collect().row(0)
    return cached / read if read else None


def _shared_prefix_share(everyone: Population) -> float | None:
    trace = everyone.trace
    if not trace.has("prefix_ids"):
        return None
    roots = everyone.roots.select("prefix_ids", tokens=LENGTHS["input_tokens"]).collect()
    tokens = roots["tokens"].fill_null(0).to_numpy()
    if not roots["prefix_ids"].list.len().sum() or not tokens.any():
        return None
    blocks = _blocks_seen_before(roots["prefix_ids"])
    ends = trace.block_ends(int(blocks.max()))
    shared = np.array([0, *ends])[np.minimum(blocks, len(ends))]
    return float(np.minimum(shared, tokens).sum(dtype=float) / tokens.sum(dtype=float))


def _blocks_seen_before(prefix_ids: pl.Series) -> NDArray[np.int32]:
    """For each prompt. It goes a block at a time, dropping prompts once they stand alone."""
    sizes = prefix_ids.list.len().fill_null(0).cast(pl.Int64).to_numpy()
    ids = prefix_ids.explode(empty_as_null=False, keep_nulls=False).fill_null(0).to_numpy()
    starts = np.cumsum(sizes) - sizes
    seen, rows, depth = np.zeros(len(sizes), np.int32), np.flatnonzero(sizes), 0
    while len(rows):
        blocks = pl.Series(ids[starts[rows] + depth])
        repeats = ~blocks.is_first_distinct().to_numpy()
        depth += 1
        seen[rows[repeats]] = depth
        in_company = repeats | ~blocks.is_last_distinct().to_numpy()
        rows = rows[in_company & (sizes[rows] > depth)]
    return seen
