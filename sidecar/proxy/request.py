"""Parses one HTTP request from the bytes of a connection, and refuses one that is ambiguous.

httptools does not say where in its input a message ended. A head and a chunked body both end with
a blank line, so it is fed up to one blank line at a time, and never sees the next request.
"""

import re
from collections import Counter
from collections.abc import Iterable
from typing import Any

import httptools
import msgspec

from sidecar.proxy import stops
from sidecar.proxy.port import Port
from sidecar.stream.blocks import Blocks
from sidecar.stream.routes import normalise_path

# RFC 9110 gives each one value, so servers may disagree about which of two counts.
_SINGLE_VALUED = frozenset(
    {"host", "content-length", "transfer-encoding", "content-type", "content-location"}
    | {"content-range", "etag", "max-forwards", "server", "user-agent"}
)
_SCHEME_AND_HOST = re.compile(r"https?://[^/?]+/?", re.IGNORECASE)
_is_normal_path = re.compile(r"(/[\w-]+)+", re.ASCII).fullmatch
_CHUNKED_HEAD = b"POST / HTTP/1.1\r\nTransfer-Encoding: chunked\r\n\r\n"


class ClientRequest(msgspec.Struct, eq=False):
    """Filled in by `feed`. The `on_` methods are httptools' callbacks, where raising refuses it."""

    _port: Port
    has_begun: bool = False
    has_head: bool = False
    is_whole: bool = False
    # Why it cannot be served. It takes no more bytes after this.
    refusal: stops.Stop | None = None
    # Its bytes on the wire so far.
    size: int = 0
    method: str = ""
    version: str = ""
    # The path and query as received, which is what the upstream gets.
    target: str = ""
    # Decoded and normalised, which is what routes and rules match.
    path: str = ""
    # The first value of each, by lower-case name.
    headers: dict[str, str] = {}
    raw_headers: list[tuple[bytes, bytes]] = []
    keeps_alive: bool = False
    asks_upgrade: bool = False
    # Blocks if it came in more than one piece.
    body: bytes | Blocks = b""
    _raw_target: bytes = b""
    _missing_bytes: int = 0
    _chunks: "_ChunkedBody | None" = None
    _parser: httptools.HttpRequestParser | None = None

    def feed(self, data: bytes | bytearray) -> int:
        """Returns how many of the bytes were this request's."""
        start, size = 0, len(data)
        while start < size and not (self.is_whole or self.refusal):
            if self._missing_bytes:
                piece = data[start : start + self._missing_bytes]
                self._add_to_body(bytes(piece))
            else:
                piece = data[start : _after_blank_line(data, start, is_new=not self.size)]
                if self._chunks:
                    self._feed_chunks(self._chunks, piece)
                else:
                    self._feed_head(piece)
            start += len(piece)
            self.size += len(piece)
        return start

    @property
    def expects_continue(self) -> bool:
        return self.version == "1.1" and self.headers.get("expect", "").lower() == "100-continue"

    @property
    def wants_websocket(self) -> bool:
        is_websocket = self.asks_upgrade and self.headers.get("upgrade", "").lower() == "websocket"
        return is_websocket and self.method == "GET"

    def values_of(self, name: bytes) -> list[str]:
        """Of a header that may be repeated. `name` is in lower case."""
        values = (value for each, value in self.raw_headers if each.lower() == name)
        return [value.decode(errors="surrogateescape").rstrip(" \t") for value in values]

    def release(self) -> None:
        """Frees the body, and the parsers, whose cycles would wait for the collector."""
        if self._chunks:
            del self._chunks.parser
        self.body, self._parser, self._chunks = b"", None, None

    def on_message_begin(self) -> None:
        if self.has_begun:
            raise ValueError("a head that did not end with a blank line")
        self.has_begun = True

    def on_url(self, piece: bytes) -> None:
        self._raw_target += piece
        if len(self._raw_target) > self._port.limits.max_header_bytes:
            raise ValueError("the target is too long")

    def on_header(self, *header: Any) -> None:
        self.raw_headers.append(header)
        if len(self.raw_headers) > self._port.limits.max_headers:
            raise ValueError("too many headers")

    def on_headers_complete(self) -> None:
        parser, raw = self._parser, self.raw_headers
        assert parser
        self.headers = _by_name(raw)
        if len(self.headers) < len(raw):
            counts = Counter(name.decode().lower() for name, _ in raw)
            if any(counts[name] > 1 for name in _SINGLE_VALUED):
                raise ValueError("a repeated header")
            self.headers |= _by_name(raw[::-1])
        self.method, self.version = parser.get_method().decode(), parser.get_http_version()
        self.asks_upgrade = parser.should_upgrade()
        # What follows a declined upgrade was sent as another protocol, and must not pass for HTTP.
        self.keeps_alive = parser.should_keep_alive() and not self.asks_upgrade

    def _feed_head(self, piece: bytes | bytearray) -> None:
        if self._parser is None:
            self._parser = httptools.HttpRequestParser(self)
        try:
            self._parser.feed_data(piece)
        except httptools.HttpParserUpgrade:
            pass
        except httptools.HttpParserError:
            self.refusal = stops.NOT_HTTP
            return
        port, size = self._port, self.size + len(piece)
        if size > port.max_head_bytes:
            self.refusal = stops.head_too_large(port.max_head_bytes)
        if not self.method:
            return
        self._parser = None
        limit, headers = port.limits.max_header_bytes, self.headers
        if (
            (size > limit and any(len(n) + len(v) > limit for n, v in self.raw_headers))
            or not ((self.version == "1.1" and "host" in headers) or self.version == "1.0")
            # An obsolete WebSocket handshake, which has a body that it does not declare.
            or "sec-websocket-key1" in headers
        ):
            self.refusal = stops.NOT_HTTP
            return
        self.has_head = True
        self.path = self.target = self._raw_target.decode("utf-8", "surrogateescape")
        if not _is_normal_path(self.target):
            self._normalise_target()
        if not self.refusal:
            self._expect_body()

    def _normalise_target(self) -> None:
        if absolute := _SCHEME_AND_HOST.match(self.target):  # The host in it is never used.
            self.target = "/" + self.target[absolute.end() :]
        self.path = normalise_path(re.split(r"[?#]", self.target, maxsplit=1)[0])

    def _expect_body(self) -> None:
        headers = self.headers
        if "transfer-encoding" not in headers:
            # The parser has checked that it is a number, which may have any number of zeros first.
            self._missing_bytes = int(headers.get("content-length", "").lstrip("0") or 0)
            self.is_whole = not self._missing_bytes
            if self._missing_bytes > self._port.max_body_bytes:
                self.refusal = self._port.body_too_large
        elif (
            headers["transfer-encoding"].lower() == "chunked"
            and self.version == "1.1"
            and "content-length" not in headers
        ):
            self._chunks = _ChunkedBody()
            self.body = self._chunks.blocks
        else:  # A proxy in front may have seen the body end somewhere else.
            self.refusal = stops.BAD_TRANSFER_CODING

    def _add_to_body(self, piece: bytes) -> None:
        self._missing_bytes -= len(piece)
        self.is_whole = not self._missing_bytes
        if isinstance(self.body, Blocks):
            self.body.add(piece)
        elif self.is_whole:
            self.body = piece
        else:
            self.body = Blocks()
            self.body.add(piece)

    def _feed_chunks(self, chunks: "_ChunkedBody", piece: bytes | bytearray) -> None:
        before = chunks.blocks.size
        try:
            chunks.parser.feed_data(piece)
        except httptools.HttpParserError:
            self.refusal = stops.BAD_CHUNKS
            return
        chunks.framing = chunks.framing + len(piece) if chunks.blocks.size == before else 0
        if chunks.blocks.size > self._port.max_body_bytes:
            self.refusal = self._port.body_too_large
        elif chunks.framing > self._port.max_head_bytes:
            self.refusal = stops.BAD_CHUNKS
        else:
            self.is_whole = chunks.is_whole


