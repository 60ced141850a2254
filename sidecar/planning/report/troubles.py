"""Puts each miss down to the incident, restart, model load or freeze that it fell in, if any.

The last three are found here from events and records, because the judge excuses an ordinary load,
and format 1 journals and exports hold no incidents. All times are seconds since the epoch.
"""

from collections.abc import Iterator
from typing import NamedTuple, Self

import numpy as np
import polars as pl
from numpy.typing import NDArray

from sidecar import words
from sidecar.incidents.faults import SHORTEST_SILENCE
from sidecar.incidents.incident import IncidentCause
from sidecar.incidents.judge import AFTERMATH_SECONDS
from sidecar.planning.cost.sidecars import OVERFLOWED
from sidecar.planning.report.incidents import NONE, Times, incident_of_each
from sidecar.planning.report.lineages import CUT_BY_ENGINE, CUT_BY_SIDECAR, Population
from sidecar.planning.report.remedies import remedy
from sidecar.planning.traces import Trace
from sidecar.planning.traces.columns import one_of
from sidecar.planning.traces.coverage import in_utc
from sidecar.record import NO_CONNECTION, Cause, EventKind, Outcome, epoch_seconds

_DOWN, _LOADING = IncidentCause.ENGINE_DOWN.value, IncidentCause.MODEL_LOADING.value
_NO_OUTPUT = "no_output"
# While misses go on without a break, an outage's backlog may last for a few times its length: a
# server that is 80% busy needs four to catch up.
_LONGEST_CATCHING_UP = 5
_NOTICEABLE_S = 1.0
# A server with one slot and long replies is often silent, and is still at work.
_TIMES_THE_USUAL, _USUAL = 3, 0.9
_FEWEST_WAITING = 2
_FINISHED = one_of("outcome", Outcome.COMPLETED, Outcome.UNUSABLE)


class Spans(NamedTuple):
    """In order, and none overlaps another."""

    starts: Times
    ends: Times

    @classmethod
    def joining(cls, starts: Times, ends: Times, within: float = 0.0) -> Self:
        if not len(starts):
            return cls(starts, ends)
        order = np.argsort(starts)
        starts, reach = starts[order], np.maximum.accumulate(ends[order])
        breaks = starts[1:] > reach[:-1] + within
        return cls(starts[np.r_[True, breaks]], reach[np.r_[breaks, True]])

    def overlap(self, began: Times, ended: Times) -> NDArray[np.bool_]:
        return np.append(self.starts, np.inf)[np.searchsorted(self.ends, began)] <= ended

    def up_to(self, outages: "Spans") -> "Spans":
        """Without the ends that run into an outage, and so have their explanation."""
        last = np.searchsorted(outages.starts, self.ends)
        start, end = (np.append(-np.inf, times)[last] for times in outages)
        ends = np.where(
            (end >= self.starts) & (end + AFTERMATH_SECONDS >= self.ends), start, self.ends
        )
        long = ends - self.starts >= SHORTEST_SILENCE
        return Spans(self.starts[long], ends[long])

    def aftermath(self, misses: "Spans") -> "Spans":
        least = self.ends + AFTERMATH_SECONDS
        most = self.ends + _LONGEST_CATCHING_UP * (self.ends - self.starts)
        unbroken = np.r_[-np.inf, misses.ends][np.searchsorted(misses.starts, least)]
        return Spans.joining(self.ends, np.maximum(least, np.minimum(most, unbroken)))


def with_troubles(misses: pl.DataFrame, trace: Trace, outages: dict[str, Spans]) -> pl.DataFrame:
    """Adds the position of each one's `incident`, and its `trouble` and `remedy` where it has one.

    It reads `submitted_at`, `ended_at`, `cut_by`, and `errored`, which no backlog explains.
    """
    origin = trace.start or 0.0
    began, ended = (misses[name].to_numpy() + origin for name in ("submitted_at", "ended_at"))
    found = incident_of_each(trace.incidents, began, ended)

    def explanations() -> Iterator[tuple[str, str, NDArray[np.bool_]]]:
        """The surest first."""
        for at, incident in enumerate(trace.incidents):
            for each in incident.earlier_troubles:
                yield each.cause, each.action, (found == at) & (ended <= epoch_seconds(each.until))
            yield incident.cause, incident.action, found == at
        for cause, cuts in (("sidecar_restart", CUT_BY_SIDECAR), (_DOWN, CUT_BY_ENGINE)):
            yield cause, remedy(cause), misses.select(one_of("cut_by", *cuts)).to_numpy()[:, 0]
        for cause, spans in outages.items():
            yield cause, _advice(cause, spans), spans.overlap(began, ended)
        unbroken, slow = Spans.joining(began, ended), ~misses["errored"].to_numpy()
        for cause, spans in outages.items():
            in_backlog = spans.aftermath(unbroken).overlap(began, began) & slow
            yield cause, _advice(cause, spans), in_backlog

    first, told = np.full(misses.height, NONE), list[tuple[str | None, str | None]]()
    for cause, action, which in explanations():
        first[which & (first == NONE)] = len(told)
        told.append((str(cause), action))
    # `NONE` picks the last row.
    texts = pl.DataFrame([*told, (None, None)], ["trouble", "remedy"], orient="row")
    return misses.with_columns(*texts[first], incident=found)


