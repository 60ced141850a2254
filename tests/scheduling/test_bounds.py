"""Who is turned away or sent elsewhere, and what they are told."""

import pytest

from sidecar.scheduling.retry_budget import RetryBudget
from tests.scheduling.desk import OVERFLOW, Desk


def test_a_full_queue_sheds_the_newest_of_the_lowest_class():
    desk = Desk(max_queue=3)
    desk.submit("i0 b1 b2 l1 i1 b3 i2 i3 i4")
    assert list(desk.refused) == ["b2", "b3", "b1", "l1", "i4"]
    assert set(desk.refused.values()) == {"queue_full"}


def test_a_tenant_that_fills_the_queue_is_the_one_shed():
    desk = Desk(max_queue=3)
    desk.submit("i0 i1 i2 i3", tenant="flood")
    desk.submit("iq", tenant="quiet")
    assert list(desk.refused) == ["i3"]


def test_bytes_are_bounded_and_nobody_is_shed_for_one_that_cannot_fit():
    desk = Desk(max_queue_bytes=100)
    desk.submit("i0", size=5000)
    desk.submit("b1 b2", size=40)
    desk.submit("i1", size=101)
    assert list(desk.refused) == ["i1"]
    desk.submit("i2", size=60)
    assert (list(desk.refused), desk.scheduler.queued_bytes) == (["i1", "b2"], 100)


def test_a_class_may_have_its_own_time_limit():
    desk = Desk(max_wait="10s", classes={"batch": {"max_wait": "1h"}})
    desk.submit("i0 i1 b1")
    desk.after(9.9)
    assert not desk.refused
    desk.after(0.1)
    assert desk.refused == {"i1": "queue_timeout"}


def test_a_hundred_batch_jobs_may_take_their_hour():
    desk = Desk()
    desk.submit(" ".join(f"b{n}" for n in range(100)))
    desk.finish_all(each=30)
    assert (len(desk.started), desk.refused) == (100, {})


@pytest.mark.parametrize(
    ("name", "settings", "limit"),
    [
        ("i1", {}, 300),
        ("l1", {}, 300),
        ("b1", {}, 3600),
        ("b1", {"max_wait": "5m"}, 300),
        ("b1", {"classes": {"batch": {"max_wait": "1m"}}}, 60),
        ("b1", {"classes": {"batch": {"targets": {"wait": "20m", "silence": "1s"}}}}, 1200),
        ("b1", {"classes": {"batch": {"targets": {"first_token": "10m"}}}}, 600),
        ("b1", {"classes": {"batch": {"targets": {"completion": None}}}}, 300),
        (
            "b1",
            {"classes": {"batch": {"targets": {"completion": None}, "task_completion": "2h"}}},
            7200,
        ),
    ],
)
def test_unless_it_is_set_a_class_waits_while_its_targets_could_be_met(name, settings, limit):
    desk = Desk(**settings)
    desk.submit(f"i0 {name}")
    assert desk.scheduler.next_moment(0) == limit
    desk.after(limit - 1)
    assert not desk.refused
    desk.after(1)
    assert desk.refused == {name: "queue_timeout"}


def busy(hold, *arguments, **settings):
    desk = Desk(*arguments, **settings)
    desk.submit("ix")
    desk.finish(after=hold)
    return desk


def test_retry_after_is_the_time_to_drain_the_queue():
    desk = busy(6, 2, max_queue=3)
    desk.submit("i1 i2 i3 i4 i5 i6")
    # One slot comes free every 3 s, and three are ahead.
    assert desk.retry_after == {"i6": 12}


def test_a_frozen_engine_lengthens_retry_after_up_to_a_minute():
    desk = busy(1, max_queue=0)
    desk.submit("i0 i1")
    for name in ("i2", "i3"):
        desk.after(40)
        desk.submit(name)
    assert desk.retry_after == {"i1": 1, "i2": 40, "i3": 60}


def test_what_cannot_meet_its_deadline_is_refused_only_if_asked():
    for refuse_late, refused in ((False, {}), (True, {"i2": "too_late"})):
        desk = busy(10, refuse_late=refuse_late)
        desk.submit("i0")
        desk.submit("i1 i2", deadline_at=desk.now + 25)
        assert desk.refused == refused
    desk.finish(after=26)
    assert (desk.refused["i1"], desk.running) == ("too_late", [])


def test_overflow_follows_the_predicted_wait_and_is_bounded():
    desk = busy(4, overflow=OVERFLOW | {"max_concurrency": 2})
    desk.submit("i0 i1 i2", may_overflow=True)
    desk.submit("istays")
    desk.submit("i3 i4 i5", may_overflow=True)
    assert desk.overflowed == ["i3", "i4"]


def test_one_that_has_waited_longer_than_predicted_overflows_unless_paused():
    desk = Desk(overflow=OVERFLOW)
    desk.submit("i0 i1", may_overflow=True)
    desk.scheduler.paused = True
    desk.after(11)
    assert desk.overflowed == []
    desk.scheduler.paused = False
    desk.after(0)
    assert desk.overflowed == ["i1"]


def test_the_retry_budget_is_a_share_of_the_last_minute_and_a_floor():
    budget = RetryBudget()
    for _ in range(100):
        budget.arrived(0)
    assert sum(budget.spend(0.1, 59) for _ in range(50)) == 13
    assert sum(budget.spend(0.1, 120) for _ in range(50)) == 3


def test_a_paused_backlog_is_not_walked_in_search_of_one_to_overflow(monkeypatch):
    desk, looks = Desk(overflow=OVERFLOW), []
    desk.scheduler.paused = True
    desk.submit(" ".join(f"i{n}" for n in range(200)), may_overflow=True)
    monkeypatch.setattr(desk.scheduler, "is_held", lambda queue: looks.append(queue) or True)
    desk.after(11)
    assert len(looks) < 20


def test_the_oldest_of_any_class_overflows_first():
    desk = Desk(overflow=OVERFLOW | {"max_concurrency": 2})
    desk.submit("i0 b1 i1 b2 i2", may_overflow=True)
    desk.after(11)
    assert desk.overflowed == ["b1", "i1"]


def test_a_full_queue_with_no_engine_is_an_outage():
    desk = Desk(max_queue=1, max_queue_bytes=10)
    desk.scheduler.replicas.by_name["a"].ready = False
    desk.submit("i0 i1")
    desk.submit("i2", size=11)
    assert desk.refused == {"i1": "not_ready", "i2": "not_ready"}


def test_a_drain_does_not_wait_for_a_class_that_the_reserve_shuts_out():
    desk = Desk(1, "ab", classes={"interactive": {"reserved_slots": 1}})
    desk.scheduler.replicas.by_name["b"].ready = False
    desk.submit("b1 i0 i1")
    desk.scheduler.draining = True
    assert (desk.finish_all(), desk.refused) == ("i0 i1", {"b1": "draining"})
