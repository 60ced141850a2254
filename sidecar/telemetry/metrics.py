"""Gathers every series for a scrape. Gauges are read from the requests in flight at that moment."""

from collections import Counter
from collections.abc import Sequence
from operator import itemgetter

from sidecar import __version__
from sidecar.clock import Clock
from sidecar.config import Config
from sidecar.ledger.cohorts import Cohort, cohorts_of
from sidecar.ledger.timeline import Timeline
from sidecar.ledger.tracker import Tracker
from sidecar.observers import Observer, Observers, UpstreamStatus, Workaround
from sidecar.record import Event, EventKind, Phase
from sidecar.scheduling.scheduler import Scheduler
from sidecar.steps import Steps
from sidecar.telemetry import catalogue as m
from sidecar.telemetry.amplification import Amplification
from sidecar.telemetry.buckets import COLD_START_EDGES
from sidecar.telemetry.prices import Spending, hourly
from sidecar.telemetry.queue_metrics import QueueMetrics
from sidecar.telemetry.readings import Readings
from sidecar.telemetry.request_metrics import RequestMetrics, observe
from sidecar.telemetry.saturation import Saturation
from sidecar.telemetry.series import Series
from sidecar.telemetry.team_metrics import add_teams
from sidecar.telemetry.verdict_metrics import VerdictMetrics

_METHODS = ("GET", "HEAD", "POST", "PUT", "PATCH", "DELETE", "OPTIONS")
_CODES = ("1xx", "2xx", "3xx", "4xx", "5xx")
_REQUESTS_PER_STEP = 500
_BY_NAME = {metric.name.removeprefix(m.PREFIX): metric for metric in m.CATALOGUE}


