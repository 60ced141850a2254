"""Selects parts of a trace by time or by team, such as its busiest window."""

import dataclasses
import math
from collections.abc import Sequence

import numpy as np
import polars as pl
from numpy.typing import NDArray

from sidecar.journal.thinning import WINDOW_SECONDS
from sidecar.planning.errors import require_teams
from sidecar.planning.traces.columns import ENDED_AT, one_of
from sidecar.planning.traces.options import TraceError
from sidecar.planning.traces.trace import Gap, Trace
from sidecar.record import SERVED

# An engine reads a prompt's tokens together, but writes one token of each reply at a time. At 8,000
# tokens a second, and 25 ms a token for 20 replies, the ratio is this. It only ranks stretches.
_OUTPUT_TOKEN_WORK = 10
# Times are whole microseconds. Without it, rounding would decide whether 0.1 + 60 is before 60.1.
_ROUNDING_S = 4e-7


def request_work(requests: pl.DataFrame) -> NDArray[np.float64]:
    """What each asks of an engine, in input tokens. With no lengths at all, each counts as 1.

    A refused or failed request is demand too, so what it lacks is taken to be of the mean length.
    """
    given = pl.coalesce("input_tokens", "input_estimate") - pl.col("cached_tokens").fill_null(0)
    written = pl.col("output_tokens")
    whole = pl.when(pl.col("outcome").is_null() | one_of("outcome", *SERVED)).then(written)
    wanted = pl.coalesce(whole, pl.max_horizontal(written, whole.mean()))
    work = pl.sum_horizontal(given.fill_null(given.mean()), _OUTPUT_TOKEN_WORK * wanted)
    return requests.select(work.round().clip(1).cast(pl.Float64)).to_series().to_numpy()


def busiest(
    times: NDArray[np.float64], seconds: float, work: NDArray[np.float64] | None = None
) -> tuple[float, int]:
    """The first t with the most of these sorted times in [t, t + seconds), and how many.

    Given the `work` of each, it is the first t with the most work, and how much.
    """
    done = np.arange(len(times) + 1) if work is None else np.concatenate([[0], work.cumsum()])
    ends = np.searchsorted(times, times + max(seconds - _ROUNDING_S, _ROUNDING_S))
    amounts = done[ends] - done[:-1]
    return (float(times[amounts.argmax()]), int(amounts.max())) if len(times) else (0.0, 0)


def peak_window(trace: Trace, seconds: float) -> Trace:
    """The span of this length in which the most work arrived, not counting retries."""
    roots = trace.roots() if trace.requests["root"].any() else trace.requests
    start, _ = busiest(roots["at"].to_numpy(), seconds, request_work(roots))
    peak = window(trace, start, start + max(seconds, 2 * _ROUNDING_S))
    if any(map(trace.has, ("input_tokens", "input_estimate", "output_tokens"))):
        return peak
    note = "The trace has no lengths, so its peak is the stretch with the most requests."
    return dataclasses.replace(peak, notes=(*peak.notes, note))


def window(trace: Trace, since: float, until: float) -> Trace:
    """Those with since <= at < until, timed from the first of them."""
    since, until = since - _ROUNDING_S, until - _ROUNDING_S
    first, last = np.searchsorted(trace.requests["at"].to_numpy(), [since, until])
    if first >= last:
        raise TraceError("no request arrived in that period")
    requests = trace.requests[int(first) : int(last)]
    origin = float(requests["at"][0])
    inside, moved = pl.col("at").is_between(since, until, closed="left"), pl.col("at") - origin
    # A reading holds the peak of the seconds that follow it.
    read = pl.col("at").is_between(since - WINDOW_SECONDS, until, closed="none")
    before = [e for e in trace.environments if trace.offset(e.at) < since]
    during = [e for e in trace.environments if since <= trace.offset(e.at) < until]
    incidents = trace.incidents
    if incidents:
        zero, last_end = trace.start or 0.0, requests.select(ENDED_AT.max()).item()
        begin, end = zero + since, zero + max(until, last_end or until)
        incidents = tuple(
            each for each in incidents if each.span[1] >= begin and each.span[0] < end
        )
    return dataclasses.replace(
        trace,
        requests=requests.with_columns(moved) if origin else requests,
        start=None if trace.start is None else trace.start + origin,
        tasks=trace.tasks.filter(inside).with_columns(moved),
        readings=trace.readings.filter(read).with_columns(moved),
        events=tuple(e for e in trace.events if since <= trace.offset(e.at) < until),
        incidents=incidents,
        environments=(*before[-1:], *during),
        gaps=tuple(
            Gap(max(gap.start, since) - origin, min(gap.end, until) - origin, gap.source)
            for gap in trace.gaps
            if gap.end > since and gap.start < until
        ),
    )


def of_teams(trace: Trace, teams: Sequence[str]) -> Trace:
    """Their requests and tasks, timed from the first. With no team named, the whole trace."""
    if not teams:
        return trace
    require_teams("--team", teams, trace.teams)
    theirs = pl.col("team").cast(pl.String).is_in(list(teams))
    requests, tasks = trace.requests.filter(theirs), trace.tasks.filter(theirs)
    return window(dataclasses.replace(trace, requests=requests, tasks=tasks), -math.inf, math.inf)


def spread_grid(trace: Trace, seed: int = 0) -> Trace:
    """With arrivals moved to random times within their step of the grid, in the same order."""
    if trace.grid_s is None:
        return trace
    times = trace.requests["at"].to_numpy()
    moves = np.random.default_rng(seed).uniform(0, trace.grid_s, len(times))
    times = np.sort(times + moves).round(6)
    note = f"Arrivals were spread at random within each {trace.grid_s:.3g} s step."
    return dataclasses.replace(
        trace,
        requests=trace.requests.with_columns(at=pl.Series(times - times[0])),
        grid_s=None,
        notes=(*trace.notes, note),
    )
