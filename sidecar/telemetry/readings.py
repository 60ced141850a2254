"""The probes' latest readings, each for as long as it is fresh."""

from collections.abc import Callable, Iterator

from sidecar.clock import Clock
from sidecar.observers import Observer, Reading, Sample


class Readings(Observer):
    name = "metrics"

    def __init__(self, clock: Clock, is_in_service: Callable[[str], bool] = lambda _: True) -> None:
        self._clock, self._is_in_service = clock, is_in_service
        self._latest: dict[tuple[str, str | None], tuple[float, Reading]] = {}

    def probed(self, reading: Reading) -> None:
        stale_at = self._clock.now() + reading.valid_for
        self._latest[reading.probe, reading.upstream] = stale_at, reading

    def upstream_gone(self, name: str) -> None:
        self._latest = {key: latest for key, latest in self._latest.items() if key[1] != name}

    def samples(self) -> list[Sample]:
        return list(self._samples(self._clock.now()))

    def _samples(self, now: float) -> Iterator[Sample]:
        # A probe of several upstreams is as good as its worst.
        up: dict[str, bool] = {}
        duration: dict[str, float] = {}
        for (probe, upstream), (stale_at, reading) in self._latest.items():
            fresh = now <= stale_at
            if fresh:
                yield from reading.samples
            if reading.ok is not None and (upstream is None or self._is_in_service(upstream)):
                up[probe] = up.get(probe, True) and fresh and reading.ok
                duration[probe] = max(duration.get(probe, 0), reading.duration)
        for probe in up:
            yield Sample("probe_up", {"probe": probe}, float(up[probe]))
            yield Sample("probe_duration_seconds", {"probe": probe}, duration[probe])
