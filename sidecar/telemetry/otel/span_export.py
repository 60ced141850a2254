"""Sends spans through the SDK's batch processor, and builds them on its thread."""

from collections.abc import Callable, Iterable, Sequence
from functools import partial
from typing import cast

from opentelemetry.sdk.resources import Resource
from opentelemetry.sdk.trace import ReadableSpan
from opentelemetry.sdk.trace.export import BatchSpanProcessor, SpanExporter, SpanExportResult
from opentelemetry.trace import SpanContext, TraceFlags

from sidecar.record import TaskRecord
from sidecar.telemetry.otel.export import SHORT_PAUSE, CountingSender, PausingItems, otlp_exporter
from sidecar.telemetry.otel.settings import TraceSettings
from sidecar.telemetry.otel.spans import EndedCall, EndedRequest, SpanMaker

# Few requests have more. A batch is counted in requests, and its setting in spans.
_SPANS_PER_REQUEST = 7
_LONG_PAUSE = 0.003
# The processor reads only the flag.
_SAMPLED_CONTEXT = SpanContext(1, 1, False, TraceFlags(TraceFlags.SAMPLED))


class _QueuedSpans(ReadableSpan):
    """One item in the processor's queue for all of a request's spans, so no trace has holes."""

    def __init__(self, count: int, build: Callable[[], Iterable[ReadableSpan]]) -> None:
        super().__init__("", _SAMPLED_CONTEXT, resource=Resource.get_empty())
        self.count, self.build = count, build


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
            max_export_batch_size=max(1, batch_spans // _SPANS_PER_REQUEST),
            export_timeout_millis=self._timeout * 1000,
        )
        self.sender = CountingSender(
            "otlp_traces", exporter, self._timeout, self._processor.shutdown
        )

    def add(self, ended: EndedRequest) -> None:
        count = 1 + len(ended.phases) + (ended.pause_before is not None)
        self._queue(count, partial(self._maker.spans, ended))

    def add_call(self, call: EndedCall) -> None:
        self._queue(1, lambda: [self._maker.call_span(call)])

    def add_task(self, task: TaskRecord) -> None:
        self._queue(1, lambda: [self._maker.task_span(task)])

    def export(self, spans: Sequence[ReadableSpan]) -> SpanExportResult:
        items = cast(Sequence[_QueuedSpans], spans)
        count = sum(item.count for item in items)
        built = PausingItems(
            count, lambda: (item.build() for item in items), lambda: self._pause(len(items))
        )
        sent = self.sender.send(count, built)
        return SpanExportResult.SUCCESS if sent else SpanExportResult.FAILURE

    def _queue(self, count: int, build: Callable[[], Iterable[ReadableSpan]]) -> None:
        # The limit is applied here, because the processor would drop without counting.
        if self.sender.accept(count, self._limit):
            self._processor.on_end(_QueuedSpans(count, build))

    def _pause(self, requests: int) -> float:
        """Spreads a batch's work over time, and less so as the queue fills."""
        # Over gRPC, the pauses count toward the timeout.
        longest = min(_LONG_PAUSE, self._timeout / 10 / requests)
        return max(SHORT_PAUSE, longest * (1 - 2 * self.sender.pending / self._limit))
