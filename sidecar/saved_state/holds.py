"""Saves what holds requests back: pauses, an operator's limits, drains and stopping rules."""

import logging

import msgspec

from sidecar.clock import Clock
from sidecar.config.schema import Concurrency
from sidecar.logs import fields
from sidecar.proxy.admission import AdmissionQueue
from sidecar.saved_state.part import Sharing, Whole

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
    # Both by the name of the upstream, as on a reload.
    limits: dict[str, _Limit] = {}
    drained: list[str] = []


class HoldsPart(Whole[_Holds]):
    def __init__(self, admission: AdmissionQueue, clock: Clock) -> None:
        self._admission, self._scheduler, self._clock = admission, admission.scheduler, clock
        super().__init__("holds", _Holds, self._in_force, self._enforce, Sharing.COMMON)

    def _in_force(self) -> _Holds:
        scheduler, replicas = self._scheduler, self._scheduler.replicas.by_name.items()
        return _Holds(
            scheduler.paused,
            [name for name in scheduler.config.classes if scheduler.queues[name].paused],
            [name for name, guard in scheduler.guards.items() if guard.engaged],
            {n: _Limit(r.setting, r.configured) for n, r in replicas if r.setting != r.configured},
            [name for name, replica in replicas if replica.drained],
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
        for name, replica in scheduler.replicas.by_name.items():
            replica.drained, replica.setting = name in holds.drained, replica.configured
            if (limit := holds.limits.get(name)) and limit.configured == replica.configured:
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
        for name, limit in holds.limits.items():
            what = f"an operator has set the limit of upstream {name} to {limit.setting or 'off'}"
            held.append((what, f"limit config --upstream {name}"))
        held += [(f"upstream {name} is drained", f"undrain {name}") for name in holds.drained]
        for what, undo in held:
            log.warning(
                f"still in force from the last sidecar: {what}",
                extra=fields(undo=f"sidecar queue {undo}"),
            )
