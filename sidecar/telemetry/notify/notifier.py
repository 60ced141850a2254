"""Checks the conditions and delivers the alerts. A slow delivery never delays a check."""

import asyncio
import logging
import socket
from collections.abc import Callable
from functools import partial

from sidecar.clock import Clock, Timer
from sidecar.config import Config
from sidecar.logs import fields
from sidecar.observers import Observer, Observers, Sample
from sidecar.steps import PAUSE, Steps
from sidecar.telemetry.notify.alerts import Alerts
from sidecar.telemetry.notify.conditions import conditions
from sidecar.telemetry.notify.formats import API_RESEND, format_of, message
from sidecar.telemetry.notify.history import SeriesHistory
from sidecar.telemetry.notify.webhook import post
from sidecar.telemetry.series import Series

log = logging.getLogger(__name__)

# As often as the shipped rules are evaluated. Each check costs less than a scrape.
INTERVAL = 15.0


class Notifier(Observer):
    """Adds itself to `observers`. It idles while the config has no webhook."""

    name = "webhook"

    def __init__(
        self,
        config: Callable[[], Config],
        clock: Clock,
        snapshot: Callable[[], Steps[Series]],
        observers: Observers,
    ) -> None:
        self._config = config
        self._clock = clock
        self._snapshot = snapshot
        self._faults = observers.faults
        self._history = SeriesHistory()
        self._alerts = Alerts()
        self._timer: Timer | None = None
        self._checked = asyncio.Event()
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

    async def run(self) -> None:
        self._check()
        try:
            while True:
                await self._checked.wait()
                self._checked.clear()
                with self._faults.contained(self.name):
                    await self._deliver()
        finally:
            if self._timer:
                self._timer.cancel()

    def _check(self) -> None:
        self._timer = self._clock.call_later(INTERVAL, self._check)
        if self._config().notify.webhook is None:
            self._history, self._alerts = SeriesHistory(), Alerts()
            return
        self._step(self._snapshot(), self._clock.now())

    def _step(self, snapshot: Steps[Series], now: float) -> None:
        with self._faults.contained(self.name):
            try:
                next(snapshot)
            except StopIteration as done:
                self._history.add(now, done.value)
                self._alerts.update(conditions(self._history), now, self._clock.wall())
                self._checked.set()
            else:
                self._clock.call_later(PAUSE, partial(self._step, snapshot, now))

    async def _deliver(self) -> None:
        """What is not accepted stays due, and is tried again after the next check."""
        config, clock = self._config(), self._clock
        settings = config.notify
        if settings.webhook is None:
            return
        kind = format_of(settings)
        instance = settings.instance or f"{socket.gethostname()}:{config.listen.port}"
        now = clock.now()
        repeat = API_RESEND if kind == "alertmanager_api" else settings.repeat
        for alert in self._alerts.due(now, repeat):
            body = message(kind, alert, instance, clock.wall())
            problem = await post(settings.webhook, body, clock)
            if problem is None:
                alert.delivered_at = now
            self._count(problem)

    def _count(self, problem: str | None) -> None:
        if problem and problem != self._problem:
            log.warning("webhook is failing", extra=fields(reason=problem))
        elif self._problem and not problem:
            log.info("webhook has recovered")
        self._problem = problem
        self._written += problem is None
        self._dropped += problem is not None
