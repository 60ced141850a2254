"""The admin listener, and the three routes that are always open."""

import asyncio
from collections.abc import Callable, Iterable

from aiohttp import web

from sidecar.config import Address
from sidecar.telemetry.exposition import Exposition
from sidecar.telemetry.series import Series


class AdminServer:
    def __init__(
        self,
        address: Address,
        snapshot: Callable[[], Series],
        why_not_ready: Callable[[], str | None],
        routes: Iterable[web.RouteDef],
    ) -> None:
        self._address = address
        self._snapshot = snapshot
        self._why_not_ready = why_not_ready
        app = web.Application()
        app.router.add_get("/metrics", self._metrics)
        app.router.add_get("/healthz", self._healthz)
        app.router.add_get("/readyz", self._readyz)
        app.router.add_routes(routes)
        self._runner = web.AppRunner(app, access_log=None, shutdown_timeout=1)

    async def listen(self) -> Address:
        await self._runner.setup()
        await web.TCPSite(self._runner, self._address.host, self._address.port).start()
        return Address(self._address.host, self._runner.addresses[0][1])

    async def close(self) -> None:
        await self._runner.cleanup()

    async def _metrics(self, request: web.Request) -> web.Response:
        exposition = Exposition(self._snapshot(), request.headers.get("accept", ""))
        parts = []
        for part in exposition.parts():
            parts.append(part)
            # A request needs several turns of the loop, and must not meet a part in each.
            await asyncio.sleep(0.001)
        return web.Response(body=b"".join(parts), headers={"Content-Type": exposition.content_type})

    async def _healthz(self, request: web.Request) -> web.Response:
        return web.Response(text="ok\n")

    async def _readyz(self, request: web.Request) -> web.Response:
        reason = self._why_not_ready()
        return web.Response(status=503 if reason else 200, text=f"{reason or 'ready'}\n")
