"""How late the sidecar's own event loop runs a timer."""

import asyncio
from collections import deque

from sidecar.clock import Clock
from sidecar.observers import Sample
from sidecar.probes.polling import Round

TICK = 0.05
# As long as a slow scrape interval, so that no stall falls between two scrapes.
WINDOW = 60.0


class LoopLag:
    def __init__(self, clock: Clock) -> None:
        self._clock = clock
        self._due = 0.0
        self._ticked = asyncio.Event()
        self._longest = 0.0
        self._rounds: deque[tuple[float, float]] = deque()

    async def run(self) -> None:
        while True:
            self._ticked.clear()
            self._due = self._clock.now() + TICK
            timer = self._clock.call_later(TICK, self._tick)
            try:
                await self._ticked.wait()
            finally:
                timer.cancel()

    async def read(self) -> Round:
        now = self._clock.now()
        self._rounds.append((now, self._longest))
        self._longest = 0.0
        while self._rounds[0][0] < now - WINDOW:
            self._rounds.popleft()
        longest = max(lag for _, lag in self._rounds)
        return Round(True, [Sample("event_loop_lag_seconds", {}, longest)])

    def _tick(self) -> None:
        self._longest = max(self._longest, self._clock.now() - self._due)
        self._ticked.set()
