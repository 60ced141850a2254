"""Series for targets and tasks. It also starts those of verdicts at zero."""

from sidecar.config import Config
from sidecar.observers import Observer
from sidecar.record import Objective, TaskRecord, Verdict
from sidecar.telemetry import catalogue as m
from sidecar.telemetry.buckets import CALL_EDGES, task_edges
from sidecar.telemetry.request_metrics import observe
from sidecar.telemetry.series import Series

_TASK_PHASES = ("waiting", "model", "unsplit", "between_calls")
_DECIDED = (Verdict.MET, Verdict.MISSED)


class VerdictMetrics(Observer):
    name = "metrics"

    def __init__(self, config: Config, series: Series) -> None:
        self._series = series
        self._task_edges: list[float] = []
        self.reconfigured(config)

    def reconfigured(self, config: Config) -> None:
        series, classes = self._series, config.classes
        self._task_edges = sorted({*self._task_edges, *task_edges(config)})
        series.add_edges(m.TASK_TIME_TO_FINAL, self._task_edges)
        for metric in (m.SLO_GOAL, m.SLO_TARGET):
            series.numbers.pop(metric, None)
        series.start_at_zero(m.TASKS_OPEN, classes)
        series.start_at_zero(m.TASK_VERDICTS, classes, _DECIDED)
        series.start_at_zero(m.TASK_PHASE_SECONDS, classes, _TASK_PHASES)
        series.start_at_zero(m.TASK_RESULTS, classes, ("accepted", "rejected"))
        for name, settings in classes.items():
            series.histogram(m.TASK_CALLS, (name,), CALL_EDGES)
            series.histogram(m.TASK_TIME_TO_FINAL, (name,), self._task_edges)
            series.set(m.SLO_GOAL, (name,), settings.goal)
            targets = settings.targets.by_objective()
            for objective, target in targets.items():
                series.set(m.SLO_TARGET, (name, objective), target)
            objectives = [*targets, Objective.DEADLINE]
            series.start_at_zero(m.OVERDUE, [name], objectives)
            series.start_at_zero(m.VERDICTS, [name], objectives, _DECIDED)
            series.start_at_zero(m.VERDICTS, [name], [Objective.ON_TIME], list(Verdict))
            if Objective.WAIT in targets:
                series.add(m.VERDICTS, (name, Objective.WAIT, Verdict.UNMEASURED), 0)

    def task_verdict(self, class_name: str, verdict: Verdict) -> None:
        self._series.add(m.TASK_VERDICTS, (class_name, verdict))

    def task_ended(self, task: TaskRecord) -> None:
        series, labels = self._series, (task.class_name,)
        observe(series.histogram(m.TASK_CALLS, labels, CALL_EDGES), task.calls)
        observe(series.histogram(m.TASK_TIME_TO_FINAL, labels, self._task_edges), task.final_s)
        times = task.waiting_s, task.model_s, task.unsplit_s, task.between_calls_s
        for phase, seconds in zip(_TASK_PHASES, times, strict=True):
            series.add(m.TASK_PHASE_SECONDS, (*labels, phase), seconds)

    def task_marked(self, task: TaskRecord) -> None:
        quality = "accepted" if task.accepted else "rejected"
        self._series.add(m.TASK_RESULTS, (task.class_name, quality))
