"""Through the real binding, against a stand-in for the driver's library."""

import ctypes
import threading

import pynvml
import pytest

from tests.probes import stand_in
from tests.probes.stand_in import GIB, HANG, NO_PERMISSION, NOT_SUPPORTED, UNKNOWN
from tests.probes.watch import by_label, values
from tests.wire import until


@pytest.fixture(scope="module")
def library(tmp_path_factory):
    return stand_in.build(tmp_path_factory.mktemp("nvml"))


@pytest.fixture
def driver(library, tmp_path, monkeypatch):
    driver = stand_in.Driver(tmp_path / "driver")
    monkeypatch.setenv("STAND_IN_NVML", str(driver.folder))
    # By its path, so that no other test in this process finds it.
    monkeypatch.setattr(pynvml, "nvmlLib", ctypes.CDLL(library))
    monkeypatch.setattr(pynvml, "_nvmlGetFunctionPointer_cache", {})
    yield driver
    driver.set("all", 0)


def warnings(caplog):
    return [r.fields["reason"] for r in caplog.records if r.message == "probe is failing"]


async def test_every_reading_is_in_base_units(driver, start):
    watch = start(gpu=True)
    reading = await watch.first("gpu")
    assert reading.ok
    assert values(reading, gpu="0", uuid="GPU-0") == {
        "gpu_info": 1,
        "gpu_memory_used_bytes": 20 * GIB,
        "gpu_memory_total_bytes": 80 * GIB,
        "gpu_utilization_ratio": 0.75,
        "gpu_power_watts": 250.5,
        "gpu_power_limit_watts": 700,
        "gpu_energy_joules_total": 5e9,
        "gpu_temperature_celsius": 48,
        "gpu_throttled": 0,
        "gpu_fault": 0,
    }
    assert watch.probes.environment()["gpus"] == [
        {"name": "Stand-in", "uuid": "GPU-0", "memory_bytes": 80 * GIB, "driver": "580.1"}
    ]


async def test_an_old_driver_is_read_through_its_old_calls(driver, start, tmp_path):
    pynvml.nvmlLib = ctypes.CDLL(stand_in.build(tmp_path, "-DOLD_DRIVER"))
    read = values(await start(gpu=True).first("gpu"))
    assert read["gpu_memory_used_bytes"] == 21 * GIB
    assert (read["gpu_temperature_celsius"], read["gpu_throttled"]) == (48, 0)


@pytest.mark.parametrize(
    ("mask", "reasons"),
    [(0x3, set()), (0x4, {"power_cap"}), (0x20, {"thermal"}), (0x48, {"thermal", "hardware"})],
)
async def test_only_trouble_counts_as_throttling(driver, start, mask, reasons):
    driver.set("clock_events", mask)
    throttled = by_label(await start(gpu=True).first("gpu"), "gpu_throttled", "reason")
    assert throttled == {r: r in reasons for r in ("power_cap", "thermal", "hardware")}


async def test_only_the_largest_visible_processes_are_named(driver, start):
    driver.set("processes", 30)
    memory = by_label(await start(gpu=True).first("gpu"), "gpu_process_memory_bytes", "pid")
    assert memory == {str(1000 + i): i * GIB for i in range(22, 30)}


@pytest.mark.parametrize("parent_memory", [NO_PERMISSION, 0])
async def test_under_mig_the_memory_is_the_childs(driver, start, parent_memory):
    driver.set("mig", 1)
    driver.set("memory.0", parent_memory)
    driver.set("utilization", NOT_SUPPORTED)
    reading = await start(gpu=True, gpus=["0"]).first("gpu")
    assert reading.ok
    assert by_label(reading, "gpu_memory_used_bytes", "uuid") == {"MIG-100": 3 * GIB}
    assert by_label(reading, "gpu_memory_total_bytes", "gpu") == {"0/1": 10 * GIB}
    assert by_label(reading, "gpu_power_watts", "gpu") == {"0": 250.5}
    assert "gpu_utilization_ratio" not in values(reading)


