"""One look at every request in flight and every task, in slices that let the streams run."""

import asyncio
import heapq
import math
from collections import Counter, defaultdict
from collections.abc import AsyncIterator, Iterable
from dataclasses import dataclass, field
from operator import attrgetter, itemgetter
from typing import TypeVar

from sidecar.clock import Clock
from sidecar.config import Config
from sidecar.ledger.cohorts import Cohort, cohorts_of
from sidecar.ledger.task import Task
from sidecar.ledger.timeline import Timeline
from sidecar.ledger.tracker import Tracker
from sidecar.record import Phase

T = TypeVar("T")
SLICE = 250
_LONGEST_WAITS = 12
_NEWEST_TASKS = 8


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

    def add(self, cohort: Cohort, target: float, now: float) -> None:
        counts, size = self.classes[cohort.class_name], len(cohort.timelines)
        counts.phases[cohort.phase] += size
        self.upstreams[cohort.upstream] += size
        waiting = cohort.waiting(now)
        if cohort.phase is Phase.AWAITING_OUTPUT:
            counts.unseen += sum(each.generates and not each.stream for each in cohort.timelines)
            counts.unseen -= sum(not each.stream for _, each in waiting)
        if waiting:
            longest = heapq.nlargest(_LONGEST_WAITS, waiting, itemgetter(0))
            counts.waiting += len(waiting)
            counts.overdue += sum(wait > target for wait, _ in waiting)
            counts.oldest_wait_s = max(counts.oldest_wait_s, longest[0][0])
            self.waiting += ((wait > target, wait, each) for wait, each in longest)
            self.waiting = heapq.nlargest(_LONGEST_WAITS, self.waiting, itemgetter(0, 1))


async def take_census(tracker: Tracker, config: Config, clock: Clock) -> Census:
    census = Census(clock.now())
    targets = {name: settings.targets.wait for name, settings in config.classes.items()}
    async for timelines in _slices(tracker.in_flight.values()):
        now = clock.now()
        for cohort in cohorts_of(each for each in timelines if each.ended_at is None):
            census.add(cohort, targets.get(cohort.class_name) or math.inf, now)
    return census


async def newest_tasks(tracker: Tracker) -> list[Task]:
    newest: list[Task] = []
    async for tasks in _slices(tracker.tasks.all()):
        newest = sorted(newest + tasks, key=attrgetter("submitted_at"))[-_NEWEST_TASKS:]
    return newest[::-1]


async def _slices(items: Iterable[T]) -> AsyncIterator[list[T]]:
    held = list(items)
    for start in range(0, len(held), SLICE):
        if start:
            await asyncio.sleep(0)
        yield held[start : start + SLICE]
