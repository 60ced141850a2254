from collections import namedtuple

import psutil

from tests.probes.watch import values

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
