"""The client's side of an exchange. aiohttp parses the request; we write the response ourselves.

aiohttp's own writer is a coroutine, adds headers that the upstream never sent, and ends a broken
stream with a clean last chunk. This is the only file that depends on aiohttp's connection handler.
"""

import asyncio
import contextlib
import socket
import struct
from collections.abc import Callable
from typing import Any, Protocol

from aiohttp import HttpVersion11, web
from aiohttp.web_protocol import RequestHandler

from sidecar.clock import Clock
from sidecar.proxy.headers import Header, has, serialise
from sidecar.stream.dialects.base import Dialect

_RESET_ON_CLOSE = struct.pack("ii", 1, 0)
_UNPARSED = (
    "sidecar: the request is not valid HTTP, "
    "or its head is over limits.max_header_bytes or limits.max_headers"
)


class ClientListener(Protocol):
    def client_left(self) -> None: ...

    def client_paused(self) -> None: ...

    def client_resumed(self) -> None: ...


class ClientConnection(RequestHandler):
    """Tells the current exchange, with no delay, when its client leaves or falls behind."""

    def __init__(
        self, server: web.Server, clock: Clock, on_unparsed: Callable[[], None], **options: Any
    ) -> None:
        super().__init__(server, loop=asyncio.get_running_loop(), **options)
        self._now = clock.now
        self._on_unparsed = on_unparsed
        self.listener: ClientListener | None = None
        self.last_read_at = 0.0
        self.paused_at: float | None = None
        self.gone = False
        # aiohttp forgets its transport once it starts to close, while bytes may still be unsent.
        self.socket_transport: asyncio.Transport

    def connection_made(self, transport: asyncio.BaseTransport) -> None:
        self.socket_transport = transport  # type: ignore[assignment]
        super().connection_made(transport)

    def data_received(self, data: bytes) -> None:
        # Taken here because the handler starts up to two turns of the loop later.
        if data:
            self.last_read_at = self._now()
        super().data_received(data)

    def eof_received(self) -> None:
        self._leave()

    def connection_lost(self, exc: BaseException | None) -> None:
        self._leave()
        super().connection_lost(exc)

    def pause_writing(self) -> None:
        self.paused_at = self._now()
        if self.listener:
            self.listener.client_paused()

    def resume_writing(self) -> None:
        self.paused_at = None
        if self.listener:
            self.listener.client_resumed()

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
        self._on_unparsed()
        response = web.json_response(
            Dialect.error_body(status, "bad_request", _UNPARSED), status=400
        )
        response.force_close()
        return response

    def write(self, data: bytes) -> None:
        if not self.socket_transport.is_closing():
            self.socket_transport.write(data)

    def reset(self) -> None:
        """Drop the connection and whatever is unsent, in a way that the peer sees as an error."""
        with contextlib.suppress(OSError, ValueError, AttributeError):  # It is closed already.
            raw = self.socket_transport.get_extra_info("socket")
            raw.setsockopt(socket.SOL_SOCKET, socket.SO_LINGER, _RESET_ON_CLOSE)
        self.socket_transport.abort()

    def _leave(self) -> None:
        self.gone = True
        if self.listener:
            self.listener.client_left()


class ClientResponse(web.StreamResponse):
    """Writes straight to the socket, and leaves aiohttp nothing to send when it is returned."""

    def __init__(self, request: web.BaseRequest, client: ClientConnection) -> None:
        super().__init__()
        self.sent_status: int | None = None
        self.sent_bytes = 0
        self._request = request
        self._client = client
        self._transport = client.socket_transport
        self._reusable = request.keep_alive
        self._in_chunks = False
        self._ends_by_closing = False

    def start(self, status: int, reason: bytes, headers: list[Header]) -> None:
        self.sent_status = status
        modern = self._request.version >= HttpVersion11
        bodyless = self._request.method == "HEAD" or status in (101, 204, 304)
        if not bodyless and not has(headers, b"content-length"):
            self._in_chunks, self._ends_by_closing = modern, not modern
        if self._ends_by_closing or not self._request.content.is_eof():
            self._reusable = False
        if self._in_chunks:
            headers = [*headers, (b"Transfer-Encoding", b"chunked")]
        if status != 101 and self._reusable != modern:
            headers = [*headers, (b"Connection", b"keep-alive" if self._reusable else b"close")]
        self._client.write(serialise(b"HTTP/1.1 %d %s" % (status, reason), headers))

    def send(self, data: bytes) -> None:
        if data and not self._transport.is_closing():
            self.sent_bytes += len(data)
            self._transport.write(b"%x\r\n%b\r\n" % (len(data), data) if self._in_chunks else data)

    def finish(self) -> None:
        if self._in_chunks:
            self._client.write(b"0\r\n\r\n")

    def break_off(self) -> None:
        """End so that the client can tell that the body is not whole."""
        self._reusable = False
        # A missing last chunk or a short body shows by itself. A plain close would not.
        if self._ends_by_closing or self._client.gone:
            self._client.reset()
        else:
            self._transport.close()

    def force_close(self) -> None:
        self._reusable = False

    @property
    def keep_alive(self) -> bool:
        return self._reusable

    async def prepare(self, request: web.BaseRequest) -> None:
        return None

    async def write_eof(self, data: bytes = b"") -> None:
        return None
