"""The admin listener, and the three routes that need no token."""

import asyncio
from collections.abc import Awaitable, Callable, Iterable
from functools import partial
from typing import cast

from aiohttp import web

from sidecar.admin.access import Access
from sidecar.admin.connection import AdminConnection, report_end
from sidecar.clock import Clock
from sidecar.config import Config, Size
from sidecar.proxy.listener import Listener
from sidecar.proxy.port import Port
from sidecar.steps import PAUSE, Steps, in_turns
from sidecar.telemetry.exposition import Exposition
from sidecar.telemetry.series import Series

# Its own, so that health checks and scrapes are answered while the proxy's is spent.
_BUDGET_BYTES = 64 * 2**20
_MAX_BODY_BYTES = Size(64 * 2**10)

_Handler = Callable[[web.BaseRequest], Awaitable[web.StreamResponse]]


class AdminServer:
    def __init__(
        self,
        config: Config,
        clock: Clock,
        access: Access,
        snapshot: Callable[[], Steps[Series]],
        why_not_ready: Callable[[], str | None],
        routes: Iterable[web.RouteDef],
    ) -> None:
        self._access = access
        self._snapshot = snapshot
        self._exposition = Exposition()
        self._why_not_ready = why_not_ready
        self._port = Port(
            config, clock, "max_admin_connections", _BUDGET_BYTES, fixed_body_limit=_MAX_BODY_BYTES
        )
        self.listener = Listener(self._port, lambda: AdminConnection(self._port, self._server))
        app = web.Application()
        app.router.add_get("/metrics", self._metrics)
        app.router.add_get("/healthz", self._healthz)
        app.router.add_get("/readyz", self._readyz)
        app.router.add_routes(routes)
        self._runner = web.AppRunner(app, shutdown_timeout=1)

    async def set_up(self) -> None:
        await self._runner.setup()
        self._server = server = cast(web.Server, self._runner.server)
        # Not a middleware, which never sees a request that is refused for its `Expect`.
        server.request_handler = partial(self._guard, server.request_handler)

    async def close(self) -> None:
        self.listener.close()
        await self._runner.cleanup()

    async def _guard(self, handler: _Handler, request: web.BaseRequest) -> web.StreamResponse:
        try:
            self._access.check_site(request)
            return await handler(request)
        finally:
            report_end(request)

    async def _metrics(self, request: web.Request) -> web.Response:
        accept = request.headers.get("accept", "")
        content_type, page = self._exposition.page(await in_turns(self._snapshot()), accept)
        parts = []
        for part in page:
            parts.append(part)
            await asyncio.sleep(PAUSE)
        return web.Response(body=b"".join(parts), headers={"Content-Type": content_type})

    async def _healthz(self, request: web.Request) -> web.Response:
        return web.Response(text="ok\n")

    async def _readyz(self, request: web.Request) -> web.Response:
        reason = self._why_not_ready()
        return web.Response(status=503 if reason else 200, text=f"{reason or 'ready'}\n")
