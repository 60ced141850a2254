"""After a WebSocket upgrade, copies bytes both ways without reading them."""

import asyncio
from collections.abc import Callable

from sidecar.proxy.client import ClientConnection


class Tunnel(asyncio.Protocol):
    """The upstream connection's protocol from the upgrade on."""

    def __init__(
        self, client: ClientConnection, upstream: asyncio.Transport, on_close: Callable[[], None]
    ) -> None:
        self._client = client
        self._on_close = on_close
        upstream.set_protocol(self)
        client.tunnel_to(upstream)

    def data_received(self, data: bytes) -> None:
        self._client.write(data)

    def connection_lost(self, exc: Exception | None) -> None:
        self._on_close()

    def pause_writing(self) -> None:
        if not self._client.transport.is_closing():
            self._client.transport.pause_reading()

    def resume_writing(self) -> None:
        if not self._client.transport.is_closing():
            self._client.transport.resume_reading()
