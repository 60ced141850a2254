"""Series for admission, reloads and the overflow."""

import math
from collections.abc import Iterator
from datetime import UTC, datetime, time

from sidecar.clock import Clock
from sidecar.config import Config
from sidecar.observers import Observer, Sample
from sidecar.record import Cause, Event, Outcome
from sidecar.scheduling.scheduler import Scheduler
from sidecar.telemetry import catalogue as m
from sidecar.telemetry.series import Series

REFUSALS = (
    Cause.QUEUE_FULL,
    Cause.QUEUE_TIMEOUT,
    Cause.TOO_LATE,
    Cause.CLASS_STOPPED,
    Cause.NOT_READY,
)


class QueueMetrics(Observer):
    name = "metrics"

    def __init__(self, scheduler: Scheduler, series: Series, clock: Clock) -> None:
        self._scheduler = scheduler
        self._series = series
        self._clock = clock
        series.set(m.RELOAD_OK, (), 1)
        self.reconfigured(scheduler.config)

    def reconfigured(self, config: Config) -> None:
        self._series.start_at_zero(m.REFUSALS, config.classes, REFUSALS)
        if overflow := config.overflow:
            classes = overflow.data_boundary.classes
            self._series.start_at_zero(m.OVERFLOW_REQUESTS, classes, Outcome)
            self._series.start_at_zero(m.OVERFLOW_CHARGE, classes, [str(overflow.price.currency)])

    def event(self, event: Event) -> None:
        if event.detail.get("action") == "reload":
            self._series.set(m.RELOAD_OK, (), event.detail.get("refused") is None)

    def samples(self) -> list[Sample]:
        return list(self._gauges(self._scheduler, self._clock.now()))

    @staticmethod
    def _gauges(scheduler: Scheduler, now: float) -> Iterator[Sample]:
        yield Sample("queue_limit_requests", {}, scheduler.config.admission.max_queue)
        yield Sample("queue_bytes", {}, scheduler.queued_bytes)
        yield Sample("overflow_in_flight_requests", {}, scheduler.overflowing)
        if overflow := scheduler.config.overflow:
            dated = datetime.combine(overflow.price.as_of, time(), UTC)
            yield Sample("overflow_price_timestamp_seconds", {}, dated.timestamp())
            spending, currency = scheduler.spending, {"currency": str(overflow.price.currency)}
            yield Sample("overflow_spent_today", currency, spending.total)
            if overflow.cap is not None:
                yield Sample("overflow_daily_cap", currency, overflow.cap)
                yield Sample("overflow_capped", {}, spending.cap_reached or spending.suspended)
        for replica in scheduler.replicas.by_name.values():
            if replica.limit < math.inf:
                yield Sample(
                    "concurrency_limit_requests", {"upstream": replica.name}, replica.limit
                )
        for queue in scheduler.live_queues():
            labels = {"class": queue.name}
            for by, held in (
                ("operator", scheduler.is_paused(queue)),
                ("stopping_rule", scheduler.stopped(queue) is not None),
            ):
                yield Sample("class_held", labels | {"by": by}, held)
            if (wait := scheduler.expected_wait(queue.name, now)) is not None:
                yield Sample("queue_expected_wait_seconds", labels, wait)
