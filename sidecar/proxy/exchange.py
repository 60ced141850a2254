"""The life of one HTTP request: check, read, forward, and account for however it ends.

Everything that cuts it short goes through `stop`, and the first reason given is the one recorded.
Every path leaves through `_conclude`, so each request that arrives also ends, exactly once.
"""

import asyncio
import contextlib
import json
from http import HTTPStatus
from typing import Any

from aiohttp import web

from sidecar.ledger.tracker import Arrival
from sidecar.proxy import stops
from sidecar.proxy.attempts import Attempts
from sidecar.proxy.client import ClientConnection, ClientResponse
from sidecar.proxy.cors import is_preflight
from sidecar.proxy.forwarder import Caller, Forwarder
from sidecar.proxy.gate import Target
from sidecar.proxy.grace import Grace
from sidecar.proxy.meter import Meter
from sidecar.proxy.relay import Relay
from sidecar.proxy.request_body import read_body
from sidecar.proxy.services import Services
from sidecar.proxy.watchdog import Waiting, Watchdog
from sidecar.record import Cause
from sidecar.steps import PAUSE, Steps, at_once, in_turns
from sidecar.stream.request_json import STEP_BYTES
from sidecar.stream.routes import Inference, dialect_beside
from sidecar.stream.usage_request import with_usage_requested


