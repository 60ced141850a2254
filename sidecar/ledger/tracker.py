"""The ledger of a running sidecar: it reads live requests, and tells observers of each.

After every call, arrivals = ended requests + requests in flight.
"""

import secrets
from collections import OrderedDict, defaultdict
from collections.abc import Iterator, Mapping, Sequence
from itertools import chain
from typing import Protocol

import msgspec

from sidecar.config import Config
from sidecar.config.schema import OTHER_TEAMS, Price
from sidecar.engine_wait.estimator import EngineWaits
from sidecar.ledger.caused_wait import CausedWaits
from sidecar.ledger.chains import Chains
from sidecar.ledger.classes import Classifier
from sidecar.ledger.hints import HINT_HEADERS, Hints, read_hints, task_of
from sidecar.ledger.ledger import Ledger
from sidecar.ledger.lineage import Lineage, RetrySignals, caller_of, read_retry_signals
from sidecar.ledger.models import Models
from sidecar.ledger.rules import rules_of
from sidecar.ledger.task import Task
from sidecar.ledger.teams import EndedAttempt, Teams
from sidecar.ledger.timeline import Timeline
from sidecar.ledger.verdicts import contradicts_miss
from sidecar.observers import Detail, Faults, Observer, Workaround
from sidecar.record import (
    Cause,
    Hasher,
    Link,
    Objective,
    Outcome,
    Record,
    TeamTotals,
    Verdict,
    short_text,
)
from sidecar.stream.ask import Ask
from sidecar.stream.errors import Failure
from sidecar.stream.reply import Pace, Reply, Usage
from sidecar.stream.routes import Inference, Route
from sidecar.stream.think_tags import Thinking

_COMPLETED, _MISSED, _WAIT, _AUTO = Outcome.COMPLETED, Verdict.MISSED, Objective.WAIT, Thinking.AUTO


class Arrival(msgspec.Struct, kw_only=True):
    inference: Inference
    path: str
    # Looked up by lower-case name.
    headers: Mapping[str, str]
    trusted: bool
    wall: float
    arrived_at: float
    uploaded_at: float
    body: bytes = b""
    # False if it lay unread in a socket for a time that the kernel could not give.
    arrival_known: bool = True


Ended = tuple[Record, Detail]


class Tracer(Protocol):
    def arrived(
        self,
        timeline: Timeline,
        headers: Mapping[str, str],
        lineage: Lineage | None,
        task: Task | None,
    ) -> None:
        """Gives it its place in a trace, before it joins this lineage and this task."""

    def ended(
        self,
        timeline: Timeline,
        lineage: Lineage,
        task: Task | None,
        record: Record,
        detail: Detail,
    ) -> None:
        """Gives the detail its trace, and the record that trace's id if it will be exported."""

    def closed(self, lineage: Lineage) -> None:
        """Its attempts have all been reported, and no retry can join it here any more."""


class RecentRecords:
    """The latest to end. Failed and late ones are kept apart, so that successes hide none."""

    def __init__(self, size: int) -> None:
        self._size = size
        self.on_time: OrderedDict[str, Ended] = OrderedDict()
        self.troubled: OrderedDict[str, Ended] = OrderedDict()

    def add(self, record: Record, detail: Detail) -> None:
        kept = self.on_time if record.outcome is _COMPLETED and not detail.late else self.troubled
        kept[record.id] = record, detail
        if len(kept) > self._size:
            kept.popitem(False)

    def get(self, request_id: str) -> Record | None:
        ended = self.on_time.get(request_id) or self.troubled.get(request_id)
        return ended[0] if ended else None

    def __iter__(self) -> Iterator[Ended]:
        return chain(self.on_time.values(), self.troubled.values())


