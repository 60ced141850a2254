"""An ended request as spans: one for the request, and a child for each phase."""

from collections.abc import Mapping, Sequence

from opentelemetry.attributes import BoundedAttributes
from opentelemetry.sdk.resources import Resource
from opentelemetry.sdk.trace import ReadableSpan, SpanLimits
from opentelemetry.sdk.util.instrumentation import InstrumentationScope
from opentelemetry.trace import Link, SpanContext, SpanKind, Status, StatusCode, TraceFlags
from opentelemetry.util.types import AttributeValue

from sidecar import __version__
from sidecar.observers import PhaseSpan, Trace, since_arrival
from sidecar.record import Outcome, Record, WaitSource
from sidecar.telemetry.model_labels import OTHER
from sidecar.telemetry.otel import names
from sidecar.telemetry.otel.ended import Ended
from sidecar.telemetry.otel.trace_context import new_span_id

# The caller's own doing, which is no error of a server's span, and burns no budget either.
_NOT_ERRORS = (Outcome.COMPLETED, Outcome.CLIENT_ERROR, Outcome.CANCELLED)
_SAMPLED = TraceFlags(TraceFlags.SAMPLED)
_UNSET = Status(StatusCode.UNSET)
# Listed one by one, so that no new field of the record leaves the process unconsidered.
_RECORD_FIELDS = (
    *("id", "root_id", "parent_id", "attempt", "link", "upstream", "outcome", "cause"),
    *("deadline_s", "before_s", "queue_s", "engine_wait_s", "engine_wait_source", "wait_s"),
    *("load_s", "first_token_s", "first_usable_s", "final_s", "tpot_s", "silence_s"),
    *("client_stall_s", "token_source", "served_by", "charge", "currency"),
)


def context_of(trace: Trace) -> SpanContext:
    return SpanContext(int(trace.trace_id, 16), int(trace.span_id, 16), False, _SAMPLED)


class SpanMaker:
    def __init__(self, resource: Resource, scheme: str) -> None:
        self._scheme = scheme
        self._resource = resource
        self._scope = InstrumentationScope(names.SCOPE, __version__, names.SCHEMA_URL)
        self._limits = SpanLimits()

    def spans(self, ended: Ended, phases: Sequence[PhaseSpan]) -> list[ReadableSpan]:
        assert ended.trace is not None
        record, context = ended.record, context_of(ended.trace)
        arrived = round(ended.arrived_wall * 1e9)
        caller = None
        if ended.trace.parent_span_id:
            caller = SpanContext(context.trace_id, int(ended.trace.parent_span_id, 16), True)
        # Backends index span names, so the name has the bounded label.
        model = "" if ended.model_label == OTHER else f" {ended.model_label}"
        request = ReadableSpan(
            ended.operation + model,
            context,
            caller,
            self._resource,
            self._limited(_request_attributes(ended, self._scheme)),
            links=[Link(context_of(ended.previous_attempt))] if ended.previous_attempt else [],
            kind=SpanKind.SERVER,
            status=_status(record),
            start_time=arrived,
            end_time=arrived + round((since_arrival(record, record.ended_s) or 0) * 1e9),
            instrumentation_scope=self._scope,
        )
        children = (
            ReadableSpan(
                phase.name,
                SpanContext(context.trace_id, new_span_id(), False, _SAMPLED),
                context,
                self._resource,
                self._limited(_phase_attributes(record, phase)),
                start_time=arrived + round(phase.start * 1e9),
                end_time=arrived + round(phase.end * 1e9),
                instrumentation_scope=self._scope,
            )
            for phase in phases
        )
        return [request, *children]

    def _limited(self, attributes: dict[str, AttributeValue]) -> Mapping[str, AttributeValue]:
        count, length = self._limits.max_span_attributes, self._limits.max_span_attribute_length
        if length is None and (count is None or len(attributes) <= count):
            return attributes
        return BoundedAttributes(count, attributes, max_value_len=length)


def _status(record: Record) -> Status:
    if record.outcome in _NOT_ERRORS:
        return _UNSET
    return Status(StatusCode.ERROR, str(record.cause or record.outcome))


def _request_attributes(ended: Ended, scheme: str) -> dict[str, AttributeValue]:
    record = ended.record
    attributes: dict[str, AttributeValue | None] = {
        names.OPERATION: ended.operation,
        names.PROVIDER: ended.provider,
        names.ERROR_TYPE: ended.error_type,
        names.REQUEST_MODEL: record.model,
        names.REQUEST_STREAM: record.stream,
        names.RESPONSE_MODEL: record.served_model,
        names.FINISH_REASONS: (record.finish_reason,) if record.finish_reason else None,
        names.INPUT_TOKENS: record.input_tokens,
        names.CACHED_TOKENS: record.cached_tokens,
        names.OUTPUT_TOKENS: record.output_tokens,
        names.REASONING_TOKENS: record.reasoning_tokens,
        names.HTTP_METHOD: "POST",
        names.HTTP_ROUTE: record.route,
        # The rest of the path is the caller's own text, which may be anything.
        names.URL_PATH: record.route,
        names.URL_SCHEME: scheme,
        names.HTTP_STATUS: record.status,
        names.HTTP_RESEND_COUNT: record.attempt - 1 or None,
        names.OWN + "class": record.class_name,
        names.OWN + "late": ended.late,
    }
    for field in _RECORD_FIELDS:
        attributes[names.OWN + field] = getattr(record, field)
    for objective, verdict in record.verdicts.items():
        attributes[f"{names.OWN}verdict.{objective}"] = verdict
    return {name: value for name, value in attributes.items() if value is not None}


def _phase_attributes(record: Record, phase: PhaseSpan) -> dict[str, AttributeValue]:
    attributes: dict[str, AttributeValue] = {names.OWN + "estimated": phase.estimated}
    if phase.name == "engine_wait":
        source = record.engine_wait_source
        attributes[names.OWN + "engine_wait_source"] = source
        attributes[names.OWN + "includes_prefill"] = source is WaitSource.UPPER_BOUND
    return attributes
