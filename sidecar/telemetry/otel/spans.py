"""Spans: one for each request, a child for each phase, and a root for a task or a retried call.

Names follow version 1.41.0 of the semantic conventions, whose Python constants for `gen_ai.` are
deprecated. What no convention covers goes under `llm_sidecar.`.
"""

from collections.abc import Iterator, Mapping

import msgspec
from opentelemetry.attributes import BoundedAttributes
from opentelemetry.sdk.resources import Resource
from opentelemetry.sdk.trace import ReadableSpan, SpanLimits
from opentelemetry.sdk.util.instrumentation import InstrumentationScope
from opentelemetry.trace import Link, SpanContext, SpanKind, Status, StatusCode, TraceFlags
from opentelemetry.util.types import AttributeValue

from sidecar import __version__
from sidecar.observers import Detail, PhaseSpan, TraceIds, phases, root_span_id, since_arrival
from sidecar.record import Outcome, Record, TaskRecord, Verdict, WaitSource, epoch_seconds
from sidecar.telemetry.model_labels import OTHER

SCOPE = InstrumentationScope(
    "llm-slo-sidecar", __version__, "https://opentelemetry.io/schemas/1.41.0"
)
# The caller's own doing, which is no error of a server's span, and burns no budget either.
_NOT_ERRORS = (Outcome.COMPLETED, Outcome.CLIENT_ERROR, Outcome.CANCELLED)
_SAMPLED = TraceFlags(TraceFlags.SAMPLED)
_UNSET = Status(StatusCode.UNSET)
# Phoenix works out a span's kind from `gen_ai.operation.name`, and calls any other span unknown.
_STEP = {"openinference.span.kind": "CHAIN"}
# Listed one by one, so that no new field of the record leaves the process unconsidered.
_RECORD_FIELDS = (
    *("id", "root_id", "parent_id", "attempt", "link", "team", "upstream", "outcome", "cause"),
    *("deadline_s", "before_s", "queue_s", "engine_wait_s", "engine_wait_source", "wait_s"),
    *("load_s", "first_token_s", "first_usable_s", "final_s", "tpot_s", "silence_s"),
    *("client_stall_s", "token_source", "served_by", "charge", "currency"),
)
_RECORD_ATTRIBUTES = {f"llm_sidecar.{field}": field for field in _RECORD_FIELDS}
_CALL_FIELDS = ("root_id", "team", "wait_s", "first_token_s", "final_s")
_TASK_FIELDS = (
    *("id", "inferred", "team", "calls", "requests", "failed_calls", "final_s", "waiting_s"),
    *("model_s", "unsplit_s", "between_calls_s", "ended_by", "verdict"),
)


class EndedRequest(msgspec.Struct, gc=False):
    record: Record
    arrived_wall: float
    operation: str
    provider: str
    model_label: str
    error_type: str | None
    late: bool
    # None unless its spans are kept.
    trace: TraceIds | None
    phases: list[PhaseSpan]
    previous_attempt: TraceIds | None
    pause_before: PhaseSpan | None


class EndedCall(msgspec.Struct, gc=False):
    name: str
    trace: TraceIds
    # Of the attempt that completed, or else of the last to end.
    record: Record
    submitted_wall: float
    ended_wall: float
    late: bool


def span_name(operation: str, model_label: str) -> str:
    """Backends index span names, so the name has the model's bounded label."""
    return operation if model_label == OTHER else f"{operation} {model_label}"


def is_shown(phase: PhaseSpan) -> bool:
    """Viewers show a span under 1 ms as "0ms", and may put it after the one that follows it."""
    return phase.end - phase.start >= 0.001


def context_of(trace: TraceIds) -> SpanContext:
    return SpanContext(int(trace.trace_id, 16), int(trace.span_id, 16), False, _SAMPLED)


def phase_spans(record: Record, detail: Detail) -> list[PhaseSpan]:
    """The phases that took any time, and then the time at the engine that none of them covers."""
    found = phases(record, detail)
    has_output = record.first_token_s is not None or any(p.name == "generation" for p in found)
    if found and record.upstream and not (has_output and record.outcome is Outcome.COMPLETED):
        name, last = "after_last_output" if has_output else "engine", found[-1]
        ended = since_arrival(record, record.ended_s) or 0.0
        found.append(PhaseSpan(name, last.end, ended, last.estimated))
    return [phase for phase in found if is_shown(phase)]


