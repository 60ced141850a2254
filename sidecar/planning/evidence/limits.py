"""Finds the widest conditions under which a task type is shown to meet its goal. No I/O."""

import itertools
import math
from collections.abc import Iterator, Sequence
from typing import NamedTuple

from msgspec import structs

from sidecar import words
from sidecar.ledger.percentiles import nearest_rank
from sidecar.planning.evidence.plan import PEAK_LOAD, TaskType
from sidecar.planning.evidence.results import Measured, Tally, TaskResult, VerifiedLimits
from sidecar.planning.stats import CONFIDENCE, in_flight, lower_bound

# Fixed beforehand, and by length alone: a cut chosen just below the first miss would always pass.
_LENGTH_SHARES = (0.9, 0.75, 0.5)
# Each of the three tries could pass by chance, so they share the 5% risk.
_LENGTH_CONFIDENCE = 1 - (1 - CONFIDENCE) / len(_LENGTH_SHARES)


class Conditions(NamedTuple):
    load: float = PEAK_LOAD
    # The most input and output tokens.
    lengths: tuple[int, int] | None = None
    # Instead of the plan's targets.
    deadline_s: float | None = None

    def describe(self) -> str | None:
        """What it changes in the counting of tasks."""
        if self.lengths:
            return f"only up to {self.lengths[0]:,} tokens in and {self.lengths[1]:,} out"
        if self.deadline_s:
            return f"against a deadline of {words.duration(self.deadline_s)}"
        return None

    def applied(self, tasks: Sequence[TaskResult]) -> list[TaskResult]:
        most_in, most_out = self.lengths or (math.inf, math.inf)
        kept = [t for t in tasks if t.input_tokens <= most_in and t.output_tokens <= most_out]
        if (deadline := self.deadline_s) is None:
            return kept
        overruns = (None if t.final_s is None else max(t.final_s - deadline, 0) for t in kept)
        return [
            structs.replace(task, on_time=late == 0, late_s=late, unmeasured=False)
            for task, late in zip(kept, overruns, strict=True)
        ]


def find_limits(
    kind: TaskType, stages: Sequence[Measured], peak_s: float
) -> tuple[Conditions, VerifiedLimits] | None:
    """Those that keep the plan's targets come first, by the share of the peak that they keep."""
    by_load = {
        stage.load: tasks
        for stage, tasks in sorted(stages, key=lambda pair: -pair[0].load)
        if tasks and stage.load <= PEAK_LOAD and not (stage.problems or stage.backlog_grew)
    }
    narrower = sorted(
        (Conditions(load, cut) for load, tasks in by_load.items() for cut in _cuts(tasks)),
        key=lambda c: -c.load * len(c.applied(by_load[c.load])) / len(by_load[c.load]),
    )
    slower = (
        Conditions(load, deadline_s=deadline)
        for load, tasks in by_load.items()
        if (deadline := _shown_deadline(tasks, kind.goal)) is not None
    )
    for conditions in itertools.chain(narrower, slower):
        tasks = conditions.applied(by_load[conditions.load])
        confidence = _LENGTH_CONFIDENCE if conditions.lengths else CONFIDENCE
        on_time = Tally.of((task.within() for task in tasks), kind.goal, confidence=confidence)
        if on_time.finding == "met":
            good = [task for task in tasks if task.on_time]
            return conditions, VerifiedLimits(
                load=conditions.load,
                tasks_per_minute=len(tasks) * 60 * conditions.load / peak_s if peak_s else None,
                max_input_tokens=max(task.input_tokens for task in good),
                max_output_tokens=max(task.output_tokens for task in good),
                max_concurrency=_most_at_once(good),
                deadline_s=conditions.deadline_s or _deadline(kind, good),
                replaces_targets=conditions.deadline_s is not None,
                on_time=on_time,
            )
    return None


def _cuts(tasks: Sequence[TaskResult]) -> Iterator[tuple[int, int] | None]:
    yield None
    inputs, outputs = sorted(t.input_tokens for t in tasks), sorted(t.output_tokens for t in tasks)
    for share in _LENGTH_SHARES:
        rank = nearest_rank(share, len(tasks)) - 1
        if (inputs[rank], outputs[rank]) != (inputs[-1], outputs[-1]):
            yield inputs[rank], outputs[rank]


def _shown_deadline(tasks: Sequence[TaskResult], goal: float) -> float | None:
    """An order statistic: its rank depends only on the count, so trying it costs no confidence."""
    finals = sorted(task.final_s for task in tasks if task.final_s is not None)
    ranks = range(nearest_rank(goal, len(tasks)), len(finals) + 1)
    rank = next((rank for rank in ranks if lower_bound(rank, len(tasks)) >= goal), None)
    return None if rank is None else _rounded_up(finals[rank - 1])


def _deadline(kind: TaskType, on_time: Sequence[TaskResult]) -> float:
    """The plan's own where it covers them, which a call's target may not for a task of several."""
    slowest = max(task.final_s or 0.0 for task in on_time)
    stated = float(kind.task_completion or kind.targets.completion or 0)
    return stated if stated >= slowest else _rounded_up(slowest)


def _rounded_up(seconds: float) -> float:
    return (math.floor(seconds * 10) + 1) / 10


def _most_at_once(tasks: Sequence[TaskResult]) -> int:
    starts, ends = [task.at_s for task in tasks], [task.at_s + task.ended_s for task in tasks]
    return int(in_flight(starts, ends, starts).max(initial=1))
