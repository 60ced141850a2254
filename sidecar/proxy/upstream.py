"""HTTP/1.1 connections to an upstream. Each parses in its read callback, and calls a sink."""

import asyncio
import os
import ssl
from collections import deque
from collections.abc import Callable, Sequence
from typing import Protocol

import httptools
import msgspec

from sidecar.clock import Clock, Timer
from sidecar.config import Upstream
from sidecar.proxy import stops
from sidecar.proxy.headers import Header
from sidecar.proxy.watchdog import NO_HANDSHAKE_LIMIT
from sidecar.record import Cause

_MAX_HEAD_BYTES = 1024 * 1024
# The loop reads a full socket up to 32 times in a row, and a slow client leaves megabytes there.
_LARGE_READ_BYTES = 64 * 1024
# The whole length of a chunk, by its size line, for the sizes that an event usually has.
_CHUNK_BYTES = {
    line: len(line) + size + 2
    for size in range(0x10, 0x800)
    for line in (b"%x\r\n" % size, b"%X\r\n" % size)
}
_FIRST_WITH_THREE_DIGITS = _CHUNK_BYTES[b"100\r\n"]
_NO_PARSER = httptools.HttpResponseParser(object())


class ResponseHead(msgspec.Struct, gc=False):
    status: int = 0
    reason: bytes = b""
    headers: list[Header] = []
    # The last value of each, by lower-case name.
    by_name: dict[str, str] = {}
    # Some of the body came in the same read, so `on_body` is next.
    came_with_body: bool = False


class ResponseSink(Protocol):
    """Gets `on_head`, any number of `on_body` and `on_chunk`, then one of the other three."""

    def on_head(self, head: ResponseHead) -> None: ...

    def on_body(self, data: bytes, now: float) -> None: ...

    def on_chunk(self, chunk: bytes, data: bytes, now: float) -> None:
        """Like `on_body`, but with the one HTTP chunk that `data` came in."""

    def on_end(self, *, by_closing: bool) -> None:
        """`by_closing`: the body had no length, so HTTP cannot tell whether it was whole."""

    def on_upgrade(self, head: ResponseHead, first_bytes: bytes) -> None: ...

    def on_broken(self, cause: Cause) -> None: ...


class UpstreamConnection(asyncio.Protocol):
    """The `on_` methods are httptools' callbacks. What they collect is acted on after each read."""

    def __init__(self, clock: Clock, on_idle: Callable[["UpstreamConnection"], None]) -> None:
        self.transport: asyncio.Transport
        self.idle_since = 0.0
        self.head_bytes = 0
        self._now = clock.now
        self._on_idle = on_idle
        self._sink: ResponseSink | None = None
        self._head = ResponseHead()
        self._has_head = self._head_delivered = self._is_complete = self._is_reusable = False
        self._between_chunks = self._sent_body = self._is_last_use = self._paused = False
        self._expects_body = True
        self._pieces: list[bytes] = []
        self.on_body = self._pieces.append
        self._parser = httptools.HttpResponseParser(self)

    @property
    def is_open(self) -> bool:
        return not self.transport.is_closing()

    def send(self, head: bytes, body: Sequence[bytes | memoryview], sink: ResponseSink) -> None:
        self._sink, self._head, self.head_bytes = sink, ResponseHead(), 0
        self._has_head = self._head_delivered = self._is_complete = self._between_chunks = False
        self._expects_body = head[:5] != b"HEAD "
        self._sent_body = any(body)
        self._is_last_use = head.endswith(b"\nConnection: close\r\n\r\n")
        if self.transport.is_closing():
            self._break(Cause.CONNECTION_LOST)
        else:
            self.transport.writelines((head, *body))

    def abort(self) -> None:
        """Close at once, which is what tells an engine to stop. The sink hears nothing more."""
        self._sink = None
        self.transport.abort()

    def pause(self) -> None:
        self._paused = True
        if self.is_open:
            self.transport.pause_reading()

    def resume(self) -> None:
        self._paused = False
        if self.is_open:
            self.transport.resume_reading()

    def connection_made(self, transport: asyncio.BaseTransport) -> None:
        self.transport = transport  # type: ignore[assignment]

    def data_received(self, data: bytes) -> None:
        now = self._now()
        sink = self._sink
        if sink is None:  # Nothing was asked, so this connection can no longer be trusted.
            self.abort()
            return
        # Nearly every read of a live stream is one whole chunk, which leaves the parser as it was.
        size = len(data)
        start = 4 if size < _FIRST_WITH_THREE_DIGITS else 5
        if _CHUNK_BYTES.get(data[:start]) != size or data[-2:] != b"\r\n":
            self._parse(data, None, sink, now)
        elif self._between_chunks:
            sink.on_chunk(data, data[start:-2], now)
        else:
            self._parse(data, data[start:-2], sink, now)

    def connection_lost(self, exc: Exception | None) -> None:
        sink, headers = self._sink, self._head.headers
        self._drop_parser()
        chunked = any(
            n.lower() == b"transfer-encoding" and b"chunked" in v.lower() for n, v in headers
        )
        ends_by_closing = not chunked and "content-length" not in self._head.by_name
        if sink and exc is None and self._head_delivered and ends_by_closing:
            self._sink = None
            sink.on_end(by_closing=True)
        else:
            self._break(Cause.CONNECTION_LOST)

    def on_message_begin(self) -> None:
        if self._is_complete:
            raise ValueError("a second response to one request")

    def on_status(self, reason: bytes) -> None:
        self._head.reason += reason

    def on_header(self, name: bytes, value: bytes) -> None:
        if not self._has_head:  # Otherwise it is a trailer.
            head = self._head
            head.headers.append((name, value))
            head.by_name[name.decode().lower()] = value.decode("latin-1")

    def on_headers_complete(self) -> None:
        self._head.status = status = self._parser.get_status_code()
        self._has_head = status >= 200

    def on_message_complete(self) -> None:
        if self._has_head:
            self._is_complete, self._is_reusable = True, self._parser.should_keep_alive()
        elif self._head.status != 101:  # An interim response; the real one follows.
            self._head = ResponseHead()

    def _parse(self, data: bytes, as_chunk: bytes | None, sink: ResponseSink, now: float) -> None:
        """`as_chunk` is what the read holds, if it is the one whole chunk that it looks like."""
        valid, pieces = True, self._pieces
        try:
            self._parser.feed_data(data)
        except httptools.HttpParserUpgrade as upgrade:
            self._sink = None
            self._drop_parser()
            sink.on_upgrade(self._head, data[upgrade.args[0] :])
            return
        except httptools.HttpParserError:
            valid = self._is_reusable = False
        if not self._head_delivered:
            self.head_bytes += len(data)
            if self._has_head:
                self._head_delivered = True
                if not self._expects_body:
                    # The parser cannot be told that a reply to HEAD has none, so it is spent.
                    pieces.clear()
                    self._is_complete, self._is_reusable = True, False
                self._head.came_with_body = bool(pieces)
                sink.on_head(self._head)
            elif self.head_bytes > _MAX_HEAD_BYTES:
                valid = False
        # The parser does not say where it found a piece, so it must be in only one place.
        self._between_chunks = pieces == [as_chunk] and data.find(pieces[0]) == data.rfind(
            pieces[0]
        )
        if pieces and self._sink:
            body = b"".join(pieces)
            pieces.clear()
            sink.on_body(body, now)
        if self._is_complete:
            self._finish()
        elif not valid:
            self._break(Cause.BAD_RESPONSE)
        elif len(data) >= _LARGE_READ_BYTES and self.is_open:
            self.transport.pause_reading()
            asyncio.get_running_loop().call_soon(self._read_on)

    def _drop_parser(self) -> None:
        """It holds our methods, and that cycle would wait for the collector."""
        self._parser = _NO_PARSER

    def _read_on(self) -> None:
        if not self._paused:
            self.resume()

    def _finish(self) -> None:
        sink, transport, self._sink = self._sink, self.transport, None
        if sink is None:
            return
        # An engine that answered before it had read the whole request is out of step with us.
        # So may one be that refused it, however much of it the socket had taken.
        refused = self._sent_body and self._head.status >= 300
        in_step = not (refused or self._is_last_use or transport.get_write_buffer_size())
        if self._is_reusable and in_step and not transport.is_closing():
            self.idle_since = self._now()
            if self._paused:
                self.resume()
            self._on_idle(self)
        else:
            self.abort()
        sink.on_end(by_closing=False)

    def _break(self, cause: Cause) -> None:
        sink = self._sink
        if sink:
            self.abort()
            sink.on_broken(cause)


