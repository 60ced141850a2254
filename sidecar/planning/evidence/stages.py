"""Turns a replay's calls into tasks, and those into a stage's figures. No I/O."""

import itertools
from collections import Counter

from sidecar.config import Config, RequestClass
from sidecar.planning.evidence.plan import EvidencePlan
from sidecar.planning.evidence.results import StageResult, Tally, TaskResult, TypeInStage
from sidecar.planning.replay.result import LENGTH_TOLERANCE, UNSENT, CallResult, RunResult
from sidecar.planning.replay.schedule import Job, Schedule
from sidecar.planning.report.service import rate
from sidecar.record import Objective, Outcome, Verdict


def measure(
    stage: StageResult, plan: EvidencePlan, run: RunResult, schedule: Schedule, config: Config
) -> list[TaskResult]:
    """Fills in the stage. Every job is a task, whether or not it was sent."""
    by_job = itertools.groupby(run.calls, key=lambda call: call.job)
    tasks = [_task(schedule.jobs[number], list(calls), config) for number, calls in by_job]
    stage.observed_s = run.duration_s
    stage.notes += run.warnings
    stage.problems += filter(None, (run.stopped, run.why_invalid))
    stage.backlog_grew = run.backlog_grew()
    if outage := stage.outage:
        stage.problems += outage.problems
        # A backlog may grow while something is down: the task type's rule judges that.
        stage.backlog_grew &= outage.back_s is not None and run.backlog_grew(outage.back_s)
    fidelity = run.fidelity
    for side, ratio in (("input", fidelity.input_ratio), ("output", fidelity.output_ratio)):
        # A heavier load than the trace's can only make the result worse.
        if ratio is not None and ratio < 1 - LENGTH_TOLERANCE:
            stage.problems.append(f"its {side} was {1 - ratio:.0%} shorter than the trace's")
    for name, kind in plan.task_types.items():
        own = [task for task in tasks if task.task_type == name]
        on_time = Tally.of((task.within() for task in own), kind.goal, valid=not stage.problems)
        # Under a growing backlog, tasks were on time only because the stage ended.
        if stage.backlog_grew and not stage.problems:
            on_time.finding, on_time.samples_needed = "missed", None
        stage.task_types[name] = TypeInStage(
            on_time=on_time,
            effective_completion_rate_per_s=rate(on_time.passed, stage.observed_s),
            outcomes=dict(Counter(task.outcome for task in own).most_common()),
        )
    return tasks


def _task(job: Job, calls: list[CallResult], config: Config) -> TaskResult:
    name = job.calls[0].class_name
    failed = next((call for call in calls if call.outcome is not Outcome.COMPLETED), None)
    ended = max((call.ended_s - job.at for call in calls if call.ended_s is not None), default=0.0)
    final = late = None
    on_time = unmeasured = False
    if failed is None:
        final = max(_final_at(call) for call in calls) - job.at
        limits = filter(None, (config.classes[name].task_completion, job.task_deadline_s))
        overrun = max((final - limit for limit in limits), default=0.0)
        on_time = overrun <= 0 and all(call.on_time for call in calls)
        none_missed = overrun <= 0 and all(call.on_time or call.unmeasured for call in calls)
        unmeasured = none_missed and not on_time
        overruns = (_overrun(call, config.classes[call.call.class_name]) for call in calls)
        late = 0.0 if on_time else max(0.0, overrun, *overruns)
    return TaskResult(
        task_type=name,
        at_s=job.at,
        input_tokens=max(call.input_tokens for call in job.calls),
        output_tokens=max(call.output_tokens for call in job.calls),
        outcome=str(failed.outcome or UNSENT) if failed else Outcome.COMPLETED.value,
        on_time=on_time,
        ended_s=ended,
        final_s=final,
        late_s=late,
        unmeasured=unmeasured,
    )


def _final_at(call: CallResult) -> float:
    record = call.record
    if record and record.final_s is not None and call.due_s is not None:
        return call.due_s + record.final_s
    return call.ended_s or 0.0


def _overrun(call: CallResult, settings: RequestClass) -> float:
    """Seconds by which a completed call passed the worst of the targets that it may have missed."""
    record, worst = call.record, 0.0
    assert record is not None
    targets = settings.targets.by_objective()
    if call.call.deadline_s is not None:
        targets[Objective.DEADLINE] = call.call.deadline_s
    for objective, target in targets.items():
        if call.verdict(Objective(objective)) not in (Verdict.MISSED, Verdict.UNMEASURED):
            continue
        whole = objective in (Objective.COMPLETION, Objective.DEADLINE)
        measured = None if whole else getattr(record, f"{objective}_s")
        if objective == Objective.TPOT and measured is not None:
            over = (measured - target) * ((record.output_tokens or 1) - 1)
        else:
            # Where the time is not known, the whole call's is the most that it can be.
            over = ((record.final_s or 0.0) if measured is None else measured) - target
        worst = max(worst, over)
    return worst
