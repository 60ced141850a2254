"""The life of one HTTP request: check, read, queue, send, send again if allowed, and end.

Everything that cuts it short goes through `stop`, and the first reason given is the one recorded.
Every path leaves through `_end`, so each request that arrives also ends, exactly once.
"""

import asyncio
import contextlib
from collections.abc import Container

import msgspec
from msgspec.structs import replace

from sidecar.clock import wait
from sidecar.config import Timeouts
from sidecar.ledger.timeline import Timeline
from sidecar.ledger.tokens import lacks_counts
from sidecar.ledger.tracker import Arrival
from sidecar.observers import Workaround
from sidecar.proxy import model_lists, named_model, retries, stops
from sidecar.proxy.client import ClientConnection, Flow
from sidecar.proxy.cors import is_preflight
from sidecar.proxy.overflow import OverflowRoute, allow_overflow, cost_of
from sidecar.proxy.relay import RELAYED, ClientResponse, Relay, RelayResult, with_own_headers
from sidecar.proxy.request import ClientRequest
from sidecar.proxy.services import Services
from sidecar.proxy.upstream import Pool
from sidecar.proxy.watchdog import Deadline
from sidecar.record import NO_CONNECTION, SERVED, Cause, Link, Record
from sidecar.scheduling.ticket import Ticket
from sidecar.steps import PAUSE, Steps, in_turns
from sidecar.stream.ask import Prompt
from sidecar.stream.errors import Failure, failure_of_status
from sidecar.stream.reply import Usage
from sidecar.stream.request_json import STEP_BYTES, Shortened
from sidecar.stream.rewriting import Body, bodies_for, with_usage_requested
from sidecar.stream.routes import SMALL_BYTES, Inference, dialect_beside

_IDEMPOTENT = frozenset({"GET", "HEAD", "OPTIONS"})
# The overflow's errors are about the operator's account there, and are not for the caller.
_ANY_FAILURE = range(300, 600)


def serve_request(
    services: Services,
    exchanges: dict["Exchange", None],
    request: ClientRequest,
    client: ClientConnection,
) -> Flow[None]:
    response = ClientResponse(request, client, client.transport)
    # When it would have been read had we been free, so that our own delay counts as waiting.
    arrived_at = client.last_read_at - client.unread.seconds
    timeouts = services.config.timeouts
    return Exchange(services, request, client, response, timeouts, arrived_at).run(exchanges)


