"""The replicas of a run: starting, ready and draining, and the time that they are paid for."""

import itertools
from collections.abc import Callable

from msgspec.structs import replace

from sidecar.config import Config, Upstream, UpstreamUrl
from sidecar.planning.simulate.engine import SimulatedEngine
from sidecar.planning.simulate.events import ORIGIN, Events
from sidecar.planning.simulate.scenario import Scenario
from sidecar.scheduling.scheduler import Scheduler

_NOWHERE = UpstreamUrl.parse("http://replica.invalid")


class SimulatedReplicas:
    def __init__(
        self,
        scenario: Scenario,
        events: Events,
        cold_start_s: float,
        new_engine: Callable[[], SimulatedEngine],
        on_ready: Callable[[], None],
    ) -> None:
        self.engines: dict[str, SimulatedEngine] = {}
        self.ready: list[str] = []
        self.starting: list[str] = []
        self.draining: list[str] = []
        # From each moment: how many were paid for, and how many of those took requests.
        self.history: list[tuple[float, int, int]] = []
        self._events, self._cold_start_s = events, cold_start_s
        self._new_engine, self._on_ready = new_engine, on_ready
        self._down = scenario.down
        self._names = (f"replica {number}" for number in itertools.count(1))
        self._config = scenario.with_admission(hold_while_unready=True).config
        self.scheduler = Scheduler(self._config_for([]))
        self._add(list(itertools.islice(self._names, scenario.working)))

    def scale_to(self, wanted: int) -> None:
        by_name = self.scheduler.replicas.by_name
        while len(self.ready) + len(self.starting) < wanted:
            if self.draining:  # It is still warm.
                self.ready.append(name := self.draining.pop())
                by_name[name].ready = True
            else:
                self.starting.append(name := next(self._names))
                self._events.at(self._events.now + self._cold_start_s, self._started, name)
        while len(self.ready) + len(self.starting) > max(wanted, 0):
            if self.starting:
                self.starting.pop()
            else:
                self.draining.append(name := self.ready.pop())
                by_name[name].ready = False
        self.retire_drained()
        self._on_ready()

    def retire_drained(self) -> None:
        by_name = self.scheduler.replicas.by_name
        for name in [name for name in self.draining if not by_name[name].running]:
            self.draining.remove(name)
            del self.engines[name]
            self._configure()
        self._note()

    def _started(self, name: str) -> None:
        if name in self.starting:
            self.starting.remove(name)
            self._add([name])
            self._on_ready()

    def _add(self, names: list[str]) -> None:
        self.ready += names
        self.engines |= {name: self._new_engine() for name in names}
        self._configure()
        self._note()

    def _configure(self) -> None:
        self.scheduler.replicas.configure(self._config_for(list(self.engines)))

    def _config_for(self, names: list[str]) -> Config:
        return replace(
            self._config, upstreams=[Upstream(url=_NOWHERE, given_name=n) for n in names]
        )

    def _note(self) -> None:
        counts = len(self.engines) + len(self.starting) + self._down, len(self.ready)
        if not self.history or self.history[-1][1:] != counts:
            self.history.append((self._events.now - ORIGIN, *counts))
