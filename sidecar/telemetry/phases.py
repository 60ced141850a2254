"""Cuts an ended request into the phases whose start and end are known."""

import msgspec

from sidecar.observers import Detail
from sidecar.record import Record, WaitSource

# Most bodies come with their headers, and a span for that would be noise in every trace.
_SHORTEST_UPLOAD = 0.001


class PhaseSpan(msgspec.Struct, gc=False):
    name: str
    # Seconds since this attempt arrived.
    start: float
    end: float
    # One of its ends was worked out, not seen or reported.
    estimated: bool = False


def since_arrival(record: Record, since_submission: float | None) -> float | None:
    return None if since_submission is None else since_submission - (record.before_s or 0)


def phases(record: Record, detail: Detail) -> list[PhaseSpan]:
    uploaded = record.upload_s or 0.0
    found = [PhaseSpan("upload", 0, uploaded)] if uploaded >= _SHORTEST_UPLOAD else []
    if record.queue_s is not None:
        sent = uploaded + record.queue_s
        if record.upstream is not None or record.queue_s > 0:
            found.append(PhaseSpan("queue", uploaded, sent))
        if record.upstream is not None:
            found += _at_engine(record, detail, sent)
    # An engine's own figures come from another clock, and may overshoot ours.
    ended = since_arrival(record, record.ended_s) or 0.0
    for span in found:
        if not span.start <= span.end <= ended:
            span.start, span.end = min(span.start, ended), min(max(span.start, span.end), ended)
    return found


def _at_engine(record: Record, detail: Detail, sent: float) -> list[PhaseSpan]:
    source = record.engine_wait_source
    estimated = source is not WaitSource.REPORTED
    first = since_arrival(record, record.first_token_s)
    last = since_arrival(record, detail.last_output_s)
    found = []
    if record.engine_wait_s is not None and source is not WaitSource.UNKNOWN:
        began = sent + record.engine_wait_s
        began = began if first is None else min(began, first)
        found.append(PhaseSpan("engine_wait", sent, began, estimated))
        if source is not WaitSource.UPPER_BOUND:
            if first is not None:
                found.append(PhaseSpan("prefill", began, first, estimated))
            elif not record.stream and record.prefill_s is not None and last is not None:
                prefilled = min(began + record.prefill_s, last)
                found.append(PhaseSpan("prefill", began, prefilled, estimated))
                found.append(PhaseSpan("generation", prefilled, last, estimated))
    if first is None or last is None:
        return found
    if not detail.reasoning_seen:
        return [*found, PhaseSpan("generation", first, last)]
    usable = since_arrival(record, record.first_usable_s)
    if usable is None:
        return [*found, PhaseSpan("reasoning", first, last)]
    return [*found, PhaseSpan("reasoning", first, usable), PhaseSpan("generation", usable, last)]
