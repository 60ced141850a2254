import asyncio

import pytest

from sidecar.proxy.delays import LoopLag
from tests.probes.test_host import StallingClock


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
