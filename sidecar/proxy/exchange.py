"""The life of one HTTP request: check, read, queue, send, send again if allowed, and end.

Everything that cuts it short goes through `stop`, and the first reason given is the one recorded.
Every path leaves through `_end`, so each request that arrives also ends, exactly once.
"""

import asyncio
import contextlib
from typing import Any

from sidecar.clock import wait
from sidecar.ledger.tracker import Arrival
from sidecar.observers import Incident
from sidecar.proxy import retries, stops
from sidecar.proxy.client import ClientConnection
from sidecar.proxy.cors import is_preflight
from sidecar.proxy.meter import Meter, ticket_for
from sidecar.proxy.overflow import allow_overflow
from sidecar.proxy.relay import Relay, RelayResult, RelayTarget, Withheld
from sidecar.proxy.request import ClientRequest
from sidecar.proxy.response import ClientResponse
from sidecar.proxy.services import Services
from sidecar.proxy.watchdog import Deadline
from sidecar.record import NO_CONNECTION, Cause, Link
from sidecar.steps import PAUSE, Steps, at_once, in_turns
from sidecar.stream.errors import Failure, failure_of_status
from sidecar.stream.request_json import STEP_BYTES
from sidecar.stream.routes import Inference, dialect_beside
from sidecar.stream.substitute import bodies_for
from sidecar.stream.usage_request import with_usage_requested

_IDEMPOTENT = frozenset({"GET", "HEAD", "OPTIONS"})
# The overflow's errors are about the operator's account there, and are not for the caller.
_ANY_FAILURE = range(300, 600)


