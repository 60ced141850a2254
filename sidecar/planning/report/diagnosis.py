"""Finds the main cause of lateness in each class.

A miss in an incident or an outage has that cause. Any other is put down to where its time went.
Generation is the largest part of most requests, late or not, so that is the part that exceeds the
usual for its class by most, among the parts that can cause the miss that it had. The cause with the
most misses dominates, and one outlier has only one vote.
"""

from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from typing import Literal, NamedTuple

import msgspec
import polars as pl

from sidecar.planning.report.incidents import ReportedIncident
from sidecar.planning.report.lineages import CLASS, Population, tally, verdict
from sidecar.planning.report.remedies import remedy
from sidecar.planning.report.troubles import Trouble, Troubles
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


class Diagnosed(NamedTuple):
    diagnosis: LatenessDiagnosis
    # Newest first.
    incidents: list[ReportedIncident]


def diagnose(everyone: Population, all_teams: Population | None = None) -> Diagnosed:
    lineage_missed = verdict(Objective.ON_TIME).eq_missing(Verdict.MISSED.value)
    task_missed = one_of("verdict", Verdict.MISSED)
    late_lineages = tally(everyone.lineages.filter(lineage_missed), "class")
    late_tasks = tally(everyone.tasks.filter(task_missed), "class")
    lineages = _with_parts(everyone.lineages).with_columns(failed=_FAILED)
    basis: Basis = "missed" if late_lineages or late_tasks else "slowest"
    by_trouble = Counter[int]()
    if basis == "slowest":
        findings = list(_of_the_slowest(lineages, everyone.classes))
    else:
        troubles = Troubles(everyone, all_teams or everyone)
        errored = pl.col("failed") & ~one_of("outcome", Outcome.REJECTED)
        kept = *_CAN_MISS, *_WAITS, "outcome", *map(verdict_column, Objective)
        late = _with_troubles(lineages.filter(lineage_missed), troubles, *kept, errored=errored)
        for at, count in Counter(late["trouble"].drop_nulls()).items():
            by_trouble[troubles.incident_of(at)] += count
        others = lineages.filter(~lineage_missed)
        findings = [_finding(late, others, n, "lineages", troubles.all) for n in late_lineages]
        if late_tasks:
            tasks = _task_parts(everyone.tasks, lineages)
            late = _with_troubles(
                tasks.filter(task_missed), troubles, *PARTS, errored=pl.col("failed")
            )
            others = tasks.filter(~task_missed)
            findings += [_finding(late, others, n, "tasks", troubles.all) for n in late_tasks]
    findings.sort(key=lambda finding: -finding.late)
    votes = sum((Counter(finding.blamed) for finding in findings), Counter[str]())
    incidents = enumerate(everyone.trace.incidents)
    return Diagnosed(
        LatenessDiagnosis(basis=basis, dominant=_largest(votes), findings=findings),
        [ReportedIncident.of(each, misses=by_trouble[at]) for at, each in incidents][::-1],
    )


def _with_troubles(
    late: pl.LazyFrame, troubles: Troubles, *kept: str, errored: pl.Expr
) -> pl.DataFrame:
    needed = "class", "failed", "submitted_at", "ended_at", "cut_by"
    rows = late.select(*needed, *kept, errored=errored).collect()
    return rows.with_columns(troubles.of(rows))


def _of_the_slowest(lineages: pl.LazyFrame, classes: list[str]) -> Iterator[LatenessFinding]:
    time = pl.col("ended_s")
    ended = lineages.filter(time.is_not_null() & ~_FAILED).with_columns(trouble=None)
    for name in classes:
        slow = time.quantile(_SLOWEST, "higher")
        threshold = ended.filter(CLASS.eq(name)).select(slow).collect().item()
        if threshold is not None:
            slowest, others = ended.filter(time >= threshold), ended.filter(time < threshold)
            yield _finding(slowest, others, name, "lineages")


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
    return tasks.join(sums, on=TASK_KEY, how="left", nulls_equal=True).with_columns(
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


def _finding(
    late: pl.DataFrame | pl.LazyFrame,
    others: pl.LazyFrame,
    name: str,
    of: Literal["lineages", "tasks"],
    troubles: Sequence[Trouble] = (),
) -> LatenessFinding:
    parts = PARTS if of == "tasks" else tuple(_CAN_MISS)
    rows, failed = late.lazy().filter(CLASS.eq(name)), pl.col("failed")
    outside = rows.filter(pl.col("trouble").is_null())
    slow = outside.filter(~failed)
    usual = _means(others.filter(CLASS.eq(name) & ~failed), parts)
    spent = {part: pl.col(part) for part in parts}
    if of == "lineages":
        spent = {part: pl.when(_suspect(part)).then(time) for part, time in spent.items()}
    excess = {part: time - usual.get(part, 0.0) for part, time in spent.items()}
    # An impatient client can leave before anything has taken longer than usual.
    stands_out = pl.max_horizontal(excess.values()) > _NOTICEABLE_S
    blame = pl.when(stands_out).then(_name_of_largest(excess)).otherwise(_name_of_largest(spent))
    blamed, remedies = Counter[str](), dict[str, str]()
    # The commonest first, so that a cause has the action of its worst incident.
    for at, count in (tally(rows, "trouble") if troubles else {}).items():
        trouble = troubles[int(at)]
        blamed[trouble.cause] += count
        remedies.setdefault(trouble.cause, trouble.remedy)
    blamed.update(tally(slow.select(part=blame), "part"))
    blamed["failures"] = outside.select(failed.sum()).collect().item()
    dominant = blamed.most_common(1)[0][0]
    details: Mapping[str, float] = {}
    if of == "lineages" and dominant == "waiting":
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
        remedy=remedies[dominant] if dominant in remedies else remedy(dominant, _largest(details)),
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
    """Streamed, because the parts of ten million lineages are worked out on the way."""
    means = rows.select(pl.col(columns).mean()).collect(engine="streaming").row(0, named=True)
    return {name: mean for name, mean in means.items() if mean is not None}
