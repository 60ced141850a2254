"""Makes the observations, from the ledger, the scheduler and the probes, and has them judged."""

import math
from collections import Counter, defaultdict
from collections.abc import Callable, Sequence

import msgspec

from sidecar.config import Config
from sidecar.incidents.observation import ClassSeen, EngineSeen, Observation, Size, TeamSeen
from sidecar.ledger.lineage import Lineage
from sidecar.ledger.timeline import Timeline
from sidecar.ledger.tracker import Tracker
from sidecar.observers import Observer, Reading, UpstreamStatus
from sidecar.record import SERVED, Cause, Event, EventKind, Objective, Outcome, Record, Verdict
from sidecar.scheduling.scheduler import Scheduler
from sidecar.steps import Steps

_REQUESTS_PER_STEP = 250
# Keys that no engine has accepted yet are told apart too, as a flood may come from a new one.
_MOST_UNLABELLED = 8
# A caller who leaves sooner, or a retry that waits less, shows nothing about the service.
_REAL_WAIT = 2.0
_SLOW_UPLOAD = 1.0
_MOST_TOKENS = 10**7
_FAILURES = frozenset(
    {Outcome.UPSTREAM_ERROR, Outcome.TIMEOUT, Outcome.REJECTED, Outcome.INTERRUPTED}
)
_NOT_FAILURES = frozenset({Cause.CLIENT_STALL, Cause.SHUTDOWN, Cause.DRAINING})
ANSWERED_WITH_ERROR = frozenset(
    {Cause.ERROR_STATUS, Cause.ERROR_EVENT, Cause.ENGINE_ABORT, Cause.BAD_RESPONSE}
    | {Cause.RATE_LIMITED}
)
# Hidden reasoning misses these on an engine that is doing all it can.
_MISSED_BY_REASONING = frozenset({Objective.FIRST_TOKEN, Objective.FIRST_USABLE, Objective.ON_TIME})
_ON_TIME, _MISSED, _UNMEASURED = Objective.ON_TIME, Verdict.MISSED, Verdict.UNMEASURED
_COMPLETED = Outcome.COMPLETED


class _Counted(msgspec.Struct, gc=False):
    """What earlier steps have counted of a request."""

    events: int = 0
    gap_s: float = 0.0
    is_sent: bool = False
    is_late: bool = False


class _EngineState(msgspec.Struct, gc=False):
    """What outlasts a step."""

    unready_since: float
    has_been_ready: bool = False
    says_loading: bool = False
    longest_load_s: float = 0.0
    loads: int = 0
    silent_s: float = 0.0
    tokens: float | None = None
    tokens_rose: bool = False


