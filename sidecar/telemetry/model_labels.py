"""Chooses the `model` label, so that junk can neither grow the series nor crowd out real names.

A name in the config always has a label. Up to `max_models` other names have one too, and only a
request that the engine served can gain one. A name that the engine lists replaces any that it does
not. Otherwise only a name that is little used, or no longer used, is replaced. The rest are
`other`.
"""

import itertools
from collections import OrderedDict, deque
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, field

from sidecar.observers import UpstreamStatus
from sidecar.record import SERVED, Record

OTHER = "other"
_MAX_CANDIDATES = 1024
# Each label costs some 700 series, so a longer list of models gets labels only as they are used.
_MAX_UNUSED_LABELS = 3
# A name used this often keeps its label for as long as it is in use.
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
        limit: int,
        upstreams: Sequence[UpstreamStatus],
        on_added: Callable[[str], None],
        on_removed: Callable[[str, int], None],
    ) -> None:
        self._configured = {OTHER, *configured} - {"*"}
        self._limit = limit
        self._upstreams = upstreams
        self._on_added = on_added
        self._on_removed = on_removed
        self.labelled: dict[str, _Use] = {}
        self._candidates: OrderedDict[str, _Use] = OrderedDict()
        # Numbers the ended requests of all names.
        self.serials = itertools.count(1)
        for name in sorted(self._configured):
            on_added(name)

    @property
    def _listed(self) -> frozenset[str]:
        first, *others = (upstream.listed_models for upstream in self._upstreams)
        return first.union(*others) if others else first

    def in_use(self) -> list[str]:
        return [*self._configured, *self.labelled]

    def add_listed(self) -> None:
        """Give free labels to an engine's few models, so that their series start at 0."""
        listed = {self._canonical(name) for name in self._listed}
        if len(listed) <= _MAX_UNUSED_LABELS:
            for name in sorted(listed):
                self._add_if_room(name)

    def expect(self, model: str | None) -> None:
        """A request has arrived. If its model is listed, its series can be at 0 before it ends."""
        if (name := self._canonical(model or OTHER)) in self._listed:
            self._add_if_room(name)

    def count(self, record: Record) -> str:
        """The label of an ended request, whose use may gain its model a label."""
        name, serial = self._name(record), next(self.serials)
        if name in self.labelled:
            self.labelled[name].add(serial)
        elif name not in self._configured:
            may_win = name in self._listed or record.outcome in SERVED
            return name if may_win and self._wins(name, serial) else OTHER
        return name

    def label(self, record: Record) -> str:
        name = self._name(record)
        return name if name in self.labelled or name in self._configured else OTHER

    def _name(self, record: Record) -> str:
        if record.model in self.labelled and record.served_model in (None, record.model):
            return record.model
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

    def _add_if_room(self, name: str) -> None:
        has_label = name in self.labelled or name in self._configured
        if not has_label and len(self.labelled) < self._limit:
            self._add(name, _Use())

    def _wins(self, name: str, serial: int) -> bool:
        use = self._candidates.pop(name, None) or _Use()
        use.add(serial)
        if len(self.labelled) >= self._limit:
            loser = self._loser(name, use)
            if loser is None:
                self._candidates[name] = use
                if len(self._candidates) > _MAX_CANDIDATES:
                    self._candidates.popitem(last=False)
                return False
            self._on_removed(loser, self.labelled.pop(loser).count)
        self._add(name, use)
        return True

    def _loser(self, name: str, use: _Use) -> str | None:
        """The labelled name with the weakest claim, of those that give way to this one."""
        listed, claims = self._listed, []
        for holder, held in self.labelled.items():
            # By a clear margin, so that two names cannot keep trading one label.
            outdone = held.count < _ESTABLISHED and use.count > 2 * held.count + 1
            replaced = len(use.latest) == _RUN and use.latest[0] > held.last
            recent = use.last - held.last < _LONG_IDLE
            if (holder in listed) == (name in listed):
                gives_way = outdone or replaced
            else:
                gives_way = name in listed or (replaced and not recent)
            if gives_way:
                claims.append((holder in listed, recent, held.count, holder))
        return min(claims)[-1] if claims else None

    def _add(self, name: str, use: _Use) -> None:
        self.labelled[name] = use
        self._on_added(name)
