"""Runs the scheduler on the event loop: requests wait here for its decisions."""

import asyncio
import logging
from collections.abc import Awaitable, Callable, Container, Sequence
from pathlib import Path
from typing import Protocol

from sidecar.clock import Clock
from sidecar.config import Config
from sidecar.logs import fields
from sidecar.observers import Observer, Observers, Reading, UpstreamStatus
from sidecar.proxy.spending_file import SpendingFile
from sidecar.record import Event, EventKind, Objective, Verdict, rfc3339
from sidecar.scheduling.scheduler import Scheduler
from sidecar.scheduling.ticket import Ticket, TicketDecision

log = logging.getLogger(__name__)


class SharedSlots(Protocol):
    """The queue of the sidecar that has replaced this one."""

    def claim(self, ticket: Ticket) -> None: ...

    def release(self, ticket: Ticket) -> None: ...


class AdmissionQueue(Observer):
    name = "scheduling"

    def __init__(
        self,
        config: Config,
        clock: Clock,
        observers: Observers,
        upstreams: Sequence[UpstreamStatus],
        check_health: Callable[[str], Awaitable[None]],
        state_dir: Path,
    ) -> None:
        self.scheduler = Scheduler(config)
        self.spending_file = SpendingFile(state_dir, self.scheduler.spending, clock)
        self._clock = clock
        self._observers = observers
        self._upstreams = upstreams
        self._check_health = check_health
        self._waiting: dict[Ticket, Callable[[TicketDecision], None]] = {}
        self._shared: SharedSlots | None = None
        # Upstreams that failed a request, and get no other until their health has been checked.
        self._suspects: dict[str, asyncio.Task[None]] = {}
        self._engaged: set[str] = set()
        self._hears_verdicts = False
        self.reconfigured(config)

    def take_free_slot(self, ticket: Ticket) -> bool:
        """False if it must queue. However either ends, the ticket must be released."""
        self._note_readiness()
        return self.scheduler.start_at_once(ticket, self._clock.now())

    def enqueue(self, ticket: Ticket) -> asyncio.Future[TicketDecision]:
        decided = asyncio.Future[TicketDecision]()
        # One that was cancelled a moment ago is about to give its slot back.
        self.enqueue_for(ticket, lambda made: None if decided.done() else decided.set_result(made))
        return decided

    def enqueue_for(self, ticket: Ticket, on_decision: Callable[[TicketDecision], None]) -> None:
        self._waiting[ticket] = on_decision
        self.scheduler.submit(ticket)
        if self._shared:
            self._shared.claim(ticket)
        self.decide()

    def share_with(self, shared: SharedSlots | None, upstreams: Container[str]) -> None:
        """From now on, only `shared` gives out the slots of these upstreams."""
        self.scheduler.count_running()
        self._shared = shared
        for replica in self.scheduler.replicas.by_name.values():
            replica.is_shared = replica.name in upstreams
        if shared is None:
            self.decide()

    def decided_elsewhere(self, decision: TicketDecision, upstream: str | None) -> None:
        if tell := self._waiting.pop(decision.ticket, None):
            if upstream:
                self.scheduler.start_on(decision.ticket, upstream, self._clock.now())
            else:
                self.scheduler.release(decision.ticket, self._clock.now())
            tell(decision)

    def release(
        self,
        ticket: Ticket,
        *,
        served: bool = False,
        engine_wait: float | None = None,
        cost: float | None = None,
    ) -> None:
        """Follow it with `slot_freed`, unless the request is about to ask for another slot."""
        self._waiting.pop(ticket, None)
        if self._shared:
            self._shared.release(ticket)
        overflowed, now = ticket.overflowed, self._clock.now()
        self.scheduler.release(ticket, now, served=served, engine_wait=engine_wait, cost=cost)
        if overflowed and (overflow := self.scheduler.config.overflow):
            self.spending_file.save_soon(overflow)

    def slot_freed(self) -> None:
        if self.scheduler.queued or self.scheduler.guards:
            self.decide()

    def decide(self) -> None:
        with self._observers.faults.contained(self.name):
            self._note_readiness()
            if overflow := self.scheduler.config.overflow:
                self.spending_file.watch(overflow)
            for decision in self.scheduler.decide(self._clock.now()):
                if self._shared:
                    self._shared.release(decision.ticket)
                self._waiting.pop(decision.ticket)(decision)
            if self.scheduler.guards or self._engaged:
                self._report_stopping_rules()

    def any_upstream(self) -> str:
        """For a request that is not inference. Always the same one, while that one is ready."""
        return next(filter(self._is_ready, self._upstreams), self._upstreams[0]).name

    def has_other_than(self, name: str) -> bool:
        return any(u.name != name and self._is_ready(u) for u in self._upstreams)

    def suspect(self, name: str) -> None:
        if name not in self._suspects:
            self._suspects[name] = asyncio.create_task(self._clear(name), name="suspect upstream")

    def close(self) -> None:
        for check in self._suspects.values():
            check.cancel()
        self.spending_file.close(self.scheduler.config.overflow)

    def reconfigured(self, config: Config) -> None:
        if self.scheduler.guards and not self._hears_verdicts:
            self._hears_verdicts = True
            self._observers.listen(self, "verdict", self._tell_guard)

    def _tell_guard(self, class_name: str, objective: Objective, verdict: Verdict) -> None:
        if objective is Objective.ON_TIME and (guard := self.scheduler.guards.get(class_name)):
            if verdict is Verdict.MISSED:
                guard.missed(self._clock.now())
            elif verdict is Verdict.MET:
                guard.met()

    def probed(self, reading: Reading) -> None:
        replica = self.scheduler.replicas.by_name.get(reading.upstream or "")
        if replica is None or replica.setting != "auto":
            return
        values = {sample.name: sample.value for sample in reading.samples}
        if (waiting := values.get("engine_waiting_requests")) is not None:
            running = values.get("engine_running_requests")
            replica.auto.gauges(replica.running, waiting, running, self._clock.now())
            self.decide()

    async def _clear(self, name: str) -> None:
        try:
            # The first may only join a check that began before the failure.
            await self._check_health(name)
            await self._check_health(name)
        finally:
            del self._suspects[name]
        self.decide()

    def _is_ready(self, upstream: UpstreamStatus) -> bool:
        return upstream.ready and upstream.name not in self._suspects

    def _note_readiness(self) -> None:
        for upstream in self._upstreams:
            self.scheduler.replicas.by_name[upstream.name].ready = self._is_ready(upstream)

    def _report_stopping_rules(self) -> None:
        guards = self.scheduler.guards
        engaged = {name for name, guard in guards.items() if guard.engaged}
        for name in sorted(engaged ^ self._engaged):
            event = Event(at=rfc3339(self._clock.wall()), kind=EventKind.CLASSES_RESUMED)
            event.detail = {"protected_class": name}
            if name in engaged:
                event.kind = EventKind.CLASSES_STOPPED
                event.detail["action"] = guards[name].rule.action
            log.warning("lower " + event.kind.replace("_", " "), extra=fields(**event.detail))
            self._observers.event(event)
        self._engaged = engaged