class Monitor(Observer):
    name = "incidents"

    def __init__(
        self,
        tracker: Tracker,
        scheduler: Scheduler,
        upstreams: Sequence[UpstreamStatus],
        now: float,
        own_delay: Callable[[], float] = lambda: 0.0,
    ) -> None:
        """`own_delay` gives the sidecar's longest since it was last asked."""
        self._tracker, self._scheduler, self._upstreams = tracker, scheduler, upstreams
        self._own_delay = own_delay
        self._ended: list[tuple[Timeline, Lineage, Record, bool]] = []
        tracker.ended = self._ended
        self._counted: dict[Timeline, _Counted] = {}
        self._states = {upstream.name: _EngineState(now) for upstream in upstreams}
        self._gpu: set[str] = set()
        self._is_first = True
        self._begin_step(now)

    def reconfigured(self, config: Config) -> None:
        for upstream in self._upstreams:
            self._states.setdefault(upstream.name, _EngineState(self._began_at))

    def upstream_gone(self, name: str) -> None:
        self._states.pop(name, None)

    def event(self, event: Event) -> None:
        if (state := self._states.get(event.upstream or "")) is None:
            return
        if event.kind in (EventKind.UPSTREAM_DOWN, EventKind.MODEL_LOADING):
            state.says_loading = event.kind is EventKind.MODEL_LOADING
        state.has_been_ready |= event.kind is EventKind.UPSTREAM_READY
        # The time that it was down says nothing of how long it takes to load.
        if event.cold_start_s and event.detail.get("timed_from") != "down":
            state.longest_load_s = max(state.longest_load_s, event.cold_start_s)
        self._engines[event.upstream].restarts += event.kind is EventKind.ENGINE_RESTARTED

    def longest_load(self, upstream: str) -> float:
        return self._states[upstream].longest_load_s

    def set_longest_load(self, upstream: str, seconds: float) -> None:
        self._states[upstream].longest_load_s = seconds

    def probed(self, reading: Reading) -> None:
        if reading.probe == "gpu":
            samples = (s for s in reading.samples if s.labels.get("reason") != "power_cap")
            self._gpu = {sample.name for sample in samples if sample.value}
        if (state := self._states.get(reading.upstream or "")) is None:
            return
        values = {sample.name: sample.value for sample in reading.samples}
        if (tokens := values.get("engine_output_tokens_total")) is not None:
            state.tokens_rose |= state.tokens is not None and tokens > state.tokens
            state.tokens = tokens
        engine = self._engines[reading.upstream]
        engine.running = int(values.get("engine_running_requests", 0))
        engine.kv_cache = round(values.get("engine_kv_cache_usage_ratio", 0.0), 2)
        ours = len(self._tracker.engine_waits[reading.upstream or ""].traffic.inside)
        engine.others = max(
            0, engine.running + int(values.get("engine_waiting_requests", 0)) - ours
        )

    def count_ended(self) -> None:
        """Call it often, so that no call has many to count."""
        ended = self._ended.copy()
        # First, so that a fault here cannot come again with every call.
        self._ended.clear()
        for timeline, lineage, record, is_repeated in ended:
            now = timeline.ended_at or 0.0
            of_class, team = self._classes[lineage.class_name], self._teams[record.team or ""]
            counted = self._counted.pop(timeline, None) or _count_arrival(timeline, team)
            if not timeline.generates:
                continue
            engine = self._engines[record.upstream]
            self._count_progress(timeline, lineage, counted, team, now)
            if record.outcome in SERVED:
                _count_result(timeline, record, team, engine)
                is_served = not (counted.is_late or counted.events)
                of_class.served += is_served
                team.served += is_served
                judged = lineage.verdicts.get(_ON_TIME)
                of_class.in_doubt += judged is _UNMEASURED or record.outcome is Outcome.UNUSABLE
            elif not (is_repeated or lineage.withdrawn):
                engine.abandoned += record.outcome is Outcome.ABANDONED
                if record.cause and _has_failed(timeline, record):
                    self._failures[record.cause] += 1
                    of_class.failed += 1
                    team.failed += 1
                    team.errors += record.cause in ANSWERED_WITH_ERROR

    def observe(self, now: Callable[[], float], wall: float) -> Steps[Observation]:
        """Ends the step."""
        in_flight, oldest = list(self._tracker.in_flight.values()), dict[str, Timeline]()
        unlabelled: set[str] = set()
        for start in range(0, len(in_flight), _REQUESTS_PER_STEP):
            if start:
                yield
            moment = now()
            for timeline in in_flight[start : start + _REQUESTS_PER_STEP]:
                if timeline.ended_at is None:
                    team = self._teams[_team_of(timeline, unlabelled)]
                    self._count_in_flight(timeline, team, moment)
                    if timeline.upstream and timeline.generates:
                        first = oldest.setdefault(timeline.upstream, timeline)
                        if (timeline.dispatched_at or 0) < (first.dispatched_at or 0):
                            oldest[timeline.upstream] = timeline
        self.count_ended()
        moment = now()
        scheduler = self._scheduler
        for name, of_class in self._classes.items():
            of_class.longest_wait_s = round(of_class.longest_wait_s, 1)
            if queue := scheduler.queues.get(name):
                of_class.goal = queue.settings.goal
        observation = Observation(
            at=round(wall, 3),
            seconds=round(moment - self._began_at, 3),
            is_first=self._is_first,
            classes=dict(self._classes),
            teams=dict(self._teams),
            engines=self._describe_engines(oldest, moment),
            held={
                name: "pause" if scheduler.is_paused(queue) else "stopping_rule"
                for name, queue in scheduler.queues.items()
                if scheduler.is_held(queue)
            },
            failures=dict(self._failures),
            own_delay_s=round(self._own_delay(), 1),
        )
        for name, upstreams in scheduler.take_held_by_drain().items():
            if name not in observation.held:
                observation.held[name], observation.drained[name] = "pause", upstreams
        if self._gpu & {"gpu_fault", "gpu_throttled"}:
            observation.gpu = "fault" if "gpu_fault" in self._gpu else "throttled"
        self._is_first = False
        self._begin_step(moment)
        return observation

    def _begin_step(self, now: float) -> None:
        self._began_at = now
        self._classes = defaultdict[str, ClassSeen](ClassSeen)
        self._teams = defaultdict[str, TeamSeen](TeamSeen)
        # Also under None and under the overflow's name, which no observation shows.
        self._engines = defaultdict[str | None, EngineSeen](EngineSeen)
        self._failures = Counter[Cause]()

    def _count_in_flight(self, timeline: Timeline, team: TeamSeen, now: float) -> None:
        lineage = self._tracker.lineage_of(timeline)
        counted = self._counted.get(timeline)
        if counted is None:
            counted = self._counted[timeline] = _count_arrival(timeline, team)
        if not timeline.generates:
            return
        self._count_progress(timeline, lineage, counted, team, now)
        of_class, engine = self._classes[lineage.class_name], self._engines[timeline.upstream]
        is_overdue = counted.is_late and self._tracker.is_overdue(timeline, now)
        for group in (of_class, team):
            group.in_flight += 1
            group.overdue += is_overdue
        engine.held += 1
        engine.streaming += counted.events > 0
        of_class.queued += timeline.dispatched_at is None
        if not counted.events:
            wait = timeline.live_wait(now) or 0.0
            of_class.longest_wait_s = max(of_class.longest_wait_s, wait)

    def _count_progress(
        self, timeline: Timeline, lineage: Lineage, counted: _Counted, team: TeamSeen, now: float
    ) -> None:
        """What has happened to it since it was last counted."""
        of_class, engine = self._classes[lineage.class_name], self._engines[timeline.upstream]
        if not counted.is_sent and timeline.upstream:
            counted.is_sent = True
            engine.sent += 1
        is_missed = not counted.is_late and lineage.verdicts.get(_ON_TIME) is _MISSED
        if is_missed and _is_late_by_the_service(timeline, lineage, now):
            counted.is_late = True
            of_class.became_late += 1
            team.became_late += 1
        pace = timeline.reply.pace
        if timeline.reply.ask.stream and pace.events > counted.events:
            is_served = not (counted.events or counted.is_late)
            of_class.served += is_served
            team.served += is_served
            engine.output += pace.events - counted.events
            engine.gaps += pace.events - (counted.events or 1)
            engine.gap_s += pace.gap_sum - counted.gap_s
            counted.events, counted.gap_s = pace.events, pace.gap_sum

    def _describe_engines(self, oldest: dict[str, Timeline], now: float) -> dict[str, EngineSeen]:
        """One that is drained or removed is watched only while it has requests."""
        replicas, outages = self._scheduler.replicas.by_name, self._scheduler.outages()
        engines = {}
        for upstream in self._upstreams:
            name = upstream.name
            if name in oldest or (name in replicas and not replicas[name].drained):
                seen = engines[name] = self._describe_engine(upstream, oldest.get(name), now)
                if name in outages and seen.state != "ready":
                    seen.is_needed, seen.awaited_by = True, outages[name]
            else:
                self._states[name].unready_since, self._states[name].silent_s = now, 0.0
        return engines

    def _describe_engine(
        self, upstream: UpstreamStatus, oldest: Timeline | None, now: float
    ) -> EngineSeen:
        seen, state = self._engines[upstream.name], self._states[upstream.name]
        waits = self._tracker.engine_waits[upstream.name]
        has_worked = seen.output or seen.completed or state.tokens_rose
        if upstream.ready or (seen.completed and not state.says_loading):
            state.unready_since, state.says_loading = now, False
        else:
            seen.state = "down" if state.has_been_ready else "starting"
            seen.state = "loading" if state.says_loading else seen.state
            seen.unready_s = round(now - state.unready_since, 1)
        if loads := waits.loads:
            loads.advance(now)
            began = min((load.began_at for load in loads.under_way.values()), default=now)
            seen.loading_s = round(now - began, 1)
            seen.loads, state.loads = max(0, loads.count - state.loads), loads.count
        if has_worked or seen.state != "ready":
            state.silent_s = 0.0
        elif oldest or seen.abandoned:
            sent_at = oldest.dispatched_at if oldest and not seen.abandoned else None
            state.silent_s += now - max(self._began_at, sent_at or 0.0)
        if oldest and state.silent_s:
            _describe_oldest(oldest, seen, now)
            reading = (each.likely_prefill for each in waits.traffic.awaiting_prefill)
            seen.prefill_s = round(max(reading, default=0.0), 1)
        state.tokens_rose = False
        seen.silent_s, seen.probed_stalled = round(state.silent_s, 1), waits.traffic.stalls.ongoing
        seen.longest_load_s, seen.gap_s = round(state.longest_load_s, 1), round(seen.gap_s, 3)
        replica = self._scheduler.replicas.by_name.get(upstream.name)
        if replica and replica.setting != "auto" and replica.limit < math.inf:
            seen.limit = int(replica.limit)
            seen.limit_by_operator = replica.setting != replica.configured
        return seen


