"""The probes' latest readings, each for as long as it is fresh."""

from collections.abc import Iterator

from sidecar.clock import Clock
from sidecar.observers import Observer, Reading, Sample


class Readings(Observer):
    name = "metrics"

    def __init__(self, clock: Clock) -> None:
        self._clock = clock
        self._latest: dict[str, tuple[float, Reading]] = {}

    def probed(self, reading: Reading) -> None:
        self._latest[reading.probe] = self._clock.now() + reading.valid_for, reading

    def samples(self) -> list[Sample]:
        return list(self._samples(self._clock.now()))

    def _samples(self, now: float) -> Iterator[Sample]:
        for probe, (stale_at, reading) in self._latest.items():
            fresh = now <= stale_at
            if fresh:
                yield from reading.samples
            if reading.ok is not None:
                yield Sample("probe_up", {"probe": probe}, float(fresh and reading.ok))
                yield Sample("probe_duration_seconds", {"probe": probe}, reading.duration)
