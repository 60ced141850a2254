"""Delivers incidents to the webhook. A slow delivery never delays the judge."""

import asyncio
import logging
import socket
from collections.abc import Callable, Sequence

from sidecar.clock import Clock
from sidecar.config import Config
from sidecar.incidents.incident import Incident
from sidecar.incidents.observation import Observation
from sidecar.logs import fields
from sidecar.observers import Observer, Observers, Sample
from sidecar.telemetry.notify.alerts import Alert
from sidecar.telemetry.notify.formats import API_RESEND, format_of, message
from sidecar.telemetry.notify.webhook import post

log = logging.getLogger(__name__)

# After this, the end of an incident that could not be delivered is dropped.
_RESOLVED_EXPIRY = 3600.0


class Notifier(Observer):
    """Adds itself to `observers`. It idles while the config has no webhook."""

    name = "webhook"

    def __init__(
        self,
        config: Callable[[], Config],
        clock: Clock,
        observers: Observers,
    ) -> None:
        self.alerts: list[Alert] = []
        self._config = config
        self._clock = clock
        self._faults = observers.faults
        self._judged = asyncio.Event()
        self._problem: str | None = None
        self._written = self._dropped = 0
        observers.add(self)

    def samples(self) -> list[Sample]:
        if self._config().notify.webhook is None:
            return []
        labels = {"exporter": self.name}
        return [
            Sample("exporter_up", labels, float(self._problem is None)),
            Sample("exporter_written_total", labels, self._written),
            Sample("exporter_dropped_total", labels, self._dropped),
        ]

    def restore(self, alerts: list[Alert]) -> None:
        self.alerts = alerts

    def judged(self, seen: Observation, changed: Sequence[Incident]) -> None:
        if self._config().notify.webhook is None:
            return
        latest = {incident.id: incident for incident in changed}
        for alert in self.alerts:
            # An open incident is in every list. One that is not was left by an earlier sidecar.
            alert.incident = latest.pop(alert.incident.id, alert.incident.unwatched())
        self.alerts += [Alert.of(each) for each in latest.values() if not each.ended_at]
        self.alerts = [
            each
            for each in self.alerts
            if not each.incident.ended_at
            or not (each.is_delivered or seen.at > each.incident.span[1] + _RESOLVED_EXPIRY)
        ]
        self._judged.set()

    async def run(self) -> None:
        while True:
            await self._judged.wait()
            self._judged.clear()
            with self._faults.contained(self.name):
                await self._deliver()

    async def _deliver(self) -> None:
        """What is not accepted stays due."""
        config, clock = self._config(), self._clock
        settings = config.notify
        if settings.webhook is None:
            return
        kind = format_of(settings)
        instance = settings.instance or f"{socket.gethostname()}:{config.listen.port}"
        repeat = API_RESEND if kind == "alertmanager_api" else settings.repeat
        for alert in [each for each in self.alerts if each.is_due(clock.wall(), repeat)]:
            incident, wall = alert.incident, clock.wall()
            problem = await post(settings.webhook, message(kind, alert, instance, wall), clock)
            if problem is None:
                alert.delivered, alert.delivered_at = incident, wall
            else:
                alert.failed_at = wall
            self._count(problem)

    def _count(self, problem: str | None) -> None:
        if problem and problem != self._problem:
            log.warning("webhook is failing", extra=fields(reason=problem))
        elif self._problem and not problem:
            log.info("webhook has recovered")
        self._problem = problem
        self._written += problem is None
        self._dropped += problem is not None
