"""Gets one request to the upstream, sending it again only where that is known to be safe."""

import asyncio
from collections.abc import Container
from functools import partial
from typing import NamedTuple

from aiohttp import web

from sidecar.config import UpstreamUrl
from sidecar.ledger.tokens import lacks_counts
from sidecar.observers import Incident
from sidecar.proxy import headers, stops
from sidecar.proxy.client import ClientConnection, ClientResponse
from sidecar.proxy.cors import AllowedOrigins
from sidecar.proxy.gate import Target
from sidecar.proxy.locations import through_proxy
from sidecar.proxy.meter import Meter
from sidecar.proxy.overflow import OverflowRoute
from sidecar.proxy.pool import Pool
from sidecar.proxy.relay import Outgoing, Relay, Result
from sidecar.proxy.services import Services
from sidecar.proxy.upstream import ResponseHead, UpstreamConnection

_IDEMPOTENT = frozenset({"GET", "HEAD", "OPTIONS"})


class Caller(NamedTuple):
    """The client's side of an exchange."""

    request: web.BaseRequest
    target: Target
    connection: ClientConnection
    response: ClientResponse


class Forwarder:
    def __init__(
        self,
        services: Services,
        caller: Caller,
        destination: Pool | OverflowRoute,
        meter: Meter | None = None,
        withheld_statuses: Container[int] = (),
    ) -> None:
        self.relay: Relay | None = None
        self.connecting_since: float | None = None
        self._services = services
        self._request, self._target, self._client, self._response = caller
        self._overflow = destination if isinstance(destination, OverflowRoute) else None
        self._pool = destination.pool if isinstance(destination, OverflowRoute) else destination
        self._meter = meter
        self._withheld_statuses = withheld_statuses
        self._connecting: asyncio.Timeout | None = None
        self._given_up: stops.Stop | None = None

    async def forward(self, body: bytes, body_with_usage: bytes | None = None) -> None:
        if self._meter is None or self._overflow:
            await self._send_asking(body, body_with_usage)
            return
        policy, upstream, timeline = (
            self._services.usage,
            self._pool.name or "",
            self._meter.timeline,
        )
        route, reply = timeline.route, timeline.reply
        if not (reply.ask.stream and route.dialect.usage_is_opt_in):
            await self._send_asking(body, None)
        elif not policy.asks(upstream, route, reply.ask):
            await self._send_asking(body, None)
            if reply.closed_at is not None and not reply.failure and lacks_counts(reply):
                policy.tells_anyway(upstream, reply.ask, False)
        else:
            taken = await self._send_asking(body, body_with_usage)
            if body_with_usage is None or self._response.sent_status != 200 or not self.relay:
                return
            if taken:
                policy.accepted(upstream, route)
                policy.tells_anyway(upstream, reply.ask, self.relay.had_timings)
            # The engine may have objected to the caller's own options.
            elif b"stream_options" not in body:
                policy.refused(upstream, route)

    async def _send_asking(self, body: bytes, body_with_usage: bytes | None) -> bool:
        """Whether usage was asked for, with no harm done. If it is refused, `body` goes instead."""
        if body_with_usage is not None:
            result = await self._send(self._outgoing(body_with_usage, added_usage=True))
            if result is not Result.USAGE_REFUSED:
                return not (self.relay and self.relay.is_compressed)
        await self._send(self._outgoing(body))
        return False

    def give_up(self, stop: stops.Stop) -> bool:
        """Makes `forward` raise, and leaves the exchange alive. False if it is too late."""
        if self._given_up or self._response.sent_status is not None:
            return False
        if self._connecting:
            self._connecting.reschedule(0)
        elif self.relay and not self.relay.result.done():
            self.relay.give_up(stop)
        else:
            return False
        self._given_up = stop
        return True

    async def _send(self, outgoing: Outgoing) -> Result:
        # What must not be sent twice takes a new connection, which cannot be stale.
        may_resend = self._meter is not None or self._request.method in _IDEMPOTENT
        result = await self._send_once(outgoing, reuse=may_resend)
        if result is Result.STALE_CONNECTION:
            self._services.observers.incident(Incident.STALE_CONNECTION)
            result = await self._send_once(outgoing, reuse=False)
        return result

    async def _send_once(self, outgoing: Outgoing, *, reuse: bool) -> Result:
        self.relay = None
        connection = (self._pool.take_idle() if reuse else None) or await self._connect()
        services, upstream = self._services, None if self._overflow else self._pool.url
        # Not a method, which would make a cycle that waits for the collector.
        for_client = partial(_for_client, self._request, services.origins, upstream, self._meter)
        self.relay = Relay(
            connection, self._client, self._response, self._meter, services.clock, for_client
        )
        self.relay.send(outgoing)
        result = await self.relay.result
        if isinstance(result, stops.Stop):
            raise stops.StoppedError(result)
        return result

    async def _connect(self) -> UpstreamConnection:
        self.connecting_since = self._services.clock.now()
        try:
            async with asyncio.timeout(None) as self._connecting:
                connection = await self._pool.connect()
        except TimeoutError:
            assert self._given_up
            raise stops.StoppedError(self._given_up) from None
        finally:
            self._connecting = self.connecting_since = None
        if self._given_up:
            connection.abort()
            raise stops.StoppedError(self._given_up)
        return connection

    def _outgoing(self, body: bytes, *, added_usage: bool = False) -> Outgoing:
        request, url = self._request, self._pool.url
        via = f"{request.version.major}.{request.version.minor} {self._services.gate.pseudonym}"
        if self._overflow and self._meter:
            dialect = self._meter.timeline.route.dialect.name
            forwarded = self._overflow.headers(request.raw_headers, dialect)
            forwarded.append((b"Via", via.encode()))
            # No query, which may hold a credential.
            target = self._target.path
        else:
            forwarded = self._with_trace(headers.for_upstream(request.raw_headers, url, via))
            if self._meter:
                forwarded += self._meter.timeline.hints.passed_on
            target = self._target.raw
        if added_usage:  # An event cannot be taken out of a compressed stream.
            forwarded = headers.without(forwarded, {b"accept-encoding"})
            forwarded.append((b"Accept-Encoding", b"identity"))
        if "content-length" in request.headers or "transfer-encoding" in request.headers:
            forwarded.append((b"Content-Length", b"%d" % len(body)))
        # No other upgrade is passed on: through h2c, a client could reach any path unseen.
        wants_websocket = (
            request.method == "GET"
            and not body
            and request.headers.get("upgrade", "").lower() == "websocket"
            and "upgrade" in request.headers.get("connection", "").lower()
        )
        if wants_websocket:
            forwarded += [(b"Connection", b"Upgrade"), (b"Upgrade", b"websocket")]
        elif headers.could_smuggle(body, is_inference=self._meter is not None):
            forwarded.append((b"Connection", b"close"))
        target = "*" if target == "*" else url.base_path + target
        line = f"{request.method} {target} HTTP/1.1".encode(errors="surrogateescape")
        head = headers.serialise(line, forwarded)
        return Outgoing(
            head,
            body,
            wants_websocket,
            added_usage,
            self._withheld_statuses,
            withholds_for_good=self._overflow is not None,
        )

    def _with_trace(self, forwarded: list[headers.Header]) -> list[headers.Header]:
        if not (self._meter and (trace := self._meter.timeline.trace)):
            return forwarded
        ours = {b"traceparent": trace.traceparent, b"tracestate": trace.tracestate}
        return headers.without(forwarded, set(ours)) + [
            (name, value.encode(errors="surrogateescape")) for name, value in ours.items() if value
        ]


def _for_client(
    request: web.BaseRequest,
    origins: AllowedOrigins,
    upstream: UpstreamUrl | None,
    meter: Meter | None,
    head: ResponseHead,
    streams: bool,
) -> list[headers.Header]:
    """The headers of a response as the client gets them. `upstream` is None for the overflow."""
    passed = headers.end_to_end(head.headers)
    if meter:
        passed = meter.with_own_headers(passed, streams=streams)
    if upstream is None:
        return passed + origins.headers_for(request)
    origins.learn(request, head, is_inference=meter is not None)
    return through_proxy(passed, upstream, request.headers.get("x-forwarded-proto", ""))
