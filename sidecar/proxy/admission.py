"""Runs the scheduler on the event loop: requests wait here for its decisions."""

import asyncio
import logging
from collections.abc import Awaitable, Callable, Sequence
from pathlib import Path
from typing import NamedTuple, Protocol

from sidecar.clock import Clock
from sidecar.config import Config
from sidecar.logs import fields
from sidecar.observers import ModelList, Observer, Observers, Reading, UpstreamStatus
from sidecar.proxy.spending_file import SpendingFile
from sidecar.record import Event, EventKind, Objective, Verdict, rfc3339
from sidecar.scheduling.models import ModelDirectory
from sidecar.scheduling.scheduler import Scheduler
from sidecar.scheduling.ticket import Ticket, TicketDecision, Upstreams

log = logging.getLogger(__name__)


class SharedSlots(Protocol):
    """The queue of the sidecar that has replaced this one."""

    def claim(self, ticket: Ticket, model: str | None) -> None: ...

    def release(self, ticket: Ticket) -> None: ...


class _Waiter(NamedTuple):
    on_decision: Callable[[TicketDecision], None]
    model: str | None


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
        self._waiting: dict[Ticket, _Waiter] = {}
        # What the scheduler's directory of models was made from.
        self._lists: dict[str, ModelList | None] = {}
        self._shared: SharedSlots | None = None
        # Upstreams that failed a request, and get no other until their health has been checked.
        self._suspects: dict[str, asyncio.Task[None]] = {}
        self._engaged: set[str] = set()
        self._hears_verdicts = False
        self.has_several = len(config.upstreams) > 1
        self.reconfigured(config)

    def configure(self, config: Config) -> None:
        self.scheduler.configure(config)
        self.has_several = len(config.upstreams) > 1
        self._note_models()
        self.decide()

    def models(self) -> ModelDirectory:
        self._note_readiness()
        return self.scheduler.models

    def take_free_slot(self, ticket: Ticket) -> bool:
        """False if it must queue. However either ends, the ticket must be released."""
        self._note_readiness()
        return self.scheduler.start_at_once(ticket, self._clock.now())

    def enqueue(self, ticket: Ticket, model: str | None) -> asyncio.Future[TicketDecision]:
        decided = asyncio.Future[TicketDecision]()

        def tell(decision: TicketDecision) -> None:
            # One that was cancelled a moment ago is about to give its slot back.
            if not decided.done():
                decided.set_result(decision)

        self.enqueue_for(ticket, tell, model)
        return decided

    def enqueue_for(
        self,
        ticket: Ticket,
        on_decision: Callable[[TicketDecision], None],
        model: str | None,
    ) -> None:
        self._waiting[ticket] = _Waiter(on_decision, model)
        ticket.upstreams = self.scheduler.models.serving(model)
        self.scheduler.submit(ticket)
        if self._shared:
            self._shared.claim(ticket, model)
        self.decide()

    def share_with(self, shared: SharedSlots | None) -> None:
        """From now on, only `shared` gives out slots. None takes that back."""
        self.scheduler.count_running()
        self._shared, self.scheduler.replicas.are_shared = shared, shared is not None
        if shared:
            for ticket, waiter in self._waiting.items():
                shared.claim(ticket, waiter.model)
        self.decide()

    def decided_elsewhere(self, decision: TicketDecision, upstream: str | None) -> None:
        if waiter := self._waiting.pop(decision.ticket, None):
            if upstream:
                self.scheduler.start_on(decision.ticket, upstream, self._clock.now())
            else:
                self.scheduler.release(decision.ticket, self._clock.now())
            waiter.on_decision(decision)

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
                self._waiting.pop(decision.ticket).on_decision(decision)
            if self.scheduler.guards or self._engaged:
                self._report_stopping_rules()

    def any_upstream(self, among: Upstreams = None) -> str:
        """For a request that is not inference. Always the same one, while that one is ready."""
        self._note_readiness()
        return min(
            self.scheduler.replicas.among(among), key=lambda r: (not r.ready, r.drained)
        ).name

    def has_other_for(self, ticket: Ticket, model: str | None) -> bool:
        """Whether an upstream other than the one that has its slot is ready for it."""
        replicas, among = self.scheduler.replicas, self.models().serving(model)
        own = None if replicas.has_left(ticket) else ticket.upstream
        return any(replica.ready and replica.name != own for replica in replicas.usable(among))

    def suspect(self, ticket: Ticket) -> None:
        """The upstream that has its slot has failed it."""
        name = ticket.upstream or ""
        if name not in self._suspects and not self.scheduler.replicas.has_left(ticket):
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

    def _note_readiness(self) -> None:
        replicas, has_news = self.scheduler.replicas.by_name, False
        for upstream in self._upstreams:
            if replica := replicas.get(name := upstream.name):
                replica.ready = upstream.ready and name not in self._suspects
                has_news |= name not in self._lists or self._lists[name] is not upstream.model_list
        if has_news:
            self._note_models()

    def _note_models(self) -> None:
        scheduler = self.scheduler
        self._lists = {upstream.name: upstream.model_list for upstream in self._upstreams}
        scheduler.models = ModelDirectory(scheduler.config.upstreams, self._lists)
        wanted = (
            (ticket, scheduler.models.serving(each.model)) for ticket, each in self._waiting.items()
        )
        moves = {ticket: upstreams for ticket, upstreams in wanted if upstreams != ticket.upstreams}
        scheduler.move(moves)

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
