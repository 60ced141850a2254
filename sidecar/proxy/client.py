"""One client's connection: reads its requests, serves them in order, and applies the limits on it.

Once a connection is refused, the rest of what it sends is thrown away, and it is closed after the
response that is under way.
"""

import asyncio
import contextlib
import socket
import struct
from collections.abc import Awaitable, Callable, Generator
from typing import Any, Protocol, TypeVar, cast

from sidecar.proxy import stops
from sidecar.proxy.delays import Unread
from sidecar.proxy.port import LINGER, Port
from sidecar.proxy.request import ClientRequest, serialise
from sidecar.proxy.watchdog import Deadline, Watchdog
from sidecar.steps import PAUSE, Steps
from sidecar.stream.budget import FREE_BYTES, Account

_RESET_ON_CLOSE = struct.pack("ii", 1, 0)
# Where a writer is paused. Room that is taken past this is given back when it resumes.
_PAUSE_BYTES = 2**16
# Back-pressure stops a response well short of this, so only pipelined ones can add up to it.
_MAX_UNSENT_BYTES = 2**20
# Reading pauses here, which bounds the work of parsing the next request in one turn.
_MAX_PIPELINED_BYTES = 2**21
# A whole request of this size is a small part of what its connection costs, so it takes no room.
_UNCOUNTED_BYTES = 4096

T = TypeVar("T")
# The serving of one request, or a part of that. It yields while what it waits for has not
# happened, and `resume` has it look again. An asyncio task for each would cost a sixth more CPU.
Flow = Generator[None, None, T]
Handler = Callable[[ClientRequest, "ClientConnection"], Flow[None]]


class ClientListener(Protocol):
    """The exchange under way. It hears at once when its client leaves or falls behind."""

    def stop(self, stop: stops.Stop) -> bool: ...

    def client_left(self) -> None: ...

    def client_paused(self) -> None: ...

    def client_resumed(self) -> None: ...

    def deadline(self) -> Deadline | None: ...


