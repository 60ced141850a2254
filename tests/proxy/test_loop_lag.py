import asyncio

import pytest

from sidecar.proxy.delays import LoopLag
from tests.fake_clock import FakeClock


class StallingClock(FakeClock):
    def stall(self, seconds):
        """Time passes, and no timer fires."""
        self._now += seconds


async def test_a_request_that_lay_unread_is_lag_though_every_timer_was_on_time():
    lag = LoopLag(StallingClock())
    lag.note(20)
    assert lag.longest() == 20


async def test_a_stall_shows_while_it_lasts_and_until_the_loop_has_caught_up():
    clock = StallingClock()
    lag = LoopLag(clock)
    running = asyncio.create_task(lag.run())
    await asyncio.sleep(0)
    assert lag.stalled_for() == 0
    clock.stall(3.05)
    stalls = [lag.stalled_for()]
    for _ in range(15):
        clock.advance(0.05)
        await asyncio.sleep(0)
        stalls.append(lag.stalled_for())
    running.cancel()
    assert (stalls[0], stalls[5], stalls[-1]) == pytest.approx((3, 3, 0), abs=1e-6)


async def test_a_stall_of_the_event_loop_shows_for_a_minute(rig):
    rig.clock = clock = StallingClock()
    await rig.start()

    async def lag(after):
        for _ in range(after * 20):
            clock.advance(0.05)
            await asyncio.sleep(0)
            await asyncio.sleep(0)
        return round((await rig.scrape())("event_loop_lag_seconds"), 6)

    assert await lag(2) == 0
    clock.stall(0.45)
    assert await lag(3) == pytest.approx(0.425, abs=0.03)
    assert await lag(50) == pytest.approx(0.425, abs=0.03)
    assert await lag(20) == 0
