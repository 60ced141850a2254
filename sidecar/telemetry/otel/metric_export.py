"""The `gen_ai.server.*` histograms, which the SDK's periodic reader sends."""

from dataclasses import replace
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
    MetricExporter,
    MetricExportResult,
    MetricsData,
    PeriodicExportingMetricReader,
)
from opentelemetry.sdk.metrics.view import ExponentialBucketHistogramAggregation
from opentelemetry.sdk.resources import Resource
from opentelemetry.trace import NonRecordingSpan, set_span_in_context

from sidecar.config import Config
from sidecar.observers import since_arrival
from sidecar.record import NO_GENERATION, Outcome
from sidecar.telemetry.buckets import latency_edges, pace_edges
from sidecar.telemetry.otel.export import CountingSender, PausingItems, otlp_exporter
from sidecar.telemetry.otel.settings import MetricExportSettings
from sidecar.telemetry.otel.spans import SCOPE, EndedRequest, context_of

# The names that hold a model label change over time.
MAX_ATTRIBUTE_SETS = 500
_FILTERS: dict[str, ExemplarFilter] = {
    "trace_based": TraceBasedExemplarFilter(),
    "always_on": AlwaysOnExemplarFilter(),
    "always_off": AlwaysOffExemplarFilter(),
}


class MetricExport(MetricExporter):
    def __init__(self, settings: MetricExportSettings, resource: Resource, config: Config) -> None:
        super().__init__(
            {} if settings.cumulative else {Histogram: AggregationTemporality.DELTA},
            {Histogram: ExponentialBucketHistogramAggregation()} if settings.exponential else {},
        )
        exporter = otlp_exporter(settings.destination, "metric_exporter", "OTLPMetricExporter")
        timeout = settings.destination.timeout
        reader = PeriodicExportingMetricReader(
            self, settings.interval_ms, timeout * 1000, {Histogram: MAX_ATTRIBUTE_SETS}
        )
        self.sender = CountingSender("otlp_metrics", exporter, timeout, reader.shutdown)
        provider = MeterProvider(
            [reader], resource, _FILTERS[settings.exemplar_filter], shutdown_on_exit=False
        )
        meter = provider.get_meter(SCOPE.name, SCOPE.version, SCOPE.schema_url)
        # The advised buckets end at 10 s and 82 s, which an overload soon passes.
        latency, pace = latency_edges(config), pace_edges(config)
        self._duration, self._first_token, self._per_token = (
            meter.create_histogram(name, "s", text, explicit_bucket_boundaries_advisory=edges)
            for name, text, edges in (
                ("gen_ai.server.request.duration", "Arrival until the end.", latency),
                ("gen_ai.server.time_to_first_token", "Arrival until any output.", latency),
                ("gen_ai.server.time_per_output_token", "Mean time of later tokens.", pace),
            )
        )

    def add(self, ended: EndedRequest) -> None:
        record = ended.record
        if record.cause in NO_GENERATION:
            return
        labels = {
            "gen_ai.operation.name": ended.operation,
            "gen_ai.provider.name": ended.provider,
            "gen_ai.request.model": ended.model_label,
            "llm_sidecar.class": record.class_name,
            "error.type": ended.error_type,
        }
        attributes = {name: value for name, value in labels.items() if value}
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

    def export(self, metrics_data: MetricsData, *_: Any, **__: Any) -> MetricExportResult:
        for scope in metrics_data.resource_metrics[0].scope_metrics:
            metrics: Any = scope.metrics
            metrics[:] = [replace(metric, data=_with_pauses(metric.data)) for metric in metrics]
        sent = self.sender.accept(1) and self.sender.send(1, metrics_data)
        return MetricExportResult.SUCCESS if sent else MetricExportResult.FAILURE

    def force_flush(self, *_: Any, **__: Any) -> bool:
        return True

    def shutdown(self, *_: Any, **__: Any) -> None:
        """Does nothing, because the sender shuts its exporter down."""


def _with_pauses(data: Any) -> Any:
    points = data.data_points
    return replace(data, data_points=PausingItems(len(points), lambda: zip(points)))
