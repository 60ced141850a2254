"""A connection to the admin port: the proxy's parser and limits in front of aiohttp's handler.

aiohttp bounds neither the sum of what a client sends nor the time that it takes. So it is given
each request only once that is whole, and writes the response to the socket itself.
"""

import asyncio
import math
from typing import cast

from aiohttp import web

from sidecar.proxy import headers, stops
from sidecar.proxy.client import ClientConnection, Flow
from sidecar.proxy.port import Port
from sidecar.proxy.request import ClientRequest, serialise


class _AppProtocol(web.RequestHandler):
    def __init__(self, port: Port, server: web.Server) -> None:
        super().__init__(
            server,
            loop=port.loop,
            access_log=None,  # type: ignore[arg-type]
            auto_decompress=False,
            # The connection in front has applied these limits, and adds two headers.
            keepalive_timeout=math.inf,
            max_line_size=port.max_head_bytes,
            max_field_size=port.max_head_bytes,
            max_headers=port.limits.max_headers + 2,
        )
        self.handled = asyncio.Event()

    def handle_error(
        self,
        request: web.BaseRequest,
        status: int = 500,
        exc: BaseException | None = None,
        message: str | None = None,
    ) -> web.StreamResponse:
        self.handled.set()
        if status != 400:
            return super().handle_error(request, status, exc, message)
        # aiohttp would log a target that it cannot parse as our error, and quote it back.
        _, _, _, body = stops.error_response(stops.NOT_HTTP)
        response = web.json_response(body=body, status=status)
        response.force_close()
        return response


def report_end(request: web.BaseRequest) -> None:
    """The application's handler must call this for each request."""
    cast(_AppProtocol, request.protocol).handled.set()


class AdminConnection(ClientConnection):
    def __init__(self, port: Port, server: web.Server) -> None:
        self._app = app = _AppProtocol(port, server)
        super().__init__(port, lambda request, client: _hand_over(request, client, app))

    def connection_made(self, transport: asyncio.BaseTransport) -> None:
        super().connection_made(transport)
        self._app.connection_made(transport)

    def connection_lost(self, exc: Exception | None) -> None:
        super().connection_lost(exc)
        self._app.connection_lost(exc)
        self._app.handled.set()

    def pause_writing(self) -> None:
        self._app.pause_writing()
        super().pause_writing()

    def resume_writing(self) -> None:
        self._app.resume_writing()
        super().resume_writing()


def _hand_over(request: ClientRequest, client: ClientConnection, app: _AppProtocol) -> Flow[None]:
    try:
        body = yield from client.read_body()
    except stops.StoppedError as error:
        if not client.gone:
            client.write_refusal(error.stop)
        return
    if client.transport.is_closing():
        return
    settled = {b"content-length", b"expect"} if request.expects_continue else {b"content-length"}
    passed = headers.without(request.raw_headers, headers.HOP_BY_HOP | settled)
    passed.append((b"Content-Length", b"%d" % len(body)))
    passed.append((b"Connection", b"keep-alive" if client.may_be_reused else b"close"))
    line = f"{request.method} {request.target} HTTP/{request.version}"
    app.handled.clear()
    app.data_received(serialise(line.encode(errors="surrogateescape"), passed) + body)
    yield from client.wait_for(app.handled.wait())
