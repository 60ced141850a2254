"""Runs the monitor and the judge on the clock, and tells the rest of what they find."""

import logging
from collections import OrderedDict
from collections.abc import Callable, Sequence
from functools import partial

from sidecar.clock import Clock, Timer
from sidecar.incidents.incident import Incident, IncidentCause, ServiceState
from sidecar.incidents.judge import IncidentJudge
from sidecar.incidents.monitor import Monitor
from sidecar.incidents.observation import STEP_SECONDS, Observation
from sidecar.logs import fields
from sidecar.observers import Observer, Observers, Sample
from sidecar.steps import PAUSE, Steps, at_once

log = logging.getLogger(__name__)

_KEPT = 100
# With the incidents that the observation opened, brought up to date or closed.
Listener = Callable[[Observation, Sequence[Incident]], None]


class IncidentWatch(Observer):
    """Adds itself, and the monitor, to `observers`."""

    name = "incidents"

    def __init__(self, monitor: Monitor, clock: Clock, observers: Observers) -> None:
        self.monitor, self.judge = monitor, IncidentJudge()
        self.listeners: list[Listener] = []
        # By id, oldest first.
        self.latest: OrderedDict[str, Incident] = OrderedDict()
        self._clock, self._faults = clock, observers.faults
        self._timer: Timer | None = None
        # The open one as it was when its cause was found, since a label must not keep changing.
        self._announced: Incident | None = None
        observers.add(self)
        observers.add(monitor)

    def start(self, judge: IncidentJudge | None = None) -> None:
        """With a judge that has read the last sidecar's observations."""
        self.judge = judge or self.judge
        if self.judge.state.name == "ok":
            self.judge.state = ServiceState("unknown", "The sidecar has only just started.")
        self._announced = self.judge.open
        self._timer = self._clock.call_later(STEP_SECONDS, self._begin)

    def stop(self) -> None:
        """Takes a last observation, so that nothing that was counted is lost."""
        if self._timer:
            self._timer.cancel()
            self._timer = None
            with self._faults.contained(self.name):
                self._judge(at_once(self.monitor.observe(self._clock.now, self._clock.wall())))

    def samples(self) -> list[Sample]:
        if not self._timer:
            # A 0 before the journal has been read would resolve a page that is still open.
            return []
        incident, load = self._announced, self.judge.excuses_a_load
        samples = [
            Sample("incident_open", {"cause": cause}, bool(incident and incident.cause is cause))
            for cause in IncidentCause
        ]
        if incident:
            names = ("id", "cause", "team", "summary", "action")
            samples.append(
                Sample("incident_info", {n: getattr(incident, n) or "" for n in names}, 1)
            )
        return [*samples, Sample("ordinary_load", {}, load)]

    def _begin(self) -> None:
        self._step(self.monitor.observe(self._clock.now, self._clock.wall()))

    def _step(self, steps: Steps[Observation]) -> None:
        delay, then = STEP_SECONDS, self._begin
        with self._faults.contained(self.name):
            try:
                next(steps)
                delay, then = PAUSE, partial(self._step, steps)
            except StopIteration as done:
                self._judge(done.value)
        self._timer = self._clock.call_later(delay, then)

    def _judge(self, seen: Observation) -> None:
        changed = self.judge.observe(seen)
        for incident in changed:
            self.latest[incident.id] = incident
            self._announce(incident)
        while len(self.latest) > _KEPT:
            self.latest.popitem(last=False)
        for listener in self.listeners:
            with self._faults.contained(self.name):
                listener(seen, changed)

    def _announce(self, incident: Incident) -> None:
        facts = fields(incident=incident.id, cause=incident.cause, summary=incident.summary)
        if incident.ended_at:
            self._announced = None
            log.info("incident is over", extra=facts)
        elif not incident.says_the_same_as(self._announced):
            self._announced = incident
            log.warning("incident", extra=facts)
