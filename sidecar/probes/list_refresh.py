"""Asks the upstreams for their models again, when a request names one that none has listed."""

import asyncio
import math
from collections.abc import Callable, Iterable

from sidecar.clock import Clock, wait
from sidecar.probes.upstream import UpstreamProbes

# However many requests ask, the lists are read no more often than this.
LEAST_INTERVAL = 0.5
_ANSWERED_WITHIN = 2.0


class ListRefresh:
    def __init__(
        self, upstreams: Iterable[UpstreamProbes], clock: Clock, on_read: Callable[[], None]
    ) -> None:
        self._upstreams, self._clock, self._on_read = upstreams, clock, on_read
        self._began_at = -math.inf
        # The reading that has not begun yet, and every one that has not ended.
        self._next: asyncio.Task[None] | None = None
        self._tasks: set[asyncio.Task[None]] = set()

    async def read_again(self) -> None:
        """Waits for a reading that begins after this call, so that no new model is missed."""
        if self._next is None:
            self._next = asyncio.create_task(self._read(), name="lists of models")
            self._tasks.add(self._next)
            self._next.add_done_callback(self._tasks.discard)
        await asyncio.wait([self._next])

    async def close(self) -> None:
        for task in self._tasks:
            task.cancel()
        await asyncio.gather(*self._tasks, return_exceptions=True)

    async def _read(self) -> None:
        if (rest := self._began_at + LEAST_INTERVAL - self._clock.now()) > 0:
            await wait(self._clock, rest, asyncio.Event())
        self._next, self._began_at = None, self._clock.now()
        ready = (probes for probes in self._upstreams if probes.status.ready)
        reading = asyncio.gather(*(p.health.list_models() for p in ready), return_exceptions=True)
        ended = asyncio.Event()
        reading.add_done_callback(lambda _: ended.set())
        try:
            await wait(self._clock, _ANSWERED_WITHIN, ended)
        finally:
            reading.cancel()
            await asyncio.gather(reading, return_exceptions=True)
        self._on_read()
