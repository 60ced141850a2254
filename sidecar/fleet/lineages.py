"""A lineage as the store knows it, and the verdicts that wait for the store's word."""

from dataclasses import dataclass, field
from typing import NamedTuple

import msgspec

from sidecar.config import Config
from sidecar.fleet.outbox import Outbox, Question, read_answer
from sidecar.fleet.sealing import seal
from sidecar.ledger.lineage import Lineage
from sidecar.ledger.link_keys import request_key
from sidecar.ledger.rules import rules_of
from sidecar.ledger.timeline import Timeline
from sidecar.ledger.tracker import RecentRecords
from sidecar.ledger.verdicts import Judge, on_time_without_a_miss
from sidecar.observers import Observer
from sidecar.record import Hasher, Objective, Record, Verdict


class Root(msgspec.Struct, array_like=True):
    """What holds for every attempt. Times are on the store's clock."""

    id: str
    class_name: str
    submitted_at: float
    deadline_at: float | None
    deadline_is_trusted: bool
    unmatched: bool


class _Claim(NamedTuple):
    verdict: Verdict
    # What it was written on, should it have to be taken off again.
    holder: Timeline | Record | None


class _LineageAnswer(msgspec.Struct, forbid_unknown_fields=True):
    owner: bool
    verdicts: dict[Objective, Verdict]
    granted: dict[Objective, bool]


class SharedJudge(Judge):
    """Writes a verdict on the record at once, and counts it when the store has granted it."""

    counts_at_once = False

    def __init__(
        self,
        config: Config,
        observer: Observer,
        hasher: Hasher,
        outbox: Outbox,
        recent: RecentRecords,
    ) -> None:
        super().__init__(rules_of(config), observer)
        self.hasher, self.outbox = hasher, outbox
        self._recent = recent

    def share(self, lineage: Lineage) -> "SharedLineage":
        if not isinstance(lineage.shared, SharedLineage):
            lineage.shared = SharedLineage(self, lineage)
        return lineage.shared

    def close(self, lineage: Lineage) -> None:
        self.share(lineage).given_up = not lineage.withdrawn
        super().close(lineage)

    def reconsider(self, lineage: Lineage, now: float, holder: Timeline | Record | None) -> None:
        """A miss was refused, so `on_time` is open again."""
        if lineage.completed and isinstance(holder, Timeline):
            self._give(lineage, Objective.ON_TIME, on_time_without_a_miss(lineage.verdicts), holder)
            self.rewrite(holder, holder.verdicts)
        elif self.share(lineage).given_up:
            self._give(lineage, Objective.ON_TIME, Verdict.MISSED, None)
        else:
            self.review(lineage, now)

    def rewrite(self, holder: Timeline | Record, verdicts: dict[Objective, Verdict]) -> None:
        holder.verdicts = verdicts
        if record := holder if isinstance(holder, Record) else self._recent.get(holder.id):
            record.verdicts = verdicts
            self._observer.request_revised(record)

    def _give(
        self, lineage: Lineage, objective: Objective, verdict: Verdict, timeline: Timeline | None
    ) -> None:
        if objective in lineage.verdicts:
            return
        shared = self.share(lineage)
        shared.claims[objective] = _Claim(verdict, timeline or lineage.last_record)
        super()._give(lineage, objective, verdict, timeline)
        shared.publish()


@dataclass(slots=True, eq=False)
class SharedLineage:
    judge: SharedJudge
    lineage: Lineage
    claims: dict[Objective, _Claim] = field(default_factory=dict)
    asked: dict[Objective, _Claim] = field(default_factory=dict)
    # Here or elsewhere. A store that has lost them, or was away, is told again.
    counted: dict[Objective, Verdict] = field(default_factory=dict)
    taken_over: bool = False
    given_up: bool = False

    def publish(self) -> None:
        if not self.judge.outbox.send(self):
            claims, self.claims = self.claims, {}
            self._settle_alone(claims)

    def question(self, offset: float) -> Question:
        lineage, hasher = self.lineage, self.judge.hasher
        key = request_key(hasher, lineage.caller, lineage.root_id)
        latest = next(reversed(lineage.ids))
        root = Root(
            lineage.root_id,
            lineage.class_name,
            lineage.submitted_at + offset,
            None if lineage.deadline_at is None else lineage.deadline_at + offset,
            lineage.deadline_is_trusted,
            lineage.unmatched,
        )
        self.asked, self.claims = self.claims, {}
        return {
            "do": "lineage",
            "key": key,
            "root": seal(hasher, key, root),
            "latest": seal(hasher, "id", latest),
            "requests": [request_key(hasher, lineage.caller, each) for each in lineage.ids],
            "idempotency": lineage.signals.idempotency_key or False,
            "fingerprint": lineage.signals.fingerprint,
            "position": lineage.signals.rank,
            "attempts": lineage.attempts,
            "ended": not lineage.in_flight and lineage.ended_at + offset,
            "repeatable": [at + offset for at in lineage.repeatable or ()] or False,
            "completed": lineage.completed,
            "taken_over": self.taken_over,
            "counted": self.counted,
            "claims": {objective: claim.verdict for objective, claim in self.asked.items()},
        }

    def answered(self, answer: bytes, offset: float, now: float) -> None:
        told = read_answer(answer, _LineageAnswer)
        asked, self.asked = self.asked, {}
        self.taken_over = not told.owner
        for objective, claim in asked.items():
            self._settle(objective, claim, granted=objective in told.granted)
        self.learn(told.verdicts)
        refused = asked.get(Objective.ON_TIME)
        if refused and told.owner and Objective.ON_TIME not in self.counted:
            self.lineage.verdicts.pop(Objective.ON_TIME, None)
            self.judge.reconsider(self.lineage, now, refused.holder)

    def unanswered(self, now: float) -> None:
        claims, self.asked, self.claims = self.asked | self.claims, {}, {}
        self._settle_alone(claims)

    def learn(self, verdicts: dict[Objective, Verdict]) -> None:
        known = self.lineage.verdicts
        for objective, verdict in verdicts.items():
            # Silence is timed against the target, which another replica may have and this not.
            if objective in self.lineage.targets or objective is not Objective.SILENCE:
                known[objective] = verdict
        self.counted |= verdicts

    def take_back(self, verdicts: dict[Objective, Verdict]) -> None:
        """A retry has come here, so what was refused while another had it is open again."""
        self.taken_over = self.given_up = False
        waiting = {objective: c.verdict for objective, c in (self.asked | self.claims).items()}
        self.lineage.verdicts = waiting
        self.learn(self.counted | verdicts)

    def _settle_alone(self, claims: dict[Objective, _Claim]) -> None:
        for objective, claim in claims.items():
            theirs = self.taken_over and claim.verdict is Verdict.MISSED
            self._settle(objective, claim, granted=not theirs and objective not in self.counted)

    def _settle(self, objective: Objective, claim: _Claim, *, granted: bool) -> None:
        if granted:
            self.counted[objective] = claim.verdict
            self.judge.count(self.lineage, objective, claim.verdict, claim.holder)
        elif holder := claim.holder:
            kept = {each: v for each, v in holder.verdicts.items() if each is not objective}
            self.judge.rewrite(holder, kept)
