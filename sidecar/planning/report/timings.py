"""Percentiles of all the lineages, and not only of those that did well.

A lineage that did not reach a point ranks behind every one that did: first those whose client left
or is still waiting, then those that failed. So a plain p99 means that 99% of everyone got there in
that time, and shedding the slow requests cannot improve it.
"""

from typing import Literal

import msgspec
import numpy as np
import polars as pl
from numpy.typing import NDArray

from sidecar.planning.pages import words
from sidecar.planning.report.lineages import COMPLETED, OUTCOME, one_of
from sidecar.record import SERVED, Outcome

MEASURES = ("wait", "first_token", "first_usable", "execution", "completion", "tpot", "silence")
# These describe a stream under way, and are not points to reach.
_PACE = ("tpot", "silence")
_STREAMS_ONLY = ("first_token", *_PACE)
_TIMED_FROM_START = ("wait", "first_token", "first_usable", "completion")
_TO_THE_END = ("execution", "completion")


class Percentile(msgspec.Struct, frozen=True):
    seconds: float | None
    kind: Literal["exact", "at_most", "at_least", "never", "unknown"]

    def __str__(self) -> str:
        if self.kind == "never":
            return "never"
        return {"at_most": "≤ ", "at_least": "≥ "}.get(self.kind, "") + words.duration(self.seconds)


class Timing(msgspec.Struct, kw_only=True):
    """The four counts add up to the lineages that the measure applies to."""

    reached: int
    # It got there, or may have, but when is not known.
    unmeasured: int
    # Its client left first, or it is still in flight.
    unfinished: int
    failed: int
    p50: Percentile
    p90: Percentile
    p95: Percentile
    p99: Percentile
    max: Percentile


class Sample:
    """One measure of some lineages."""

    def __init__(self, lineages: pl.LazyFrame, measure: str, end: float) -> None:
        value = _value(measure)
        # The caller's own mistake says nothing of the service, as in the verdicts.
        applies = ~one_of("outcome", Outcome.CLIENT_ERROR)
        if measure in _STREAMS_ONLY:
            applies &= pl.col("stream").fill_null(True)
        if measure in _PACE:
            applies &= _began()
        missing = value.is_null() & ~_got_there(measure)
        left = OUTCOME.is_null() | one_of("outcome", Outcome.ABANDONED, Outcome.CANCELLED)
        waited = pl.coalesce("ended_s", end - pl.col("at")) if measure in _TIMED_FROM_START else 0.0
        rows = lineages.filter(applies)
        self.reached = _sorted(rows.select(value.drop_nulls()))
        self.waited = _sorted(rows.filter(missing & left).with_columns(w=waited).select("w"))
        counts = rows.select(pl.len(), failed=(missing & ~left).sum()).collect()
        self.count, self.failed = counts.row(0)
        self.unmeasured = self.count - len(self.reached) - len(self.waited) - self.failed
        self._lowest = self._highest = self.reached
        if measure == "wait":
            # It is the long requests whose wait is unknown, so they are not like the rest.
            bounds = _sorted(
                rows.filter(value.is_null() & COMPLETED).select("final_s").drop_nulls()
            )
            self._lowest = np.concatenate([np.zeros_like(bounds), self.reached])
            self._highest = np.sort(np.concatenate([self.reached, bounds]))

    def percentile(self, share: float) -> Percentile:
        rank, arrived = nearest_rank(share, self.count), len(self.reached) + self.unmeasured
        if rank <= arrived or not self.count:
            if not len(self.reached):
                return Percentile(None, "unknown")
            # Those with no bound are taken to be like the rest. Dropping them would swell failures.
            at = nearest_rank(rank / arrived, len(self._highest)) - 1
            highest = float(self._highest[at])
            return Percentile(highest, "exact" if self._lowest[at] == highest else "at_most")
        if rank > arrived + len(self.waited):
            return Percentile(None, "never")
        slowest = self.reached[-1] if len(self.reached) else 0.0
        return Percentile(float(max(slowest, self.waited[rank - arrived - 1])), "at_least")

    def timing(self) -> Timing:
        return Timing(
            reached=len(self.reached),
            unmeasured=self.unmeasured,
            unfinished=len(self.waited),
            failed=self.failed,
            p50=self.percentile(0.5),
            p90=self.percentile(0.9),
            p95=self.percentile(0.95),
            p99=self.percentile(0.99),
            max=self.percentile(1),
        )


def nearest_rank(share: float, count: int) -> int:
    """From 1. The allowance keeps 0.07 * 100 from being rounded up to 8."""
    return max(int(np.ceil(share * count * (1 - 1e-12))), 1)


def _value(measure: str) -> pl.Expr:
    if measure == "wait":
        # The record also gives a wait to those who gave up or were shed, and it was cut short.
        return pl.when(_began()).then("wait_s")
    return pl.col("final_s" if measure == "completion" else f"{measure}_s")


def _began() -> pl.Expr:
    return pl.col("first_token_s").is_not_null() | one_of("outcome", *SERVED)


def _got_there(measure: str) -> pl.Expr:
    """Or may have: a journal's row for a request in flight holds only what was known on arrival."""
    if measure in _TO_THE_END:
        return COMPLETED
    if measure == "first_usable":
        return OUTCOME.is_null() | one_of("outcome", Outcome.COMPLETED, Outcome.CANCELLED)
    if measure == "first_token":
        return OUTCOME.is_null() | (_began() & ~one_of("cause", "empty"))
    return OUTCOME.is_null() | _began()


def _sorted(column: pl.LazyFrame) -> NDArray[np.float64]:
    return np.sort(column.collect().to_series().to_numpy())
