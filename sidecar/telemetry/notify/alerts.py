"""An incident as an alert, and whether the webhook has yet to hear of it."""

import math

import msgspec

from sidecar.incidents.incident import Incident, IncidentCause

_NAMES = {
    IncidentCause.ENGINE_DOWN: "LLMUpstreamDown",
    IncidentCause.MODEL_LOADING: "LLMUpstreamDown",
    IncidentCause.ENGINE_STALLED: "LLMEngineStalled",
}
_RETRY_AFTER = 15.0


class Alert(msgspec.Struct):
    """Its times are seconds since the epoch, because it outlasts a restart."""

    # Fixed when it opens, since other labels would make it another alert, and another page.
    labels: dict[str, str]
    incident: Incident
    # What the webhook last accepted, and when.
    delivered: Incident | None = None
    delivered_at: float = 0.0
    failed_at: float = 0.0

    @classmethod
    def of(cls, incident: Incident) -> "Alert":
        labels = {"alertname": "LLMIncident"}
        if incident.cause in _NAMES:
            labels = {"alertname": _NAMES[incident.cause], "upstream": incident.upstream or ""}
        elif incident.late > incident.failed:
            labels = {"alertname": "LLMWaitTargetBreached", "class": next(iter(incident.classes))}
        return cls(labels | {"incident": incident.id}, incident)

    @property
    def is_delivered(self) -> bool:
        return self.incident.says_the_same_as(self.delivered)

    def is_due(self, wall: float, repeat: float | None) -> bool:
        if 0 <= wall - self.failed_at < _RETRY_AFTER:
            return False
        is_stale = not 0 <= wall - self.delivered_at < (repeat or math.inf)
        return not self.is_delivered or (is_stale and not self.incident.ended_at)
