"""The settings by which retries are linked and verdicts given.

A journal keeps them in this shape, so that its reader can apply them again.
"""

import msgspec

from sidecar.config import Config
from sidecar.record import Objective


class ClassRules(msgspec.Struct):
    targets: dict[Objective, float] = {}
    task_completion: float | None = None
    tasks_end_by_api: bool = False
    excuse_abandonment_within: float | None = None


class Rules(msgspec.Struct):
    retry_window: float
    task_idle: float
    classes: dict[str, ClassRules]


def rules_of(config: Config) -> Rules:
    classes = {
        name: ClassRules(
            {Objective(key): float(value) for key, value in each.targets.by_objective().items()},
            _seconds(each.task_completion),
            each.tasks_end_by_api,
            _seconds(each.excuse_abandonment_within),
        )
        for name, each in config.classes.items()
    }
    return Rules(float(config.retry_window), float(config.tasks.idle), classes)


def _seconds(duration: float | None) -> float | None:
    return None if duration is None else float(duration)
