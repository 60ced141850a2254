"""Carries requests between the clients, the scheduler and the engines, as the proxy does."""

import itertools
import math
import operator
from array import array
from collections import Counter
from collections.abc import Callable
from random import Random
from typing import cast

import numpy as np

from sidecar.planning.simulate.changes import changed
from sidecar.planning.simulate.clients import Clients, TaskRun
from sidecar.planning.simulate.demand import Demand, Row
from sidecar.planning.simulate.engine import Noise, SimulatedEngine, unloaded
from sidecar.planning.simulate.events import ORIGIN, Events
from sidecar.planning.simulate.judging import Judging
from sidecar.planning.simulate.model import EngineModel
from sidecar.planning.simulate.replicas import SimulatedReplicas
from sidecar.planning.simulate.request import Call, Request
from sidecar.planning.simulate.run import SimulationRun, calls_frame, class_runs, drained_at
from sidecar.planning.simulate.scenario import Controller, ScalingSignal, Scenario
from sidecar.record import Outcome

_JUST_AFTER = 1e-6
# How often stopping rules look at the time.
_GUARD_INTERVAL = 1.0
_PROGRESS_EVERY = 8192
_COMPLETED = Outcome.COMPLETED


def simulate(
    demand: Demand,
    scenario: Scenario,
    model: EngineModel,
    seed: int = 0,
    progress: Callable[[float], None] | None = None,
) -> SimulationRun:
    """The same arguments always give the same run."""
    demand = changed(demand, scenario, np.random.default_rng(seed))
    return _Simulation(demand, scenario, model, seed).run(progress)


