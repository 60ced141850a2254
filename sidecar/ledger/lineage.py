"""Joins a retry to the request that it repeats."""

import re
import zlib
from collections import OrderedDict
from collections.abc import Iterator, Mapping
from itertools import islice
from typing import TypeVar

import msgspec

from sidecar.ledger.repeats import NO_BODY, RepeatPeriod, repeat_period
from sidecar.ledger.timeline import Timeline
from sidecar.observers import TraceIds
from sidecar.record import Hasher, Link, Objective, Record, Verdict

_IDS_PER_LINEAGE = 32
_MOST_SEARCHED = 256
# A longer body is told apart by its length, its end, and a checksum of its first megabyte.
_HASHED_BYTES, _HASHED_END_BYTES, _CHECKSUMMED_BYTES = 64 * 1024, 16 * 1024, 1024 * 1024
_RANK_BASE = 100_000
_AMZ_ATTEMPT = re.compile(r"\battempt=(\d+)")
K = TypeVar("K")
# Whether a lineage has nothing in flight, and the position of its latest attempt.
_Rank = tuple[bool, tuple[int, int]]


class RetrySignals(msgspec.Struct, gc=False):
    """What a request's headers and body say about being a retry."""

    retry_of: str | None
    # Keyed hashes that include the caller, so that two callers never match.
    idempotency_key: str | None
    fingerprint: str
    # Attempts before this one, by the SDK's count and then by a gateway's.
    position: tuple[int, int]

    @property
    def claims_retry(self) -> bool:
        return self.retry_of is not None or self.position > (0, 0)

    @property
    def says_nothing(self) -> bool:
        """Only its body could show that it is a retry."""
        return not (self.claims_retry or self.idempotency_key)

    @property
    def rank(self) -> int:
        """`position` as one number, in the same order."""
        return self.position[0] * _RANK_BASE + self.position[1]


def position_of(rank: int) -> tuple[int, int]:
    return divmod(rank, _RANK_BASE)


def caller_of(headers: Mapping[str, str], hasher: Hasher) -> str:
    """Never the peer's address: one caller has many, and one gateway hides many callers."""
    return hasher.digest("caller", credential_of(headers), headers.get("x-sidecar-tenant", ""))


def credential_of(headers: Mapping[str, str]) -> str:
    """The API key, in whichever header this client's SDK puts it."""
    if authorization := headers.get("authorization"):
        return authorization.split(maxsplit=1)[-1] if authorization.strip() else ""
    return headers.get("x-api-key") or headers.get("api-key") or ""


def read_retry_signals(
    headers: Mapping[str, str], caller: str, path: str, body: bytes, hasher: Hasher
) -> RetrySignals:
    get, size, by_sdk, by_gateway = headers.get, len(body), 0, 0
    if count := get("x-stainless-retry-count"):
        by_sdk = _number(count)
    if (amz := get("amz-sdk-request")) and (attempt := _AMZ_ATTEMPT.search(amz)):
        by_sdk = max(by_sdk, _number(attempt[1]) - 1)
    if count := get("x-envoy-attempt-count"):
        by_gateway = max(0, _number(count) - 1)
    if size > _HASHED_BYTES:
        checksum = zlib.crc32(memoryview(body)[:_CHECKSUMMED_BYTES])
        body = checksum.to_bytes(4) + body[-_HASHED_END_BYTES:]
    digest = hasher.digest("request", f"{caller} {size} {path}", body)
    key = get("idempotency-key") or get("amz-sdk-invocation-id")
    return RetrySignals(
        get("x-sidecar-retry-of") or None,
        hasher.digest("idempotency", caller, path, key) if key else None,
        digest if size else NO_BODY + digest,
        (by_sdk, by_gateway),
    )


