"""Gives each request its place in a trace with the SDK's propagator and samplers."""

from opentelemetry.sdk.trace.id_generator import RandomIdGenerator
from opentelemetry.sdk.trace.sampling import Decision, ParentBased, TraceIdRatioBased
from opentelemetry.trace import (
    NonRecordingSpan,
    SpanContext,
    TraceFlags,
    get_current_span,
    set_span_in_context,
)
from opentelemetry.trace.propagation.tracecontext import TraceContextTextMapPropagator

from sidecar.observers import Detail, TraceIds
from sidecar.record import Outcome, Record
from sidecar.telemetry.otel.settings import TraceSettings

_PROPAGATOR = TraceContextTextMapPropagator()
_IDS = RandomIdGenerator()


class TraceContext:
    def __init__(self, settings: TraceSettings, keep_failed_and_late: bool) -> None:
        by_ratio = TraceIdRatioBased(settings.ratio)
        self._sampler = ParentBased(by_ratio) if settings.follows_parent else by_ratio
        self._propagates = settings.propagates
        self._keep_failed_and_late = keep_failed_and_late

    def begin(
        self, traceparent: str | None, tracestate: str | None, root: TraceIds | None = None
    ) -> TraceIds:
        """With the caller's headers. If they name no trace, it goes under `root`."""
        # The propagator would accept a trailing newline, and would rewrite `tracestate`.
        joins = self._propagates and traceparent and "\n" not in traceparent
        context = _PROPAGATOR.extract({"traceparent": traceparent} if joins else {})
        caller = get_current_span(context).get_span_context()
        has_caller = caller.is_valid
        if root and not has_caller:
            ids = int(root.trace_id, 16), int(root.span_id, 16)
            caller = SpanContext(*ids, False, TraceFlags(root.sampled))
            context = set_span_in_context(NonRecordingSpan(caller))
        trace_id, span_id = caller.trace_id or _IDS.generate_trace_id(), _IDS.generate_span_id()
        decision = self._sampler.should_sample(context, trace_id, "").decision
        sampled = decision is Decision.RECORD_AND_SAMPLE
        if self._propagates:
            flags = TraceFlags(caller.trace_flags & TraceFlags.RANDOM_TRACE_ID | sampled)
            span = NonRecordingSpan(SpanContext(trace_id, span_id, False, flags))
            headers: dict[str, str] = {}
            _PROPAGATOR.inject(headers, set_span_in_context(span, context))
            traceparent = headers["traceparent"]
            tracestate = tracestate if has_caller else None
        parent_id = f"{caller.span_id:016x}" if caller.is_valid else None
        return TraceIds(
            f"{trace_id:032x}", f"{span_id:016x}", parent_id, sampled, traceparent or "", tracestate
        )

    def keeps(self, record: Record, detail: Detail) -> bool:
        """Whether this ended request's spans will be exported."""
        if detail.trace is None:
            return False
        # A retry is kept with the failure that it follows.
        failed = record.outcome is not Outcome.COMPLETED or record.attempt > 1
        return detail.trace.sampled or (self._keep_failed_and_late and (failed or detail.late))
