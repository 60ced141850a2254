"""A clock that moves only when a test moves it."""

import heapq
import itertools
from collections.abc import Callable

WALL_AT_START = 1_700_000_000.0


class FakeTimer:
    def __init__(self, callback: Callable[[], None]) -> None:
        self.callback: Callable[[], None] | None = callback

    def cancel(self) -> None:
        self.callback = None


class FakeClock:
    def __init__(self, start: float = 0.0) -> None:
        self._now = start
        self._wall_offset = WALL_AT_START - start
        self._timers: list[tuple[float, int, FakeTimer]] = []
        self._order = itertools.count()

    def now(self) -> float:
        return self._now

    def wall(self) -> float:
        return self._now + self._wall_offset

    def call_later(self, delay: float, callback: Callable[[], None]) -> FakeTimer:
        timer = FakeTimer(callback)
        heapq.heappush(self._timers, (self._now + max(delay, 0.0), next(self._order), timer))
        return timer

    def advance(self, seconds: float) -> None:
        """Fire the timers that fall due, in order, each with `now()` at its own time."""
        end = self._now + seconds
        # The nanosecond lets ten timers of 0.1 s all fire in one second, despite rounding.
        while self._timers and self._timers[0][0] <= end + 1e-9:
            due, _, timer = heapq.heappop(self._timers)
            if timer.callback is not None:
                self._now = max(self._now, min(due, end))
                timer.callback()
        self._now = max(self._now, end)

    @property
    def pending(self) -> int:
        """How many timers are still set, for tests that look for a leak."""
        return sum(timer.callback is not None for _, _, timer in self._timers)
