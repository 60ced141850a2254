"""What a task needs to know of a call, which may be running in a sidecar that this one replaced."""

from collections.abc import Iterator

import msgspec

from sidecar.ledger.task_time import Doing, Span
from sidecar.ledger.timeline import Timeline
from sidecar.record import Cause, Outcome, Record


class CallStart(msgspec.Struct, gc=False):
    id: str
    root_id: str
    attempt: int
    submitted_at: float
    task_deadline_at: float | None

    @classmethod
    def of(cls, timeline: Timeline) -> "CallStart":
        deadline = timeline.hints.task_deadline
        deadline_at = None if deadline is None else timeline.arrived_at + deadline
        return cls(
            timeline.id, timeline.root_id, timeline.attempt, timeline.submitted_at, deadline_at
        )


class CallEnd(msgspec.Struct, gc=False):
    id: str
    root_id: str
    arrived_at: float
    ended_at: float
    # None if its sidecar died, so that nobody knows.
    outcome: Outcome | None
    spans: list[Span]
    team: str | None = None
    input_tokens: int = 0
    output_tokens: int = 0
    result_at: float | None = None
    calls_no_tool: bool = False
    acknowledged: bool = False

    @classmethod
    def of(cls, timeline: Timeline, record: Record, now: float) -> "CallEnd":
        return cls(
            id=timeline.id,
            root_id=timeline.root_id,
            arrived_at=timeline.arrived_at,
            ended_at=now,
            outcome=record.outcome,
            spans=[*_spans(timeline, record.engine_wait_s, now)],
            team=record.team,
            input_tokens=record.input_tokens or 0,
            output_tokens=record.output_tokens or 0,
            result_at=None if record.final_s is None else timeline.submitted_at + record.final_s,
            calls_no_tool=not (timeline.reply.calls or timeline.reply.unreadable),
            acknowledged=record.cause is Cause.ACKNOWLEDGED,
        )

    @classmethod
    def unknown(cls, call: CallStart, last_seen_at: float) -> "CallEnd":
        spans = [*spans_so_far(call, last_seen_at)]
        return cls(call.id, call.root_id, call.submitted_at, last_seen_at, None, spans)


def spans_so_far(call: Timeline | CallStart, now: float) -> Iterator[Span]:
    if isinstance(call, CallStart):
        yield call.submitted_at, now, Doing.UNSPLIT
    else:
        yield from _spans(call, _engine_wait_so_far(call, now), now)


def _engine_wait_so_far(timeline: Timeline, now: float) -> float | None:
    if timeline.dispatched_at is None or not timeline.stream or timeline.reply.unreadable:
        return None
    whole_wait = timeline.wait_until(timeline.reply.pace.first_at or now)
    return whole_wait - timeline.wait_until(timeline.dispatched_at)


def _spans(timeline: Timeline, engine_wait: float | None, now: float) -> Iterator[Span]:
    sent_at = now if timeline.dispatched_at is None else timeline.dispatched_at
    work_began_at = sent_at + (engine_wait or 0)
    yield timeline.submitted_at, timeline.arrived_at, Doing.WAITING
    yield timeline.uploaded_at, work_began_at, Doing.WAITING
    yield work_began_at, now, Doing.UNSPLIT if engine_wait is None else Doing.MODEL
