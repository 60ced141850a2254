"""Whatever happens, in any order, the scheduler keeps its promises. The model here is its own."""

import math
import random
from collections import Counter

import pytest
from hypothesis import settings
from hypothesis import strategies as st
from hypothesis.stateful import RuleBasedStateMachine, initialize, invariant, precondition, rule

from sidecar.scheduling.scheduler import Scheduler
from sidecar.scheduling.ticket import Ticket
from tests.scheduling.desk import OVERFLOW, config

LIMITS = st.sampled_from([1, 2, 3, None])
UPSTREAMS = st.sampled_from("ab")
PICK = st.integers(0, 50)
CONFIGS = st.builds(
    config,
    LIMITS,
    st.just("ab"),
    classes=st.fixed_dictionaries(
        {
            "interactive": st.fixed_dictionaries({"reserved_slots": st.integers(0, 1)}),
            "long_running": st.fixed_dictionaries(
                {"reserved_slots": st.integers(0, 1), "max_slots": st.sampled_from([1, None])}
            ),
            "batch": st.fixed_dictionaries({"spare_only": st.booleans()}),
        },
        optional={"extra": st.just({"priority": 40, "reserved_slots": 1})},
    ).filter(lambda classes: sum(c.get("reserved_slots", 0) for c in classes.values()) <= 2),
    overflow=st.sampled_from([None, OVERFLOW | {"max_concurrency": 1}]),
    teams=st.dictionaries(
        st.sampled_from("pq"),
        st.fixed_dictionaries(
            {"weight": st.sampled_from([0.3, 1, 5]), "max_slots": st.sampled_from([1, 2, None])}
        ),
    ),
    policy=st.sampled_from(["fifo", "priority", "deadline"]),
    fair_share=st.booleans(),
    refuse_late=st.booleans(),
    max_queue=st.sampled_from([0, 3, 20]),
    max_queue_bytes=st.sampled_from([100, 10_000]),
    max_wait=st.sampled_from([5, 60]),
    ageing=st.just(2),
)


