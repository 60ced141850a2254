from collections import namedtuple

import psutil

from tests.fake_clock import FakeClock
from tests.probes.watch import values
from tests.wire import until

Times = namedtuple("Times", "user idle iowait guest")


async def test_cpu_use_is_the_share_between_two_rounds(start, monkeypatch):
    times = iter([Times(100, 900, 0, 0), Times(103, 904, 3, 2)])
    monkeypatch.setattr(psutil, "cpu_times", lambda: next(times))
    watch = start()
    first = values(await watch.first("host"))
    assert 0 < first["host_memory_used_bytes"] < first["host_memory_total_bytes"]
    assert "host_cpu_utilization_ratio" not in first
    assert values(await watch.next("host"))["host_cpu_utilization_ratio"] == 0.3


async def test_a_fault_in_one_probe_is_logged_once_and_stops_nothing(start, monkeypatch, caplog):
    watch = start()
    with monkeypatch.context() as broken:
        broken.setattr(psutil, "cpu_times", lambda: 1 / 0)
        assert (await watch.first("host")).ok is False
        assert (await watch.next("host")).ok is False
    assert (await watch.next("host")).ok
    assert caplog.messages.count("probe failed") == 1


class StallingClock(FakeClock):
    def stall(self, seconds):
        """Time passes, and no timer fires."""
        self._now += seconds


async def test_a_stall_of_the_event_loop_shows_for_a_minute(start):
    watch = start(clock=StallingClock())
    await until(lambda: watch.of("event_loop"))

    async def lag(after):
        return round(values(await watch.next("event_loop", after))["event_loop_lag_seconds"], 6)

    assert await lag(7200) == 0
    watch.clock.stall(0.45)
    assert await lag(3) == 0.4
    assert await lag(50) == 0.4
    assert await lag(20) == 0
