"""One HTTP/1.1 connection to the upstream. It parses in the read callback and calls a sink."""

import asyncio
from collections.abc import Callable
from typing import Protocol

import httptools
import msgspec

from sidecar.clock import ReadClock
from sidecar.proxy.headers import Header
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


class ResponseHead(msgspec.Struct):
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


class _ResponseParser:
    """Collects httptools' callbacks for one response, to be acted on after each read."""

    def __init__(self) -> None:
        self.head = ResponseHead()
        self.head_complete = False
        self.complete = False
        self.reusable = False
        self.pieces: list[bytes] = []
        self.on_body = self.pieces.append
        self.parser = httptools.HttpResponseParser(self)

    def on_message_begin(self) -> None:
        if self.complete:
            raise ValueError("a second response to one request")

    def on_status(self, reason: bytes) -> None:
        self.head.reason += reason

    def on_header(self, name: bytes, value: bytes) -> None:
        if not self.head_complete:  # Otherwise it is a trailer.
            self.head.headers.append((name, value))
            self.head.by_name[name.decode().lower()] = value.decode("latin-1")

    def on_headers_complete(self) -> None:
        self.head.status = self.parser.get_status_code()
        self.head_complete = self.head.status >= 200

    def on_message_complete(self) -> None:
        if self.head_complete:
            self.complete = True
            self.reusable = self.parser.should_keep_alive()
        elif self.head.status != 101:  # An interim response; the real one follows.
            self.head = ResponseHead()

    def discard(self) -> None:
        """The parser holds our methods, and that cycle would wait for the collector."""
        vars(self).pop("parser", None)

    def ends_by_closing(self) -> bool:
        headers = self.head.headers
        chunked = any(
            n.lower() == b"transfer-encoding" and b"chunked" in v.lower() for n, v in headers
        )
        return not chunked and "content-length" not in self.head.by_name


class UpstreamConnection(asyncio.Protocol):
    def __init__(self, clock: ReadClock, on_idle: Callable[["UpstreamConnection"], None]) -> None:
        self.transport: asyncio.Transport
        self.was_used = False
        self.idle_since = 0.0
        self.head_bytes = 0
        self._now = clock.now
        self._on_idle = on_idle
        self._sink: ResponseSink | None = None
        self._response = _ResponseParser()
        self._head_delivered = self._between_chunks = False
        self._expects_body = True
        self._sent_body = self._is_last_use = self._paused = False

    @property
    def is_open(self) -> bool:
        return not self.transport.is_closing()

    def send(self, head: bytes, body: bytes, sink: ResponseSink) -> None:
        self._sink = sink
        self._response.discard()
        self._response = _ResponseParser()
        self._head_delivered = self._between_chunks = False
        self._expects_body = not head.startswith(b"HEAD ")
        self._sent_body = bool(body)
        self._is_last_use = head.endswith(b"\nConnection: close\r\n\r\n")
        self.head_bytes = 0
        if self.is_open:
            self.transport.writelines((head, body))
        else:
            self._break(Cause.CONNECTION_LOST)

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
        sink = self._sink
        self._response.discard()
        if sink and exc is None and self._head_delivered and self._response.ends_by_closing():
            self._sink = None
            sink.on_end(by_closing=True)
        else:
            self._break(Cause.CONNECTION_LOST)

    def _parse(self, data: bytes, as_chunk: bytes | None, sink: ResponseSink, now: float) -> None:
        """`as_chunk` is what the read holds, if it is the one whole chunk that it looks like."""
        response = self._response
        valid = True
        try:
            response.parser.feed_data(data)
        except httptools.HttpParserUpgrade as upgrade:
            self._sink = None
            sink.on_upgrade(response.head, data[upgrade.args[0] :])
            return
        except httptools.HttpParserError:
            valid = response.reusable = False
        if not self._head_delivered:
            self.head_bytes += len(data)
            if response.head_complete:
                self._deliver_head(sink)
            elif self.head_bytes > _MAX_HEAD_BYTES:
                valid = False
        pieces = response.pieces
        # The parser does not say where it found a piece, so it must be in only one place.
        piece = pieces[0] if pieces == [as_chunk] else None
        self._between_chunks = piece is not None and data.find(piece) == data.rfind(piece)
        if pieces and self._sink:
            body = pieces[0] if len(pieces) == 1 else b"".join(pieces)
            pieces.clear()
            sink.on_body(body, now)
        if response.complete:
            self._finish()
        elif not valid:
            self._break(Cause.BAD_RESPONSE)
        elif len(data) >= _LARGE_READ_BYTES and self.is_open:
            self.transport.pause_reading()
            asyncio.get_running_loop().call_soon(self._read_on)

    def _read_on(self) -> None:
        if not self._paused:
            self.resume()

    def _deliver_head(self, sink: ResponseSink) -> None:
        self._head_delivered = True
        response = self._response
        if not self._expects_body:
            # The parser cannot be told that a reply to HEAD has none, so it is not used again.
            response.pieces.clear()
            response.complete, response.reusable = True, False
        response.head.came_with_body = bool(response.pieces)
        sink.on_head(response.head)

    def _finish(self) -> None:
        sink, self._sink = self._sink, None
        if sink is None:
            return
        # An engine that answered before it had read the whole request is out of step with us.
        # So may one be that refused it, however much of it the socket had taken.
        refused = self._sent_body and self._response.head.status >= 300
        in_step = not (refused or self._is_last_use or self.transport.get_write_buffer_size())
        if self._response.reusable and self.is_open and in_step:
            self.was_used = True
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
