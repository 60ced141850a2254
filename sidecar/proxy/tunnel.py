"""After a WebSocket upgrade, copies bytes both ways without reading them."""

import asyncio
from collections.abc import Callable

from sidecar.proxy.client import ClientConnection


class Tunnel(asyncio.Protocol):
    """The upstream's protocol from now on, and the parser that aiohttp gives the client's bytes."""

    def __init__(
        self, client: ClientConnection, upstream: asyncio.Transport, on_close: Callable[[], None]
    ) -> None:
        self._client = client
        self._upstream = upstream
        self._on_close = on_close
        upstream.set_protocol(self)
        client.set_parser(self)  # type: ignore[arg-type]

    def data_received(self, data: bytes) -> None:
        self._client.write(data)

    def connection_lost(self, exc: Exception | None) -> None:
        self._on_close()

    def pause_writing(self) -> None:
        if not self._client.socket_transport.is_closing():
            self._client.socket_transport.pause_reading()

    def resume_writing(self) -> None:
        if not self._client.socket_transport.is_closing():
            self._client.socket_transport.resume_reading()

    def feed_data(self, data: bytes) -> tuple[bool, bytes]:
        if not self._upstream.is_closing():
            self._upstream.write(data)
        return False, b""

    def feed_eof(self) -> None:
        self._upstream.close()
