"""What passes between the request path and the parts that watch it. `app.py` joins them."""

import logging
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass
from enum import StrEnum

from sidecar.config.schema import Engine
from sidecar.logs import fields
from sidecar.record import Record

log = logging.getLogger(__name__)


@dataclass
class UpstreamStatus:
    """What is known of an upstream. A probe writes it, and everything else reads it."""

    name: str
    ready: bool = False
    # None until the upstream has answered; "unknown" once it has, as no engine that we know.
    engine: Engine | None = None
    version: str | None = None
    listed_models: frozenset[str] = frozenset()


@dataclass(slots=True)
class Detail:
    """What observers need of an ended request beyond its record."""

    output_events: int
    gap_counts: Sequence[int]
    gap_sum: float


class Incident(StrEnum):
    """Something that the sidecar worked around."""

    STALE_CONNECTION = "stale_connection"
    USAGE_REQUEST_REFUSED = "usage_request_refused"
    IGNORED_HEADER = "ignored_header"
    SKIPPED_EVENT = "skipped_event"
    TOKENIZER_BUSY = "tokenizer_busy"


class Observer:
    """Called on the event loop, so every method must be quick. Override the ones you need."""

    name = "observer"

    def request_arrived(self, record: Record) -> None:
        pass

    def request_ended(self, record: Record, detail: Detail) -> None:
        pass

    def passthrough_ended(self, method: str, status: int | None) -> None:
        pass

    def incident(self, kind: Incident, count: int = 1) -> None:
        pass


class Faults:
    """The sidecar's own faults, by component. They are counted and logged, and go no further."""

    def __init__(self) -> None:
        self.counts: Counter[str] = Counter()

    def report(self, component: str) -> None:
        """Call this while handling the exception."""
        self.counts[component] += 1
        count = self.counts[component]
        # The 1st, 2nd, 4th, 8th..., so that a fault on every request cannot flood the log.
        if count.bit_count() == 1:
            log.exception("internal fault", extra=fields(component=component, count=count))


class Observers(Observer):
    """Tells every observer. One that raises affects neither the request nor the others."""

    def __init__(self, faults: Faults) -> None:
        self.faults = faults
        self._observers: list[Observer] = []

    def add(self, observer: Observer) -> None:
        self._observers.append(observer)
        self.faults.counts[observer.name] += 0

    def request_arrived(self, record: Record) -> None:
        self._tell("request_arrived", record)

    def request_ended(self, record: Record, detail: Detail) -> None:
        self._tell("request_ended", record, detail)

    def passthrough_ended(self, method: str, status: int | None) -> None:
        self._tell("passthrough_ended", method, status)

    def incident(self, kind: Incident, count: int = 1) -> None:
        self._tell("incident", kind, count)

    def _tell(self, method: str, *arguments: object) -> None:
        for observer in self._observers:
            try:
                getattr(observer, method)(*arguments)
            except Exception:
                self.faults.report(observer.name)
