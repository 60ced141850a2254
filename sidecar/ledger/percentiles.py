"""The definition of a percentile, for every command that gives one.

Percentiles are of lineages, by nearest rank. A lineage that did not reach a point ranks behind
every one that did: first those whose client left or is still waiting, then those that failed. So
shedding the slow requests cannot improve a percentile.

The rules take any sequences, so a report can pass arrays that the serving process never imports.
"""

import math
from collections import defaultdict
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from itertools import chain
from operator import attrgetter
from typing import Literal, NamedTuple

import msgspec

from sidecar.record import NO_GENERATION, SERVED, Cause, Outcome, Record

# The record's field for each measure. A report works out `execution_s` for itself.
FIELDS = {
    "wait": "wait_s",
    "first_token": "first_token_s",
    "first_usable": "first_usable_s",
    "execution": "execution_s",
    "completion": "final_s",
    "tpot": "tpot_s",
    "silence": "silence_s",
}
# The measures that count from submission.
FROM_SUBMISSION = ("wait", "first_token", "first_usable", "completion")
# These describe a stream under way, and are not points to reach.
_PACE = ("tpot", "silence")

Seconds = Sequence[float]
Place = Literal["left_out", "reached", "unmeasured", "unfinished", "failed"]


class Percentile(msgspec.Struct, frozen=True):
    seconds: float | None
    kind: Literal["exact", "at_most", "at_least", "never", "unknown"]

    @property
    def is_reached(self) -> bool:
        """False if it falls on a lineage that did not get that far."""
        return self.kind not in ("at_least", "never")

    @property
    def reached_in(self) -> float | None:
        """For a field that holds a plain number, and so cannot say "at least" or "never"."""
        return self.seconds if self.is_reached else None


class AttemptTimes(NamedTuple):
    outcome: str | None
    wait_s: float | None
    first_token_s: float | None
    first_usable_s: float | None


_times_of = attrgetter(*AttemptTimes._fields)


class Group(NamedTuple):
    """Lineages that ended in the same way, and so have the same place in the ranking."""

    # None while in flight.
    outcome: str | None
    cause: str | None
    stream: bool
    had_first_token: bool
    # Their times for the measure. Either all of them have one, or this is empty.
    times: Seconds
    # From submission until each one ended, or until now.
    elapsed: Seconds
    # The `final_s` of those that have one.
    final: Seconds


@dataclass(frozen=True, kw_only=True, eq=False)
class Ranking:
    """The lineages in rank order for one measure, such as the wait. Every sequence is sorted."""

    reached: Seconds
    # They got there, or may have, but when is not known.
    unmeasured: int
    # The times that were reached, with an upper bound for each unmeasured one that has a bound.
    at_most: Seconds
    # How long each had gone on when its client left, or has gone on so far.
    unfinished: Seconds
    failed: int

    @property
    def count(self) -> int:
        return len(self.reached) + self.unmeasured + len(self.unfinished) + self.failed

    def percentile(self, share: float) -> Percentile:
        rank, arrived = nearest_rank(share, self.count), len(self.reached) + self.unmeasured
        if rank <= arrived or not self.count:
            if not len(self.reached):
                return Percentile(None, "unknown")
            # Those with no bound are taken to be like the rest. Dropping them would swell failures.
            at = nearest_rank(rank / arrived, len(self.at_most)) - 1
            bounded, most = len(self.at_most) - len(self.reached), float(self.at_most[at])
            least = self.reached[at - bounded] if at >= bounded else 0.0
            return Percentile(most, "exact" if least == most else "at_most")
        if rank > arrived + len(self.unfinished):
            return Percentile(None, "never")
        slowest = self.reached[-1] if len(self.reached) else 0.0
        return Percentile(float(max(slowest, self.unfinished[rank - arrived - 1])), "at_least")


def nearest_rank(share: float, count: int) -> int:
    """From 1. The allowance keeps 0.07 * 100 from being rounded up to 8."""
    return max(math.ceil(share * count * (1 - 1e-12)), 1)


