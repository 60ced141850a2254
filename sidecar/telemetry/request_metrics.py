"""Every series that a request moves. It runs for each request, so it makes few calls."""

from bisect import bisect_left
from collections import Counter
from collections.abc import Sequence
from itertools import product

import msgspec

from sidecar.config import Config
from sidecar.incidents.client_errors import error_kind
from sidecar.ledger.waste import is_wasted
from sidecar.observers import Detail, Observer, UpstreamStatus, phases
from sidecar.record import (
    NO_GENERATION,
    Cause,
    Link,
    Objective,
    Outcome,
    Record,
    ServedBy,
    TokenSource,
    Verdict,
    WaitSource,
)
from sidecar.telemetry import catalogue as m
from sidecar.telemetry.buckets import LENGTH_EDGES, latency_edges, pace_edges
from sidecar.telemetry.model_labels import OTHER, ModelLabels
from sidecar.telemetry.queue_metrics import REFUSALS
from sidecar.telemetry.series import Exemplar, Histogram, Labels, Series

_TOKEN_TYPES = ("input_uncached", "input_cached", "output_answer", "output_reasoning")
_TOKEN_SOURCES = (TokenSource.REPORTED, TokenSource.TOKENIZER, TokenSource.ESTIMATED)
_PACE_METRICS = (m.TIME_PER_OUTPUT_TOKEN, m.OUTPUT_GAP)
_LATENCY_METRICS = (m.WAIT, m.TIME_TO_FINAL, m.TIME_TO_FIRST_TOKEN, m.TIME_TO_FIRST_USABLE)
_PHASES = ("before", "queue", "engine_wait", "prefill", "reasoning", "generation", "unsplit")
_OWN_LINKS = frozenset({Link.SIDECAR, Link.OPERATOR})
_COMPLETED, _LOCAL = Outcome.COMPLETED, ServedBy.LOCAL
# More than this many requests, moved to `other` at once, would show there as a burst.
_MAX_MOVED_REQUESTS = 100


class _RequestHistograms(msgspec.Struct):
    """Those of one class, model and kind of request, kept so that each is looked up only once."""

    wait: Histogram
    final: Histogram
    first_token: Histogram
    first_usable: Histogram
    per_token: Histogram
    gap: Histogram
    input_length: Histogram
    output_length: Histogram


