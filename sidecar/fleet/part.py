"""One replica's part of a task, and what the store says of the whole."""

from dataclasses import dataclass, field

import msgspec

from sidecar.fleet.outbox import Count, Number
from sidecar.ledger.task import Task
from sidecar.record import TaskRecord, Verdict


class Totals(msgspec.Struct):
    calls: Number = 0
    served_calls: Number = 0
    requests: Number = 0
    input_tokens: Number = 0
    output_tokens: Number = 0
    model_s: Number = 0
    unsplit_s: Number = 0
    waiting_s: Number = 0


class Whole(msgspec.Struct):
    """Times are on the store's clock."""

    id: str
    first_part: str
    class_name: str
    submitted: Number
    active: Number
    elsewhere: Totals
    counts: bool
    reports: bool
    deadline: Number | None = None
    last_ended: Number | None = None
    withdrawn: Count = 0
    result: Number | None = None
    failed: Number | None = None
    served_from: Number = 0
    acknowledged: Count = 0
    verdict: Verdict | None = None
    ended_by: str | None = None


@dataclass(slots=True, eq=False, kw_only=True)
class Part(Task):
    # The store's name for the whole, once it has given one. Names are used again.
    whole_id: str | None = None
    elsewhere: Totals = field(default_factory=Totals)
    # Of its own calls: the last failure, and until when failures have been made good.
    own_failure: float | None = None
    served_from: float | None = None
    own_result: float | None = None
    acknowledged: bool = False
    handed_over: set[str] = field(default_factory=set)
    unclaimed: bool = False
    unreported: bool = False
    # What the question now on its way asks for.
    claiming: bool = False
    reporting: bool = False

    def record(self, now: float | None = None) -> TaskRecord:
        record, others = Task.record(self, now), self.elsewhere
        if not others.requests:
            return record
        undecided = len(self.attempts) - len(self.answered)
        record.calls += round(others.calls)
        served = self.served_calls + round(others.served_calls)
        record.failed_calls = max(0, record.calls - served - undecided)
        record.requests += round(others.requests)
        record.input_tokens += round(others.input_tokens)
        record.output_tokens += round(others.output_tokens)
        # Overlap between replicas is not seen, but the parts cannot come to more than the whole.
        left = record.model_s + record.unsplit_s + record.waiting_s + record.between_calls_s
        for name in ("model_s", "unsplit_s", "waiting_s"):
            seconds = min(getattr(record, name) + getattr(others, name), left)
            setattr(record, name, seconds)
            left -= seconds
        record.between_calls_s = left
        return record
