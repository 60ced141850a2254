"""Time as a dependency, so that tests can move it themselves."""

import asyncio
import time
from collections.abc import Callable
from typing import Protocol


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
