"""Takes one inference request through the queue to an upstream, and again where that is allowed.

There are two ways to go again, and both need a client that has been sent nothing. A request that
no engine took on is requeued, and stays the same request. Any other is retried, as a new request
in the same lineage.
"""

import asyncio
import random
from collections.abc import Callable, Container
from functools import partial
from typing import Any

from msgspec.structs import replace

from sidecar.clock import wait
from sidecar.ledger.timeline import Timeline
from sidecar.ledger.tokens import lacks_counts
from sidecar.observers import Incident
from sidecar.proxy import stops
from sidecar.proxy.forwarder import Caller, Forwarder
from sidecar.proxy.headers import by_name
from sidecar.proxy.meter import Meter
from sidecar.proxy.overflow import cost_of, output_limit
from sidecar.proxy.relay import Relay, Withheld
from sidecar.proxy.services import Services
from sidecar.record import NO_CONNECTION, SERVED, Cause, Link, Record
from sidecar.scheduling.ticket import Ticket
from sidecar.steps import in_turns
from sidecar.stream.errors import Failure, failure_of_status
from sidecar.stream.substitute import bodies_for
from sidecar.stream.usage import Usage

_RETRIED_STATUSES = frozenset({429, 502, 503, 504, 529})
_LOADING_STATUS = frozenset({503})
# The overflow's errors are about the operator's account there, and are not for the caller.
_ANY_FAILURE = range(300, 600)
# An upstream that passes its health check and takes no request must not keep one circling.
_MAX_REQUEUES = 8
_MAX_BACKOFF = 10.0
# `n` can be a number too large for a float.
_MAX_CHOICES = 10**9