class _Simulation:
    def __init__(self, demand: Demand, scenario: Scenario, model: EngineModel, seed: int) -> None:
        self._demand, self._scenario, self._model = demand, scenario, model
        self._events = events = Events()
        noise = Noise.of(model, seed)
        self._replicas = SimulatedReplicas(
            scenario,
            events,
            model.cold_start_s or 0.0,
            lambda: SimulatedEngine(model, events, noise, self._output_began, self._completed),
            self._decide,
        )
        self._scheduler = self._replicas.scheduler
        config = scenario.config
        self._judging = Judging(
            config, events, self._scheduler.guards, has_tokens=model.service_s is None
        )
        self._teams = teams = demand.teams
        self._clients = Clients(scenario, events, Random(seed), self._judging, self._arrive, teams)
        self._shares = {team: config.share_of(team) for team in (None, *teams)}
        self._overflows = config.overflow.data_boundary.classes if config.overflow else []
        self._outcomes = Counter[Outcome]()
        self._arrived = self._retries = self._in_system = self._peak = 0
        self._peak_at = self._last_end = ORIGIN
        # For each attempt: when it arrived, when it stopped waiting, and when it ended.
        self._stays = array("d")
        self._busy_s = self._served_work_s = 0.0
        self._last_look = (0, 0, 0, 0)
        self._watching, self._wake_at = False, math.inf

    def run(self, progress: Callable[[float], None] | None) -> SimulationRun:
        events, clients, demand = self._events, self._clients, self._demand
        if self._scenario.controller:
            events.at(ORIGIN, self._control, self._scenario.controller())
        rows = map(Row._make, demand.calls.iter_rows())
        for number, row in enumerate(rows):
            events.run_until(ORIGIN + row.at)
            if row.more:
                TaskRun([row, *itertools.islice(rows, row.more)], events, clients)
            else:
                clients.make(row)
            if progress and not number % _PROGRESS_EVERY:
                progress(clients.settled / len(demand))
        events.run_until(math.inf)
        return SimulationRun(
            demand=demand,
            calls=calls_frame(clients.log, list(self._scenario.config.classes), self._teams),
            classes=class_runs(self._judging.counts, self._scenario.config),
            outcomes={outcome.value: count for outcome, count in self._outcomes.items()},
            never_made=clients.never_made,
            peak_backlog=self._peak,
            peak_at_s=self._peak_at - ORIGIN,
            drain_seconds=drained_at(self._stays, self._peak_at) - self._peak_at,
            duration_s=self._last_end - ORIGIN,
            busy_slot_s=self._busy_s,
            replica_history=self._replicas.history,
        )

    def _arrive(self, call: Call) -> None:
        now, row, scheduler = self._events.now, call.row, self._scheduler
        call.attempts += 1
        self._arrived += 1
        self._retries += call.attempts > 1
        self._in_system += 1
        request = Request(
            class_name=row.class_name,
            arrived_at=now,
            queued_at=now,
            input_tokens=row.input_tokens,
            team=self._shares[row.team],
            tenant=row.tenant,
            deadline_at=call.lineage.deadline_at,
            may_overflow=row.class_name in self._overflows,
            most_input_tokens=row.input_tokens,
            most_output_tokens=max(1, row.output_tokens),
            call=call,
            timeline=self._judging.arrived(call, now),
        )
        if call.leaves_at is not None:
            self._events.at(call.leaves_at, self._lose_patience, request)
        if scheduler.start_at_once(request, now):
            self._dispatch(request)
        else:
            scheduler.submit(request)
            self._decide()
        if self._in_system >= self._peak:
            self._peak, self._peak_at = self._in_system, now
        if scheduler.guards and not self._watching:
            self._watch(None)

    def _decide(self) -> None:
        now, scheduler = self._events.now, self._scheduler
        for ticket, refusal, retry_after in scheduler.decide(now):
            if refusal:
                self._end(cast("Request", ticket), Outcome.REJECTED, retry_after)
            else:
                self._dispatch(cast("Request", ticket))
        if scheduler.queued and (due := scheduler.next_moment(now)) < self._wake_at:
            self._wake_at = due
            self._events.at(max(due, now) + _JUST_AFTER, self._wake, due)

    def _wake(self, due: float) -> None:
        if due == self._wake_at:
            self._wake_at = math.inf
            self._decide()

    def _watch(self, _: None) -> None:
        self._judging.judge.advance(self._events.now)
        self._decide()
        self._watching = self._in_system > 0
        if self._watching:
            self._events.at(self._events.now + _GUARD_INTERVAL, self._watch, None)

    def _dispatch(self, request: Request) -> None:
        now = self._events.now
        request.timeline.sent(now, request.upstream if request.overflowed else None)
        if request.overflowed:
            request.prefill_s, decode_s = unloaded(self._model, request)
            request.begin_work(now)
            self._events.at(now + request.prefill_s, self._overflow_output, request)
            self._events.at(now + request.prefill_s + decode_s, self._completed, request)
        else:
            self._replicas.engines[request.upstream or ""].submit(request)

    def _overflow_output(self, request: Request) -> None:
        if not request.ended:
            request.output_began_at = self._events.now
            self._output_began(request)

    def _output_began(self, request: Request) -> None:
        if request.call.row.stream:
            if self._scheduler.guards:
                self._judging.first_token(request, self._events.now)
            if self._scheduler.replicas.first_token(request, self._events.now):
                self._decide()

    def _completed(self, request: Request) -> None:
        if not request.ended:
            self._end(request, _COMPLETED)
            if self._scheduler.queued:
                self._decide()

    def _lose_patience(self, request: Request) -> None:
        if request.ended or (request.call.row.stream and request.output_began_at is not None):
            return
        if request.upstream is not None and not request.overflowed:
            self._replicas.engines[request.upstream].cancel(request)
        self._end(request, Outcome.ABANDONED)
        self._decide()

    def _end(self, request: Request, outcome: Outcome, retry_after: int | None = None) -> None:
        self._last_end = now = self._events.now
        request.ended, served = True, outcome is _COMPLETED
        self._in_system -= 1
        self._outcomes[outcome] += 1
        self._stays.extend((request.arrived_at, request.work_began_at or now, now))
        if request.work_began_at is not None and not request.overflowed:
            self._busy_s += now - request.work_began_at
            self._served_work_s += (now - request.work_began_at) * served
        record = self._judging.ended(request, outcome, now)
        self._scheduler.release(request, now, served=served, engine_wait=record.engine_wait_s)
        if self._replicas.draining:
            self._replicas.retire_drained()
        self._clients.ended(request, record, retry_after)

    def _control(self, controller: Controller) -> None:
        if self._clients.settled == len(self._demand):
            return
        replicas, now = self._replicas, self._events.now
        ended = self._outcomes
        totals = self._arrived, self._retries, ended[Outcome.REJECTED], ended[_COMPLETED]
        arrived, retries, shed, served = map(operator.sub, totals, self._last_look)
        load = ScalingSignal(
            at=now - ORIGIN,
            ready=len(replicas.ready),
            starting=len(replicas.starting),
            draining=len(replicas.draining),
            running=sum(engine.running for engine in replicas.engines.values()),
            queued=self._scheduler.queued,
            engine_queued=sum(len(engine.waiting) for engine in replicas.engines.values()),
            arrived=arrived,
            retries=retries,
            shed=shed,
            served=served,
            served_work_s=self._served_work_s,
        )
        self._last_look, self._served_work_s = totals, 0.0
        replicas.scale_to(controller.desired(load))
        self._events.at(now + controller.interval_s, self._control, controller)
