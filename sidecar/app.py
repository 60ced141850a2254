"""The only wiring: builds a sidecar from its config, starts it, and drains it."""

import asyncio
import contextlib
import logging
import os
import resource
import signal
from collections.abc import Awaitable, Coroutine, Mapping
from typing import Any

from sidecar import __version__
from sidecar.admin.access import Access
from sidecar.admin.api import RequestsApi
from sidecar.admin.server import AdminServer
from sidecar.clock import Clock, SystemClock
from sidecar.config import Address, Config
from sidecar.logs import fields
from sidecar.observers import Faults, Observers, UpstreamStatus
from sidecar.probes.health import HealthProbe
from sidecar.proxy.server import Proxy
from sidecar.telemetry.buckets import pace_edges
from sidecar.telemetry.metrics import Metrics
from sidecar.telemetry.request_log import RequestLog
from sidecar.tracking.tracker import Tracker

log = logging.getLogger(__name__)


class StartError(Exception):
    pass


class Sidecar:
    """Build it inside a running event loop."""

    def __init__(
        self, config: Config, environ: Mapping[str, str], clock: Clock | None = None
    ) -> None:
        self.config = config
        self.clock = clock = clock or SystemClock()
        self.observers = Observers(Faults())
        self.upstream = UpstreamStatus(config.upstreams[0].name)
        self.tracker = Tracker(config, self.observers, pace_edges(config))
        self.url = self.admin_url = ""
        self._stopping = False
        self._out_of_time = asyncio.Event()
        self._background: list[asyncio.Task[None]] = []

        metrics = Metrics(config, self.tracker, self.upstream, self.observers.faults)
        self.observers.add(metrics)
        if config.log.requests:
            self.observers.add(RequestLog())
        self._health = HealthProbe(config.upstreams[0], self.upstream, clock)
        self._proxy = Proxy(
            config, clock, self.tracker, self.observers, self.upstream, self._health.refresh
        )
        access = Access(config, environ.get("SIDECAR_ADMIN_TOKEN"))
        self._admin = AdminServer(
            config.admin_listen,
            lambda: metrics.snapshot(clock.now()),
            self._why_not_ready,
            RequestsApi(config, self.tracker, access).routes(),
        )

    async def start(self) -> None:
        config = self.config
        try:
            proxy = await _listening(self._proxy.listen(), config.listen, "--listen")
            admin = await _listening(self._admin.listen(), config.admin_listen, "--admin-listen")
        except StartError:
            await self._close()
            raise
        self.url = f"{'https' if config.tls else 'http'}://{proxy}"
        self.admin_url = f"http://{admin}"
        self._run_in_background(self._health.run(), "health probe")
        log.info(
            "listening",
            extra=fields(
                proxy=self.url,
                admin=self.admin_url,
                upstream=str(config.upstreams[0].url),
                version=__version__,
            ),
        )

    async def stop(self) -> None:
        """Fail readiness, let running requests finish within the drain limit, then close."""
        self._stopping = True
        shutdown = self.config.shutdown
        log.info("draining", extra=fields(in_flight=len(self.tracker.in_flight)))
        if shutdown.delay:
            # Load balancers take a moment to notice, and their requests must still be served.
            noticed = asyncio.Event()
            self.clock.call_later(shutdown.delay, noticed.set)
            await _first_of(noticed, self._out_of_time)
        limit = self.clock.call_later(shutdown.drain, self.hurry)
        await self._close()
        limit.cancel()
        log.info("stopped")

    def hurry(self) -> None:
        """End the drain now."""
        self._out_of_time.set()

    async def _close(self) -> None:
        await self._proxy.drain(self._out_of_time)
        for task in self._background:
            task.cancel()
        await asyncio.gather(*self._background, return_exceptions=True)
        await self._health.close()
        await self._admin.close()

    def _run_in_background(self, work: Coroutine[Any, Any, None], name: str) -> None:
        self._background.append(asyncio.create_task(work, name=name))

    def _why_not_ready(self) -> str | None:
        if self._stopping:
            return "draining"
        return None if self.upstream.ready else "the upstream is not ready"


async def serve(config: Config) -> None:
    """Run until SIGTERM or SIGINT, then drain. A second signal ends the drain."""
    raise_open_file_limit()
    sidecar = Sidecar(config, os.environ)
    signalled = asyncio.Event()
    for number in (signal.SIGTERM, signal.SIGINT):
        asyncio.get_running_loop().add_signal_handler(
            number, lambda: sidecar.hurry() if signalled.is_set() else signalled.set()
        )
    await sidecar.start()
    await signalled.wait()
    await sidecar.stop()


def raise_open_file_limit() -> None:
    """A stream takes two sockets, so the usual soft limit of 1,024 is a hidden cap of 500."""
    soft, hard = resource.getrlimit(resource.RLIMIT_NOFILE)
    # macOS reports no hard limit, and then refuses anything over 10,240.
    wanted = max(soft, 10_240) if hard == resource.RLIM_INFINITY else hard
    with contextlib.suppress(ValueError, OSError):
        resource.setrlimit(resource.RLIMIT_NOFILE, (wanted, hard))


async def _listening(listen: Awaitable[Address], address: Address, flag: str) -> Address:
    try:
        return await listen
    except OSError as error:
        reason = os.strerror(error.errno) if error.errno and error.errno > 0 else error.strerror
        raise StartError(f"cannot listen on {address}: {reason}; change it with {flag}") from None


async def _first_of(*events: asyncio.Event) -> None:
    waits = [asyncio.create_task(event.wait()) for event in events]
    await asyncio.wait(waits, return_when=asyncio.FIRST_COMPLETED)
    for wait in waits:
        wait.cancel()