def _advice(cause: str, spans: Spans) -> str:
    starts, ends = spans
    if cause != _NO_OUTPUT or not len(starts):
        return remedy(cause)
    longest = int(np.argmax(ends - starts))
    others = f" That is the longest of {len(starts):,} such stretches." * (len(starts) > 1)
    return (
        f"For {words.duration(ends[longest] - starts[longest])} from {in_utc(starts[longest])},"
        f" requests waited and the engine finished nothing.{others} {remedy(cause)}"
    )


def outages_in(everyone: Population) -> dict[str, Spans]:
    """By cause, the surest first. `everyone` holds all teams, since any of them can show work."""
    origin, told = everyone.trace.start or 0.0, list(_from_events(everyone))
    sent = pl.sum_horizontal("at", "upload_s", "queue_s")
    loaded = pl.col("load_s") >= _NOTICEABLE_S
    shown = {
        _DOWN: (one_of("cause", *NO_CONNECTION, Cause.NOT_READY), pl.col("ended_at")),
        _LOADING: (
            one_of("cause", Cause.MODEL_LOADING) | loaded,
            pl.coalesce(sent + pl.col("load_s"), "ended_at"),
        ),
    }
    found = {}
    for cause, (which, end) in shown.items():
        rows = everyone.requests.filter(which & ~OVERFLOWED)
        recorded = rows.select(pl.min_horizontal(sent, end), end=end).collect().to_numpy() + origin
        spans = np.vstack([recorded, *([span] for kind, *span in told if kind == cause)])
        found[cause] = Spans.joining(spans[:, 0], spans[:, 1], within=SHORTEST_SILENCE)
    silences = Spans(*(times + origin for times in _silences(everyone)))
    for each in found.values():
        silences = silences.up_to(each)
    return found | {_NO_OUTPUT: silences}


def _from_events(everyone: Population) -> Iterator[tuple[str, float, float]]:
    trace, origin = everyone.trace, everyone.trace.start or 0.0
    unready: dict[str | None, tuple[str, float]] = {}
    for event in trace.events:
        at, name = epoch_seconds(event.at), event.upstream
        if event.kind in (EventKind.UPSTREAM_DOWN, EventKind.MODEL_LOADING):
            unready.setdefault(
                name, (_DOWN if event.kind is EventKind.UPSTREAM_DOWN else _LOADING, at)
            )
        elif event.kind is EventKind.UPSTREAM_READY and name in unready:
            cause, start = unready.pop(name)
            yield cause, start, at
        elif event.kind is EventKind.ENGINE_RESTARTED:
            yield _DOWN, at, at
        elif event.kind is EventKind.MODEL_LOADED or event.cold_start_s:
            cause = _DOWN if event.detail.get("timed_from") == "down" else _LOADING
            yield cause, at - (event.cold_start_s or 0.0), at
    finished = everyone.requests.filter(_FINISHED)
    for name, (cause, start) in unready.items():
        sent = pl.col("at").filter(pl.col("upstream").eq_missing(name)) + origin
        # A request that it served shows that it was back, whatever its health check said.
        counts = finished.select(pl.len(), own=sent.len(), back=sent.filter(sent > start).min())
        by_any, by_it, back = counts.collect().row(0)
        # A spare that never came up has taken nothing away.
        if by_it or not by_any:
            yield cause, start, back or max(start, origin + everyone.end)


def _silences(everyone: Population) -> Spans:
    """Where several requests waited, and none began, streamed or finished for unusually long."""
    local = everyone.requests.filter(~OVERFLOWED)
    waits = local.select("at", "ended_at").filter(
        pl.col("ended_at") - pl.col("at") >= _NOTICEABLE_S
    )
    arrived, left = (column.to_numpy() for column in waits.collect())
    waiting = Spans.joining(arrived, left)
    if not len(arrived):
        return waiting
    starts, ends = _between_outputs(local, waiting.starts[0], waiting.ends[-1])
    # The seconds in which anyone had been waiting, up to each moment.
    moments, lengths = np.column_stack(waiting).ravel(), waiting.ends - waiting.starts
    so_far = np.column_stack([lengths.cumsum() - lengths, lengths.cumsum()]).ravel()
    silent = (np.interp(ends, moments, so_far) - np.interp(starts, moments, so_far)).clip(0)
    usual = np.quantile(silent, _USUAL, method="lower") if len(silent) > 1 else 0.0
    long = silent >= max(SHORTEST_SILENCE, _TIMES_THE_USUAL * usual)
    starts, ends = starts[long], ends[long]
    count = np.searchsorted(arrived, ends) - np.searchsorted(np.sort(left), starts, "right")
    starts, ends = starts[count >= _FEWEST_WAITING], ends[count >= _FEWEST_WAITING]
    # Less the idle time at either end.
    return Spans(
        np.maximum(starts, waiting.starts[np.searchsorted(waiting.ends, starts, "right")]),
        np.minimum(ends, waiting.ends[np.searchsorted(waiting.starts, ends) - 1]),
    )


def _between_outputs(requests: pl.LazyFrame, since: float, until: float) -> tuple[Times, Times]:
    """The start and end of the gap before each output, and after the last. Some are negative."""
    first, end = pl.col("submitted_at") + pl.col("first_token_s"), pl.col("ended_at")
    flowed = (pl.col("silence_s") < SHORTEST_SILENCE).fill_null(_FINISHED) & first.is_not_null()
    streamed = requests.select(start=first, end=pl.when(flowed).then(end).otherwise(first))
    at_once = requests.filter(_FINISHED & ~flowed).select(start=end, end=end)
    began, ended = pl.concat([streamed, at_once]).drop_nulls().sort("start").collect()
    return np.r_[since, ended.cum_max().to_numpy()], np.r_[began.to_numpy(), until]