class SpanMaker:
    def __init__(self, resource: Resource, scheme: str) -> None:
        self._scheme = scheme
        self._resource = resource
        self._limits = SpanLimits()

    def spans(self, ended: EndedRequest) -> Iterator[ReadableSpan]:
        assert ended.trace is not None
        record, context = ended.record, context_of(ended.trace)
        arrived = round(ended.arrived_wall * 1e9)
        caller = None
        if ended.trace.parent_span_id:
            caller = SpanContext(context.trace_id, int(ended.trace.parent_span_id, 16), True)
        yield ReadableSpan(
            span_name(ended.operation, ended.model_label),
            context,
            caller,
            self._resource,
            self._limited(_request_attributes(ended, self._scheme)),
            links=[Link(context_of(ended.previous_attempt))] if ended.previous_attempt else [],
            kind=SpanKind.SERVER,
            status=_status(record),
            start_time=arrived,
            end_time=arrived + round((since_arrival(record, record.ended_s) or 0) * 1e9),
            instrumentation_scope=SCOPE,
        )
        steps = [(phase, context) for phase in ended.phases]
        if ended.pause_before and caller:
            steps.append((ended.pause_before, caller))
        for number, (phase, parent) in enumerate(steps, 1):
            # Not a random id, so that a retried export repeats the same span.
            yield ReadableSpan(
                phase.name,
                SpanContext(context.trace_id, context.span_id ^ number, False, _SAMPLED),
                parent,
                self._resource,
                self._limited(_phase_attributes(record, phase)),
                start_time=arrived + round(phase.start * 1e9),
                end_time=arrived + round(phase.end * 1e9),
                instrumentation_scope=SCOPE,
            )

    def call_span(self, call: EndedCall) -> ReadableSpan:
        """It has no `gen_ai.` attribute, or viewers would count it as one more call to a model."""
        record = call.record
        failed_once = record.attempt == 1 and record.outcome is not Outcome.COMPLETED
        attributes = {f"llm_sidecar.{name}": getattr(record, name) for name in _CALL_FIELDS}
        attributes |= {
            **_STEP,
            "llm_sidecar.class": record.class_name,
            "llm_sidecar.late": call.late,
        }
        return ReadableSpan(
            call.name + (" (failed)" if failed_once else " (retried)"),
            context_of(call.trace),
            None,
            self._resource,
            self._limited(_known(attributes)),
            status=_status(record),
            start_time=round(call.submitted_wall * 1e9),
            end_time=round(call.ended_wall * 1e9),
            instrumentation_scope=SCOPE,
        )

    def task_span(self, task: TaskRecord) -> ReadableSpan:
        assert task.trace_id is not None
        ids = int(task.trace_id, 16), int(root_span_id(task.trace_id), 16)
        began = round(epoch_seconds(task.submitted_at) * 1e9)
        attributes = {f"llm_sidecar.task.{name}": getattr(task, name) for name in _TASK_FIELDS}
        # It has no token counts, because viewers add up those of the spans under it.
        attributes |= {
            "gen_ai.operation.name": "invoke_agent",
            "llm_sidecar.class": task.class_name,
            "llm_sidecar.late": task.verdict is Verdict.MISSED,
        }
        failed = task.verdict is Verdict.MISSED and task.final_s is None
        return ReadableSpan(
            "invoke_agent",
            SpanContext(*ids, False, _SAMPLED),
            None,
            self._resource,
            self._limited(_known(attributes)),
            status=Status(StatusCode.ERROR, "no result") if failed else _UNSET,
            start_time=began,
            end_time=began + round((task.ended_s or 0) * 1e9),
            instrumentation_scope=SCOPE,
        )

    def _limited(self, attributes: dict[str, AttributeValue]) -> Mapping[str, AttributeValue]:
        count, length = self._limits.max_span_attributes, self._limits.max_span_attribute_length
        if length is None and (count is None or len(attributes) <= count):
            return attributes
        return BoundedAttributes(count, attributes, max_value_len=length)


def _status(record: Record) -> Status:
    if record.outcome in _NOT_ERRORS:
        return _UNSET
    text = f"{record.outcome}: {record.cause}" if record.cause else str(record.outcome)
    if record.status and record.status >= 400:
        text += f" (HTTP {record.status})"
    return Status(StatusCode.ERROR, text)


def _request_attributes(ended: EndedRequest, scheme: str) -> dict[str, AttributeValue]:
    record = ended.record
    attributes: dict[str, AttributeValue | None] = {
        "gen_ai.operation.name": ended.operation,
        "gen_ai.provider.name": ended.provider,
        "error.type": ended.error_type,
        "gen_ai.request.model": record.model,
        "gen_ai.request.stream": record.stream,
        "gen_ai.response.model": record.served_model,
        "gen_ai.response.finish_reasons": (record.finish_reason,) if record.finish_reason else None,
        "gen_ai.usage.input_tokens": record.input_tokens,
        "gen_ai.usage.cache_read.input_tokens": record.cached_tokens,
        "gen_ai.usage.output_tokens": record.output_tokens,
        "gen_ai.usage.reasoning.output_tokens": record.reasoning_tokens,
        "http.request.method": "POST",
        "http.route": record.route,
        # The rest of the path is the caller's own text, which may be anything.
        "url.path": record.route,
        "url.scheme": scheme,
        "http.response.status_code": record.status,
        "http.request.resend_count": record.attempt - 1 or None,
        "llm_sidecar.class": record.class_name,
        "llm_sidecar.late": ended.late,
        "llm_sidecar.task.id": record.task_id,
    }
    for name, field in _RECORD_ATTRIBUTES.items():
        attributes[name] = getattr(record, field)
    for objective, verdict in record.verdicts.items():
        attributes[f"llm_sidecar.verdict.{objective}"] = verdict
    return _known(attributes)


def _known(attributes: Mapping[str, AttributeValue | None]) -> dict[str, AttributeValue]:
    return {name: value for name, value in attributes.items() if value is not None}


def _phase_attributes(record: Record, phase: PhaseSpan) -> dict[str, AttributeValue]:
    attributes: dict[str, AttributeValue] = {**_STEP, "llm_sidecar.estimated": phase.estimated}
    if phase.name == "engine_wait":
        source = record.engine_wait_source
        attributes["llm_sidecar.engine_wait_source"] = source
        attributes["llm_sidecar.includes_prefill"] = source is WaitSource.UPPER_BOUND
    return attributes