def _number(text: str) -> int:
    return int(text) if len(text) < 6 and text.isascii() and text.isdigit() else 0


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
    ids: dict[str, TraceIds | None] = {}
    in_flight: list[Timeline] = []
    last_record: Record | None = None
    ended_at: float = 0.0
    # The part of its wait that its ended attempts have as their own.
    counted_wait: float = 0.0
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
            deadline_at=root.own_deadline_at,
            deadline_is_trusted=root.hints.trusted,
            unmatched=False,
            signals=signals,
        )

    def count_wait(self, timeline: Timeline, record: Record) -> float:
        """The waiting that an attempt which has just ended adds to that of the earlier ones."""
        waited = (record.queue_s or 0.0) + (record.engine_wait_s or 0.0)
        # An earlier attempt that is still in flight will count its own part of this.
        if record.before_s and self.in_flight[0] is timeline:
            waited += max(0.0, record.before_s - self.counted_wait)
        self.counted_wait += waited
        return waited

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
        self.waiting_for_retry: OrderedDict[Lineage, None] = OrderedDict()
        # First attempts in flight. Few are ever looked for, so they are indexed only then.
        self._unindexed: dict[Lineage, None] = {}

    def start(
        self, timeline: Timeline, caller: str, signals: RetrySignals, *, unmatched: bool
    ) -> Lineage:
        lineage = Lineage.of(timeline, caller, signals)
        if unmatched:
            lineage.unmatched, lineage.attempts = True, max(1, sum(signals.position))
        self._add(lineage, timeline, Link.UNMATCHED if unmatched else None)
        self._unindexed[lineage] = None
        return lineage

    def join(
        self,
        timeline: Timeline,
        signals: RetrySignals,
        lineage: Lineage,
        link: Link,
        latest_id: str | None = None,
    ) -> None:
        """Adds a client's retry. `latest_id` is its latest attempt, if another sidecar had that."""
        named = signals.retry_of if link is Link.HEADER else None
        signals.idempotency_key = signals.idempotency_key or lineage.signals.idempotency_key
        parent_id = named or latest_id or next(reversed(lineage.ids))
        self._unindex(lineage)
        lineage.signals = signals
        self.repeat(lineage, timeline, parent_id, link)

    def repeat(self, lineage: Lineage, timeline: Timeline, parent_id: str, link: Link) -> None:
        """Adds an attempt with the signals of the one before, as a sidecar's own retry has."""
        self._unindex(lineage)
        timeline.parent_id, timeline.previous_trace = parent_id, lineage.ids.get(parent_id)
        self._add(lineage, timeline, link)
        self._index_new()
        self._index(lineage)

    def forget(self, lineage: Lineage) -> None:
        """Another sidecar has taken it over."""
        self._unindex(lineage)
        lineage.withdrawn = True

    def holding(self, request_id: str) -> Lineage | None:
        self._index_new()
        return self._by_id.get(request_id)

    def joinable(self) -> list[Lineage]:
        self._index_new()
        return list(dict.fromkeys(self._by_id.values()))

    def _add(self, lineage: Lineage, timeline: Timeline, link: Link | None) -> None:
        lineage.withdrawn = False
        lineage.attempts += 1
        lineage.in_flight.append(timeline)
        lineage.ids[timeline.id] = timeline.trace
        if len(lineage.ids) > _IDS_PER_LINEAGE:
            del lineage.ids[next(iter(lineage.ids))]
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
            self.waiting_for_retry[lineage] = None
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
        while self.waiting_for_retry:
            oldest = next(iter(self.waiting_for_retry))
            expired = now - oldest.ended_at >= self.retry_window
            if not expired and len(self.waiting_for_retry) <= self._max_waiting:
                return
            self._unindex(oldest)
            yield oldest, not expired

    def find(
        self, caller: str, signals: RetrySignals, arrived_at: float
    ) -> tuple[Lineage, Link] | None:
        if signals.says_nothing:
            if signals.fingerprint not in self._repeatable:
                return None
            # The first to fail is the likeliest to be retried first.
            for failed in islice(self._repeatable[signals.fingerprint], _MOST_SEARCHED):
                if failed.is_repeated_at(arrived_at):
                    return failed, Link.REPEATED
            return None
        self._index_new()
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

    def _index_new(self) -> None:
        for lineage in self._unindexed:
            self._index(lineage)
        self._unindexed.clear()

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
            self._unindexed.pop(lineage, None)
            return
        lineage.rank = None
        self.waiting_for_retry.pop(lineage, None)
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
