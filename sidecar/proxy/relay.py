"""Sends a request upstream once, and copies the response to the client as it arrives."""

import asyncio
import re
from collections.abc import Container
from dataclasses import dataclass, field
from enum import Enum, auto

import msgspec

from sidecar.clock import Timer
from sidecar.proxy import headers, stops
from sidecar.proxy.locations import HAVE_URLS, through_proxy
from sidecar.proxy.meter import Meter
from sidecar.proxy.overflow import OverflowRoute
from sidecar.proxy.pool import Pool
from sidecar.proxy.response import ClientResponse
from sidecar.proxy.services import Services
from sidecar.proxy.tunnel import Tunnel
from sidecar.proxy.upstream import ResponseHead, UpstreamConnection
from sidecar.record import Cause
from sidecar.stream.reader import is_stream
from sidecar.stream.usage_request import UsageFilter

# A stale connection fails in one round trip. Later than this, the engine died with the request.
_STALE_WITHIN = 5.0
# An error is short. Anything longer goes to the client as it comes.
_MAX_WITHHELD_BYTES = 64 * 1024
_NAMES_OUR_OPTION = re.compile(rb"stream_options|include_usage")
# vLLM writes the usage event straight after the last choice, which waits for it.
_USAGE_FOLLOWS_WITHIN = 0.1
_WEBSOCKET = [(b"Connection", b"Upgrade"), (b"Upgrade", b"websocket")]


class RelayTarget(msgspec.Struct):
    pool: Pool
    # Responses with these are kept from the client until it is known that no retry follows.
    withheld_statuses: Container[int] = ()
    # A retry is sure to follow an error from there, so even a long one never reaches the client.
    overflow: OverflowRoute | None = None


@dataclass(slots=True)
class Withheld:
    head: ResponseHead
    body: bytearray = field(default_factory=bytearray)
    ended_by_closing: bool = False


class RelayResult(Enum):
    RELAYED = auto()
    # In the rest the client has been sent nothing, so the request can be sent again.
    STALE_CONNECTION = auto()
    USAGE_REFUSED = auto()
    WITHHELD = auto()


