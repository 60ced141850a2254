"""Callers and a batching engine on simulated time, with the sidecar's own code between them.

The ledger, the scheduler, the monitor and the judge are the real ones. Only the sockets are left
out. Time moves in fixed steps, in each of which a stream may get many tokens.
"""

import heapq
import itertools
from collections import deque
from dataclasses import dataclass, field

from sidecar.config import parse_config
from sidecar.incidents.incident import Incident
from sidecar.incidents.judge import IncidentJudge
from sidecar.incidents.monitor import Monitor
from sidecar.incidents.observation import STEP_SECONDS, Observation
from sidecar.ledger.outcome import CLIENT_LEFT
from sidecar.ledger.timeline import Timeline
from sidecar.ledger.tracker import Arrival, Tracker
from sidecar.observers import Faults, Observer, Reading, Sample, UpstreamStatus
from sidecar.proxy import stops
from sidecar.record import Cause, Event, EventKind, Outcome
from sidecar.scheduling.scheduler import Scheduler
from sidecar.scheduling.ticket import Ticket
from sidecar.steps import at_once
from sidecar.stream.ask import Ask, Prompt
from sidecar.stream.dialects import DIALECTS
from sidecar.stream.errors import Failure
from sidecar.stream.reply import Usage
from sidecar.stream.routes import Inference, Route

NAME = "engine"
WALL = 1_800_000_000.0
# The default class's targets for the wait and the first token.
WAIT_TARGET, FIRST_TOKEN_TARGET = 5.0, 10.0
_ROUTE = Route("/v1/chat/completions", DIALECTS["openai_chat"])
_PROBE_INTERVAL = 2.0
# The share of the engine that reading a prompt takes from writing.
_PREFILL_SHARE = 0.7


@dataclass
class Engine:
    slots: int
    prefill_rate: float
    step_s: float
    # How much of a step each further request adds: near 0 on a GPU, and near 1 on a CPU.
    crowding: float
    # `vllm` counts tokens as it makes them, and `llamacpp` when a request ends.
    metrics: str | None

    def capacity(self, input_tokens: float, output_tokens: float) -> float:
        """Requests a second, with every slot in use."""
        step = self.step_s * (1 + self.crowding * (self.slots - 1))
        reading = input_tokens / self.prefill_rate
        each = reading * _PREFILL_SHARE + (output_tokens * step + reading) / self.slots
        return 1 / max(each, reading)


@dataclass(eq=False)
class Call:
    team: str
    input_tokens: int
    output_tokens: int
    stream: bool = True
    max_tokens: int | None = None
    hides_reasoning: bool = False
    # It is answered with this status, whatever the engine's state.
    status: int | None = None
    # How long the caller waits for its first output, and how often it tries again.
    patience: float | None = None
    retries: int = 0
    # Called when the caller is done with it.
    then: object = None
    number: int = 0
    attempt: int = 0


@dataclass(eq=False)
class _Job:
    call: Call
    timeline: Timeline
    ticket: Ticket
    read: float = 0.0
    written: float = 0.0
    has_begun: bool = False
    is_gone: bool = False
    has_suffered: bool = False


@dataclass
class Outcomes:
    incidents: dict[str, Incident] = field(default_factory=dict)
    # The first cause that each was given.
    first_causes: dict[str, str] = field(default_factory=dict)
    # When each request truly passed its wait target, or failed.
    suffered_at: list[float] = field(default_factory=list)
    requests: int = 0
    observations: list[Observation] = field(default_factory=list)
    states: list[str] = field(default_factory=list)


