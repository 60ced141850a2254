"""Running probes on a fake clock, and all that they have reported."""

import asyncio

from sidecar.config import parse_config
from sidecar.observers import Observer, UpstreamStatus
from sidecar.probes.runner import Probes
from sidecar.telemetry.catalogue import CATALOGUE, PREFIX
from tests.fake_clock import FakeClock
from tests.wire import until

LABELS = {metric.name.removeprefix(PREFIX): set(metric.labels) for metric in CATALOGUE}


def values(reading, **labels):
    """The samples that have these labels, by name."""
    return {s.name: s.value for s in reading.samples if labels.items() <= s.labels.items()}


def by_label(reading, name, label):
    return {s.labels[label]: s.value for s in reading.samples if s.name == name}


class Watch(Observer):
    def __init__(self, url, environ=None, upstream=None, clock=None, **settings):
        upstreams = [{"url": url, "name": "e", **(upstream or {})}]
        config = parse_config({"upstreams": upstreams, "probes": {"gpu": False} | settings})
        self.clock = clock or FakeClock()
        self.status = UpstreamStatus("e")
        self.readings, self.events = [], []
        self.probes = Probes(config, [self.status], self, self.clock, environ or {})
        self._running = asyncio.create_task(self.probes.run())

    def probed(self, reading):
        self.readings.append(reading)

    def event(self, event):
        self.events.append(event)

    @property
    def kinds(self):
        return [event.kind for event in self.events]

    def of(self, probe):
        return [reading for reading in self.readings if reading.probe == probe]

    async def first(self, probe):
        # The engine's first round comes before the health check has found it.
        index = 1 if probe == "engine" else 0
        await until(lambda: len(self.of(probe)) > index)
        return self.of(probe)[index]

    async def next(self, probe, seconds=2):
        count = len(self.of(probe))
        self.clock.advance(seconds)
        await until(lambda: len(self.of(probe)) > count)
        return self.of(probe)[-1]

    async def check_health(self):
        # The first may join a check that began before the test changed anything.
        await self.probes.check_health("e")
        await self.probes.check_health("e")

    async def __aenter__(self):
        return self

    async def __aexit__(self, *exception):
        await self.close()

    async def close(self):
        self._running.cancel()
        await asyncio.wait([self._running])
        await self.probes.close()
        assert self._running.cancelled()
        for reading in self.readings:
            assert all(set(s.labels) == LABELS[s.name] for s in reading.samples)
            series = [(s.name, *s.labels.items()) for s in reading.samples]
            assert len(series) == len(set(series))