def value_at(share: float, ordered: Seconds) -> float:
    """A percentile of sorted values of which none can be missing, such as lengths."""
    return float(ordered[nearest_rank(share, len(ordered)) - 1])


def rank_groups(
    measure: str, groups: Iterable[Group], merge: Callable[[Iterable[Seconds]], Seconds]
) -> Ranking:
    """`merge` makes one sorted sequence of several."""
    placed = defaultdict[Place, list[Group]](list)
    for group in groups:
        placed[_place(measure, group)].append(group)
    reached = merge(group.times for group in placed["reached"])
    # It is the long requests whose wait is unknown, so they are not like the rest.
    bounds = [group.final for group in placed["unmeasured"] if measure == "wait"]
    return Ranking(
        reached=reached,
        unmeasured=sum(len(group.elapsed) for group in placed["unmeasured"]),
        at_most=merge([reached, *bounds]) if bounds else reached,
        unfinished=merge(
            group.elapsed if measure in FROM_SUBMISSION else [0.0] * len(group.elapsed)
            for group in placed["unfinished"]
        ),
        failed=sum(len(group.elapsed) for group in placed["failed"]),
    )


def rank_lineages(measure: str, lineages: Iterable[Sequence[Record]]) -> Ranking:
    """One of `FROM_SUBMISSION`. Each lineage is the records of its ended attempts, in order."""
    groups = []
    for record in map(_merged_record, lineages):
        time, final = getattr(record, FIELDS[measure]), record.final_s
        groups.append(
            Group(
                record.outcome,
                record.cause,
                record.stream,
                had_first_token=record.first_token_s is not None,
                times=() if time is None else (time,),
                elapsed=(record.ended_s or 0.0,),
                final=() if final is None else (final,),
            )
        )
    return rank_groups(measure, groups, lambda parts: sorted(chain(*parts)))


def merge_attempts(attempts: Sequence[AttemptTimes]) -> tuple[int, AttemptTimes]:
    """Which stands for the lineage: the one that completed, or else the last. Also its times."""
    order = sorted(range(len(attempts)), key=lambda at: attempts[at].outcome == Outcome.COMPLETED)
    outcomes, waits, tokens, usable = zip(*(attempts[at] for at in order), strict=True)
    # The wait ended with the first output, even if that attempt then failed.
    wait = next((w for w, token in zip(waits, tokens, strict=True) if token is not None), None)
    firsts = (min((t for t in times if t is not None), default=None) for times in (tokens, usable))
    return order[-1], AttemptTimes(outcomes[-1], waits[-1] if wait is None else wait, *firsts)


def _merged_record(attempts: Sequence[Record]) -> Record:
    if len(attempts) == 1:
        return attempts[0]
    at, times = merge_attempts([AttemptTimes(*_times_of(each)) for each in attempts])
    return msgspec.structs.replace(attempts[at], **times._asdict())


def _place(measure: str, group: Group) -> Place:
    outcome = group.outcome
    began = group.had_first_token or outcome in SERVED
    # The caller's own mistake says nothing of the service, as in the verdicts.
    if outcome == Outcome.CLIENT_ERROR or group.cause in NO_GENERATION:
        return "left_out"
    if (measure == "first_token" and not group.stream) or (
        measure in _PACE and not (group.stream and began)
    ):
        return "left_out"
    # The record also gives a wait to those who gave up or were shed, and it was cut short.
    if len(group.times) and (began or measure != "wait"):
        return "reached"
    if _may_have_reached(measure, group, began):
        return "unmeasured"
    return "unfinished" if outcome in (None, Outcome.ABANDONED, Outcome.CANCELLED) else "failed"


def _may_have_reached(measure: str, group: Group, began: bool) -> bool:
    """A journal's row for a request in flight holds only what was known on arrival."""
    if measure in ("execution", "completion"):
        return group.outcome == Outcome.COMPLETED
    if measure == "first_usable":
        return group.outcome in (None, Outcome.COMPLETED, Outcome.CANCELLED)
    if measure == "first_token":
        return group.outcome is None or (began and group.cause != Cause.EMPTY)
    return group.outcome is None or began
