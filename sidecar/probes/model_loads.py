"""One event for each model that Ollama loads on demand.

`/api/ps` shows every load but not how long it took. A reply says how long, but only on native
routes, only at its end, and once for each request that waited for the same load.
"""

from collections.abc import Collection

from sidecar.clock import Clock
from sidecar.observers import Observer
from sidecar.record import Event, EventKind, ollama_name, rfc3339

MAX_MODELS = 64
# How long the event of a listed model waits for a reply to say what the load took.
REPLY_TIMEOUT = 120.0


class ModelLoads:
    def __init__(self, upstream: str, clock: Clock, observer: Observer) -> None:
        self._upstream = upstream
        self._clock = clock
        self._observer = observer
        self._listed_before = False
        # Loads with no event yet, and when each was first listed.
        self._untimed: dict[str | None, float] = {}
        # Loads that need no further event, and when each model was last known to be in memory.
        self._emitted: dict[str | None, float] = {}

    def reported(self, model: str | None, seconds: float) -> None:
        now = self._clock.now()
        name = ollama_name(model)
        if name is None and len(known := [*self._untimed] or [*self._emitted]) == 1:
            name = known[0]
        self._emitted = {n: at for n, at in self._emitted.items() if now - at < REPLY_TIMEOUT}
        if name not in self._emitted and len(self._emitted) < MAX_MODELS:
            self._emit(name, self._untimed.pop(name, now), seconds)

    def listed(self, models: Collection[str], asked_at: float) -> None:
        now = self._clock.now()
        names = {ollama_name(model) for model in models}
        for name, since in list(self._untimed.items()):
            if name not in names or now - since >= REPLY_TIMEOUT:
                self._emit(name, self._untimed.pop(name), None)
                self._emitted[name] = since
        # A load that was reported while this list was on its way may be missing from it.
        self._emitted = {n: at for n, at in self._emitted.items() if n in names or at > asked_at}
        for name in names:
            if name in self._emitted or not self._listed_before:
                self._emitted[name] = asked_at
            else:
                self._untimed.setdefault(name, now)
        self._listed_before = True

    def flush(self) -> None:
        """No reply will come now."""
        for name in list(self._untimed):
            self._emit(name, self._untimed.pop(name), None)

    def _emit(self, name: str | None, seen_at: float, seconds: float | None) -> None:
        now = self._emitted[name] = self._clock.now()
        self._observer.event(
            Event(
                at=rfc3339(self._clock.wall() - (now - seen_at)),
                kind=EventKind.MODEL_LOADED,
                upstream=self._upstream,
                model=name,
                cold_start_s=seconds,
            )
        )
