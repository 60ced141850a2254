"""Saves what holds requests back: pauses, an operator's limits, drains and stopping rules."""

import logging

import msgspec

from sidecar.clock import Clock
from sidecar.config.schema import Concurrency
from sidecar.logs import fields
from sidecar.proxy.admission import AdmissionQueue
from sidecar.saved_state.part import Sharing, Whole
from sidecar.scheduling.replicas import Replica

log = logging.getLogger(__name__)


class _Limit(msgspec.Struct):
    setting: Concurrency
    # The config's own limit when the operator set this one.
    configured: Concurrency


class _Holds(msgspec.Struct):
    paused: bool = False
    paused_classes: list[str] = []
    # The classes whose stopping rules are engaged.
    protected_classes: list[str] = []
    # Both by URL.
    limits: dict[str, _Limit] = {}
    drained: list[str] = []


class HoldsPart(Whole[_Holds]):
    def __init__(self, admission: AdmissionQueue, clock: Clock) -> None:
        self._admission, self._scheduler, self._clock = admission, admission.scheduler, clock
        super().__init__("holds", _Holds, self._in_force, self._enforce, Sharing.COMMON)

    def _replicas(self) -> list[tuple[str, Replica]]:
        by_name = self._scheduler.replicas.by_name
        return [(str(each.url), by_name[each.name]) for each in self._scheduler.config.upstreams]

    def _in_force(self) -> _Holds:
        scheduler, replicas = self._scheduler, self._replicas()
        return _Holds(
            scheduler.paused,
            [name for name in scheduler.config.classes if scheduler.queues[name].paused],
            [name for name, guard in scheduler.guards.items() if guard.engaged],
            {u: _Limit(r.setting, r.configured) for u, r in replicas if r.setting != r.configured},
            [url for url, replica in replicas if replica.drained],
        )

    def _enforce(self, holds: _Holds) -> None:
        scheduler = self._scheduler
        scheduler.count_running()
        scheduler.paused = holds.paused
        for name, queue in scheduler.queues.items():
            queue.paused = name in holds.paused_classes
        for name, guard in scheduler.guards.items():
            # Time with no sidecar shows no recovery, so `resume_after` begins again.
            if name in holds.protected_classes:
                guard.engage(self._clock.now())
        for url, replica in self._replicas():
            replica.drained, replica.setting = url in holds.drained, replica.configured
            if (limit := holds.limits.get(url)) and limit.configured == replica.configured:
                replica.setting = limit.setting
        self._warn()
        self._admission.decide()

    def _warn(self) -> None:
        holds = self._in_force()
        held = [("every class is paused", "resume")] if holds.paused else []
        held += [(f"class {name} is paused", f"resume {name}") for name in holds.paused_classes]
        held += [
            (f"the stopping rule of class {name} is engaged", "resume")
            for name in holds.protected_classes
        ]
        for url, replica in self._replicas():
            name = replica.name
            if url in holds.limits:
                limit = f"upstream {name} has an operator's limit of {replica.setting or 'none'}"
                held.append((limit, f"limit config --upstream {name}"))
            if replica.drained:
                held.append((f"upstream {name} is drained", f"undrain {name}"))
        for what, undo in held:
            log.warning(
                f"still in force from the last sidecar: {what}",
                extra=fields(undo=f"sidecar queue {undo}"),
            )