class Machine(RuleBasedStateMachine):
    @initialize(first=CONFIGS)
    def begin(self, first):
        self.scheduler, self.config, self.now = Scheduler(first), first, 0.0
        self.limits = dict.fromkeys("ab", first.admission.max_concurrency)
        self.ready, self.paused = set("ab"), set()
        self.waiting, self.running, self.ends = [], {}, Counter()

    @rule(
        picks=st.lists(PICK, min_size=1, max_size=6),
        size=st.sampled_from([1, 60, 150]),
        deadline=st.sampled_from([None, 1, 30]),
        may_overflow=st.booleans(),
        team=st.sampled_from([None, "p", "q", "r"]),
    )
    def arrive(self, picks, size, deadline, may_overflow, team):
        names = list(self.config.classes)
        for pick in picks:
            ticket = Ticket(
                class_name=names[pick % len(names)],
                arrived_at=self.now,
                queued_at=self.now,
                size=size,
                # Either can make a full upstream look the better choice.
                input_tokens=pick % 2 * 50_000,
                avoid=[None, "a", "b"][pick // 2 % 3],
                team=team,
                tenant=[None, "x", "y"][pick // 7 % 3],
                deadline_at=deadline and self.now + deadline,
                may_overflow=may_overflow,
            )
            self.ends[ticket] = 0
            self.waiting.append(ticket)
            self.scheduler.submit(ticket)
        self.decide()

    @precondition(lambda self: self.waiting)
    @rule(pick=PICK)
    def cancel(self, pick):
        self.end(self.waiting.pop(pick % len(self.waiting)))

    @precondition(lambda self: self.running)
    @rule(pick=PICK)
    def finish(self, pick):
        ticket = list(self.running)[pick % len(self.running)]
        del self.running[ticket]
        self.end(ticket)

    @precondition(lambda self: self.running)
    @rule()
    def requeue(self):
        ticket, _ = self.running.popitem()
        self.scheduler.release(ticket, self.now)
        self.waiting.append(ticket)
        self.scheduler.submit(ticket)
        self.decide()

    @rule(seconds=st.sampled_from([0.5, 3, 11]))
    def pass_time(self, seconds):
        self.now += seconds
        self.decide()

    @rule(new=CONFIGS)
    def reload(self, new):
        if new.admission.max_concurrency != self.config.admission.max_concurrency:
            self.limits = dict.fromkeys("ab", new.admission.max_concurrency)
        self.config = new
        self.scheduler.configure(new)
        self.decide()

    @rule(name=UPSTREAMS, limit=LIMITS)
    def resize(self, name, limit):
        self.limits[name] = self.scheduler.replicas.by_name[name].setting = limit
        self.decide()

    @rule(name=UPSTREAMS)
    def lose_or_regain(self, name):
        self.ready ^= {name}
        self.scheduler.replicas.by_name[name].ready = name in self.ready
        self.decide()

    @rule()
    def pause_or_resume(self):
        self.paused ^= {"batch"}
        self.scheduler.queues["batch"].paused = "batch" in self.paused
        self.decide()

    def end(self, ticket):
        self.ends[ticket] += 1
        self.scheduler.release(ticket, self.now, served=True)
        # Every path out of a request releases, so doing it twice must be harmless.
        self.scheduler.release(ticket, self.now)
        self.decide()

    def decide(self):
        for ticket, refusal, retry_after in self.scheduler.decide(self.now):
            self.waiting.remove(ticket)
            if refusal:
                assert 1 <= retry_after <= 60
                self.ends[ticket] += 1
            elif ticket.overflowed:
                assert ticket.may_overflow
                assert self.config.overflow
                assert "overflow" not in self.running.values()
                self.running[ticket] = "overflow"
            else:
                assert ticket.upstream in self.ready
                assert self.free(ticket.upstream) > 0, "admitted at or above the limit"
                assert self.is_eligible(ticket)
                self.running[ticket] = ticket.upstream

    def free(self, name):
        return max(0, (self.limits[name] or math.inf) - [*self.running.values()].count(name))

    def is_eligible(self, ticket):
        name, classes = ticket.class_name, self.config.classes
        held = Counter(t.class_name for t, at in self.running.items() if at != "overflow")
        owed = {n: max(0, settings.reserved_slots - held[n]) for n, settings in classes.items()}
        capped = name in classes and held[name] >= (classes[name].max_slots or math.inf)
        if team := self.config.teams.get(ticket.team):
            teams = [t.team for t, at in self.running.items() if at != "overflow"]
            capped |= teams.count(ticket.team) >= (team.max_slots or math.inf)
        kept_back = 0 if owed.get(name) else sum(owed.values())
        return (
            sum(map(self.free, self.ready)) > kept_back and not capped and name not in self.paused
        )

    @invariant()
    def no_slot_idles_while_an_eligible_request_waits(self):
        assert not any(map(self.is_eligible, self.waiting))

    @invariant()
    def the_queue_is_within_its_bounds(self):
        admission = self.config.admission
        assert set(self.scheduler.waiting()) == set(self.waiting)
        assert self.scheduler.queued == len(self.waiting) <= admission.max_queue
        size = sum(ticket.size for ticket in self.waiting)
        assert self.scheduler.queued_bytes == size <= admission.max_queue_bytes
        assert all(self.now - ticket.queued_at < admission.max_wait for ticket in self.waiting)

    def teardown(self):
        if not hasattr(self, "scheduler"):
            return
        self.pass_time(60)
        while self.running:
            self.finish(0)
        assert set(self.ends.values()) <= {1}, "every request ends exactly once"
        replicas, queues = self.scheduler.replicas.by_name, self.scheduler.lanes.queues
        assert not any(replica.running or replica.work for replica in replicas.values())
        assert not any(queue.running or queue.bytes or queue._teams for queue in queues.values())
        assert not self.scheduler._teams.running
        assert not any(queue.may_overflow for queue in queues.values())
        assert not self.scheduler.overflowing


@pytest.mark.parametrize("seed", range(20))
def test_starting_at_once_decides_just_as_the_queue_would(seed):
    def history(shortcut):
        rng, running, log, shortcuts = random.Random(seed), [], [], 0
        classes = {"interactive": {"reserved_slots": 1}, "long_running": {"max_slots": 1}}
        teams = {"p": {"max_slots": 1}, "q": {"weight": 2}}
        scheduler = Scheduler(config(2, "ab", classes, teams=teams, ageing=2, refuse_late=True))
        for now in range(300):
            scheduler.queues["batch"].paused = now % 50 > 45
            if running and rng.random() < 0.55:
                scheduler.release(running.pop(rng.randrange(len(running))), now, served=True)
            else:
                ticket = Ticket(
                    class_name=rng.choice(list(scheduler.queues)),
                    arrived_at=now,
                    queued_at=now,
                    team=rng.choice("pqr"),
                    tenant=rng.choice("xyz"),
                    deadline_at=rng.choice([None, None, None, now, now + 30]),
                )
                if shortcut and scheduler.start_at_once(ticket, now):
                    shortcuts += 1
                    running.append(ticket)
                    log.append((now, now, ticket.upstream, None))
                else:
                    scheduler.submit(ticket)
            for ticket, refusal, _ in scheduler.decide(now):
                running += [] if refusal else [ticket]
                log.append((now, ticket.arrived_at, ticket.upstream, refusal))
        return log, shortcuts

    log, shortcuts = history(shortcut=True)
    assert log == history(shortcut=False)[0]
    assert 0 < shortcuts < len(log)


TestScheduler = Machine.TestCase
TestScheduler.settings = settings(max_examples=120, stateful_step_count=40)
