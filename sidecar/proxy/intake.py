"""Bounds what one connection may send, how slowly, and how much it may leave unread.

aiohttp bounds each header and each queue, but not their sum, nor the time that a request takes to
arrive. Once a connection is refused, the rest of what it sends is thrown away, and it is closed
after the response that is under way. Only this file and `client` depend on aiohttp's handler.
"""

import asyncio
import contextlib
import json
import socket
import struct
from http import HTTPStatus

from aiohttp import StreamReader, web
from aiohttp.http import RawRequestMessage
from aiohttp.streams import EMPTY_PAYLOAD
from aiohttp.web_protocol import RequestHandler

from sidecar.clock import Timer
from sidecar.proxy import stops
from sidecar.proxy.grace import Grace
from sidecar.proxy.headers import serialise
from sidecar.proxy.port import Port
from sidecar.proxy.unread import Lag, Unread
from sidecar.stream.budget import FREE_BYTES, Account
from sidecar.stream.dialects.base import Dialect

_RESET_ON_CLOSE = struct.pack("ii", 1, 0)
_UNPARSED = stops.bad_request(
    "the request is not valid HTTP, "
    "or its head is over limits.max_header_bytes or limits.max_headers"
)
_UNREAD_BODY = stops.bad_request("the request was answered before its body had arrived")
# Where a writer is paused. Room that is taken past this is given back when it resumes.
_PAUSE_BYTES = 2**16
# Back-pressure stops a response well short of this, so only pipelined ones can add up to it.
_MAX_UNSENT_BYTES = 2**20
# How long a refused client may go on sending. To close sooner would cost it the answer.
_LINGER = 10.0


