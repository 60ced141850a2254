"""One look at every request in flight and every task, in slices that let the streams run."""

import asyncio
import heapq
from collections import Counter, defaultdict
from collections.abc import AsyncIterator, Iterable
from dataclasses import dataclass, field
from operator import attrgetter, itemgetter
from typing import TypeVar

from sidecar.admin.live.earlier import TASKS
from sidecar.clock import Clock
from sidecar.ledger.cohorts import Cohort, cohorts_of
from sidecar.ledger.task import Task
from sidecar.ledger.timeline import Timeline
from sidecar.ledger.tracker import Tracker
from sidecar.record import Objective, Phase

T = TypeVar("T")
SLICE = 250
_LONGEST_WAITS = 12


@dataclass(slots=True)
class ClassCensus:
    phases: Counter[Phase] = field(default_factory=Counter)
    waiting: int = 0
    overdue: int = 0
    oldest_wait_s: float = 0.0
    # At the engine, not streaming, and not seen to be waiting.
    unseen: int = 0


@dataclass(slots=True)
class Census:
    at: float
    classes: defaultdict[str, ClassCensus] = field(default_factory=lambda: defaultdict(ClassCensus))
    upstreams: Counter[str | None] = field(default_factory=Counter)
    # Whether it is overdue, its wait, and the request. The overdue come first, then the longest.
    waiting: list[tuple[bool, float, Timeline]] = field(default_factory=list)

    def add(self, cohort: Cohort, tracker: Tracker, now: float) -> None:
        counts, size = self.classes[cohort.class_name], len(cohort.timelines)
        counts.phases[cohort.phase] += size
        self.upstreams[cohort.upstream] += size
        waiting = cohort.waiting(now)
        if cohort.phase is Phase.AWAITING_OUTPUT:
            counts.unseen += sum(each.generates and not each.stream for each in cohort.timelines)
            counts.unseen -= sum(not each.stream for _, each in waiting)
        if not waiting:
            return
        overdue = _overdue_waits(tracker, cohort.timelines, now)
        for name, count in overdue.items():
            self.classes[name].overdue += count
        counts.waiting += len(waiting)
        counts.oldest_wait_s = max(counts.oldest_wait_s, *map(itemgetter(0), waiting))
        # Asking about each request is slow, and is needed only if they differ.
        if overdue.total() in (0, len(waiting)):
            rows = [(bool(overdue), wait, each) for wait, each in waiting]
        else:
            rows = [(bool(_overdue_waits(tracker, [each], now)), w, each) for w, each in waiting]
        self.waiting = heapq.nlargest(_LONGEST_WAITS, self.waiting + rows, itemgetter(0, 1))


async def take_census(tracker: Tracker, clock: Clock) -> Census:
    census = Census(clock.now())
    async for timelines in _slices(tracker.in_flight.values()):
        now = clock.now()
        tracker.advance(now)
        for cohort in cohorts_of(each for each in timelines if each.ended_at is None):
            census.add(cohort, tracker, now)
    return census


def _overdue_waits(tracker: Tracker, timelines: list[Timeline], now: float) -> Counter[str]:
    overdue = tracker.overdue(timelines, now)
    return Counter({name: n for (name, target), n in overdue.items() if target is Objective.WAIT})


async def newest_tasks(tracker: Tracker) -> list[Task]:
    """Lone tool calls get only the places left over, since they can far outnumber real tasks."""
    newest: list[Task] = []
    async for tasks in _slices(tracker.tasks.all()):
        newest = sorted(newest + tasks, key=_claim_to_a_place)[-TASKS:]
    return sorted(newest, key=attrgetter("submitted_at"))[::-1]


def _claim_to_a_place(task: Task) -> tuple[bool, float]:
    return not task.inferred or task.calls > 1, task.submitted_at


async def _slices(items: Iterable[T]) -> AsyncIterator[list[T]]:
    held = list(items)
    for start in range(0, len(held), SLICE):
        if start:
            await asyncio.sleep(0)
        yield held[start : start + SLICE]
