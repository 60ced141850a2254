"""The `gen_ai.server.*` histograms, and the thread that sends them."""

from dataclasses import replace
from functools import partial
from typing import Any

from opentelemetry.context import Context
from opentelemetry.sdk.metrics import (
    AlwaysOffExemplarFilter,
    AlwaysOnExemplarFilter,
    ExemplarFilter,
    Histogram,
    MeterProvider,
    TraceBasedExemplarFilter,
)
from opentelemetry.sdk.metrics.export import (
    AggregationTemporality,
    InMemoryMetricReader,
    MetricExporter,
    MetricExportResult,
    MetricsData,
)
from opentelemetry.sdk.metrics.view import ExponentialBucketHistogramAggregation
from opentelemetry.sdk.resources import Resource
from opentelemetry.trace import NonRecordingSpan, set_span_in_context

from sidecar import __version__
from sidecar.config import Config
from sidecar.observers import since_arrival
from sidecar.record import NO_GENERATION, Outcome
from sidecar.telemetry.buckets import latency_edges, pace_edges
from sidecar.telemetry.otel import names
from sidecar.telemetry.otel.ended import Ended
from sidecar.telemetry.otel.export import Export, Paced
from sidecar.telemetry.otel.settings import Metrics
from sidecar.telemetry.otel.spans import context_of

# The SDK never forgets a set, and the names that hold a model label change over time.
MAX_ATTRIBUTE_SETS = 500
_OVERFLOW = {names.METRIC_OVERFLOW: True}
_KEYS = (
    names.OPERATION,
    names.PROVIDER,
    names.REQUEST_MODEL,
    names.OWN + "class",
    names.ERROR_TYPE,
)
_FILTERS: dict[str, ExemplarFilter] = {
    "trace_based": TraceBasedExemplarFilter(),
    "always_on": AlwaysOnExemplarFilter(),
    "always_off": AlwaysOffExemplarFilter(),
}


class MetricExport(Export):
    def __init__(
        self, exporter: MetricExporter, resource: Resource, settings: Metrics, config: Config
    ) -> None:
        super().__init__("otlp_metrics", settings.interval)
        self._exporter = exporter
        self._sets: dict[tuple[str | None, ...], dict[str, str]] = {}
        # The SDK's periodic reader would hide whether an export worked.
        self._reader = InMemoryMetricReader(
            {} if settings.cumulative else {Histogram: AggregationTemporality.DELTA},
            {Histogram: ExponentialBucketHistogramAggregation()} if settings.exponential else {},
        )
        self._provider = MeterProvider(
            [self._reader], resource, _FILTERS[settings.exemplar_filter], shutdown_on_exit=False
        )
        meter = self._provider.get_meter(names.SCOPE, __version__, names.SCHEMA_URL)
        # The advised buckets end at 10 s and 82 s, which an overload soon passes.
        self._duration, self._first_token, self._per_token = (
            meter.create_histogram(name, "s", text, explicit_bucket_boundaries_advisory=edges)
            for name, text, edges in (
                (names.REQUEST_DURATION, "Arrival until the end.", latency_edges(config)),
                (names.TIME_TO_FIRST_TOKEN, "Arrival until any output.", latency_edges(config)),
                (names.TIME_PER_OUTPUT_TOKEN, "Mean time of later tokens.", pace_edges(config)),
            )
        )

    def add(self, ended: Ended) -> None:
        record = ended.record
        if record.cause in NO_GENERATION:
            return
        attributes = self._attributes(ended) or _OVERFLOW
        context = Context()
        if ended.trace:
            context = set_span_in_context(NonRecordingSpan(context_of(ended.trace)), context)
        values = [(self._duration, since_arrival(record, record.ended_s))]
        if record.outcome is Outcome.COMPLETED:
            values.append((self._first_token, since_arrival(record, record.first_token_s)))
            values.append((self._per_token, record.tpot_s))
        for histogram, value in values:
            if value is not None:
                histogram.record(max(value, 0.0), attributes, context)

    def _attributes(self, ended: Ended) -> dict[str, str] | None:
        class_name = ended.record.class_name
        values = (ended.operation, ended.provider, ended.model_label, class_name, ended.error_type)
        if values not in self._sets and len(self._sets) < MAX_ATTRIBUTE_SETS:
            self._sets[values] = {k: v for k, v in zip(_KEYS, values, strict=True) if v}
        return self._sets.get(values)

    def _round(self) -> None:
        data = None if self._closed else self._reader.get_metrics_data()
        if data is None:
            return
        with self._lock:
            self._pending += 1
        self._send(1, partial(self._export, data))

    def _export(self, data: MetricsData) -> bool:
        return self._exporter.export(_paced(data)) is MetricExportResult.SUCCESS

    def _disconnect(self) -> None:
        self._exporter.shutdown()


def _paced(data: MetricsData) -> MetricsData:
    [resource] = data.resource_metrics
    scopes = []
    for scope in resource.scope_metrics:
        metrics = [
            replace(metric, data=_with_paced_points(metric.data)) for metric in scope.metrics
        ]
        scopes.append(replace(scope, metrics=metrics))
    return MetricsData([replace(resource, scope_metrics=scopes)])


def _with_paced_points(data: Any) -> Any:
    return replace(data, data_points=Paced(data.data_points))
