"""Hands ended requests to the signals that are switched on."""

import asyncio
import sys
from collections.abc import Callable, Sequence

import msgspec
from opentelemetry.sdk.resources import Resource

from sidecar import __version__
from sidecar.config import Config
from sidecar.observers import Detail, Observer, Sample, UpstreamStatus
from sidecar.record import Outcome, Record, TaskRecord
from sidecar.telemetry.otel.export import take_over_sdk_logs
from sidecar.telemetry.otel.metric_export import MetricExport
from sidecar.telemetry.otel.nesting import Call, Nesting
from sidecar.telemetry.otel.settings import OtelSettings
from sidecar.telemetry.otel.span_export import SpanExport
from sidecar.telemetry.otel.spans import (
    SCOPE,
    EndedCall,
    EndedRequest,
    is_shown,
    phase_spans,
    span_name,
)

FLUSH_SECONDS = 3.0
_CHAT_DIALECTS = ("openai_chat", "openai_responses", "anthropic", "cohere")


class Otel(Observer):
    name = "otel"

    def __init__(
        self,
        config: Config,
        settings: OtelSettings,
        upstreams: Sequence[UpstreamStatus],
        model_label: Callable[[Record], str],
    ) -> None:
        take_over_sdk_logs()
        # By default the event loop would wait 5 ms for an export thread to give up the GIL.
        sys.setswitchinterval(min(sys.getswitchinterval(), 0.001))
        resource, traces, metrics = _ServiceResource(), settings.traces, settings.metrics
        scheme = "https" if config.tls else "http"
        keep = config.tracing.keep_failed_and_late
        self.tracer = Nesting(traces, keep, self._call_ended) if traces else None
        self._spans = SpanExport(traces, resource, scheme) if traces else None
        self._metrics = MetricExport(metrics, resource, config) if metrics else None
        self._senders = [export.sender for export in (self._spans, self._metrics) if export]
        self._upstreams = upstreams
        self._model_label = model_label

    def samples(self) -> Sequence[Sample]:
        return [sample for sender in self._senders for sample in sender.samples()]

    def request_ended(self, record: Record, detail: Detail) -> None:
        kept = self.tracer is not None and self.tracer.keeps(record, detail)
        if not kept and self._metrics is None:
            return
        if kept:
            # Another thread reads it later, and by then the record may have gained a verdict.
            record = msgspec.structs.replace(record, verdicts=record.verdicts.copy())
        pause = detail.pause_before
        engines = (u.engine for u in self._upstreams if record.upstream in (None, u.name))
        ended = EndedRequest(
            record=record,
            arrived_wall=detail.arrived_wall,
            operation=_operation(record),
            provider=next(engines, None) or "unknown",
            model_label=self._model_label(record),
            error_type=None if record.outcome in (None, Outcome.COMPLETED) else str(record.outcome),
            late=detail.late,
            trace=detail.trace if kept else None,
            phases=phase_spans(record, detail) if kept else [],
            previous_attempt=detail.previous_attempt,
            pause_before=pause if pause and is_shown(pause) else None,
        )
        if kept and self._spans:
            self._spans.add(ended)
        if self._metrics:
            self._metrics.add(ended)

    def task_ended(self, task: TaskRecord) -> None:
        if self._spans and task.trace_id:
            self._spans.add_task(task)

    async def close(self) -> None:
        """Sends what it can within `FLUSH_SECONDS`, and counts the rest as dropped."""
        await asyncio.gather(
            *(asyncio.to_thread(sender.close, FLUSH_SECONDS) for sender in self._senders)
        )

    def _call_ended(self, call: Call) -> None:
        assert self._spans
        assert call.result
        record, detail = call.result
        name = span_name(_operation(record), self._model_label(record))
        began = detail.arrived_wall - (record.before_s or 0)
        self._spans.add_call(EndedCall(name, call.trace, record, began, call.ended_wall, call.late))


class _ServiceResource(Resource):
    """The resource that the SDK detects, with the sidecar's name and version as defaults."""

    def __init__(self) -> None:
        detected = Resource.create()
        attributes = {"service.version": __version__, **detected.attributes}
        if str(attributes["service.name"]).startswith("unknown_service"):
            attributes["service.name"] = SCOPE.name
        super().__init__(attributes, detected.schema_url)

    def __hash__(self) -> int:
        # The encoder hashes it for each span, and the SDK's hash writes it as JSON each time.
        return 0


def _operation(record: Record) -> str:
    if record.dialect == "openai_embeddings" or record.route in ("/api/embed", "/api/embeddings"):
        return "embeddings"
    if record.dialect in _CHAT_DIALECTS or record.route == "/api/chat":
        return "chat"
    return "generate_content" if record.dialect == "opaque" else "text_completion"
