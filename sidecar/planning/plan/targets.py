"""The targets that a plan goes by, and which of them its inputs cannot judge."""

from collections.abc import Iterator
from dataclasses import dataclass, field

import msgspec
from msgspec.structs import replace

from sidecar import words
from sidecar.config import Config, Duration, parse_config
from sidecar.config.schema import Targets
from sidecar.planning.simulate import Demand, EngineCalibration, EngineModel
from sidecar.planning.traces import Trace

_DEFAULTS = {name: each.targets.by_objective() for name, each in parse_config({}).classes.items()}
_OF_TOKENS = ("first_token", "first_usable", "tpot", "silence")


class Target(msgspec.Struct, kw_only=True):
    class_name: str = msgspec.field(name="class")
    name: str
    seconds: float
    # Built in: neither a flag nor the config chose it.
    default: bool
    # Why the inputs cannot show that it is met. They can still show that it is missed.
    unjudged: str | None


@dataclass(frozen=True)
class StatedTargets:
    """Those of the command line. They hold for every class."""

    goal: float | None = None
    times: dict[str, float] = field(default_factory=dict)

    def applied(self, config: Config) -> Config:
        """Any stated time ends the default targets. Configured ones stay unless it names them."""
        classes = {}
        for name, each in config.classes.items():
            times = each.targets.by_objective()
            if self.times:
                times = dict(times.items() - _DEFAULTS.get(name, {}).items()) | self.times
            targets = Targets(**{key: Duration(seconds) for key, seconds in times.items()})
            classes[name] = replace(each, goal=self.goal or each.goal, targets=targets)
        return replace(config, classes=classes)


def targets_of(
    config: Config,
    stated: StatedTargets,
    trace: Trace,
    demand: Demand,
    model: EngineModel,
    calibration: EngineCalibration | None,
) -> Iterator[Target]:
    """Of the classes that have calls."""
    for (class_name,), calls in demand.calls.sort("class").group_by("class", maintain_order=True):
        settings, reasons = config.classes[class_name], {}
        if trace.requests["reasoning_tokens"].max():
            reasons["first_usable"] = "reasoning before the answer is not simulated"
        if not calls["stream"].any():
            # As in the sidecar, these do not apply. So a flag that names one would check nothing.
            asked = stated.times.keys() & _OF_TOKENS
            reasons = dict.fromkeys(asked, f"no {class_name} call streams; pass --completion")
        elif model.service_s is not None:
            reasons |= dict.fromkeys(
                _OF_TOKENS,
                "a service rate says nothing of tokens; "
                "pass --prefill-rate and --token-time, or --calibrate",
            )
        times = settings.targets.by_objective()
        quickest = calibration.quickest_first_token_s if calibration else 0.0
        for name in ("first_token", "first_usable"):
            if times.get(name, quickest) < quickest and calls["stream"].any():
                reasons[name] = (
                    f"the benchmark's first tokens took {words.duration(quickest)}, which may or "
                    "may not have been a queue; add a run at a concurrency of 1"
                )
        if settings.task_completion and trace.has("task"):
            times["task_completion"] = float(settings.task_completion)
            reasons["task_completion"] = "whole tasks are not simulated; use `sidecar evidence`"
        for name, seconds in times.items():
            is_default = not stated.times and _DEFAULTS.get(class_name, {}).get(name) == seconds
            yield Target(
                class_name=class_name,
                name=name,
                seconds=seconds,
                default=is_default,
                unjudged=reasons.get(name),
            )
