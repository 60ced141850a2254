"""The GPU probe: selects the configured GPUs from NVML's or DCGM's readings, and makes samples."""

from collections.abc import Awaitable, Callable, Iterator, Sequence
from dataclasses import dataclass, field
from typing import Any

from sidecar.observers import Sample
from sidecar.probes.polling import ABSENT_INTERVAL, Round

MAX_PROCESSES = 8
USED, TOTAL, FAULT = "gpu_memory_used_bytes", "gpu_memory_total_bytes", "gpu_fault"
# Bits of the clock event mask. The others, such as idle, are no trouble.
_THROTTLE_BITS = {"power_cap": 0x4, "thermal": 0x20 | 0x40, "hardware": 0x8 | 0x80}


@dataclass
class Gpu:
    # `0`, or `0/1` for a MIG device.
    index: str
    uuid: str
    name: str = ""
    driver: str = ""
    parent: "Gpu | None" = None
    # By metric name. A reading that is not to be had is left out.
    values: dict[str, float] = field(default_factory=dict)
    clock_events: int | None = None
    processes: dict[int, int] = field(default_factory=dict)

    def is_named(self, choice: str) -> bool:
        own = choice.lower() in (self.index, self.uuid.lower())
        return own or (self.parent is not None and self.parent.is_named(choice))

    def is_chosen(self, choices: Sequence[str]) -> bool:
        return not choices or any(map(self.is_named, choices))

    def set_memory(self, used: float, total: float | None) -> None:
        # Some drivers for unified memory answer with a total of 0 instead of an error.
        if total is None:
            self.values[USED] = used
        elif total > 0 and used <= total:
            self.values |= {USED: used, TOTAL: total}

    def samples(self) -> Iterator[Sample]:
        labels = {"gpu": self.index, "uuid": self.uuid}
        yield Sample("gpu_info", labels | {"name": self.name, "driver": self.driver}, 1)
        for name, value in self.values.items():
            yield Sample(name, labels, value)
        if self.clock_events is not None:
            for reason, bits in _THROTTLE_BITS.items():
                throttled = bool(self.clock_events & bits)
                yield Sample("gpu_throttled", labels | {"reason": reason}, float(throttled))
        largest = sorted(self.processes.items(), key=lambda pair: -pair[1])[:MAX_PROCESSES]
        for pid, size in largest:
            yield Sample("gpu_process_memory_bytes", labels | {"pid": str(pid)}, size)


class GpuError(Exception):
    pass


class GpuProbe:
    """`read_all` returns every GPU, chosen or not, or raises GpuError."""

    def __init__(
        self,
        read_all: Callable[[], Awaitable[list[Gpu]]],
        choices: Sequence[str],
        close: Callable[[], None] = lambda: None,
    ) -> None:
        # It outlasts a failure, so that one does not read as a change of hardware.
        self.inventory: list[dict[str, Any]] = []
        self.close = close
        self._read_all = read_all
        self._choices = choices

    async def read(self) -> Round:
        try:
            gpus = await self._read_all()
        except GpuError as error:
            return Round(False, problem=str(error))
        if not gpus and not self._choices:
            if self.inventory:
                return Round(False, problem="the GPUs can no longer be seen")
            return Round(None, rest=ABSENT_INTERVAL)
        chosen = [gpu for gpu in gpus if gpu.is_chosen(self._choices)]
        problem = self._unmatched(gpus)
        if silent := [gpu.index for gpu in chosen if not gpu.values and not _is_split(gpu, gpus)]:
            problem = problem or f"GPU {', '.join(silent)} gives no readings"
        for gpu in chosen:
            if gpu.parent and USED in gpu.values:
                # Otherwise a sum over GPUs would count the same memory twice.
                gpu.parent.values.pop(USED, None)
                gpu.parent.values.pop(TOTAL, None)
        if not problem and not any(gpu.values.get(FAULT) for gpu in chosen):
            self.inventory = [_describe(gpu) for gpu in chosen]
        return Round(not problem, [sample for gpu in chosen for sample in gpu.samples()], problem)

    def _unmatched(self, gpus: list[Gpu]) -> str | None:
        missing = [c for c in self._choices if not any(gpu.is_named(c) for gpu in gpus)]
        if not missing:
            return None
        seen = ", ".join(f"{gpu.index} ({gpu.uuid})" for gpu in gpus) or "none"
        return f"probes.gpus names {', '.join(missing)}, which matches no GPU; seen: {seen}"


def _is_split(gpu: Gpu, gpus: list[Gpu]) -> bool:
    return any(other.parent is gpu for other in gpus)


def _describe(gpu: Gpu) -> dict[str, Any]:
    total = gpu.values.get(TOTAL)
    return {
        "name": gpu.name or None,
        "uuid": gpu.uuid,
        "memory_bytes": None if total is None else int(total),
        "driver": gpu.driver or None,
    }
