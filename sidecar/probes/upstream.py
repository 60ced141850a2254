"""The probes of one upstream: its health, its metrics, and its model loads."""

import asyncio
from collections.abc import Callable, Mapping
from typing import Any

from sidecar.clock import Clock
from sidecar.config import Config, Upstream
from sidecar.observers import Observer, UpstreamStatus
from sidecar.probes.engine import EngineProbe
from sidecar.probes.health import HealthProbe
from sidecar.probes.lifecycle import Lifecycle, State
from sidecar.probes.model_loads import ModelLoads
from sidecar.probes.polling import Poller


class UpstreamProbes:
    def __init__(
        self,
        config: Config,
        upstream: Upstream,
        status: UpstreamStatus,
        observer: Observer,
        clock: Clock,
        environ: Mapping[str, str],
        on_checked: Callable[[], None],
    ) -> None:
        self.status = status
        self._reads_engine = config.probes.engine
        self._tasks: list[asyncio.Task[None]] = []
        self._on_checked = on_checked
        self._lifecycle = Lifecycle(status.name, clock, observer, lambda: self.poller.wake())
        self.loads = ModelLoads(status.name, clock, observer)
        self.health = HealthProbe(upstream, status, clock, on_state=self._saw, environ=environ)
        self._engine = EngineProbe(
            config,
            upstream,
            status,
            clock,
            environ,
            self._lifecycle,
            self.loads,
            self.health.identify_again,
        )
        self.poller: Poller = Poller(
            "engine", self._engine.read, config.probes.interval, clock, observer, status.name
        )

    def start(self) -> None:
        self._tasks.append(asyncio.create_task(self.health.run(), name="health probe"))
        if self._reads_engine:
            self._tasks.append(asyncio.create_task(self.poller.run(), name="probe"))

    def stop(self) -> None:
        """Nothing is reported after this, but for a last model load, which is reported now."""
        for task in self._tasks:
            task.cancel()
        self.health.cancel()
        self.loads.flush()

    async def close(self) -> None:
        self.stop()
        await asyncio.gather(*self._tasks, return_exceptions=True)
        await self.health.close()

    def environment(self) -> dict[str, Any]:
        """What was last known, so that an outage does not read as a change."""
        identity = self.health.identity
        return {
            "engine": identity.engine if identity else self.status.engine,
            "engine_version": identity.version if identity else self.status.version,
            "models": self.status.models,
        }

    def _saw(self, state: State, reason: str | None) -> None:
        self._lifecycle.saw(state, reason)
        self._on_checked()
