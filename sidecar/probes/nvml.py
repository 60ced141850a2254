"""Reads GPUs through NVIDIA's management library. Any call here can block for ever."""

import contextlib
from collections.abc import Sequence
from typing import Any

from sidecar.probes.gpu import FAULT, Gpu, GpuError

# Metric, function, and the factor from its unit.
_SCALARS = (
    ("gpu_power_watts", "GetPowerUsage", 1e-3),
    ("gpu_power_limit_watts", "GetEnforcedPowerLimit", 1e-3),
    ("gpu_energy_joules_total", "GetTotalEnergyConsumption", 1e-3),
)


class NvmlReader:
    def __init__(self, choices: Sequence[str]) -> None:
        self._choices = choices
        self._nvml: Any = None
        self._started = False
        self._faulted = False
        # A lost GPU no longer says what it is.
        self._known: dict[str, tuple[str, str]] = {}

    @property
    def has_library(self) -> bool:
        return self._nvml is not None and self._nvml.nvmlLib is not None

    def read(self) -> list[Gpu]:
        # Here and not at the top, so that start-up does not wait for it.
        import pynvml

        self._nvml = pynvml
        gpus: list[Gpu] = []
        try:
            if not self._started:
                pynvml.nvmlInit()
                self._started = True
            driver = pynvml.nvmlSystemGetDriverVersion()
            for index in range(pynvml.nvmlDeviceGetCount()):
                gpus += self._read_card(index, driver)
        except pynvml.NVMLError as error:
            self._stop()
            absent = (pynvml.NVML_ERROR_LIBRARY_NOT_FOUND, pynvml.NVML_ERROR_DRIVER_NOT_LOADED)
            if error.value in absent:
                return []
            raise GpuError(f"the GPU driver answered: {error}") from None
        if not any(gpu.values and not gpu.values[FAULT] for gpu in gpus):
            self._stop()
        return gpus

    def _stop(self) -> None:
        """After a reset or a new driver, only a new start of the library finds the GPUs again."""
        if self._started:
            self._started = False
            with contextlib.suppress(self._nvml.NVMLError):
                self._nvml.nvmlShutdown()

    def _read_card(self, index: int, driver: str) -> list[Gpu]:
        # Handles are asked for each time, since repartitioning makes them stale.
        self._faulted = False
        handle = self._ask("GetHandleByIndex", index)
        card = self._identify(handle, str(index), driver, None)
        if card is None:
            # Counted but closed to this process, which is normal in a container.
            return []
        devices = [(card, handle)]
        mode = self._ask("GetMigMode", handle)
        if mode and mode[0] == self._nvml.NVML_DEVICE_MIG_ENABLE:
            for slot in range(self._ask("GetMaxMigDeviceCount", handle) or 0):
                part = self._ask("GetMigDeviceHandleByIndex", handle, slot)
                if part is not None and (
                    gpu := self._identify(part, f"{index}/{slot}", driver, card)
                ):
                    devices.append((gpu, part))
        for gpu, device in devices:
            if gpu.is_chosen(self._choices):
                self._read_memory(gpu, device)
                if gpu is card:
                    self._read_sensors(gpu, device)
                if gpu.values or self._faulted:
                    gpu.values[FAULT] = float(self._faulted)
        return [gpu for gpu, _ in devices]

    def _identify(self, handle: Any, index: str, driver: str, parent: Gpu | None) -> Gpu | None:
        if uuid := self._ask("GetUUID", handle):
            self._known[index] = uuid, self._ask("GetName", handle) or ""
        elif self._faulted:
            self._known.setdefault(index, ("", ""))
        return Gpu(index, *self._known[index], driver, parent) if index in self._known else None

    def _read_memory(self, gpu: Gpu, handle: Any) -> None:
        # The second version leaves out what the driver keeps for itself, as nvidia-smi does.
        memory = self._ask("GetMemoryInfo", handle, self._nvml.nvmlMemory_v2)
        if memory := memory or self._ask("GetMemoryInfo", handle):
            gpu.set_memory(memory.used, memory.total)
        for process in self._ask("GetComputeRunningProcesses", handle) or ():
            if process.usedGpuMemory is not None:
                held = gpu.processes.get(process.pid, 0)
                gpu.processes[process.pid] = held + process.usedGpuMemory

    def _read_sensors(self, gpu: Gpu, handle: Any) -> None:
        if rates := self._ask("GetUtilizationRates", handle):
            gpu.values["gpu_utilization_ratio"] = rates.gpu / 100
        for metric, function, factor in _SCALARS:
            if (value := self._ask(function, handle)) is not None:
                gpu.values[metric] = value * factor
        core = self._nvml.NVML_TEMPERATURE_GPU
        celsius = self._new_or_old("GetTemperatureV", "GetTemperature", handle, core)
        if celsius is not None:
            gpu.values["gpu_temperature_celsius"] = celsius
        gpu.clock_events = self._new_or_old(
            "GetCurrentClocksEventReasons", "GetCurrentClocksThrottleReasons", handle
        )

    def _new_or_old(self, new: str, old: str, *arguments: object) -> Any:
        value = self._ask(new, *arguments)
        return self._ask(old, *arguments) if value is None else value

    def _ask(self, function: str, subject: object, *arguments: object) -> Any:
        """None for what this binding, this driver or this device does not give."""
        nvml = self._nvml
        call = getattr(nvml, f"nvmlDevice{function}", None)
        if call is None or subject is None:
            return None
        try:
            return call(subject, *arguments)
        except nvml.NVMLError as error:
            faults = (nvml.NVML_ERROR_GPU_IS_LOST, nvml.NVML_ERROR_RESET_REQUIRED)
            self._faulted |= error.value in faults
            return None
