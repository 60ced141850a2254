"""Reads GPUs from a DCGM exporter, for a container that cannot see them itself."""

from collections.abc import Sequence

from sidecar.probes.gpu import Gpu, GpuError
from sidecar.probes.metrics_page import MetricsPage, PageError
from sidecar.probes.metrics_text import ScrapedSeries, SeriesFilter
from sidecar.record import short_text

_PREFIX = "DCGM_FI_DEV_"
_MIB = 2**20
# DCGM marks a missing value with a number just under the largest of its type.
_BLANKS = ((0x7FFFFFF0, 0x7FFFFFFF), (2.0**47, float("inf")))
# Field, metric, and the factor from its unit. Of two fields for one metric, the later wins.
_SCALARS = (
    ("GPU_UTIL_RATIO", "gpu_utilization_ratio", 1),
    ("GPU_UTIL", "gpu_utilization_ratio", 0.01),
    ("POWER_USAGE", "gpu_power_watts", 1),
    ("BOARD_POWER_WATTS", "gpu_power_watts", 1),
    ("POWER_MGMT_LIMIT", "gpu_power_limit_watts", 1),
    ("BOARD_POWER_LIMIT_REQUESTED_WATTS", "gpu_power_limit_watts", 1),
    ("ENFORCED_POWER_LIMIT", "gpu_power_limit_watts", 1),
    ("BOARD_POWER_LIMIT_ENFORCED_WATTS", "gpu_power_limit_watts", 1),
    ("TOTAL_ENERGY_CONSUMPTION", "gpu_energy_joules_total", 1e-3),
    ("GPU_ENERGY_JOULES_TOTAL", "gpu_energy_joules_total", 1),
    ("GPU_TEMP", "gpu_temperature_celsius", 1),
    ("GPU_TEMP_CELSIUS", "gpu_temperature_celsius", 1),
)
_CLOCK_EVENTS = ("CLOCK_THROTTLE_REASONS", "CLOCKS_EVENT_REASONS")
# By field: which part of the memory it is, and the bytes in its unit.
_MEMORY = {
    "FB_USED": ("used", _MIB),
    "FB_FREE": ("free", _MIB),
    "FB_RESERVED": ("reserved", _MIB),
    "FB_TOTAL": ("total", _MIB),
    "FB_USED_BYTES": ("used", 1),
    "FB_FREE_BYTES": ("free", 1),
    "FB_RESERVED_BYTES": ("reserved", 1),
    "FB_CAPACITY_BYTES": ("total", 1),
}
_DRIVER_LABELS = ("DCGM_FI_SYSTEM_DRIVER_VERSION", "DCGM_FI_DRIVER_VERSION")
_POD_LABELS = ("pod", "pod_name")
WANTED = SeriesFilter(_PREFIX + f for f in (*_MEMORY, *_CLOCK_EVENTS, *(s[0] for s in _SCALARS)))


async def read_dcgm(page: MetricsPage) -> list[Gpu]:
    try:
        _, series = await page.read(WANTED)
    except PageError as error:
        raise GpuError(f"probes.dcgm_url {error}") from None
    if not (gpus := gpus_of(series)):
        raise GpuError("probes.dcgm_url has no readings of a GPU")
    return gpus


def gpus_of(series: Sequence[ScrapedSeries]) -> list[Gpu]:
    gpus: dict[str, Gpu] = {}
    memory: dict[str, dict[str, float]] = {}
    sensors: dict[str, dict[str, float]] = {}
    # A GPU that pods share is listed once for each of them, so values are set and never added.
    # Where a pod's series holds only its own share, one with no pod has the whole, and comes last.
    for name, raw_labels, value in sorted(series, key=_is_of_no_pod):
        labels = {key: short_text(text) or "" for key, text in raw_labels.items()}
        index, uuid = labels.get("gpu"), labels.get("UUID") or labels.get("uuid")
        if not index or not uuid or any(low <= value <= high for low, high in _BLANKS):
            continue
        driver = next(filter(None, map(labels.get, _DRIVER_LABELS)), "")
        card = gpus.setdefault(index, Gpu(index, uuid, labels.get("modelName", ""), driver))
        if (field := name.removeprefix(_PREFIX)) not in _MEMORY:
            # Each MIG instance repeats these for the whole card.
            sensors.setdefault(index, {})[field] = value
            continue
        if instance := labels.get("GPU_I_ID"):
            index = f"{index}/{instance}"
            model = f"{card.name} MIG {labels.get('GPU_I_PROFILE', '')}".strip()
            gpus.setdefault(index, Gpu(index, uuid, model, driver, card))
        part, unit = _MEMORY[field]
        memory.setdefault(index, {})[part] = value * unit
    for index, gpu in gpus.items():
        _fill(gpu, sensors.get(index, {}) | memory.get(index, {}))
    return [gpus[index] for index in sorted(gpus)]


def _is_of_no_pod(series: ScrapedSeries) -> bool:
    return not any(map(series.labels.get, _POD_LABELS))


def _fill(gpu: Gpu, fields: dict[str, float]) -> None:
    if fields.get("GPU_UTIL_RATIO", 0) > 1:
        # DCGM had this name for the percentage before it changed the unit.
        fields["GPU_UTIL_RATIO"] /= 100
    for field, metric, factor in _SCALARS:
        if field in fields:
            gpu.values[metric] = fields[field] * factor
    for field in _CLOCK_EVENTS:
        if field in fields:
            gpu.clock_events = int(fields[field])
    used, free, reserved, total = map(fields.get, ("used", "free", "reserved", "total"))
    if used is not None:
        # Older default lists of fields have no total.
        if total is None and free is not None:
            total = used + free + (reserved or 0)
        gpu.set_memory(used, total)
