"""The one rule behind every commitment: the lower confidence bound must meet the goal."""

from collections.abc import Iterable

from msgspec import structs

from sidecar import words
from sidecar.planning.evidence.results import Finding, StageResult, Tally, TaskResult
from sidecar.planning.stats import CONFIDENCE, lower_bound, samples_needed

GREW = "the backlog kept growing, so this load cannot be kept up"
_NEVER = "no practical number of samples would do"


def tally(
    passes: Iterable[bool | None],
    goal: float,
    *,
    valid: bool = True,
    confidence: float = CONFIDENCE,
) -> Tally:
    """None is a sample that could not be measured. It neither passes nor shows a miss."""
    results = list(passes)
    passed, unmeasured, count = results.count(True), results.count(None), len(results)
    measured = count - unmeasured
    bound = lower_bound(passed, count, confidence) if count else None
    finding: Finding
    if not valid:
        finding = "unproven"
    elif bound is not None and bound >= goal:
        finding = "met"
    elif measured and passed / measured < goal:
        finding = "missed"
    else:
        finding = "unproven" if count and passed / count < goal else "too_few"
    short = finding in ("missed", "too_few")
    return Tally(
        finding=finding,
        passed=passed,
        count=count,
        goal=goal,
        share=passed / count if count else None,
        lower_bound=bound,
        samples_needed=samples_needed(goal, count - passed, confidence) if short else None,
        unmeasured=unmeasured,
    )


def on_time_in(stage: StageResult | None, tasks: Iterable[TaskResult], goal: float) -> Tally:
    """Under a growing backlog, tasks were on time only because the stage ended."""
    found = tally((task.within() for task in tasks), goal, valid=bool(stage and not stage.problems))
    if stage and stage.backlog_grew and not stage.problems:
        return structs.replace(found, finding="missed", samples_needed=None)
    return found


def shortfall(result: Tally, what: str) -> str:
    """Why a valid tally is not met. `what` follows "3 of 4"."""
    goal, counts = words.percent(result.goal), f"{result.passed:,} of {result.count:,} {what}"
    if result.unmeasured:
        counts += f" and {result.unmeasured:,} could not be measured"
    if result.finding == "unproven":
        return f"{counts}, so {goal} is not shown"
    needed = result.samples_needed
    more = (needed or 0) - result.count
    remedy = f"{needed:,} samples are needed ({more:,} more, all passing)" if needed else _NEVER
    if result.finding == "missed":
        remedy = f"with no further miss it would take {needed:,} samples" if needed else _NEVER
        return f"{counts}, below the goal of {goal}; {remedy}"
    return f"{counts}, too few to show {goal}; {remedy}"
