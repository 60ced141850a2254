"""An open task as another sidecar reads it, with no name that a caller chose."""

from typing import Any

import msgspec

from sidecar.ledger.hashed_names import stand_in
from sidecar.ledger.task import Task
from sidecar.ledger.task_calls import CallStart
from sidecar.ledger.task_time import SavedTime, TaskTime
from sidecar.observers import TraceIds
from sidecar.record import Hasher, Verdict


class SavedTask(msgspec.Struct, kw_only=True, omit_defaults=True):
    """`Task` says what each field is."""

    id: str
    name: str
    caller: str
    class_name: str
    submitted_at: float
    submitted_wall: float
    last_active_at: float
    time: SavedTime
    tenant: str | None = None
    team: str | None = None
    awaits_application: bool = False
    inferred: bool = False
    has_answer: bool = False
    began_unseen: bool = False
    withdrawn: bool = False
    trace: TraceIds | None = None
    in_flight: list[CallStart] = []
    answered: set[str] = set()
    calls: int = 0
    requests: int = 0
    served_calls: int = 0
    input_tokens: int = 0
    output_tokens: int = 0
    deadline_at: float | None = None
    last_ended_at: float | None = None
    result_at: float | None = None
    failed_at: float | None = None
    verdict: Verdict | None = None
    link_keys: str | None = None

    @classmethod
    def of(cls, task: Task, hasher: Hasher) -> "SavedTask":
        saved, trace = cls(**_fields(task)), task.trace
        # An inferred task's name is the sidecar's own.
        saved.name = task.name if task.inferred else stand_in(hasher, "task", task.name)
        saved.time = task.time.saved()
        saved.tenant = task.tenant and stand_in(hasher, "tenant", task.tenant)
        saved.in_flight = [
            call if isinstance(call, CallStart) else CallStart.of(call)
            for call in task.in_flight.values()
        ]
        if trace and trace.tracestate:  # A caller's text.
            saved.trace = TraceIds(
                trace.trace_id, trace.span_id, None, trace.sampled, trace.traceparent, None
            )
        return saved

    def task(self, shift: float = 0.0) -> Task:
        """`shift` turns the times of the clock that saved it into this one's."""
        values = _fields(self)
        values |= {name: values[name] + shift for name in _MOMENTS if values[name] is not None}
        values["time"], values["in_flight"] = TaskTime.restored(self.time, shift), {}
        task = Task(**values)
        for call in self.in_flight:
            moved = msgspec.structs.replace(call, submitted_at=call.submitted_at + shift)
            task.in_flight[call.id] = moved
            task.attempts[call.root_id] += 1
        return task


_MOMENTS = [name for name in SavedTask.__struct_fields__ if name.endswith("_at")]


def _fields(task: Task | SavedTask) -> dict[str, Any]:
    return {name: getattr(task, name) for name in SavedTask.__struct_fields__}