class Metrics(Observer):
    """Adds itself, and the observers that feed it, to `observers`."""

    name = "metrics"

    def __init__(
        self,
        config: Config,
        clock: Clock,
        tracker: Tracker,
        upstreams: Sequence[UpstreamStatus],
        observers: Observers,
        scheduler: Scheduler,
    ) -> None:
        self._config = config
        self._clock = clock
        self._tracker = tracker
        self._upstreams = upstreams
        self._observers = observers
        self._replicas = scheduler.replicas
        self.series = series = Series()
        self.requests = requests = RequestMetrics(config, series, upstreams)
        self.models = requests.models
        parts = VerdictMetrics(config, series), Readings(clock, self._is_in_service)
        for observer in (self, requests, QueueMetrics(scheduler, series, clock), *parts):
            observers.add(observer)
        self.amplification = Amplification(series, clock.now())
        self._saturation = Saturation(clock, scheduler)
        observers.add(self._saturation)
        self._spending = Spending(clock.now())
        self.reconfigured(config)

    def reconfigured(self, config: Config) -> None:
        self._config = config
        self._start_at_zero()
        # Until a scrape has the GPUs' power.
        price = hourly(config.prices).total / 3600 if config.prices else 0.0
        self._tracker.caused_waits.price_per_second = price

    def upstream_gone(self, name: str) -> None:
        self.series.remove("upstream", name, (x for x in m.CATALOGUE if "upstream" in x.labels))

    def passthrough_ended(self, method: str, status: int | None) -> None:
        code = f"{status // 100}xx" if status else "none"
        labels = method if method in _METHODS else "other", code if code in _CODES else "none"
        self.series.add(m.HTTP_REQUESTS, labels)

    def worked_around(self, kind: Workaround, count: int = 1) -> None:
        self.series.add(m.WORKAROUNDS, (kind,), count)

    def event(self, event: Event) -> None:
        if event.upstream is None:
            return
        series, labels = self.series, (event.upstream,)
        if event.kind is EventKind.ENGINE_RESTARTED:
            series.add(m.ENGINE_RESTARTS, labels)
        if event.kind in (
            EventKind.MODEL_LOADING,
            EventKind.UPSTREAM_READY,
            EventKind.UPSTREAM_DOWN,
        ):
            series.set(m.UPSTREAM_LOADING, labels, event.kind is EventKind.MODEL_LOADING)
        if event.cold_start_s is not None:
            observe(series.histogram(m.COLD_START, labels, COLD_START_EDGES), event.cold_start_s)

    def snapshot_in_steps(self) -> Steps[Series]:
        """Counts are of one instant, so that arrivals equal ended plus in flight.

        Finding who is late takes much longer, so behind a long queue it goes on after that.
        """
        now = self._clock.now()
        teams = self._tracker.team_totals(now)
        self.models.add_listed()
        series = self.series.copy()
        in_flight = list(self._tracker.in_flight.values())
        cohorts = cohorts_of(in_flight)
        add_teams(series, teams, self._config.currency)
        self._add_in_flight(series, cohorts)
        for upstream in self._upstreams:
            self._add_upstream(series, upstream)
        for name, labels, value in self._observers.samples():
            metric = _BY_NAME[name]
            series.set(metric, tuple(labels[label] for label in metric.labels), value)
        with self._observers.faults.contained(self.name):
            self.amplification.add_to(series, now)
            self._saturation.add_to(series, cohorts, now)
            self._tracker.caused_waits.price_per_second = self._spending.add_to(
                series, self._config.prices, now
            )
        for component, count in self._observers.faults.counts.items():
            series.add(m.FAULTS, (component,), count)
        for start in range(0, len(in_flight), _REQUESTS_PER_STEP):
            if start:
                yield
                now = self._clock.now()
            self._add_lateness(series, in_flight[start : start + _REQUESTS_PER_STEP], now)
        return series

    def _add_in_flight(self, series: Series, cohorts: list[Cohort]) -> None:
        for cohort in cohorts:
            name, upstream, phase, timelines = cohort
            series.add(m.IN_FLIGHT, (name, phase), len(timelines))
            if upstream and not cohort.at_overflow:
                events = sum(timeline.reply.pace.events for timeline in timelines)
                series.add(m.UPSTREAM_IN_FLIGHT, (upstream,), len(timelines))
                series.add(m.OUTPUT_EVENTS, (upstream,), events)
        for name, count in Counter(task.class_name for task in self._tracker.tasks.open).items():
            series.add(m.TASKS_OPEN, (name,), count)

    def _add_lateness(self, series: Series, timelines: list[Timeline], now: float) -> None:
        still_open = [each for each in timelines if each.ended_at is None]
        oldest = series.numbers[m.OLDEST_WAIT]
        for cohort in cohorts_of(still_open):
            if waiting := cohort.waiting(now):
                labels = (cohort.class_name,)
                oldest[labels] = max(oldest[labels], max(map(itemgetter(0), waiting)))
        for objective_of_class, count in self._tracker.overdue(still_open, now).items():
            series.add(m.OVERDUE, objective_of_class, count)

    def _is_in_service(self, upstream: str) -> bool:
        replica = self._replicas.by_name.get(upstream)
        return replica is not None and not replica.drained

    def _add_upstream(self, series: Series, upstream: UpstreamStatus) -> None:
        name = upstream.name
        replica = self._replicas.by_name.get(name)
        series.set(m.UPSTREAM_DRAINED, (name,), bool(replica and replica.drained))
        # The alerts take a 0 here for an outage.
        if upstream.ready or self._is_in_service(name):
            series.set(m.UPSTREAM_UP, (name,), upstream.ready)
        else:
            series.set(m.UPSTREAM_LOADING, (name,), 0)
        series.set(m.UPSTREAM_INFO, (name, upstream.engine or "unknown", upstream.version or ""), 1)
        if loads := self._tracker.engine_waits[name].loads:
            loads.advance(self._clock.now())
            series.set(m.ON_DEMAND_LOADS, (name,), loads.count)
            series.set(m.ON_DEMAND_LOAD_SECONDS, (name,), loads.seconds)
        for model in upstream.models[: self._config.limits.max_models]:
            version = model.get("digest") or model.get("size_bytes") or ""
            series.set(m.MODEL_INFO, (name, model["name"], str(version)), 1)

    def _start_at_zero(self) -> None:
        series, classes = self.series, self._config.classes
        upstreams = [upstream.name for upstream in self._upstreams]
        series.start_at_zero(m.IN_FLIGHT, classes, Phase)
        series.start_at_zero(m.OLDEST_WAIT, classes)
        for metric in (
            m.UPSTREAM_IN_FLIGHT,
            m.OUTPUT_EVENTS,
            m.UPSTREAM_LOADING,
            m.ENGINE_RESTARTS,
        ):
            series.start_at_zero(metric, upstreams)
        for name in upstreams:
            series.histogram(m.COLD_START, (name,), COLD_START_EDGES)
        series.start_at_zero(m.HTTP_REQUESTS, ("GET", "POST"), _CODES[1:])
        series.start_at_zero(m.WORKAROUNDS, Workaround)
        series.start_at_zero(m.FAULTS, ("proxy", "measuring", "tokenizer"))
        series.set(m.BUILD_INFO, (__version__,), 1)
