"""Reduces a trace to the peak of each hour."""

import math
from dataclasses import dataclass

import numpy as np
import polars as pl

from sidecar.planning.errors import InputError
from sidecar.planning.forecast.hours import HOUR_S, Floats, Hours
from sidecar.planning.traces import Trace

# A shorter burst is the queue's to absorb: it is over before a replica could start.
PEAK_S = 300
_TOKENS = ("input_tokens", "output_tokens")
_STEPS = HOUR_S // PEAK_S
# With fewer of its steps observed, an hour's peak may well have been missed.
_ENOUGH_STEPS = 9
_MOST_HOURS = 10 * 8766
# By measure: the times of arrivals in order, in seconds since the epoch, and what each adds.
Amounts = dict[str, tuple[Floats, Floats]]


@dataclass(frozen=True)
class PeakHistory:
    hours: Hours
    # Per minute, by measure.
    peaks: dict[str, Floats]
    # The highest of all, from hours that were only partly observed too.
    highest: dict[str, float]

    @property
    def length(self) -> int:
        return len(next(iter(self.peaks.values())))


def amounts_of(trace: Trace) -> tuple[Amounts, list[str]]:
    """Of the requests that are not retries, with a note if any length had to be estimated."""
    whole = (pl.col("outcome") == "completed").fill_null(value=True)
    rows = trace.requests.select(
        *("at", "root", "root_id", "class", "input_estimate", "input_tokens"),
        output_tokens=pl.when(whole).then("output_tokens"),
    )
    if not rows["root"].all():
        # A root that failed has the lengths of the retry that did not.
        linked = pl.col("root_id").is_not_null()
        found = rows.select(pl.when(linked).then(pl.col(_TOKENS).max().over("root_id")))
        rows = rows.with_columns(rows[name].fill_null(found[name]) for name in _TOKENS)
    roots = rows.filter("root")
    unknown = roots.select(pl.col(_TOKENS).is_null())
    roots = roots.with_columns(pl.col("input_tokens").fill_null(pl.col("input_estimate")))
    known = [name for name in _TOKENS if roots[name].null_count() < roots.height]
    filled = int(unknown.select(pl.any_horizontal(False, pl.col(known)).sum()).item())
    # By class, because the long batch jobs are the first to be refused.
    columns = (pl.col(name).cast(pl.Float64) for name in known)
    lengths = [pl.coalesce(each, each.mean().over("class"), each.mean()) for each in columns]
    at = roots["at"].to_numpy() + (trace.start or 0.0)
    amounts = {each.name: (at, each.to_numpy()) for each in roots.select(lengths)}
    note = f"Requests whose length is unknown or was cut short have an estimated one: {filled:,}."
    return {"requests": (at, np.ones(len(at))), **amounts}, [note] if filled else []


def history_of(trace: Trace, amounts: Amounts) -> PeakHistory:
    """A trace with no dates is taken to begin at the epoch."""
    hours, duration = Hours.around(trace.start or 0.0, trace.timezone), trace.duration
    offset = (trace.start or 0.0) - hours.origin
    count = int((offset + duration) // HOUR_S) + 1
    if count > _MOST_HOURS:
        raise InputError(
            f"the trace spans {duration / HOUR_S / 8766:,.0f} years; check --time-unit, or"
            " choose a period with --since"
        )
    observed = np.zeros(count * _STEPS, bool)
    observed[int(offset // PEAK_S) : int((offset + duration) // PEAK_S) + 1] = True
    for gap in trace.gaps:
        first, last = (gap.start + offset) / PEAK_S, (gap.end + offset) / PEAK_S
        observed[max(math.floor(first), 0) : max(math.ceil(last), 0)] = False
    enough = observed.reshape(count, _STEPS).sum(axis=1) >= _ENOUGH_STEPS
    # The forecast begins with a last hour that has barely begun.
    length = count if enough[-1] else count - 1
    peaks, highest = {}, {}
    for measure, (at, amount) in amounts.items():
        step_of = ((at - hours.origin) // PEAK_S).astype(int).clip(0, count * _STEPS - 1)
        steps = np.bincount(step_of, amount, count * _STEPS) * 60 / PEAK_S
        peaks[measure] = np.where(enough, steps.reshape(count, _STEPS).max(axis=1), np.nan)[:length]
        # Over any five minutes, so that a short trace is not cut in two.
        totals = np.append(0, np.cumsum(amount))
        within = totals[np.searchsorted(at, at + PEAK_S - 1e-6)] - totals[:-1]
        highest[measure] = float(within.max(initial=0)) * 60 / min(PEAK_S, max(duration, 60))
    return PeakHistory(hours, peaks, highest)
