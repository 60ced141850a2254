"""Collects the probe readings, events and task records of a session."""

from sidecar.observers import Observer, Reading
from sidecar.record import Event, TaskRecord


class Watch(Observer):
    name = "replay"

    def __init__(self, *, same_host: bool) -> None:
        # Of the latest run.
        self.events: list[Event] = []
        self.tasks: dict[str, TaskRecord] = {}
        self.gpu_fault = False
        # The highest readings so far. None where the probes cannot see the target's machine.
        names = ("gpu_memory_bytes", "host_memory_bytes", "kv_cache_ratio")
        self.peaks: dict[str, float | None] = dict.fromkeys(names)
        self._same_host = same_host

    def probed(self, reading: Reading) -> None:
        def values(name: str) -> list[float]:
            return [sample.value for sample in reading.samples if sample.name == name]

        self.gpu_fault |= any(values("gpu_fault"))
        gpus = values("gpu_memory_used_bytes")
        for name, seen in {
            "gpu_memory_bytes": [sum(gpus)] if gpus else [],
            "host_memory_bytes": values("host_memory_used_bytes") if self._same_host else [],
            "kv_cache_ratio": values("engine_kv_cache_usage_ratio"),
        }.items():
            if seen:
                self.peaks[name] = max(self.peaks[name] or 0.0, *seen)

    def event(self, event: Event) -> None:
        self.events.append(event)

    def task_ended(self, task: TaskRecord) -> None:
        self.tasks[task.task] = task
