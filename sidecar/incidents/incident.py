"""An incident, and the state of the service. `docs/reference/incidents.md` defines each field."""

import math
from enum import StrEnum
from typing import Literal

import msgspec

from sidecar.record import epoch_seconds


class IncidentCause(StrEnum):
    ENGINE_DOWN = "engine_down"
    ENGINE_STALLED = "engine_stalled"
    ENGINE_ERRORS = "engine_errors"
    ENGINE_SLOWER = "engine_slower"
    MODEL_LOADING = "model_loading"
    TEAM_FLOOD = "team_flood"
    DEMAND = "demand"
    LONGER_REQUESTS = "longer_requests"
    RETRY_STORM = "retry_storm"
    HELD_BY_OPERATOR = "held_by_operator"
    SIDECAR_OVERLOADED = "sidecar_overloaded"
    UNKNOWN = "unknown"


class Diagnosis(msgspec.Struct, frozen=True):
    cause: IncidentCause
    # One sentence, and one or two. Commands and config are between backticks.
    evidence: str
    action: str
    figures: dict[str, float] = {}
    team: str | None = None
    upstream: str | None = None


class EarlierTrouble(msgspec.Struct, frozen=True):
    """A cause that was right until another trouble came on top of it."""

    until: str
    cause: IncidentCause
    team: str | None
    summary: str
    action: str


class Incident(msgspec.Struct, kw_only=True, frozen=True):
    id: str
    # When people began to suffer, when the judge opened it, and when they stopped.
    started_at: str
    opened_at: str
    ended_at: str | None = None
    updated_at: str
    # False if it ended because no sidecar was watching any more.
    recovered: bool | None = None
    cause: IncidentCause
    team: str | None = None
    upstream: str | None = None
    summary: str
    action: str
    late: int = 0
    failed: int = 0
    # How many requests of each suffered.
    classes: dict[str, int] = {}
    teams: dict[str, int] = {}
    figures: dict[str, float] = {}
    earlier_causes: list[IncidentCause] = []
    earlier_troubles: list[EarlierTrouble] = []

    @property
    def span(self) -> tuple[float, float]:
        """In seconds since the epoch. An open one reaches to infinity."""
        end = epoch_seconds(self.ended_at) if self.ended_at else math.inf
        return epoch_seconds(self.started_at), end

    def trouble_at(self, moment: float) -> "EarlierTrouble | Incident":
        earlier = (each for each in self.earlier_troubles if moment <= epoch_seconds(each.until))
        return next(earlier, self)

    def says_the_same_as(self, earlier: "Incident | None") -> bool:
        """Whether those who were told of that one need not be told again."""
        return earlier is not None and all(
            getattr(self, name) == getattr(earlier, name)
            for name in ("id", "cause", "team", "ended_at")
        )

    def unwatched(self) -> "Incident":
        """As it stands once no sidecar is watching."""
        if self.ended_at:
            return self
        return msgspec.structs.replace(self, ended_at=self.updated_at, recovered=False)


class ServiceState(msgspec.Struct, frozen=True):
    """Only `ok` is green. `degraded` is suffering that is not, or not yet, an incident."""

    name: Literal["incident", "degraded", "unknown", "ok", "idle"]
    reason: str
