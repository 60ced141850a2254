"""Things to look at again at a later time."""

import heapq
import itertools
from collections.abc import Iterator
from typing import Generic, Protocol, TypeVar

# A heap cannot drop an entry, so none is left in it for longer than this.
_LONGEST_SLEEP = 5.0


class Scheduled(Protocol):
    due: float | None


T = TypeVar("T", bound=Scheduled)


class Agenda(Generic[T]):
    """An item may come up early, never late. Schedule it again if it still matters."""

    def __init__(self) -> None:
        self._heap: list[tuple[float, int, T]] = []
        self._order = itertools.count()

    def schedule(self, item: T, delay: float, now: float) -> None:
        due = now + min(max(delay, 0), _LONGEST_SLEEP)
        if item.due is None or due < item.due:
            item.due = due
            heapq.heappush(self._heap, (due, next(self._order), item))

    def take_due(self, now: float) -> Iterator[T]:
        taken = []
        while self._heap and self._heap[0][0] <= now:
            due, _, item = heapq.heappop(self._heap)
            if item.due == due:
                item.due = None
                taken.append(item)
        return iter(taken)
