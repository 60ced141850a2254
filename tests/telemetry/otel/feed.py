"""Drives the observer with records, as the tracker would."""

from sidecar.observers import Detail
from sidecar.record import Outcome, Record, WaitSource

ARRIVED = 1_800_000_000.0
TRACE_ID, CALLER_SPAN = "4bf92f3577b34da6a3ce929d0e0e4736", "00f067aa0ba902b7"
TRACEPARENT = f"00-{TRACE_ID}-{CALLER_SPAN}-01"
# A stream that was submitted 10 s before it arrived, and passed through every phase.
_RECORD = {
    "id": "r1",
    "root_id": "r1",
    "received_at": "2027-01-15T08:00:00.000000Z",
    "class_name": "interactive",
    "model": "m",
    "route": "/v1/chat/completions",
    "dialect": "openai_chat",
    "stream": True,
    "upstream": "engine",
    "before_s": 10.0,
    "upload_s": 0.5,
    "queue_s": 1.5,
    "engine_wait_s": 3.0,
    "engine_wait_source": WaitSource.REPORTED,
    "first_token_s": 16.0,
    "first_usable_s": 18.0,
    "ended_s": 22.0,
    "tpot_s": 0.05,
    "status": 200,
    "outcome": Outcome.COMPLETED,
}
_DETAIL = {"arrived_wall": ARRIVED, "last_output_s": 21.0, "reasoning_seen": True}
SPANS_EACH = 7


def ended(**changes):
    """A record and its detail. Each change goes to the one that has that field."""
    detail = {name: changes.pop(name) for name in list(changes) if name in Detail.__slots__}
    return Record(**_RECORD | changes), Detail(0, (), 0.0, **_DETAIL | detail)


def feed(otel, traceparent=None, tracestate=None, **changes):
    trace = otel.tracer and otel.tracer.begin(traceparent, tracestate)
    record, detail = ended(trace=trace, **changes)
    otel.request_ended(record, detail)
    return record, detail


def health(otel, exporter="otlp_traces"):
    """Up, written and dropped."""
    values = {s.name: s.value for s in otel.samples() if s.labels == {"exporter": exporter}}
    return tuple(values[f"exporter_{name}"] for name in ("up", "written_total", "dropped_total"))
