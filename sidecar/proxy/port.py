"""What the connections of one listening port share: their limits, their count and their budget."""

import asyncio
import contextlib
import fcntl
import os
import resource
from collections import OrderedDict
from collections.abc import Callable
from typing import Any, Protocol

from sidecar.clock import Clock
from sidecar.config import Config, Size, Timeouts
from sidecar.proxy import stops
from sidecar.proxy.delays import Delays, LoopLag
from sidecar.stream.budget import Budget

# Past the limit, this many more are let in only to be told so.
_SURPLUS = 1024
# A connection that is idle for less is probably about to send.
_EVICTABLE_AFTER = 1.0
# The same two where open files are the limit, and new connections wait meanwhile.
_SURPLUS_FILES = 16
_EVICTABLE_FOR_A_FILE_AFTER = 0.1
# For the journal, the probes, exports and the loop itself.
_OWN_FILES = 64
# How long a refused client may go on sending.
LINGER = 10.0


class PortConnection(Protocol):
    closes_after_response: bool

    @property
    def unsent_bytes(self) -> int: ...

    def close(self) -> None: ...

    def reset(self) -> None: ...

    def evict(self) -> None: ...

    def has_unread_bytes(self) -> bool: ...


def open_file_limit() -> int:
    soft = resource.getrlimit(resource.RLIMIT_NOFILE)[0]
    return 2**31 if soft == resource.RLIM_INFINITY else soft


def make_room_for_files() -> None:
    """A stream takes two sockets, so the usual soft limit of 1,024 is a hidden cap of 500."""
    soft, hard = resource.getrlimit(resource.RLIMIT_NOFILE)
    # macOS reports no hard limit, and then refuses anything over 10,240.
    wanted = max(soft, 10_240) if hard == resource.RLIM_INFINITY else hard
    with contextlib.suppress(ValueError, OSError):
        resource.setrlimit(resource.RLIMIT_NOFILE, (wanted, hard))
        # Each time Linux doubles the table of files, a process with threads stops for tens of ms.
        os.close(fcntl.fcntl(2, fcntl.F_DUPFD, min(wanted, 2**16) - 1))


def connections_that_fit(files: int, queued: int = 0) -> dict[str, int]:
    """For each port, by its setting. A request takes a second file, unless it is queued."""
    admin = max(files // 32, 4)
    free = files - admin - _OWN_FILES - 2 * _SURPLUS_FILES
    proxy = max((free + queued) // 2, 4)
    return {"max_connections": proxy, "max_admin_connections": admin}


def _time_limits(timeouts: Timeouts) -> tuple[float | None, ...]:
    client = timeouts.client_head, timeouts.client_stall, timeouts.client_idle
    return *client, timeouts.connect, timeouts.first_token, timeouts.silence, timeouts.non_streaming


class Port:
    def __init__(
        self,
        config: Config,
        clock: Clock,
        setting: str,
        budget: int,
        on_unparsed: Callable[[int], None] = lambda status: None,
        delays: Delays | None = None,
        queued: Callable[[], int] = lambda: 0,
        fixed_body_limit: Size | None = None,
    ) -> None:
        """`setting` is the key under `limits` that caps this port's connections."""
        self.clock = clock
        self.loop = asyncio.get_running_loop()
        self.budget = Budget(budget)
        # Told the status of each refusal that came before there was a request to record.
        self.on_unparsed = on_unparsed
        self.delays = delays
        # Told of each connection whose response has ended, once this process has been replaced.
        self.on_idle: Callable[[Any], object] | None = None
        self.connections: set[PortConnection] = set()
        # Those with no request under way, and since when. The longest idle is first.
        self.idle: OrderedDict[PortConnection, float] = OrderedDict()
        self._setting = setting
        self._files, self._queued = open_file_limit(), queued
        self._fixed_body_limit = fixed_body_limit
        self.configure(config, budget)

    def configure(self, config: Config, budget: int) -> None:
        self.limits, self.timeouts, self.budget.limit = config.limits, config.timeouts, budget
        self.max_body_bytes = limit = self._fixed_body_limit or config.limits.max_request_bytes
        self.body_too_large = stops.body_too_large(limit, is_setting=not self._fixed_body_limit)
        self.max_head_bytes = Size(4 * config.limits.max_header_bytes)
        # A body with its head, its chunks' framing, and whatever is pipelined behind it.
        self.max_received_bytes = limit * 5 // 4 + 2 * self.max_head_bytes
        self._max_connections: int = getattr(config.limits, self._setting)
        self.shortest_limit: float = min(LINGER, *filter(None, _time_limits(config.timeouts)))

    @property
    def open(self) -> int:
        return len(self.connections)

    @property
    def lag(self) -> LoopLag:
        return self.delays.lag if self.delays else LoopLag(self.clock)

    @property
    def fit_in_files(self) -> int:
        return connections_that_fit(self._files, self._queued())[self._setting]

    @property
    def is_short_of_files(self) -> bool:
        return self.open >= self.fit_in_files

    def make_room_in_files(self) -> bool:
        """For one more connection. False if it must wait to be accepted."""
        if not self.is_short_of_files:
            return True
        if self.idle:
            longest_idle, since = next(iter(self.idle.items()))
            is_old = self.clock.now() - since >= _EVICTABLE_FOR_A_FILE_AFTER
            if is_old and not longest_idle.has_unread_bytes():
                longest_idle.evict()
                return True
        # With nearly all of them at work, it is let in to be told so.
        return len(self.idle) < _SURPLUS_FILES and self.open < self.fit_in_files + _SURPLUS_FILES

    def enter(self, connection: PortConnection) -> stops.Stop | None:
        """Returns the answer to its first request, if there is no room for it."""
        now = self.clock.now()
        self.connections.add(connection)
        self.idle[connection] = now
        if self.open > self.fit_in_files:
            return stops.too_many_connections("the open-file limit")
        if self.open <= self._max_connections:
            return None
        longest_idle, since = next(iter(self.idle.items()))
        if now - since >= _EVICTABLE_AFTER and not longest_idle.has_unread_bytes():
            longest_idle.evict()
            return None
        if self.open > self._max_connections + _SURPLUS:
            longest_idle.evict()
        return stops.too_many_connections(f"limits.{self._setting}")

    def leave(self, connection: PortConnection) -> None:
        self.connections.discard(connection)
        self.idle.pop(connection, None)
