"""Gives each lineage at most one verdict for each objective, and never revises one.

A miss is counted when its target passes, with the request still in flight, so a frozen engine burns
budget at once. Every decision is made from the times of events, so a late review changes only when
a verdict is counted and never what it is.
"""

import math
from collections import Counter
from collections.abc import Hashable, Iterable, Iterator, Mapping

import msgspec

from sidecar.ledger.agenda import Agenda
from sidecar.ledger.lineage import Lineage
from sidecar.ledger.rules import Rules
from sidecar.ledger.timeline import Timeline
from sidecar.observers import Observer
from sidecar.record import Objective, Outcome, Record, Verdict, WaitSource

_STREAMS_ONLY = frozenset(
    {Objective.FIRST_TOKEN, Objective.FIRST_USABLE, Objective.TPOT, Objective.SILENCE}
)
# These measure a response, so they do not run on while the caller gets ready to retry.
_PACE = frozenset({Objective.TPOT, Objective.SILENCE})
_WAIT = Objective.WAIT


class Progress(msgspec.Struct, gc=False):
    seconds: float
    # What the objective times has happened, so `seconds` is final.
    reached: bool = False


class _Alike(msgspec.Struct, gc=False):
    lineage: Lineage
    timeline: Timeline
    count: int = 1


def progress(objective: Objective, timeline: Timeline, now: float) -> Progress | None:
    """How a request in flight stands. None if the objective cannot be seen for it."""
    reply = timeline.reply
    if objective in (Objective.COMPLETION, Objective.DEADLINE):
        answered = reply.closed_at is not None and reply.pace.last_at
        return Progress((answered or now) - timeline.submitted_at)
    if reply.unreadable or (objective in _STREAMS_ONLY and not timeline.stream):
        return None
    first_at = reply.pace.first_at if timeline.stream else None
    match objective:
        case Objective.WAIT:
            return Progress(timeline.wait_until(first_at or now), first_at is not None)
        case Objective.FIRST_TOKEN:
            return Progress((first_at or now) - timeline.submitted_at, first_at is not None)
        case Objective.FIRST_USABLE:
            usable_at = reply.first_usable_at
            return Progress((usable_at or now) - timeline.submitted_at, usable_at is not None)
        case Objective.SILENCE:
            return Progress(reply.pace.silence(timeline.quiet_until(now)) or 0.0)
    return None


def on_time_without_a_miss(verdicts: Mapping[Objective, str]) -> Verdict:
    """A completed result is on time only if every target is known to have been met."""
    return Verdict.UNMEASURED if Verdict.UNMEASURED in verdicts.values() else Verdict.MET


def contradicts_miss(lineage: Lineage, timeline: Timeline, record: Record) -> bool:
    """Whether a request that was seen to wait too long is now said not to have."""
    missed = timeline.verdicts.get(_WAIT) is Verdict.MISSED
    return missed and record.wait_s is not None and record.wait_s <= lineage.targets[_WAIT]


