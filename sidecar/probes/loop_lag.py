"""How late the sidecar's own event loop runs a timer, or reads a request."""

import asyncio
import math
from collections import deque

from sidecar.clock import Clock
from sidecar.observers import Sample
from sidecar.probes.polling import Round

TICK = 0.05
# As long as a slow scrape interval, so that no stall falls between two scrapes.
WINDOW = 60.0
# What arrived during a stall is read over the next few turns of the loop.
_CATCHING_UP = 0.5


class LoopLag:
    def __init__(self, clock: Clock) -> None:
        self._clock = clock
        self._due = math.inf
        self._stall = self._caught_up_at = 0.0
        self._ticked = asyncio.Event()
        self._longest = self._total = 0.0
        self._rounds: deque[tuple[float, float]] = deque()

    async def run(self) -> None:
        while True:
            self._ticked.clear()
            self._total = self.total()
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

    def note(self, seconds: float) -> None:
        """A request lay unread for this long. Timers can be on time while sockets fall behind."""
        self._longest = max(self._longest, seconds)

    def stalled_for(self) -> float:
        """How long the loop has just been, or still is, away from its sockets."""
        now = self._clock.now()
        return max(now - self._due, self._stall if now < self._caught_up_at else 0.0)

    def total(self) -> float:
        """The sum of its stalls so far, with the one that is under way."""
        late = self._clock.now() - self._due
        # Every timer is a little late, and over a long request that would add up.
        return self._total + (late if late >= TICK else 0.0)

    def _tick(self) -> None:
        now = self._clock.now()
        late = now - self._due
        self.note(late)
        if late >= self._stall or now >= self._caught_up_at:
            self._stall, self._caught_up_at = late, now + _CATCHING_UP
        self._ticked.set()
