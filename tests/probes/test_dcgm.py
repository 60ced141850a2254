import pytest

from tests.probes.watch import by_label, values

MIB = 2**20
CARD = 'gpu="0",UUID="GPU-a",device="nvidia0",modelName="NVIDIA L4",DCGM_FI_DRIVER_VERSION="580.1"'


def lines(labels, **fields):
    return "".join(f"DCGM_FI_DEV_{name}{{{labels}}} {value}\n" for name, value in fields.items())


@pytest.fixture
def read(server, start):
    async def read(page, **settings):
        server.routes["/dcgm"] = page
        return await start(gpu=True, dcgm_url=f"{server.url}/dcgm", **settings).first("gpu")

    return read


async def test_fields_become_the_same_samples_and_a_shared_gpu_counts_once(read):
    fields = {"FB_USED": 100, "FB_FREE": 890, "FB_RESERVED": 10, "GPU_UTIL": 75, "GPU_TEMP": 48}
    fields |= {"POWER_USAGE": 60.5, "TOTAL_ENERGY_CONSUMPTION": 9000, "CLOCKS_EVENT_REASONS": 5}
    reading = await read(lines(f'{CARD},pod="a"', **fields) + lines(f'{CARD},pod="b"', **fields))
    assert by_label(reading, "gpu_throttled", "reason")["power_cap"] == 1
    assert by_label(reading, "gpu_info", "driver") == {"580.1": 1}
    assert values(reading, gpu="0", uuid="GPU-a") == {
        "gpu_info": 1,
        "gpu_memory_used_bytes": 100 * MIB,
        "gpu_memory_total_bytes": 1000 * MIB,
        "gpu_utilization_ratio": 0.75,
        "gpu_temperature_celsius": 48,
        "gpu_power_watts": 60.5,
        "gpu_energy_joules_total": 9,
        "gpu_throttled": 0,
    }


async def test_the_fields_of_exporter_4_9_have_their_own_units(read):
    fields = {"FB_USED_BYTES": 100 * MIB, "FB_FREE_BYTES": MIB, "FB_CAPACITY_BYTES": 1000 * MIB}
    fields |= {"GPU_UTIL_RATIO": 0.75, "GPU_TEMP_CELSIUS": 48, "BOARD_POWER_WATTS": 60.5}
    fields |= {"GPU_ENERGY_JOULES_TOTAL": 9, "BOARD_POWER_LIMIT_ENFORCED_WATTS": 72}
    reading = await read(lines(CARD.replace("FI_DRIVER", "FI_SYSTEM_DRIVER"), **fields))
    assert by_label(reading, "gpu_info", "driver") == {"580.1": 1}
    assert values(reading) == {
        "gpu_info": 1,
        "gpu_memory_used_bytes": 100 * MIB,
        "gpu_memory_total_bytes": 1000 * MIB,
        "gpu_utilization_ratio": 0.75,
        "gpu_temperature_celsius": 48,
        "gpu_power_watts": 60.5,
        "gpu_power_limit_watts": 72,
        "gpu_energy_joules_total": 9,
    }


async def test_a_percentage_under_the_ratios_name_is_scaled(read):
    assert values(await read(lines(CARD, GPU_UTIL_RATIO=75)))["gpu_utilization_ratio"] == 0.75


@pytest.mark.parametrize("label", ["pod", "pod_name"])
async def test_a_pods_share_is_not_taken_for_the_whole_gpu(read, label):
    page = lines(CARD, FB_USED=900, GPU_UTIL=80)
    for pod, used, busy in (("a", 850, 80), ("b", 0, 0)):
        page += lines(f'{CARD},{label}="{pod}"', FB_USED=used, GPU_UTIL=busy, FB_FREE=100)
    assert values(await read(page)) == {
        "gpu_info": 1,
        "gpu_memory_used_bytes": 900 * MIB,
        "gpu_memory_total_bytes": 1000 * MIB,
        "gpu_utilization_ratio": 0.8,
    }


async def test_mig_instances_have_the_memory_and_their_card_the_power(read):
    page = "".join(
        lines(f'{CARD},GPU_I_PROFILE="1g.10gb",GPU_I_ID="{i}"', FB_USED=i, POWER_USAGE=60)
        for i in (7, 8)
    )
    reading = await read(page)
    assert by_label(reading, "gpu_memory_used_bytes", "gpu") == {"0/7": 7 * MIB, "0/8": 8 * MIB}
    assert by_label(reading, "gpu_power_watts", "gpu") == {"0": 60}


async def test_blanks_and_gpus_that_were_not_chosen_are_left_out(read):
    page = lines(CARD, GPU_TEMP=48, GPU_UTIL=0x7FFFFFF2, POWER_USAGE=2.0**47 + 2)
    reading = await read(page + lines('gpu="1",uuid="GPU-b"', GPU_TEMP=90), gpus=["GPU-a"])
    assert values(reading) == {"gpu_info": 1, "gpu_temperature_celsius": 48}


@pytest.mark.parametrize("page", [404, "go_goroutines 7\n"])
async def test_an_address_that_has_no_gpus_fails(read, page):
    assert (await read(page)).ok is False
