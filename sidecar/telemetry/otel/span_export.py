"""Queues ended requests, then builds and sends their spans on a thread.

The SDK's batch processor takes finished spans, which the event loop would have to build.
"""

from collections import deque
from functools import partial

from opentelemetry.sdk.trace import ReadableSpan
from opentelemetry.sdk.trace.export import SpanExporter, SpanExportResult

from sidecar.observers import PhaseSpan
from sidecar.telemetry.otel.ended import Ended
from sidecar.telemetry.otel.export import SHORT_PAUSE, Export, Paced
from sidecar.telemetry.otel.settings import Batching
from sidecar.telemetry.otel.spans import SpanMaker

_Queued = tuple[Ended, list[PhaseSpan]]
_LONG_PAUSE = 0.002


class SpanExport(Export):
    def __init__(self, exporter: SpanExporter, maker: SpanMaker, batching: Batching) -> None:
        super().__init__("otlp_traces", batching.delay)
        self._exporter = exporter
        self._maker = maker
        self._batching = batching
        self._queue: deque[_Queued] = deque()
        self._queued_spans = 0

    def add(self, ended: Ended, phases: list[PhaseSpan]) -> None:
        """A request's spans are queued, sent and dropped together, so no trace has holes."""
        count = 1 + len(phases)
        with self._lock:
            if self._closing or self._queued_spans + count > self._batching.max_queued_spans:
                self._dropped += count
                due = True
            else:
                self._queue.append((ended, phases))
                self._queued_spans += count
                self._pending += count
                due = self._queued_spans >= self._batching.max_batch_spans
        if due:
            self._wake.set()

    def _round(self) -> None:
        # What arrives meanwhile waits for a round of its own, or batches would shrink to nothing.
        left = self._queued_spans
        while left > 0 and not self._closed:
            batch, count = self._take()
            left -= count
            self._send(count, partial(self._export, batch))

    def _take(self) -> tuple[Paced[_Queued], int]:
        batch: Paced[_Queued] = Paced(pause=self._pause)
        count = 0
        with self._lock:
            while self._queue:
                size = 1 + len(self._queue[0][1])
                if batch and count + size > self._batching.max_batch_spans:
                    break
                batch.append(self._queue.popleft())
                count += size
            self._queued_spans -= count
        return batch, count

    def _export(self, batch: Paced[_Queued]) -> bool:
        spans: Paced[ReadableSpan] = Paced(pause=self._pause)
        for ended, phases in batch:
            spans += self._maker.spans(ended, phases)
        try:
            return self._exporter.export(spans) is SpanExportResult.SUCCESS
        finally:
            # A failure leaves these frames in a cycle with its traceback, until a full collection.
            batch.clear()
            spans.clear()

    def _pause(self) -> float:
        """A batch done in one burst takes half of the event loop's time for as long as it lasts."""
        limits = self._batching
        behind = self._queued_spans >= min(limits.max_batch_spans, limits.max_queued_spans / 4)
        if behind or self._closing:
            return SHORT_PAUSE
        # However large a batch may be, its pauses must not use up the exporter's timeout.
        return max(SHORT_PAUSE, min(_LONG_PAUSE, 1 / limits.max_batch_spans))

    def _disconnect(self) -> None:
        self._exporter.shutdown()
