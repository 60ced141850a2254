"""Judges a task type in each drill, and combines its commitments into one status. No I/O."""

import math
from collections.abc import Sequence

from sidecar import words
from sidecar.planning.evidence.limits import Conditions, find_limits
from sidecar.planning.evidence.plan import PEAK_LOAD, EvidencePlan, TaskType
from sidecar.planning.evidence.results import (
    Decision,
    DrillResult,
    Finding,
    Measured,
    QualityResult,
    StageResult,
    Tally,
    TaskResult,
)

NO_FAILURE = "its rule for failures cannot be shown, since the plan has no `failures`"
_NOT_RUN = "it was not run to its end"


def decide(
    plan: EvidencePlan,
    name: str,
    quality: QualityResult | None,
    stages: Sequence[Measured],
    peak_s: float,
) -> Decision:
    """Whatever the plan asks of the type must be shown. The rest is listed as untested."""
    kind = plan.task_types[name]
    own = [(stage, [t for t in tasks if t.task_type == name]) for stage, tasks in stages]
    calm = [(stage, tasks) for stage, tasks in own if stage.outage is None]
    drilled = {stage.outage.name: (stage, tasks) for stage, tasks in own if stage.outage}
    peak = next((stage for stage, _ in calm if stage.load == PEAK_LOAD), None)
    at_peak = peak.task_types[name].on_time if peak else Tally.of((), kind.goal, valid=False)
    # A void peak is a test to repeat, and no sign that the service needs limits.
    found = find_limits(kind, calm, peak_s) if peak and not peak.problems else None
    conditions, limits = found or (Conditions(), None)
    drills = []
    for failure in plan.failures:
        stage, tasks = drilled.get(failure.name, (None, []))
        drills.append(judge_drill(failure.name, kind, stage, conditions.applied(tasks)))

    late = None if at_peak.finding == "met" else at_peak.shortfall("tasks were on time")
    problems = {
        "quality": _quality_problem(quality) if kind.quality else None,
        "peak": (peak.flaw or late) if peak else _NOT_RUN,
        "failures": NO_FAILURE if kind.promises_recovery and not drills else None,
        **{f"failure of {d.failure}": d.reason for d in drills if d.finding != "met"},
    }
    whole_task = {"task_completion": float(kind.task_completion)} if kind.task_completion else {}
    permitted = kind.permitted_interruption
    decision = Decision(
        status="awaiting validation",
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
    )
    if not kind.quality:
        decision.untested.append("quality")
    if not drills:
        decision.untested.append("recovery")
    # Narrower limits can make up for a miss at the peak or in a drill, and for nothing else.
    settled = all(drill.finding in ("met", "missed") for drill in drills)
    if limits and settled and not (problems["quality"] or problems["failures"]):
        limits.except_during = [drill.failure for drill in drills if drill.finding == "missed"]
        decision.limits = limits
        decision.status = "constrained" if decision.reasons else "committed"
    return decision


def _quality_problem(quality: QualityResult | None) -> str | None:
    if quality is None:
        return "its samples were not run"
    if quality.tally.finding == "met":
        return None
    return "; ".join(quality.problems) or quality.tally.shortfall("distinct samples passed")


def judge_drill(
    name: str, kind: TaskType, stage: StageResult | None, tasks: list[TaskResult]
) -> DrillResult:
    outage = stage.outage if stage and not stage.problems else None
    if not stage or not outage or outage.stopped_s is None or outage.back_s is None:
        reason = (stage and stage.flaw) or _NOT_RUN
        return DrillResult(failure=name, finding="unproven", reason=reason)
    stopped, permitted = outage.stopped_s, float(kind.permitted_interruption or 0)
    since_stop = sorted((t for t in tasks if t.at_s + t.ended_s >= stopped), key=lambda t: t.at_s)
    recovered = _recovered_at(since_stop, stopped, kind.goal)
    # Tasks from the calm before and after would only dilute the count.
    until = max(outage.back_s, math.inf if recovered is None else recovered)
    exposed = [task for task in since_stop if task.at_s < until]
    recovery = None if recovered is None or not exposed else recovered - stopped
    grace = permitted if kind.on_failure == "may_wait" else None
    tally = Tally.of((task.within(grace) for task in exposed), kind.goal)
    counted = "met" if kind.on_failure == "manual" else tally.finding
    retried = stage.service is not None and stage.service.overall.retries > 0
    confirmed = outage.watched or retried or any(task.within() is False for task in exposed)
    too_short = recovery is None and all(task.at_s - stopped <= permitted for task in exposed)

    shortfall = tally.shortfall(f"exposed tasks finished {'in the wait' if grace else 'on time'}")
    took = "did not recover" if recovery is None else f"recovered in {words.duration(recovery)}"
    took = f"it {took}, and {words.duration(permitted)} is permitted"
    # The first that applies decides.
    rules: list[tuple[bool, Finding, str]] = [
        (not exposed, "unproven", "proves nothing: none of its tasks overlapped the outage"),
        (counted == "missed", "missed", shortfall),
        (stage.backlog_grew, "missed", "the backlog kept growing after the outage"),
        (counted == "unproven", "unproven", shortfall),
        (too_short, "unproven", "proves nothing: the trace ended before it could recover"),
        (recovery is None or recovery > permitted, "missed", took),
        (counted == "too_few", "too_few", shortfall),
        (not confirmed, "unproven", "proves nothing: no call felt the stop; add a `ready` command"),
        (True, "met", took),
    ]
    finding, reason = next((finding, reason) for applies, finding, reason in rules if applies)
    return DrillResult(
        failure=name,
        finding=finding,
        reason=reason,
        exposed=len(exposed),
        on_time=sum(task.on_time for task in exposed),
        late=sum(task.is_late for task in exposed),
        lost=sum(task.final_s is None for task in exposed),
        unmeasured=tally.unmeasured,
        tally=None if kind.on_failure == "manual" else tally,
        recovery_s=recovery,
    )


def _recovered_at(tasks: Sequence[TaskResult], stopped: float, goal: float) -> float | None:
    """When the first task after the disruption was due, or None if there is no such task.

    The disruption ends where the misses since the stop are furthest above what the goal allows. So
    one lucky task does not end it, and a stray miss long afterwards does not prolong it.
    """
    excess, worst, after = 0.0, 0.0, None
    for i, task in enumerate(tasks):
        excess += (not task.on_time) - (1 - goal)
        if excess > worst + 1e-9:
            worst, after = excess, i + 1
    if after is None:
        return stopped
    # A task that was already under way says nothing about the service since.
    return next((t.at_s for t in tasks[after:] if t.at_s >= stopped and t.on_time), None)
