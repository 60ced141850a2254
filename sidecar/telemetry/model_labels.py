"""Chooses the `model` label, so that junk can neither grow the series nor crowd out real names.

A name in the config always has a label. The rest share `max_models` seats. Only a request that the
engine served can win one. A name that the engine lists takes the seat of any that it does not, and
otherwise only a little-used name gives way. Everything without a seat is `other`.
"""

import math
from collections import OrderedDict
from collections.abc import Callable, Iterable, Sequence

from sidecar.observers import UpstreamStatus
from sidecar.record import SERVED, Record

OTHER = "other"
_MAX_CONTENDERS = 1024
# A name used this often keeps its seat: moving its counts to `other` would show there as a burst.
_ESTABLISHED = 10


class ModelLabels:
    def __init__(
        self,
        configured: Iterable[str],
        seats: int,
        upstreams: Sequence[UpstreamStatus],
        on_seated: Callable[[str], None],
        on_unseated: Callable[[str], None],
    ) -> None:
        self._configured = {OTHER, *configured} - {"*"}
        self._seats = seats
        self._upstreams = upstreams
        self._on_seated = on_seated
        self._on_unseated = on_unseated
        self._seated: dict[str, float] = {}
        self._contenders: OrderedDict[str, float] = OrderedDict()
        for name in sorted(self._configured):
            on_seated(name)

    @property
    def _listed(self) -> frozenset[str]:
        first, *others = (upstream.listed_models for upstream in self._upstreams)
        return first.union(*others) if others else first

    def in_use(self) -> list[str]:
        return [*self._configured, *self._seated]

    def seat_listed(self) -> None:
        """Give free seats to the engine's models, so that their series start at 0."""
        listed = {self._canonical(name) for name in self._listed}
        for name in sorted(listed - self._configured - self._seated.keys()):
            if len(self._seated) < self._seats:
                self._seat(name, 0)

    def count(self, record: Record) -> str:
        """The label of an ended request, whose use may win its model a seat."""
        name = self._name(record)
        if name in self._seated:
            self._seated[name] += 1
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

    def _wins(self, name: str) -> bool:
        uses = self._contenders.pop(name, 0) + 1
        if len(self._seated) >= self._seats:
            weakest = min(
                self._seated, key=lambda seated: self._claim(seated, self._seated[seated])
            )
            # By a clear margin, so that two names cannot keep trading one seat.
            held = self._seated[weakest]
            needed = math.inf if held >= _ESTABLISHED else 2 * held + 1
            if self._claim(name, uses) <= self._claim(weakest, needed):
                self._contenders[name] = uses
                if len(self._contenders) > _MAX_CONTENDERS:
                    self._contenders.popitem(last=False)
                return False
            del self._seated[weakest]
            self._on_unseated(weakest)
        self._seat(name, uses)
        return True

    def _claim(self, name: str, uses: float) -> tuple[bool, float]:
        return name in self._listed, uses

    def _seat(self, name: str, uses: float) -> None:
        self._seated[name] = uses
        self._on_seated(name)