class World:
    """A scenario changes `state`, `slowness`, `error_share` and `own_delay` as time passes."""

    def __init__(self, engine: Engine, limit: int | None = None, step: float = 0.1) -> None:
        self.engine, self.step, self.now = engine, step, 0.0
        self.frozen = False
        self.slowness, self.error_share, self.own_delay = 1.0, 0.0, 0.0
        # It goes on with the work of callers who have left.
        self.ignores_leaving = False
        self.outcomes = Outcomes()
        settings = {"upstreams": [{"url": "http://127.0.0.1:1", "name": NAME}]}
        config = parse_config(settings | {"admission": {"max_concurrency": limit}})
        self._faults = Faults()
        self._tracker = Tracker(config, Observer(), faults=self._faults)
        self.scheduler = Scheduler(config)
        self._status = UpstreamStatus(NAME, engine=engine.metrics or "unknown")
        self._monitor = Monitor(
            self._tracker, self.scheduler, [self._status], 0.0, lambda: self.own_delay
        )
        self.judge = IncidentJudge()
        self._timers: list[tuple[float, int, object]] = []
        self._serials = itertools.count(1)
        self._queued: dict[Ticket, _Job] = {}
        self._waiting: deque[_Job] = deque()
        self._running: list[_Job] = []
        self._tokens = self._errors_due = 0.0
        self._gauges: list[Sample] = []
        self.state = "down"
        self.set_state("ready")
        self._every(_PROBE_INTERVAL, self._probe)
        self._every(STEP_SECONDS, self._observe)

    def at(self, moment: float, act) -> None:
        heapq.heappush(self._timers, (moment, next(self._serials), act))

    def run_until(self, moment: float) -> None:
        while self.now < moment:
            self.now = round(self.now + self.step, 6)
            while self._timers and self._timers[0][0] <= self.now:
                heapq.heappop(self._timers)[2]()
            self._work()
            self._decide()
            self._tracker.advance(self.now)
        assert not +self._faults.counts, self._faults.counts

    def set_state(self, state: str) -> None:
        """`ready`, `down` or `loading`."""
        was, self.state = self.state, state
        self._status.ready = self.scheduler.replicas.by_name[NAME].ready = state == "ready"
        kinds = {"down": EventKind.UPSTREAM_DOWN, "loading": EventKind.MODEL_LOADING}
        told = [kinds.get(state, EventKind.UPSTREAM_READY)]
        told += [EventKind.ENGINE_RESTARTED] * (state == "ready" and self.now > 0)
        for kind in told:
            self._monitor.event(Event(at="", kind=kind, upstream=NAME))
        if was == "ready":
            held, self._running, self._waiting = [*self._running, *self._waiting], [], deque()
            self._tokens, self.frozen = 0.0, False
            for job in held:
                self._end(job, Failure(Outcome.UPSTREAM_ERROR, Cause.CONNECTION_LOST))

    def send(self, call: Call) -> None:
        call.number, sent_at = call.number or next(self._serials), self.now
        if self.own_delay:
            self.at(self.now + self.own_delay, lambda: self._arrive(call, sent_at))
        else:
            self._arrive(call, sent_at)

    def _every(self, seconds: float, act) -> None:
        self.at(self.now + seconds, lambda: (act(), self._every(seconds, act)))

    def _arrive(self, call: Call, sent_at: float) -> None:
        ask = Ask("m", call.stream, max_output_tokens=call.max_tokens)
        ask.input_estimate, ask.hides_reasoning = call.input_tokens, call.hides_reasoning
        headers = {"x-api-key": call.team, "x-stainless-retry-count": str(call.attempt)}
        timeline = self._tracker.arrive(
            Arrival(
                inference=Inference(_ROUTE, ask, {}, Prompt()),
                path=_ROUTE.path,
                headers=headers,
                trusted=False,
                wall=WALL + sent_at,
                arrived_at=sent_at,
                uploaded_at=sent_at,
                body=b"%d" % call.number,
            )
        )
        self.outcomes.requests += 1
        ticket = Ticket(
            class_name=timeline.class_name,
            arrived_at=sent_at,
            queued_at=sent_at,
            input_tokens=call.input_tokens,
            team=timeline.team_share,
        )
        job = _Job(call, timeline, ticket)
        self.at(sent_at + WAIT_TARGET, lambda: job.has_begun or self._suffers(job))
        self.at(sent_at + FIRST_TOKEN_TARGET, lambda: self._check_first_token(job))
        if call.patience:
            self.at(self.now + call.patience, lambda: self._give_up(job))
        scheduler = self.scheduler
        if scheduler.start_unlimited(ticket, self.now) or scheduler.start_at_once(ticket, self.now):
            self._dispatch(job)
        else:
            timeline.enqueued()
            self._queued[ticket] = job
            scheduler.submit(ticket)

    def _check_first_token(self, job: _Job) -> None:
        is_silent = job.call.stream and not (job.written or job.call.hides_reasoning)
        if is_silent or self.frozen:
            self._suffers(job)

    def _suffers(self, job: _Job) -> None:
        if not (job.has_suffered or job.is_gone):
            job.has_suffered = True
            self.outcomes.suffered_at.append(self.now)

    def _decide(self) -> None:
        while decisions := self.scheduler.decide(self.now):
            for decision in decisions:
                job = self._queued.pop(decision.ticket)
                if decision.refusal:
                    self._end(job, stops.refused(decision.refusal, 1).failure)
                else:
                    self._dispatch(job)

    def _dispatch(self, job: _Job) -> None:
        self._tracker.dispatch(job.timeline, NAME, self.now)
        self._errors_due += self.error_share
        if self.state == "down":
            self._end(job, Failure(Outcome.UPSTREAM_ERROR, Cause.CONNECT_FAILED))
        elif self.state == "loading":
            job.timeline.engine_answered(503)
            self._end(job, Failure(Outcome.UPSTREAM_ERROR, Cause.MODEL_LOADING))
        elif job.call.status == 400:
            job.timeline.engine_answered(400)
            self._end(job, Failure(Outcome.CLIENT_ERROR, Cause.BAD_REQUEST))
        elif job.call.status or self._errors_due >= 1:
            self._errors_due %= 1
            job.timeline.engine_answered(500)
            self._end(job, Failure(Outcome.UPSTREAM_ERROR, Cause.ERROR_STATUS))
        else:
            self._waiting.append(job)

    def _work(self) -> None:
        if self.frozen:
            return
        engine, running = self.engine, self._running
        seconds = self.step / self.slowness
        budget = whole_budget = engine.prefill_rate * seconds
        writing = []
        for job in running:
            if job.read >= job.call.input_tokens:
                writing.append(job)
            elif budget:
                read = min(budget, job.call.input_tokens - job.read)
                job.read, budget = job.read + read, budget - read
        seconds *= 1 - _PREFILL_SHARE * (1 - budget / whole_budget)
        tokens = seconds / (engine.step_s * (1 + engine.crowding * max(0, len(writing) - 1)))
        for job in writing:
            self._write(job, tokens)
        while self._waiting and len(running) < engine.slots:
            running.append(job := self._waiting.popleft())
            job.has_begun = True

    def _write(self, job: _Job, tokens: float) -> None:
        call, timeline = job.call, job.timeline
        before, job.written = int(job.written), min(job.written + tokens, call.output_tokens)
        new, is_done = int(job.written) - before, job.written >= call.output_tokens
        self._tokens += new if self.engine.metrics == "vllm" else is_done * call.output_tokens
        if is_done:
            self._running.remove(job)
        is_shown = is_done or (call.stream and new and not call.hides_reasoning)
        # vLLM sends the role frame with the first token, even one that is hidden.
        if call.stream and new and not (before or job.is_gone) and self.engine.metrics == "vllm":
            timeline.reply.opened_at = self.now
            self._tracker.progressed(timeline, self.now)
        if job.is_gone or not is_shown:
            return
        reply, is_first = timeline.reply, not timeline.reply.pace.events
        reply.now = self.now
        reply.pace.output(self.now)
        reply.pace.events += (new - 1) * call.stream
        if is_first:
            timeline.engine_answered(200)
            reply.text(0, "a")
            if call.stream:
                self._tracker.progressed(timeline, self.now)
        if is_done:
            reply.report(Usage(input=call.input_tokens, output=call.output_tokens))
            reply.finish(0, "stop")
            reply.close()
            self._end(job, None)

    def _give_up(self, job: _Job) -> None:
        if job.is_gone or job.timeline.reply.pace.events:
            return
        if job.ticket in self._queued:
            del self._queued[job.ticket]
        elif not self.ignores_leaving:
            (self._running if job.has_begun else self._waiting).remove(job)
        self._end(job, CLIENT_LEFT)

    def _end(self, job: _Job, failure: Failure | None) -> None:
        call, timeline = job.call, job.timeline
        if job.is_gone:
            return
        if failure and failure != CLIENT_LEFT and not call.status:
            self._suffers(job)
        job.is_gone = True
        self._tracker.end(timeline, failure, self.now)
        self._tracker.close(timeline)
        waited = timeline.seen_engine_wait()
        self.scheduler.release(job.ticket, self.now, served=not failure, engine_wait=waited)
        if failure and call.attempt < call.retries:
            call.attempt += 1
            self.at(self.now + 0.5 * call.attempt, lambda: self.send(call))
        elif call.then:
            self.at(self.now, call.then)

    def _probe(self) -> None:
        if not self.engine.metrics or self.state != "ready":
            return
        if not self.frozen:
            values = {
                "engine_running_requests": len(self._running),
                "engine_waiting_requests": len(self._waiting),
                "engine_output_tokens_total": self._tokens,
            }
            self._gauges = [Sample(name, {"upstream": NAME}, n) for name, n in values.items()]
        reading = Reading("engine", True, 0.0, self._gauges, 10.0, NAME)
        self._tracker.engine_waits[NAME].note_reading(reading, self._status, self.now)
        self._monitor.probed(reading)

    def _observe(self) -> None:
        seen, outcomes = (
            at_once(self._monitor.observe(lambda: self.now, WALL + self.now)),
            self.outcomes,
        )
        for incident in self.judge.observe(seen):
            outcomes.incidents[incident.id] = incident
            outcomes.first_causes.setdefault(incident.id, incident.cause)
        outcomes.observations.append(seen)
        outcomes.states.append(self.judge.state.name)