def _team_of(timeline: Timeline, unlabelled: set[str]) -> str:
    if timeline.team_id not in timeline.team_labels and len(unlabelled) < _MOST_UNLABELLED:
        unlabelled.add(timeline.team_id)
    return timeline.team_id if timeline.team_id in unlabelled else timeline.team_name


def _count_arrival(timeline: Timeline, team: TeamSeen) -> _Counted:
    if timeline.link:
        team.retries += 1
        return _Counted()
    ask = timeline.reply.ask
    tokens = ask.input_estimate or 0
    team.first_attempts += 1
    team.input_tokens += tokens
    team.input_squares += tokens * tokens
    if ask.max_output_tokens:
        team.with_limit += 1
        team.allowed_tokens += min(ask.max_output_tokens, _MOST_TOKENS)
    return _Counted()


def _count_result(timeline: Timeline, record: Record, team: TeamSeen, engine: EngineSeen) -> None:
    tokens, ask = min(record.output_tokens or 0, _MOST_TOKENS), timeline.reply.ask
    engine.completed += 1
    if not ask.stream:
        engine.output += tokens or 1
    if record.outcome is not _COMPLETED:
        return
    team.completed += 1
    team.output_tokens += tokens
    team.output_squares += tokens * tokens
    largest = engine.largest = engine.largest or Size()
    if (seconds := (timeline.ended_at or 0.0) - (timeline.dispatched_at or 0.0)) > largest.seconds:
        largest.seconds = round(seconds, 2)
    if (ask.input_estimate or 0) > largest.input_tokens:
        largest.input_tokens = ask.input_estimate or 0
    if ask.max_output_tokens is None:
        largest.has_no_limit = True
    elif ask.max_output_tokens > largest.allowed_tokens:
        largest.allowed_tokens = min(ask.max_output_tokens, _MOST_TOKENS)


