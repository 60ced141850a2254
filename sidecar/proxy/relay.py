"""Sends a request upstream once, and copies the response to the client as it arrives.

The client gets each piece before it is measured. A fault in measuring is counted, and the response
goes on.
"""

import asyncio
import re
from collections.abc import Container, Iterable
from dataclasses import dataclass, field
from enum import Enum, auto

import msgspec

from sidecar.clock import Timer
from sidecar.ledger.timeline import Timeline
from sidecar.proxy import headers, stops
from sidecar.proxy.client import ClientConnection
from sidecar.proxy.headers import Header
from sidecar.proxy.locations import HAVE_URLS, through_proxy
from sidecar.proxy.overflow import FROM_OVERFLOW, OverflowRoute
from sidecar.proxy.request import ClientRequest, serialise
from sidecar.proxy.services import Services
from sidecar.proxy.tunnel import Tunnel
from sidecar.proxy.upstream import Pool, ResponseHead, UpstreamConnection
from sidecar.record import Cause
from sidecar.scheduling.ticket import Ticket
from sidecar.stream.reader import ResponseReader
from sidecar.stream.rewriting import Body
from sidecar.stream.usage_filter import UsageFilter

# A stale connection fails in one round trip. Later than this, the engine died with the request.
_STALE_WITHIN = 5.0
# An error is short. Anything longer goes to the client as it comes.
_MAX_WITHHELD_BYTES = 64 * 1024
_NAMES_OUR_OPTION = re.compile(rb"stream_options|include_usage")
# vLLM writes the usage event straight after the last choice, which waits for it.
_USAGE_FOLLOWS_WITHIN = 0.1
_WEBSOCKET = [(b"Connection", b"Upgrade"), (b"Upgrade", b"websocket")]
_UNBUFFERED = [(b"X-Accel-Buffering", b"no")]
_HOP_BY_HOP = frozenset(name.decode() for name in headers.HOP_BY_HOP)
# The body was read whole before this hop, so its framing and `Expect` are settled.
_NOT_FOR_UPSTREAM = _HOP_BY_HOP | {"host", "content-length", "expect"}
# The sidecar gives an inference response its own.
_NOT_FOR_CALLER = _HOP_BY_HOP | {"x-sidecar-request-id", "x-sidecar-served-by"}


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


RELAYED = RelayResult.RELAYED


class ClientResponse(msgspec.Struct, gc=False):
    """Writes one response to a client's socket, and chooses its framing."""

    request: ClientRequest
    client: ClientConnection
    _transport: asyncio.Transport
    sent_status: int | None = None
    sent_bytes: int = 0
    _unsent_head: bytes = b""
    _in_chunks: bool = False
    _ends_by_closing: bool = False

    def start(
        self, status: int, reason: bytes, fields: list[Header], *, has_length: bool = True
    ) -> None:
        """The head goes with the next `send`, which saves a packet."""
        self.sent_status = status
        request, client = self.request, self.client
        modern = request.version == "1.1"
        if not (has_length or request.method == "HEAD" or status in (204, 304)):
            self._in_chunks, self._ends_by_closing = modern, not modern
        # After a 400, the upstream may disagree about where a chunked body ended.
        in_doubt = status == 400 and "transfer-encoding" in request.headers
        reusable = client.may_be_reused and not (self._ends_by_closing or in_doubt)
        client.closes_after_response = not reusable
        if self._in_chunks:
            fields = [*fields, (b"Transfer-Encoding", b"chunked")]
        if reusable != modern and status != 101:
            fields = [*fields, (b"Connection", b"keep-alive" if reusable else b"close")]
        self._unsent_head = serialise(b"HTTP/1.1 %d %b" % (status, reason), fields)

    def send(self, data: bytes, chunk: bytes | None = None) -> None:
        """`chunk` is the data as an HTTP chunk, if the caller has that already."""
        if self._transport.is_closing():
            return
        if data:
            self.sent_bytes += len(data)
            if self._in_chunks:
                data = chunk or b"%x\r\n%b\r\n" % (len(data), data)
        if self._unsent_head:
            data, self._unsent_head = self._unsent_head + data, b""
        if data:
            self._transport.write(data)

    def finish(self) -> None:
        if self._in_chunks:
            self.client.write(b"0\r\n\r\n")

    def break_off(self) -> None:
        """Ends it so that the client can tell that the body is not whole."""
        self.client.closes_after_response = True
        # A missing last chunk or a short body shows by itself. A plain close would not.
        if self._ends_by_closing or self.client.gone:
            self.client.reset()
        else:
            self._transport.close()


