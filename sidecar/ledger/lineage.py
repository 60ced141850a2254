"""Joins a retry to the request that it repeats."""

from collections import OrderedDict
from collections.abc import Iterator
from itertools import islice
from typing import TypeVar

import msgspec

from sidecar.ledger.repeats import RepeatPeriod, repeat_period
from sidecar.ledger.retry_signals import RetrySignals
from sidecar.ledger.timeline import Timeline
from sidecar.observers import Trace
from sidecar.record import Link, Objective, Record, Verdict

_IDS_PER_LINEAGE = 32
_MOST_SEARCHED = 256
K = TypeVar("K")
# Whether a lineage has nothing in flight, and the position of its latest attempt.
_Rank = tuple[bool, tuple[int, int]]


class Lineage(msgspec.Struct, eq=False):
    root_id: str
    caller: str
    # The root's class, submission and deadline hold for every attempt.
    class_name: str
    submitted_at: float
    deadline_at: float | None
    deadline_is_trusted: bool
    # It began with a retry whose original was not found, so its true submission is unknown.
    unmatched: bool
    signals: RetrySignals

    # Those of its class when it began, which a reload does not change.
    targets: dict[Objective, float] = {}
    excuse_abandonment_within: float | None = None

    attempts: int = 0
    # The latest attempts' ids, with their traces.
    ids: dict[str, Trace | None] = {}
    in_flight: list[Timeline] = []
    last_record: Record | None = None
    ended_at: float = 0.0
    # Set while it has failed and an identical request would be its retry.
    repeatable: RepeatPeriod | None = None
    completed: bool = False
    # The caller withdrew it, so nothing more is judged unless a retry comes.
    withdrawn: bool = False
    verdicts: dict[Objective, Verdict] = {}
    due: float | None = None
    # What a fleet keeps about it.
    shared: object = None
    # Where it is in the index of fingerprints, while a retry could join it.
    rank: _Rank | None = None

    @classmethod
    def of(cls, root: Timeline, caller: str, signals: RetrySignals) -> "Lineage":
        return cls(
            root_id=root.id,
            caller=caller,
            class_name=root.class_name,
            submitted_at=root.submitted_at,
            deadline_at=root.hints.deadline_from(root.arrived_at),
            deadline_is_trusted=root.hints.trusted,
            unmatched=False,
            signals=signals,
        )

    def is_repeated_at(self, arrived_at: float) -> bool:
        """Whether an identical request that arrives then is its retry."""
        return self.repeatable is not None and self.repeatable.holds(arrived_at)


