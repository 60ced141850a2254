"""Asks the store which lineage a request belongs to, if it is a retry."""

from collections.abc import Callable
from dataclasses import dataclass, field
from typing import NamedTuple

import msgspec

from sidecar.fleet.lineages import Root
from sidecar.fleet.outbox import Count, Question, read_answer
from sidecar.fleet.sealing import JunkError, seal, unseal
from sidecar.ledger.lineage import RetrySignals
from sidecar.ledger.link_keys import request_key
from sidecar.ledger.timeline import Timeline
from sidecar.record import Hasher, Link, Objective, Verdict


class Found(NamedTuple):
    # Its times are on this sidecar's clock.
    root: Root
    latest_id: str
    attempts: int
    link: Link
    verdicts: dict[Objective, Verdict]
    idempotency_key: str | None


class _StoredLineage(msgspec.Struct):
    root: str
    latest: str
    attempts: Count
    link: Link
    verdicts: dict[Objective, Verdict]
    key: str
    idempotency: str | None = None


class _LookupAnswer(msgspec.Struct, forbid_unknown_fields=True):
    lineage: _StoredLineage | None = None
    # It names a request that completed, so it is no retry.
    completed: bool = False


@dataclass(slots=True, eq=False)
class Lookup:
    hasher: Hasher
    timeline: Timeline
    caller: str
    signals: RetrySignals
    done: Callable[["Lookup", float], None]
    # Announces the request as the root of a new lineage, should the store find none to join.
    # A second exchange for that would come too late for a retry that is sent at once.
    as_root: Callable[[float], Question] | None = None
    found: Found | None = None
    repeats_completed: bool = False
    # What has happened to the request meanwhile, to be done in order once it has its place.
    held: list[Callable[[], object]] = field(default_factory=list)

    def question(self, offset: float) -> Question:
        hasher, signals, named = self.hasher, self.signals, self.signals.retry_of
        return {
            "do": "lookup",
            "request": request_key(hasher, self.caller, self.timeline.id),
            "latest": seal(hasher, "id", self.timeline.id),
            "named": request_key(hasher, self.caller, named) if named else False,
            "idempotency": signals.idempotency_key or False,
            "fingerprint": signals.fingerprint,
            "says_nothing": signals.says_nothing,
            "position": signals.rank,
            "arrived": self.timeline.arrived_at + offset,
            "as_root": self.as_root(offset) if self.as_root else False,
        }

    def answered(self, answer: bytes, offset: float, now: float) -> None:
        told = read_answer(answer, _LookupAnswer)
        if kept := told.lineage:
            root = unseal(self.hasher, kept.key, kept.root, Root)
            # Callers never cross, whatever the store was made to point at.
            if kept.key != request_key(self.hasher, self.caller, root.id):
                raise JunkError
            latest = unseal(self.hasher, "id", kept.latest, str)
            # Two clocks are matched only to within a round trip, and no wait is negative.
            root.submitted_at = min(root.submitted_at - offset, self.timeline.arrived_at)
            if root.deadline_at is not None:
                root.deadline_at -= offset
            self.found = Found(
                root, latest, kept.attempts, kept.link, kept.verdicts, kept.idempotency
            )
        self.repeats_completed = told.completed
        self.done(self, now)

    def unanswered(self, now: float) -> None:
        self.done(self, now)
