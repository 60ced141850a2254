"""Turns each request's arrival and record into series."""

from collections.abc import Sequence
from itertools import product

from sidecar.config import Config
from sidecar.ledger.waste import is_wasted, work_seconds
from sidecar.observers import Detail, Observer, UpstreamStatus
from sidecar.record import (
    NO_GENERATION,
    Cause,
    Link,
    Outcome,
    Record,
    ServedBy,
    TokenSource,
    WaitSource,
)
from sidecar.telemetry import catalogue as m
from sidecar.telemetry.buckets import LENGTH_EDGES, latency_edges, pace_edges
from sidecar.telemetry.model_labels import OTHER, ModelLabels
from sidecar.telemetry.phases import phases
from sidecar.telemetry.series import Exemplar, Histogram, Labels, Series

_TOKEN_TYPES = ("input_uncached", "input_cached", "output_answer", "output_reasoning")
_TOKEN_SOURCES = (TokenSource.REPORTED, TokenSource.TOKENIZER, TokenSource.ESTIMATED)
_PACE_METRICS = (m.TIME_PER_OUTPUT_TOKEN, m.OUTPUT_GAP)
_LATENCY_METRICS = (m.WAIT, m.TIME_TO_FINAL, m.TIME_TO_FIRST_TOKEN, m.TIME_TO_FIRST_USABLE)
_PHASES = ("before", "queue", "engine_wait", "prefill", "reasoning", "generation", "unsplit")
# More than this many requests, moved to `other` at once, would show there as a burst.
_MAX_MOVED_REQUESTS = 100