class Pool:
    """The connections to one upstream. There is no cap: a request never waits here unseen."""

    def __init__(self, upstream: Upstream, clock: Clock, idle_limit: float) -> None:
        self.name = upstream.name
        self.url = upstream.url
        self._ssl = upstream.ssl_context()
        self._clock = clock
        self._idle_limit = idle_limit
        self._idle: deque[UpstreamConnection] = deque()
        self._expiry: Timer | None = None
        self._is_closed = False

    def take_idle(self) -> UpstreamConnection | None:
        """The most recently used one, which is the least likely to have been closed."""
        while self._idle:
            if not (connection := self._idle.pop()).transport.is_closing():
                return connection
        return None

    async def connect(self) -> UpstreamConnection:
        loop, url = asyncio.get_running_loop(), self.url
        connection = UpstreamConnection(self._clock, self._keep)
        try:
            if url.socket_path:
                await loop.create_unix_connection(lambda: connection, url.socket_path)
            else:
                await loop.create_connection(
                    lambda: connection,
                    url.host,
                    url.port,
                    ssl=self._ssl,
                    ssl_handshake_timeout=NO_HANDSHAKE_LIMIT if self._ssl else None,
                )
        except ssl.SSLError as error:
            detail = getattr(error, "verify_message", None) or error.reason
            raise stops.StoppedError(stops.upstream_failed(Cause.TLS_FAILED, detail)) from None
        except OSError as error:
            # The error's own text holds the upstream's address, which is not for clients.
            known = error.errno is not None and error.errno > 0
            detail = os.strerror(error.errno or 0) if known else error.strerror
            raise stops.StoppedError(stops.upstream_failed(Cause.CONNECT_FAILED, detail)) from None
        return connection

    def close(self) -> None:
        """Connections that are in use are closed when their responses end."""
        self._is_closed = True
        if self._expiry:
            self._expiry.cancel()
        while self._idle:
            self._idle.pop().abort()

    def _keep(self, connection: UpstreamConnection) -> None:
        if self._is_closed:
            connection.abort()
            return
        self._idle.append(connection)
        self._expiry = self._expiry or self._clock.call_later(self._idle_limit, self._expire)

    def _expire(self) -> None:
        self._expiry = None
        while self._idle:
            remaining = self._idle[0].idle_since + self._idle_limit - self._clock.now()
            if remaining > 0.001:
                self._expiry = self._clock.call_later(remaining, self._expire)
                return
            self._idle.popleft().abort()
