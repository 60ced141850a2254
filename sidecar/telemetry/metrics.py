"""Turns records into series. Gauges are read from the requests in flight at each scrape."""

from itertools import product

from sidecar import __version__
from sidecar.config import Config
from sidecar.observers import Detail, Faults, Incident, Observer, UpstreamStatus
from sidecar.record import NO_GENERATION, Outcome, Phase, Record, TokenSource
from sidecar.telemetry import catalogue as m
from sidecar.telemetry.buckets import latency_edges, pace_edges
from sidecar.telemetry.model_labels import OTHER, ModelLabels
from sidecar.telemetry.series import Histogram, Labels, Series
from sidecar.tracking.tracker import Tracker

_METHODS = ("GET", "HEAD", "POST", "PUT", "PATCH", "DELETE", "OPTIONS")
_CODES = ("1xx", "2xx", "3xx", "4xx", "5xx")
_TOKEN_TYPES = ("input_uncached", "input_cached", "output_answer", "output_reasoning")
_TOKEN_SOURCES = (TokenSource.REPORTED, TokenSource.TOKENIZER, TokenSource.ESTIMATED)
_PACE_METRICS = (m.TIME_PER_OUTPUT_TOKEN, m.OUTPUT_GAP)


class Metrics(Observer):
    name = "metrics"

    def __init__(
        self, config: Config, tracker: Tracker, upstream: UpstreamStatus, faults: Faults
    ) -> None:
        self._config = config
        self._tracker = tracker
        self._upstream = upstream
        self._faults = faults
        self._latency_edges = latency_edges(config)
        self._pace_edges = pace_edges(config)
        self._series = Series()
        self._start_at_zero()
        self._models = ModelLabels(
            config.models,
            config.limits.max_models,
            upstream,
            on_seated=self._start_model_at_zero,
            on_unseated=lambda model: self._series.merge("model", model, OTHER),
        )

    def request_arrived(self, record: Record) -> None:
        self._series.add(m.ARRIVALS, (record.class_name, "client"))

    def request_ended(self, record: Record, detail: Detail) -> None:
        labels = record.class_name, self._models.label(record)
        self._series.add(m.REQUESTS, (*labels, str(record.outcome)))
        if record.upstream:
            self._series.add(m.OUTPUT_EVENTS, (record.upstream,), detail.output_events)
        self._count_tokens(record, labels)
        if record.cause not in NO_GENERATION:
            self._observe_times(record, detail, labels)

    def passthrough_ended(self, method: str, status: int | None) -> None:
        code = f"{status // 100}xx" if status else "none"
        labels = method if method in _METHODS else "other", code if code in _CODES else "none"
        self._series.add(m.HTTP_REQUESTS, labels)

    def incident(self, kind: Incident, count: int = 1) -> None:
        self._series.add(m.INCIDENTS, (kind,), count)

    def snapshot(self, now: float) -> Series:
        """Every series at one instant, so that arrivals equal ended plus in flight."""
        self._models.seat_listed()
        series, upstream = self._series.copy(), self._upstream
        oldest = series.numbers[m.OLDEST_WAIT]
        for timeline in self._tracker.in_flight.values():
            series.add(m.IN_FLIGHT, (timeline.class_name, timeline.phase))
            if (wait := timeline.live_wait(now)) and wait > oldest[timeline.class_name,]:
                oldest[timeline.class_name,] = wait
            if timeline.upstream:
                series.add(m.UPSTREAM_IN_FLIGHT, (timeline.upstream,))
                series.add(m.OUTPUT_EVENTS, (timeline.upstream,), timeline.reply.pace.events)
        series.set(m.UPSTREAM_UP, (upstream.name,), upstream.ready)
        identity = upstream.name, upstream.engine or "unknown", upstream.version or ""
        series.set(m.UPSTREAM_INFO, identity, 1)
        for component, count in self._faults.counts.items():
            series.add(m.FAULTS, (component,), count)
        return series

    def _count_tokens(self, record: Record, labels: Labels) -> None:
        input_tokens, output_tokens = record.input_tokens or 0, record.output_tokens or 0
        cached = min(record.cached_tokens or 0, input_tokens)
        reasoning = min(record.reasoning_tokens or 0, output_tokens)
        counts = input_tokens - cached, cached, output_tokens - reasoning, reasoning
        for kind, count in zip(_TOKEN_TYPES, counts, strict=True):
            if count:
                self._series.add(m.TOKENS, (*labels, record.token_source, kind), count)

    def _observe_times(self, record: Record, detail: Detail, labels: Labels) -> None:
        by_stream = (*labels, str(record.stream).lower())
        # A refusal of the caller's own mistake is instant, and would only flatter the wait.
        if record.outcome is not Outcome.CLIENT_ERROR:
            self._observe(m.WAIT, by_stream, record.wait_s)
        self._observe(m.TIME_TO_FINAL, by_stream, record.final_s)
        if not record.stream:
            return
        self._observe(m.TIME_TO_FIRST_TOKEN, labels, record.first_token_s)
        # The start of an answer that then failed was of no use after all.
        if record.outcome in (Outcome.COMPLETED, Outcome.CANCELLED):
            self._observe(m.TIME_TO_FIRST_USABLE, labels, record.first_usable_s)
        self._observe(m.TIME_PER_OUTPUT_TOKEN, labels, record.tpot_s)
        if detail.output_events > 1:
            self._histogram(m.OUTPUT_GAP, labels).add(detail.gap_counts, detail.gap_sum)

    def _observe(self, metric: m.Metric, labels: Labels, value: float | None) -> None:
        if value is not None:
            self._histogram(metric, labels).observe(value)

    def _histogram(self, metric: m.Metric, labels: Labels) -> Histogram:
        edges = self._pace_edges if metric in _PACE_METRICS else self._latency_edges
        return self._series.histogram(metric, labels, edges)

    def _start_at_zero(self) -> None:
        """Prometheus cannot see the first increment of a series that it has never scraped."""
        series, classes, upstream = self._series, self._config.classes, [self._upstream.name]
        for metric, *values in (
            (m.ARRIVALS, classes, ("client", "sidecar", "operator")),
            (m.IN_FLIGHT, classes, Phase),
            (m.OLDEST_WAIT, classes),
            (m.UPSTREAM_IN_FLIGHT, upstream),
            (m.OUTPUT_EVENTS, upstream),
            (m.HTTP_REQUESTS, ("GET", "POST"), _CODES[1:]),
            (m.INCIDENTS, Incident),
            (m.FAULTS, ("proxy", "measuring", "tokenizer")),
        ):
            for labels in product(*values):
                series.set(metric, labels, 0)
        series.set(m.BUILD_INFO, (__version__,), 1)
        for name, settings in classes.items():
            series.set(m.SLO_GOAL, (name,), settings.goal)
            for objective, target in settings.targets.by_objective().items():
                series.set(m.SLO_TARGET, (name, objective), target)

    def _start_model_at_zero(self, model: str) -> None:
        for labels in product(self._config.classes, [model]):
            for outcome in Outcome:
                self._series.add(m.REQUESTS, (*labels, outcome), 0)
            for source_and_type in product(_TOKEN_SOURCES, _TOKEN_TYPES):
                self._series.add(m.TOKENS, labels + source_and_type, 0)
            for metric, stream in product((m.WAIT, m.TIME_TO_FINAL), ("true", "false")):
                self._histogram(metric, (*labels, stream))
            for metric in (m.TIME_TO_FIRST_TOKEN, m.TIME_TO_FIRST_USABLE, *_PACE_METRICS):
                self._histogram(metric, labels)
