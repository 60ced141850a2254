"""Flags the results that depend on something that was never measured."""

from typing import Literal

import msgspec

from sidecar import words
from sidecar.planning.plan.replay_command import Inputs, left_out, replay_command
from sidecar.planning.plan.study import Study
from sidecar.planning.simulate import EngineCalibration, LoadLevel, Scenario, load_level

# The busiest minute of the same traffic varies by about this much.
_MARGIN = 1.1
_LOADS = {
    "requests_per_s": "requests a second on each replica",
    "input_tokens_per_s": "input tokens a second on each replica",
    "output_tokens_per_s": "output tokens a second on each replica",
    "input_tokens_p95": "input tokens at p95",
    "output_tokens_p95": "output tokens at p95",
}


class Validation(msgspec.Struct, kw_only=True):
    status: Literal["within calibrated range", "awaiting validation"]
    reasons: list[str] = []
    # None if there is nothing to check, or the trace has no lengths to send.
    replay: str | None = None
    not_replayed: list[str] = []


class Validator:
    def __init__(self, study: Study, calibration: EngineCalibration | None, inputs: Inputs) -> None:
        self._study, self._calibration, self._inputs = study, calibration, inputs
        self._level: LoadLevel = load_level(study.demand)

    def of(self, scenario: Scenario) -> Validation:
        if not (reasons := self._reasons(scenario)):
            return Validation(status="within calibrated range")
        found = Validation(status="awaiting validation", reasons=reasons)
        if self._study.demand.has_lengths:
            found.replay = replay_command(self._study, scenario, self._inputs)
            found.not_replayed = left_out(scenario, self._study.demand)
        return found

    def _reasons(self, scenario: Scenario) -> list[str]:
        if (calibration := self._calibration) is None:
            return ["the service rate is assumed"]
        working, reasons = scenario.replicas - scenario.down, []
        if working not in calibration.replicas_seen:
            reasons.append(f"it was never tested on {words.counted(working, 'replica')}")
        for name, label in _LOADS.items():
            level = getattr(self._level, name)
            level *= scenario.demand / working if name.endswith("per_s") else 1
            level *= scenario.input_scale if name.startswith("input") else 1
            if level > (seen := getattr(calibration.calibrated_up_to, name)) * _MARGIN:
                reasons.append(f"{words.number(level)} {label}, calibrated to {words.number(seen)}")
        if scenario.config.overflow:
            reasons.append("the overflow is taken to be as fast as an idle replica")
        return reasons
