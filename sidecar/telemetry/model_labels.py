"""Chooses the `model` label, so that junk can neither grow the series nor crowd out real names.

A name in the config always has a label. The rest share `max_models` seats. Only a request that the
engine served can win one, a name that the engine lists cannot lose one to a name that it does not,
and otherwise the more used name wins. Everything without a seat is `other`.
"""

from collections import OrderedDict
from collections.abc import Callable, Iterable

from sidecar.observers import UpstreamStatus
from sidecar.record import Outcome, Record

OTHER = "other"
_MAX_CONTENDERS = 1024
# Use counts halve this often, so that a retired model gives way in the end.
_HALF_LIFE_REQUESTS = 10_000
_SERVED = (Outcome.COMPLETED, Outcome.UNUSABLE, Outcome.CANCELLED)


class ModelLabels:
    def __init__(
        self,
        configured: Iterable[str],
        seats: int,
        upstream: UpstreamStatus,
        on_seated: Callable[[str], None],
        on_unseated: Callable[[str], None],
    ) -> None:
        self._configured = {OTHER, *configured} - {"*"}
        self._seats = seats
        self._upstream = upstream
        self._on_seated = on_seated
        self._on_unseated = on_unseated
        self._seated: dict[str, float] = {}
        self._contenders: OrderedDict[str, float] = OrderedDict()
        self._requests = 0
        for name in sorted(self._configured):
            on_seated(name)

    def seat_listed(self) -> None:
        """Give free seats to the engine's models, so that their series start at 0."""
        for name in sorted(self._upstream.listed_models - self._configured - self._seated.keys()):
            if len(self._seated) < self._seats:
                self._seat(name, 0)

    def label(self, record: Record) -> str:
        listed, name = self._upstream.listed_models, record.model or OTHER
        # llama.cpp answers to any name, and says in its reply which model really did.
        if name not in listed and name not in self._configured and record.served_model in listed:
            name = record.served_model
        if name in self._configured:
            return name
        self._age()
        if name in self._seated:
            self._seated[name] += 1
            return name
        return name if (name in listed or record.outcome in _SERVED) and self._wins(name) else OTHER

    def _wins(self, name: str) -> bool:
        uses = self._contenders.pop(name, 0) + 1
        if len(self._seated) >= self._seats:
            weakest = min(
                self._seated, key=lambda seated: self._claim(seated, self._seated[seated])
            )
            # By a clear margin, so that two names cannot keep trading one seat.
            if self._claim(name, uses) <= self._claim(weakest, 2 * self._seated[weakest] + 1):
                self._contenders[name] = uses
                if len(self._contenders) > _MAX_CONTENDERS:
                    self._contenders.popitem(last=False)
                return False
            del self._seated[weakest]
            self._on_unseated(weakest)
        self._seat(name, uses)
        return True

    def _claim(self, name: str, uses: float) -> tuple[bool, float]:
        return name in self._upstream.listed_models, uses

    def _seat(self, name: str, uses: float) -> None:
        self._seated[name] = uses
        self._on_seated(name)

    def _age(self) -> None:
        self._requests += 1
        if self._requests % _HALF_LIFE_REQUESTS == 0:
            self._seated = {name: uses / 2 for name, uses in self._seated.items()}
            self._contenders.clear()
