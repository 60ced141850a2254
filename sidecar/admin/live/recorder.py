"""Makes a step of each of the judge's observations, and keeps it in memory and in the journal."""

import secrets
from collections import defaultdict
from collections.abc import Sequence

from sidecar.admin.live.history import History
from sidecar.admin.live.step import Point, Step, Tally, rounded
from sidecar.admin.past import Past
from sidecar.clock import Clock
from sidecar.config import Config
from sidecar.incidents.incident import Incident
from sidecar.incidents.observation import Observation
from sidecar.journal.layout import Table
from sidecar.ledger.tracker import Tracker
from sidecar.observers import Observer, Reading, Sample
from sidecar.record import Phase
from sidecar.telemetry import catalogue as m
from sidecar.telemetry.metrics import Metrics
from sidecar.telemetry.readings import Readings

# The wall clock has been set, if it is this far from where the monotonic one would put it.
_JUMP = 1.0


class Recorder(Observer):
    name = "live_page"

    def __init__(
        self, config: Config, clock: Clock, tracker: Tracker, metrics: Metrics, past: Past
    ) -> None:
        self.history = History(float(config.limits.live_history))
        self.readings = Readings(clock)
        # A new one tells a browser that the points which it holds no longer fit.
        self.edition = secrets.token_hex(8)
        # When the open step began, and the totals then.
        self.began_at, self._totals = round(clock.wall(), 3), Tally()
        self._wall_offset = clock.wall() - clock.now()
        self._clock, self._tracker, self._metrics, self._past = clock, tracker, metrics, past

    def probed(self, reading: Reading) -> None:
        self.readings.probed(reading)

    def upstream_gone(self, name: str) -> None:
        self.readings.upstream_gone(name)

    def reconfigured(self, config: Config) -> None:
        self.history.span = float(config.limits.live_history)

    def judged(self, seen: Observation, changed: Sequence[Incident]) -> None:
        self.follow_the_clock()
        earlier, self._totals = self._totals, self._read_totals()
        tally = self._totals.less(earlier)
        step = Step(self._point(seen), tally if tally.counts or tally.teams else None)
        self.began_at = step.point.at
        self._past.keep(Table.CHARTS, step.point.at, step)
        self.history.add(step)

    def open_tally(self) -> Tally:
        """What has been counted since the last step."""
        return self._read_totals().less(self._totals)

    def put_first(self, earlier: History) -> None:
        earlier.span = self.history.span
        earlier.go_on_with(self.history)
        self.history, self.edition = earlier, secrets.token_hex(8)

    def follow_the_clock(self) -> None:
        """A clock that is set back takes the history with it. One that is set on leaves a gap."""
        offset = self._clock.wall() - self._clock.now()
        jump, self._wall_offset = offset - self._wall_offset, offset
        if abs(jump) > _JUMP:
            self.began_at = round(self.began_at + jump, 3)
        if jump < -_JUMP:
            self.history.move(jump)
            self.edition = secrets.token_hex(8)

    def _point(self, seen: Observation) -> Point:
        readings = self.readings.samples()
        queues = by_label(readings, "engine_waiting_requests", "upstream")
        totals = by_label(readings, "gpu_memory_total_bytes", "gpu")
        used = by_label(readings, "gpu_memory_used_bytes", "gpu")
        caches = by_label(readings, "engine_kv_cache_usage_ratio", "upstream")
        waited = self._metrics.requests.take_longest_waits()
        return Point(
            since=self.began_at,
            at=max(seen.at, self.began_at),
            waiting={
                name: c.longest_wait_s for name, c in seen.classes.items() if c.longest_wait_s
            },
            waited={name: round(wait, 3) for name, wait in waited.items()},
            backlog=_backlog(seen),
            engine_queue=sum(queues.values()) if queues else None,
            gpus={gpu: round(n / totals[gpu], 3) for gpu, n in used.items() if totals.get(gpu)},
            kv_cache={name: round(share, 3) for name, share in caches.items()},
        )

    def _read_totals(self) -> Tally:
        """From the metrics' own counters, so that the two cannot differ."""
        teams = self._tracker.team_totals(self._clock.now())
        numbers, counts = self._metrics.series.numbers, defaultdict[str, dict[str, int]](dict)
        for (name, objective, verdict), count in numbers[m.VERDICTS].items():
            counts[name][f"{objective}.{verdict}"] = int(count)
        for (name, outcome), count in numbers[m.OUTCOMES].items():
            counts[name][f"outcome.{outcome}"] = int(count)
        for (name, kind), count in self._metrics.requests.client_errors.items():
            counts[name][f"client_error.{kind}"] = count
        return Tally(dict(counts), {name: rounded(each) for name, each in teams.items()})


def by_label(readings: Sequence[Sample], name: str, label: str) -> dict[str, float]:
    return {sample.labels[label]: sample.value for sample in readings if sample.name == name}


def _backlog(seen: Observation) -> dict[str, int]:
    queued = sum(each.queued for each in seen.classes.values())
    held = sum(each.held for each in seen.engines.values())
    streaming = sum(each.streaming for each in seen.engines.values())
    counts: dict[str, int] = {
        Phase.QUEUED.value: queued,
        Phase.AWAITING_OUTPUT.value: held - streaming,
        Phase.STREAMING.value: streaming,
        "overflow": seen.in_flight - queued - held,
    }
    return {name: count for name, count in counts.items() if count}
