"""Time as a dependency, so that tests can move it themselves."""

import asyncio
import time
from collections.abc import Callable
from typing import Protocol

# How long the reads of one turn of the loop may share a time.
_SHARED_FOR = 0.02


class Timer(Protocol):
    def cancel(self) -> None: ...


class Clock(Protocol):
    def now(self) -> float:
        """Seconds on a monotonic clock. Every duration is a difference of two of these."""

    def wall(self) -> float:
        """Seconds since the epoch. It can jump, so it only dates things."""

    def call_later(self, delay: float, callback: Callable[[], None]) -> Timer: ...


class SystemClock:
    # Not loop.time(): uvloop rounds that to a millisecond and holds it for a whole iteration.
    now = staticmethod(time.monotonic)
    wall = staticmethod(time.time)

    def call_later(self, delay: float, callback: Callable[[], None]) -> Timer:
        return asyncio.get_running_loop().call_later(delay, callback)


async def wait(clock: Clock, seconds: float, event: asyncio.Event) -> None:
    """Until the event is set, which the timer does at the latest."""
    timer = clock.call_later(seconds, event.set)
    try:
        await event.wait()
    finally:
        timer.cancel()


class ReadClock:
    """Gives the socket reads in one short turn of the loop the time of the first.

    They were all readable by then, so the work done on the others is not counted as their delay.
    In a long turn it is, because their clients really do wait for that work.
    """

    def __init__(self, clock: Clock) -> None:
        self._clock = clock
        self._turn_began_at: float | None = None
        # Asking for the running loop makes a system call.
        self._call_soon = asyncio.get_running_loop().call_soon

    def now(self) -> float:
        now = self._clock.now()
        if self._turn_began_at is None:
            self._turn_began_at = now
            self._call_soon(self._end_turn)
        return self._turn_began_at if now - self._turn_began_at <= _SHARED_FOR else now

    def _end_turn(self) -> None:
        self._turn_began_at = None
