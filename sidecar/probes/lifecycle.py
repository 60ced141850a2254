"""Turns what the probes see of an engine into events: down, loading, ready, restarted."""

import logging
from collections.abc import Callable
from typing import Literal

from sidecar.clock import Clock
from sidecar.logs import fields
from sidecar.observers import Observer
from sidecar.record import Event, EventKind, rfc3339

log = logging.getLogger(__name__)

State = Literal["down", "loading", "ready"]
EventDetail = dict[str, str | float | bool | None]


class Lifecycle:
    def __init__(
        self, upstream: str, clock: Clock, observer: Observer, on_change: Callable[[], None]
    ) -> None:
        # Rises with each outage, so that a restart which the health check saw is counted once.
        self.outages = 0
        self._upstream = upstream
        self._clock = clock
        self._observer = observer
        self._on_change = on_change
        self._state: State | None = None
        self._since = 0.0
        self._lost_at: float | None = None

    def saw(self, state: State, reason: str | None) -> None:
        before, now = self._state, self._clock.now()
        if state == before:
            return
        if before == "ready":
            self.outages += 1
            self._lost_at = now
        if state == "down":
            self._emit(EventKind.UPSTREAM_DOWN, {"reason": reason})
        elif state == "loading":
            self._emit(EventKind.MODEL_LOADING, {})
        elif before is None:
            self._emit(EventKind.UPSTREAM_READY, {})
        else:
            if self._lost_at is not None:
                detail: EventDetail = {"seen_by": "health", "unready_s": now - self._lost_at}
                self._emit(EventKind.ENGINE_RESTARTED, detail)
            self._emit(EventKind.UPSTREAM_READY, {"timed_from": before}, now - self._since)
        self._state, self._since = state, now
        self._on_change()

    def restarted(self, seen_by: str) -> None:
        """Between two health checks, so nothing is known of how long it took."""
        log.warning("engine has restarted", extra=fields(upstream=self._upstream, seen_by=seen_by))
        self._emit(EventKind.ENGINE_RESTARTED, {"seen_by": seen_by})

    def _emit(self, kind: EventKind, detail: EventDetail, took: float | None = None) -> None:
        at = rfc3339(self._clock.wall())
        self._observer.event(
            Event(at=at, kind=kind, upstream=self._upstream, cold_start_s=took, detail=detail)
        )
