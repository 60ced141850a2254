"""The host's CPU and memory."""

import psutil

from sidecar.observers import Sample
from sidecar.probes.polling import Round


class HostProbe:
    def __init__(self) -> None:
        self._cpu: tuple[float, float] | None = None

    async def read(self) -> Round:
        try:
            memory, (busy, total) = psutil.virtual_memory(), _cpu_seconds()
        except OSError:
            return Round(False, problem="the system does not let CPU and memory be read")
        samples = [
            Sample("host_memory_used_bytes", {}, memory.total - memory.available),
            Sample("host_memory_total_bytes", {}, memory.total),
        ]
        if self._cpu and total > self._cpu[1]:
            share = (busy - self._cpu[0]) / (total - self._cpu[1])
            samples.append(Sample("host_cpu_utilization_ratio", {}, min(max(share, 0.0), 1.0)))
        self._cpu = busy, total
        return Round(True, samples)


def _cpu_seconds() -> tuple[float, float]:
    """Busy, and in all. Not `cpu_percent`, whose first answer is a made-up 0."""
    times = psutil.cpu_times()._asdict()
    # Linux counts a guest's time in user and nice as well.
    total = sum(seconds for name, seconds in times.items() if not name.startswith("guest"))
    return total - times["idle"] - times.get("iowait", 0.0), total
