"""Runs every probe beside the request path."""

import asyncio
from collections.abc import Callable, Mapping, Sequence
from functools import partial
from typing import Any

from sidecar.clock import Clock
from sidecar.config import Config, Upstream
from sidecar.observers import Observer, Sample, UpstreamStatus
from sidecar.probes.dcgm import read_dcgm
from sidecar.probes.gpu import GpuProbe
from sidecar.probes.host import HostProbe
from sidecar.probes.list_refresh import ListRefresh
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
        self._observer, self._clock, self._environ = observer, clock, environ
        self._on_checked = on_checked
        self._is_running = False
        self._upstreams: dict[str, UpstreamProbes] = {}
        for upstream, status in zip(config.upstreams, statuses, strict=True):
            self.add(config, upstream, status)
        self.lists = ListRefresh(self._upstreams.values(), clock, on_checked)
        self._loop_lag = loop_lag
        self._gpu = gpu_probe(config, clock, environ)
        reads = {"host": HostProbe().read, "event_loop": self._read_loop_lag}
        if config.probes.gpu:
            reads["gpu"] = self._read_gpu
        self._pollers = [
            Poller(name, read, config.probes.interval, clock, observer)
            for name, read in reads.items()
        ]

    async def run(self) -> None:
        """Until it is cancelled."""
        self._is_running = True
        for probes in self._upstreams.values():
            probes.start()
        try:
            async with asyncio.TaskGroup() as group:
                for poller in self._pollers:
                    group.create_task(poller.run(), name="probe")
        finally:
            self._is_running = False
            for probes in self._upstreams.values():
                probes.stop()

    def add(self, config: Config, upstream: Upstream, status: UpstreamStatus) -> None:
        probes = self._upstreams[upstream.name] = UpstreamProbes(
            config, upstream, status, self._observer, self._clock, self._environ, self._on_checked
        )
        if self._is_running:
            probes.start()

    def remove(self, upstream: str) -> None:
        self._upstreams.pop(upstream).stop()

    def configure(self, config: Config) -> None:
        """Call it after a reload has added its upstreams."""
        for name in (upstream.name for upstream in config.upstreams):
            self._upstreams[name] = self._upstreams.pop(name)
        if config.probes.dcgm_url:  # It is read with the first upstream's key and certificates.
            known, self._gpu = self._gpu.inventory, gpu_probe(config, self._clock, self._environ)
            self._gpu.inventory = known

    async def check_health(self, upstream: str) -> None:
        if probes := self._upstreams.get(upstream):
            await probes.health.refresh()

    async def close(self) -> None:
        """Call it once `run` is cancelled. It may tell the observer of a last model load."""
        await self.lists.close()
        for probes in list(self._upstreams.values()):
            await probes.close()
        self._gpu.close()

    async def _read_gpu(self) -> Round:
        return await self._gpu.read()

    async def _read_loop_lag(self) -> Round:
        return Round(True, [Sample("event_loop_lag_seconds", {}, self._loop_lag())])

    def model_load_seen(self, upstream: str | None, model: str | None, seconds: float) -> None:
        """A reply has said that it waited this long for its model to load."""
        if probes := self._upstreams.get(upstream or ""):
            probes.loads.reported(model, seconds)

    def environment(self) -> dict[str, Any]:
        each = {n: p.environment() for n, p in self._upstreams.items() if not p.status.removed}
        described = next(iter(each.values())) | {"gpus": self._gpu.inventory}
        return described | {"upstreams": each} if len(each) > 1 else described
