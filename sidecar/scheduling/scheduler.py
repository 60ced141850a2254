"""Decides once for each ticket whether it starts, goes to the overflow, or is refused.

The other methods only take note of what has happened. Call `decide` after any of them, and as
time passes.
"""

import heapq
import itertools
import math
from collections.abc import Iterator, Mapping

from sidecar.config import Config
from sidecar.config.schema import Overflow
from sidecar.record import Cause
from sidecar.scheduling.class_queue import ClassQueue
from sidecar.scheduling.hold_times import HoldTimes
from sidecar.scheduling.lane_queue import LaneQueue
from sidecar.scheduling.lanes import Lanes
from sidecar.scheduling.models import ModelDirectory
from sidecar.scheduling.policy import Policy
from sidecar.scheduling.ranked import Ranked
from sidecar.scheduling.replicas import ReplicaSet
from sidecar.scheduling.spending import OverflowSpending
from sidecar.scheduling.stopping_rule import Guard
from sidecar.scheduling.team_limits import TeamLimits
from sidecar.scheduling.ticket import Ticket, TicketDecision, Upstreams, by_age

# The official SDKs ignore a longer Retry-After, and come back within seconds instead.
MAX_RETRY_AFTER = 60
# How far a decision looks past tickets that cost more than what is left of the overflow's cap.
_PASSED_OVER = 64
_NOBODY = frozenset[str]()


