"""The models that Ollama has in memory, and the time that requests wait for it to load one.

Ollama stays ready meanwhile, and `/api/ps` cannot tell when a load ends: some versions list a model
as soon as it starts to load, and others do not answer until it has. So a load begins with a request
for a model that was not listed, and ends when that model answers or nobody is left waiting for it.
"""

from dataclasses import dataclass, field

from sidecar.engine_wait.traffic import EngineRequest
from sidecar.record import ollama_name

# A shorter one is not counted: a request for a model that does not exist looks the same.
_SHORTEST_LOAD = 2.0


@dataclass(slots=True)
class _Load:
    began_at: float
    is_counted: bool = False
    waiting: set[EngineRequest] = field(default_factory=set)


class OnDemandLoads:
    def __init__(self) -> None:
        self.in_memory: set[str | None] = set()
        self.under_way: dict[str | None, _Load] = {}
        self.count, self.seconds = 0, 0.0
        # Loads that overlap share their seconds.
        self._counted_until = 0.0

    def enter(self, request: EngineRequest, model: str | None) -> None:
        name = ollama_name(model)
        request.cold = name not in self.in_memory
        if name and (request.cold or name in self.under_way):
            self.under_way.setdefault(name, _Load(request.sent_at)).waiting.add(request)

    def answered(self, model: str | None, at: float) -> None:
        self.advance(at)
        self.in_memory.add(name := ollama_name(model))
        self.under_way.pop(name, None)

    def leave(self, request: EngineRequest, model: str | None, at: float) -> None:
        if load := self.under_way.get(name := ollama_name(model)):
            self.advance(at)
            load.waiting.discard(request)
            if not load.waiting:
                del self.under_way[name]

    def advance(self, now: float) -> None:
        for load in self.under_way.values():
            if now - load.began_at >= _SHORTEST_LOAD:
                self.count += not load.is_counted
                self.seconds += max(0.0, now - max(load.began_at, self._counted_until))
                load.is_counted, self._counted_until = True, max(now, self._counted_until)
