"""Summarises first attempts: their rates, mix, sizes, tasks and shared prefixes."""

import msgspec
import numpy as np
import polars as pl
from numpy.typing import NDArray

from sidecar.ledger.percentiles import nearest_rank
from sidecar.planning.report.lineages import OUTCOME, Population, tally
from sidecar.planning.report.service import rate
from sidecar.planning.traces import Trace, busiest
from sidecar.planning.traces.columns import TASK_KEY, one_of
from sidecar.record import Outcome, TokenSource

MINUTE = 60
_WINDOWS = (1, 10, MINUTE, 600, 3600, 86400)
_MOST_MODELS = 50
_RAN_TO_ITS_END = OUTCOME.is_null() | one_of("outcome", Outcome.COMPLETED, Outcome.UNUSABLE)
LENGTHS = {
    # A request that was shed has only the estimate made on its arrival, and is demand all the same.
    "input_tokens": pl.coalesce("input_tokens", "input_estimate"),
    # A reply that was cut short does not show how long it would have been.
    "output_tokens": pl.when(_RAN_TO_ITS_END).then("output_tokens"),
}


class Peak(msgspec.Struct, kw_only=True):
    """The most in any sliding window of this length, which began `at_s` into the trace."""

    window_s: float
    count: int
    per_minute: float
    at_s: float


class Burstiness(msgspec.Struct, kw_only=True):
    # The busiest minute over the mean minute.
    peak_to_mean: float | None
    # The gaps' standard deviation over their mean: 0 for even arrivals, and 1 for independent ones.
    gap_cv: float | None


class Arrivals(msgspec.Struct, kw_only=True):
    count: int
    retries: int
    # From the first arrival to the last, without the time in which no journal was written.
    span_s: float
    mean_per_minute: float | None
    peak_per_minute: int
    peaks: list[Peak]
    burstiness: Burstiness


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


def arrivals(everyone: Population) -> Arrivals:
    trace = everyone.trace
    times = everyone.roots.select("at").collect().to_series().to_numpy()
    span = everyone.watched(trace.duration)
    mean = rate(len(times) * MINUTE, span)
    # A window finer than the trace's own clock would show bursts that never happened.
    windows = [w for w in _WINDOWS if w == MINUTE or (trace.grid_s or 0) < w <= trace.duration]
    peaks = {}
    for w in windows:
        at, count = busiest(times, w)
        peaks[w] = Peak(window_s=w, count=count, per_minute=count * MINUTE / w, at_s=at)
    return Arrivals(
        count=len(times),
        retries=trace.requests.height - len(times),
        span_s=span,
        mean_per_minute=mean,
        peak_per_minute=peaks[MINUTE].count,
        peaks=list(peaks.values()),
        burstiness=Burstiness(
            peak_to_mean=peaks[MINUTE].count / mean if mean and span >= MINUTE else None,
            gap_cv=None if trace.grid_s else _gap_cv(times, trace),
        ),
    )


def _gap_cv(times: NDArray[np.float64], trace: Trace) -> float | None:
    across = np.searchsorted(times, [(gap.start + gap.end) / 2 for gap in trace.gaps])
    gaps = np.delete(np.diff(times), across[(across > 0) & (across < len(times))] - 1)
    return float(gaps.std() / gaps.mean()) if len(gaps) > 1 and gaps.any() else None


def demand(everyone: Population) -> DemandSummary:
    trace, shared = everyone.trace, _shared_prefix_share(everyone.trace)
    read, written = (
        {name: distribution(own) for name, own in everyone.by_class(everyone.lineages, n).items()}
        for n in LENGTHS.values()
    )
    times = everyone.by_class(everyone.roots, pl.col("at"))
    guessed = pl.when(LENGTHS["input_tokens"].is_not_null() & trace.has("token_source")).then(
        ~one_of("token_source", TokenSource.REPORTED)
    )
    counts = everyone.requests.select("cached_tokens", "input_tokens").drop_nulls()
    return DemandSummary(
        classes={
            name: ClassDemand(
                count=len(times[name]),
                share=rate(len(times[name]), len(times[None])),
                peak_per_minute=busiest(times[name], MINUTE)[1],
                input_tokens=read[name],
                output_tokens=written[name],
            )
            for name in everyone.classes
        },
        models=dict(list(tally(everyone.roots, "model").items())[:_MOST_MODELS]),
        input_tokens=read[None],
        output_tokens=written[None],
        estimated_length_share=everyone.lineages.select(guessed.mean()).collect().item(),
        calls_per_task=distribution(calls_per_task(everyone)),
        shared_prefix_share=shared,
        shared_prefix_is_estimate=shared is not None and trace.block_tokens is None,
        cached_share=rate(*counts.cast(pl.Float64).sum().collect().row(0)),
    )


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


def _shared_prefix_share(trace: Trace) -> float | None:
    """It goes a block at a time, dropping prompts once they stand alone."""
    if not trace.has("prefix_ids"):
        return None
    # A chunk at a time, or polars would copy all the lists.
    chunks = trace.requests["prefix_ids"].get_chunks()
    sizes = (
        (pl.concat(c.list.len() for c in chunks) * trace.requests["root"]).fill_null(0).to_numpy()
    )
    of_roots = trace.requests.lazy().select(LENGTHS["input_tokens"].fill_null(0) * pl.col("root"))
    tokens = of_roots.collect().to_series().to_numpy()
    if not sizes.any() or not tokens.any():
        return None
    shared, rows = np.zeros(len(sizes), np.int32), np.flatnonzero(sizes)
    for depth, end in enumerate(trace.block_ends(int(sizes.max()))):
        blocks = pl.concat(c.list.get(depth, null_on_oob=True).fill_null(0) for c in chunks)
        rows = rows[np.argsort(ids := blocks.to_numpy()[rows], kind="stable")]
        ids.sort()
        repeats = ids[1:] == ids[:-1]
        shared[rows[1:][repeats]] = end
        in_company = np.r_[False, repeats] | np.r_[repeats, False]
        if not len(rows := np.sort(rows[in_company & (sizes[rows] > depth + 1)])):
            break
    return float(np.minimum(shared, tokens).sum(dtype=float) / tokens.sum(dtype=float))
