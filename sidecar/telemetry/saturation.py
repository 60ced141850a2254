"""The demand on this sidecar's engines, served or not, in requests at once.

It is worked out at each scrape from the other series, so a request costs nothing more.
"""

import math
from collections import Counter, deque
from typing import NamedTuple

from sidecar.clock import Clock
from sidecar.config import Config
from sidecar.ledger.cohorts import Cohort
from sidecar.observers import Observer, Reading
from sidecar.record import SERVED, Outcome, Phase
from sidecar.scheduling.scheduler import Scheduler
from sidecar.telemetry import catalogue as m
from sidecar.telemetry.series import Series

WINDOW_S = 60
# However often it is scraped, a window holds few totals.
_STEP_S = 5
_WORK = ("prefill", "reasoning", "generation", "unsplit")


class _DemandTotals(NamedTuple):
    at: float
    rejected: float = 0
    retries: float = 0
    served: float = 0
    work_s: float = 0


class Saturation(Observer):
    name = "metrics"

    def __init__(self, clock: Clock, scheduler: Scheduler) -> None:
        self._scheduler = scheduler
        self._totals = deque([_DemandTotals(clock.now())])
        self._service_s = 0.0
        # By upstream.
        self._most_running = Counter[str]()
        self._had_queue: dict[str, bool] = {}
        self._seen_full: set[str] = set()

    def probed(self, reading: Reading) -> None:
        values = {sample.name: sample.value for sample in reading.samples}
        if reading.upstream is None or "engine_running_requests" not in values:
            return
        name, running = reading.upstream, int(values["engine_running_requests"])
        self._most_running[name] = max(self._most_running[name], running)
        # Once is not enough: every request passes through the engine's queue.
        has_queue = bool(running and values.get("engine_waiting_requests"))
        if has_queue and self._had_queue.get(name):
            self._seen_full.add(name)
        self._had_queue[name] = has_queue

    def upstream_gone(self, name: str) -> None:
        del self._most_running[name]
        self._had_queue.pop(name, None)
        self._seen_full.discard(name)

    def add_to(self, series: Series, cohorts: list[Cohort], now: float) -> None:
        """`series` already holds the counters and the engine's readings."""
        config = self._scheduler.config
        slots = {name: self._slots(name, config) for name in self._scheduler.replicas.by_name}
        for name, count in slots.items():
            if count:
                series.set(m.REPLICA_SLOTS, (name,), count)
        shed_per_s = self._advance(series, now)
        for state, requests in self._in_flight(series, cohorts, slots).items():
            series.set(m.SATURATION, (state,), requests)
        service_s = self._service_s or _oldest_running(cohorts, now)
        series.set(m.SATURATION, ("shed",), shed_per_s * service_s)
        series.set(m.SERVICE_TIME, (), service_s)
        settings = config.autoscaling
        series.set(m.HEADROOM, (), settings.headroom)
        series.set(m.MIN_REPLICAS, (), settings.min_replicas)
        lead = _mean_cold_start(series) if settings.cold_start is None else settings.cold_start
        series.set(m.LEAD, (), lead)

    def _slots(self, upstream: str, config: Config) -> float | None:
        if config.autoscaling.slots:
            return config.autoscaling.slots
        seen = self._most_running[upstream] if upstream in self._seen_full else math.inf
        least = min(self._scheduler.replicas.by_name[upstream].limit, seen)
        return least if least < math.inf else None

    def _in_flight(
        self, series: Series, cohorts: list[Cohort], slots: dict[str, float | None]
    ) -> dict[str, float]:
        """Each request is in one state: the engine's figure only divides those sent to it."""
        states = dict.fromkeys(("running", "engine_queued", "queued", "overflow"), 0.0)
        sent, silent = Counter[str](), Counter[str]()
        scheduler = self._scheduler
        # No number of replicas would start these.
        paused = {name for name, queue in scheduler.queues.items() if scheduler.is_paused(queue)}
        for cohort in cohorts:
            size = len(cohort.timelines)
            if cohort.phase is Phase.QUEUED:
                states["queued"] += 0 if cohort.class_name in paused else size
            elif cohort.at_overflow:
                states["overflow"] += size
            else:
                sent[cohort.upstream or ""] += size
                silent[cohort.upstream or ""] += (
                    size if cohort.phase is Phase.AWAITING_OUTPUT else 0
                )
        reported = series.numbers.get(m.ENGINE_WAITING, {})
        for name, count in sent.items():
            beyond_slots = max(count - (slots.get(name) or count), 0)
            waiting = min(reported.get((name,), beyond_slots), silent[name])
            states["engine_queued"] += waiting
            states["running"] += count - waiting
        return states

    def _advance(self, series: Series, now: float) -> float:
        """Returns the lineages shed each second. One that came back is counted where it is now."""

        def total(metric: m.Metric, *kinds: str) -> float:
            numbers = series.numbers.get(metric, {})
            return sum(n for (_, kind), n in numbers.items() if not kinds or kind in kinds)

        new = _DemandTotals(
            at=now,
            rejected=total(m.OUTCOMES, Outcome.REJECTED),
            retries=total(m.RETRIES),
            served=total(m.OUTCOMES, *SERVED),
            work_s=total(m.PHASE_SECONDS, *_WORK),
        )
        totals = self._totals
        while len(totals) > 1 and totals[1].at <= now - WINDOW_S:
            totals.popleft()
        old = totals[0]
        if now - totals[-1].at >= _STEP_S:
            totals.append(new)
        if new.served > old.served:
            self._service_s = (new.work_s - old.work_s) / (new.served - old.served)
        shed = (new.rejected - old.rejected) - (new.retries - old.retries)
        return max(shed, 0) / max(now - old.at, WINDOW_S)


def _oldest_running(cohorts: list[Cohort], now: float) -> float:
    starts = (each.dispatched_at for c in cohorts if c.upstream for each in c.timelines)
    return now - min((start for start in starts if start is not None), default=now)


def _mean_cold_start(series: Series) -> float:
    starts = series.histograms.get(m.COLD_START, {}).values()
    return max((each.total / sum(each.counts) for each in starts if any(each.counts)), default=0)