class Relay(msgspec.Struct, eq=False):
    """The sink of one upstream response. It resumes the client's flow once it has a `result`."""

    _services: Services
    _response: ClientResponse
    _pool: Pool
    # Both are None for a request that passes through.
    _timeline: Timeline | None = None
    _ticket: Ticket | None = None
    # Responses with these are kept from the client until it is known that no retry follows.
    _withheld_statuses: Container[int] = ()
    # A retry is sure to follow an error from there, so even a long one never reaches the client.
    _overflow: OverflowRoute | None = None
    # The body asks for usage, and the client did not.
    _adds_usage: bool = False
    # If set, a withheld response never reaches the client by itself, and fails past this size.
    _most_kept_bytes: int = 0

    result: RelayResult | stops.Stop | None = None
    # The response has ended or failed, so it is too late to stop the exchange.
    is_final: bool = False
    is_tunnel: bool = False
    withheld: Withheld | None = None
    # Set if usage was asked for, and the response is one that its event can be taken out of.
    usage_filter: UsageFilter | None = None
    connecting_since: float | None = None
    ended_at: float | None = None
    # The sum of the loop's stalls by then.
    lag_at_first_token: float | None = None
    _connecting: "asyncio.Task[None] | None" = None
    # None once the response has ended, because the pool may have lent it to another.
    _connection: UpstreamConnection | None = None
    # When a kept connection was used, on a clock that leaves out the loop's stalls.
    _reused_at: float | None = None
    _wants_websocket: bool = False
    _release: Timer | None = None
    _reader: ResponseReader | None = None
    _had_usable: bool = False

    def send(self, body: Body, received: bytes, reuse_at: float | None) -> None:
        """`received` is the client's body, which `body` is made from.

        A kept connection will do if `reuse_at` is given: the time now, less the loop's stalls.
        """
        # Compact JSON has no line break, and the search for one byte is much the faster.
        head = self._request_head(body, b"\n" in received and b" HTTP/" in received)
        if reuse_at is not None and (connection := self._pool.take_idle()):
            self._reused_at = reuse_at
            self._send_on(connection, head, body)
        else:
            self.connecting_since = self._services.clock.now()
            self._connecting = self._response.client.loop.create_task(self._connect(head, body))

    def pause(self) -> None:
        if self._connection:
            self._connection.pause()

    def resume(self) -> None:
        if self._connection:
            self._connection.resume()

    def abort(self) -> None:
        self._flush_filter()
        if self._connecting:
            self._connecting.cancel()
            self._connecting = self.connecting_since = None
        connection, self._connection = self._connection, None
        if connection and self.is_tunnel and not connection.transport.get_write_buffer_size():
            connection.transport.close()
        elif connection:
            connection.abort()

    def give_up(self, stop: stops.Stop) -> bool:
        """Makes that its result. False if it has one already."""
        if self.result:
            return False
        self.abort()
        self._settle(stop)
        return True

    def deliver_withheld(self) -> None:
        if withheld := self.withheld:
            self._stop_withholding(withheld)
            self.on_end(by_closing=withheld.ended_by_closing)
            self.is_final = True

    def measure_withheld(self, withheld: Withheld) -> None:
        """For a whole response that the client never gets."""
        now = self._services.clock.now()
        self._measure_head(withheld.head)
        self._measure(bytes(withheld.body), now)
        self._measure_end(now)

    def on_head(self, head: ResponseHead) -> None:
        status, added = head.status, self._adds_usage
        if added and status in (400, 422):
            self.abort()
            self._settle(RelayResult.USAGE_REFUSED)
        # Some servers answer an option that they do not know with a 500, and only its text tells.
        elif status in self._withheld_statuses or (
            added and status in (500, 501) and "content-length" in head.by_name
        ):
            self.withheld = Withheld(head)
        else:
            self._pass_head(head)

    def on_body(self, data: bytes, now: float) -> None:
        if withheld := self.withheld:
            withheld.body += data
            if self._most_kept_bytes:
                if len(withheld.body) > self._most_kept_bytes:
                    self.give_up(stops.upstream_failed(Cause.BAD_RESPONSE, "it is too long"))
            elif len(withheld.body) > _MAX_WITHHELD_BYTES and self._overflow:
                self.abort()
                self._settle(RelayResult.WITHHELD)
            elif len(withheld.body) > _MAX_WITHHELD_BYTES:
                self._stop_withholding(withheld)
            return
        if usage_filter := self.usage_filter:
            self._response.send(usage_filter.feed(data))
            if usage_filter.holds_an_event and self._release is None:
                clock = self._services.clock
                self._release = clock.call_later(_USAGE_FOLLOWS_WITHIN, self._release_event)
        else:
            self._response.send(data)
        self._measure(data, now)

    def on_chunk(self, chunk: bytes, data: bytes, now: float) -> None:
        if self.withheld or (self.usage_filter and not self.usage_filter.lets_through(data)):
            self.on_body(data, now)
            return
        self._response.send(data, chunk)
        self._measure(data, now)

    def on_end(self, *, by_closing: bool) -> None:
        if withheld := self.withheld:
            withheld.ended_by_closing = by_closing
            if self._adds_usage and _NAMES_OUR_OPTION.search(withheld.body):
                self.withheld = None
                self._settle(RelayResult.USAGE_REFUSED)
                return
            if withheld.head.status in self._withheld_statuses:
                self._settle(RelayResult.WITHHELD)
                return
            self._stop_withholding(withheld)
        if self.usage_filter:
            self._flush_filter()
        self._measure_end(self._services.clock.now())
        # Our own last chunk would vouch for a body that nothing shows to be whole.
        if by_closing and self._timeline and self._timeline.reply.stopped_short:
            self._response.break_off()
        else:
            self._response.finish()
        self._settle(RELAYED)

    def on_upgrade(self, head: ResponseHead, first_bytes: bytes) -> None:
        if not (self._wants_websocket and self._connection):
            self.abort()
            self._settle(stops.upstream_failed(Cause.BAD_RESPONSE, "an upgrade was not asked for"))
            return
        passed = _end_to_end(head.headers, head.by_name, _HOP_BY_HOP)
        self._response.start(head.status, head.reason, passed + _WEBSOCKET)
        self._response.send(first_bytes)
        self.is_tunnel = True
        Tunnel(self._response.client, self._connection.transport, lambda: self._settle(RELAYED))

    def on_broken(self, cause: Cause) -> None:
        self._flush_filter()
        connection, sent_at = self._connection, self._reused_at
        now = self._services.clock.now() - self._response.client.lag.total()
        at_once = sent_at is not None and now - sent_at <= _STALE_WITHIN
        stale = at_once and connection and not connection.head_bytes
        self._settle(RelayResult.STALE_CONNECTION if stale else stops.upstream_failed(cause))

    async def _connect(self, head: bytes, body: Body) -> None:
        try:
            connection = await self._pool.connect()
            self._connecting = self.connecting_since = None
            self._send_on(connection, head, body)
        except stops.StoppedError as error:
            self._connecting = self.connecting_since = None
            self._settle(error.stop)
        except Exception:
            self._services.observers.faults.report("proxy")
            self.give_up(stops.SIDECAR_FAULT)

    def _send_on(self, connection: UpstreamConnection, head: bytes, body: Body) -> None:
        self._connection = connection
        connection.send(head, body, self)
        if self._response.client.paused_at is not None:
            self.pause()

    def _request_head(self, body: Body, could_smuggle: bool) -> bytes:
        request, url, timeline = self._response.request, self._pool.url, self._timeline
        named, target, dropped = request.headers, request.target, _NOT_FOR_UPSTREAM
        if timeline and self._overflow:
            passed = self._overflow.headers(request.raw_headers, timeline.route.dialect.name)
            target = request.path  # No query, which may hold a credential.
        else:
            if "x-sidecar-" in "".join(named):
                dropped = dropped.union(name for name in named if name.startswith("x-sidecar-"))
            passed = [(b"Host", url.authority.encode())]
            passed += _end_to_end(request.raw_headers, named, dropped)
            if url.authorization and not headers.only(passed, {b"authorization"}):
                passed.append((b"Authorization", url.authorization.encode()))
            if timeline:
                passed = headers.with_trace(passed, timeline.trace) if timeline.trace else passed
                passed += timeline.hints.passed_on
        passed.append((b"Via", f"{request.version} {self._services.gate.pseudonym}".encode()))
        if self._adds_usage:  # An event cannot be taken out of a compressed stream.
            passed = headers.without(passed, {b"accept-encoding"})
            passed.append((b"Accept-Encoding", b"identity"))
        size = sum(map(len, body))
        if "content-length" in named or "transfer-encoding" in named:
            passed.append((b"Content-Length", b"%d" % size))
        # No other upgrade is passed on: through h2c, a client could reach any path unseen.
        if not size and request.wants_websocket:
            self._wants_websocket = True
            passed += _WEBSOCKET
        # A server that left the body unread could take it for another request. Servers often skip
        # the body of a GET or of an unknown path, and that of an inference which they refuse.
        elif size and (timeline is None or could_smuggle):
            passed.append((b"Connection", b"close"))
        target = "*" if target == "*" else url.base_path + target
        line = f"{request.method} {target} HTTP/1.1".encode("utf-8", "surrogateescape")
        return serialise(line, passed)

    def _pass_head(self, head: ResponseHead) -> None:
        response, timeline, named = self._response, self._timeline, head.by_name
        request, origins = response.request, self._services.origins
        passed = _end_to_end(head.headers, named, _NOT_FOR_CALLER if timeline else _HOP_BY_HOP)
        has_length = "content-length" in named
        if has_length and "connection" in named:  # Which may have named it.
            has_length = bool(headers.only(passed, {b"content-length"}))
        if timeline:
            self._measure_head(head)
            passed = with_own_headers(passed, timeline, self._services)
            streams = self._reader and self._reader.is_stream
            # Without this, an nginx in front holds tokens back and sends them in bursts.
            if streams or (not has_length and timeline.stream):
                passed += [] if headers.only(passed, {b"x-accel-buffering"}) else _UNBUFFERED
        if self._overflow:
            passed += origins.headers_for(request)
        else:
            if "origin" in request.headers:
                origins.learn(request, head, is_inference=timeline is not None)
            if not HAVE_URLS.isdisjoint(named):
                scheme = request.headers.get("x-forwarded-proto", "")
                passed = through_proxy(passed, self._pool.url, scheme)
        # Whatever its label: a gateway that buffers a stream may call it JSON.
        is_plain = self._adds_usage and named.get("content-encoding", "identity") == "identity"
        if is_plain and head.status < 300:
            self.usage_filter, has_length = UsageFilter(), False
            passed = headers.without(passed, {b"content-length"})
        response.start(head.status, head.reason, passed, has_length=has_length)
        if not head.came_with_body:
            response.send(b"")

    def _measure_head(self, head: ResponseHead) -> None:
        timeline, limit = self._timeline, self._services.config.limits.max_parse_bytes
        assert timeline
        dialect, account = timeline.route.dialect, self._response.client.account
        timeline.engine_answered(head.status)
        try:
            self._reader = ResponseReader.of(
                dialect, timeline.reply, head.status, head.by_name, limit, account
            )
        except Exception:
            self._stop_reading()

    def _measure(self, data: bytes, now: float) -> None:
        if (reader := self._reader) is None:
            if self._timeline:
                self._timeline.unread_bytes_came(now)
            return
        try:
            if reader.repeat is None or not reader.repeat.read(data, now):
                reader.feed(data, now)
            if not self._had_usable and self._timeline and self._timeline.reply.ask.stream:
                self._note_progress(self._timeline, now)
        except Exception:
            self._stop_reading()

    def _measure_end(self, now: float) -> None:
        try:
            if self._reader:
                self._reader.finish(now)
        except Exception:
            self._stop_reading()
        if self._reader is None and self._timeline:
            self._timeline.unread_body_ended(now)

    def _note_progress(self, timeline: Timeline, now: float) -> None:
        services, reply = self._services, timeline.reply
        if reply.pace.first_at is None:
            if reply.opened_at == now:
                services.tracker.progressed(timeline, now)
            return
        self._had_usable = reply.first_usable_at is not None
        is_first_token = self.lag_at_first_token is None
        if self._had_usable or is_first_token:
            services.tracker.progressed(timeline, now)
        if is_first_token and self._ticket:
            self.lag_at_first_token = self._response.client.lag.total()
            if services.scheduler.first_token(self._ticket, now):
                services.admission.decide()

    def _stop_reading(self) -> None:
        self._services.observers.faults.report("measuring")
        self._reader = None
        if self._timeline:
            self._timeline.reading_failed()

    def _stop_withholding(self, withheld: Withheld) -> None:
        self.withheld = None
        self._pass_head(withheld.head)
        if withheld.body:
            self.on_body(bytes(withheld.body), self._services.clock.now())

    def _release_event(self) -> None:
        self._release = None
        if self.usage_filter:
            self._response.send(self.usage_filter.release())

    def _flush_filter(self) -> None:
        if self._release:
            self._release.cancel()
            self._release = None
        if self.usage_filter:
            self._response.send(self.usage_filter.flush())

    def _settle(self, result: RelayResult | stops.Stop) -> None:
        self._connection = None
        if self.result is None:
            self.result, self.ended_at = result, self._services.clock.now()
            self.is_final = result is RELAYED or isinstance(result, stops.Stop)
            client = self._response.client
            # Anything else may be sent again, which must not begin inside this callback.
            if result is RELAYED:
                client.resume()
            else:
                client.loop.call_soon(client.resume)


def with_own_headers(fields: list[Header], timeline: Timeline, services: Services) -> list[Header]:
    if remote := timeline.price is not None:
        fields = headers.only(fields, FROM_OVERFLOW)
    if timeline.upstream and (remote or services.overflow):
        fields.append((b"X-Sidecar-Served-By", b"overflow" if remote else b"local"))
    fields.append((b"X-Sidecar-Request-Id", timeline.id.encode()))
    for warning in timeline.hints.warnings:
        fields.append((b"X-Sidecar-Warning", warning.encode()))
    return fields


def _end_to_end(raw: list[Header], named: dict[str, str], dropped: frozenset[str]) -> list[Header]:
    """`named` has the same headers by lower-case name, in their order."""
    if dropped.isdisjoint(named):
        return raw.copy()
    names: Iterable[str] = named
    if len(named) < len(raw) or named.get("connection", "keep-alive") != "keep-alive":
        names = [name.decode().lower() for name, _ in raw]
        listed = b",".join(value for _, value in headers.only(raw, {b"connection"}))
        dropped = dropped.union(map(str.strip, listed.decode("latin-1").lower().split(",")))
    return [header for name, header in zip(names, raw, strict=True) if name not in dropped]
