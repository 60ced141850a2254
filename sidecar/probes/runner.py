"""Runs every probe beside the request path."""

import asyncio
from collections.abc import Callable, Mapping, Sequence
from functools import partial
from typing import Any

from sidecar.clock import Clock
from sidecar.config import Config
from sidecar.observers import Observer, Sample, UpstreamStatus
from sidecar.probes.dcgm import read_dcgm
from sidecar.probes.gpu import GpuProbe
from sidecar.probes.host import HostProbe
from sidecar.probes.metrics_page import MetricsPage
from sidecar.probes.nvml_thread import NvmlSource
from sidecar.probes.polling import Poller, Round
from sidecar.probes.upstream import UpstreamProbes


def gpu_probe(config: Config, clock: Clock, environ: Mapping[str, str]) -> GpuProbe:
    url, choices = config.probes.dcgm_url, config.probes.gpus
    if url:
        return GpuProbe(partial(read_dcgm, MetricsPage(config.upstreams[0], url, environ)), choices)
    nvml = NvmlSource(choices, clock)
    return GpuProbe(nvml.read, choices, nvml.close)


class Probes:
    def __init__(
        self,
        config: Config,
        statuses: Sequence[UpstreamStatus],
        observer: Observer,
        clock: Clock,
        environ: Mapping[str, str],
        on_checked: Callable[[], None] = lambda: None,
        loop_lag: Callable[[], float] = lambda: 0.0,
    ) -> None:
        self._upstreams = {
            status.name: UpstreamProbes(
                config, upstream, status, observer, clock, environ, on_checked
            )
            for upstream, status in zip(config.upstreams, statuses, strict=True)
        }
        self._loop_lag = loop_lag
        self._gpu = gpu_probe(config, clock, environ)
        reads = {"host": HostProbe().read, "event_loop": self._read_loop_lag}
        if config.probes.gpu:
            reads["gpu"] = self._gpu.read
        self._pollers = [
            Poller(name, read, config.probes.interval, clock, observer)
            for name, read in reads.items()
        ]
        if config.probes.engine:
            self._pollers += (probes.poller for probes in self._upstreams.values())

    async def run(self) -> None:
        """Until it is cancelled."""
        async with asyncio.TaskGroup() as group:
            for probes in self._upstreams.values():
                group.create_task(probes.health.run(), name="health probe")
            for poller in self._pollers:
                group.create_task(poller.run(), name="probe")

    async def check_health(self, upstream: str) -> None:
        await self._upstreams[upstream].health.refresh()

    async def close(self) -> None:
        """Call it once `run` is cancelled. It may tell the observer of a last model load."""
        for probes in self._upstreams.values():
            await probes.close()
        self._gpu.close()

    async def _read_loop_lag(self) -> Round:
        return Round(True, [Sample("event_loop_lag_seconds", {}, self._loop_lag())])

    def model_load_seen(self, upstream: str | None, model: str | None, seconds: float) -> None:
        """A reply has said that it waited this long for its model to load."""
        if probes := self._upstreams.get(upstream or ""):
            probes.loads.reported(model, seconds)

    def environment(self) -> dict[str, Any]:
        each = {name: probes.environment() for name, probes in self._upstreams.items()}
        described = next(iter(each.values())) | {"gpus": self._gpu.inventory}
        return described | {"upstreams": each} if len(each) > 1 else described
