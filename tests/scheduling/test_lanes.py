"""Requests that only some upstreams may serve."""

import random
from collections import Counter

import pytest

from sidecar.record import Cause
from tests.scheduling.desk import OVERFLOW, Desk, config

A, B, AB = frozenset("a"), frozenset("b"), frozenset("ab")


def names(prefix, count):
    return " ".join(f"{prefix}{n}" for n in range(count))


def test_a_backlog_blocks_no_other_model_even_of_a_lower_class():
    desk = Desk(1, "ab")
    desk.submit(names("i", 5), upstreams=A)
    desk.submit("b1 b2", upstreams=B)
    assert desk.running == ["i0", "b1"]
    desk.finish("b1")
    assert (desk.running, desk.tickets["b2"].upstream) == (["i0", "b2"], "b")


def test_priority_and_fair_shares_hold_within_a_model():
    desk = Desk(1, "ab")
    desk.submit("b1 b2", upstreams=A)
    desk.submit("i1 i2 i3", upstreams=A, team="flood")
    desk.submit("i4", upstreams=A, team="quiet")
    assert desk.finish_all() == "b1 i1 i4 i2 i3 b2"


@pytest.mark.parametrize("team", ["flood", "quiet"])
def test_models_that_share_an_upstream_take_turns_there(team):
    desk = Desk(1, "abc")
    desk.submit(names("i", 20), upstreams=AB, team="flood")
    desk.submit("ix", upstreams=A, team=team)
    desk.finish("i0", after=1)
    assert desk.running == ["i1", "ix"]


def test_a_higher_class_goes_first_on_a_shared_upstream():
    desk = Desk(1, "abc")
    desk.submit("b0 b1", upstreams=A)
    desk.submit("i0 i1", upstreams=AB)
    desk.finish("b0")
    assert desk.running == ["i0", "i1"]


def test_weights_hold_across_models_that_share_an_upstream():
    desk = Desk(8, "abc", teams={"big": {"weight": 3}, "small": {}})
    desk.scheduler.replicas.by_name["b"].ready = False
    desk.submit(names("ia", 40), upstreams=A, team="small")
    desk.submit(names("ib", 40), upstreams=AB, team="big")
    for _ in range(16):
        desk.finish(after=1)
    assert Counter(name[:2] for name in desk.running) == {"ia": 2, "ib": 6}


def test_a_full_queue_sheds_the_longest_backlog_and_each_is_told_its_own_wait():
    desk = Desk(1, "ab", max_queue=4)
    for name, upstreams, seconds in (("ia", A, 10), ("bb", B, 2)):
        desk.submit(name, upstreams=upstreams)
        desk.finish(after=seconds)
    desk.submit(names("i", 5), upstreams=A)
    desk.submit("b0 b1", upstreams=B)
    assert (desk.refused, desk.retry_after) == ({"i4": Cause.QUEUE_FULL}, {"i4": 40})
    assert desk.scheduler.predicted_wait(desk.tickets["b1"], desk.now) == 2
    assert desk.scheduler.expected_wait("interactive", desk.now) == 40


def test_slots_are_reserved_for_each_model_but_never_all_of_them():
    desk = Desk(2, "abc", classes={"interactive": {"reserved_slots": 2}})
    desk.submit("i0 i1", upstreams=A)
    desk.submit("b0 b1", upstreams=B)
    assert desk.running == ["i0", "i1", "b0"]


def test_a_model_with_no_engine_is_an_outage_and_a_drained_one_is_paused():
    desk = Desk(1, "abc", max_wait="5s")
    replicas = desk.scheduler.replicas.by_name
    replicas["a"].ready, replicas["b"].drained = False, True
    desk.submit("i0", upstreams=A)
    desk.submit("b0", upstreams=B)
    assert desk.scheduler.outages() == {"a": 1}
    desk.after(5)
    assert desk.refused == {"i0": Cause.NOT_READY, "b0": Cause.QUEUE_TIMEOUT}
    assert desk.scheduler.take_held_by_drain() == {"batch": ["b"]}
    assert desk.scheduler.take_held_by_drain() == {}


def test_a_drain_sends_nothing_to_the_overflow():
    desk = Desk(1, overflow=OVERFLOW)
    desk.scheduler.replicas.by_name["a"].drained = True
    desk.submit("i0", may_overflow=True)
    desk.after(20)
    assert (desk.started, desk.overflowed) == ([], [])


def test_an_upstream_that_comes_back_still_counts_its_requests():
    desk = Desk(1, "a")
    desk.submit("i0 i1")
    for upstreams in ("b", "a"):
        desk.scheduler.configure(config(1, upstreams))
        desk.after(0)
    assert desk.running == ["i0"]
    assert desk.finish_all() == "i0 i1"


@pytest.mark.parametrize("seed", range(10))
def test_no_slot_is_idle_while_a_request_could_use_it(seed):
    rng, desk = random.Random(seed), Desk(2, "abcdefg", max_queue=30)
    replicas = desk.scheduler.replicas
    for step in range(600):
        if rng.random() < 0.6 or not desk.running:
            some = frozenset(rng.sample("abcdefg", rng.randint(1, 4)))
            upstreams = rng.choice([None, A, some, some])
            desk.submit(f"{rng.choice('ilb')}{step}", upstreams=upstreams, team=rng.choice("xyz"))
        else:
            desk.finish(rng.choice(desk.running), after=rng.random())
        running = [desk.tickets[name] for name in desk.running]
        assert all(t.upstream in (t.upstreams or replicas.by_name) for t in running)
        assert max(Counter(t.upstream for t in running).values(), default=0) <= 2
        assert not any(replicas.has_free(t.upstreams) for t in desk.scheduler.waiting())
    desk.finish_all()
    assert len(desk.started) + len(desk.refused) == len(desk.tickets)
