"""Generates random requests from a workload. One seed always gives the same ones."""

import math
from pathlib import Path

import numpy as np
import polars as pl
from numpy.typing import NDArray

from sidecar.planning.traces.file_trace import FileTrace, in_order
from sidecar.planning.traces.options import MAX_REQUESTS, TraceError
from sidecar.planning.traces.workload import Spread, Traffic, Workload

_MAX_BURSTS = 100_000
_MAX_SECONDS = 10 * 365 * 86_400
_Z_95 = 1.6448536269514722
# So that no request carries a long list of ids. A shorter prefix is rounded down to whole blocks.
_MAX_BLOCKS = 64


def draw(file: Path, workload: Workload) -> FileTrace:
    longest = max(workload.duration, *(each.task.gap for each in workload.traffic if each.task), 0)
    if longest > _MAX_SECONDS:
        raise TraceError("a workload may last ten years at most")
    prefixes = [each.shared_prefix_tokens for each in workload.traffic]
    block = max(math.gcd(*prefixes), math.ceil(max(prefixes) / _MAX_BLOCKS))
    frames: list[pl.DataFrame] = []
    for number, traffic in enumerate(workload.traffic):
        # One of its own, so that a change to one entry leaves the others as they were.
        random = np.random.default_rng([workload.seed, number])
        room = MAX_REQUESTS - sum(frame.height for frame in frames)
        starts = _starts(traffic, workload.duration, random, room)
        calls = _calls(traffic, starts, random, room, number)
        frames.append(_described(calls, traffic, random, block, number))
    requests = in_order(pl.concat(frames, how="diagonal"))
    if requests.is_empty():
        raise TraceError("no request arrives in that time; raise the rate or the duration")
    return FileTrace(
        file=file,
        requests=requests,
        dated=False,
        alone=True,
        assumed=True,
        block_tokens=block or None,
    )


def _starts(
    traffic: Traffic, duration: float, random: np.random.Generator, room: int
) -> NDArray[np.float64]:
    """Spaced evenly or at random in expected arrivals so far, and mapped back to time."""
    edges, rates = _rates(traffic, duration)
    expected = np.concatenate([[0], np.cumsum(rates * np.diff(edges))])
    total = float(expected[-1])
    _check_room(total, room)
    if traffic.arrivals == "even":
        # Rounding must not add an arrival at the very end.
        marks = np.arange(math.ceil(total - 1e-6), dtype=np.float64)
    else:
        marks = np.sort(random.uniform(0, total, random.poisson(total)))
    span = np.minimum(np.searchsorted(expected, marks + 1e-9, side="right"), len(rates)) - 1
    return np.asarray(edges[span] + np.maximum(marks - expected[span], 0) / rates[span])


def _rates(traffic: Traffic, duration: float) -> tuple[NDArray[np.float64], NDArray[np.float64]]:
    """The times at which the rate may change, and the rate between each two."""
    if sum(duration / (burst.every or duration) for burst in traffic.bursts) > _MAX_BURSTS:
        raise TraceError(f"that is over {_MAX_BURSTS:,} bursts; lengthen `every`")
    starts = [np.arange(b.at, duration, b.every or duration) for b in traffic.bursts]
    ends = [start + burst.duration for start, burst in zip(starts, traffic.bursts, strict=True)]
    edges = np.unique(np.minimum(np.concatenate([[0, duration], *starts, *ends]), duration))
    rates = np.full(len(edges) - 1, float(traffic.rate))
    for burst, start, end in zip(traffic.bursts, starts, ends, strict=True):
        begun, ended = (np.searchsorted(times, edges[:-1], side="right") for times in (start, end))
        rates[begun > ended] = burst.rate
    return edges, rates


def _calls(
    traffic: Traffic,
    starts: NDArray[np.float64],
    random: np.random.Generator,
    room: int,
    number: int,
) -> pl.DataFrame:
    if traffic.task is None:
        return pl.DataFrame({"at": starts})
    counts = _sample(traffic.task.calls, len(starts), random)
    _check_room(counts.sum(), room)
    tasks = np.repeat(np.arange(len(starts)), counts)
    place = np.arange(len(tasks)) - (np.cumsum(counts) - counts)[tasks]
    calls = pl.DataFrame({"at": starts[tasks] + place * traffic.task.gap, "task": tasks + 1})
    return calls.with_columns(task=pl.format(f"task-{number + 1}-{{}}", "task"))


def _described(
    calls: pl.DataFrame, traffic: Traffic, random: np.random.Generator, block: int, number: int
) -> pl.DataFrame:
    inputs = _sample(traffic.input_tokens, calls.height, random)
    stated = {
        "class": pl.lit(traffic.class_name, pl.Categorical),
        "stream": pl.lit(traffic.stream),
        "deadline_s": pl.lit(traffic.deadline and float(traffic.deadline), pl.Float64),
        "patience_s": pl.lit(traffic.patience and float(traffic.patience), pl.Float64),
    }
    if block and (blocks := traffic.shared_prefix_tokens // block):
        first = number * _MAX_BLOCKS
        stated["prefix_ids"] = pl.lit(list(range(first, first + blocks)), pl.List(pl.UInt64))
    return calls.with_columns(
        at=(pl.col("at") * 1e6).round().cast(pl.Int64),
        input_tokens=pl.Series(np.maximum(inputs, traffic.shared_prefix_tokens)),
        output_tokens=pl.Series(_sample(traffic.output_tokens, calls.height, random)),
        **stated,
    )


def _sample(spread: Spread, count: int, random: np.random.Generator) -> NDArray[np.int64]:
    if spread.p95 is None:
        return np.full(count, spread.median, dtype=np.int64)
    sigma = math.log(spread.p95 / spread.median) / _Z_95
    drawn = random.lognormal(math.log(spread.median), sigma, count)
    return np.clip(drawn.round(), 1, spread.max).astype(np.int64)


def _check_room(count: float, room: int) -> None:
    if count > room:
        raise TraceError(f"that is over {MAX_REQUESTS:,} requests; shorten the duration")