@pytest.mark.parametrize("setting", [("memory", NOT_SUPPORTED), ("total_gib", 0)])
async def test_unified_memory_gives_no_memory_series(driver, start, setting):
    driver.set(*setting)
    reading = await start(gpu=True).first("gpu")
    assert (reading.ok, values(reading)["gpu_temperature_celsius"]) == (True, 48)
    assert not [name for name in values(reading) if "memory" in name]


async def test_gpus_are_chosen_by_index_or_uuid(driver, start):
    driver.set("gpus", 3)
    reading = await start(gpu=True, gpus=["0", "gpu-2"]).first("gpu")
    assert reading.ok
    assert {sample.labels["uuid"] for sample in reading.samples} == {"GPU-0", "GPU-2"}


async def test_a_gpu_that_is_closed_to_this_process_is_left_out(driver, start):
    driver.set("gpus", 2)
    driver.set("handle.0", NO_PERMISSION)
    reading = await start(gpu=True).first("gpu")
    assert (reading.ok, by_label(reading, "gpu_info", "gpu")) == (True, {"1": 1})


async def test_a_choice_that_matches_nothing_is_logged_once(driver, start, caplog):
    watch = start(gpu=True, gpus=["7"])
    await watch.first("gpu")
    reading = await watch.next("gpu")
    assert (reading.ok, reading.samples) == (False, [])
    assert warnings(caplog) == ["probes.gpus names 7, which matches no GPU; seen: 0 (GPU-0)"]


async def test_no_library_is_nothing_to_probe(start, monkeypatch, caplog):
    monkeypatch.setattr(pynvml, "nvmlLib", None)
    monkeypatch.setattr(pynvml, "CDLL", lambda name: ctypes.CDLL(f"/nonexistent/{name}"))
    reading = await start(gpu=True).first("gpu")
    assert (reading.ok, reading.samples, warnings(caplog)) == (None, (), [])


@pytest.mark.parametrize(
    ("code", "ok"), [(stand_in.DRIVER_NOT_LOADED, None), (stand_in.VERSION_MISMATCH, False)]
)
async def test_a_driver_that_comes_later_is_found(driver, start, code, ok):
    driver.set("init", code)
    watch = start(gpu=True)
    assert (await watch.first("gpu")).ok is ok
    driver.set("init", 0)
    assert (await watch.next("gpu", 30)).ok


@pytest.mark.parametrize("code", [stand_in.GPU_IS_LOST, stand_in.RESET_REQUIRED])
async def test_a_lost_gpu_shows_its_fault_under_its_own_uuid(driver, start, code):
    driver.set("gpus", 2)
    watch = start(gpu=True)
    await watch.first("gpu")
    before = watch.probes.environment()["gpus"]
    driver.set("handle.0", code)
    reading = await watch.next("gpu")
    assert by_label(reading, "gpu_fault", "uuid") == {"GPU-0": 1, "GPU-1": 0}
    assert by_label(reading, "gpu_power_watts", "gpu").keys() == {"1"}
    assert watch.probes.environment()["gpus"] == before


@pytest.mark.parametrize("call", ["all", "handle"])
async def test_it_recovers_from_three_failures(driver, start, caplog, call):
    watch = start(gpu=True)
    await watch.first("gpu")
    driver.set(call, UNKNOWN)
    for _ in range(3):
        reading = await watch.next("gpu")
        assert reading.ok is False
        assert values(reading).keys() <= {"gpu_info"}
    driver.set(call, 0)
    assert values(await watch.next("gpu"))["gpu_temperature_celsius"] == 48
    assert len(warnings(caplog)) == 1


async def test_a_hung_driver_holds_one_thread_and_its_late_answer_is_dropped(driver, start):
    watch = start(gpu=True)
    await watch.first("gpu")
    assert (await watch.next("gpu")).ok
    threads = set(threading.enumerate())
    driver.set("temperature", HANG)
    watch.clock.advance(2)
    await until(driver.is_hanging)
    for _ in range(20):
        reading = await watch.next("gpu", 5)
        assert (reading.ok, reading.samples) == (False, ())
    assert set(threading.enumerate()) <= threads
    driver.set("total_gib", 40)
    driver.set("temperature", 0)
    while not reading.ok:
        reading = await watch.next("gpu")
    assert values(reading)["gpu_memory_total_bytes"] == 40 * GIB
