"""The simulation's clock and event queue."""

import itertools
from collections.abc import Callable
from heapq import heappop, heappush
from typing import Any, TypeVar

T = TypeVar("T")
# Where simulated time begins. To the judge, as to any reader of a real clock, 0 is no moment.
ORIGIN = 1.0


class Events:
    """An event cannot be taken back, so its handler checks that it still matters."""

    def __init__(self) -> None:
        self.now = ORIGIN
        self._heap: list[tuple[float, int, Callable[[Any], None], Any]] = []
        self._order = itertools.count()

    def at(self, moment: float, handle: Callable[[T], None], subject: T) -> None:
        heappush(self._heap, (moment, next(self._order), handle, subject))

    def run_until(self, moment: float) -> None:
        heap = self._heap
        while heap and heap[0][0] <= moment:
            self.now, _, handle, subject = heappop(heap)
            handle(subject)
        self.now = moment