class Lineages:
    """Those that a retry could still join: in flight, or ended lately without completing."""

    def __init__(self, retry_window: float, max_waiting: int) -> None:
        self.retry_window = retry_window
        self._max_waiting = max_waiting
        self._by_id: dict[str, Lineage] = {}
        self._by_key: dict[str, Lineage] = {}
        # The innermost dicts are ordered sets.
        self._by_fingerprint: dict[str, dict[_Rank, dict[Lineage, None]]] = {}
        self._repeatable: dict[str, dict[Lineage, None]] = {}
        self._waiting_for_retry: OrderedDict[Lineage, None] = OrderedDict()

    def start(
        self, timeline: Timeline, caller: str, signals: RetrySignals, *, unmatched: bool
    ) -> Lineage:
        lineage = Lineage.of(timeline, caller, signals)
        if unmatched:
            lineage.unmatched, lineage.attempts = True, max(1, sum(signals.position))
        self._add(lineage, timeline, Link.UNMATCHED if unmatched else None)
        return lineage

    def join(self, timeline: Timeline, signals: RetrySignals, lineage: Lineage, link: Link) -> None:
        """Adds a client's retry to the lineage that it repeats."""
        named = signals.retry_of if link is Link.HEADER else None
        signals.idempotency_key = signals.idempotency_key or lineage.signals.idempotency_key
        parent_id = named or next(reversed(lineage.ids))
        self.adopt(lineage, timeline, signals, parent_id, lineage.attempts, link)

    def repeat(self, lineage: Lineage, timeline: Timeline, parent_id: str, link: Link) -> None:
        """Adds an attempt that a sidecar makes itself."""
        self.adopt(lineage, timeline, lineage.signals, parent_id, lineage.attempts, link)

    def adopt(
        self,
        lineage: Lineage,
        timeline: Timeline,
        signals: RetrySignals,
        parent_id: str,
        attempts: int,
        link: Link,
    ) -> None:
        """Adds a retry to a lineage that has had this many attempts, here or elsewhere."""
        self._unindex(lineage)
        lineage.signals, lineage.attempts = signals, max(attempts, lineage.attempts)
        timeline.parent_id, timeline.previous_trace = parent_id, lineage.ids.get(parent_id)
        self._add(lineage, timeline, link)

    def forget(self, lineage: Lineage) -> None:
        """Another sidecar has taken it over."""
        self._unindex(lineage)
        lineage.withdrawn = True

    def holding(self, request_id: str) -> Lineage | None:
        return self._by_id.get(request_id)

    def joinable(self) -> list[Lineage]:
        return list(dict.fromkeys(self._by_id.values()))

    def _add(self, lineage: Lineage, timeline: Timeline, link: Link | None) -> None:
        lineage.withdrawn = False
        lineage.attempts += 1
        lineage.in_flight.append(timeline)
        lineage.ids[timeline.id] = timeline.trace
        if len(lineage.ids) > _IDS_PER_LINEAGE:
            del lineage.ids[next(iter(lineage.ids))]
        self._index(lineage)
        timeline.root_id, timeline.attempt, timeline.link = lineage.root_id, lineage.attempts, link
        timeline.submitted_at, timeline.deadline_at = lineage.submitted_at, lineage.deadline_at
        timeline.submission_known = timeline.arrival_known and not lineage.unmatched

    def leave(self, lineage: Lineage, timeline: Timeline, record: Record, now: float) -> None:
        lineage.in_flight.remove(timeline)
        if lineage.completed:  # Repeating a completed request starts a new lineage.
            self._unindex(lineage)
        elif not lineage.in_flight:
            lineage.last_record, lineage.ended_at = record, now
            self._unindex(lineage)
            self._index(lineage)
            self._waiting_for_retry[lineage] = None
            if not lineage.withdrawn:
                self._await_repeat(lineage, timeline, record)

    def _await_repeat(self, lineage: Lineage, timeline: Timeline, record: Record) -> None:
        fingerprint = lineage.signals.fingerprint
        lineage.repeatable = repeat_period(
            fingerprint=fingerprint,
            attempts=lineage.attempts,
            submitted_at=lineage.submitted_at,
            last_outcome=record.outcome,
            last_arrived_at=timeline.arrived_at,
            ended_at=lineage.ended_at,
            retry_window=self.retry_window,
        )
        if lineage.repeatable:
            self._repeatable.setdefault(fingerprint, {})[lineage] = None

    def take_expired(self, now: float) -> Iterator[tuple[Lineage, bool]]:
        """Those that no retry can join any more, and whether the bound cut their wait short."""
        while self._waiting_for_retry:
            oldest = next(iter(self._waiting_for_retry))
            expired = now - oldest.ended_at >= self.retry_window
            if not expired and len(self._waiting_for_retry) <= self._max_waiting:
                return
            self._unindex(oldest)
            yield oldest, not expired

    def find(
        self, caller: str, signals: RetrySignals, arrived_at: float
    ) -> tuple[Lineage, Link] | None:
        if signals.says_nothing:
            # The first to fail is the likeliest to be retried first.
            for failed in islice(self._repeatable.get(signals.fingerprint, ()), _MOST_SEARCHED):
                if failed.is_repeated_at(arrived_at):
                    return failed, Link.REPEATED
            return None
        named = self._by_id.get(signals.retry_of or "")
        if named and named.caller == caller:
            return named, Link.HEADER
        if signals.idempotency_key:
            keyed = self._by_key.get(signals.idempotency_key)
            return (keyed, Link.IDEMPOTENCY_KEY) if keyed else None
        same = self._by_fingerprint.get(signals.fingerprint, {})
        earlier = [rank for rank in islice(same, _MOST_SEARCHED) if rank[1] < signals.position]
        # One that has ended is the likelier original; then the nearest count; then the oldest.
        return (next(iter(same[max(earlier)])), Link.INFERRED) if earlier else None

    def _index(self, lineage: Lineage) -> None:
        signals = lineage.signals
        for request_id in lineage.ids:
            self._by_id[request_id] = lineage
        lineage.rank = rank = not lineage.in_flight, signals.position
        same = self._by_fingerprint.setdefault(signals.fingerprint, {})
        same.setdefault(rank, {})[lineage] = None
        if signals.idempotency_key:
            self._by_key[signals.idempotency_key] = lineage

    def _unindex(self, lineage: Lineage) -> None:
        signals, rank = lineage.signals, lineage.rank
        if rank is None:
            return
        lineage.rank = None
        self._waiting_for_retry.pop(lineage, None)
        for request_id in lineage.ids:
            self._by_id.pop(request_id, None)
        if signals.idempotency_key and self._by_key.get(signals.idempotency_key) is lineage:
            del self._by_key[signals.idempotency_key]
        same = self._by_fingerprint[signals.fingerprint]
        _discard(same, rank, lineage)
        if not same:
            del self._by_fingerprint[signals.fingerprint]
        if lineage.repeatable:
            lineage.repeatable = None
            _discard(self._repeatable, signals.fingerprint, lineage)


def _discard(sets: dict[K, dict[Lineage, None]], key: K, lineage: Lineage) -> None:
    del sets[key][lineage]
    if not sets[key]:
        del sets[key]
