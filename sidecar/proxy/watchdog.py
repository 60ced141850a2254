"""Applies all of a connection's time limits with one timer, and no work for each event."""

import math
from collections.abc import Callable
from typing import NamedTuple

from sidecar.clock import Timer
from sidecar.proxy.port import Port

# Handshakes are under our own limits, so the loop's 60 s must not come first.
NO_HANDSHAKE_LIMIT = 86400.0
# Timers can fire a little early, and waiting again for less than this would spin.
_TIMER_SLACK = 0.001
# A limit that passes while the loop is behind gets a grace of this many steps, because what it
# waits for may have arrived unread. A look-up, a connection and TLS need about ten turns.
_GRACE_STEPS = 20
_GRACE_STEP = 0.05


class Deadline(NamedTuple):
    at: float
    expire: Callable[[], object]
    # No other limit can start before `check_soon` is called.
    is_idle: bool = False


class Watchdog:
    """Asks for the current deadline once per shortest limit, so none can start and pass unseen."""

    def __init__(self, port: Port) -> None:
        self._port = port
        self._deadline: Callable[[], Deadline | None] | None = None
        self.due = math.inf
        self._timer: Timer | None = None
        self._in_grace: float | None = None
        self._grace_left = 0

    def start(self, deadline: Callable[[], Deadline | None], now: float) -> None:
        self._deadline = deadline
        self.check_soon(now)

    def check_soon(self, now: float) -> None:
        self._check_in(self._port.shortest_limit, now)

    def stop(self) -> None:
        if self._timer:
            self._timer.cancel()
        self._deadline = self._timer = None

    def _check_in(self, delay: float, now: float) -> None:
        if self._timer:
            self._timer.cancel()
        if self._deadline:
            self.due, self._timer = now + delay, self._port.clock.call_later(delay, self._check)

    def _check(self) -> None:
        now, delay = self._port.clock.now(), self._port.shortest_limit
        if self._deadline and (deadline := self._deadline()):
            remaining = deadline.at - now
            if remaining > _TIMER_SLACK:
                delay = remaining if deadline.is_idle else min(delay, remaining)
            elif self._has_grace(deadline):
                delay = min(delay, _GRACE_STEP)
            else:  # The checks go on, because the request may move to another upstream.
                deadline.expire()
        self._check_in(delay, now)

    def _has_grace(self, deadline: Deadline) -> bool:
        if deadline.at != self._in_grace:
            self._in_grace = deadline.at
            self._grace_left = _GRACE_STEPS if self._port.lag.stalled_for() >= _GRACE_STEP else 0
        self._grace_left -= 1
        return self._grace_left >= 0
