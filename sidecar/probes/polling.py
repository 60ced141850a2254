"""Repeats one probe at an interval, and reports each round's result to the observer."""

import asyncio
import logging
from collections.abc import Awaitable, Callable, Sequence
from dataclasses import dataclass

from sidecar.clock import Clock, wait
from sidecar.logs import fields
from sidecar.observers import Observer, Reading, Sample
from sidecar.probes.client import TIMEOUT

log = logging.getLogger(__name__)

# How often to look again for something that was not there.
ABSENT_INTERVAL = 30.0


@dataclass(frozen=True)
class Round:
    ok: bool | None
    samples: Sequence[Sample] = ()
    # Why it is not ok, for the log. Never text from outside.
    problem: str | None = None
    # The next round comes no sooner than this, whatever the interval.
    rest: float = 0.0


class Poller:
    def __init__(
        self,
        probe: str,
        read: Callable[[], Awaitable[Round]],
        interval: float,
        clock: Clock,
        observer: Observer,
        upstream: str | None = None,
    ) -> None:
        self._upstream = upstream
        self._probe = probe
        self._read = read
        self._interval = interval
        self._clock = clock
        self._observer = observer
        self._due = asyncio.Event()
        self._problem: str | None = None

    async def run(self) -> None:
        while True:
            self._due.clear()
            began = self._clock.now()
            result = await self._guarded_read()
            rest = max(self._interval, result.rest)
            duration = self._clock.now() - began
            # Long enough for the next round to be late, and then to take its whole time limit.
            valid_for = 2 * rest + TIMEOUT
            self._observer.probed(
                Reading(self._probe, result.ok, duration, result.samples, valid_for, self._upstream)
            )
            await wait(self._clock, rest, self._due)

    def wake(self) -> None:
        self._due.set()

    async def _guarded_read(self) -> Round:
        try:
            result = await self._read()
        except Exception:
            if self._problem != "fault":
                log.exception("probe failed", extra=fields(probe=self._probe))
            self._problem = "fault"
            return Round(False)
        if result.problem and result.problem != self._problem:
            log.warning("probe is failing", extra=fields(probe=self._probe, reason=result.problem))
        elif result.ok and self._problem:
            log.info("probe has recovered", extra=fields(probe=self._probe))
        if result.problem or result.ok:
            self._problem = result.problem
        return result
