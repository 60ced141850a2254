"""Phrases for results, shared by the report and the comparison."""

from collections.abc import Iterator
from typing import Any

from sidecar import words
from sidecar.planning.evidence.results import (
    Decision,
    DrillResult,
    Finding,
    Result,
    StageResult,
    Status,
    Tally,
    VerifiedLimits,
)
from sidecar.planning.pages import Cell, Tone

ASSUMED = "The workload is assumed, not observed, and so is every figure and status drawn from it."
STATUS_TONES: dict[Status, Tone] = {
    "committed": "good",
    "constrained": "warn",
    "awaiting validation": "bad",
}
_FINDINGS: dict[Finding, Cell] = {
    "met": Cell("met", "good"),
    "missed": Cell("missed", "bad"),
    "too_few": Cell("too few samples", "warn"),
    "unproven": Cell("not shown", "warn"),
}


def finding_cell(finding: Finding | None) -> Cell:
    return _FINDINGS[finding or "unproven"]


def status_cell(decision: Decision, assumed: bool) -> Cell:
    label = " (assumed)" if assumed and decision.status != "awaiting validation" else ""
    return Cell(decision.status + label, STATUS_TONES[decision.status])


def unmeasured_suffix(count: int) -> str:
    return f", {count:,} unmeasured" if count else ""


def _counts(tally: Tally) -> str:
    return f"{tally.passed:,} of {tally.count:,}{unmeasured_suffix(tally.unmeasured)}"


def counts_cell(tally: Tally) -> Cell:
    return Cell(_counts(tally), finding_cell(tally.finding).tone)


def bound_cells(tally: Tally) -> list[str | Cell]:
    """Under the columns: the count, the 95% bound, the goal, the finding."""
    bound, goal = words.percent(tally.lower_bound), words.percent(tally.goal)
    return [_counts(tally), bound, goal, finding_cell(tally.finding)]


def stage_name(stage: StageResult) -> str:
    return f"peak without {stage.outage.name}" if stage.outage else f"{stage.load:g}x peak"


def recovery(drill: DrillResult) -> str:
    if drill.recovery_s is None and drill.finding == "missed":
        return "did not recover"
    return words.duration(drill.recovery_s)


def limits_text(limits: VerifiedLimits) -> str:
    deadline = f"a deadline of {words.duration(limits.deadline_s)}"
    parts = [
        f"up to {limits.load:g}x the peak ({words.number(limits.tasks_per_minute)} tasks/min)",
        f"{limits.max_input_tokens:,} tokens in and {limits.max_output_tokens:,} out",
        f"{limits.max_concurrency:,} at once",
        deadline + (" in place of its targets" if limits.replaces_targets else ""),
    ]
    if limits.except_during:
        parts.append(f"not during a failure of {words.listed(limits.except_during)}")
    return "; ".join(parts)


def targets_text(targets: dict[str, float]) -> str:
    return ", ".join(f"{name} {words.duration(seconds)}" for name, seconds in targets.items())


def tested(result: Result) -> dict[str, str]:
    """What was tested, with what, as labelled lines."""
    scope, environment = result.scope, result.environment
    observed = environment.get("observed")
    observed = observed if isinstance(observed, dict) else {}
    source = "assumed" if result.assumed else "recorded"
    lines = {
        "Target": scope.target,
        "Model asked for": scope.model,
        "Engine": _joined([environment.get("engine"), environment.get("engine_version")]),
        "Models offered": "; ".join(_described(observed.get("models"))),
        "GPUs": "; ".join(_described(observed.get("gpus"))),
        **{f"Stated {name}": version for name, version in result.versions.items()},
        "Workload": f"{source}, {scope.calls:,} calls in {words.duration(scope.peak_s)}",
        "Trace sha256": scope.trace_sha256[:16],
        "Sent from": "; ".join(_described([environment.get("sender")])),
    }
    return {label: text or words.UNKNOWN for label, text in lines.items()}


def _joined(parts: list[Any]) -> str:
    return " ".join(str(part) for part in parts if part)


def _described(entries: object) -> Iterator[str]:
    for entry in entries if isinstance(entries, list) else ():
        if isinstance(entry, dict):
            yield ", ".join(_fact(key, value) for key, value in entry.items() if value is not None)


def _fact(key: str, value: object) -> str:
    if key.endswith("_bytes") and isinstance(value, int | float):
        return words.size(value)
    return str(value) if key in ("name", "platform") else f"{key.removesuffix('_version')} {value}"
