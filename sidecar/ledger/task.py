"""One task: several calls that serve one job."""

from collections import Counter
from collections.abc import Iterator
from dataclasses import dataclass, field

from sidecar.config.schema import OTHER_TEAMS
from sidecar.ledger.task_calls import CallEnd, CallStart, spans_so_far
from sidecar.ledger.task_time import Doing, Span, TaskTime
from sidecar.ledger.timeline import Timeline
from sidecar.observers import TraceIds
from sidecar.record import Outcome, Record, TaskRecord, Verdict, rfc3339

# A call whose end nobody saw shows no result and no failure either.
_WITHDRAWN = (Outcome.CLIENT_ERROR, Outcome.CANCELLED, None)


@dataclass(slots=True, eq=False, kw_only=True)
class Task:
    id: str
    name: str
    caller: str
    tenant: str | None
    class_name: str
    submitted_at: float
    submitted_wall: float
    time: TaskTime
    # Only the application can say that the result is there, as with a job that is polled for.
    awaits_application: bool
    team: str | None = None
    # No header named it, so it is over at the first reply that calls no tool.
    inferred: bool = False
    has_answer: bool = False
    # Its first calls went elsewhere, so it took longer than is known.
    began_unseen: bool = False

    # Its own span, which those of its calls are under.
    trace: TraceIds | None = None
    deadline_at: float | None = None
    # A call that runs in a replaced sidecar has no timeline here.
    in_flight: dict[str, Timeline | CallStart] = field(default_factory=dict)
    # By root: the attempts in flight, and those of their calls that another attempt has answered.
    attempts: Counter[str] = field(default_factory=Counter)
    answered: set[str] = field(default_factory=set)
    last_active_at: float = 0.0
    calls: int = 0
    requests: int = 0
    served_calls: int = 0
    input_tokens: int = 0
    output_tokens: int = 0
    last_ended_at: float | None = None
    result_at: float | None = None
    # The end of a failed call, until a call that began after it completes.
    failed_at: float | None = None
    # The last call to end was withdrawn, so what completed before it was only a step.
    withdrawn: bool = False
    ended_at: float | None = None
    ended_by: str | None = None
    accepted: bool | None = None
    verdict: Verdict | None = None
    due: float | None = None
    link_keys: str | None = None

    @property
    def unfinished(self) -> bool:
        return bool(self.in_flight) or self.awaits_application or self.failed_at is not None

    def call_began(self, timeline: Timeline) -> None:
        self.count_start(CallStart.of(timeline))
        self.in_flight[timeline.id], timeline.task_id = timeline, self.id
        self.trace = self.trace or timeline.put_under_root()

    def call_ended(self, timeline: Timeline, record: Record, now: float) -> None:
        self.count_end(CallEnd.of(timeline, record, now))

    def count_start(self, call: CallStart) -> None:
        self.in_flight[call.id] = call
        self.attempts[call.root_id] += 1
        # An inferred task is known only from the attempt at its first call that was answered.
        is_first = self.inferred and not (self.requests or self.began_unseen)
        self.requests += call.attempt if is_first else 1
        self.calls += is_first or call.root_id == call.id
        if self.deadline_at is None:
            self.deadline_at = call.task_deadline_at

    def count_end(self, call: CallEnd) -> None:
        del self.in_flight[call.id]
        self.last_active_at = self.last_ended_at = now = call.ended_at
        if call.outcome and self.team in (None, OTHER_TEAMS):
            self.team = call.team
        self.input_tokens += call.input_tokens
        self.output_tokens += call.output_tokens
        self.time.add(call.spans)
        oldest = next(iter(self.in_flight.values()), None)
        self.time.settle(oldest.submitted_at if oldest else now, now)
        completed = call.outcome is Outcome.COMPLETED
        if not self._decides_call(call.root_id, completed=completed):
            return
        self.withdrawn = call.outcome in _WITHDRAWN
        if not completed:
            self.failed_at = self.failed_at if self.withdrawn else now
            return
        self.served_calls += 1
        if self.failed_at is not None and call.arrived_at >= self.failed_at:
            self.failed_at = None
        if call.result_at is not None:
            self.result_at = max(self.result_at or call.result_at, call.result_at)
            self.has_answer |= self.inferred and call.calls_no_tool
        elif call.acknowledged and not self.inferred:
            self.awaits_application = True

    def end(self, now: float, by: str, *, has_result: bool | None = None) -> None:
        """`has_result` is the application's word. Without it, the calls have to show one."""
        self.time.add(self._spans_in_flight(now))
        if has_result is not None:
            self.result_at, self.failed_at = (now, None) if has_result else (None, now)
        elif self.unfinished:
            self.result_at, self.failed_at = None, now
        # Many callers take a tool call as their result, so one that was left is no failure.
        elif self.withdrawn or (self.inferred and by != "answer"):
            self.result_at = None
        # The idle time that showed it to be over is not part of it.
        self.ended_at = now if has_result is not None or self.in_flight else self.last_ended_at
        self.ended_by = by
        self.in_flight = {}

    def record(self, now: float | None = None) -> TaskRecord:
        """With `now`, its times include the calls still in flight."""
        if now is not None and self.in_flight:
            until, totals = now, self.time.totals(now, self._spans_in_flight(now))
        else:
            until = self.ended_at or self.last_ended_at or self.submitted_at
            totals = self.time.totals(until)
        undecided = len(self.attempts) - len(self.answered)
        ended = self.ended_at is not None
        return TaskRecord(
            id=self.id,
            task=self.name,
            inferred=self.inferred,
            team=self.team,
            tenant=self.tenant,
            class_name=self.class_name,
            submitted_at=rfc3339(self.submitted_wall),
            deadline_s=self._since_submission(self.deadline_at),
            calls=self.calls,
            requests=self.requests,
            in_flight=len(self.in_flight),
            failed_calls=max(0, self.calls - self.served_calls - undecided),
            final_s=self._since_submission(self.result_at) if ended else None,
            ended_s=self._since_submission(self.ended_at),
            waiting_s=totals[Doing.WAITING],
            model_s=totals[Doing.MODEL],
            unsplit_s=totals[Doing.UNSPLIT],
            between_calls_s=max(0.0, until - self.submitted_at - sum(totals.values())),
            input_tokens=self.input_tokens,
            output_tokens=self.output_tokens,
            ended_by=self.ended_by,
            accepted=self.accepted,
            verdict=self.verdict,
            trace_id=self.trace.trace_id if self.trace and self.trace.sampled else None,
            link_keys=self.link_keys,
        )

    def _since_submission(self, moment: float | None) -> float | None:
        return None if moment is None else moment - self.submitted_at

    def _decides_call(self, root: str, *, completed: bool) -> bool:
        """Attempts can overlap. A call ends with the first that completes, or else the last."""
        was_answered = root in self.answered
        self.attempts[root] -= 1
        if last := not self.attempts[root]:
            del self.attempts[root]
            self.answered.discard(root)
        elif completed:
            self.answered.add(root)
        return not was_answered and (completed or last)

    def _spans_in_flight(self, now: float) -> Iterator[Span]:
        for call in self.in_flight.values():
            yield from spans_so_far(call, now)