class _ChunkedBody:
    """Has a parser of its own, because the head's skips the body if an upgrade is offered."""

    def __init__(self) -> None:
        self.blocks = Blocks()
        self.is_whole = False
        # Bytes since the last data, which bounds trailers and chunk extensions.
        self.framing = 0
        self.on_body = self.blocks.add
        self.parser = httptools.HttpRequestParser(self)
        self.parser.feed_data(_CHUNKED_HEAD)

    def on_message_begin(self) -> None:
        if self.is_whole:
            raise ValueError("a body that did not end with a blank line")

    def on_message_complete(self) -> None:
        self.is_whole = True


def serialise(first_line: bytes, headers: Iterable[tuple[bytes, bytes]]) -> bytes:
    """The head of a request or a response."""
    return b"\r\n".join((first_line, *map(b": ".join, headers), b"", b""))


def _by_name(headers: list[tuple[bytes, bytes]]) -> dict[str, str]:
    return {
        name.decode().lower(): value.rstrip().decode("utf-8", "surrogateescape")
        for name, value in headers
    }


def _after_blank_line(data: bytes | bytearray, start: int, *, is_new: bool) -> int:
    """The next place at which a blank line may end, or else the end of the data."""
    if start >= 3:
        found = data.find(b"\r\n\r\n", start - 3)
    elif not is_new and (line_end := data.find(b"\n", start, 3)) >= 0:
        return line_end + 1  # It may have begun in the last read.
    else:
        found = data.find(b"\r\n\r\n")
    return len(data) if found < 0 else found + 4
