"""Applies an exchange's time limits with one timer, and no work for each event."""

from collections.abc import Callable
from typing import NamedTuple

from sidecar.clock import Clock, Timer
from sidecar.config import Duration, Timeouts
from sidecar.proxy import stops
from sidecar.proxy.grace import Grace
from sidecar.record import Cause


class Waiting(NamedTuple):
    """What the exchange is waiting for now, named by what to call it if that takes too long."""

    cause: Cause
    since: float


class TimeLimits:
    def __init__(self, timeouts: Timeouts) -> None:
        limits = {
            Cause.CONNECT_TIMEOUT: timeouts.connect,
            Cause.FIRST_TOKEN_TIMEOUT: timeouts.first_token,
            Cause.SILENCE_TIMEOUT: timeouts.silence,
            Cause.NON_STREAMING_TIMEOUT: timeouts.non_streaming,
            Cause.CLIENT_STALL: timeouts.client_stall,
        }
        self.by_cause: dict[Cause, Duration] = {c: d for c, d in limits.items() if d is not None}
        self.shortest = min(self.by_cause.values(), default=None)


class Watchdog:
    """It looks again at least once per shortest limit, so no limit can start and pass unseen."""

    def __init__(
        self,
        limits: TimeLimits,
        clock: Clock,
        grace: Grace,
        waiting: Callable[[], Waiting | None],
        stop: Callable[[stops.Stop], None],
    ) -> None:
        self._limits = limits
        self._clock = clock
        self._grace = grace
        self._waiting = waiting
        self._stop = stop
        self._timer: Timer | None = None
        if limits.shortest:
            self._timer = clock.call_later(limits.shortest, self._look)

    def cancel(self) -> None:
        if self._timer:
            self._timer.cancel()

    def _look(self) -> None:
        delay: float = self._limits.shortest or 0
        waiting = self._waiting()
        if waiting and (limit := self._limits.by_cause.get(waiting.cause)):
            remaining = waiting.since + limit - self._clock.now()
            if (next_look := self._grace.next_look(remaining, waiting)) is None:
                # It keeps looking, because the request may go on to another upstream.
                self._stop(stops.timed_out(waiting.cause, limit))
            else:
                delay = min(delay, next_look)
        self._timer = self._clock.call_later(delay, self._look)
