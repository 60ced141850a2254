"""One request from arrival to end, and the record that it makes."""

from dataclasses import dataclass

from sidecar.record import NO_GENERATION, Cause, Outcome, Phase, Record, WaitSource, rfc3339
from sidecar.stream.errors import Failure
from sidecar.stream.reply import Reply
from sidecar.stream.routes import Route
from sidecar.stream.usage import Usage
from sidecar.tracking.hints import Hints
from sidecar.tracking.outcome import judge
from sidecar.tracking.tokens import best_counts

_NEVER_REACHED_ENGINE = frozenset({Cause.CONNECT_FAILED, Cause.CONNECT_TIMEOUT, Cause.TLS_FAILED})


@dataclass(slots=True, eq=False, kw_only=True)
class Timeline:
    id: str
    route: Route
    class_name: str
    hints: Hints
    reply: Reply
    arrived_wall: float
    submitted_at: float
    arrived_at: float
    uploaded_at: float

    upstream: str | None = None
    dispatched_at: float | None = None
    status: int | None = None
    client_stall: float = 0.0
    ended_at: float | None = None
    outcome: Outcome | None = None
    cause: Cause | None = None

    @property
    def stream(self) -> bool:
        return self.reply.ask.stream

    @property
    def phase(self) -> Phase:
        if self.dispatched_at is None:
            return Phase.QUEUED
        if self.stream and self.reply.pace.quiet_since is not None:
            return Phase.STREAMING
        return Phase.AWAITING_OUTPUT

    def live_wait(self, now: float) -> float | None:
        """How long it has waited so far, if it can be seen to be waiting still."""
        phase = self.phase
        if phase is Phase.QUEUED or (self.stream and phase is Phase.AWAITING_OUTPUT):
            return now - self.submitted_at - (self.uploaded_at - self.arrived_at)
        return None

    def dispatch(self, upstream: str, now: float) -> None:
        self.upstream = upstream
        self.dispatched_at = now

    def held_by_client(self, since: float, until: float) -> None:
        self.client_stall += until - since
        self.reply.pace.held(since, until)

    def end(self, stop: Failure | None, now: float) -> None:
        self.outcome, self.cause = judge(self.reply, stop, self.phase)
        self.ended_at = now

    def record(self, counted: Usage | None = None) -> Record:
        """`counted` is a tokenizer's count, if one was made."""
        reply, hints = self.reply, self.hints
        before = self.arrived_at - self.submitted_at
        record = Record(
            id=self.id,
            root_id=self.id,
            received_at=rfc3339(self.arrived_wall),
            class_name=self.class_name,
            task=hints.task,
            tenant=hints.tenant,
            model=reply.ask.model or reply.model,
            served_model=reply.model,
            route=self.route.path,
            dialect=self.route.dialect.name,
            stream=self.stream,
            deadline_s=None if hints.deadline is None else before + hints.deadline,
            upstream=self.upstream,
            before_s=before,
            upload_s=self.uploaded_at - self.arrived_at,
            ended_s=self._since_submission(self.ended_at),
            client_stall_s=self.client_stall,
            phase=self.phase if self.outcome is None else None,
            status=self.status,
            finish_reason=reply.finish_reason,
            outcome=self.outcome,
            cause=self.cause,
        )
        if self.outcome is not None and not self.route.dialect.opaque:
            usage, record.token_source = best_counts(reply, counted)
            record.input_tokens, record.cached_tokens = usage.input, usage.cached
            record.output_tokens, record.reasoning_tokens = usage.output, usage.reasoning
        self._add_wait(record)
        if self.cause not in NO_GENERATION:
            self._add_output_times(record)
        return record

    def _since_submission(self, moment: float | None) -> float | None:
        return None if moment is None else moment - self.submitted_at

    def _add_wait(self, record: Record) -> None:
        left_queue_at = self.ended_at if self.dispatched_at is None else self.dispatched_at
        if left_queue_at is None:
            return
        record.queue_s = left_queue_at - self.uploaded_at
        record.engine_wait_s, record.engine_wait_source = self._engine_wait()
        if record.before_s is not None and record.engine_wait_s is not None:
            record.wait_s = record.before_s + record.queue_s + record.engine_wait_s

    def _engine_wait(self) -> tuple[float | None, WaitSource]:
        if self.dispatched_at is None:
            return 0.0, WaitSource.UPPER_BOUND
        first_at = self.reply.pace.first_at
        until = self.ended_at if first_at is None else first_at
        unseen = not self.stream or (self.reply.unreadable and first_at is None)
        if until is None or unseen or self.cause in NO_GENERATION | _NEVER_REACHED_ENGINE:
            return None, WaitSource.UNKNOWN
        return until - self.dispatched_at, WaitSource.UPPER_BOUND

    def _add_output_times(self, record: Record) -> None:
        reply, pace = self.reply, self.reply.pace
        if self.outcome is Outcome.COMPLETED:
            record.final_s = self._since_submission(pace.last_at)
        if not self.stream:
            record.first_usable_s = record.final_s
            return
        record.first_token_s = self._since_submission(pace.first_at)
        record.first_usable_s = self._since_submission(reply.first_usable_at)
        if self.ended_at is None or reply.unreadable:
            return
        record.silence_s = pace.silence(reply.closed_at or self.ended_at)
        hidden = reply.reasoning_hidden or (record.reasoning_tokens and not reply.reasoning_seen)
        gaps = (record.output_tokens or 0) - 1
        measurable = len(reply.choices) == 1 and pace.events >= 2 and gaps >= 1 and not hidden
        if measurable and pace.first_at is not None and pace.last_at is not None:
            record.tpot_s = (pace.last_at - pace.first_at) / gaps
