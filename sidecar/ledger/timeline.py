"""One request from arrival to end, and the record that it makes."""

from collections.abc import Container
from dataclasses import replace

import msgspec

from sidecar.config.schema import OTHER_TEAMS, Price
from sidecar.engine_wait.estimator import EngineWait
from sidecar.engine_wait.traffic import EngineRequest
from sidecar.ledger.hints import Hints
from sidecar.ledger.outcome import judge
from sidecar.ledger.tokens import best_counts, charge_for, time_per_token
from sidecar.observers import PhaseSpan, TraceIds, root_span_id
from sidecar.record import (
    NO_CONNECTION,
    NO_GENERATION,
    Cause,
    Link,
    Objective,
    Outcome,
    Phase,
    Record,
    ServedBy,
    TokenSource,
    Verdict,
    WaitSource,
    rfc3339,
)
from sidecar.stream.errors import Failure
from sidecar.stream.reply import Reply, Usage
from sidecar.stream.routes import Route

# Reading a member from its enum is slow, and these are read for each request.
_COMPLETED, _REPORTED, _UNMATCHED = Outcome.COMPLETED, TokenSource.REPORTED, Link.UNMATCHED
_QUEUED, _LOCAL = Phase.QUEUED, ServedBy.LOCAL


class HistoryHashes(msgspec.Struct, gc=False):
    """Keyed hashes of whose conversation a request is in, and of its `Conversation`."""

    caller: str
    # The caller with its session.
    scope: str
    opening: str | None = None
    turn: str | None = None
    previous: str | None = None
    last: str | None = None


