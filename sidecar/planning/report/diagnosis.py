"""Finds the main cause of lateness in each class.

A miss in an incident or an outage has that cause. Any other is put down to where its time went.
Generation is the largest part of most requests, late or not, so that is the part that exceeds the
usual for its class by most, among the parts that can cause the miss that it had. The cause with the
most misses dominates, and one outlier has only one vote.
"""

from collections import Counter
from collections.abc import Iterator, Mapping
from typing import Literal

import msgspec
import polars as pl

from sidecar.planning.report.incidents import ReportedIncident
from sidecar.planning.report.lineages import CLASS, Population, tally, verdict
from sidecar.planning.report.remedies import remedy
from sidecar.planning.report.troubles import outages_in, with_troubles
from sidecar.planning.traces.columns import TASK_KEY, one_of, verdict_column
from sidecar.record import Cause, Objective, Outcome, Verdict, WaitSource

PARTS = ("waiting", "prefill", "generation", "between_calls", "unsplit")
_WAITS = ("before_s", "queue_s", "engine_wait_s")
_SLOWEST = 0.95
_NOTICEABLE_S = 0.001
_WHOLE = (Objective.COMPLETION, Objective.DEADLINE, Objective.FIRST_USABLE)
_CAN_MISS = {
    "waiting": (Objective.WAIT, Objective.FIRST_TOKEN, *_WHOLE),
    "prefill": (Objective.FIRST_TOKEN, *_WHOLE),
    "generation": (Objective.TPOT, Objective.SILENCE, *_WHOLE),
    "unsplit": (Objective.WAIT, Objective.FIRST_TOKEN, *_WHOLE),
}
# It has no result for a reason other than time. One that was shed after waiting was late.
_FAILED = one_of(
    "outcome",
    *(Outcome.REJECTED, Outcome.UPSTREAM_ERROR, Outcome.UNUSABLE),
    *(Outcome.INTERRUPTED, Outcome.OPERATOR_CANCELLED),
) & ~one_of("cause", Cause.QUEUE_TIMEOUT, Cause.TOO_LATE)

Basis = Literal["missed", "slowest"]


class LatenessFinding(msgspec.Struct, kw_only=True):
    class_name: str = msgspec.field(name="class")
    of: Literal["lineages", "tasks"]
    late: int
    # How many were put down to each cause of trouble, to each part, or to `failures`.
    blamed: dict[str, int]
    dominant: str
    # Mean seconds in each part: of those put down to a part, and of those that did not miss.
    late_s: dict[str, float]
    usual_s: dict[str, float]
    remedy: str


class LatenessDiagnosis(msgspec.Struct, kw_only=True):
    # `slowest` when nothing missed a target: the slowest 5% of each class stand in.
    basis: Basis
    dominant: str | None
    # Those with the most late come first.
    findings: list[LatenessFinding]


def diagnose(
    everyone: Population, all_teams: Population | None = None
) -> tuple[LatenessDiagnosis, list[ReportedIncident]]:
    """Also gives the incidents with their misses, newest first."""
    trace, outages = everyone.trace, outages_in(all_teams or everyone)
    lineages = _with_parts(everyone.lineages).with_columns(
        failed=_FAILED,
        errored=_FAILED & ~one_of("outcome", Outcome.REJECTED),
        late=one_of(verdict_column(Objective.ON_TIME), Verdict.MISSED),
    )
    late = with_troubles(lineages.filter("late").collect(), trace, outages)
    findings = list(_findings(late, lineages, "lineages"))
    if (trace.tasks["verdict"] == Verdict.MISSED.value).any():
        tasks = _task_parts(everyone.tasks, lineages)
        late_tasks = with_troubles(tasks.filter("late").collect(), trace, outages)
        findings += _findings(late_tasks, tasks, "tasks")
    basis: Basis = "missed" if findings else "slowest"
    if not findings:
        ended = lineages.filter(pl.col("ended_s").is_not_null() & ~_FAILED)
        slow = pl.col("ended_s") >= pl.col("ended_s").quantile(_SLOWEST, "higher").over(CLASS)
        ended = ended.with_columns(late=slow, trouble=None, remedy=None)
        findings += _findings(ended.filter("late").collect(), ended, "lineages")
    findings.sort(key=lambda finding: -finding.late)
    votes = sum((Counter(finding.blamed) for finding in findings), Counter[str]())
    misses = tally(late.lazy(), "incident")
    incidents = [
        ReportedIncident.of(e, misses=misses.get(n, 0)) for n, e in enumerate(trace.incidents)
    ]
    diagnosis = LatenessDiagnosis(basis=basis, dominant=_largest(votes), findings=findings)
    return diagnosis, incidents[::-1]


def _with_parts(lineages: pl.LazyFrame) -> pl.LazyFrame:
    first, end = pl.col("first_token_s"), pl.coalesce("final_s", "ended_s")
    # An upper bound on a stream's wait holds its prefill too.
    bounded = one_of("engine_wait_source", WaitSource.UPPER_BOUND) & first.is_not_null()
    split = pl.coalesce("wait_s", "engine_wait_s").is_not_null() & ~bounded
    waited = pl.coalesce("wait_s", pl.sum_horizontal(_WAITS))
    waiting = (waited - pl.when(bounded).then("engine_wait_s").fill_null(0)).clip(0)
    at_engine = (end - waiting - pl.col("upload_s").fill_null(0)).clip(0).fill_null(0)
    generation = pl.coalesce(end - first, pl.when(split).then(at_engine - pl.col("prefill_s")), 0)
    before_output = (at_engine - generation.clip(0)).clip(0)
    streams = pl.col("stream").fill_null(False)
    is_prefill = split & (streams | pl.coalesce(first, "prefill_s").is_not_null())
    return lineages.with_columns(
        waiting=waiting,
        prefill=pl.when(is_prefill).then(before_output).otherwise(0.0),
        generation=generation.clip(0),
        unsplit=pl.when(is_prefill).then(0.0).otherwise(before_output),
    )