class RequestMetrics(Observer):
    name = "metrics"

    def __init__(self, config: Config, series: Series, upstreams: Sequence[UpstreamStatus]) -> None:
        self._classes = config.classes
        self._series = series
        self._numbers = series.numbers
        self._histograms: dict[tuple[str, str, bool], _RequestHistograms] = {}
        self._longest_waits: dict[str, float] = {}
        # By class and `error_kind`, for the live page.
        self.client_errors = Counter[tuple[str, str]]()
        self._latency_edges = latency_edges(config)
        self.pace_edges = pace_edges(config)
        self._start_at_zero()
        self.models = ModelLabels(
            config.models,
            config.limits.max_models,
            upstreams,
            on_added=self._start_model_at_zero,
            on_removed=self._end_model,
        )

    def reconfigured(self, config: Config) -> None:
        self._classes = config.classes
        self._histograms.clear()
        self._latency_edges = sorted({*self._latency_edges, *latency_edges(config)})
        self.pace_edges = sorted({*self.pace_edges, *pace_edges(config)})
        for metric in _LATENCY_METRICS:
            self._series.add_edges(metric, self._latency_edges)
        for metric in _PACE_METRICS:
            self._series.add_edges(metric, self.pace_edges)
        self._start_at_zero()
        for model in self.models.in_use():
            self._start_model_at_zero(model)

    def take_longest_waits(self) -> dict[str, float]:
        """By class, of the requests that ended since the last call."""
        waits, self._longest_waits = self._longest_waits, {}
        return waits

    def request_arrived(self, class_name: str, link: Link | None, model: str | None) -> None:
        if model not in self.models.labelled:
            self.models.expect(model)
        self._numbers[m.ARRIVALS][class_name, str(link) if link in _OWN_LINKS else "client"] += 1
        if link:
            self.request_linked(class_name, link)

    def request_linked(self, class_name: str, link: Link) -> None:
        self._numbers[m.RETRIES][class_name, str(link)] += 1

    def verdict(self, class_name: str, objective: Objective, verdict: Verdict) -> None:
        self._numbers[m.VERDICTS][class_name, objective, verdict] += 1

    def request_ended(self, record: Record, detail: Detail) -> None:
        numbers, name, outcome = self._numbers, record.class_name, str(record.outcome)
        models, model, wait = self.models, record.model or OTHER, record.wait_s
        use = models.labelled.get(model)
        if use and record.served_model in (None, model):
            use.count += 1
            use.latest.append(next(models.serials))
        else:
            model = models.count(record)
        if wait is not None and wait >= self._longest_waits.get(name, 0.0):
            self._longest_waits[name] = wait
        numbers[m.REQUESTS][name, model, outcome] += 1
        numbers[m.OUTCOMES][name, outcome] += 1
        if record.upstream and record.served_by is _LOCAL:
            numbers[m.OUTPUT_EVENTS][record.upstream,] += detail.output_events
        elif record.served_by is ServedBy.OVERFLOW:
            numbers[m.OVERFLOW_REQUESTS][name, outcome] += 1
        if record.charge and record.currency:
            numbers[m.OVERFLOW_CHARGE][name, record.currency] += record.charge
        self._count_tokens(record, model)
        self._observe(record, detail, model)
        if record.cause in NO_GENERATION:
            return
        self._count_phases(record, detail)
        if detail.served_by_engine:
            numbers[m.WAIT_SOURCES][name, record.engine_wait_source] += 1
        if record.outcome is not _COMPLETED:
            self._count_failure(record)

    def _count_tokens(self, record: Record, model: str) -> None:
        input_tokens, output_tokens = record.input_tokens or 0, record.output_tokens or 0
        cached = min(record.cached_tokens, input_tokens) if record.cached_tokens else 0
        reasoning = min(record.reasoning_tokens, output_tokens) if record.reasoning_tokens else 0
        tokens, name, source = self._numbers[m.TOKENS], record.class_name, record.token_source
        if input_tokens:
            tokens[name, model, source, "input_uncached"] += input_tokens - cached
        if cached:
            tokens[name, model, source, "input_cached"] += cached
        if output_tokens:
            tokens[name, model, source, "output_answer"] += output_tokens - reasoning
        if reasoning:
            tokens[name, model, source, "output_reasoning"] += reasoning

    def _count_phases(self, record: Record, detail: Detail) -> None:
        seconds, name = self._numbers[m.PHASE_SECONDS], record.class_name
        before = record.before_s or 0.0
        unsplit = (record.ended_s or 0.0) - before
        for phase in phases(record, detail):
            length = phase.end - phase.start
            unsplit -= length
            if phase.name == "upload":
                before += length
            else:
                seconds[name, phase.name] += length
        seconds[name, "before"] += before
        if unsplit > 0:
            seconds[name, "unsplit"] += unsplit

    def _count_failure(self, record: Record) -> None:
        numbers, name = self._numbers, record.class_name
        if record.outcome is Outcome.CLIENT_ERROR:
            self.client_errors[name, error_kind(record.cause, record.status)] += 1
        if record.cause in REFUSALS:
            numbers[m.REFUSALS][name, str(record.cause)] += 1
        if is_wasted(record):
            numbers[m.WASTED_SECONDS][name,] += record.work_seconds()
            numbers[m.WASTED_TOKENS][name, "input"] += record.input_tokens or 0
            numbers[m.WASTED_TOKENS][name, "output"] += record.output_tokens or 0

    def _observe(self, record: Record, detail: Detail, model: str) -> None:
        key = record.class_name, model, record.stream
        own = self._histograms.get(key) or self._find_histograms(*key)
        completed = record.outcome is _COMPLETED
        if completed:
            observe(own.input_length, record.input_tokens or None)
            observe(own.output_length, record.output_tokens or None)
        if record.cause in NO_GENERATION:
            return
        trace = record.trace_id, detail.ended_wall
        observe(own.final, record.final_s, *trace)
        if completed or _was_waiting_for_service(record):
            observe(own.wait, record.wait_s, *trace)
        if record.stream:
            observe(own.first_token, record.first_token_s, *trace)
            observe(own.per_token, record.tpot_s, *trace)
            # The start of an answer that then failed was of no use after all.
            if completed or record.outcome is Outcome.CANCELLED:
                observe(own.first_usable, record.first_usable_s, *trace)
            if detail.output_events > 1:
                own.gap.add(detail.gap_counts, detail.gap_sum, detail.gap_edges)

    def _find_histograms(self, class_name: str, model: str, stream: bool) -> _RequestHistograms:
        labels = class_name, model
        by_stream = (*labels, "true" if stream else "false")
        found = self._histograms[class_name, model, stream] = _RequestHistograms(
            wait=self._histogram(m.WAIT, by_stream),
            final=self._histogram(m.TIME_TO_FINAL, by_stream),
            first_token=self._histogram(m.TIME_TO_FIRST_TOKEN, labels),
            first_usable=self._histogram(m.TIME_TO_FIRST_USABLE, labels),
            per_token=self._histogram(m.TIME_PER_OUTPUT_TOKEN, labels),
            gap=self._histogram(m.OUTPUT_GAP, labels),
            input_length=self._series.histogram(m.INPUT_LENGTH, (class_name,), LENGTH_EDGES),
            output_length=self._series.histogram(m.OUTPUT_LENGTH, (class_name,), LENGTH_EDGES),
        )
        return found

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

    def _start_model_at_zero(self, model: str) -> None:
        self._series.start_at_zero(m.REQUESTS, self._classes, [model], Outcome)
        self._series.start_at_zero(m.TOKENS, self._classes, [model], _TOKEN_SOURCES, _TOKEN_TYPES)
        for name, stream in product(self._classes, (True, False)):
            self._find_histograms(name, model, stream)

    def _end_model(self, model: str, requests: int) -> None:
        self._histograms.clear()
        if requests > _MAX_MOVED_REQUESTS:
            # The count of requests still moves, because it must add up to the arrivals.
            self._series.remove("model", model, (m.TOKENS, *_LATENCY_METRICS, *_PACE_METRICS))
        self._series.merge("model", model, OTHER)


def observe(
    histogram: Histogram, value: float | None, trace_id: str | None = None, wall: float = 0.0
) -> None:
    """With a trace, the value becomes its bucket's exemplar."""
    if value is not None:
        bucket = bisect_left(histogram.edges, value)
        histogram.counts[bucket] += 1
        histogram.total += value
        if trace_id:
            histogram.exemplars[bucket] = Exemplar(trace_id, value, wall)


def _was_waiting_for_service(record: Record) -> bool:
    """A mistake, a failure or an unfinished upload ends at once, and would flatter the wait."""
    if record.outcome is Outcome.UPSTREAM_ERROR:
        return record.first_token_s is not None or record.cause is Cause.NOT_READY
    if record.cause is Cause.OPERATOR_RETRY:
        return False  # The next attempt's wait includes this one.
    never_sent = record.upstream is None and record.cause in (Cause.UPLOADING, Cause.CLIENT_STALL)
    return record.outcome is not Outcome.CLIENT_ERROR and not never_sent
