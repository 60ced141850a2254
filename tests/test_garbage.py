"""Cycles are freed soon while young, and an old one by time, by a rise in memory or on request."""

import asyncio
import gc
import weakref
from functools import partial

import pytest

from sidecar import garbage
from tests.fake_clock import FakeClock


class Cycle:
    def __init__(self):
        self.itself = self


async def advance(clock, delay):
    clock.advance(delay)
    for _ in range(3):
        await asyncio.sleep(0)


@pytest.mark.parametrize(
    ("seconds", "peak", "expected"), [(600, 100, False), (0.1, 200, False), (10, 100, True)]
)
async def test_cycles_are_freed(monkeypatch, seconds, peak, expected):
    clock = FakeClock()
    after = partial(advance, clock)
    monkeypatch.setattr(garbage, "_peak_memory", lambda: 100)
    collecting = asyncio.create_task(garbage.collect_on_a_timer(clock, lambda: 0))
    try:
        await after(0)
        kept = Cycle()
        young, old = weakref.ref(Cycle()), weakref.ref(kept)
        await after(0.1)
        assert young() is None
        del kept
        if expected:
            garbage.expect_large_cycles()
        await after(0.1)
        assert old() is not None
        monkeypatch.setattr(garbage, "_peak_memory", lambda: peak)
        await after(seconds)
        assert old() is None
    finally:
        collecting.cancel()
        await asyncio.gather(collecting, return_exceptions=True)
        gc.unfreeze()
    assert gc.isenabled()


@pytest.mark.parametrize(("connections", "peak_mb"), [(1000, 400), (10_000, 600)])
async def test_a_full_pass_waits_for_few_connections_or_for_memory_that_they_do_not_explain(
    monkeypatch, connections, peak_mb
):
    clock, state = FakeClock(), {"open": 10_000, "mb": 100}
    monkeypatch.setattr(garbage, "_peak_memory", lambda: state["mb"] * 10**6)
    collecting = asyncio.create_task(garbage.collect_on_a_timer(clock, lambda: state["open"]))
    try:
        await advance(clock, 0)
        kept = Cycle()
        old, state["mb"] = weakref.ref(kept), 400
        await advance(clock, 0.1)
        del kept
        await advance(clock, 3600)
        assert old() is not None
        state.update(open=connections, mb=peak_mb)
        await advance(clock, 0.1)
        assert old() is None
    finally:
        collecting.cancel()
        await asyncio.gather(collecting, return_exceptions=True)
        gc.unfreeze()
