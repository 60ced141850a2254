"""Runs every probe beside the request path."""

import asyncio
from collections.abc import Mapping
from typing import Any

from sidecar.clock import Clock
from sidecar.config import Config
from sidecar.observers import Observer, UpstreamStatus
from sidecar.probes.dcgm import DcgmSource
from sidecar.probes.engine import EngineProbe
from sidecar.probes.gpu import GpuProbe
from sidecar.probes.health import HealthProbe
from sidecar.probes.host import HostProbe
from sidecar.probes.lifecycle import Lifecycle
from sidecar.probes.loop_lag import LoopLag
from sidecar.probes.metrics_page import MetricsPage
from sidecar.probes.model_loads import ModelLoads
from sidecar.probes.nvml_thread import NvmlSource
from sidecar.probes.polling import Poller


def gpu_probe(config: Config, clock: Clock, environ: Mapping[str, str]) -> GpuProbe:
    url, choices = config.probes.dcgm_url, config.probes.gpus
    if url:
        return GpuProbe(DcgmSource(MetricsPage(config.upstreams[0], url, environ)), choices)
    return GpuProbe(NvmlSource(choices, clock), choices)


class Probes:
    def __init__(
        self,
        config: Config,
        status: UpstreamStatus,
        observer: Observer,
        clock: Clock,
        environ: Mapping[str, str],
    ) -> None:
        self._status = status
        lifecycle = Lifecycle(status.name, clock, observer, self._upstream_changed)
        self._loads = ModelLoads(status.name, clock, observer)
        self._health = HealthProbe(
            config.upstreams[0], status, clock, on_state=lifecycle.saw, environ=environ
        )
        self._lag = LoopLag(clock)
        self._engine = EngineProbe(
            config, status, clock, environ, lifecycle, self._loads, self._health.identify_again
        )
        self._gpu = gpu_probe(config, clock, environ)
        reads = {"host": HostProbe().read, "event_loop": self._lag.read}
        if config.probes.engine:
            reads["engine"] = self._engine.read
        if config.probes.gpu:
            reads["gpu"] = self._gpu.read
        self._pollers = {
            name: Poller(name, read, config.probes.interval, clock, observer)
            for name, read in reads.items()
        }

    async def run(self) -> None:
        """Until it is cancelled."""
        async with asyncio.TaskGroup() as group:
            group.create_task(self._health.run(), name="health probe")
            group.create_task(self._lag.run(), name="event loop ticks")
            for name, poller in self._pollers.items():
                group.create_task(poller.run(), name=f"{name} probe")

    async def refresh_health(self) -> None:
        await self._health.refresh()

    async def close(self) -> None:
        """Call it once `run` is cancelled. It may tell the observer of a last model load."""
        self._loads.flush()
        await self._health.close()
        await self._engine.close()
        await self._gpu.close()

    def model_load_seen(self, model: str | None, seconds: float) -> None:
        """A reply has said that it waited this long for its model to load."""
        self._loads.reported(model, seconds)

    def environment(self) -> dict[str, Any]:
        """What was last known, so that an outage does not read as a change."""
        identity = self._health.identity
        return {
            "engine": identity and identity.engine,
            "engine_version": identity and identity.version,
            "models": self._status.models,
            "gpus": self._gpu.inventory,
        }

    def _upstream_changed(self) -> None:
        if poller := self._pollers.get("engine"):
            poller.wake()
