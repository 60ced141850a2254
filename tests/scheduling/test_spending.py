"""The overflow's daily cap, at a price of 1 for each 100,000 output tokens."""

import pytest

from tests.scheduling.desk import OVERFLOW, Desk, config

COSTS_ONE = {"may_overflow": True, "most_output_tokens": 100_000}


def capped(cap, **settings):
    desk = Desk(overflow=OVERFLOW | {"daily_cap": cap} | settings, max_wait="3d")
    desk.submit("ix")
    desk.after(11)
    return desk


def end(desk, name, cost):
    desk.scheduler.release(desk.tickets[name], desk.now, cost=cost)
    desk.after(0)


def test_calls_in_flight_count_as_the_most_that_they_could_cost():
    desk = capped(2.5)
    desk.submit("i1 i2 i3 i4", **COSTS_ONE)
    assert (desk.overflowed, desk.refused, desk.scheduler.queued) == (["i1", "i2"], {}, 2)
    desk.after(11)
    end(desk, "i1", 0.25)
    assert desk.overflowed == ["i1", "i2", "i3"]
    end(desk, "i2", None)
    assert (desk.scheduler.spending.total, desk.scheduler.queued) == (2.25, 1)


def test_every_choice_and_the_prompt_count():
    desk = capped(2.5)
    desk.submit("i1", **COSTS_ONE, choices=3)
    desk.submit("i2", **COSTS_ONE, most_input_tokens=1_000_000)
    assert desk.overflowed == []


def test_near_the_cap_calls_with_no_limit_go_one_at_a_time():
    desk = capped(0.1)
    desk.submit("i1 i2 i3", may_overflow=True)
    desk.after(11)
    assert desk.overflowed == ["i1"]
    end(desk, "i1", 0.06)
    assert desk.overflowed == ["i1", "i2"]
    end(desk, "i2", 0.06)
    assert desk.overflowed == ["i1", "i2"]


def test_one_that_is_too_dear_does_not_hold_up_the_rest():
    desk = capped(1.5, max_concurrency=1)
    desk.submit("i1", **COSTS_ONE)
    desk.submit("i2", **COSTS_ONE, choices=2)
    desk.submit("i3", **COSTS_ONE)
    desk.after(11)
    end(desk, "i1", 0)
    desk.after(0.1)
    assert desk.overflowed == ["i1", "i3"]


def test_the_cap_renews_at_midnight_and_not_on_a_reload_or_a_clock_set_back():
    desk = capped(1)
    desk.submit("i1 i2", **COSTS_ONE)
    end(desk, "i1", 1)
    desk.scheduler.configure(config(overflow=OVERFLOW | {"daily_cap": 1}, max_wait="3d"))
    desk.scheduler.spending.wall_offset = -86_400
    desk.after(11)
    assert (desk.overflowed, desk.scheduler.next_moment(desk.now)) == (["i1"], 86_400)
    desk.after(86_400 - desk.now)
    assert desk.overflowed == ["i1", "i2"]


@pytest.mark.parametrize(("cap", "count"), [(0, 0), ("none", 3)])
def test_zero_is_a_cap_and_none_is_not(cap, count):
    desk = capped(cap)
    desk.submit("i1 i2 i3", may_overflow=True)
    assert len(desk.overflowed) == count
