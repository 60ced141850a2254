"""The sidecar's own delay: how late its loop runs, and how long a request lay unread."""

import asyncio
import math
import socket
import struct
import sys
from collections import deque
from collections.abc import Callable
from typing import NamedTuple

from sidecar.clock import Clock

TICK = 0.05
# As long as a slow scrape interval, so that no stall falls between two scrapes.
WINDOW = 60.0
# What arrived during a stall is read over the next few turns of the loop.
_CATCHING_UP = 0.5
# `tcpi_last_data_recv` in milliseconds, and `tcpi_bytes_received`, of Linux's `struct tcp_info`.
_TCP_INFO = struct.Struct("=52xI72xQ")
# The kernel counts in ticks of up to 10 ms.
_RESOLUTION = 0.02
# A read of this size may empty a full buffer, and what then flows in resets the kernel's time.
_MAY_FILL_A_BUFFER = 16 * 1024
# A request that follows its TLS handshake later than this was not waiting for it.
_FOLLOWS_HANDSHAKE_WITHIN = 0.25
# Where the kernel cannot tell, less than this is not worth giving up a measurement for.
_UNKNOWN_FROM = 0.25


class LoopLag:
    """Until `run` is called, it sees none."""

    def __init__(self, clock: Clock) -> None:
        self._clock = clock
        self._due = math.inf
        self._stall = self._caught_up_at = 0.0
        self._ticked = asyncio.Event()
        self._longest = self._untaken = self._total = 0.0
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

    def longest(self) -> float:
        """In the last minute."""
        now = self._clock.now()
        self._rounds.append((now, self._longest))
        self._longest = 0.0
        while self._rounds[0][0] < now - WINDOW:
            self._rounds.popleft()
        return max(lag for _, lag in self._rounds)

    def note(self, seconds: float) -> None:
        """A request lay unread for this long. Timers can be on time while sockets fall behind."""
        self._longest, self._untaken = max(self._longest, seconds), max(self._untaken, seconds)

    def take_longest(self) -> float:
        """Since the last call."""
        longest, self._untaken = max(self._untaken, self._clock.now() - self._due), 0.0
        return longest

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


def since_last_data(connection: socket.socket) -> float | None:
    """Seconds since the connection last received data. None if it has none, or nobody knows."""
    if sys.platform != "linux":
        return None
    try:
        info = connection.getsockopt(socket.IPPROTO_TCP, socket.TCP_INFO, _TCP_INFO.size)
        milliseconds, received = _TCP_INFO.unpack(info)
    except (OSError, struct.error):
        return None
    return milliseconds / 1000 if received else None


class Delays(NamedTuple):
    """Where the sidecar's own delay can be read."""

    lag: LoopLag
    since_last_data: Callable[[socket.socket], float | None] = since_last_data


class Unread:
    """Adds up how long the newest request of one connection lay unread."""

    __slots__ = ("_delays", "_in_tls", "_looked_at", "_socket", "_waited", "is_known", "seconds")

    def __init__(
        self,
        delays: Delays | None,
        connection: socket.socket,
        now: float,
        *,
        in_tls: bool,
        is_empty: bool = False,
    ) -> None:
        self.seconds = 0.0
        self.is_known = True
        self._delays = delays
        self._socket = connection
        self._in_tls = in_tls
        self._looked_at = now
        # By `_looked_at`, of what was there on accepting. Asked now, before any read can reset it.
        self._waited = 0.0
        if (
            delays
            and not is_empty
            and (age := delays.since_last_data(connection) or 0) > _RESOLUTION
        ):
            self._waited = age
            delays.lag.note(age)

    def opened(self, now: float) -> None:
        """Call this once any TLS handshake is over."""
        if self._in_tls:
            self._waited += now - self._looked_at if self._waited else 0
            self._looked_at = now

    def read(self, size: int, now: float, *, begins_request: bool) -> None:
        if self._delays is None:
            return
        if begins_request:
            self.seconds, self.is_known = 0.0, True
        gap, waited, lag = now - self._looked_at, self._waited, self._delays.lag
        self._looked_at, self._waited = now, 0.0
        if gap <= _RESOLUTION and not waited:
            return
        told = self._delays.since_last_data(self._socket)
        age = min(told, gap) if told and told > _RESOLUTION else 0.0
        if waited and (not self._in_tls or gap - age <= _FOLLOWS_HANDSHAKE_WITHIN):
            age = waited + gap
        if age:
            self.seconds += age
            lag.note(age)
        elif told is None or size >= _MAY_FILL_A_BUFFER:
            # With no word from the kernel, a new connection's time before `accept` is unseen too.
            unseen = lag.stalled_for() if told is None else min(gap, lag.stalled_for())
            self.is_known &= unseen < _UNKNOWN_FROM
