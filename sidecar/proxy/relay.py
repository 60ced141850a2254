"""Sends one request upstream, and copies its response to the client as it arrives."""

import asyncio
import re
from collections.abc import Callable, Container
from dataclasses import dataclass, field
from enum import Enum, auto

from sidecar.clock import Clock, Timer
from sidecar.proxy import stops
from sidecar.proxy.client import ClientConnection, ClientResponse
from sidecar.proxy.headers import Header, by_name, end_to_end, has, without
from sidecar.proxy.meter import Meter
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


@dataclass(slots=True)
class Outgoing:
    head: bytes
    body: bytes
    wants_websocket: bool = False
    # The sidecar added `include_usage`, so the engine's answer to that is not the client's.
    added_usage: bool = False
    # Responses with these are kept from the client until it is known that no retry follows.
    withheld_statuses: Container[int] = ()
    # A retry is sure to follow, so even a long one never reaches the client.
    withholds_for_good: bool = False


@dataclass(slots=True)
class Withheld:
    head: ResponseHead
    body: bytearray = field(default_factory=bytearray)
    ended_by_closing: bool = False


class Result(Enum):
    RELAYED = auto()
    # In the rest the client has been sent nothing, so the request can be sent again.
    STALE_CONNECTION = auto()
    USAGE_REFUSED = auto()
    WITHHELD = auto()


class Relay:
    """The sink of one upstream response."""

    def __init__(
        self,
        connection: UpstreamConnection,
        client: ClientConnection,
        response: ClientResponse,
        meter: Meter | None,
        clock: Clock,
        headers_for_client: Callable[[ResponseHead, bool], list[Header]],
    ) -> None:
        """`headers_for_client` is also told whether the response streams."""
        self.result: asyncio.Future[Result | stops.Stop] = asyncio.Future()
        self.ended_at: float | None = None
        self.is_tunnel = self.is_compressed = False
        self.withheld: Withheld | None = None
        # The exchange's ending is settled: no resend follows, and nothing can still stop it.
        self.has_last_word = False
        # None once the response has ended, because the pool may have lent it to another.
        self._connection: UpstreamConnection | None = connection
        self._client = client
        self._response = response
        self._meter = meter
        self._clock = clock
        self._sent_at = self._time_less_stalls()
        self._wants_websocket = self._added_usage = self._withholds_for_good = False
        self._withheld_statuses: Container[int] = ()
        self._headers_for_client = headers_for_client
        self._filter: UsageFilter | None = None
        self._release: Timer | None = None

    @property
    def had_timings(self) -> bool:
        return self._filter is not None and self._filter.had_timings

    def send(self, outgoing: Outgoing) -> None:
        self._wants_websocket, self._added_usage = outgoing.wants_websocket, outgoing.added_usage
        self._withheld_statuses = outgoing.withheld_statuses
        self._withholds_for_good = outgoing.withholds_for_good
        if self._connection:
            self._connection.send(outgoing.head, outgoing.body, self)
        if self._client.paused_at is not None:
            self.pause()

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

    def give_up(self, stop: stops.Stop) -> None:
        self.abort()
        self._settle(stop)

    def deliver_withheld(self) -> None:
        if withheld := self.withheld:
            self._stop_withholding(withheld)
            self.on_end(by_closing=withheld.ended_by_closing)
            self.has_last_word = True

    def measure_withheld(self) -> None:
        """For the record of an attempt whose response the client never gets."""
        if self.withheld and self._meter:
            self._meter.on_head(self.withheld.head, by_name(self.withheld.head.headers))
            self._meter.on_body(bytes(self.withheld.body), self._clock.now())
            self._meter.on_end(self._clock.now())

    def on_head(self, head: ResponseHead) -> None:
        if self._added_usage and head.status in (400, 422):
            self.abort()
            self._settle(Result.USAGE_REFUSED)
            return
        # Some servers answer an option that they do not know with a 500, and only its text tells.
        in_doubt = self._added_usage and head.status in (500, 501)
        if head.status in self._withheld_statuses or (
            in_doubt and has(head.headers, b"content-length")
        ):
            self.withheld = Withheld(head)
        else:
            self._pass_head(head)

    def on_body(self, data: bytes, now: float) -> None:
        if withheld := self.withheld:
            withheld.body += data
            if len(withheld.body) > _MAX_WITHHELD_BYTES and self._withholds_for_good:
                self.abort()
                self._settle(Result.WITHHELD)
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
                self._settle(Result.USAGE_REFUSED)
                return
            if withheld.head.status in self._withheld_statuses:
                self._settle(Result.WITHHELD)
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
        self._settle(Result.RELAYED)

    def on_upgrade(self, head: ResponseHead, first_bytes: bytes) -> None:
        if not (self._wants_websocket and self._connection):
            self.abort()
            self._settle(stops.upstream_failed(Cause.BAD_RESPONSE, "an upgrade was not asked for"))
            return
        upgrade = [(b"Connection", b"Upgrade"), (b"Upgrade", b"websocket")]
        self._response.start(head.status, head.reason, end_to_end(head.headers) + upgrade)
        self._response.force_close()
        self._response.send(first_bytes)
        self.is_tunnel = True
        Tunnel(self._client, self._connection.transport, lambda: self._settle(Result.RELAYED))

    def on_broken(self, cause: Cause) -> None:
        self._flush_filter()
        connection = self._connection
        at_once = self._time_less_stalls() - self._sent_at <= _STALE_WITHIN
        stale = at_once and connection and connection.was_used and not connection.head_bytes
        self._settle(Result.STALE_CONNECTION if stale else stops.upstream_failed(cause))

    def _time_less_stalls(self) -> float:
        return self._clock.now() - self._client.lag.total()

    def _pass_head(self, head: ResponseHead) -> None:
        streams = False
        if self._meter:
            named = by_name(head.headers)
            self._meter.on_head(head, named)
            unsized = self._meter.timeline.stream and "content-length" not in named
            streams = unsized or is_stream(named)
            self.is_compressed = named.get("content-encoding", "identity") != "identity"
        headers = self._headers_for_client(head, streams)
        # Whatever its label: a gateway that buffers a stream may call it JSON.
        if self._added_usage and head.status < 300 and not self.is_compressed:
            self._filter = UsageFilter()
            headers = without(headers, {b"content-length"})
        self._response.start(head.status, head.reason, headers, send_follows=head.came_with_body)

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

    def _settle(self, result: Result | stops.Stop) -> None:
        self._connection = None
        if not self.result.done():
            self.ended_at = self._clock.now()
            self.has_last_word = result is Result.RELAYED or isinstance(result, stops.Stop)
            self.result.set_result(result)
