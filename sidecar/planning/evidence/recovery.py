"""Judges one task type in one drill. No I/O."""

import math
from collections.abc import Sequence

from sidecar import words
from sidecar.planning.evidence.plan import TaskType
from sidecar.planning.evidence.results import DrillResult, Finding, StageResult, TaskResult
from sidecar.planning.evidence.tally import shortfall, tally


def judge_drill(
    name: str, kind: TaskType, stage: StageResult | None, tasks: list[TaskResult]
) -> DrillResult:
    outage = stage and stage.outage
    problems = stage.problems if stage else ["it was not run to its end"]
    if problems or not outage or outage.stopped_s is None or outage.back_s is None:
        reason = f"proves nothing: {'; '.join(problems) or 'the stop never came'}"
        return DrillResult(failure=name, finding="unproven", reason=reason)
    stopped, permitted = outage.stopped_s, float(kind.permitted_interruption or 0)
    since_stop = sorted((t for t in tasks if t.at_s + t.ended_s >= stopped), key=lambda t: t.at_s)
    recovered = recovered_at(since_stop, stopped, kind.goal)
    # Tasks from the calm before and after would only dilute the count.
    until = max(outage.back_s, math.inf if recovered is None else recovered)
    exposed = [task for task in since_stop if task.at_s < until]
    recovery = None if recovered is None or not exposed else recovered - stopped
    counted = None
    if kind.on_failure == "must_finish":
        counted = tally((task.within() for task in exposed), kind.goal)
    elif kind.on_failure == "may_wait":
        counted = tally((task.within(permitted) for task in exposed), kind.goal)
    what = "finished on time" if kind.on_failure == "must_finish" else "finished within the wait"
    allowed = f"{words.duration(permitted)} is permitted"

    finding: Finding
    if not exposed:
        finding, reason = "unproven", "proves nothing: none of its tasks overlapped the outage"
    elif counted and counted.finding == "missed":
        finding, reason = "missed", shortfall(counted, f"exposed tasks {what}")
    elif stage and stage.backlog_grew:
        finding, reason = "missed", "the backlog kept growing after the outage"
    elif counted and counted.finding == "unproven":
        finding, reason = "unproven", shortfall(counted, f"exposed tasks {what}")
    elif recovery is None and exposed[-1].at_s - stopped <= permitted:
        finding, reason = "unproven", "proves nothing: the trace ended before it could recover"
    elif recovery is None:
        finding, reason = "missed", f"it had not recovered when the trace ended, and {allowed}"
    elif recovery > permitted:
        finding, reason = "missed", f"it recovered in {words.duration(recovery)}, and {allowed}"
    elif counted and counted.finding == "too_few":
        finding, reason = "too_few", shortfall(counted, f"exposed tasks {what}")
    elif stage and not outage.watched and not _was_felt(stage, exposed):
        finding = "unproven"
        reason = "proves nothing: no call shows that the stop did anything; add a `ready` command"
    else:
        finding, reason = "met", f"it recovered in {words.duration(recovery)}, and {allowed}"
    on_time, completed = (
        sum(t.on_time for t in exposed),
        sum(t.final_s is not None for t in exposed),
    )
    unmeasured = sum(task.unmeasured for task in exposed)
    return DrillResult(
        failure=name,
        finding=finding,
        reason=reason,
        exposed=len(exposed),
        on_time=on_time,
        late=completed - on_time - unmeasured,
        unmeasured=unmeasured,
        lost=len(exposed) - completed,
        tally=counted,
        recovery_s=recovery,
    )


def _was_felt(stage: StageResult, exposed: Sequence[TaskResult]) -> bool:
    retried = stage.service is not None and stage.service.overall.retries > 0
    return retried or any(task.within() is False for task in exposed)


def recovered_at(tasks: Sequence[TaskResult], stopped: float, goal: float) -> float | None:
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
