"""Turns conditions into alerts, and tracks which are yet to be delivered to the webhook."""

import math
from collections.abc import Mapping
from dataclasses import dataclass

from sidecar.telemetry.notify.conditions import HOLD, Subject

# After this, a resolved alert that could not be delivered is dropped.
_RESOLVED_EXPIRY = 3600.0


@dataclass(slots=True)
class Alert:
    subject: Subject
    summary: str
    started_wall: float
    resolved_wall: float | None = None
    resolved_at: float = math.inf
    # When the webhook last accepted it in its present state.
    delivered_at: float | None = None


class Alerts:
    """Keeps at most one alert for each subject, so a dead webhook builds no queue."""

    def __init__(self) -> None:
        self._true_since: dict[Subject, float] = {}
        self._alerts: dict[Subject, Alert] = {}

    def update(self, conditions: Mapping[Subject, str], now: float, wall: float) -> None:
        self._true_since = {subject: self._true_since.get(subject, now) for subject in conditions}
        for subject, alert in list(self._alerts.items()):
            if alert.resolved_wall is None:
                if subject not in conditions:
                    # A new object, because the old one may be on its way to the webhook.
                    resolved = Alert(subject, alert.summary, alert.started_wall, wall, now)
                    self._alerts[subject] = resolved
            elif alert.delivered_at is not None or now > alert.resolved_at + _RESOLVED_EXPIRY:
                del self._alerts[subject]
        for subject, summary in conditions.items():
            known = self._alerts.get(subject)
            if known and known.resolved_wall is None:
                known.summary = summary
            elif now - self._true_since[subject] >= HOLD[subject.alertname]:
                self._alerts[subject] = Alert(subject, summary, wall)

    def due(self, now: float, repeat: float | None) -> list[Alert]:
        return [
            alert
            for alert in self._alerts.values()
            if alert.delivered_at is None
            or (alert.resolved_wall is None and now - alert.delivered_at >= (repeat or math.inf))
        ]
