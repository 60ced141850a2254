"""One look at every request in flight and every task, in slices that let the streams run."""

import asyncio
import heapq
from collections import Counter, defaultdict
from collections.abc import AsyncIterator, Iterable
from dataclasses import dataclass, field
from operator import attrgetter, itemgetter
from typing import TypeVar

from sidecar.clock import Clock
from sidecar.config import Config
from sidecar.record import Phase
from sidecar.tracking.task import Task
from sidecar.tracking.timeline import Timeline
from sidecar.tracking.tracker import Tracker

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
    # At the engine and not streaming, so nothing shows whether they still wait.
    unseen: int = 0


@dataclass(slots=True)
class Census:
    at: float
    classes: defaultdict[str, ClassCensus] = field(default_factory=lambda: defaultdict(ClassCensus))
    upstreams: Counter[str | None] = field(default_factory=Counter)
    # Whether it is overdue, its wait, and the request. The overdue come first, then the longest.
    waiting: list[tuple[bool, float, Timeline]] = field(default_factory=list)


async def take_census(tracker: Tracker, config: Config, clock: Clock) -> Census:
    census = Census(clock.now())
    targets = {name: settings.targets.wait for name, settings in config.classes.items()}
    async for timelines in _slices(tracker.in_flight.values()):
        now = clock.now()
        for timeline in timelines:
            if timeline.ended_at is not None:
                continue
            counts, phase = census.classes[timeline.class_name], timeline.phase
            counts.phases[phase] += 1
            census.upstreams[timeline.upstream] += 1
            if (wait := timeline.live_wait(now)) is None:
                counts.unseen += phase is Phase.AWAITING_OUTPUT and timeline.generates
                continue
            target = targets.get(timeline.class_name)
            overdue = target is not None and wait > target
            counts.waiting += 1
            counts.overdue += overdue
            counts.oldest_wait_s = max(counts.oldest_wait_s, wait)
            census.waiting.append((overdue, wait, timeline))
        census.waiting = heapq.nlargest(_LONGEST_WAITS, census.waiting, itemgetter(0, 1))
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
