"""The client's side of an exchange. aiohttp parses the request; we write the response ourselves.

aiohttp's own writer is a coroutine, adds headers that the upstream never sent, and ends a broken
stream with a clean last chunk.
"""

import asyncio
import sys
from collections.abc import Awaitable
from typing import Any, Protocol

from aiohttp import HttpVersion11, web

from sidecar.proxy.headers import Header, has, serialise
from sidecar.proxy.intake import Intake
from sidecar.proxy.stops import Stop


class ClientListener(Protocol):
    def stop(self, stop: Stop) -> bool: ...

    def client_left(self) -> None: ...

    def client_paused(self) -> None: ...

    def client_resumed(self) -> None: ...


class _LoopWithoutTasks:
    """Has aiohttp await each handler in its connection's task, and not in a new one.

    A new task starts a turn of the loop later, behind every token that is read meanwhile.
    From Python 3.12, aiohttp starts it at once by itself.
    """

    def __init__(self, loop: asyncio.AbstractEventLoop) -> None:
        self._loop = loop
        self.create_future, self.time = loop.create_future, loop.time

    def __getattr__(self, name: str) -> Any:
        return getattr(self._loop, name)

    def create_task(self, handler: Awaitable[Any]) -> Awaitable[Any]:
        return handler


class ClientConnection(Intake):
    """Tells the current exchange, with no delay, when its client leaves or falls behind."""

    listener: ClientListener | None = None
    paused_at: float | None = None
    gone = False

    @property
    def is_pipelining(self) -> bool:
        return bool(self._messages)

    def connection_made(self, transport: asyncio.BaseTransport) -> None:
        super().connection_made(transport)
        if sys.version_info < (3, 12):
            self._loop = _LoopWithoutTasks(self._loop)  # type: ignore[assignment]

    def stop_request(self, stop: Stop) -> None:
        if self.listener:
            self.listener.stop(stop)

    def end(self, request: web.BaseRequest) -> None:
        super().end(request)
        transport = self.socket_transport
        # The answer is whole, so the client need not wait while the rest of its body is dropped.
        if self.refusal and not transport.is_closing() and transport.can_write_eof():
            transport.write_eof()

    def eof_received(self) -> None:
        self._leave()

    def connection_lost(self, exc: BaseException | None) -> None:
        self._leave()
        super().connection_lost(exc)

    def pause_writing(self) -> None:
        self.paused_at = self._now()
        if self._unsent_fits() and self.listener:
            self.listener.client_paused()

    def resume_writing(self) -> None:
        super().resume_writing()
        self.paused_at = None
        if self.listener:
            self.listener.client_resumed()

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
        self._unsent_head = b""
        self._in_chunks = False
        self._ends_by_closing = False

    def start(
        self, status: int, reason: bytes, headers: list[Header], *, send_follows: bool = False
    ) -> None:
        """If `send` follows at once, the head goes with it, which saves a packet."""
        self.sent_status = status
        modern = self._request.version >= HttpVersion11
        bodyless = self._request.method == "HEAD" or status in (101, 204, 304)
        if not bodyless and not has(headers, b"content-length"):
            self._in_chunks, self._ends_by_closing = modern, not modern
        if self._ends_by_closing or not self._client.may_be_reused(self._request):
            self._reusable = False
        if status == 400 and "transfer-encoding" in self._request.headers:
            self._reusable = False  # Where its body ends is in doubt.
        if self._in_chunks:
            headers = [*headers, (b"Transfer-Encoding", b"chunked")]
        if status != 101 and self._reusable != modern:
            headers = [*headers, (b"Connection", b"keep-alive" if self._reusable else b"close")]
        self._unsent_head = serialise(b"HTTP/1.1 %d %s" % (status, reason), headers)
        if not send_follows:
            self.send(b"")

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
