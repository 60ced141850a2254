"""What an operator can do to the queue. Each action that takes effect is recorded as an event."""

import logging
from collections.abc import Iterable
from typing import Literal

from sidecar.config.schema import Concurrency
from sidecar.logs import fields
from sidecar.proxy import stops
from sidecar.proxy.exchange import Exchange
from sidecar.proxy.services import Services
from sidecar.record import Event, EventKind, rfc3339

log = logging.getLogger(__name__)


class NotFoundError(Exception):
    pass


class NotNowError(Exception):
    """The request is not in a state that allows this."""


class Control:
    def __init__(self, services: Services, exchanges: Iterable[Exchange]) -> None:
        self.exchanges = exchanges
        self.scheduler = services.admission.scheduler
        self._services = services

    def cancel(self, request_id: str) -> None:
        if not self._find(request_id).stop(stops.OPERATOR_CANCEL):
            raise NotNowError("this request is ending already")
        self.record("cancel", request_id=request_id)

    def retry(self, request_id: str) -> None:
        exchange = self._find(request_id)
        if exchange.relay is None:
            raise NotNowError("this request is still queued, so it has not run")
        if not exchange.give_up_attempt(stops.OPERATOR_RETRY):
            raise NotNowError("its response has begun, so it can only be cancelled")
        self.record("retry", request_id=request_id)

    def pause(self, class_name: str | None) -> None:
        if class_name is None:
            self.scheduler.paused = True
        else:
            self._check_class(class_name)
            self.scheduler.queues[class_name].paused = True
        self.record("pause", **{"class": class_name})

    def resume(self, class_name: str | None) -> None:
        """Also lifts a stopping rule, which engages again if its class goes on failing."""
        scheduler = self.scheduler
        if class_name is not None:
            self._check_class(class_name)
        queues = [q for q in scheduler.queues.values() if class_name in (None, q.name)]
        if scheduler.paused and class_name is not None:
            for other in scheduler.queues.values():
                other.paused = True
        scheduler.paused = False
        for queue in queues:
            queue.paused = False
            for guard in scheduler.guards_stopping(queue):
                guard.release()
        self.record("resume", **{"class": class_name})

    def limit(self, setting: Concurrency | Literal["config"], upstream: str | None) -> None:
        if upstream is not None:
            self._check_upstream(upstream)
        self.scheduler.count_running()
        for replica in self.scheduler.replicas.by_name.values():
            if upstream in (None, replica.name):
                replica.setting = replica.configured if setting == "config" else setting
        self.record("limit", max_concurrency=setting, upstream=upstream)

    def set_drained(self, upstream: str, drained: bool) -> None:
        """A drained upstream finishes what it has, and gets no more."""
        self._check_upstream(upstream)
        self.scheduler.replicas.by_name[upstream].drained = drained
        self.record("drain" if drained else "undrain", upstream=upstream)

    def record(self, action: str, **detail: str | float | bool | None) -> None:
        services = self._services
        log.info("operator action", extra=fields(action=action, **detail))
        at, detail = rfc3339(services.clock.wall()), {"action": action, **detail}
        services.observers.event(Event(at=at, kind=EventKind.OPERATOR_ACTION, detail=detail))
        services.admission.decide()

    def _find(self, request_id: str) -> Exchange:
        for exchange in self.exchanges:
            if exchange.timeline and exchange.timeline.id == request_id:
                return exchange
        raise NotFoundError("no such request in flight")

    def _check_upstream(self, name: str) -> None:
        if name not in (replicas := self.scheduler.replicas.by_name):
            raise NotFoundError(f"no such upstream; choose from {', '.join(replicas)}")

    def _check_class(self, name: str) -> None:
        if name not in self.scheduler.queues:
            raise NotFoundError(f"no such class; choose from {', '.join(self.scheduler.queues)}")