class Timeline(msgspec.Struct, eq=False, kw_only=True):
    id: str
    route: Route
    class_name: str
    hints: Hints
    reply: Reply
    arrived_wall: float
    submitted_at: float
    arrived_at: float
    uploaded_at: float
    prefix_hashes: list[str]
    trace: TraceIds | None
    arrival_known: bool = True
    client_request_id: str | None = None
    # Its team goes by this id only while that is among the labels.
    team_id: str = OTHER_TEAMS
    team_labels: Container[str] = ()
    # Whose share of the slots it counts toward.
    team_share: str | None = None

    root_id: str = ""
    parent_id: str | None = None
    attempt: int = 1
    link: Link | None = None
    previous_trace: TraceIds | None = None
    # For its trace: the time since the attempt or the call before it ended.
    pause_before: PhaseSpan | None = None
    submission_known: bool = True
    deadline_at: float | None = None
    verdicts: dict[Objective, Verdict] = {}
    link_keys: str | None = None
    history: HistoryHashes | None = None
    task_id: str | None = None

    # Otherwise its time until dispatch was only the sidecar's own delay.
    was_queued: bool = False
    upstream: str | None = None
    # Set while it is at the overflow.
    price: Price | None = None
    dispatched_at: float | None = None
    engine_request: EngineRequest | None = None
    engine_wait: EngineWait | None = None
    engine_status: int | None = None
    status: int | None = None
    held_since: float | None = None
    client_stall: float = 0.0
    ended_at: float | None = None
    outcome: Outcome | None = None
    cause: Cause | None = None

    @property
    def stream(self) -> bool:
        return self.reply.ask.stream

    @property
    def team_name(self) -> str:
        return self.team_id if self.team_id in self.team_labels else OTHER_TEAMS

    @property
    def generates(self) -> bool:
        """False for a call that only loads a model, or that was only acknowledged."""
        return not (self.reply.ask.only_loads_model or self.cause in NO_GENERATION)

    @property
    def reached_engine(self) -> bool:
        return self.dispatched_at is not None and self.cause not in NO_CONNECTION

    @property
    def served_by_engine(self) -> bool:
        """It got there and was not refused. A 5xx of our own comes after the engine took it on."""
        return self.reached_engine and (self.engine_status or 200) < 300

    @property
    def before(self) -> float:
        return self.arrived_at - self.submitted_at

    @property
    def own_deadline_at(self) -> float | None:
        return None if self.hints.deadline is None else self.arrived_at + self.hints.deadline

    def deadline_in_queue(self, link: Link | None, of_lineage: float | None) -> float | None:
        """A `repeated` link is a guess, so the deadline that it brings must refuse no request."""
        return self.own_deadline_at if link is Link.REPEATED else of_lineage

    @property
    def phase(self) -> Phase:
        if self.dispatched_at is None:
            return Phase.QUEUED
        if self.stream and self.reply.pace.quiet_since is not None:
            return Phase.STREAMING
        return Phase.AWAITING_OUTPUT

    def wait_until(self, moment: float) -> float:
        """The least that it has waited, if there was no output before `moment`."""
        if self.dispatched_at is None:
            return self.before + moment - self.uploaded_at
        known = self.before + self.dispatched_at - self.uploaded_at
        if self.engine_request:
            return known + self.engine_request.sure_wait(moment)
        return known + max(0.0, moment - self.dispatched_at) if self.stream else known

    def longest_wait(self, now: float) -> float:
        """The most that it has waited, which is all its time without output."""
        first_at = self.reply.pace.first_at if self.stream else None
        began_by = (self.engine_request and self.engine_request.prefilled_at) or first_at or now
        return self.before + began_by - self.uploaded_at

    def live_wait(self, now: float) -> float | None:
        """How long it has waited so far, if it can be seen to be waiting still."""
        phase = self.phase
        waiting = phase is Phase.QUEUED
        if phase is Phase.AWAITING_OUTPUT:
            waiting = self.engine_request.is_waiting() if self.engine_request else self.stream
        return self.wait_until(now) if waiting and self.generates else None

    def quiet_until(self, now: float) -> float:
        """Silence stops growing at the reply's end, and while a slow client holds it up."""
        return self.reply.closed_at or self.held_since or now

    def quiet_for(self, now: float) -> float:
        pace = self.reply.pace
        if pace.first_at is None or pace.quiet_since is None:
            return 0.0
        return max(0.0, self.quiet_until(now) - pace.quiet_since)

    def seen_engine_wait(self) -> float | None:
        """For a request that has just ended, even if its record is not closed yet."""
        if self.engine_wait:
            return self.engine_wait.seconds
        engine_request = self.engine_request
        if (
            engine_request is None
            or engine_request.prefilled_at is None
            or engine_request.predicted_prefill is None
        ):
            return None
        return max(
            0.0,
            engine_request.prefilled_at - engine_request.sent_at - engine_request.predicted_prefill,
        )

    def keep_seen_wait(self) -> None:
        """What was seen overrules an estimate. Against a report, the wait is left unknown."""
        found, self.engine_wait = self.engine_wait, None
        if self.engine_request and found and found.source is WaitSource.ESTIMATED:
            self.engine_wait = EngineWait(self.engine_request.seen_wait, found.source)

    def await_lineage(
        self,
        root_id: str,
        deadline_at: float | None,
        parent_id: str | None = None,
        link: Link | None = None,
    ) -> None:
        """What holds for it until a fleet's store has said which lineage it belongs to."""
        self.root_id, self.deadline_at = root_id, deadline_at
        self.parent_id, self.link = parent_id, link

    def enqueued(self) -> None:
        self.was_queued = True

    def engine_answered(self, status: int) -> None:
        self.status = self.engine_status = status

    def client_answered(self, status: int | None) -> None:
        self.status = status

    def reading_failed(self) -> None:
        """The rest of the response is relayed unread."""
        self.reply.unreadable = True

    def unread_bytes_came(self, now: float) -> None:
        self.reply.pace.quiet_since = now

    def unread_body_ended(self, now: float) -> None:
        self.reply.pace.last_at = now

    def hold(self, since: float | None) -> None:
        """The client has stopped reading."""
        self.held_since = since

    def release(self, now: float) -> None:
        """The client has caught up, or the request is over."""
        since, self.held_since = self.held_since, None
        if since is not None and now > since:
            self.client_stall += now - since
            self.reply.pace.held(since, now)

    def end(self, stop: Failure | None, now: float) -> None:
        reply = self.reply
        if self.held_since is not None:
            self.release(now)
        if stop is None and reply.is_plainly_complete:
            self.outcome = _COMPLETED
        else:
            self.outcome, self.cause = judge(reply, stop, self.phase)
        self.ended_at = now

    def token_counts(self, counted: Usage | None = None) -> tuple[Usage, TokenSource]:
        reply = self.reply
        usage = reply.usage
        is_whole = usage.input and usage.output and not reply.usage_is_estimated
        if is_whole and (usage.reasoning or not reply.reasoning_seen):
            return usage, _REPORTED
        return best_counts(reply, counted)

    def arrival_record(self) -> Record:
        """Who asked for what."""
        ask, hints, since = self.reply.ask, self.hints, self.submitted_at
        return Record(
            id=self.id,
            root_id=self.root_id,
            parent_id=self.parent_id,
            attempt=self.attempt,
            link=self.link,
            received_at=rfc3339(self.arrived_wall),
            class_name=self.class_name,
            team=self.team_name,
            client_request_id=self.client_request_id,
            task=hints.task,
            task_id=self.task_id,
            tenant=hints.tenant,
            model=ask.model,
            route=self.route.path,
            dialect=self.route.dialect.name,
            stream=ask.stream,
            deadline_s=None if self.deadline_at is None else self.deadline_at - since,
            before_s=None if self.link is _UNMATCHED else self.arrived_at - since,
            upload_s=self.uploaded_at - self.arrived_at,
            input_estimate=ask.input_estimate,
            prefix_hashes=self.prefix_hashes,
            phase=_QUEUED,
            link_keys=self.link_keys,
        )

    def unmeasured_record(self) -> Record:
        """With how it stands or ended, but without anything that has to be worked out."""
        record, reply = self.arrival_record(), self.reply
        record.model, record.served_model = record.model or reply.model, reply.model
        record.upstream, record.status, record.response_id = self.upstream, self.status, reply.id
        record.prefill_s, record.load_s = reply.engine_times.prefill, reply.engine_times.load
        record.ended_s = self.since_submission(self.ended_at)
        record.client_stall_s, record.finish_reason = self.client_stall, reply.finish_reason
        record.phase = self.phase if self.outcome is None else None
        record.outcome, record.cause = self.outcome, self.cause
        record.verdicts = self.verdicts.copy()
        return record

    def put_under_root(self) -> TraceIds | None:
        """Gives its span a parent and returns that, unless it has one or is not traced."""
        if self.trace is None or self.trace.parent_span_id:
            return None
        root = replace(self.trace, span_id=root_span_id(self.trace.trace_id))
        self.trace = replace(self.trace, parent_span_id=root.span_id)
        return root

    def record(self, counted: Usage | None = None) -> Record:
        """`counted` is a tokenizer's count, if one was made."""
        record = self.unmeasured_record()
        if self.outcome is not None and not self.route.dialect.opaque:
            usage, record.token_source = self.token_counts(counted)
            record.input_tokens, record.cached_tokens = usage.input, usage.cached
            record.output_tokens, record.reasoning_tokens = usage.output, usage.reasoning
        if self.upstream is not None:
            record.served_by = ServedBy.OVERFLOW if self.price else _LOCAL
        if self.price and self.outcome is not None and self.served_by_engine:
            record.charge = charge_for(record, self.price)
            record.currency = str(self.price.currency)
        left_queue_at = self.ended_at if self.dispatched_at is None else self.dispatched_at
        if left_queue_at is None:
            return record
        record.queue_s = left_queue_at - self.uploaded_at
        wait = self.engine_wait or self._wait_bound()
        record.engine_wait_s, record.engine_wait_source = wait.seconds, wait.source
        if self.submission_known and wait.seconds is not None:
            record.wait_s = self.before + record.queue_s + wait.seconds
        if self.cause not in NO_GENERATION:
            self._add_output_times(record)
        return record

    def since_submission(self, moment: float | None) -> float | None:
        return None if moment is None else moment - self.submitted_at

    def _wait_bound(self) -> EngineWait:
        if self.dispatched_at is None:
            return EngineWait(0.0, WaitSource.UPPER_BOUND)
        first_at = self.reply.pace.first_at
        until = self.ended_at if first_at is None else first_at
        unseen = not self.stream or (self.reply.unreadable and first_at is None)
        if until is None or unseen or not (self.generates and self.reached_engine):
            return EngineWait(None, WaitSource.UNKNOWN)
        return EngineWait(until - self.dispatched_at, WaitSource.UPPER_BOUND)

    def _add_output_times(self, record: Record) -> None:
        reply, pace = self.reply, self.reply.pace
        if self.outcome is _COMPLETED:
            record.final_s = self.since_submission(pace.last_at)
        if not record.stream:
            record.first_usable_s = record.final_s
            return
        record.first_token_s = self.since_submission(pace.first_at)
        record.first_usable_s = self.since_submission(reply.first_usable_at)
        if self.ended_at is None or reply.unreadable:
            return
        record.silence_s = pace.silence(self.quiet_until(self.ended_at))
        record.tpot_s = time_per_token(reply, record, self.dispatched_at or self.arrived_at)
