"""Puts the attempts at a call, and the calls of a task, in one trace under one root span.

Viewers such as Phoenix ignore links, and a span cannot gain a parent once it has been sent. So an
attempt that fails is sent as the child of a root span, which follows when no retry can come.
"""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, replace

from sidecar.ledger.lineage import Lineage
from sidecar.ledger.task import Task
from sidecar.ledger.timeline import Timeline
from sidecar.observers import Detail, PhaseSpan, TraceIds
from sidecar.record import Outcome, Record, Verdict
from sidecar.telemetry.otel.settings import TraceSettings
from sidecar.telemetry.otel.trace_context import TraceContext


@dataclass(slots=True)
class Call:
    """A request with its retries, whose root span has not been sent."""

    trace: TraceIds
    # The attempt that completed, or else the last to end.
    result: tuple[Record, Detail] | None = None
    ended_wall: float = 0.0
    late: bool = False


class Nesting(TraceContext):
    def __init__(
        self, settings: TraceSettings, keep_failed_and_late: bool, send: Callable[[Call], None]
    ) -> None:
        super().__init__(settings, keep_failed_and_late)
        self._send = send
        self._calls: dict[Lineage, Call] = {}

    def arrived(
        self,
        timeline: Timeline,
        headers: Mapping[str, str],
        lineage: Lineage | None,
        task: Task | None,
    ) -> None:
        root = task.trace if task else None
        if root is None and lineage and (call := self._call_of(lineage)):
            root = call.trace
        timeline.trace = self.begin(headers.get("traceparent"), headers.get("tracestate"), root)
        # In a caller's trace, its own spans say what it did meanwhile.
        if _is_under(timeline.trace, root):
            timeline.pause_before = _pause(timeline.arrived_at, lineage, task)

    def ended(
        self,
        timeline: Timeline,
        lineage: Lineage,
        task: Task | None,
        record: Record,
        detail: Detail,
    ) -> None:
        awaits_retry = not (lineage.completed or lineage.withdrawn)
        call = self._call_of(lineage) if awaits_retry else self._calls.get(lineage)
        trace = detail.trace = timeline.trace
        if call and task and task.trace is None:
            # The task was not known when its first attempt failed. Its span is the root instead.
            task.trace, call = self._calls.pop(lineage).trace, None
        if trace and self.keeps(record, detail):
            record.trace_id = trace.trace_id
            for owner in () if trace.sampled else (call, task):
                if owner and owner.trace and _is_under(trace, owner.trace):
                    owner.trace = replace(owner.trace, sampled=True)
        if call and trace and _is_under(trace, call.trace):
            call.ended_wall = detail.ended_wall
            if call.result is None or call.result[0].outcome is not Outcome.COMPLETED:
                call.result = record, detail

    def closed(self, lineage: Lineage) -> None:
        call = self._calls.pop(lineage, None)
        if call and call.result and call.trace.sampled:
            call.late = Verdict.MISSED in lineage.verdicts.values()
            self._send(call)

    def _call_of(self, lineage: Lineage) -> Call | None:
        """None if its attempts have another parent, or one has been sent with none."""
        is_new = lineage.in_flight and lineage not in self._calls
        if is_new and (root := lineage.in_flight[0].put_under_root()):
            self._calls[lineage] = Call(root)
        return self._calls.get(lineage)


def _is_under(trace: TraceIds, root: TraceIds | None) -> bool:
    parent = trace.trace_id, trace.parent_span_id
    return root is not None and parent == (root.trace_id, root.span_id)


def _pause(arrived_at: float, lineage: Lineage | None, task: Task | None) -> PhaseSpan | None:
    """The time until this arrival in which the caller had nothing in flight."""
    if lineage:
        since = lineage.ended_at - arrived_at
        return None if lineage.in_flight else PhaseSpan("retry_wait", since, 0)
    if task and task.last_ended_at is not None and not task.in_flight:
        return PhaseSpan("between_calls", task.last_ended_at - arrived_at, 0)
    return None
