"""Cycles are freed soon while young, and an old one by time, by a rise in memory or on request."""

import asyncio
import gc
import weakref

import pytest

from sidecar import garbage
from tests.fake_clock import FakeClock


class Cycle:
    def __init__(self):
        self.itself = self


@pytest.mark.parametrize(
    ("seconds", "peak", "expected"), [(600, 100, False), (0.1, 200, False), (10, 100, True)]
)
async def test_cycles_are_freed(monkeypatch, seconds, peak, expected):
    async def after(delay):
        clock.advance(delay)
        for _ in range(3):
            await asyncio.sleep(0)

    clock = FakeClock()
    monkeypatch.setattr(garbage, "_peak_memory", lambda: 100)
    collecting = asyncio.create_task(garbage.collect_on_a_timer(clock))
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
