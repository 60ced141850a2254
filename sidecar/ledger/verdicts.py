"""Gives each lineage at most one verdict for each objective, and never revises one.

A miss is counted when its target passes, with the request still in flight, so a frozen engine burns
budget at once. Every decision is made from the times of events, so a late review changes only when
a verdict is counted and never what it is.
"""

import math
from collections import Counter
from collections.abc import Hashable, Iterable, Iterator, Mapping
from itertools import chain, filterfalse
from operator import attrgetter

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
# The field of a completed request's record that each is judged by.
_MEASURED_BY = {
    Objective.FIRST_TOKEN: "first_token_s",
    Objective.FIRST_USABLE: "first_usable_s",
    Objective.TPOT: "tpot_s",
    Objective.SILENCE: "silence_s",
    Objective.COMPLETION: "final_s",
    Objective.DEADLINE: "final_s",
}
# Reading a member from its enum is slow, and these are read for each request.
_WAIT, _ON_TIME, _COMPLETED = Objective.WAIT, Objective.ON_TIME, Outcome.COMPLETED
_MET, _MISSED, _UNMEASURED = Verdict.MET, Verdict.MISSED, Verdict.UNMEASURED
_is_completed = attrgetter("completed")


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
    return _UNMEASURED if _UNMEASURED in verdicts.values() else _MET


def contradicts_miss(lineage: Lineage, timeline: Timeline, record: Record) -> bool:
    """Whether a request that was seen to wait too long is now said not to have."""
    missed = timeline.verdicts.get(_WAIT) is _MISSED
    return missed and record.wait_s is not None and record.wait_s <= lineage.targets[_WAIT]


class Judge:
    counts_at_once = True

    def __init__(self, rules: Rules, observer: Observer) -> None:
        self.classes = rules.classes
        self._observer = observer
        self._agenda: Agenda[Lineage] = Agenda()
        self._arrivals: list[Lineage] = []
        # If a list is put here, each `on_time` verdict joins it, with what it was written on.
        self.on_time: list[tuple[Timeline | Record, Verdict]] | None = None

    def begin(self, lineage: Lineage) -> None:
        rules = self.classes[lineage.class_name]
        lineage.targets = rules.targets
        lineage.excuse_abandonment_within = rules.excuse_abandonment_within

    def arrived(self, lineage: Lineage) -> None:
        self._arrivals.append(lineage)

    def advance(self, now: float) -> None:
        arrivals, self._arrivals = self._arrivals, []
        for lineage in chain(filterfalse(_is_completed, arrivals), self._agenda.take_due(now)):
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
                self._give(lineage, objective, _MISSED, timeline)
            else:
                passed = state.seconds
                if timeline and objective is Objective.SILENCE:
                    passed = timeline.quiet_for(now) or passed
                # What is sure of a wait can jump to all of its time without output.
                elif timeline and objective is _WAIT and timeline.longest_wait(now) <= target:
                    passed = timeline.longest_wait(now)
                soonest = min(soonest, target - passed)
        if soonest < math.inf:
            self._agenda.schedule(lineage, soonest, now)

    def ended(self, lineage: Lineage, timeline: Timeline, record: Record, now: float) -> None:
        """Call this while the timeline is still among the lineage's attempts in flight."""
        if lineage.completed:
            return
        generates, completed = timeline.generates, record.outcome is _COMPLETED
        if generates and completed:
            self._judge_wait(lineage, timeline, record, now)
            self._judge_completed(lineage, timeline, record)
        elif generates:
            if record.first_token_s is not None:
                self._judge_wait(lineage, timeline, record, now)
            self.review(lineage, now, timeline)
        excused = not generates or (not completed and self._is_excused(lineage, record))
        lineage.completed, lineage.withdrawn = completed, excused and len(lineage.in_flight) == 1

    def close(self, lineage: Lineage) -> None:
        """No retry came."""
        if not lineage.withdrawn:
            for objective, _ in self._open(lineage):
                self._give(lineage, objective, _MISSED, None)
            self._give(lineage, _ON_TIME, _MISSED, None)
        lineage.withdrawn = True

    def overdue(
        self, in_flight: Iterable[tuple[Lineage, Timeline]], now: float
    ) -> Counter[tuple[str, Objective]]:
        # A queued request has reached nothing, so one can answer for all that are like it.
        alike: dict[Hashable, _Alike] = {}
        for lineage, timeline in in_flight:
            verdicts, ask = lineage.verdicts, timeline.reply.ask
            if _MISSED not in verdicts.values():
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
            for objective in self.overdue_for(group.lineage, group.timeline, now):
                counts[group.lineage.class_name, objective] += group.count
        return counts

    def overdue_for(self, lineage: Lineage, timeline: Timeline, now: float) -> Iterator[Objective]:
        for objective, verdict in lineage.verdicts.items():
            if verdict is not _MISSED or objective is _ON_TIME:
                continue
            state = progress(objective, timeline, now)
            if objective is Objective.SILENCE:
                late = timeline.quiet_for(now) > lineage.targets[objective]
            elif objective is _WAIT:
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
        for objective, target in self._open(lineage):
            if (seconds := getattr(record, _MEASURED_BY[objective])) is not None:
                self._settle(lineage, objective, seconds, target, timeline)
        self._give(lineage, _ON_TIME, on_time_without_a_miss(lineage.verdicts), timeline)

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
        verdict = _MET
        if seconds > target:
            verdict = _MISSED
        # A wait with an unknown part can be shown to have missed, but not to have met.
        elif objective is _WAIT and (lineage.unmatched or not whole):
            verdict = _UNMEASURED
        # Nor can any time since submission, if the request lay unread for a time that is unknown.
        elif timeline and not (timeline.submission_known or lineage.unmatched):
            verdict = _MET if objective in _PACE else _UNMEASURED
        self._give(lineage, objective, verdict, timeline)

    def count(
        self,
        lineage: Lineage,
        objective: Objective,
        verdict: Verdict,
        holder: Timeline | Record | None,
    ) -> None:
        self._observer.verdict(lineage.class_name, objective, verdict)
        if objective is _ON_TIME and self.on_time is not None and holder:
            self.on_time.append((holder, verdict))

    def _give(
        self, lineage: Lineage, objective: Objective, verdict: Verdict, timeline: Timeline | None
    ) -> None:
        if objective in lineage.verdicts:
            return
        lineage.verdicts[objective] = verdict
        if self.counts_at_once:
            self.count(lineage, objective, verdict, timeline or lineage.last_record)
        if timeline:
            timeline.verdicts[objective] = verdict
        elif record := lineage.last_record:
            # A new dict, because an observer may be reading the old one on another thread.
            record.verdicts = record.verdicts | {objective: verdict}
            short = record.wait_s is not None and record.wait_s <= lineage.targets.get(_WAIT, 0)
            if objective is _WAIT and verdict is _MISSED and short:
                # Its user was never served, so the wait did not end with this attempt.
                record.wait_s = None
            self._observer.request_revised(record)
        # Anyone can send a deadline that cannot be met, and that must not page.
        if verdict is _MISSED and (objective != Objective.DEADLINE or lineage.deadline_is_trusted):
            self._give(lineage, _ON_TIME, _MISSED, timeline)