class Relay:
    """The sink of one upstream response."""

    def __init__(
        self, services: Services, response: ClientResponse, meter: Meter | None, to: RelayTarget
    ) -> None:
        self.connecting_since: float | None = None
        self.ended_at: float | None = None
        self.is_tunnel = False
        self.withheld: Withheld | None = None
        # The response has ended or failed, so it is too late to stop the exchange.
        self.is_final = False
        self._services = services
        self._clock = services.clock
        self._response = response
        self._meter = meter
        self._to = to
        self._result: asyncio.Future[RelayResult | stops.Stop] = (
            response.client.loop.create_future()
        )
        self._connecting: asyncio.Timeout | None = None
        # None once the response has ended, because the pool may have lent it to another.
        self._connection: UpstreamConnection | None = None
        self._sent_at = 0.0
        self._added_usage = self._wants_websocket = False
        self._filter: UsageFilter | None = None
        self._release: Timer | None = None

    @property
    def filters_usage(self) -> bool:
        """Usage was asked for, and the response is one that its event can be taken out of."""
        return self._filter is not None

    @property
    def had_timings(self) -> bool:
        return self._filter is not None and self._filter.had_timings

    async def run(self, body: bytes, *, adds_usage: bool, reuse: bool) -> RelayResult:
        """`adds_usage`: the body asks for usage, and the client did not. Raises `StoppedError`."""
        self._added_usage = adds_usage
        head = self._request_head(body)
        connection = (self._to.pool.take_idle() if reuse else None) or await self._connect()
        if connection:
            self._connection, self._sent_at = connection, self._time_less_stalls()
            connection.send(head, body, self)
            if self._response.client.paused_at is not None:
                self.pause()
        result = await self._result
        if isinstance(result, stops.Stop):
            raise stops.StoppedError(result)
        return result

    def pause(self) -> None:
        if self._connection:
            self._connection.pause()

    def resume(self) -> None:
        if self._connection:
            self._connection.resume()

    def abort(self) -> None:
        self._flush_filter()
        connection, self._connection = self._connection, None
        if connection and self.is_tunnel and not connection.transport.get_write_buffer_size():
            connection.transport.close()
        elif connection:
            connection.abort()

    def give_up(self, stop: stops.Stop) -> bool:
        """Makes `run` raise. False if it has ended already."""
        if self._result.done():
            return False
        if self._connecting:
            self._connecting.reschedule(0)
        self.abort()
        self._settle(stop)
        return True

    def deliver_withheld(self) -> None:
        if withheld := self.withheld:
            self._stop_withholding(withheld)
            self.on_end(by_closing=withheld.ended_by_closing)
            self.is_final = True

    def on_head(self, head: ResponseHead) -> None:
        if self._added_usage and head.status in (400, 422):
            self.abort()
            self._settle(RelayResult.USAGE_REFUSED)
            return
        # Some servers answer an option that they do not know with a 500, and only its text tells.
        in_doubt = self._added_usage and head.status in (500, 501)
        if head.status in self._to.withheld_statuses or (
            in_doubt and "content-length" in head.by_name
        ):
            self.withheld = Withheld(head)
        else:
            self._pass_head(head)

    def on_body(self, data: bytes, now: float) -> None:
        if withheld := self.withheld:
            withheld.body += data
            if len(withheld.body) > _MAX_WITHHELD_BYTES and self._to.overflow:
                self.abort()
                self._settle(RelayResult.WITHHELD)
            elif len(withheld.body) > _MAX_WITHHELD_BYTES:
                self._stop_withholding(withheld)
            return
        # The client first: measuring must not delay it.
        self._response.send(self._filter.feed(data) if self._filter else data)
        if self._filter and self._filter.holds_an_event and self._release is None:
            self._release = self._clock.call_later(_USAGE_FOLLOWS_WITHIN, self._release_event)
        if self._meter:
            self._meter.on_body(data, now)

    def on_chunk(self, chunk: bytes, data: bytes, now: float) -> None:
        if self.withheld or (self._filter and not self._filter.lets_through(data)):
            self.on_body(data, now)
            return
        self._response.send(data, chunk)
        if self._meter:
            self._meter.on_body(data, now)

    def on_end(self, *, by_closing: bool) -> None:
        if withheld := self.withheld:
            withheld.ended_by_closing = by_closing
            if self._added_usage and _NAMES_OUR_OPTION.search(withheld.body):
                self.withheld = None
                self._settle(RelayResult.USAGE_REFUSED)
                return
            if withheld.head.status in self._to.withheld_statuses:
                self._settle(RelayResult.WITHHELD)
                return
            self._stop_withholding(withheld)
        self._flush_filter()
        if self._meter:
            self._meter.on_end(self._clock.now())
        # Our own last chunk would vouch for a body that nothing shows to be whole.
        if by_closing and self._meter and self._meter.timeline.reply.stopped_short:
            self._response.break_off()
        else:
            self._response.finish()
        self._settle(RelayResult.RELAYED)

    def on_upgrade(self, head: ResponseHead, first_bytes: bytes) -> None:
        if not (self._wants_websocket and self._connection):
            self.abort()
            self._settle(stops.upstream_failed(Cause.BAD_RESPONSE, "an upgrade was not asked for"))
            return
        self._response.start(
            head.status, head.reason, headers.end_to_end(head.headers) + _WEBSOCKET
        )
        self._response.send(first_bytes)
        self.is_tunnel = True
        client = self._response.client
        Tunnel(client, self._connection.transport, lambda: self._settle(RelayResult.RELAYED))

    def on_broken(self, cause: Cause) -> None:
        self._flush_filter()
        connection = self._connection
        at_once = self._time_less_stalls() - self._sent_at <= _STALE_WITHIN
        stale = at_once and connection and connection.was_used and not connection.head_bytes
        self._settle(RelayResult.STALE_CONNECTION if stale else stops.upstream_failed(cause))

    async def _connect(self) -> UpstreamConnection | None:
        """None if it was given up on meanwhile."""
        self.connecting_since = self._clock.now()
        try:
            async with asyncio.timeout(None) as self._connecting:
                connection = await self._to.pool.connect()
        except TimeoutError:
            return None
        finally:
            self._connecting = self.connecting_since = None
        if self._result.done():
            connection.abort()
            return None
        return connection

    def _request_head(self, body: bytes) -> bytes:
        request, url, meter = self._response.request, self._to.pool.url, self._meter
        if meter and (overflow := self._to.overflow):
            passed = overflow.headers(request.raw_headers, meter.timeline.route.dialect.name)
            target = request.path  # No query, which may hold a credential.
        else:
            passed, target = headers.for_upstream(request.raw_headers, url), request.target
            if meter:
                passed = (
                    headers.with_trace(passed, trace) if (trace := meter.timeline.trace) else passed
                )
                passed += meter.timeline.hints.passed_on
        passed.append((b"Via", f"{request.version} {self._services.gate.pseudonym}".encode()))
        if self._added_usage:  # An event cannot be taken out of a compressed stream.
            passed = headers.without(passed, {b"accept-encoding"})
            passed.append((b"Accept-Encoding", b"identity"))
        if "content-length" in request.headers or "transfer-encoding" in request.headers:
            passed.append((b"Content-Length", b"%d" % len(body)))
        # No other upgrade is passed on: through h2c, a client could reach any path unseen.
        if not body and request.wants_websocket:
            self._wants_websocket = True
            passed += _WEBSOCKET
        elif headers.could_smuggle(body, is_inference=meter is not None):
            passed.append((b"Connection", b"close"))
        target = "*" if target == "*" else url.base_path + target
        line = f"{request.method} {target} HTTP/1.1".encode("utf-8", "surrogateescape")
        return headers.serialise(line, passed)

    def _time_less_stalls(self) -> float:
        return self._clock.now() - self._response.client.lag.total()

    def _pass_head(self, head: ResponseHead) -> None:
        request, meter, named = self._response.request, self._meter, head.by_name
        passed = headers.end_to_end(head.headers, is_inference=meter is not None)
        if meter:
            meter.on_head(head)
            unsized = "content-length" not in named and meter.timeline.stream
            passed = meter.with_own_headers(passed, streams=unsized or is_stream(named))
        if self._to.overflow:
            passed += self._services.origins.headers_for(request)
        else:
            if "origin" in request.headers:
                self._services.origins.learn(request, head, is_inference=meter is not None)
            if not HAVE_URLS.isdisjoint(named):
                scheme = request.headers.get("x-forwarded-proto", "")
                passed = through_proxy(passed, self._to.pool.url, scheme)
        # Whatever its label: a gateway that buffers a stream may call it JSON.
        if (
            self._added_usage
            and head.status < 300
            and named.get("content-encoding", "identity") == "identity"
        ):
            self._filter = UsageFilter()
            passed = headers.without(passed, {b"content-length"})
        self._response.start(head.status, head.reason, passed, send_follows=head.came_with_body)

    def _stop_withholding(self, withheld: Withheld) -> None:
        self.withheld = None
        self._pass_head(withheld.head)
        if withheld.body:
            self.on_body(bytes(withheld.body), self._clock.now())

    def _release_event(self) -> None:
        self._release = None
        if self._filter:
            self._response.send(self._filter.release())

    def _flush_filter(self) -> None:
        if self._release:
            self._release.cancel()
            self._release = None
        if self._filter:
            self._response.send(self._filter.flush())

    def _settle(self, result: RelayResult | stops.Stop) -> None:
        self._connection = None
        if not self._result.done():
            self.ended_at = self._clock.now()
            self.is_final = result is RelayResult.RELAYED or isinstance(result, stops.Stop)
            self._result.set_result(result)