class Exchange:
    def __init__(
        self, services: Services, request: web.BaseRequest, client: ClientConnection
    ) -> None:
        self._services = services
        self._request = request
        self._client = client
        self._target = Target.of(request)
        self._response = ClientResponse(request, client)
        # When it would have been read had we been free, so that our own delay counts as waiting.
        self._arrived_at = client.last_read_at - client.unread.seconds
        self._uploading = True
        self._body_bytes = 0
        self._caller = Caller(request, self._target, client, self._response)
        # One or the other, as it is inference or not.
        self._attempts: Attempts | None = None
        self._passthrough: Forwarder | None = None
        self._stop: stops.Stop | None = None
        self._task: asyncio.Task[Any] | None = None

    @property
    def is_tunnel(self) -> bool:
        return self._relay is not None and self._relay.is_tunnel

    @property
    def _meter(self) -> Meter | None:
        return self._attempts.meter if self._attempts else None

    @property
    def _forwarder(self) -> Forwarder | None:
        return self._attempts.forwarder if self._attempts else self._passthrough

    @property
    def _relay(self) -> Relay | None:
        return self._forwarder.relay if self._forwarder else None

    async def run(self) -> web.StreamResponse:
        services = self._services
        self._task = task = asyncio.current_task()
        self._client.listener = self
        watchdog = Watchdog(
            services.time_limits,
            services.clock,
            Grace(self._client.lag),
            self._waiting,
            self._out_of_time,
        )
        try:
            await self._serve()
        except stops.StoppedError as error:
            self._stop = self._stop or error.stop
        except asyncio.CancelledError:
            if self._stop is None or task is None:
                self._stop = stops.SHUTDOWN
                raise
            task.uncancel()
        except Exception:
            services.observers.faults.report("proxy")
            self._stop = stops.SIDECAR_FAULT
        finally:
            self._task = self._client.listener = None
            watchdog.cancel()
            self._conclude()
        return self._response

    def stop(self, stop: stops.Stop) -> bool:
        """False if it is ending already."""
        relay = self._relay
        if self._task is None or self._stop is not None or (relay and relay.has_last_word):
            return False
        self._stop = stop
        if relay:
            relay.abort()
        self._task.cancel()
        return True

    def close_connection_after(self) -> None:
        self._response.force_close()

    def client_left(self) -> None:
        self.stop(stops.CLIENT_LEFT_UPLOADING if self._uploading else stops.CLIENT_LEFT)

    def client_paused(self) -> None:
        if self._meter:
            self._meter.timeline.hold(self._client.paused_at)
        if self._relay:
            self._relay.pause()

    def client_resumed(self) -> None:
        if self._meter:
            self._meter.timeline.release(self._services.clock.now())
        if self._relay:
            self._relay.resume()

    async def _serve(self) -> None:
        services, request, client = self._services, self._request, self._client
        await services.gate.check(request, self._target)
        within_rate = services.gate.admits_another(services.clock.now())
        body = await read_body(request, client, services.config.limits.max_request_bytes)
        self._body_bytes = len(body)
        uploaded_at = max(client.last_read_at - client.unread.seconds, self._arrived_at)
        is_large = self._is_large(body)
        # A small one is measured first, so that its record has what its retry is linked by.
        if is_large and not within_rate:
            raise stops.StoppedError(stops.TOO_MANY_REQUESTS)
        inference = None
        with services.observers.faults.contained("measuring"):
            async with services.decoding if is_large else contextlib.nullcontext():
                inference, body_with_usage = await in_turns(self._read(body))
            self._start_measuring(inference, body, uploaded_at)
            if self._attempts:
                self._attempts.body_with_usage = body_with_usage
        self._uploading = False
        if inference and inference.too_deep:
            raise stops.StoppedError(stops.too_deep(services.config.limits.max_json_depth))
        # Its decoded prompt must not be kept for as long as the stream lasts.
        del inference
        if is_large:  # Measuring it and sending it are each a step's worth of work.
            await asyncio.sleep(PAUSE)
        if not (services.gate.allows(self._target) or self._is_always_allowed()):
            raise stops.StoppedError(stops.NOT_IN_ALLOWED_PATHS)
        if client.gone:
            raise stops.StoppedError(stops.CLIENT_LEFT)
        if services.draining:
            raise stops.StoppedError(stops.DRAINING)
        if not within_rate:
            raise stops.StoppedError(stops.TOO_MANY_REQUESTS)
        if self._attempts:
            await self._attempts.run(body)
            return
        pool = services.pools[services.admission.any_upstream()]
        self._passthrough = Forwarder(services, self._caller, pool)
        await self._passthrough.forward(body)

    def _is_always_allowed(self) -> bool:
        # A browser sends no inference request until its preflight has passed.
        is_inference = self._attempts is not None or is_preflight(self._request)
        return is_inference and self._services.routes.is_always_allowed(self._target.path)

    def _is_large(self, body: bytes) -> bool:
        may_inflate = len(body) > STEP_BYTES // 8 and "content-encoding" in self._request.headers
        return may_inflate or len(body) > STEP_BYTES

    def _read(self, body: bytes) -> Steps[tuple[Inference | None, bytes | None]]:
        """What it asks for, and the body that would ask for usage too."""
        services = self._services
        inference = yield from self._recognise(body)
        if (
            inference
            and services.config.request_usage
            and services.usage.may_ask(inference, self._request.headers)
        ):
            return inference, (yield from with_usage_requested(inference, body))
        return inference, None

    def _recognise(self, body: bytes | None) -> Steps[Inference | None]:
        request = self._request
        encoding = request.headers.get("content-encoding", "")
        routes = self._services.routes
        return routes.recognise_in_steps(request.method, self._target.path, body, encoding)

    def _start_measuring(
        self, inference: Inference | None, body: bytes, uploaded_at: float
    ) -> None:
        services = self._services
        if inference is None:
            services.tracker.passed_through(self._request.headers, uploaded_at)
            return
        self._attempts = attempts = self._track(inference, body, uploaded_at)
        if services.tracker.models.settings(inference.ask.model).tokenizer:
            attempts.prompt = inference.route.dialect.prompt(inference.document)

    def _track(self, inference: Inference, body: bytes, uploaded_at: float) -> Attempts:
        services, clock = self._services, self._services.clock
        timeline = services.tracker.arrive(
            Arrival(
                inference=inference,
                path=self._target.path,
                headers=self._request.headers,
                trusted=services.gate.trusts(self._request.remote),
                wall=clock.wall() - (clock.now() - self._arrived_at),
                arrived_at=self._arrived_at,
                uploaded_at=uploaded_at,
                body=body,
                arrival_known=self._client.unread.is_known,
            )
        )
        return Attempts(services, self._caller, timeline, self.stop)

    def _out_of_time(self, stop: stops.Stop) -> None:
        # With no connection made, another upstream may still take the request.
        if stop.failure.cause is Cause.CONNECT_TIMEOUT and self._forwarder:
            self._forwarder.give_up(stop)
        else:
            self.stop(stop)

    def _waiting(self) -> Waiting | None:
        client, forwarder = self._client, self._forwarder
        if self._uploading:
            return Waiting(Cause.CLIENT_STALL, client.last_read_at)
        if client.paused_at is not None:
            return Waiting(Cause.CLIENT_STALL, client.paused_at)
        if forwarder and forwarder.connecting_since is not None:
            return Waiting(Cause.CONNECT_TIMEOUT, forwarder.connecting_since)
        timeline = self._meter.timeline if self._meter else None
        if timeline is None or timeline.dispatched_at is None:
            return None
        if not timeline.stream:
            return Waiting(Cause.NON_STREAMING_TIMEOUT, timeline.dispatched_at)
        reply = timeline.reply
        if (quiet_since := reply.pace.quiet_since) is None:
            return Waiting(Cause.FIRST_TOKEN_TIMEOUT, timeline.dispatched_at)
        # One event that we do not know may come long before a model has loaded.
        began = reply.pace.first_at is not None or reply.unreadable
        return Waiting(Cause.SILENCE_TIMEOUT if began else Cause.FIRST_TOKEN_TIMEOUT, quiet_since)

    def _conclude(self) -> None:
        services, relay, stop = self._services, self._relay, self._stop
        ended_at = relay.ended_at if relay and relay.ended_at is not None else services.clock.now()
        if relay:
            relay.abort()
        if self._uploading:
            with services.observers.faults.contained("measuring"):
                self._start_measuring(at_once(self._recognise(None)), b"", ended_at)
        try:
            if stop:
                self._tell_client(stop)
        finally:
            self._account(stop, ended_at)

    def _account(self, stop: stops.Stop | None, ended_at: float) -> None:
        services = self._services
        services.observers.relayed(self._body_bytes, self._response.sent_bytes)
        if self._attempts is None:
            services.observers.passthrough_ended(self._request.method, self._response.sent_status)
            return
        self._attempts.meter.timeline.client_answered(self._response.sent_status)
        self._attempts.end(stop.failure if stop else None, ended_at)

    def _tell_client(self, stop: stops.Stop) -> None:
        response, meter = self._response, self._meter
        if stop.failure.cause is Cause.CLIENT_STALL and not self._uploading:
            self._client.reset()  # It is not reading, so a polite close would never finish.
        if stop.status is None or response.sent_status is not None:
            response.break_off()
            return
        origins = self._services.origins
        if self._services.draining:
            response.force_close()
        # A failed preflight would hide the error of the request that follows it.
        if stop.status >= 429 and (passed := origins.preflight_for(self._request)):
            response.start(204, b"No Content", passed)
            return
        dialect = meter.timeline.route.dialect if meter else dialect_beside(self._target.path)
        error = dialect.error_body(stop.status, stop.failure.cause, f"sidecar: {stop.message}")
        body = json.dumps(error).encode()
        headers = [(b"Content-Type", b"application/json"), (b"Content-Length", b"%d" % len(body))]
        headers += stop.headers
        if meter:
            headers = meter.with_own_headers(headers, streams=False)
        headers += origins.headers_for(self._request)
        response.start(stop.status, HTTPStatus(stop.status).phrase.encode(), headers)
        if self._request.method != "HEAD":
            response.send(body)