class Tracker(Ledger):
    def __init__(
        self,
        config: Config,
        observer: Observer,
        gap_edges: Sequence[float] = (),
        hasher: Hasher | None = None,
        faults: Faults | None = None,
    ) -> None:
        super().__init__(rules_of(config), config.limits, observer, faults or Faults())
        self.models = Models(config.models, config.limits.max_models * 8)
        self.tracer: Tracer | None = None
        self._ids = _request_ids()
        self._config = config
        self._gap_edges = gap_edges
        self._hasher = hasher or Hasher()
        self._classifier = Classifier(config)
        self._unreported: list[Timeline] = []
        self.engine_waits = defaultdict[str, EngineWaits](lambda: EngineWaits(self._config))
        # Of engines whose names a reload has given to others, while they still have requests.
        self._former_waits: list[EngineWaits] = []
        self.recent = RecentRecords(config.limits.recent_requests)
        self.chains = Chains(
            self._hasher,
            lambda caller, name: self.tasks.get(caller, name) is not None,
            lambda timeline: self._join_task(timeline, self._groups[timeline][0]),
        )
        self.teams = Teams(config, self._hasher)
        self.caused_waits = CausedWaits(self.teams, self.engine_waits, observer.request_revised)
        # If a list is put here, each ended request joins it, with whether another attempt goes on.
        self.ended: list[tuple[Timeline, Lineage, Record, bool]] | None = None
        # What the teams' totals have yet to take in.
        self._untotalled: list[EndedAttempt] = []
        self._on_time: list[tuple[Timeline | Record, Verdict]] = []
        self._judge.on_time = self._on_time

    @property
    def hasher(self) -> Hasher:
        return self._hasher

    def configure(self, config: Config, gap_edges: Sequence[float]) -> None:
        """For requests that arrive from now on."""
        self._config, self._gap_edges = config, gap_edges
        self._classifier = Classifier(config)
        self.teams.configure(config)
        self.apply(rules_of(config))

    def arrive(self, arrival: Arrival) -> Timeline:
        headers = arrival.headers
        caller = caller_of(headers, self._hasher)
        timeline = self._new_timeline(arrival, caller)
        may_follow_calls = timeline.reply.ask.offers_tools or self.chains.steps
        if may_follow_calls and self._config.tasks.infer and timeline.hints.task is None:
            with self._faults.contained("measuring"):
                self.chains.arrived(timeline, arrival.inference.document, caller, headers)
        signals = read_retry_signals(headers, caller, arrival.path, arrival.body, self._hasher)
        if self.tracer:
            # A fleet links it only after the upstream has been told its trace, so we look now.
            self._expire_lineages(timeline.arrived_at)
            with self._faults.contained("measuring"):
                found = self.lineages.find(caller, signals, timeline.arrived_at)
                task = self.tasks.get(caller, timeline.hints.task or "")
                self.tracer.arrived(timeline, headers, found[0] if found else None, task)
        self._place(timeline, caller, signals)
        if timeline.hints.warnings:
            self._observer.worked_around(Workaround.IGNORED_HEADER, len(timeline.hints.warnings))
        return timeline

    def repeat(
        self, earlier: Timeline, link: Link, headers: Mapping[str, str], now: float
    ) -> Timeline:
        """The next attempt at a request. Close the earlier one afterwards."""
        timeline = self._next_attempt(earlier, headers, now)
        self.enter_again(timeline, self._groups[earlier][0], earlier.id, link)
        return timeline

    def forget_engine(self, upstream: str) -> None:
        """What was learned of it goes, and the requests that it still has teach nothing."""
        former = [*self._former_waits, self.engine_waits.pop(upstream, None)]
        self._former_waits = [waits for waits in former if waits and waits.traffic.inside]

    def dispatch(
        self, timeline: Timeline, upstream: str, now: float, price: Price | None = None
    ) -> None:
        """A price marks the overflow, whose queue nothing here could estimate."""
        timeline.upstream, timeline.dispatched_at, timeline.price = upstream, now, price
        if timeline.id in self.caused_waits.watched:
            self.caused_waits.dispatched(timeline, now)
        if price is None:
            timeline.engine_request = self.engine_waits[upstream].enter(timeline, now)

    def recall(self, timeline: Timeline, now: float) -> None:
        """Back into the queue, because its upstream never took it on."""
        if timeline.engine_request:
            self._waits_of(timeline).recall(timeline, timeline.engine_request, now)
        timeline.upstream = timeline.dispatched_at = timeline.price = timeline.engine_request = None
        self.review(timeline, now)

    def progressed(self, timeline: Timeline, now: float) -> None:
        """A stream has had its role frame, its first token, or its first usable output."""
        if timeline.engine_request:
            self._waits_of(timeline).progressed(timeline)
        if timeline.team_id not in timeline.team_labels:
            self.teams.accept(timeline, now)
        self.review(timeline, now)

    def end(self, timeline: Timeline, stop: Failure | None, now: float) -> None:
        """Gives it its outcome. `stop` is what cut it short, if anything did."""
        try:
            timeline.end(stop, now)
        except Exception:
            self._faults.report("measuring")
            timeline.outcome, timeline.cause = stop or (Outcome.COMPLETED, Cause.UNREADABLE)
            timeline.ended_at = now

    def close(
        self, timeline: Timeline, counted: Usage | None = None, own_delay: float = 0.0
    ) -> Record:
        """Takes an ended timeline out of flight, and tells the observers.

        `own_delay` is how much of its time at the engine may have been the sidecar's instead.
        """
        try:
            if timeline.team_id not in timeline.team_labels:
                self.teams.accept(timeline, timeline.ended_at or 0.0)
                timeline.team_id = timeline.team_name
            if timeline.history or (timeline.reply.calls and self._config.tasks.infer):
                self.chains.ended(timeline, self._groups[timeline][0].caller)
            record = self._measure(timeline, counted, own_delay)
            for choice in timeline.reply.choices.values():
                if choice.preopened is not None:
                    model = timeline.reply.ask.model
                    self.models.learn(model, record.route, preopened=choice.preopened)
        except Exception:
            self._faults.report("measuring")
            record = timeline.unmeasured_record()
        self.leave(timeline, record)
        return record

    def advance(self, now: float) -> None:
        unreported, self._unreported = self._unreported, []
        for timeline in unreported:
            if timeline.id in self.in_flight:
                self._observer.request_in_flight(timeline.arrival_record())
                self.caused_waits.watch(timeline)
        super().advance(now)
        self.chains.advance()
        self._add_up_teams(now)

    def shut_down(self, now: float) -> None:
        super().shut_down(now)
        while not self._add_up_teams(now):
            pass

    def team_totals(self, now: float) -> dict[str, TeamTotals]:
        """Since the start, by label."""
        self.advance(now)
        return self.teams.snapshot(priced=self._config.currency is not None)

    def passed_through(self, headers: Mapping[str, str], now: float) -> None:
        """Polling for a job's result keeps its task open."""
        if name := task_of(headers, self._config.tasks):
            self.tasks.touch(caller_of(headers, self._hasher), name, now)

    def find(self, request_id: str) -> Record | None:
        timeline = self.in_flight.get(request_id)
        return timeline.record() if timeline else self.recent.get(request_id)

    def _add_up_teams(self, now: float) -> bool:
        """False if there was too much to do at once."""
        ended, self._untotalled = self._untotalled, []
        self.teams.count(ended)
        self.teams.count_verdicts(self._on_time)
        return self.caused_waits.advance(ended, now)

    def _new_timeline(self, arrival: Arrival, caller: str) -> Timeline:
        inference, headers, teams = arrival.inference, arrival.headers, self.teams
        team = None if teams.by_headers else teams.by_caller.get(caller)
        team = team or teams.find(caller, headers, trusted=arrival.trusted)
        is_past_limit = teams.is_full and team.id not in teams.totals
        route, ask, config = inference.route, inference.ask, self._config
        tasks, class_name = config.tasks, config.default_class
        if tasks.header or tasks.from_trace_id or not HINT_HEADERS.isdisjoint(headers):
            hints = read_hints(headers, tasks, trusted=arrival.trusted, wall=arrival.wall)
        else:
            hints = Hints(arrival.trusted)
        if hints.class_name or config.class_rules or team.class_name:
            class_name = self._classifier.choose(arrival.path, ask, headers, hints, team.class_name)
        client_id = headers.get("x-request-id")
        return Timeline(
            id=next(self._ids),
            route=route,
            class_name=class_name,
            hints=hints,
            reply=self._new_reply(route, ask),
            arrived_wall=arrival.wall,
            submitted_at=arrival.arrived_at - hints.front_proxy_delay,
            arrived_at=arrival.arrived_at,
            uploaded_at=arrival.uploaded_at,
            prefix_hashes=inference.prompt.prefix_hashes(self._hasher.start("prefix"), ask.model),
            trace=None,
            arrival_known=arrival.arrival_known,
            client_request_id=short_text(client_id) if client_id else None,
            team_id=team.id,
            team_labels=teams.totals,
            team_share=OTHER_TEAMS if is_past_limit else team.share,
        )

    def _next_attempt(self, earlier: Timeline, headers: Mapping[str, str], now: float) -> Timeline:
        timeline = Timeline(
            id=next(self._ids),
            route=earlier.route,
            class_name=earlier.class_name,
            hints=earlier.hints,
            reply=self._new_reply(earlier.route, earlier.reply.ask),
            arrived_wall=earlier.arrived_wall + now - earlier.arrived_at,
            submitted_at=earlier.submitted_at,
            arrived_at=now,
            uploaded_at=now,
            prefix_hashes=earlier.prefix_hashes,
            arrival_known=earlier.arrival_known,
            client_request_id=earlier.client_request_id,
            team_id=earlier.team_id,
            team_labels=earlier.team_labels,
            team_share=earlier.team_share,
            trace=None,
        )
        if self.tracer:
            with self._faults.contained("measuring"):
                self.tracer.arrived(timeline, headers, *self._groups[earlier])
        self.chains.repeated(earlier, timeline)
        return timeline

    def _has_completed(self, request_id: str | None) -> bool:
        record = self.recent.get(request_id or "")
        return record is not None and record.outcome is Outcome.COMPLETED

    def _new_reply(self, route: Route, ask: Ask) -> Reply:
        if not self.models.any_differs:
            return Reply(ask, _AUTO, Pace(self._gap_edges))
        has_tokenizer = self.models.settings(ask.model).tokenizer is not None
        return Reply(
            ask,
            self.models.thinking(ask.model, route.path),
            Pace(self._gap_edges),
            keep_characters=self._config.limits.max_parse_bytes if has_tokenizer else 0,
        )

    def _place(self, timeline: Timeline, caller: str, signals: RetrySignals) -> None:
        repeats_completed = signals.retry_of is not None and self._has_completed(signals.retry_of)
        self.enter(timeline, caller, signals, repeats_completed=repeats_completed)

    def _waits_of(self, timeline: Timeline) -> EngineWaits:
        for waits in self._former_waits:
            if timeline.engine_request and waits.traffic is timeline.engine_request.traffic:
                return waits
        return self.engine_waits[timeline.upstream or ""]

    def _measure(self, timeline: Timeline, counted: Usage | None, own_delay: float) -> Record:
        lineage = self._groups[timeline][0]
        if timeline.engine_request:
            waits = self._waits_of(timeline)
            timeline.engine_wait = waits.leave(timeline, timeline.ended_at or 0.0, own_delay)
        record = timeline.record(counted)
        if timeline.verdicts and contradicts_miss(lineage, timeline, record):
            timeline.keep_seen_wait()
            record = timeline.record(counted)
        target, wait = lineage.targets.get(_WAIT), record.wait_s
        if target is not None and wait is not None and wait <= target < wait + own_delay:
            # Our delay may have been taken for the engine's work, so only the bound is known.
            timeline.engine_wait = None
            record = timeline.record(counted)
        return record

    def _arrived(self, timeline: Timeline, lineage: Lineage) -> None:
        self._unreported.append(timeline)
        self._observer.request_arrived(timeline.class_name, timeline.link, timeline.reply.ask.model)

    def _ended(self, timeline: Timeline, lineage: Lineage, record: Record) -> None:
        reply, pace = timeline.reply, timeline.reply.pace
        detail = Detail(
            pace.events,
            pace.gap_counts,
            pace.gap_sum,
            pace.gap_edges,
            arrived_wall=timeline.arrived_wall,
            ended_wall=timeline.arrived_wall + (timeline.ended_at or 0.0) - timeline.arrived_at,
            served_by_engine=timeline.served_by_engine,
            last_output_s=timeline.since_submission(pace.last_at if pace.events else None),
            reasoning_seen=reply.reasoning_seen,
            late=_MISSED in lineage.verdicts.values(),
            previous_attempt=timeline.previous_trace,
            pause_before=timeline.pause_before,
        )
        if self.tracer:
            with self._faults.contained("measuring"):
                task = self.tasks.get(lineage.caller, timeline.hints.task or "")
                self.tracer.ended(timeline, lineage, task, record, detail)
        record.own_wait_s, record.caused_wait_s = lineage.count_wait(timeline, record), 0.0
        self._untotalled.append((record, timeline.ended_at or 0.0, timeline.was_queued))
        if self.ended is not None:
            self.ended.append((timeline, lineage, record, len(lineage.in_flight) > 1))
        self.recent.add(record, detail)
        self._observer.request_ended(record, detail)
        if self.tracer and lineage.completed and len(lineage.in_flight) == 1:
            self._closed(lineage)
        if record.load_s is not None:
            self._observer.load_reported(record)
        if reply.skipped_events:
            self._observer.worked_around(Workaround.SKIPPED_EVENT, reply.skipped_events)

    def _closed(self, lineage: Lineage) -> None:
        if self.tracer:
            with self._faults.contained("measuring"):
                self.tracer.closed(lineage)


def _request_ids() -> Iterator[str]:
    """Many from each system call."""
    while True:
        yield from secrets.token_bytes(16 * 64).hex(" ", 16).split()
