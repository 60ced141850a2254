"""Collects the probe readings, events and task records that a run's result needs."""

from sidecar.observers import Observer, Reading
from sidecar.planning.replay.result import Peaks
from sidecar.record import Event, TaskRecord


class Watch(Observer):
    name = "replay"

    def __init__(self, *, same_host: bool) -> None:
        self.events: list[Event] = []
        self.tasks: dict[str, TaskRecord] = {}
        self.gpu_fault = False
        self._same_host = same_host
        self._latest: dict[str, float] = {}
        self._peaks: dict[str, float] = {}

    def begin_run(self) -> None:
        # The latest readings stand for a run that is over before the next are taken.
        self.events, self.tasks, self._peaks = [], {}, dict(self._latest)

    @property
    def peaks(self) -> Peaks:
        return Peaks(**self._peaks)

    def probed(self, reading: Reading) -> None:
        def values(name: str) -> list[float]:
            return [sample.value for sample in reading.samples if sample.name == name]

        self.gpu_fault |= any(values("gpu_fault"))
        if used := values("gpu_memory_used_bytes"):
            self._note("gpu_memory_bytes", sum(used))
        if usage := values("engine_kv_cache_usage_ratio"):
            self._note("kv_cache_ratio", max(usage))
        if self._same_host and (used := values("host_memory_used_bytes")):
            self._note("host_memory_bytes", used[0])

    def event(self, event: Event) -> None:
        self.events.append(event)

    def task_ended(self, task: TaskRecord) -> None:
        self.tasks[task.task] = task

    def _note(self, name: str, value: float) -> None:
        self._latest[name] = value
        self._peaks[name] = max(value, self._peaks.get(name, value))
