"""Puts each request in its lineage and its task, and has both judged as events come in.

`Tracker` feeds it live requests, and the merger of journals feeds it stored ones.
"""

import math
from collections import Counter
from collections.abc import Iterable

from sidecar.config.schema import Limits
from sidecar.ledger.lineage import Lineage, Lineages, RetrySignals
from sidecar.ledger.rules import Rules
from sidecar.ledger.task import Task
from sidecar.ledger.tasks import Tasks
from sidecar.ledger.timeline import Timeline
from sidecar.ledger.verdicts import Judge
from sidecar.observers import Faults, Observer, Workaround
from sidecar.record import Link, Objective, Outcome, Record


class Ledger:
    """A fault in linking or judging is counted, and the request still arrives and ends."""

    def __init__(self, rules: Rules, limits: Limits, observer: Observer, faults: Faults) -> None:
        self.in_flight: dict[str, Timeline] = {}
        self.lineages = Lineages(rules.retry_window, limits.max_lineages)
        self.tasks = Tasks(rules, limits, observer)
        self._judge = Judge(rules, observer)
        self._observer, self._faults = observer, faults
        self._groups: dict[Timeline, tuple[Lineage, Task | None]] = {}

    def apply(self, rules: Rules) -> None:
        """Lineages and tasks that have begun keep the targets that they began with."""
        self.lineages.retry_window = rules.retry_window
        self._judge.classes = rules.classes
        self.tasks.classes |= rules.classes

    def enter(
        self,
        timeline: Timeline,
        caller: str,
        signals: RetrySignals,
        *,
        repeats_completed: bool,
        original: tuple[Lineage, Link] | None = None,
    ) -> None:
        """`original` is what it repeats, if that is known. Otherwise the signals must show it."""
        if self.lineages.waiting_for_retry:
            self._expire_lineages(timeline.arrived_at)
        lineage = self._link(timeline, caller, signals, repeats_completed, original)
        self._enter(timeline, lineage)

    def enter_again(self, timeline: Timeline, lineage: Lineage, parent_id: str, link: Link) -> None:
        """For an attempt that a sidecar made itself."""
        try:
            self.lineages.repeat(lineage, timeline, parent_id, link)
        except Exception:
            self._faults.report("measuring")
            lineage = self._start_lineage(timeline, lineage.caller, lineage.signals, unmatched=True)
        self._enter(timeline, lineage)

    def review(self, timeline: Timeline, now: float) -> None:
        """Gives the verdicts that its latest event has settled."""
        self._judge.review(self._groups[timeline][0], now, timeline)

    def leave(self, timeline: Timeline, record: Record) -> None:
        """Takes an ended request out of flight. Its record gains the verdicts that it decided."""
        now = timeline.ended_at or 0.0
        del self.in_flight[timeline.id]
        lineage, task = self._groups.pop(timeline)
        try:
            self._judge.ended(lineage, timeline, record, now)
        except Exception:
            self._faults.report("measuring")
            # Or it would wait for a retry, and then be counted as a miss.
            lineage.completed |= record.outcome is Outcome.COMPLETED
        record.verdicts = timeline.verdicts
        self._ended(timeline, lineage, record)
        self.lineages.leave(lineage, timeline, record, now)
        if task:
            self.tasks.call_ended(task, timeline, record, now)
        if not lineage.completed:
            self._judge.review(lineage, now)
            self._expire_lineages(now)

    def advance(self, now: float) -> None:
        """Counts the misses, and ends the lineages and tasks, whose time has come."""
        self._judge.advance(now)
        self._expire_lineages(now)
        self.tasks.advance(now)

    def shut_down(self, now: float) -> None:
        """No retry can come, and no further call of a task that is not kept."""
        self.advance(now)
        self._expire_lineages(math.inf)
        for task in [] if self.tasks.are_kept else list(self.tasks.open):
            self.tasks.end(task, now, "shutdown")

    def overdue(self, timelines: Iterable[Timeline], now: float) -> Counter[tuple[str, Objective]]:
        """Which of these requests in flight are past a target now, by class and objective."""
        return self._judge.overdue(((self._groups[each][0], each) for each in timelines), now)

    def is_overdue(self, timeline: Timeline, now: float) -> bool:
        return any(self._judge.overdue_for(self.lineage_of(timeline), timeline, now))

    def lineage_of(self, timeline: Timeline) -> Lineage:
        return self._groups[timeline][0]

    def _arrived(self, timeline: Timeline, lineage: Lineage) -> None:
        """For a subclass to report it."""

    def _ended(self, timeline: Timeline, lineage: Lineage, record: Record) -> None:
        """For a subclass to report it."""

    def _closed(self, lineage: Lineage) -> None:
        """For a subclass to report that no retry can join it here any more."""

    def _link(
        self,
        timeline: Timeline,
        caller: str,
        signals: RetrySignals,
        repeats_completed: bool,
        original: tuple[Lineage, Link] | None = None,
    ) -> Lineage:
        try:
            if found := original or self.lineages.find(caller, signals, timeline.arrived_at):
                self.lineages.join(timeline, signals, *found)
                return found[0]
        except Exception:
            self._faults.report("measuring")
        unmatched = signals.claims_retry and not repeats_completed
        return self._start_lineage(timeline, caller, signals, unmatched=unmatched)

    def _start_lineage(
        self, timeline: Timeline, caller: str, signals: RetrySignals, *, unmatched: bool
    ) -> Lineage:
        lineage = self.lineages.start(timeline, caller, signals, unmatched=unmatched)
        self._judge.begin(lineage)
        return lineage

    def _enter(self, timeline: Timeline, lineage: Lineage) -> None:
        self.in_flight[timeline.id] = timeline
        self._groups[timeline] = lineage, None
        try:
            self._arrived(timeline, lineage)
            if timeline.hints.task:
                self._join_task(timeline, lineage)
            self._judge.arrived(lineage)
        except Exception:
            self._faults.report("measuring")

    def _join_task(self, timeline: Timeline, lineage: Lineage) -> None:
        name, task = timeline.hints.task, self._groups[timeline][1]
        if name and task is None:
            task = self.tasks.call_began(lineage.caller, name, timeline, timeline.uploaded_at)
        self._groups[timeline] = lineage, task

    def _expire_lineages(self, now: float) -> None:
        for lineage, evicted in self.lineages.take_expired(now):
            if evicted:
                self._observer.worked_around(Workaround.LINEAGE_EVICTED)
            self._judge.close(lineage)
            self._closed(lineage)
