"""Joins a retry to the request that it repeats."""

from collections import OrderedDict
from collections.abc import Iterator
from itertools import islice

import msgspec

from sidecar.ledger.repeats import RepeatPeriod, repeat_period
from sidecar.ledger.retry_signals import RetrySignals
from sidecar.ledger.timeline import Timeline
from sidecar.observers import Trace
from sidecar.record import Link, Objective, Record, Verdict

_IDS_PER_LINEAGE = 32
CANDIDATES_SEARCHED = 256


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


class Lineages:
    """Those that a retry could still join: in flight, or ended lately without completing."""

    def __init__(self, retry_window: float, max_waiting: int) -> None:
        self._retry_window = retry_window
        self._max_waiting = max_waiting
        self._by_id: dict[str, Lineage] = {}
        self._by_key: dict[str, Lineage] = {}
        # Dicts as ordered sets.
        self._by_fingerprint: dict[str, dict[Lineage, None]] = {}
        self._repeatable: dict[str, dict[Lineage, None]] = {}
        self._waiting_for_retry: OrderedDict[Lineage, None] = OrderedDict()

    def join(
        self, timeline: Timeline, caller: str, signals: RetrySignals, *, repeats_completed: bool
    ) -> Lineage:
        """Finds or starts the timeline's lineage, and fills in its place there."""
        lineage, link = self.find(caller, signals, timeline.arrived_at)
        if lineage is None:
            unmatched = signals.claims_retry and not repeats_completed
            link = Link.UNMATCHED if unmatched else None
            lineage = Lineage(
                root_id=timeline.id,
                caller=caller,
                class_name=timeline.class_name,
                submitted_at=timeline.submitted_at,
                deadline_at=timeline.hints.deadline_from(timeline.arrived_at),
                deadline_is_trusted=timeline.hints.trusted,
                unmatched=unmatched,
                signals=signals,
                attempts=max(1, sum(signals.position)) if unmatched else 0,
            )
        else:
            self._unindex(lineage)
            parent = signals.retry_of if link is Link.HEADER else None
            timeline.parent_id = parent or next(reversed(lineage.ids))
            timeline.previous_trace = lineage.ids[timeline.parent_id]
            signals.idempotency_key = signals.idempotency_key or lineage.signals.idempotency_key
        lineage.signals = signals
        self._add(lineage, timeline, link)
        return lineage

    def repeat(self, lineage: Lineage, timeline: Timeline, parent: Timeline, link: Link) -> None:
        """Adds an attempt that the sidecar itself makes."""
        self._unindex(lineage)
        timeline.parent_id, timeline.previous_trace = parent.id, parent.trace
        self._add(lineage, timeline, link)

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
            retry_window=self._retry_window,
        )
        if lineage.repeatable:
            self._repeatable.setdefault(fingerprint, {})[lineage] = None

    def take_expired(self, now: float) -> Iterator[tuple[Lineage, bool]]:
        """Those that no retry can join any more, and whether the bound cut their wait short."""
        while self._waiting_for_retry:
            oldest = next(iter(self._waiting_for_retry))
            expired = now - oldest.ended_at >= self._retry_window
            if not expired and len(self._waiting_for_retry) <= self._max_waiting:
                return
            self._unindex(oldest)
            yield oldest, not expired

    def find(
        self, caller: str, signals: RetrySignals, arrived_at: float
    ) -> tuple[Lineage | None, Link | None]:
        if signals.says_nothing:
            # The first to fail is the likeliest to be retried first.
            for failed in islice(
                self._repeatable.get(signals.fingerprint, ()), CANDIDATES_SEARCHED
            ):
                if failed.repeatable and failed.repeatable.holds(arrived_at):
                    return failed, Link.REPEATED
            return None, None
        named = self._by_id.get(signals.retry_of or "")
        if named and named.caller == caller:
            return named, Link.HEADER
        if signals.idempotency_key:
            return self._by_key.get(signals.idempotency_key), Link.IDEMPOTENCY_KEY
        if signals.position == (0, 0):
            return None, None
        same = islice(self._by_fingerprint.get(signals.fingerprint, ()), CANDIDATES_SEARCHED)
        earlier = [lineage for lineage in same if lineage.signals.position < signals.position]
        # One that has ended is the likelier original; then the nearest count; then the oldest.
        likeliest = max(earlier, key=lambda c: (not c.in_flight, c.signals.position), default=None)
        return likeliest, Link.INFERRED

    def _index(self, lineage: Lineage) -> None:
        self._by_id.update(dict.fromkeys(lineage.ids, lineage))
        self._by_fingerprint.setdefault(lineage.signals.fingerprint, {})[lineage] = None
        if lineage.signals.idempotency_key:
            self._by_key[lineage.signals.idempotency_key] = lineage

    def _unindex(self, lineage: Lineage) -> None:
        self._waiting_for_retry.pop(lineage, None)
        for request_id in lineage.ids:
            self._by_id.pop(request_id, None)
        signals = lineage.signals
        if signals.idempotency_key and self._by_key.get(signals.idempotency_key) is lineage:
            del self._by_key[signals.idempotency_key]
        _discard(self._by_fingerprint, lineage)
        if lineage.repeatable:
            lineage.repeatable = None
            _discard(self._repeatable, lineage)


def _discard(by_fingerprint: dict[str, dict[Lineage, None]], lineage: Lineage) -> None:
    same = by_fingerprint.get(lineage.signals.fingerprint, {})
    same.pop(lineage, None)
    if not same:
        by_fingerprint.pop(lineage.signals.fingerprint, None)
