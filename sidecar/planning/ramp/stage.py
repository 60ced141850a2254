"""Measures one stage: its on-time share, throughput and percentiles."""

from collections import Counter
from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import Literal

import msgspec
import numpy as np

from sidecar.ledger.percentiles import rank_lineages
from sidecar.planning import stats
from sidecar.planning.replay.result import UNSENT, CallResult, RunResult
from sidecar.planning.replay.schedule import ScheduledCall
from sidecar.planning.replay.stopping_rule import BACKLOG
from sidecar.record import Objective, Outcome, Verdict

By = Literal["rate", "concurrency"]
Purpose = Literal["ladder", "probe", "search"]
Finding = Literal["met", "failed", "inconclusive"]


class OnTime(msgspec.Struct, kw_only=True):
    met: int
    samples: int
    unmeasured: int
    goal: float
    # Each is one-sided, at 95%. Only the upper one takes the unmeasured to be on time.
    lower_bound: float
    upper_bound: float
    # In all, with no further miss. None where no number would do.
    samples_needed: int | None

    @property
    def share(self) -> float | None:
        return self.met / self.samples if self.samples else None


class StageThroughput(msgspec.Struct):
    """Of completed calls, between the stage's run-up and its last send."""

    # Of the whole mix: a long call counts for more than a short one.
    calls_per_s: float
    input_tokens_per_s: float
    output_tokens_per_s: float
    # The mean number of calls that were in flight and not waiting.
    being_served: float


class Stage(msgspec.Struct, kw_only=True):
    purpose: Purpose
    by: By
    load: float
    duration_s: float
    calls: int
    # How the calls ended, after their retries.
    outcomes: dict[str, int]
    # Only a stage of the search is long enough to be met.
    finding: Finding
    backlog_grew: bool
    # Streams that had begun stayed within their targets for time per token and silence.
    kept_pace: bool
    on_time: dict[str, OnTime]
    throughput: StageThroughput
    # None where it falls on a call that did not get that far.
    first_token_p95_s: float | None
    completion_p95_s: float | None

    @property
    def promising(self) -> bool:
        """What was seen is good enough, whether or not enough was seen."""
        shares = ((each.share, each.goal) for each in self.on_time.values())
        return not self.backlog_grew and all(s is None or s >= goal for s, goal in shares)


def on_time(met: int, samples: int, goal: float, unmeasured: int = 0) -> OnTime:
    return OnTime(
        met=met,
        samples=samples,
        unmeasured=unmeasured,
        goal=goal,
        lower_bound=stats.lower_bound(met, samples),
        upper_bound=stats.upper_bound(met + unmeasured, samples),
        samples_needed=stats.samples_needed(goal, samples - met),
    )


def finding_of(classes: Iterable[OnTime]) -> Finding:
    classes = list(classes)
    if any(each.upper_bound < each.goal for each in classes):
        return "failed"
    return "met" if all(each.lower_bound >= each.goal for each in classes) else "inconclusive"


def judge(
    result: RunResult,
    purpose: Purpose,
    by: By,
    load: float,
    goals: Mapping[str, float],
    weight: Callable[[ScheduledCall], float] = lambda call: 1.0,
) -> Stage:
    # One that was due and left no record, as when sockets run out, is still a miss.
    calls = [call for call in result.calls if call.due_s is not None]
    classes = {
        name: [call for call in calls if call.call.class_name == name and not _excused(call)]
        for name in goals
    }
    tallies = {
        name: on_time(
            sum(c.on_time for c in own), len(own), goals[name], sum(c.unmeasured for c in own)
        )
        for name, own in classes.items()
    }
    is_long = purpose == "search"
    # In a short stage, the server is still filling up.
    grew = result.stopped == BACKLOG or (is_long and by == "rate" and result.backlog_grew())
    finding = "failed" if grew else finding_of(tallies.values())
    run_up = int(load) if by == "concurrency" else len(calls) // 10
    lineages = [call.records for call in calls if call.sent]
    return Stage(
        purpose=purpose,
        by=by,
        load=load,
        duration_s=result.duration_s,
        calls=len(calls),
        outcomes=dict(Counter(str(call.outcome or UNSENT) for call in calls)),
        finding=finding if is_long or finding == "failed" else "inconclusive",
        backlog_grew=grew,
        kept_pace=all(
            sum(map(_lost_pace, own)) <= (1 - goals[name]) * len(own)
            for name, own in classes.items()
        ),
        on_time=tallies,
        throughput=_throughput(calls, run_up, weight),
        first_token_p95_s=rank_lineages("first_token", lineages).percentile(0.95).reached_in,
        completion_p95_s=rank_lineages("completion", lineages).percentile(0.95).reached_in,
    )


def _excused(call: CallResult) -> bool:
    return call.outcome is Outcome.ABANDONED and call.verdict(Objective.ON_TIME) is None


def _lost_pace(call: CallResult) -> bool:
    return Verdict.MISSED in (call.verdict(Objective.TPOT), call.verdict(Objective.SILENCE))


def _throughput(
    calls: Sequence[CallResult], run_up: int, weight: Callable[[ScheduledCall], float]
) -> StageThroughput:
    """A call counts by the share of its service that lies inside, so batches cause no steps."""
    ends = sorted(call.ended_s or 0.0 for call in calls) or [0.0]
    since = ends[max(run_up - 1, 0) % len(ends)]
    until = max((call.due_s or 0.0 for call in calls), default=0.0)
    if until <= since:
        since, until = 0.0, ends[-1]
    totals = np.zeros(4)
    for call in calls:
        if (record := call.record) and record.outcome is Outcome.COMPLETED:
            began, ended = (call.due_s or 0.0) + (record.wait_s or 0.0), call.ended_s or 0.0
            if (inside := min(ended, until) - max(began, since)) > 0:
                tokens = record.input_tokens or 0, record.output_tokens or 0
                work = np.array([weight(call.call), *tokens, ended - began])
                totals += work * inside / (ended - began) / (until - since)
    return StageThroughput(*totals.tolist())
