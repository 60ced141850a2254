"""Sends spans through the SDK's batch processor, and builds them on its thread."""

from collections.abc import Sequence
from typing import cast

from opentelemetry.sdk.resources import Resource
from opentelemetry.sdk.trace import ReadableSpan
from opentelemetry.sdk.trace.export import BatchSpanProcessor, SpanExporter, SpanExportResult

from sidecar.telemetry.otel.export import SHORT_PAUSE, CountingSender, PausingItems, otlp_exporter
from sidecar.telemetry.otel.settings import TraceSettings
from sidecar.telemetry.otel.spans import EndedRequest, SpanMaker, context_of

_MOST_SPANS_PER_REQUEST = 7
_LONG_PAUSE = 0.003


class _QueuedRequest(ReadableSpan):
    """One item in the processor's queue for all of a request's spans, so no trace has holes."""

    def __init__(self, ended: EndedRequest) -> None:
        assert ended.trace is not None
        super().__init__("", context_of(ended.trace), resource=Resource.get_empty())
        self.ended = ended


class SpanExport(SpanExporter):
    def __init__(self, settings: TraceSettings, resource: Resource, scheme: str) -> None:
        self._maker = SpanMaker(resource, scheme)
        self._limit = settings.max_queued_spans
        self._timeout = settings.destination.timeout
        exporter = otlp_exporter(settings.destination, "trace_exporter", "OTLPSpanExporter")
        # The batch that is being sent counts toward the limit, so it must leave room.
        batch_spans = min(settings.max_batch_spans, self._limit // 2)
        self._processor = BatchSpanProcessor(
            self,
            max_queue_size=self._limit,
            schedule_delay_millis=settings.delay_ms,
            max_export_batch_size=max(1, batch_spans // _MOST_SPANS_PER_REQUEST),
            export_timeout_millis=self._timeout * 1000,
        )
        self.sender = CountingSender(
            "otlp_traces", exporter, self._timeout, self._processor.shutdown
        )

    def add(self, ended: EndedRequest) -> None:
        # The limit is applied here, because the processor would drop without counting.
        if self.sender.accept(1 + len(ended.phases), self._limit):
            self._processor.on_end(_QueuedRequest(ended))

    def export(self, spans: Sequence[ReadableSpan]) -> SpanExportResult:
        requests = [queued.ended for queued in cast(Sequence[_QueuedRequest], spans)]
        count = sum(1 + len(ended.phases) for ended in requests)
        built = PausingItems(
            count, lambda: map(self._maker.spans, requests), lambda: self._pause(len(requests))
        )
        sent = self.sender.send(count, built)
        return SpanExportResult.SUCCESS if sent else SpanExportResult.FAILURE

    def _pause(self, requests: int) -> float:
        """Spreads a batch's work over time, and less so as the queue fills."""
        # Over gRPC, the pauses count toward the timeout.
        longest = min(_LONG_PAUSE, self._timeout / 10 / requests)
        return max(SHORT_PAUSE, longest * (1 - 2 * self.sender.pending / self._limit))
