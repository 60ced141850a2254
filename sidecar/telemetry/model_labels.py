"""Chooses the `model` label, so that junk can neither grow the series nor crowd out real names.

A name in the config always has a label. The rest share `max_models` seats. Only a request that the
engine served can win one. A name that the engine lists takes the seat of any that it does not, and
otherwise only a name that is little used, or no longer used, gives way. Everything without a seat
is `other`.
"""

from collections import OrderedDict, deque
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, field

from sidecar.observers import UpstreamStatus
from sidecar.record import SERVED, Record

OTHER = "other"
_MAX_CONTENDERS = 1024
# Each seat costs some 700 series, so a longer list of models gets seats only as they are used.
_MAX_SEATED_UNUSED = 3
# A name used this often keeps its seat for as long as it is in use.
_ESTABLISHED = 10
# It is no longer in use once another name was served this often since its last request.
_RUN = 32
# A listed name must also have had none of this many requests, to give way to an unlisted one.
_LONG_IDLE = 1000


@dataclass(slots=True)
class _Use:
    count: int = 0
    # The numbers of its latest requests, among those of all names.
    latest: deque[int] = field(default_factory=lambda: deque(maxlen=_RUN))

    @property
    def last(self) -> int:
        return self.latest[-1] if self.latest else 0

    def add(self, request: int) -> None:
        self.count += 1
        self.latest.append(request)


class ModelLabels:
    def __init__(
        self,
        configured: Iterable[str],
        seats: int,
        upstreams: Sequence[UpstreamStatus],
        on_seated: Callable[[str], None],
        on_unseated: Callable[[str, int], None],
    ) -> None:
        self._configured = {OTHER, *configured} - {"*"}
        self._seats = seats
        self._upstreams = upstreams
        self._on_seated = on_seated
        self._on_unseated = on_unseated
        self._seated: dict[str, _Use] = {}
        self._contenders: OrderedDict[str, _Use] = OrderedDict()
        self._requests = 0
        for name in sorted(self._configured):
            on_seated(name)

    @property
    def _listed(self) -> frozenset[str]:
        first, *others = (upstream.listed_models for upstream in self._upstreams)
        return first.union(*others) if others else first

    def in_use(self) -> list[str]:
        return [*self._configured, *self._seated]

    def seat_listed(self) -> None:
        """Give free seats to an engine's few models, so that their series start at 0."""
        listed = {self._canonical(name) for name in self._listed}
        if len(listed) <= _MAX_SEATED_UNUSED:
            for name in sorted(listed):
                self._offer_free_seat(name)

    def expect(self, record: Record) -> None:
        """A request has arrived. If its model is listed, its series can be at 0 before it ends."""
        if record.model not in self._seated and (name := self._name(record)) in self._listed:
            self._offer_free_seat(name)

    def count(self, record: Record) -> str:
        """The label of an ended request, whose use may win its model a seat."""
        name = self._name(record)
        self._requests += 1
        if name in self._seated:
            self._seated[name].add(self._requests)
        elif name not in self._configured:
            may_win = name in self._listed or record.outcome in SERVED
            return name if may_win and self._wins(name) else OTHER
        return name

    def label(self, record: Record) -> str:
        name = self._name(record)
        return name if name in self._seated or name in self._configured else OTHER

    def _name(self, record: Record) -> str:
        listed, name = self._listed, self._canonical(record.model or OTHER)
        # llama.cpp answers to any name, and says in its reply which model really did.
        if name not in listed and name not in self._configured and record.served_model in listed:
            return self._canonical(record.served_model)
        return name

    def _canonical(self, name: str) -> str:
        for upstream in self._upstreams:
            if upstream.engine == "ollama" and name not in self._configured:
                return name.lower().removesuffix(":latest")
        return name

    def _offer_free_seat(self, name: str) -> None:
        has_label = name in self._seated or name in self._configured
        if not has_label and len(self._seated) < self._seats:
            self._seat(name, _Use())

    def _wins(self, name: str) -> bool:
        use = self._contenders.pop(name, None) or _Use()
        use.add(self._requests)
        if len(self._seated) >= self._seats:
            loser = self._loser(name, use)
            if loser is None:
                self._contenders[name] = use
                if len(self._contenders) > _MAX_CONTENDERS:
                    self._contenders.popitem(last=False)
                return False
            self._on_unseated(loser, self._seated.pop(loser).count)
        self._seat(name, use)
        return True

    def _loser(self, name: str, use: _Use) -> str | None:
        """The seated name with the weakest claim, of those that give way to this one."""
        listed, claims = self._listed, []
        for holder, held in self._seated.items():
            # By a clear margin, so that two names cannot keep trading one seat.
            outdone = held.count < _ESTABLISHED and use.count > 2 * held.count + 1
            replaced = len(use.latest) == _RUN and use.latest[0] > held.last
            recent = self._requests - held.last < _LONG_IDLE
            if (holder in listed) == (name in listed):
                gives_way = outdone or replaced
            else:
                gives_way = name in listed or (replaced and not recent)
            if gives_way:
                claims.append((holder in listed, recent, held.count, holder))
        return min(claims)[-1] if claims else None

    def _seat(self, name: str, use: _Use) -> None:
        self._seated[name] = use
        self._on_seated(name)
