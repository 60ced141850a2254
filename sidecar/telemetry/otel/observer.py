"""Hands ended requests to the signals that are switched on."""

import asyncio
from collections.abc import Callable, Sequence
from typing import TYPE_CHECKING

import msgspec

from sidecar.config import Config
from sidecar.observers import Detail, Observer, Sample, Tracer, UpstreamStatus, phases
from sidecar.record import Record
from sidecar.telemetry.otel import names
from sidecar.telemetry.otel.ended import Ended
from sidecar.telemetry.otel.settings import Settings
from sidecar.telemetry.otel.trace_context import TraceContext

if TYPE_CHECKING:
    from sidecar.telemetry.otel.metric_export import MetricExport
    from sidecar.telemetry.otel.span_export import SpanExport

FLUSH_SECONDS = 3.0


class Otel(Observer):
    name = "otel"

    def __init__(
        self,
        config: Config,
        settings: Settings,
        upstreams: Sequence[UpstreamStatus],
        model_label: Callable[[Record], str],
        spans: "SpanExport | None",
        metrics: "MetricExport | None",
    ) -> None:
        self.tracer: Tracer | None = None
        if settings.traces:
            self.tracer = TraceContext(
                settings.traces.sampling, config.tracing.keep_failed_and_late
            )
        self._upstreams = upstreams
        self._model_label = model_label
        self._spans = spans
        self._metrics = metrics
        self._exports = [export for export in (spans, metrics) if export]

    def samples(self) -> Sequence[Sample]:
        return [sample for export in self._exports for sample in export.samples()]

    def request_ended(self, record: Record, detail: Detail) -> None:
        kept = self.tracer is not None and self.tracer.keeps(record, detail)
        if not kept and self._metrics is None:
            return
        if kept:
            # Another thread reads it later, and by then the record may have gained a verdict.
            record = msgspec.structs.replace(record, verdicts=record.verdicts.copy())
        engines = (u.engine for u in self._upstreams if record.upstream in (None, u.name))
        ended = Ended(
            record=record,
            arrived_wall=detail.arrived_wall,
            operation=names.operation(record.dialect, record.route),
            provider=next(engines, None) or "unknown",
            model_label=self._model_label(record),
            late=detail.late,
            trace=detail.trace if kept else None,
            previous_attempt=detail.previous_attempt,
        )
        if kept and self._spans:
            self._spans.add(ended, phases(record, detail))
        if self._metrics:
            self._metrics.add(ended)

    async def close(self) -> None:
        """Sends what it can within `FLUSH_SECONDS`, and counts the rest as dropped."""
        await asyncio.gather(
            *(asyncio.to_thread(export.close, FLUSH_SECONDS) for export in self._exports)
        )