class Attempts:
    def __init__(
        self,
        services: Services,
        caller: Caller,
        timeline: Timeline,
        cancel: Callable[[stops.Stop], bool],
    ) -> None:
        self.cancel = cancel
        self.forwarder: Forwarder | None = None
        self.body_with_usage: bytes | None = None
        # Kept only if a tokenizer may have to count it.
        self.prompt: list[Any] = []
        self._services = services
        self._caller = caller
        self._requeues = self._retries = 0
        self._begin(timeline)
        hints = timeline.hints
        self.ticket = Ticket(
            class_name=self._queue_for(timeline),
            arrived_at=timeline.uploaded_at,
            queued_at=timeline.uploaded_at,
            input_tokens=timeline.reply.ask.input_estimate or 0,
            tenant=hints.tenant if hints.trusted else None,
            deadline_at=_deadline_for_queue(timeline) if hints.trusted else None,
            may_overflow=self._may_leave(),
        )

    async def run(self, body: bytes) -> None:
        services = self._services
        self.ticket.size = len(body) + len(self.body_with_usage or b"")
        if self.ticket.may_overflow:
            await self._note_most_tokens(body)
        if services.config.retries.max_retries:
            services.retry_budget.arrived(services.clock.now())
        while True:
            await services.admission.take_slot(self.ticket)
            try:
                await self._forward(body)
            except stops.StoppedError as error:
                if (pause := self._after_stop(error.stop)) is None:
                    raise
            else:
                relay = self.forwarder.relay if self.forwarder else None
                if relay is None:
                    continue
                if relay.withheld is None:
                    return
                if (pause := self._after_error_status(relay, relay.withheld)) is None:
                    relay.deliver_withheld()
                    return
            if self._caller.connection.gone:
                raise stops.StoppedError(stops.CLIENT_LEFT)
            if pause:
                services.admission.decide()
                await wait(services.clock, pause, asyncio.Event())

    def end(self, failure: Failure | None, now: float) -> None:
        self._close(self.meter, failure, now)
        self._services.admission.decide()
        # It leads back to the exchange. The collector stalls every stream while it frees cycles.
        del self.cancel

    def _queue_for(self, timeline: Timeline) -> str:
        """A header that lowers a request's class is no way round a pause of the class it left."""
        left, queues = timeline.hints.left_class, self._services.admission.scheduler.queues
        return left if left and queues[left].paused else timeline.class_name

    async def _note_most_tokens(self, body: bytes) -> None:
        ticket, timeline = self.ticket, self.meter.timeline
        # No token of text is shorter than a byte.
        ticket.most_input_tokens = len(body)
        ticket.most_output_tokens = await in_turns(output_limit(timeline.route.dialect.name, body))
        ticket.choices = min(timeline.reply.ask.choices, _MAX_CHOICES)

    async def _forward(self, body: bytes) -> None:
        services, ticket, timeline = self._services, self.ticket, self.meter.timeline
        if ticket.overflowed:
            await self._forward_to_overflow(body)
            return
        name = ticket.upstream or ""
        self.meter.on_first_token = partial(services.admission.first_token, ticket)
        self.meter.on_dispatch()
        with services.observers.faults.contained("measuring"):
            services.tracker.dispatch(timeline, name, services.clock.now())
        self.forwarder = Forwarder(
            services, self._caller, services.pools[name], self.meter, self._withheld_statuses()
        )
        await self.forwarder.forward(body, self.body_with_usage)

    async def _forward_to_overflow(self, body: bytes) -> None:
        services, timeline = self._services, self.meter.timeline
        route, ask = services.overflow, timeline.reply.ask
        try:
            # Asked again, because a reload may have narrowed the boundary while it waited.
            if route is None or not self._may_leave():
                raise ValueError
            model = route.settings.models[ask.model or ""]
            bodies = await in_turns(bodies_for(timeline.route, body, model, ask.stream))
        except ValueError:
            self._requeue()
            return
        confirmed = await services.admission.spending_file.confirm(self.ticket, route.settings)
        if not confirmed or route is not services.overflow:  # Then it is decided afresh.
            services.admission.release(self.ticket, cost=0.0)
            return
        with services.observers.faults.contained("measuring"):
            now = services.clock.now()
            services.tracker.dispatch(timeline, str(route.pool.name), now, route.settings.price)
        self.forwarder = Forwarder(services, self._caller, route, self.meter, _ANY_FAILURE)
        await self.forwarder.forward(*bodies)

    def _may_leave(self) -> bool:
        route, request = self._services.overflow, self._caller.request
        return (
            route is not None
            and "content-encoding" not in request.headers
            and route.admits(self.meter.timeline, self._caller.target.path)
        )

    def _withheld_statuses(self) -> Container[int]:
        config = self._services.config
        if self._retries < config.retries.max_retries:
            return _RETRIED_STATUSES
        return _LOADING_STATUS if config.holds_while_unready or len(config.upstreams) > 1 else ()

    def _after_stop(self, stop: stops.Stop) -> float | None:
        """How long to pause before it goes again. None if it does not."""
        services = self._services
        # A dying engine may still accept a connection, and its freed slots would draw requests.
        if (
            len(services.pools) > 1
            and stop is not stops.OPERATOR_RETRY
            and not self.ticket.overflowed
        ):
            services.admission.suspect(self.ticket.upstream or "")
        if self._caller.response.sent_status is not None:
            return None
        if stop is stops.OPERATOR_RETRY or self.ticket.overflowed:
            link = Link.OPERATOR if stop is stops.OPERATOR_RETRY else Link.SIDECAR
            self._retry(stop.failure, link)
            return 0.0
        if stop.failure.cause in NO_CONNECTION and self._requeue_for_another_upstream():
            return 0.0
        if (pause := self._allow_retry(0.0)) is not None:
            self._retry(stop.failure, Link.SIDECAR)
        return pause

    def _after_error_status(self, relay: Relay, withheld: Withheld) -> float | None:
        pause: float | None = 0.0
        if not self.ticket.overflowed:
            failure = failure_of_status(withheld.head.status, withheld.body.decode("latin-1"))
            if failure.cause is Cause.MODEL_LOADING and self._requeue_for_another_upstream():
                return 0.0
            asked = by_name(withheld.head.headers).get("retry-after", "0").strip()
            # A date is for the client to honour.
            pause = self._allow_retry(float(asked) if asked.isdecimal() else float("inf"))
        if pause is not None:
            relay.measure_withheld()
            self._retry(None, Link.SIDECAR)
        return pause

    def _requeue_for_another_upstream(self) -> bool:
        """Or for the same one, once it is back."""
        services, name = self._services, self.ticket.upstream or ""
        has_hope = services.config.holds_while_unready or services.admission.has_other_than(name)
        if not has_hope or self._requeues >= _MAX_REQUEUES:
            return False
        self._requeues += 1
        services.admission.suspect(name)
        services.observers.incident(Incident.REQUEUED)
        with services.observers.faults.contained("measuring"):
            services.tracker.recall(self.meter.timeline, services.clock.now())
        self._requeue()
        return True

    def _requeue(self) -> None:
        self._leave_upstream()
        self._services.admission.release(self.ticket, cost=0.0)

    def _allow_retry(self, asked_pause: float) -> float | None:
        services, settings = self._services, self._services.config.retries
        if self._retries >= settings.max_retries or services.draining:
            return None
        pause = 0.0
        if not services.admission.has_other_than(self.ticket.upstream or ""):
            backoff = min(settings.backoff * 2 ** min(self._retries, 16), _MAX_BACKOFF)
            pause = max(asked_pause, backoff * random.uniform(0.5, 1))
        if pause > _MAX_BACKOFF:
            return None
        if not services.retry_budget.spend(settings.budget, services.clock.now()):
            services.observers.incident(Incident.RETRY_BUDGET_SPENT)
            return None
        self._retries += 1
        return pause

    def _retry(self, failure: Failure | None, link: Link) -> None:
        services, earlier, now = self._services, self.meter.timeline, self._services.clock.now()
        self._leave_upstream()
        following = services.tracker.repeat(earlier, link, self._caller.request.headers, now)
        meter = self.meter
        self._begin(following)
        self._close(meter, failure, now)
        self.ticket = replace(self.ticket, queued_at=now)

    def _leave_upstream(self) -> None:
        ticket, self.forwarder = self.ticket, None
        ticket.avoid = ticket.upstream
        ticket.may_overflow &= not ticket.overflowed

    def _begin(self, timeline: Timeline) -> None:
        services = self._services
        limit = services.config.limits.max_parse_bytes
        faults, client = services.observers.faults, self._caller.connection
        self.meter = Meter(timeline, services.tracker, faults, limit, client.account, client.lag)
        self.meter.tells_route = services.overflow is not None
        services.attempts[timeline.id] = self

    def _close(self, meter: Meter, failure: Failure | None, now: float) -> None:
        services, faults = self._services, self._services.observers.faults
        timeline, own_delay = meter.timeline, meter.own_delay()
        record: Record | None = None

        def close(counted: Usage | None) -> None:
            nonlocal record
            with faults.contained("measuring"):
                timeline.end(failure, now)
                record = services.tracker.close(timeline, counted, own_delay)

        del services.attempts[timeline.id]
        engine_wait = None
        with faults.contained("measuring"):
            tokenizer = services.tracker.models.settings(timeline.reply.ask.model).tokenizer
            if tokenizer and lacks_counts(timeline.reply):
                services.tokenizers.count(tokenizer, self.prompt, timeline.reply, then=close)
            else:
                close(None)
            engine_wait = timeline.seen_engine_wait()
        # There is no outcome yet while a tokenizer counts.
        worked = timeline.outcome in SERVED if timeline.outcome else failure is None
        served = worked and timeline.generates
        ticket = self.ticket
        cost = cost_of(timeline, record, ticket.reserved) if ticket.overflowed else None
        services.admission.release(ticket, served=served, engine_wait=engine_wait, cost=cost)


def _deadline_for_queue(timeline: Timeline) -> float | None:
    """A `repeated` link is a guess, so the deadline that it brings must refuse no request."""
    if timeline.link is Link.REPEATED:
        return timeline.hints.deadline_from(timeline.arrived_at)
    return timeline.deadline_at
