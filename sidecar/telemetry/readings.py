"""The probes' latest readings, each for as long as it is fresh."""

from collections.abc import Iterator

from sidecar.clock import Clock
from sidecar.observers import Observer, Reading, Sample


class Readings(Observer):
    name = "metrics"

    def __init__(self, clock: Clock) -> None:
        self._clock = clock
        self._latest: dict[tuple[str, str | None], tuple[float, Reading]] = {}

    def probed(self, reading: Reading) -> None:
        stale_at = self._clock.now() + reading.valid_for
        self._latest[reading.probe, reading.upstream] = stale_at, reading

    def samples(self) -> list[Sample]:
        return list(self._samples(self._clock.now()))

    def _samples(self, now: float) -> Iterator[Sample]:
        # A probe of several upstreams is as good as its worst.
        up: dict[str, bool] = {}
        duration: dict[str, float] = {}
        for (probe, _), (stale_at, reading) in self._latest.items():
            fresh = now <= stale_at
            if fresh:
                yield from reading.samples
            if reading.ok is not None:
                up[probe] = up.get(probe, True) and fresh and reading.ok
                duration[probe] = max(duration.get(probe, 0), reading.duration)
        for probe in up:
            yield Sample("probe_up", {"probe": probe}, float(up[probe]))
            yield Sample("probe_duration_seconds", {"probe": probe}, duration[probe])