class RequestMetrics(Observer):
    name = "metrics"

    def __init__(self, config: Config, series: Series, upstreams: Sequence[UpstreamStatus]) -> None:
        self._classes = config.classes
        self._series = series
        self._latency_edges = latency_edges(config)
        self.pace_edges = pace_edges(config)
        self._start_at_zero()
        self.models = ModelLabels(
            config.models,
            config.limits.max_models,
            upstreams,
            on_seated=self._start_model_at_zero,
            on_unseated=self._end_model,
        )

    def reconfigured(self, config: Config) -> None:
        self._classes = config.classes
        self._latency_edges = sorted({*self._latency_edges, *latency_edges(config)})
        self.pace_edges = sorted({*self.pace_edges, *pace_edges(config)})
        for metric in _LATENCY_METRICS:
            self._series.add_edges(metric, self._latency_edges)
        for metric in _PACE_METRICS:
            self._series.add_edges(metric, self.pace_edges)
        self._start_at_zero()
        for model in self.models.in_use():
            self._start_model_at_zero(model)

    def request_arrived(self, record: Record) -> None:
        self.models.expect(record)
        origin = record.link if record.link in (Link.SIDECAR, Link.OPERATOR) else "client"
        self._series.add(m.ARRIVALS, (record.class_name, str(origin)))
        if record.link:
            self._series.add(m.RETRIES, (record.class_name, record.link))

    def request_linked(self, record: Record) -> None:
        self._series.add(m.RETRIES, (record.class_name, str(record.link)))

    def request_ended(self, record: Record, detail: Detail) -> None:
        labels = record.class_name, self.models.count(record)
        self._series.add(m.REQUESTS, (*labels, str(record.outcome)))
        self._series.add(m.OUTCOMES, (record.class_name, str(record.outcome)))
        if record.upstream and record.served_by is ServedBy.LOCAL:
            self._series.add(m.OUTPUT_EVENTS, (record.upstream,), detail.output_events)
        self._count_tokens(record, labels)
        if record.cause in NO_GENERATION:
            return
        self._observe_times(record, detail, labels)
        self._count_phases(record, detail)
        if detail.served_by_engine:
            self._series.add(m.WAIT_SOURCES, (record.class_name, record.engine_wait_source))
        if is_wasted(record):
            self._count_waste(record)

    def _count_tokens(self, record: Record, labels: Labels) -> None:
        input_tokens, output_tokens = record.input_tokens or 0, record.output_tokens or 0
        cached = min(record.cached_tokens or 0, input_tokens)
        reasoning = min(record.reasoning_tokens or 0, output_tokens)
        counts = input_tokens - cached, cached, output_tokens - reasoning, reasoning
        for kind, count in zip(_TOKEN_TYPES, counts, strict=True):
            if count:
                self._series.add(m.TOKENS, (*labels, record.token_source, kind), count)
        if record.outcome is Outcome.COMPLETED:
            for metric, length in (
                (m.INPUT_LENGTH, input_tokens),
                (m.OUTPUT_LENGTH, output_tokens),
            ):
                if length:
                    self._series.histogram(metric, labels[:1], LENGTH_EDGES).observe(length)

    def _count_phases(self, record: Record, detail: Detail) -> None:
        class_name, before = record.class_name, record.before_s or 0.0
        unsplit = (record.ended_s or 0.0) - before
        for name, start, end, _ in phases(record, detail):
            unsplit -= end - start
            if name == "upload":
                before += end - start
            else:
                self._series.add(m.PHASE_SECONDS, (class_name, name), end - start)
        self._series.add(m.PHASE_SECONDS, (class_name, "before"), before)
        self._series.add(m.PHASE_SECONDS, (class_name, "unsplit"), max(0.0, unsplit))

    def _count_waste(self, record: Record) -> None:
        class_name = record.class_name
        self._series.add(m.WASTED_SECONDS, (class_name,), work_seconds(record))
        self._series.add(m.WASTED_TOKENS, (class_name, "input"), record.input_tokens or 0)
        self._series.add(m.WASTED_TOKENS, (class_name, "output"), record.output_tokens or 0)

    def _observe_times(self, record: Record, detail: Detail, labels: Labels) -> None:
        def observe(metric: m.Metric, labels: Labels, value: float | None) -> None:
            if value is not None:
                trace_id = record.trace_id
                exemplar = Exemplar(trace_id, value, detail.ended_wall) if trace_id else None
                self._histogram(metric, labels).observe(value, exemplar)

        by_stream = (*labels, "true" if record.stream else "false")
        if _was_waiting_for_service(record):
            observe(m.WAIT, by_stream, record.wait_s)
        observe(m.TIME_TO_FINAL, by_stream, record.final_s)
        if not record.stream:
            return
        observe(m.TIME_TO_FIRST_TOKEN, labels, record.first_token_s)
        # The start of an answer that then failed was of no use after all.
        if record.outcome in (Outcome.COMPLETED, Outcome.CANCELLED):
            observe(m.TIME_TO_FIRST_USABLE, labels, record.first_usable_s)
        observe(m.TIME_PER_OUTPUT_TOKEN, labels, record.tpot_s)
        if detail.output_events > 1:
            self._histogram(m.OUTPUT_GAP, labels).add(
                detail.gap_counts, detail.gap_sum, detail.gap_edges
            )

    def _histogram(self, metric: m.Metric, labels: Labels) -> Histogram:
        edges = self.pace_edges if metric in _PACE_METRICS else self._latency_edges
        return self._series.histogram(metric, labels, edges)

    def _start_at_zero(self) -> None:
        series, classes = self._series, self._classes
        series.start_at_zero(m.ARRIVALS, classes, ("client", "sidecar", "operator"))
        series.start_at_zero(m.OUTCOMES, classes, Outcome)
        series.start_at_zero(m.RETRIES, classes, Link)
        series.start_at_zero(m.PHASE_SECONDS, classes, _PHASES)
        series.start_at_zero(m.WAIT_SOURCES, classes, WaitSource)
        series.start_at_zero(m.WASTED_SECONDS, classes)
        series.start_at_zero(m.WASTED_TOKENS, classes, ("input", "output"))
        for metric, name in product((m.INPUT_LENGTH, m.OUTPUT_LENGTH), classes):
            series.histogram(metric, (name,), LENGTH_EDGES)

    def _start_model_at_zero(self, model: str) -> None:
        self._series.start_at_zero(m.REQUESTS, self._classes, [model], Outcome)
        self._series.start_at_zero(m.TOKENS, self._classes, [model], _TOKEN_SOURCES, _TOKEN_TYPES)
        for labels in product(self._classes, [model]):
            for metric, stream in product((m.WAIT, m.TIME_TO_FINAL), ("true", "false")):
                self._histogram(metric, (*labels, stream))
            for metric in (m.TIME_TO_FIRST_TOKEN, m.TIME_TO_FIRST_USABLE, *_PACE_METRICS):
                self._histogram(metric, labels)

    def _end_model(self, model: str, requests: int) -> None:
        if requests > _MAX_MOVED_REQUESTS:
            # The count of requests still moves, because it must add up to the arrivals.
            self._series.remove("model", model, (m.TOKENS, *_LATENCY_METRICS, *_PACE_METRICS))
        self._series.merge("model", model, OTHER)


def _was_waiting_for_service(record: Record) -> bool:
    """A mistake, a failure or an unfinished upload ends at once, and would flatter the wait."""
    if record.outcome is Outcome.UPSTREAM_ERROR:
        return record.first_token_s is not None or record.cause is Cause.NOT_READY
    if record.cause is Cause.OPERATOR_RETRY:
        return False  # The next attempt's wait includes this one.
    never_sent = record.upstream is None and record.cause in (Cause.UPLOADING, Cause.CLIENT_STALL)
    return record.outcome is not Outcome.CLIENT_ERROR and not never_sent