class ClientConnection(asyncio.Protocol):
    """Call `accepted` first. `handle` then runs for each request, as soon as its head is whole."""

    def __init__(self, port: Port, handle: Handler) -> None:
        self.loop = port.loop
        self.lag = port.lag
        self.account = Account(port.budget)
        self.listener: ClientListener | None = None
        self.refusal: stops.Stop | None = None
        self.is_open = self.gone = self.closes_after_response = False
        self.last_read_at = 0.0
        self.paused_at: float | None = None
        self.peer = ""
        self.transport: asyncio.Transport
        self.unread: Unread
        self._socket: socket.socket
        self._port = port
        self._handle = handle
        self._now = port.clock.now
        self._no_room: stops.Stop | None = None
        self._request = ClientRequest(port)
        # What came after the request that is being served, unparsed.
        self._pipelined = bytearray()
        self._flow: Flow[None] | None = None
        self._is_running = False
        self._interruption: stops.Stop | None = None
        self._tunnel: asyncio.Transport | None = None
        # When a handshake or head began, or the time that an unfinished body's bytes have paid for.
        self._on_pace_at = 0.0
        self._lingers_until: float | None = None
        self._watchdog = Watchdog(port)

    def accepted(
        self, connection: socket.socket, peer: str, *, in_tls: bool, was_used: bool = False
    ) -> None:
        self._socket, self.peer = connection, peer
        self._on_pace_at = now = self._now()
        # Or the time since its last request, in another process, would count as a wait.
        is_empty = was_used and not self.has_unread_bytes()
        self.unread = Unread(self._port.delays, connection, now, in_tls=in_tls, is_empty=is_empty)
        self._watchdog.start(self._deadline, now)
        self._no_room = self._port.enter(self)

    @property
    def may_be_reused(self) -> bool:
        request = self._request
        ends = self.refusal or self.closes_after_response or self.gone
        return request.keeps_alive and request.is_whole and not ends

    @property
    def unsent_bytes(self) -> int:
        return self.transport.get_write_buffer_size() if self.is_open and not self.gone else 0

    @property
    def is_between_requests(self) -> bool:
        is_usable = self.is_open and not (self.transport.is_closing() or self.refusal)
        return is_usable and not self._request.has_begun

    @property
    def plain_socket(self) -> socket.socket | None:
        """None in TLS, whose state no other process can go on with."""
        return None if self.transport.get_extra_info("sslcontext") else self._socket

    def read_body(self) -> Flow[bytes]:
        """The whole body of the request that is being served. Raises `StoppedError`."""
        request = self._request
        if request.expects_continue and not (request.is_whole or self.refusal or self.gone):
            self.write(b"HTTP/1.1 100 Continue\r\n\r\n")
        while not (request.is_whole or self.refusal or self.gone):
            yield
        if self.refusal or not request.is_whole:
            raise stops.StoppedError(self.refusal or stops.CLIENT_LEFT_UPLOADING)
        body = request.body
        return body if isinstance(body, bytes) else (yield from self.in_turns(body.take_whole()))

    def in_turns(self, steps: Steps[T]) -> Flow[T]:
        """Lets the loop have a turn after each step."""
        while True:
            try:
                next(steps)
            except StopIteration as done:
                return cast(T, done.value)
            self.loop.call_later(PAUSE, self.resume)
            yield

    def wait_for(self, awaitable: Awaitable[T]) -> Flow[T]:
        """It is cancelled if the flow is interrupted."""
        future = asyncio.ensure_future(awaitable)
        future.add_done_callback(self._resume_after)
        try:
            while not future.done():
                yield
        finally:
            future.cancel()
        return future.result()

    def resume(self) -> None:
        """Runs the flow until it next has to wait."""
        flow = self._flow
        if flow is None or self._is_running:
            return
        stop, self._interruption = self._interruption, None
        self._is_running = ended = True
        try:
            flow.throw(stops.StoppedError(stop)) if stop else next(flow)
            ended = False
        except StopIteration:
            pass
        finally:
            self._is_running = False
            if ended:
                self._after_response()

    def interrupt(self, stop: stops.Stop) -> None:
        """Has the flow raise `StoppedError` where it waits, in the next turn of the loop."""
        self._interruption = stop
        self.loop.call_soon(self.resume)

    def write(self, data: bytes) -> None:
        if not self.transport.is_closing():
            self.transport.write(data)

    def write_refusal(self, stop: stops.Stop) -> None:
        """A whole response, after which the connection closes."""
        self.closes_after_response = True
        status, reason, headers, body = stops.error_response(stop)
        headers.append((b"Connection", b"close"))
        self.write(serialise(b"HTTP/1.1 %d %b" % (status, reason), headers) + body)

    def tunnel_to(self, upstream: asyncio.Transport) -> None:
        """From now on, what the client sends goes there unread."""
        self._tunnel = upstream
        self._resume_reading()
        early, self._pipelined = bytes(self._pipelined), bytearray()
        upstream.write(early)

    def close(self) -> None:
        """After what is unsent has gone."""
        if self.is_open:
            self.transport.close()
        else:
            self.evict()

    def evict(self) -> None:
        self._leave_port()
        if self.is_open:
            self.transport.abort()
            return
        with contextlib.suppress(OSError):  # This ends a handshake, unless it is over already.
            self._socket.shutdown(socket.SHUT_RDWR)

    def reset(self) -> None:
        """Drops the connection and whatever is unsent, in a way that the peer sees as an error."""
        with contextlib.suppress(OSError, ValueError, AttributeError):  # It is closed already.
            raw = self.transport.get_extra_info("socket")
            raw.setsockopt(socket.SOL_SOCKET, socket.SO_LINGER, _RESET_ON_CLOSE)
        self.transport.abort()

    def has_unread_bytes(self) -> bool:
        try:
            return bool(self._socket.recv(1, socket.MSG_PEEK | socket.MSG_DONTWAIT))
        except OSError:
            return False

    def connection_made(self, transport: asyncio.BaseTransport) -> None:
        self.transport, self.is_open = cast(asyncio.Transport, transport), True
        self.transport.set_write_buffer_limits(_PAUSE_BYTES)  # TLS would allow 8 times it.
        self.unread.opened(self._now())

    def data_received(self, data: bytes) -> None:
        if self.refusal or self.gone:
            return
        if self._tunnel:
            if not self._tunnel.is_closing():
                self._tunnel.write(data)
            return
        request, port, stop = self._request, self._port, None
        self.last_read_at = now = self._now()
        self.unread.read(len(data), now, begins_request=request.is_whole or not request.has_begun)
        received = request.size + len(self._pipelined) + len(data)
        if received > port.max_received_bytes:
            stop = port.body_too_large
        elif received > _UNCOUNTED_BYTES and not self.account.hold("received", received):
            stop = stops.BUFFERS_FULL
        if stop:  # Enough to see whose request it is, so that it is recorded.
            data = data[:FREE_BYTES]
        used = 0 if request.is_whole else self._parse(data, now)
        if received <= _UNCOUNTED_BYTES and not (request.is_whole and used == len(data)):
            stop = None if self.account.hold("received", received) else stops.BUFFERS_FULL
        if stop := stop or request.refusal:
            self._refuse(stop)
        elif used < len(data):
            self._pipelined += data[used:]
            if len(self._pipelined) > _MAX_PIPELINED_BYTES:
                self.transport.pause_reading()
        if used:
            self.resume()

    def eof_received(self) -> None:
        self._client_left()

    def connection_lost(self, exc: Exception | None) -> None:
        self._client_left()
        self._leave_port()
        if self._tunnel:
            self._tunnel.close()

    def pause_writing(self) -> None:
        self.paused_at = self._now()
        if self._hold_unsent():
            if self.listener:
                self.listener.client_paused()
            return
        if self.listener:
            self.listener.stop(stops.TOO_FAR_BEHIND)
        self.reset()

    def resume_writing(self) -> None:
        self.account.hold("unsent", 0)
        self.paused_at = None
        if self.listener:
            self.listener.client_resumed()

    def _parse(self, data: bytes | bytearray, now: float) -> int:
        """Gives the request its bytes, and returns how many those were."""
        request, port = self._request, self._port
        if not request.has_begun:
            self._on_pace_at = now
            if now + port.shortest_limit < self._watchdog.due:
                self._watchdog.check_soon(now)
        used = request.feed(data)
        if self._flow:
            # A fast start buys no time for later, or a large body could then be held for hours.
            self._on_pace_at = min(self._on_pace_at + used / port.limits.min_upload_rate, now)
        elif request.has_head:
            self._on_pace_at, self.refusal = now, self._no_room
            del port.idle[self]
            self._flow = self._handle(request, self)
        return used

    def _resume_after(self, future: "asyncio.Future[Any]") -> None:
        if not future.cancelled():
            future.exception()  # Or it is logged, should the flow have been interrupted meanwhile.
        self.resume()

    def _after_response(self) -> None:
        port, request, now = self._port, self._request, self._now()
        self._flow = self.listener = self._interruption = None
        request.release()
        if self.account.held:
            self.account.clear()
        if self not in port.connections:
            return
        port.idle[self] = now
        if (unsent := self.transport.get_write_buffer_size()) > _PAUSE_BYTES:
            self._hold_unsent()
        if not request.is_whole:
            self._linger()
        elif unsent > _MAX_UNSENT_BYTES or not self.may_be_reused:
            self._pipelined.clear()
            self.transport.close()
        elif self._pipelined:  # Not at once, or a run of refusals would nest without end.
            self.loop.call_soon(self._parse_pipelined)
        else:
            self._request = ClientRequest(port)
            if port.on_idle:
                port.on_idle(self)

    def _parse_pipelined(self) -> None:
        if not self.may_be_reused:
            self.transport.close()
            return
        self._request = ClientRequest(self._port)
        self.account.hold("received", len(self._pipelined), may_use_reserve=True)
        del self._pipelined[: self._parse(self._pipelined, self._now())]
        if len(self._pipelined) <= _MAX_PIPELINED_BYTES:
            self._resume_reading()
        if stop := self._request.refusal:
            self._refuse(stop)
        self.resume()

    def _resume_reading(self) -> None:
        if not self.transport.is_closing():
            self.transport.resume_reading()

    def _refuse(self, stop: stops.Stop) -> None:
        """If the request that is being served is whole, it is a later one that is refused."""
        self.refusal, request = self.refusal or stop, self._request
        self._pipelined.clear()
        if not request.is_whole:
            # Now, or every other upload that is read in this turn would be refused as well.
            request.release()
            self.account.clear()
            self.loop.call_soon(self.resume)
        if not request.has_head:
            self._port.on_unparsed(stop.status or 400)
            self.write_refusal(stop)
            self._linger()

    def _linger(self) -> None:
        """Discards what the client still sends for a while. To close now would lose the answer."""
        self.refusal = self.refusal or stops.UNREAD_BODY
        self._lingers_until = self._now() + LINGER
        if not self.transport.is_closing() and self.transport.can_write_eof():
            self.transport.write_eof()

    def _hold_unsent(self) -> bool:
        """False if the budget has no room for it."""
        unsent, is_counted = self.transport.get_write_buffer_size(), self in self._port.connections
        return not is_counted or self.account.hold("unsent", unsent, may_use_reserve=True)

    def _deadline(self) -> Deadline | None:
        """The time limit that applies to what the connection is waiting for now."""
        request, port, since = self._request, self._port, self._on_pace_at
        timeouts = port.timeouts
        if self._lingers_until is not None:
            return Deadline(self._lingers_until, self.evict)
        if request.is_whole:
            return self.listener.deadline() if self.listener else None
        if request.has_head:
            if (stall := timeouts.client_stall) is None:
                return None
            rate = port.limits.min_upload_rate
            return Deadline(since + stall, lambda: self._refuse(stops.body_too_slow(rate, stall)))
        limit = timeouts.client_head
        if not self.is_open:
            return Deadline(since + limit, self.evict)
        if request.has_begun:
            return Deadline(since + limit, lambda: self._refuse(stops.head_too_slow(limit)))
        return Deadline(port.idle[self] + timeouts.client_idle, self.close, is_idle=True)

    def _client_left(self) -> None:
        self.gone = True
        if self.listener:
            self.listener.client_left()
        self.resume()  # At once, since its retry may be read next.

    def _leave_port(self) -> None:
        self.gone = True
        self._watchdog.stop()
        self._port.leave(self)
        if self._flow is None:
            self._request.release()
            self.account.clear()
