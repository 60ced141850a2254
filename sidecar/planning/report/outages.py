"""Finds restarts, model loads and stretches with no output, from a trace's events and records.

They explain misses that no incident does: the judge excuses an ordinary load, and format 1 journals
and exports hold no incidents. All times are seconds since the epoch.
"""

from collections.abc import Iterator
from typing import NamedTuple, Self

import numpy as np
import polars as pl
from numpy.typing import NDArray

from sidecar.incidents.faults import SHORTEST_SILENCE
from sidecar.incidents.incident import IncidentCause
from sidecar.incidents.judge import AFTERMATH_SECONDS
from sidecar.planning.cost.sidecars import OVERFLOWED
from sidecar.planning.report.incidents import Times
from sidecar.planning.report.lineages import Population
from sidecar.planning.traces.columns import one_of
from sidecar.record import NO_CONNECTION, Cause, EventKind, Outcome, epoch_seconds

DOWN, LOADING = IncidentCause.ENGINE_DOWN.value, IncidentCause.MODEL_LOADING.value
NO_OUTPUT = "no_output"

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


def outages(everyone: Population) -> dict[str, Spans]:
    """By cause, the surest first. `everyone` holds all teams, since any of them can show work."""
    origin, told = everyone.trace.start or 0.0, list(_from_events(everyone))
    sent = pl.sum_horizontal("at", "upload_s", "queue_s")
    loaded = pl.col("load_s") >= _NOTICEABLE_S
    shown = {
        DOWN: (one_of("cause", *NO_CONNECTION, Cause.NOT_READY), pl.col("ended_at")),
        LOADING: (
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
    starts, ends = _silences(everyone)
    silences = Spans(starts + origin, ends + origin)
    for each in found.values():
        silences = silences.up_to(each)
    return found | {NO_OUTPUT: silences}


def _from_events(everyone: Population) -> Iterator[tuple[str, float, float]]:
    trace = everyone.trace
    origin = trace.start or 0.0
    finished = everyone.requests.filter(_FINISHED).select("upstream", sent="at").collect()
    served = {name: rows["sent"] for (name,), rows in finished.group_by("upstream")}

    def until_served(name: str | None, start: float, end: float) -> float:
        """A request that it served shows that it was back, whatever its health check said."""
        if name not in served:
            return end
        later = served[name].search_sorted(start - origin, "right")
        return min(end, origin + served[name][later]) if later < len(served[name]) else end

    unready: dict[str | None, tuple[str, float]] = {}
    for event in trace.events:
        at, name = epoch_seconds(event.at), event.upstream
        if event.kind in (EventKind.UPSTREAM_DOWN, EventKind.MODEL_LOADING):
            unready.setdefault(
                name, (DOWN if event.kind is EventKind.UPSTREAM_DOWN else LOADING, at)
            )
        elif event.kind is EventKind.UPSTREAM_READY and name in unready:
            cause, start = unready.pop(name)
            yield cause, start, at
        elif event.kind is EventKind.ENGINE_RESTARTED:
            yield DOWN, at, at
        elif event.kind is EventKind.MODEL_LOADED or event.cold_start_s:
            cause = DOWN if event.detail.get("timed_from") == "down" else LOADING
            yield cause, at - (event.cold_start_s or 0.0), at
    for name, (cause, start) in unready.items():
        # A spare that never came up has taken nothing away.
        if name in served or not served:
            yield cause, start, until_served(name, start, max(start, origin + everyone.end))


def _silences(everyone: Population) -> Spans:
    """Where several requests waited, and none began, streamed or finished for unusually long."""
    first, end = pl.col("submitted_at") + pl.col("first_token_s"), pl.col("ended_at")
    flowed = (pl.col("silence_s") < SHORTEST_SILENCE).fill_null(_FINISHED) & first.is_not_null()
    local = everyone.requests.filter(~OVERFLOWED)
    signs = pl.concat(
        [
            local.select(start=first, end=pl.when(flowed).then(end).otherwise(first)),
            local.filter(_FINISHED & ~flowed).select(start=end, end=end),
        ]
    )
    output = signs.drop_nulls().sort("start").collect().to_numpy()
    waits = local.filter(end - pl.col("at") >= _NOTICEABLE_S).select("at", end).collect().to_numpy()
    waiting = Spans.joining(waits[:, 0], waits[:, 1])
    if not len(waits):
        return waiting
    starts = np.r_[waiting.starts[0], np.maximum.accumulate(output[:, 1])]
    ends = np.r_[output[:, 0], waiting.ends[-1]]
    # The seconds in which anyone had been waiting, up to each moment.
    moments, lengths = np.column_stack(waiting).ravel(), waiting.ends - waiting.starts
    so_far = np.column_stack([lengths.cumsum() - lengths, lengths.cumsum()]).ravel()
    silent = (np.interp(ends, moments, so_far) - np.interp(starts, moments, so_far)).clip(0)
    usual = np.quantile(silent, _USUAL, method="lower") if len(output) else 0.0
    count = np.searchsorted(waits[:, 0], ends) - np.searchsorted(
        np.sort(waits[:, 1]), starts, "right"
    )
    long = (silent >= max(SHORTEST_SILENCE, _TIMES_THE_USUAL * usual)) & (count >= _FEWEST_WAITING)
    starts, ends = starts[long], ends[long]
    # Less the idle time at either end.
    return Spans(
        np.maximum(starts, waiting.starts[np.searchsorted(waiting.ends, starts, "right")]),
        np.minimum(ends, waiting.ends[np.searchsorted(waiting.starts, ends) - 1]),
    )