class Exchange(msgspec.Struct, eq=False):
    _services: Services
    _request: ClientRequest
    _client: ClientConnection
    _response: ClientResponse
    # A reload does not change those of a request in flight.
    _timeouts: Timeouts
    _arrived_at: float
    # Those of the current attempt, if it is an inference request.
    timeline: Timeline | None = None
    ticket: Ticket | None = None
    # Set while it is at an upstream.
    relay: Relay | None = None
    _uploading: bool = True
    _body: bytes = b""
    _body_with_usage: Body | None = None
    # Kept only if a tokenizer may have to count it.
    _prompt: Prompt | None = None
    # The sum of the loop's stalls by then.
    _lag_at_dispatch: float | None = None
    _stop: stops.Stop | None = None

    def run(self, exchanges: dict["Exchange", None]) -> Flow[None]:
        services, self._client.listener, exchanges[self] = self._services, self, None
        try:
            yield from self._receive()
            if self.timeline:
                yield from self._serve_inference()
            else:
                yield from self._pass_through()
        except stops.StoppedError as error:
            self._stop = self._stop or error.stop
        except Exception:
            services.observers.faults.report("proxy")
            self._stop = stops.SIDECAR_FAULT
        finally:
            self._client.listener = None
            del exchanges[self]
            self._end()

    # Receiving the request.

    def _receive(self) -> Flow[None]:
        """Reads it, tells the ledger of it, and raises if it may not go on."""
        services, request, client = self._services, self._request, self._client
        gate = services.gate
        gate.check(request)
        if gate.has_foreign_host(request):
            yield from client.wait_for(gate.check_host())
        within_rate = gate.is_within_rate()
        self._body = body = yield from client.read_body()
        uploaded_at = max(client.last_read_at - client.unread.seconds, self._arrived_at)
        encoding = request.headers.get("content-encoding", "")
        is_large = len(body) > (STEP_BYTES // 8 if encoding else STEP_BYTES)
        # A small one is measured first, so that its record has what its retry is linked by.
        if is_large and not within_rate:
            raise stops.StoppedError(stops.TOO_MANY_REQUESTS)
        inference = None
        try:
            if is_large:
                inference = yield from client.wait_for(self._recognise_large(encoding))
            elif encoding or len(body) > SMALL_BYTES:
                inference = yield from client.in_turns(self._recognise_in_steps(encoding))
            else:
                inference = services.routes.recognise(request.method, request.path, body)
            self._arrive(inference, body, uploaded_at)
        except stops.StoppedError:
            raise
        except Exception:
            services.observers.faults.report("measuring")
        self._uploading = False
        if inference and inference.too_deep:
            raise stops.StoppedError(stops.too_deep(services.config.limits.max_json_depth))
        if len(body) > 4 * STEP_BYTES:  # Measuring it and sending it are a step each.
            yield from client.wait_for(asyncio.sleep(PAUSE))
        if not (gate.allows(request.path) or self._is_always_allowed()):
            raise stops.StoppedError(stops.NOT_IN_ALLOWED_PATHS)
        if client.gone:
            raise stops.StoppedError(stops.CLIENT_LEFT)
        if services.draining:
            raise stops.StoppedError(stops.DRAINING)
        if not within_rate:
            raise stops.StoppedError(stops.TOO_MANY_REQUESTS)

    async def _recognise_large(self, encoding: str) -> Inference | None:
        async with self._services.decoding:
            return await in_turns(self._recognise_in_steps(encoding))

    def _recognise_in_steps(self, encoding: str) -> Steps[Inference | None]:
        request, routes = self._request, self._services.routes
        return routes.recognise_in_steps(request.method, request.path, self._body, encoding)

    def _arrive(self, inference: Inference | None, body: bytes, uploaded_at: float) -> None:
        services, request, client = self._services, self._request, self._client
        tracker, clock, headers = services.tracker, services.clock, request.headers
        if inference is None:
            tracker.passed_through(headers, uploaded_at)
            return
        timeline = tracker.arrive(
            Arrival(
                inference=inference,
                path=request.path,
                headers=headers,
                trusted=services.gate.trusts(client.peer),
                wall=clock.wall() - (clock.now() - self._arrived_at),
                arrived_at=self._arrived_at,
                uploaded_at=uploaded_at,
                body=body,
                arrival_known=client.unread.is_known,
            )
        )
        self.timeline = timeline
        self.ticket = ticket = Ticket(
            class_name=timeline.class_name,
            arrived_at=uploaded_at,
            queued_at=uploaded_at,
            size=len(body),
            input_tokens=inference.ask.input_estimate or 0,
            team=timeline.team_share,
        )
        if (hints := timeline.hints).trusted:
            ticket.tenant = hints.tenant
            ticket.deadline_at = timeline.deadline_in_queue(timeline.link, timeline.deadline_at)
        # A header that lowers a request's class is no way round a pause of the class it left.
        if hints.left_class and services.scheduler.queues[hints.left_class].paused:
            ticket.class_name = hints.left_class
        is_whole = type(inference.document) is not Shortened
        if services.tokenizers.counters and is_whole and services.tokenizers.of(timeline):
            self._prompt = inference.prompt
        asks = inference.ask.stream and services.config.request_usage
        if asks and body and services.usage.may_ask(inference, headers):
            self._body_with_usage = with_usage_requested(inference, body)
        if services.overflow and is_whole and services.overflow.admits(timeline, request):
            allow_overflow(ticket, timeline, body)

    def _is_always_allowed(self) -> bool:
        # A browser sends no inference request until its preflight has passed.
        is_inference = self.timeline is not None or is_preflight(self._request)
        return is_inference and self._services.routes.is_always_allowed(self._request.path)

    # Queueing and sending it.

    def _pass_through(self) -> Flow[None]:
        services, admission, among = self._services, self._services.admission, None
        if admission.has_several:
            if (yield from model_lists.answer(services, self._response)):
                return
            among = yield from named_model.upstreams_for_call(services, self._response, self._body)
        yield from self._send(services.pools[admission.any_upstream(among)])

    @property
    def _model(self) -> str | None:
        return self.timeline.reply.ask.model if self.timeline else None

    def _serve_inference(self) -> Flow[None]:
        """Each pass takes a slot and sends the request, until one has an answer for the client."""
        services, client = self._services, self._client
        admission = services.admission
        if services.config.retries.max_retries:
            services.retry_budget.arrived(services.clock.now())
        while (timeline := self.timeline) and (ticket := self.ticket):
            if admission.has_several or ticket.upstreams is not None:
                ticket.upstreams = yield from named_model.serving(services, client, self._model)
                if ticket.upstreams == frozenset():
                    raise stops.StoppedError(stops.UNKNOWN_MODEL)
            has_slot = services.scheduler.start_unlimited(ticket, services.clock.now())
            if not (has_slot or admission.take_free_slot(ticket)):
                timeline.enqueued()
                decision = yield from client.wait_for(admission.enqueue(ticket, self._model))
                if cause := decision.refusal:
                    raise stops.StoppedError(stops.refused(cause, decision.retry_after or 1))
                if services.scheduler.replicas.has_left(ticket):  # By a reload, since the decision.
                    admission.release(ticket)
                    continue
            send = self._send_to_overflow if ticket.overflowed else self._send_to_upstream
            try:
                yield from send(timeline, ticket)
            except stops.StoppedError as error:
                if self._stop or (pause := self._after_stop(ticket, error.stop)) is None:
                    raise
            else:
                if (relay := self.relay) is None:  # It was not sent, and is decided afresh.
                    continue
                if relay.withheld is None:
                    return
                if (pause := self._after_error_status(ticket, relay)) is None:
                    relay.deliver_withheld()
                    return
            if client.gone:
                raise stops.StoppedError(stops.CLIENT_LEFT)
            if pause:
                admission.decide()
                yield from client.wait_for(wait(services.clock, pause, asyncio.Event()))

    def _send_to_upstream(self, timeline: Timeline, ticket: Ticket) -> Flow[None]:
        services, name, reply = self._services, ticket.upstream or "", timeline.reply
        pool, usage, route = services.pools[name], services.usage, timeline.route
        if not (reply.ask.stream and route.dialect.usage_is_opt_in):
            yield from self._send(pool)
        elif not usage.asks(name, route, reply.ask):
            yield from self._send(pool)
            usage.learn_unasked(name, reply)
        else:
            relay = yield from self._send(pool, None, self._body_with_usage)
            if self._body_with_usage is None or self._response.sent_status != 200:
                return
            if relay.usage_filter:
                usage.accepted(name, timeline, had_timings=relay.usage_filter.had_timings)
            # The engine may have objected to the caller's own options.
            elif b"stream_options" not in self._body:
                usage.refused(name, route)

    def _send_to_overflow(self, timeline: Timeline, ticket: Ticket) -> Flow[None]:
        services, admission = self._services, self._services.admission
        route, ask, bodies = services.overflow, timeline.reply.ask, None
        # Asked again, because a reload may have narrowed the boundary while it waited.
        if route and route.admits(timeline, self._request):
            model = route.settings.models[ask.model or ""]
            with contextlib.suppress(ValueError):
                bodies = bodies_for(timeline.route, self._body, model, ask.stream)
        if route is None or bodies is None:
            self._requeue(ticket)
            return
        confirming = admission.spending_file.confirm(ticket, route.settings)
        if (yield from self._client.wait_for(confirming)) and route is services.overflow:
            yield from self._send(route.pool, *bodies, route)
        else:
            admission.release(ticket, cost=0.0)

    def _send(
        self,
        pool: Pool,
        body: Body | None = None,
        body_with_usage: Body | None = None,
        overflow: OverflowRoute | None = None,
    ) -> Flow[Relay]:
        """Sends it again at once if the upstream refuses `body_with_usage`, or if a kept
        connection turns out to be closed. Raises `StoppedError` if the upstream fails.
        """
        services, timeline, ticket = self._services, self.timeline, self.ticket
        now, lag = services.clock.now(), self._client.lag.total()
        withheld: Container[int] = ()
        if timeline and ticket:
            may_retry = ticket.retries < services.config.retries.max_retries
            withheld = retries.RETRIED_STATUSES if may_retry else services.requeued_statuses
            withheld, self._lag_at_dispatch = (_ANY_FAILURE, None) if overflow else (withheld, lag)
            try:
                price = overflow.settings.price if overflow else None
                services.tracker.dispatch(timeline, str(pool.name), now, price)
            except Exception:
                services.observers.faults.report("measuring")
        # What must not be sent twice takes a new connection, which cannot be stale.
        reuse_at = now - lag if timeline or self._request.method in _IDEMPOTENT else None
        while True:
            adds_usage = body_with_usage is not None
            self.relay = relay = Relay(
                services, self._response, pool, timeline, ticket, withheld, overflow, adds_usage
            )
            relay.send(body_with_usage or body or [self._body], self._body, reuse_at)
            while (result := relay.result) is None:
                yield
            if result is RELAYED or result is RelayResult.WITHHELD:
                return relay
            if isinstance(result, stops.Stop):
                raise stops.StoppedError(result)
            if result is RelayResult.STALE_CONNECTION:
                services.observers.worked_around(Workaround.STALE_CONNECTION)
                reuse_at = None
            else:
                body_with_usage, reuse_at = None, services.clock.now() - self._client.lag.total()

    # Sending it again. The first two return the pause before that, or None if it is not to be.

    def _after_stop(self, ticket: Ticket, stop: stops.Stop) -> float | None:
        services, by_operator = self._services, stop is stops.OPERATOR_RETRY
        # A dying engine may still accept a connection, and its freed slots would draw requests.
        if services.admission.has_several and not (by_operator or ticket.overflowed):
            services.admission.suspect(ticket)
        if self._response.sent_status is not None:
            return None
        if by_operator or ticket.overflowed:
            self._retry(ticket, stop.failure, Link.OPERATOR if by_operator else Link.SIDECAR)
            return 0.0
        was_not_sent = stop.failure.cause in NO_CONNECTION
        if was_not_sent and retries.allow_requeue(services, ticket, self._model):
            self._requeue(ticket)
            return 0.0
        if (pause := retries.allow_retry(services, ticket, self._model)) is not None:
            self._retry(ticket, stop.failure, Link.SIDECAR)
        return pause

    def _after_error_status(self, ticket: Ticket, relay: Relay) -> float | None:
        services, withheld = self._services, relay.withheld
        assert withheld
        head = withheld.head
        pause: float | None = 0.0
        if not ticket.overflowed:
            failure = failure_of_status(head.status, withheld.body.decode("latin-1"))
            is_loading = failure.cause is Cause.MODEL_LOADING
            if is_loading and retries.allow_requeue(services, ticket, self._model):
                self._requeue(ticket)
                return 0.0
            retry_after = head.by_name.get("retry-after", "0")
            pause = retries.allow_retry(services, ticket, self._model, retry_after)
        if pause is not None:
            relay.measure_withheld(withheld)
            self._retry(ticket, None, Link.SIDECAR)
        return pause

    def _requeue(self, ticket: Ticket) -> None:
        """No upstream took the request on, so it waits for a slot again."""
        services, timeline, self.relay = self._services, self.timeline, None
        if timeline and timeline.dispatched_at is not None:
            with services.observers.faults.contained("measuring"):
                services.tracker.recall(timeline, services.clock.now())
        ticket.avoid_its_upstream()
        services.admission.release(ticket, cost=0.0)

    def _retry(self, ticket: Ticket, failure: Failure | None, link: Link) -> None:
        """Ends this attempt, and begins the next."""
        services, earlier, now = self._services, self.timeline, self._services.clock.now()
        assert earlier
        timeline = services.tracker.repeat(earlier, link, self._request.headers, now)
        ticket.avoid_its_upstream()
        self._end_attempt(earlier, ticket, failure, now)
        self.timeline, self.ticket = timeline, replace(ticket, queued_at=now)
        self.relay = self._lag_at_dispatch = None

    # What can happen to it meanwhile.

    def stop(self, stop: stops.Stop) -> bool:
        """Ends the exchange. False if it is ending already."""
        relay = self.relay
        if self._client.listener is not self or self._stop or (relay and relay.is_final):
            return False
        self._stop = stop
        if relay:
            relay.abort()
        self._client.interrupt(stop)
        return True

    def give_up_attempt(self, stop: stops.Stop) -> bool:
        """Ends this attempt only, so another may follow. False if it is too late for that."""
        if self.relay is None or self._response.sent_status is not None:
            return False
        return self.relay.give_up(stop)

    def client_left(self) -> None:
        self.stop(stops.CLIENT_LEFT_UPLOADING if self._uploading else stops.CLIENT_LEFT)

    def client_paused(self) -> None:
        if self.timeline:
            self.timeline.hold(self._client.paused_at)
        if self.relay:
            self.relay.pause()

    def client_resumed(self) -> None:
        if self.timeline:
            self.timeline.release(self._services.clock.now())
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
        elif self.timeline and (awaited := _awaited_output(self.timeline)):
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
                unread = services.routes.recognise(self._request.method, self._request.path, None)
                self._arrive(unread, b"", ended_at)
        try:
            if stop:
                self._tell_client(stop)
        finally:
            services.request_bytes += len(self._body)
            services.response_bytes += response.sent_bytes
            if self.timeline and self.ticket:
                self.timeline.client_answered(response.sent_status)
                failure = stop.failure if stop else None
                if self._end_attempt(self.timeline, self.ticket, failure, ended_at):
                    services.admission.slot_freed()
            else:
                services.observers.passthrough_ended(self._request.method, response.sent_status)

    def _end_attempt(
        self, timeline: Timeline, ticket: Ticket, failure: Failure | None, now: float
    ) -> bool:
        """Closes its record, or has a tokenizer count it first. True if it gave up a slot."""
        services, tokenizers = self._services, self._services.tokenizers
        record: Record | None = None
        # The most that our stalls held up the request or its first output, after dispatch.
        own_delay, until = 0.0, self.relay.lag_at_first_token if self.relay else None
        if self._lag_at_dispatch is not None:
            until = self._client.lag.total() if until is None else until
            own_delay = until - self._lag_at_dispatch

        def close(counted: Usage | None) -> None:
            nonlocal record
            services.tracker.end(timeline, failure, now)
            record = services.tracker.close(timeline, counted, own_delay)

        try:
            if self._prompt and (file := tokenizers.of(timeline)) and lacks_counts(timeline.reply):
                tokenizers.count(file, self._prompt, timeline.reply, then=close)
            else:
                close(None)
        except Exception:
            services.observers.faults.report("measuring")
        if services.scheduler.end_unlimited(ticket):
            return False
        # There is no outcome yet while a tokenizer counts.
        worked = timeline.outcome in SERVED if timeline.outcome else failure is None
        served, waited = worked and timeline.generates, timeline.seen_engine_wait()
        cost = cost_of(timeline, record, ticket.reserved) if ticket.overflowed else None
        services.admission.release(ticket, served=served, engine_wait=waited, cost=cost)
        return True

    def _tell_client(self, stop: stops.Stop) -> None:
        services, request, response = self._services, self._request, self._response
        if stop.failure.cause is Cause.CLIENT_STALL and not self._uploading:
            self._client.reset()  # It is not reading, so a polite close would never finish.
        if stop.status is None or response.sent_status is not None:
            response.break_off()
            return
        self._client.closes_after_response |= services.draining
        # A failed preflight would hide the error of the request that follows it.
        if stop.status >= 429 and (passed := services.origins.preflight_for(request)):
            response.start(204, b"No Content", passed)
            response.send(b"")
            return
        timeline = self.timeline
        dialect = timeline.route.dialect if timeline else dialect_beside(request.path)
        status, reason, headers, body = stops.error_response(stop, dialect)
        if timeline:
            headers = with_own_headers(headers, timeline, services)
        response.start(status, reason, headers + services.origins.headers_for(request))
        response.send(b"" if request.method == "HEAD" else body)


def _awaited_output(timeline: Timeline) -> tuple[Cause, float] | None:
    """Which time limit applies to the engine's next output, and since when."""
    pace = timeline.reply.pace
    if timeline.dispatched_at is None:
        return None
    if not timeline.stream:
        return Cause.NON_STREAMING_TIMEOUT, timeline.dispatched_at
    if pace.quiet_since is None:
        return Cause.FIRST_TOKEN_TIMEOUT, timeline.dispatched_at
    # One event that we do not know may come long before a model has loaded.
    began = pace.first_at is not None or timeline.reply.unreadable
    return Cause.SILENCE_TIMEOUT if began else Cause.FIRST_TOKEN_TIMEOUT, pace.quiet_since