class Scheduler:
    def __init__(self, config: Config) -> None:
        self.replicas = ReplicaSet(config)
        # A class that a reload removes stays, for the requests that it may still have.
        self.queues: dict[str, ClassQueue] = {}
        self.guards: dict[str, Guard] = {}
        self.paused = False
        self.draining = False
        self.overflowing = 0
        self.spending = OverflowSpending()
        self.queued = self.queued_bytes = 0
        self._holds = self.hold_times = HoldTimes()
        self._teams = TeamLimits()
        self.lanes = Lanes(self.replicas, self._teams, self._holds)
        self.models = ModelDirectory([], {})
        # The queues that have refused a request for a drain since `take_held_by_drain`.
        self._refused_for_drain: set[LaneQueue] = set()
        # The latest time that it has been told, for the methods that are told none.
        self._now = -math.inf
        self._serials = itertools.count()
        self._newcomers: list[Ticket] = []
        self._with_deadline: Ranked[Ticket] = Ranked(lambda t: (t.deadline_at or 0, t.serial))
        # Started with no limit, and left out of every count until one is needed.
        self._uncounted: dict[Ticket, None] = {}
        self.configure(config)

    def configure(self, config: Config) -> None:
        self.count_running()
        waiting = list(self.waiting())
        for ticket in waiting:
            self._dequeue(ticket)
        self.spending.cap_reached = False
        self.config = config
        self._teams.configure(config.teams)
        self._policy = Policy(config.admission, self._teams.caps)
        self.replicas.configure(config)
        guards, self.guards = self.guards, {}
        for queue in self.queues.values():
            queue.retire()
        for name, settings in config.classes.items():
            self.queues.setdefault(name, ClassQueue(name, settings)).settings = settings
            if rule := settings.stopping_rule:
                guard = self.guards[name] = guards.get(name) or Guard(rule, settings.goal)
                guard.rule, guard.goal = rule, settings.goal
        self.lanes.configure([*self.queues.values()], fair=self._policy.fair)
        limits_a_class = any(c.max_slots or c.reserved_slots for c in config.classes.values())
        may_hold = self.guards or limits_a_class or self._teams.caps or config.holds_while_unready
        replicas = [*self.replicas.by_name.values()]
        self._only_replica = replicas[0] if len(replicas) == 1 and not may_hold else None
        for ticket in waiting:
            self._enqueue(ticket)

    def move(self, moves: Mapping[Ticket, Upstreams]) -> None:
        """Gives waiting tickets other upstreams. They keep their order and their time limits."""
        for ticket, upstreams in moves.items():
            self._dequeue(ticket)
            ticket.upstreams = upstreams
            self._enqueue(ticket)

    def start_unlimited(self, ticket: Ticket, now: float) -> bool:
        """With one upstream and no limit there is nothing to decide. False if there is."""
        replica = self._only_replica
        if replica is None or replica.setting or self.queued or ticket.deadline_at is not None:
            return False
        if self.paused or self.queues[ticket.class_name].paused:
            return False
        if replica.drained or self.replicas.are_shared:
            return False
        ticket.upstream, ticket.started_at = replica.name, now
        self._uncounted[ticket] = None
        return True

    def end_unlimited(self, ticket: Ticket) -> bool:
        """False if it has been counted, and so must be released."""
        if ticket not in self._uncounted:
            return False
        del self._uncounted[ticket]
        ticket.upstream = None
        return True

    def count_running(self) -> None:
        """Call this before reading how many run, or changing a limit."""
        uncounted, self._uncounted = self._uncounted, {}
        for ticket in uncounted:
            queue, first_token_at = self._queue_of(ticket), ticket.first_token_at
            self._give_slot(ticket, ticket.started_at, ticket.upstream)
            self._pass_through(ticket, queue, ticket.started_at)
            if first_token_at is not None:
                ticket.first_token_at = None
                self.replicas.first_token(ticket, first_token_at)

    def first_token(self, ticket: Ticket, now: float) -> bool:
        """True if that has raised a limit."""
        if ticket in self._uncounted:
            ticket.first_token_at = now
            return False
        return self.replicas.first_token(ticket, now)

    def submit(self, ticket: Ticket) -> None:
        self.count_running()
        self._now = max(self._now, ticket.queued_at)
        ticket.serial = next(self._serials)
        self._enqueue(ticket)
        self._newcomers.append(ticket)

    def start_at_once(self, ticket: Ticket, now: float) -> bool:
        """What `submit` and `decide` would do when nothing is in its way, at less cost."""
        queue = self._queue_of(ticket)
        may_be_refused = self.guards or ticket.deadline_at is not None
        if self.queued or may_be_refused or self.is_paused(queue.of_class):
            return False
        if ticket.team in self._teams.at_cap:
            return False
        if not (self.lanes.has_room(queue) and self._give_slot(ticket, now)):
            return False
        self._pass_through(ticket, queue, now)
        return True

    def start_on(self, ticket: Ticket, upstream: str, now: float) -> None:
        """For a request that another sidecar has let start, whether or not it waits here."""
        self.count_running()
        self._now = now
        if ticket.queued:
            self._dequeue(ticket, starting=True)
        else:
            self._pass_through(ticket, self._queue_of(ticket), now)
        self._give_slot(ticket, now, upstream)

    def release(
        self,
        ticket: Ticket,
        now: float,
        *,
        served: bool = False,
        engine_wait: float | None = None,
        cost: float | None = None,
    ) -> None:
        """Gives up its place or its slot. It does nothing to a ticket that has neither.

        `cost` is what the overflow charged for it, if that is known.
        """
        if self.end_unlimited(ticket):
            return
        self._now = now
        if ticket.queued:
            self._dequeue(ticket)
        elif ticket.overflowed:
            self.overflowing -= 1
            self.spending.settle(ticket, cost, now)
        elif ticket.upstream is not None:
            (queue := self._queue_of(ticket)).finish(ticket, now)
            if self._teams.count(ticket.team, -1):
                self._review(ticket.team, now)
            self.replicas.give_back(ticket, now, served, engine_wait)
            self._holds.finished(ticket, now, served=served)
            if ticket.upstreams is not None:
                queue.lane.holds.finished(ticket, now, served=served)
        ticket.upstream, ticket.overflowed = None, False

    def decide(self, now: float) -> list[TicketDecision]:
        self._now = now
        if self.guards:
            self._watch_service_levels(now)
        newcomers, self._newcomers = self._newcomers, []
        if not self.queued:
            return []
        admission, overflow = self.config.admission, self.config.overflow
        decisions = list(self._refuse_hopeless(now)) if admission.refuse_late or self.guards else []
        decisions += self._start(now)
        if self.queued:
            if overflow:
                decisions += self._overflow(overflow, newcomers, now)
            decisions += self._refuse_waiting(newcomers, now)
            if self.queued > admission.max_queue or self.queued_bytes > admission.max_queue_bytes:
                decisions += self._shed(newcomers, now)
        return decisions

    def next_moment(self, now: float) -> float:
        """The next time after which waiting alone may decide a ticket, stopping rules apart."""
        config, moment = self.config, math.inf
        for queue in self.lanes.queues.values():
            if queue.waiting:
                limit = config.admission.max_wait_of(queue.of_class.settings)
                moment = min(moment, queue.waiting[0].queued_at + limit)
            if queue.may_overflow and config.overflow:
                # One that is overdue already goes when there is room, which an ending makes.
                due = queue.may_overflow[0].queued_at + config.overflow.when_wait_exceeds
                moment = min(moment, due) if due >= now else moment
        if self.spending.cap_reached:
            moment = min(moment, self.spending.renews_at)
        if config.admission.refuse_late and self._with_deadline:
            moment = min(moment, self._with_deadline[0].deadline_at or 0)
        return moment

    def waiting(self) -> Iterator[Ticket]:
        return itertools.chain.from_iterable(queue.waiting for queue in self.lanes.queues.values())

    def live_queues(self) -> list[ClassQueue]:
        classes = self.config.classes
        return [q for q in self.queues.values() if q.name in classes or q.queued or q.running]

    def guards_stopping(self, queue: ClassQueue) -> list[Guard]:
        return [
            guard
            for name, guard in self.guards.items()
            if guard.engaged and self.queues[name].settings.priority > queue.settings.priority
        ]

    def stopped(self, queue: ClassQueue) -> str | None:
        """What the stopping rules of the classes above it do to it now: `pause` or `shed`."""
        actions = [guard.rule.action for guard in self.guards_stopping(queue)]
        return "shed" if "shed" in actions else next(iter(actions), None)

    def is_paused(self, queue: ClassQueue) -> bool:
        return self.paused or queue.paused

    def is_held(self, queue: ClassQueue) -> bool:
        return self.is_paused(queue) or bool(self.guards and self.stopped(queue))

    def take_held_by_drain(self) -> dict[str, list[str]]:
        """By class, the drained upstreams that most of its queue waits for, or was refused for."""
        held: dict[str, set[str]] = {}
        refused, self._refused_for_drain = self._refused_for_drain, set()
        drained = [q for q in self.lanes.queues.values() if self._is_drained(q)]
        for queue in drained:
            count = sum(len(q.waiting) for q in drained if q.of_class is queue.of_class)
            if (queue.waiting or queue in refused) and 2 * count >= queue.of_class.queued:
                names = (replica.name for replica in self.replicas.among(queue.lane.upstreams))
                held.setdefault(queue.name, set()).update(names)
        return {name: sorted(upstreams) for name, upstreams in held.items()}

    def outages(self) -> dict[str, int]:
        """The upstreams for lack of which some model has none, and how many wait for each."""
        waiting = dict.fromkeys(self.models.groups, 0)
        for queue in self.lanes.queues.values():
            if queue.waiting and (group := queue.lane.upstreams):
                waiting[group] = waiting.get(group, 0) + len(queue.waiting)
        found: dict[str, int] = {}
        for group, count in waiting.items():
            replicas = [replica for replica in self.replicas.among(group) if not replica.drained]
            if not any(replica.ready for replica in replicas):
                found |= {each.name: found.get(each.name, 0) + count for each in replicas}
        return found

    def drain_rate(self, now: float) -> float | None:
        """Requests a second, with every slot in use."""
        hold, capacity = self._holds.of_running(now), self.replicas.capacity()
        return capacity / hold if hold and capacity < math.inf else None

    def predicted_wait(self, ticket: Ticket, now: float) -> float:
        """For a ticket that cannot start now. Infinite while no slot could ever be its own.

        It is the work ahead over the slots that it may use, with each class at its mean time in a
        slot. It cannot foresee later arrivals of a higher class.
        """
        own, lanes = self._queue_of(ticket), self.lanes
        if (slots := lanes.slots_open_to(own)) <= 0:
            return math.inf
        moving = (q for q in lanes.beside(own.lane) if not self.is_held(q.of_class))
        running = own.lane.holds.of_running(now)
        work = {
            queue: count
            * lanes.share_within(own.lane, queue.lane)
            * (queue.lane.holds.of_class(queue.name) or running)
            for queue, count in self._policy.ahead_of(ticket, own, moving).items()
        }
        within_cap = (running + work[own]) / (own.of_class.settings.max_slots or math.inf)
        within_team_cap = self._wait_for_team_cap(ticket, own, running)
        return max((running + sum(work.values())) / slots, within_cap, within_team_cap)

    def expected_wait(self, class_name: str, now: float) -> float | None:
        """The wait of a request that came now from the team with the most waiting.

        With several models it is the longest. None while its class cannot start at all.
        """
        of_class = self.queues[class_name]
        if self.is_held(of_class):
            return None
        groups: set[Upstreams] = {*self.models.groups} or {None}
        groups |= {q.lane.upstreams for q in self.lanes.queues.values() if q.waiting}
        waits = [self._expected_in(self.lanes.queue(of_class, group), now) for group in groups]
        return max((wait for wait in waits if wait < math.inf), default=None)

    def _expected_in(self, queue: LaneQueue, now: float) -> float:
        team = queue.last.team if queue.waiting else None
        if self.lanes.has_room(queue) and team not in self._teams.at_cap:
            return 0.0
        return self._wait_at_the_back(queue, team, None, now)

    def _queue_of(self, ticket: Ticket) -> LaneQueue:
        known = self.lanes.queues.get((ticket.class_name, ticket.upstreams))
        return known or self.lanes.queue(self.queues[ticket.class_name], ticket.upstreams)

    def _wait_for_team_cap(self, ticket: Ticket, queue: LaneQueue, running_hold: float) -> float:
        if (cap := self._teams.caps.get(ticket.team)) is None:
            return 0.0
        ahead = queue.count_before_in_team(ticket)
        if self._teams.running.get(ticket.team, 0) + ahead < cap:
            return 0.0
        hold = queue.lane.holds.of_class(ticket.class_name) or running_hold
        return (running_hold + ahead * hold) / cap

    def _is_drained(self, queue: LaneQueue) -> bool:
        return self.replicas.are_drained(queue.lane.upstreams)

    def _must_stay(self, queue: LaneQueue) -> bool:
        """Whether it is kept from the overflow."""
        return self.is_held(queue.of_class) or self._is_drained(queue)

    def _is_stuck(self, queue: LaneQueue) -> bool:
        """Whether it could not start even if running requests ended."""
        return self.is_held(queue.of_class) or self.lanes.slots_open_to(queue) <= 0

    def _wait_at_the_back(
        self, queue: LaneQueue, team: str | None, tenant: str | None, now: float
    ) -> float:
        newcomer = Ticket(
            class_name=queue.name, arrived_at=now, queued_at=now, team=team, tenant=tenant
        )
        newcomer.serial, newcomer.upstreams = next(self._serials), queue.lane.upstreams
        self._policy.place(newcomer, queue.of_class.settings)
        return self.predicted_wait(newcomer, now)

    def _start(self, now: float) -> Iterator[TicketDecision]:
        while self.queued and (eligible := self._eligible()):
            queue = self._policy.choose(eligible, now)
            ticket = queue.first(now)
            self._dequeue(ticket, starting=True)
            self._give_slot(ticket, now)
            yield TicketDecision(ticket)

    def _give_slot(self, ticket: Ticket, now: float, upstream: str | None = None) -> bool:
        """False if no upstream has one free."""
        if not self.replicas.take(ticket, upstream):
            return False
        ticket.started_at = now
        self._holds.started(ticket)
        if ticket.upstreams is not None:
            self._queue_of(ticket).lane.holds.started(ticket)
        if self._teams.count(ticket.team, 1):
            self._review(ticket.team, now)
        return True

    def _review(self, team: str | None, now: float) -> None:
        for queue in self.lanes.queues.values():
            queue.review(team, now)

    def _pass_through(self, ticket: Ticket, queue: LaneQueue, now: float) -> None:
        ticket.serial = next(self._serials)
        self._policy.place(ticket, queue.of_class.settings)
        queue.lane.turns_since_promotion += 1
        queue.pass_through(ticket, now)

    def _eligible(self) -> list[LaneQueue]:
        lanes = self.lanes
        return [
            queue
            for queue in lanes.queues.values()
            if queue.contending and lanes.has_room(queue) and not self.is_held(queue.of_class)
        ]

    def _overflow(
        self, overflow: Overflow, newcomers: list[Ticket], now: float
    ) -> Iterator[TicketDecision]:
        limit = overflow.when_wait_exceeds
        queues = self.lanes.queues.values()
        unheld = (q.may_overflow for q in queues if q.may_overflow and not self._must_stay(q))
        oldest_first = heapq.merge(*unheld, key=by_age)
        # A prediction can be wrong, so those that have really waited that long go too.
        overdue = itertools.takewhile(lambda t: now - t.queued_at > limit, oldest_first)
        room = overflow.max_concurrency - self.overflowing
        self.spending.advance(now)
        # Once the cap has turned one away, the few that might still fit are worth a short search.
        searched = room + _PASSED_OVER * self.spending.cap_reached if room > 0 else 0
        for ticket in [*itertools.islice(overdue, searched), *newcomers]:
            if (
                ticket.queued
                and ticket.may_overflow
                and self.overflowing < overflow.max_concurrency
                and not self._must_stay(self._queue_of(ticket))
                and self._waits_longer(ticket, limit, now)
                and self.spending.reserve(ticket, overflow)
            ):
                self._dequeue(ticket)
                self.overflowing += 1
                ticket.upstream, ticket.overflowed, ticket.started_at = overflow.name, True, now
                yield TicketDecision(ticket)

    def _waits_longer(self, ticket: Ticket, limit: float, now: float) -> bool:
        waited = now - ticket.queued_at
        return waited > limit or waited + self.predicted_wait(ticket, now) > limit

    def _refuse_hopeless(self, now: float) -> Iterator[TicketDecision]:
        """Refuses those that must not start even if a slot is free."""
        late = self._with_deadline
        while self.config.admission.refuse_late and late and (late[0].deadline_at or 0) <= now:
            yield self._refuse(late[0], Cause.TOO_LATE, now)
        for queue in self.lanes.queues.values() if self.guards else ():
            while queue.waiting and self.stopped(queue.of_class) == "shed":
                yield self._refuse(queue.last, Cause.CLASS_STOPPED, now)

    def _refuse_waiting(self, newcomers: list[Ticket], now: float) -> Iterator[TicketDecision]:
        admission = self.config.admission
        for queue in self.lanes.queues.values():
            if not queue.waiting:
                continue
            while queue.waiting and queue.lane.upstreams == _NOBODY:
                yield self._refuse(queue.waiting[0], Cause.UNKNOWN_MODEL, now)
            limit = admission.max_wait_of(queue.of_class.settings)
            while queue.waiting and now - queue.waiting[0].queued_at >= limit:
                yield self._refuse(queue.waiting[0], Cause.QUEUE_TIMEOUT, now)
            # Another sidecar may serve them. This one would only keep them until it exits.
            while queue.waiting and self.draining and self._is_stuck(queue):
                yield self._refuse(queue.last, Cause.DRAINING, now)
        for ticket in newcomers if admission.refuse_late else ():
            has_deadline = ticket.queued and ticket.deadline_at is not None
            if has_deadline and self.replicas.usable(ticket.upstreams):
                hold = self._queue_of(ticket).lane.holds.of_class(ticket.class_name)
                takes = self.predicted_wait(ticket, now) + hold
                if now + takes > (ticket.deadline_at or 0):
                    yield self._refuse(ticket, Cause.TOO_LATE, now)

    def _shed(self, newcomers: list[Ticket], now: float) -> Iterator[TicketDecision]:
        admission = self.config.admission
        for ticket in newcomers if self.queued_bytes > admission.max_queue_bytes else ():
            # Nobody is shed for one that would not fit even then.
            own = self._queue_of(ticket)
            priority, rivals = own.of_class.settings.priority, self.lanes.beside(own.lane)
            above = sum(q.bytes for q in rivals if q.of_class.settings.priority > priority)
            if ticket.queued and above + ticket.size > admission.max_queue_bytes:
                yield self._refuse(ticket, Cause.QUEUE_FULL, now)
        while self.queued > admission.max_queue or self.queued_bytes > admission.max_queue_bytes:
            lowest = self.lanes.first_to_shed(by_bytes=self.queued <= admission.max_queue)
            yield self._refuse(lowest.last, Cause.QUEUE_FULL, now)

    def _refuse(self, ticket: Ticket, cause: Cause, now: float) -> TicketDecision:
        self._dequeue(ticket)
        queue, is_for_room = (
            self._queue_of(ticket),
            cause in (Cause.QUEUE_FULL, Cause.QUEUE_TIMEOUT),
        )
        if self._is_drained(queue):
            self._refused_for_drain.add(queue)
        elif is_for_room and not self.replicas.usable(ticket.upstreams):
            # With no engine at all, to say busy would hide an outage.
            cause = Cause.NOT_READY
        pauses = (guard.rule.resume_after for guard in self.guards_stopping(queue.of_class))
        wait = max([self._wait_at_the_back(queue, ticket.team, ticket.tenant, now), *pauses])
        return TicketDecision(ticket, cause, max(1, math.ceil(min(wait, MAX_RETRY_AFTER) - 1e-6)))

    def _watch_service_levels(self, now: float) -> None:
        for name, guard in self.guards.items():
            target = self.queues[name].settings.targets.wait
            # Stopping the lower classes would not help those whose upstreams are drained.
            if target and any(
                now - queue.waiting[0].queued_at > target and not self._is_drained(queue)
                for queue in self.lanes.queues.values()
                if queue.waiting and queue.name == name
            ):
                guard.failing(now)
            guard.advance(now)

    def _enqueue(self, ticket: Ticket) -> None:
        queue = self._queue_of(ticket)
        self._policy.place(ticket, queue.of_class.settings)
        queue.add(ticket, self._now)
        self.queued += 1
        self.queued_bytes += ticket.size
        if ticket.deadline_at is not None:
            self._with_deadline.add(ticket)

    def _dequeue(self, ticket: Ticket, *, starting: bool = False) -> None:
        self._queue_of(ticket).remove(ticket, self._now, starting=starting)
        self.queued -= 1
        self.queued_bytes -= ticket.size
        if ticket.deadline_at is not None:
            self._with_deadline.discard(ticket)