class Intake(RequestHandler):
    """Call `accepted` first, and `begin` and `end` around each request."""

    def __init__(self, server: web.Server, port: Port) -> None:
        super().__init__(
            server,
            loop=asyncio.get_running_loop(),
            access_log=None,  # type: ignore[arg-type]
            auto_decompress=False,
            keepalive_timeout=port.timeouts.client_idle,
            lingering_time=_LINGER,
            max_line_size=port.limits.max_header_bytes,
            max_field_size=port.limits.max_header_bytes,
            max_headers=port.limits.max_headers,
        )
        self.account = Account(port.budget)
        self.refusal: stops.Stop | None = None
        self.last_read_at = 0.0
        # aiohttp forgets its transport once it starts to close, while bytes may still be unsent.
        self.socket_transport: asyncio.Transport
        self.unread: Unread
        self._socket: socket.socket
        self._port = port
        self._now = port.clock.now
        self._counted = self._opened = False
        self._no_room: stops.Stop | None = None
        self._serving: web.BaseRequest | None = None
        # Behind aiohttp's own count for the turns of the loop that a handler takes to start.
        self._begun = 0
        # Read, and not yet let go with the end of the request that they belong to.
        self._received = 0
        self._head_bytes = 0
        self._kept_much = False
        self._newest_body: StreamReader = EMPTY_PAYLOAD
        # When an unfinished head began, or the time that an unfinished body's bytes have paid for.
        self._on_pace_at = 0.0
        self._timer: Timer | None = None
        self._grace = Grace(port.lag)

    @property
    def lag(self) -> Lag:
        return self._port.lag

    def accepted(self, connection: socket.socket, *, in_tls: bool) -> None:
        self._socket = connection
        self.unread = Unread(self._port.delays, connection, self._now(), in_tls=in_tls)
        self._counted = True
        if in_tls:
            self._start_timing(self._port.timeouts.client_head)
        self._no_room = self._port.enter(self)

    def stop_request(self, stop: stops.Stop) -> None:
        """Ends the request that is being served."""
        self._answer(stop)

    def begin(self, request: web.BaseRequest) -> None:
        self._serving = request
        self._begun += 1
        self._port.idle.pop(self, None)
        limit = self._port.max_head_bytes
        if self._no_room:
            self.refusal = self._no_room
        elif self._received > limit and _head_size(request) > limit:
            self.refusal = stops.head_too_large(limit)

    def end(self, request: web.BaseRequest) -> None:
        self._serving = None
        self.account.clear()
        if not self._counted:
            return
        if self.refusal or not request.content.is_eof():
            self.refusal = self.refusal or _UNREAD_BODY
            self._stop_timing()
            self.close()
        rest = self._received - request.content.total_bytes
        if rest > FREE_BYTES or self._kept_much or self._messages:
            self._carry_over(rest, _head_size(request))
        else:
            self._received = self._head_bytes
        if not self._messages or self.refusal:
            self._port.idle[self] = self._now()
        if (unsent := self.socket_transport.get_write_buffer_size()) > _PAUSE_BYTES:
            self.account.hold("unsent", unsent, may_use_reserve=True)
            if unsent > _MAX_UNSENT_BYTES:
                self.close()

    def may_be_reused(self, request: web.BaseRequest) -> bool:
        # What follows a declined upgrade was sent as another protocol, and must not pass for HTTP.
        return not (self.refusal or request._message.upgrade) and request.content.is_eof()

    def evict(self) -> None:
        self._leave_port()
        if self._opened:
            self.socket_transport.abort()
            return
        with contextlib.suppress(OSError):  # This ends a handshake, unless it is over already.
            self._socket.shutdown(socket.SHUT_RDWR)

    def has_unread_bytes(self) -> bool:
        try:
            return bool(self._socket.recv(1, socket.MSG_PEEK | socket.MSG_DONTWAIT))
        except OSError:
            return False

    def reset(self) -> None:
        """Drop the connection and whatever is unsent, in a way that the peer sees as an error."""
        with contextlib.suppress(OSError, ValueError, AttributeError):  # It is closed already.
            raw = self.socket_transport.get_extra_info("socket")
            raw.setsockopt(socket.SOL_SOCKET, socket.SO_LINGER, _RESET_ON_CLOSE)
        self.socket_transport.abort()

    def write(self, data: bytes) -> None:
        if not self.socket_transport.is_closing():
            self.socket_transport.write(data)

    def connection_made(self, transport: asyncio.BaseTransport) -> None:
        self.socket_transport = transport  # type: ignore[assignment]
        self.socket_transport.set_write_buffer_limits(_PAUSE_BYTES)  # TLS would allow 8 times it.
        super().connection_made(transport)
        self._opened = True
        self._stop_timing()
        self.unread.opened(self._now())

    def connection_lost(self, exc: BaseException | None) -> None:
        self._leave_port()
        super().connection_lost(exc)
        all_ended = self._serving is None and self._begun == self._request_count
        if all_ended and not self._newest_body.is_eof():
            self._newest_body.feed_eof()  # Or aiohttp lingers for the rest, and keeps the request.
        # It leads back here, and that cycle would wait for the collector.
        self._newest_body = EMPTY_PAYLOAD

    def data_received(self, data: bytes) -> None:
        if self.refusal:
            return
        if self._payload_parser is not None:  # A tunnel, which keeps nothing.
            super().data_received(data)
            return
        stop, size = None, len(data)
        if size:
            # Taken here because the handler starts up to two turns of the loop later.
            self.last_read_at = self._now()
            is_new = self._timer is None and self._newest_body.is_eof()
            self.unread.read(size, self.last_read_at, begins_request=is_new)
            self._received += size
            if self._received > self._port.max_received_bytes:
                stop = stops.body_too_large(self._port.limits.max_request_bytes)
            elif not self.account.hold("received", self._received):
                stop = stops.BUFFERS_FULL
            if stop:  # Enough to see whose request it is, so that it is recorded.
                data = data[:FREE_BYTES]
                self._received -= size - len(data)
        count, body = self._request_count, self._newest_body
        in_head = body.is_eof()
        super().data_received(data)
        if self._request_count != count:
            stop = stop or self._head_arrived(body)
        elif not in_head:
            self._more_body_arrived(size)
        elif size:
            stop = stop or self._more_head_arrived(data)
        if stop:
            self._refuse(stop)

    def pause_writing(self) -> None:
        if self._unsent_fits():
            super().pause_writing()

    def resume_writing(self) -> None:
        self.account.hold("unsent", 0)
        if self.writing_paused:
            super().resume_writing()

    def handle_error(
        self,
        request: web.BaseRequest,
        status: int = 500,
        exc: BaseException | None = None,
        message: str | None = None,
    ) -> web.StreamResponse:
        if status != 400:
            return super().handle_error(request, status, exc, message)
        # aiohttp would log each one as our error, and quote the offending line back.
        self._port.on_unparsed(status)
        return self.error_response(_UNPARSED)

    @staticmethod
    def error_response(stop: stops.Stop) -> web.Response:
        headers = [(name.decode(), value.decode()) for name, value in stop.headers]
        response = web.json_response(
            body=_error_body(stop), status=stop.status or 400, headers=headers
        )
        response.force_close()
        return response

    def _carry_over(self, besides_body: int, head_size: int) -> None:
        """Pipelined bytes stay, and the parser keeps a head and its trailers until the next."""
        self._received = max(0, besides_body - head_size) if self._messages else self._head_bytes
        kept = max(head_size, besides_body - self._received)
        self._kept_much = kept > FREE_BYTES
        self.account.hold("received", self._received, may_use_reserve=True)
        if self._kept_much and not self.account.hold("kept", kept):
            self.close()

    def _unsent_fits(self) -> bool:
        """If not, the client is dropped."""
        unsent = self.socket_transport.get_write_buffer_size()
        if not self._counted or self.account.hold("unsent", unsent, may_use_reserve=True):
            return True
        if self._serving:
            self.stop_request(stops.TOO_FAR_BEHIND)
        self.reset()
        return False

    def _head_arrived(self, earlier_body: StreamReader) -> stops.Stop | None:
        message, self._newest_body = self._messages[-1]
        self._head_bytes = 0
        self._stop_timing()
        if not isinstance(message, RawRequestMessage) and not earlier_body.is_eof():
            return stops.BAD_CHUNKS  # aiohttp would leave that body's reader waiting.
        if not self._newest_body.is_eof():
            self._start_timing(self._port.timeouts.client_stall)
        return None

    def _more_head_arrived(self, data: bytes) -> stops.Stop | None:
        if self._upgraded:  # It is for the tunnel, if there is to be one.
            return None
        self._head_bytes += len(data)
        if self._head_bytes > self._port.max_head_bytes:
            return stops.head_too_large(self._port.max_head_bytes)
        # Some clients send a line break after a body, and it begins nothing.
        if self._timer is None and data.strip(b"\r\n"):
            self._start_timing(self._port.timeouts.client_head)
        return None

    def _more_body_arrived(self, size: int) -> None:
        if self._newest_body.is_eof():
            self._stop_timing()
        elif size:
            # A fast start buys no time for later, or a large body could then be held for hours.
            paid_for = self._on_pace_at + size / self._port.limits.min_upload_rate
            self._on_pace_at = min(paid_for, self.last_read_at)

    def _start_timing(self, limit: float | None) -> None:
        self._on_pace_at = self._now()
        self._timer = self._port.clock.call_later(limit, self._check_pace) if limit else None

    def _stop_timing(self) -> None:
        if self._timer:
            self._timer.cancel()
            self._timer = None

    def _check_pace(self) -> None:
        timeouts, in_head = self._port.timeouts, self._newest_body.is_eof()
        limit = timeouts.client_head if in_head else timeouts.client_stall
        waits_its_turn = self._serving is not None and self._serving.content.is_eof()
        since = self._on_pace_at
        if limit is None or waits_its_turn:
            self._start_timing(limit)
        elif delay := self._grace.next_look(since + limit - self._now(), since):
            self._timer = self._port.clock.call_later(delay, self._check_pace)
        elif not self._opened:
            self.evict()
        elif in_head:
            self._refuse(stops.head_too_slow(limit))
        else:
            self._refuse(stops.body_too_slow(self._port.limits.min_upload_rate, limit))

    def _refuse(self, stop: stops.Stop) -> None:
        self.refusal = stop
        self._stop_timing()
        if self._serving:
            # Otherwise it is a later request that is refused, by closing after this one.
            if not self._serving.content.is_eof():
                self.stop_request(stop)
                # Now, or every other upload that is read in this turn would be refused as well.
                self.account.clear()
        elif self._begun == self._request_count:
            self._port.on_unparsed(stop.status or 400)
            self._answer(stop)

    def _answer(self, stop: stops.Stop) -> None:
        status, body = HTTPStatus(stop.status or 400), _error_body(stop)
        headers = [(b"Content-Type", b"application/json"), (b"Content-Length", b"%d" % len(body))]
        headers += [*stop.headers, (b"Connection", b"close")]
        self.write(serialise(b"HTTP/1.1 %d %s" % (status, status.phrase.encode()), headers) + body)
        self._timer = self._port.clock.call_later(_LINGER, self.evict)

    def _leave_port(self) -> None:
        self._stop_timing()
        if self._serving is None:
            self.account.clear()
        if self._counted:
            self._counted = False
            self._port.leave(self)


def _error_body(stop: stops.Stop) -> bytes:
    error = Dialect.error_body(stop.status or 400, stop.failure.cause, f"sidecar: {stop.message}")
    return json.dumps(error).encode()


def _head_size(request: web.BaseRequest) -> int:
    """As it is nearly always written: with one space after each colon."""
    first_line = len(request.method) + len(request.raw_path) + len("  HTTP/1.1\r\n\r\n")
    return first_line + sum(len(name) + len(value) + 4 for name, value in request.raw_headers)
