"""The time that requests spend waiting for Ollama to load a model, counted while they wait.

Ollama stays ready meanwhile, and `/api/ps` cannot tell when a load ends: some versions list a model
as soon as it starts to load, and others do not answer until it has. So a load begins with a request
for a model that was not listed, and ends when that model answers or nobody is left waiting for it.
"""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field

from sidecar.clock import Clock
from sidecar.config import Config
from sidecar.ledger.timeline import Timeline
from sidecar.ledger.tracker import Tracker
from sidecar.observers import Detail, Observer, Observers, Reading, Sample, UpstreamStatus
from sidecar.record import Outcome, Record

# A shorter one is not counted: a request for a model that does not exist looks the same.
SHORTEST_LOAD = 2.0


@dataclass(slots=True)
class _Load:
    began: float
    counted: bool = False


@dataclass(slots=True)
class _Engine:
    looked_at: float
    in_memory: set[str] = field(default_factory=set)
    loading: dict[str, _Load] = field(default_factory=dict)
    loads: int = 0
    seconds: float = 0.0
    # Loads that overlap share their seconds.
    counted_until: float = 0.0

    def look(self, requests: Iterable[Timeline], now: float) -> None:
        sent_at: dict[str, float] = {}
        answered_at: dict[str, float] = {}
        for request in requests:
            if request.dispatched_at is not None and (model := _plain(request.reply.ask.model)):
                sent_at[model] = min(request.dispatched_at, sent_at.get(model, now))
                if (first_at := request.reply.pace.first_at) is not None:
                    answered_at[model] = min(first_at, answered_at.get(model, now))
        for model in sent_at.keys() - self.in_memory - self.loading.keys():
            self.loading[model] = _Load(max(sent_at[model], self.looked_at))
        for model, load in sorted(self.loading.items(), key=lambda item: item[1].began):
            self.count(load, answered_at.get(model, now) if model in sent_at else self.looked_at)
            if model in answered_at or model not in sent_at:
                del self.loading[model]
        self.in_memory |= answered_at.keys()
        self.looked_at = now

    def count(self, load: _Load, until: float) -> None:
        if until - load.began >= SHORTEST_LOAD:
            self.loads += not load.counted
            load.counted = True
            self.seconds += max(0.0, until - max(load.began, self.counted_until))
            self.counted_until = max(until, self.counted_until)


class OnDemandLoads(Observer):
    name = "metrics"

    def __init__(
        self,
        config: Config,
        clock: Clock,
        tracker: Tracker,
        upstreams: Sequence[UpstreamStatus],
        observers: Observers,
    ) -> None:
        self._observers = observers
        self._clock = clock
        self._tracker = tracker
        # With a page of metrics to read instead, the probe does not list the models.
        watched = () if config.probes.engine_metrics_url else upstreams
        self._upstreams = {upstream.name: upstream for upstream in watched}
        self._engines: dict[str, _Engine] = {}

    def probed(self, reading: Reading) -> None:
        upstream = self._upstreams.get(reading.upstream or "")
        if upstream is None or upstream.engine != "ollama":
            return
        if upstream.name in self._engines:
            # By the old list, since the new one may hold a model that has only begun to load.
            self._look(upstream.name)
        if reading.ok:
            if not self._engines:
                self._observers.listen(self, "request_ended", self._note_end)
            engine = self._engines.setdefault(upstream.name, _Engine(self._clock.now()))
            engine.in_memory = {_plain(sample.labels.get("model")) for sample in reading.samples}

    def _note_end(self, record: Record, detail: Detail) -> None:
        engine = self._engines.get(record.upstream or "")
        if engine and record.outcome is Outcome.COMPLETED and (model := _plain(record.model)):
            engine.in_memory.add(model)
            if load := engine.loading.pop(model, None):
                # A stream's load ended with its first output, which may be all that it sent.
                since_output = (record.ended_s or 0) - (record.first_token_s or record.ended_s or 0)
                engine.count(load, self._clock.now() - since_output)

    def samples(self) -> list[Sample]:
        samples = []
        for name, engine in self._engines.items():
            self._look(name)
            samples += [
                Sample("on_demand_loads_total", {"upstream": name}, engine.loads),
                Sample("on_demand_load_seconds_total", {"upstream": name}, engine.seconds),
            ]
        return samples

    def _look(self, name: str) -> None:
        there = (each for each in self._tracker.in_flight.values() if each.upstream == name)
        self._engines[name].look(there, self._clock.now())


def _plain(model: str | None) -> str:
    """A caller may spell a model in any case, and leave out its default tag."""
    return (model or "").lower().removesuffix(":latest")
