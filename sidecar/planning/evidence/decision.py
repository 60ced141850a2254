"""Combines a task type's four commitments into one status. No I/O."""

from collections.abc import Sequence

from sidecar.planning.evidence.limits import Conditions, Measured, find_limits
from sidecar.planning.evidence.plan import PEAK_LOAD, EvidencePlan
from sidecar.planning.evidence.recovery import judge_drill
from sidecar.planning.evidence.results import Decision, QualityResult, StageResult, Status, Tally
from sidecar.planning.evidence.tally import GREW, on_time_in, shortfall


def decide(
    plan: EvidencePlan,
    name: str,
    quality: QualityResult | None,
    stages: Sequence[Measured],
    peak_s: float,
) -> Decision:
    kind = plan.task_types[name]
    own = [(stage, [t for t in tasks if t.task_type == name]) for stage, tasks in stages]
    calm = [(stage, tasks) for stage, tasks in own if stage.outage is None]
    drilled = {stage.outage.name: (stage, tasks) for stage, tasks in own if stage.outage}

    peak, tasks = next((pair for pair in calm if pair[0].load == PEAK_LOAD), (None, []))
    valid = peak is not None and not peak.problems
    at_peak = on_time_in(peak, tasks, kind.goal)
    # A void peak is a test to repeat, and no sign that the service needs limits.
    conditions, limits = (valid and find_limits(kind, calm, peak_s)) or (Conditions(), None)

    drills = []
    for failure in plan.failures:
        stage, tasks = drilled.get(failure.name, (None, []))
        drills.append(judge_drill(failure.name, kind, stage, conditions.applied(tasks)))
    if limits:
        limits.except_during = [drill.failure for drill in drills if drill.finding == "missed"]

    problems = {"quality": _quality_problem(quality, kind.quality is not None)}
    problems["peak"] = _peak_problem(at_peak, peak)
    problems["failures"] = None if drills else "the plan has none, so none was tested"
    problems |= {f"failure of {d.failure}": d.reason for d in drills if d.finding != "met"}
    drills_settled = drills and all(drill.finding in ("met", "missed") for drill in drills)
    status: Status = "awaiting validation"
    if limits and drills_settled and not problems["quality"]:
        status = "constrained" if any(problems.values()) else "committed"
    whole_task = {"task_completion": float(kind.task_completion)} if kind.task_completion else {}
    permitted = kind.permitted_interruption
    return Decision(
        status=status,
        required=kind.required,
        reasons=[f"{topic}: {problem}" for topic, problem in problems.items() if problem],
        goal=kind.goal,
        targets=kind.targets.by_objective() | whole_task,
        on_failure=kind.on_failure,
        permitted_interruption_s=None if permitted is None else float(permitted),
        quality=quality,
        at_peak=at_peak,
        drills=drills,
        drill_conditions=conditions.describe(),
        limits=None if status == "awaiting validation" else limits,
    )


def _quality_problem(quality: QualityResult | None, planned: bool) -> str | None:
    if quality is None:
        return "its samples were not run" if planned else "the plan gives it no samples"
    if quality.tally.finding == "met":
        return None
    if quality.tally.finding == "unproven":
        return "; ".join(quality.problems)
    return shortfall(quality.tally, "distinct samples passed")


def _peak_problem(at_peak: Tally, peak: StageResult | None) -> str | None:
    if peak is None:
        return "it was not replayed"
    if peak.problems:
        return f"proves nothing: {'; '.join(peak.problems)}"
    if peak.backlog_grew:
        return f"{at_peak.passed:,} of {at_peak.count:,} tasks were on time, and {GREW}"
    return None if at_peak.finding == "met" else shortfall(at_peak, "tasks were on time")