class Exchange:
    def __init__(
        self, services: Services, request: ClientRequest, client: ClientConnection
    ) -> None:
        # That of the current attempt, if it is an inference request.
        self.meter: Meter | None = None
        # Set while it is at an upstream.
        self.relay: Relay | None = None
        self._services = services
        self._request = request
        self._client = client
        self._response = ClientResponse(request, client)
        # A reload does not change those of a request in flight.
        self._timeouts = services.config.timeouts
        # When it would have been read had we been free, so that our own delay counts as waiting.
        self._arrived_at = client.last_read_at - client.unread.seconds
        self._uploading = True
        self._body = b""
        self._body_with_usage: bytes | None = None
        # Kept only if a tokenizer may have to count it.
        self._prompt: list[Any] = []
        self._stop: stops.Stop | None = None

    async def run(self) -> None:
        self._client.listener = self
        try:
            await self._receive()
            if self.meter:
                await self._serve_inference()
            else:
                services = self._services
                await self._send(RelayTarget(services.pools[services.admission.any_upstream()]))
        except stops.StoppedError as error:
            self._stop = self._stop or error.stop
        except asyncio.CancelledError:
            if self._stop is None:
                self._stop = stops.SHUTDOWN
                raise
        except Exception:
            self._services.observers.faults.report("proxy")
            self._stop = stops.SIDECAR_FAULT
        finally:
            self._client.listener = None
            self._end()

    # Receiving the request.

    async def _receive(self) -> None:
        """Reads it, tells the ledger of it, and raises if it may not go on."""
        services, request, client = self._services, self._request, self._client
        gate = services.gate
        gate.check(request)
        if gate.checks_host:
            await gate.check_host(request)
        within_rate = gate.is_within_rate()
        self._body = body = await client.read_body()
        uploaded_at = max(client.last_read_at - client.unread.seconds, self._arrived_at)
        may_inflate = len(body) > STEP_BYTES // 8 and "content-encoding" in request.headers
        is_large = may_inflate or len(body) > STEP_BYTES
        # A small one is measured first, so that its record has what its retry is linked by.
        if is_large and not within_rate:
            raise stops.StoppedError(stops.TOO_MANY_REQUESTS)
        inference = None
        try:
            async with services.decoding if is_large else contextlib.nullcontext():
                inference = await in_turns(self._decode(body))
            self._arrive(inference, body, uploaded_at)
        except Exception:
            services.observers.faults.report("measuring")
        self._uploading = False
        if inference and inference.too_deep:
            raise stops.StoppedError(stops.too_deep(services.config.limits.max_json_depth))
        if is_large:  # Measuring it and sending it are each a step's worth of work.
            await asyncio.sleep(PAUSE)
        if not (gate.allows(request.path) or self._is_always_allowed()):
            raise stops.StoppedError(stops.NOT_IN_ALLOWED_PATHS)
        if client.gone:
            raise stops.StoppedError(stops.CLIENT_LEFT)
        if services.draining:
            raise stops.StoppedError(stops.DRAINING)
        if not within_rate:
            raise stops.StoppedError(stops.TOO_MANY_REQUESTS)

    def _decode(self, body: bytes | None) -> Steps[Inference | None]:
        """`body` is None if it never arrived whole."""
        services, request = self._services, self._request
        encoding = request.headers.get("content-encoding", "")
        routes = services.routes
        inference = yield from routes.recognise_in_steps(
            request.method, request.path, body, encoding
        )
        if (
            body
            and inference
            and services.config.request_usage
            and services.usage.may_ask(inference, request.headers)
        ):
            self._body_with_usage = yield from with_usage_requested(inference, body)
        return inference

    def _arrive(self, inference: Inference | None, body: bytes, uploaded_at: float) -> None:
        services, request, client = self._services, self._request, self._client
        tracker, clock = services.tracker, services.clock
        if inference is None:
            tracker.passed_through(request.headers, uploaded_at)
            return
        timeline = tracker.arrive(
            Arrival(
                inference=inference,
                path=request.path,
                headers=request.headers,
                trusted=services.gate.trusts(client.peer),
                wall=clock.wall() - (clock.now() - self._arrived_at),
                arrived_at=self._arrived_at,
                uploaded_at=uploaded_at,
                body=body,
                arrival_known=client.unread.is_known,
            )
        )
        self.meter = Meter(services, client, timeline, ticket_for(timeline, services))
        if services.tokenizers.of(timeline):
            self._prompt = inference.route.dialect.prompt(inference.document)

    def _is_always_allowed(self) -> bool:
        # A browser sends no inference request until its preflight has passed.
        is_inference = self.meter is not None or is_preflight(self._request)
        return is_inference and self._services.routes.is_always_allowed(self._request.path)

    # Queueing and sending it.

    async def _serve_inference(self) -> None:
        """Each pass takes a slot and sends the request, until one has an answer for the client."""
        services, meter = self._services, self.meter
        assert meter
        meter.ticket.size = len(self._body) + len(self._body_with_usage or b"")
        if services.overflow and services.overflow.admits(meter.timeline, self._request):
            await in_turns(allow_overflow(meter.ticket, meter.timeline, self._body))
        if services.config.retries.max_retries:
            services.retry_budget.arrived(services.clock.now())
        while meter := self.meter:
            if not services.admission.take_free_slot(meter.ticket):
                await services.admission.wait_for_slot(meter.ticket)
            try:
                if meter.ticket.overflowed:
                    await self._send_to_overflow(meter)
                else:
                    await self._send_to_upstream(meter)
            except stops.StoppedError as error:
                if (pause := self._after_stop(meter, error.stop)) is None:
                    raise
            else:
                if (relay := self.relay) is None:  # It was not sent, and is decided afresh.
                    continue
                if relay.withheld is None:
                    return
                if (pause := self._after_error_status(meter, relay.withheld)) is None:
                    relay.deliver_withheld()
                    return
            if self._client.gone:
                raise stops.StoppedError(stops.CLIENT_LEFT)
            if pause:
                services.admission.decide()
                await wait(services.clock, pause, asyncio.Event())

    async def _send_to_upstream(self, meter: Meter) -> None:
        services, timeline, name = self._services, meter.timeline, meter.ticket.upstream or ""
        target = RelayTarget(
            services.pools[name], retries.statuses_to_withhold(services, meter.ticket)
        )
        meter.dispatch(name)
        if not (timeline.reply.ask.stream and timeline.route.dialect.usage_is_opt_in):
            await self._send(target)
        elif not services.usage.asks(name, timeline.route, timeline.reply.ask):
            await self._send(target)
            services.usage.learn_unasked(name, timeline.reply)
        else:
            relay = await self._send(target, self._body, self._body_with_usage)
            if self._body_with_usage is None or self._response.sent_status != 200:
                return
            if relay.filters_usage:
                services.usage.accepted(name, timeline, had_timings=relay.had_timings)
            # The engine may have objected to the caller's own options.
            elif b"stream_options" not in self._body:
                services.usage.refused(name, timeline.route)

    async def _send_to_overflow(self, meter: Meter) -> None:
        services, timeline = self._services, meter.timeline
        route, ask, bodies = services.overflow, timeline.reply.ask, None
        # Asked again, because a reload may have narrowed the boundary while it waited.
        if route and route.admits(timeline, self._request):
            model = route.settings.models[ask.model or ""]
            with contextlib.suppress(ValueError):
                bodies = await in_turns(bodies_for(timeline.route, self._body, model, ask.stream))
        if route is None or bodies is None:
            self._requeue(meter)
            return
        confirmed = await services.admission.spending_file.confirm(meter.ticket, route.settings)
        if not confirmed or route is not services.overflow:
            services.admission.release(meter.ticket, cost=0.0)
            return
        meter.dispatch(str(route.pool.name), route.settings.price)
        await self._send(RelayTarget(route.pool, _ANY_FAILURE, route), *bodies)

    async def _send(
        self,
        target: RelayTarget,
        body: bytes | None = None,
        body_with_usage: bytes | None = None,
    ) -> Relay:
        """Sends it again at once if the upstream refuses `body_with_usage`, or if a kept
        connection turns out to be closed. Raises `StoppedError` if the upstream fails.
        """
        services, body = self._services, self._body if body is None else body
        # What must not be sent twice takes a new connection, which cannot be stale.
        reuse = self.meter is not None or self._request.method in _IDEMPOTENT
        while True:
            self.relay = relay = Relay(services, self._response, self.meter, target)
            adds_usage = body_with_usage is not None
            result = await relay.run(body_with_usage or body, adds_usage=adds_usage, reuse=reuse)
            if result is RelayResult.STALE_CONNECTION:
                services.observers.incident(Incident.STALE_CONNECTION)
                reuse = False
            elif result is RelayResult.USAGE_REFUSED:
                body_with_usage, reuse = None, True
            else:
                return relay

    # Sending it again. The first two return the pause before that, or None if it is not to be.

    def _after_stop(self, meter: Meter, stop: stops.Stop) -> float | None:
        services, ticket, by_operator = self._services, meter.ticket, stop is stops.OPERATOR_RETRY
        # A dying engine may still accept a connection, and its freed slots would draw requests.
        if len(services.pools) > 1 and not (by_operator or ticket.overflowed):
            services.admission.suspect(ticket.upstream or "")
        if self._response.sent_status is not None:
            return None
        if by_operator or ticket.overflowed:
            self._retry(meter, stop.failure, Link.OPERATOR if by_operator else Link.SIDECAR)
            return 0.0
        if stop.failure.cause in NO_CONNECTION and retries.allow_requeue(services, ticket):
            self._requeue(meter)
            return 0.0
        if (pause := retries.allow_retry(services, ticket)) is not None:
            self._retry(meter, stop.failure, Link.SIDECAR)
        return pause

    def _after_error_status(self, meter: Meter, withheld: Withheld) -> float | None:
        services, ticket, head = self._services, meter.ticket, withheld.head
        pause: float | None = 0.0
        if not ticket.overflowed:
            failure = failure_of_status(head.status, withheld.body.decode("latin-1"))
            if failure.cause is Cause.MODEL_LOADING and retries.allow_requeue(services, ticket):
                self._requeue(meter)
                return 0.0
            pause = retries.allow_retry(services, ticket, head.by_name.get("retry-after", "0"))
        if pause is not None:
            meter.on_withheld(head, bytes(withheld.body))
            self._retry(meter, None, Link.SIDECAR)
        return pause

    def _requeue(self, meter: Meter) -> None:
        self.relay = None
        meter.requeue()

    def _retry(self, meter: Meter, failure: Failure | None, link: Link) -> None:
        self.relay = None
        self.meter = meter.retry(link, self._request.headers, failure, self._prompt)

    # What can happen to it meanwhile.

    def stop(self, stop: stops.Stop) -> bool:
        """Ends the exchange. False if it is ending already."""
        relay, task = self.relay, self._client.task
        if self._client.listener is not self or self._stop or (relay and relay.is_final):
            return False
        self._stop = stop
        if relay:
            relay.abort()
        return task is not None and task.cancel()

    def give_up_attempt(self, stop: stops.Stop) -> bool:
        """Ends this attempt only, so another may follow. False if it is too late for that."""
        if self.relay is None or self._response.sent_status is not None:
            return False
        return self.relay.give_up(stop)

    def client_left(self) -> None:
        self.stop(stops.CLIENT_LEFT_UPLOADING if self._uploading else stops.CLIENT_LEFT)

    def client_paused(self) -> None:
        if self.meter:
            self.meter.timeline.hold(self._client.paused_at)
        if self.relay:
            self.relay.pause()

    def client_resumed(self) -> None:
        if self.meter:
            self.meter.timeline.release(self._services.clock.now())
        if self.relay:
            self.relay.resume()

    def deadline(self) -> Deadline | None:
        """The time limit that applies to what it is waiting for now."""
        client, relay, end = self._client, self.relay, self.stop
        if client.paused_at is not None:
            cause, since = Cause.CLIENT_STALL, client.paused_at
        elif relay and relay.connecting_since is not None:
            # With no connection made, another upstream may still take the request.
            cause, since, end = Cause.CONNECT_TIMEOUT, relay.connecting_since, self.give_up_attempt
        elif self.meter and (awaited := self.meter.awaited_output()):
            cause, since = awaited
        else:
            return None
        if (limit := getattr(self._timeouts, stops.setting_of(cause))) is None:
            return None
        return Deadline(since + limit, lambda: end(stops.timed_out(cause, limit)))

    # Ending it.

    def _end(self) -> None:
        services, relay, stop, response = self._services, self.relay, self._stop, self._response
        ended_at = relay.ended_at if relay and relay.ended_at is not None else services.clock.now()
        if relay and not relay.is_final:
            relay.abort()
        if self._uploading:
            with services.observers.faults.contained("measuring"):
                self._arrive(at_once(self._decode(None)), b"", ended_at)
        try:
            if stop:
                self._tell_client(stop)
        finally:
            services.observers.relayed(len(self._body), response.sent_bytes)
            if self.meter:
                self.meter.timeline.client_answered(response.sent_status)
                self.meter.end(stop.failure if stop else None, ended_at, self._prompt)
                services.admission.slot_freed()
            else:
                services.observers.passthrough_ended(self._request.method, response.sent_status)

    def _tell_client(self, stop: stops.Stop) -> None:
        request, response, meter = self._request, self._response, self.meter
        if stop.failure.cause is Cause.CLIENT_STALL and not self._uploading:
            self._client.reset()  # It is not reading, so a polite close would never finish.
        if stop.status is None or response.sent_status is not None:
            response.break_off()
            return
        origins = self._services.origins
        self._client.closes_after_response |= self._services.draining
        # A failed preflight would hide the error of the request that follows it.
        if stop.status >= 429 and (passed := origins.preflight_for(request)):
            response.start(204, b"No Content", passed)
            return
        dialect = meter.timeline.route.dialect if meter else dialect_beside(request.path)
        status, reason, headers, body = stops.error_response(stop, dialect)
        if meter:
            headers = meter.with_own_headers(headers, streams=False)
        response.start(status, reason, headers + origins.headers_for(request))
        if request.method != "HEAD":
            response.send(body)