def _task_parts(tasks: pl.LazyFrame, lineages: pl.LazyFrame) -> pl.LazyFrame:
    """A task's record has its time at work, which is divided as that of its calls was."""
    calls = lineages.filter(pl.col("task").is_not_null()).group_by(TASK_KEY)
    sums = calls.agg(read=pl.col("prefill").sum(), written=pl.col("generation").sum())
    known = pl.col("read") + pl.col("written")
    scale = pl.when(known > 0).then(pl.col("model_s") / known)
    return (
        tasks.join(sums, on=TASK_KEY, how="left", nulls_equal=True)
        .with_columns(
            submitted_at="at",
            ended_at=pl.col("at") + pl.coalesce("final_s", "ended_s", 0),
            cut_by=pl.lit(None, pl.String),
            waiting="waiting_s",
            prefill=(pl.col("read") * scale).fill_null(0),
            generation=(pl.col("written") * scale).fill_null(0),
            between_calls="between_calls_s",
            unsplit=pl.col("unsplit_s") + pl.when(scale.is_null()).then("model_s").otherwise(0),
            # With no result, a task that only ran out of patience cannot be told from a failed one.
            failed=pl.col("final_s").is_null() & (pl.col("failed_calls") > 0),
        )
        .with_columns(errored="failed", late=one_of("verdict", Verdict.MISSED))
    )


def _findings(
    late: pl.DataFrame, everyone: pl.LazyFrame, of: Literal["lineages", "tasks"]
) -> Iterator[LatenessFinding]:
    if late.height:
        parts = PARTS if of == "tasks" else tuple(_CAN_MISS)
        others = everyone.filter(~pl.col("late") & ~pl.col("failed")).group_by(CLASS)
        usual = others.agg(pl.col(parts).mean()).collect()
        for name in tally(late.lazy(), "class"):
            own = late.lazy().filter(CLASS.eq(name))
            yield _finding(own, name, of, parts, _means(usual.lazy().filter(CLASS.eq(name)), parts))


def _finding(
    late: pl.LazyFrame,
    name: str,
    of: Literal["lineages", "tasks"],
    parts: tuple[str, ...],
    usual: dict[str, float],
) -> LatenessFinding:
    outside, failed = late.filter(pl.col("trouble").is_null()), pl.col("failed")
    slow = outside.filter(~failed)
    spent = {part: pl.col(part) for part in parts}
    if of == "lineages":
        spent = {part: pl.when(_suspect(part)).then(time) for part, time in spent.items()}
    excess = {part: time - usual.get(part, 0.0) for part, time in spent.items()}
    # An impatient client can leave before anything has taken longer than usual.
    stands_out = pl.max_horizontal(excess.values()) > _NOTICEABLE_S
    blame = pl.when(stands_out).then(_name_of_largest(excess)).otherwise(_name_of_largest(spent))
    blamed = Counter(tally(late, "trouble"))
    troubles = set(blamed)
    blamed.update(tally(slow.select(part=blame), "part"))
    blamed["failures"] = outside.select(failed.sum()).collect().item()
    dominant = blamed.most_common(1)[0][0]
    details: Mapping[str, float] = {}
    if dominant in troubles:
        # A cause has the action of its worst incident.
        details = tally(late.filter(trouble=dominant), "remedy")
    elif of == "lineages" and dominant == "waiting":
        details = _means(slow, _WAITS)
    elif of == "lineages" and dominant == "failures":
        details = tally(outside.filter(failed), "outcome")
    return LatenessFinding(
        class_name=name,
        of=of,
        late=blamed.total(),
        blamed=dict((+blamed).most_common()),
        dominant=dominant,
        late_s=_means(slow, parts),
        usual_s=usual,
        remedy=next(iter(details)) if dominant in troubles else remedy(dominant, _largest(details)),
    )


def _name_of_largest(amounts: Mapping[str, pl.Expr]) -> pl.Expr:
    most = pl.max_horizontal(amounts.values())
    return pl.coalesce(pl.when(each == most).then(pl.lit(name)) for name, each in amounts.items())


def _largest(amounts: Mapping[str, float]) -> str | None:
    return max(amounts, key=amounts.__getitem__, default=None)


def _suspect(part: str) -> pl.Expr:
    """Every part is, where no objective was missed: as in a class that has no targets."""
    missed = {o: verdict(o).eq_missing(Verdict.MISSED.value) for o in Objective}
    del missed[Objective.ON_TIME]
    return pl.any_horizontal(
        *(missed[o] for o in _CAN_MISS[part]), ~pl.any_horizontal(missed.values())
    )


def _means(rows: pl.LazyFrame, columns: tuple[str, ...]) -> dict[str, float]:
    means = rows.select(pl.col(columns).mean()).collect().row(0, named=True)
    return {name: mean for name, mean in means.items() if mean is not None}