def _describe_oldest(timeline: Timeline, engine: EngineSeen, now: float) -> None:
    ask, request = timeline.reply.ask, timeline.engine_request
    shows_output = request and request.shows_its_start and not _reasons_unseen(timeline)
    if timeline.reply.unreadable or not (shows_output or engine.streaming):
        allowed = min(ask.max_output_tokens or 0, _MOST_TOKENS)
        age = round(now - (timeline.dispatched_at or now), 1)
        engine.oldest = Size(age, ask.input_estimate or 0, allowed)


def _reasons_unseen(timeline: Timeline) -> bool:
    reply, request = timeline.reply, timeline.engine_request
    if reply.reasoning_hidden or (reply.usage.reasoning and not reply.reasoning_seen):
        return True
    if request is None or not request.stream:
        return False
    has_begun = request.prefilled_at is not None and request.prefilled_at != reply.pace.first_at
    return has_begun or not request.shows_its_start


def _own_wait(timeline: Timeline, now: float) -> float:
    """The least that this attempt has waited."""
    estimate = timeline.engine_wait
    if estimate and estimate.seconds and timeline.dispatched_at is not None:
        return timeline.dispatched_at - timeline.uploaded_at + estimate.seconds
    return timeline.wait_until(timeline.reply.pace.first_at or now) - timeline.before


def _is_late_by_the_service(timeline: Timeline, lineage: Lineage, now: float) -> bool:
    """For one that has missed a target. Its caller, or its own reasoning, may be why."""
    missed = {objective for objective, verdict in lineage.verdicts.items() if verdict is _MISSED}
    if missed <= _MISSED_BY_REASONING and _reasons_unseen(timeline):
        return False
    slow_upload = timeline.uploaded_at - timeline.arrived_at > _SLOW_UPLOAD
    if timeline.link or slow_upload or timeline.cause is Cause.UPLOADING:
        return _own_wait(timeline, now) >= _REAL_WAIT or Objective.SILENCE in missed
    return True


def _has_failed(timeline: Timeline, record: Record) -> bool:
    if record.outcome is Outcome.ABANDONED:
        return _own_wait(timeline, timeline.ended_at or 0.0) >= _REAL_WAIT
    return record.outcome in _FAILURES and record.cause not in _NOT_FAILURES
