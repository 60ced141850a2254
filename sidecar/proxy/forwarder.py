"""Gets one request to the upstream, sending it again only where that is known to be safe."""

import logging

from aiohttp import web

from sidecar.logs import fields
from sidecar.observers import Incident
from sidecar.proxy import headers, stops
from sidecar.proxy.client import ClientConnection, ClientResponse
from sidecar.proxy.gate import Target
from sidecar.proxy.meter import Meter
from sidecar.proxy.relay import Outgoing, Relay, Result
from sidecar.proxy.services import Services

log = logging.getLogger(__name__)

_IDEMPOTENT = frozenset({"GET", "HEAD", "OPTIONS"})


class Forwarder:
    def __init__(
        self,
        services: Services,
        request: web.BaseRequest,
        target: Target,
        client: ClientConnection,
        response: ClientResponse,
        meter: Meter | None,
    ) -> None:
        self.relay: Relay | None = None
        self.connecting_since: float | None = None
        self._services = services
        self._request = request
        self._target = target
        self._client = client
        self._response = response
        self._meter = meter

    async def forward(self, body: bytes, body_with_usage: bytes | None) -> None:
        if body_with_usage is None:
            await self._send(self._outgoing(body))
            return
        if await self._send(self._outgoing(body_with_usage, added_usage=True)) is Result.RELAYED:
            return
        await self._send(self._outgoing(body))
        if self._meter and self._response.sent_status == 200:
            route = self._meter.timeline.route.path
            self._services.routes_refusing_usage.add(route)
            self._services.observers.incident(Incident.USAGE_REQUEST_REFUSED)
            log.warning(
                "the upstream refuses stream_options; not asking", extra=fields(route=route)
            )

    async def _send(self, outgoing: Outgoing) -> Result:
        # What must not be sent twice takes a new connection, which cannot be stale.
        may_resend = self._meter is not None or self._request.method in _IDEMPOTENT
        result = await self._send_once(outgoing, reuse=may_resend)
        if result is Result.STALE_CONNECTION:
            self._services.observers.incident(Incident.STALE_CONNECTION)
            result = await self._send_once(outgoing, reuse=False)
        return result

    async def _send_once(self, outgoing: Outgoing, *, reuse: bool) -> Result:
        pool, clock = self._services.pool, self._services.clock
        self.relay = None
        connection = pool.take_idle() if reuse else None
        if connection is None:
            self.connecting_since = clock.now()
            connection = await pool.connect()
            self.connecting_since = None
        self.relay = Relay(connection, self._client, self._response, self._meter, clock)
        self.relay.send(outgoing)
        result = await self.relay.result
        if isinstance(result, stops.Stop):
            raise stops.StoppedError(result)
        return result

    def _outgoing(self, body: bytes, *, added_usage: bool = False) -> Outgoing:
        request, url = self._request, self._services.pool.url
        via = f"{request.version.major}.{request.version.minor} {self._services.gate.pseudonym}"
        forwarded = headers.for_upstream(request.raw_headers, url, via)
        if self._meter and (trace := self._meter.timeline.trace):
            forwarded = headers.without(forwarded, {b"traceparent", b"tracestate"})
            for name, value in (
                (b"traceparent", trace.traceparent),
                (b"tracestate", trace.tracestate),
            ):
                if value:
                    forwarded.append((name, value.encode(errors="surrogateescape")))
        if added_usage:  # An event cannot be taken out of a compressed stream.
            forwarded = headers.without(forwarded, {b"accept-encoding"})
            forwarded.append((b"Accept-Encoding", b"identity"))
        if "content-length" in request.headers or "transfer-encoding" in request.headers:
            forwarded.append((b"Content-Length", b"%d" % len(body)))
        # No other upgrade is passed on: through h2c, a client could reach any path unseen.
        wants_websocket = (
            request.method == "GET"
            and request.headers.get("upgrade", "").lower() == "websocket"
            and "upgrade" in request.headers.get("connection", "").lower()
        )
        if wants_websocket:
            forwarded += [(b"Connection", b"Upgrade"), (b"Upgrade", b"websocket")]
        target = "*" if self._target.raw == "*" else url.base_path + self._target.raw
        line = f"{request.method} {target} HTTP/1.1".encode(errors="surrogateescape")
        return Outgoing(headers.serialise(line, forwarded), body, wants_websocket, added_usage)