class Judge:
    def __init__(self, rules: Rules, observer: Observer) -> None:
        self.classes = rules.classes
        self._observer = observer
        self._agenda: Agenda[Lineage] = Agenda()

    def begin(self, lineage: Lineage) -> None:
        rules = self.classes[lineage.class_name]
        lineage.targets = rules.targets
        lineage.excuse_abandonment_within = rules.excuse_abandonment_within

    def arrived(self, lineage: Lineage, now: float) -> None:
        """Nothing can pass sooner than the nearest target, so most need no review yet."""
        left = min(lineage.targets.values(), default=0) - (now - lineage.submitted_at)
        if left > 0 and lineage.deadline_at is None:
            self._agenda.schedule(lineage, left, now)
        else:
            self.review(lineage, now)

    def advance(self, now: float) -> None:
        for lineage in self._agenda.take_due(now):
            self.review(lineage, now)

    def review(self, lineage: Lineage, now: float, timeline: Timeline | None = None) -> None:
        """Count whatever is settled by now, and come back when the next target would pass."""
        timeline = timeline or (lineage.in_flight[-1] if lineage.in_flight else None)
        if lineage.completed or lineage.withdrawn or (timeline and not timeline.generates):
            return
        soonest = math.inf
        for objective, target in self._open(lineage):
            if timeline:
                state = progress(objective, timeline, now)
            else:
                state = None if objective in _PACE else Progress(now - lineage.submitted_at)
            if state is None:
                # Bytes that cannot be read now may be followed by ones that can.
                soonest = min(
                    soonest, target if timeline and timeline.reply.unreadable else math.inf
                )
                continue
            if state.reached:
                at_most = timeline.longest_wait(now) if timeline and objective is _WAIT else 0
                # Between the two, the engine's report or an estimate decides at the end.
                if state.seconds > target or at_most <= target:
                    self._settle(lineage, objective, state.seconds, target, timeline)
            elif state.seconds > target:
                self._give(lineage, objective, Verdict.MISSED, timeline)
            else:
                quiet = timeline and objective is Objective.SILENCE and timeline.quiet_for(now)
                soonest = min(soonest, target - (quiet or state.seconds))
        if soonest < math.inf:
            self._agenda.schedule(lineage, soonest, now)

    def ended(self, lineage: Lineage, timeline: Timeline, record: Record, now: float) -> None:
        """Call this while the timeline is still among the lineage's attempts in flight."""
        if lineage.completed:
            return
        if timeline.generates and record.outcome is Outcome.COMPLETED:
            self._judge_wait(lineage, timeline, record, now)
            self._judge_completed(lineage, timeline, record)
        elif timeline.generates:
            if record.first_token_s is not None:
                self._judge_wait(lineage, timeline, record, now)
            self.review(lineage, now, timeline)
        lineage.completed = record.outcome is Outcome.COMPLETED
        last = len(lineage.in_flight) == 1
        lineage.withdrawn = last and (not timeline.generates or self._is_excused(lineage, record))

    def close(self, lineage: Lineage) -> None:
        """No retry came."""
        if not lineage.withdrawn:
            for objective, _ in self._open(lineage):
                self._give(lineage, objective, Verdict.MISSED, None)
            self._give(lineage, Objective.ON_TIME, Verdict.MISSED, None)
        lineage.withdrawn = True

    def overdue(
        self, in_flight: Iterable[tuple[Lineage, Timeline]], now: float
    ) -> Counter[tuple[str, Objective]]:
        # A queued request has reached nothing, so one can answer for all that are like it.
        alike: dict[Hashable, _Alike] = {}
        missed = Verdict.MISSED
        for lineage, timeline in in_flight:
            verdicts, ask = lineage.verdicts, timeline.reply.ask
            if missed not in verdicts.values():
                continue
            kind: Hashable = timeline
            if timeline.dispatched_at is None:
                kind = lineage.class_name, ask.stream, ask.only_loads_model, *verdicts.items()
            if group := alike.get(kind):
                group.count += 1
            else:
                alike[kind] = _Alike(lineage, timeline)
        counts = Counter[tuple[str, Objective]]()
        for group in alike.values():
            for objective in self._overdue_for(group.lineage, group.timeline, now):
                counts[group.lineage.class_name, objective] += group.count
        return counts

    def _overdue_for(self, lineage: Lineage, timeline: Timeline, now: float) -> Iterator[Objective]:
        for objective, verdict in lineage.verdicts.items():
            if verdict is not Verdict.MISSED or objective is Objective.ON_TIME:
                continue
            state = progress(objective, timeline, now)
            if objective is Objective.SILENCE:
                late = timeline.quiet_for(now) > lineage.targets[objective]
            elif objective is Objective.WAIT:
                late = timeline.live_wait(now) is not None
            else:
                late = state is not None and not state.reached
            if late:
                yield objective

    def _open(self, lineage: Lineage) -> list[tuple[Objective, float]]:
        targets = lineage.targets
        if lineage.deadline_at is not None:
            targets = targets | {Objective.DEADLINE: lineage.deadline_at - lineage.submitted_at}
        latest = lineage.in_flight[-1] if lineage.in_flight else lineage.last_record
        streams = latest is not None and latest.stream
        return [
            (objective, target)
            for objective, target in targets.items()
            if objective not in lineage.verdicts and (streams or objective not in _STREAMS_ONLY)
        ]

    def _judge_completed(self, lineage: Lineage, timeline: Timeline, record: Record) -> None:
        measured = {
            Objective.FIRST_TOKEN: record.first_token_s,
            Objective.FIRST_USABLE: record.first_usable_s,
            Objective.TPOT: record.tpot_s,
            Objective.SILENCE: record.silence_s,
            Objective.COMPLETION: record.final_s,
            Objective.DEADLINE: record.final_s,
        }
        for objective, target in self._open(lineage):
            if (seconds := measured[objective]) is not None:
                self._settle(lineage, objective, seconds, target, timeline)
        self._give(lineage, Objective.ON_TIME, on_time_without_a_miss(lineage.verdicts), timeline)

    def _judge_wait(self, lineage: Lineage, timeline: Timeline, record: Record, now: float) -> None:
        if (target := lineage.targets.get(_WAIT)) is None:
            return
        bounded = record.engine_wait_source is WaitSource.UPPER_BOUND
        if record.engine_wait_s is not None and not bounded:
            seconds = timeline.before + (record.queue_s or 0) + record.engine_wait_s
            self._settle(lineage, _WAIT, seconds, target, timeline)
        else:
            whole = timeline.longest_wait(now) <= target
            self._settle(lineage, _WAIT, timeline.wait_until(now), target, timeline, whole=whole)

    def _is_excused(self, lineage: Lineage, record: Record) -> bool:
        if record.outcome is Outcome.ABANDONED:
            limit = lineage.excuse_abandonment_within
            return limit is not None and (record.ended_s or 0) <= limit
        return record.outcome in (Outcome.CLIENT_ERROR, Outcome.CANCELLED)

    def _settle(
        self,
        lineage: Lineage,
        objective: Objective,
        seconds: float,
        target: float,
        timeline: Timeline | None,
        *,
        whole: bool = True,
    ) -> None:
        verdict = Verdict.MISSED if seconds > target else Verdict.MET
        # A wait with an unknown part can be shown to have missed, but not to have met.
        if objective is Objective.WAIT and seconds <= target and (lineage.unmatched or not whole):
            verdict = Verdict.UNMEASURED
        # Nor can any time since submission, if the request lay unread for a time that is unknown.
        lay_unread = timeline and not (timeline.submission_known or lineage.unmatched)
        if lay_unread and verdict is Verdict.MET and objective not in _PACE:
            verdict = Verdict.UNMEASURED
        self._give(lineage, objective, verdict, timeline)

    def _give(
        self, lineage: Lineage, objective: Objective, verdict: Verdict, timeline: Timeline | None
    ) -> None:
        if objective in lineage.verdicts:
            return
        lineage.verdicts[objective] = verdict
        self._observer.verdict(lineage.class_name, objective, verdict)
        if timeline:
            timeline.verdicts[objective] = verdict
        elif record := lineage.last_record:
            # A new dict, because an observer may be reading the old one on another thread.
            record.verdicts = record.verdicts | {objective: verdict}
            short = record.wait_s is not None and record.wait_s <= lineage.targets.get(_WAIT, 0)
            if objective is _WAIT and verdict is Verdict.MISSED and short:
                # Its user was never served, so the wait did not end with this attempt.
                record.wait_s = None
            self._observer.request_revised(record)
        # Anyone can send a deadline that cannot be met, and that must not page.
        counts = objective is not Objective.DEADLINE or lineage.deadline_is_trusted
        if verdict is Verdict.MISSED and counts:
            self._give(lineage, Objective.ON_TIME, Verdict.MISSED, timeline)
