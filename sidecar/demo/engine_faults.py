"""Decides which requests get each fault, the same way on every run with the same seed."""

import random
from collections.abc import Mapping
from typing import Literal, NamedTuple

import msgspec

from sidecar.demo.engine_settings import EngineFaults, changed

Failure = Literal["error_status", "error_event", "cut"]


class FaultDraw(NamedTuple):
    """One request's random draws, kept so that a changed rate applies to it mid-stream."""

    failure: Failure | None
    freeze_draw: float
    slowdown_draw: float

    def frozen(self, faults: EngineFaults) -> bool:
        return self.freeze_draw < faults.freeze_rate

    def slowdown(self, faults: EngineFaults) -> float:
        return faults.slowdown_factor if self.slowdown_draw < faults.slowdown_rate else 1.0


class FaultInjector:
    def __init__(self, faults: EngineFaults) -> None:
        self.faults = changed(faults, {})
        self._random = random.Random(faults.seed)

    def change(self, changes: Mapping[str, object]) -> None:
        self.faults = changed(self.faults, changes)
        if "seed" in changes:
            self._random.seed(self.faults.seed)

    def draw(self) -> FaultDraw:
        faults = self.faults
        # Always five draws, so that switching one fault on does not change who gets another.
        status, event, cut, freeze, slowdown = (self._random.random() for _ in range(5))
        failure: Failure | None = None
        if faults.error_next:
            self.faults = msgspec.structs.replace(faults, error_next=faults.error_next - 1)
            failure = "error_status"
        elif status < faults.error_rate:
            failure = "error_status"
        elif event < faults.error_event_rate:
            failure = "error_event"
        elif cut < faults.cut_rate:
            failure = "cut"
        return FaultDraw(failure, freeze, slowdown)
