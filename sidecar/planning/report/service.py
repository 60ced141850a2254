"""How each class was served. Replay, ramp and evidence state their results with this too."""

from collections import Counter, defaultdict
from typing import Self

import msgspec
import polars as pl

from sidecar.incidents.client_errors import MostlyClientErrors, error_kind, mostly_client_errors
from sidecar.ledger.percentiles import FIELDS, Percentile, Ranking
from sidecar.planning import stats
from sidecar.planning.report.lineages import CLASS, COMPLETED, Population, tally
from sidecar.planning.traces import ClassTargets, Trace, verdict_column
from sidecar.planning.traces.columns import IS_RETRY, REQUESTS, one_of
from sidecar.planning.traces.work import TAKEN_ON
from sidecar.record import Objective, Outcome, TokenSource, Verdict, WaitSource

_COUNT = pl.col("len").sum()
# One that was never sent waited only in the sidecar, where nothing is estimated.
_WAIT_IS_GUESSED = pl.when(
    pl.col("wait_s").is_not_null() & pl.col("engine_wait_source").is_not_null()
).then(
    one_of("engine_wait_source", WaitSource.ESTIMATED, WaitSource.UPPER_BOUND)
    & pl.col("upstream").is_not_null()
)
_TOKENS_ARE_GUESSED = pl.when(pl.col("token_source") != TokenSource.UNKNOWN.value).then(
    ~one_of("token_source", TokenSource.REPORTED)
)
_SUMS = {
    "retries": IS_RETRY,
    "accepted": COMPLETED | TAKEN_ON,
    "read": pl.col("input_tokens").cast(pl.Float64) * COMPLETED,
    "written": pl.col("output_tokens").cast(pl.Float64) * COMPLETED,
    "guessed_waits": _WAIT_IS_GUESSED,
    "waits": _WAIT_IS_GUESSED.is_not_null(),
    "guessed_tokens": _TOKENS_ARE_GUESSED,
    "tokens": _TOKENS_ARE_GUESSED.is_not_null(),
}


class Timing(msgspec.Struct, kw_only=True):
    """The four counts add up to the lineages that the measure applies to."""

    reached: int
    # It got there, or may have, but when is not known.
    unmeasured: int
    # Its client left first, or it is still in flight.
    unfinished: int
    failed: int
    p50: Percentile
    p90: Percentile
    p95: Percentile
    p99: Percentile
    max: Percentile

    @classmethod
    def of(cls, ranking: Ranking) -> Self:
        return cls(
            reached=len(ranking.reached),
            unmeasured=ranking.unmeasured,
            unfinished=len(ranking.unfinished),
            failed=ranking.failed,
            p50=ranking.percentile(0.5),
            p90=ranking.percentile(0.9),
            p95=ranking.percentile(0.95),
            p99=ranking.percentile(0.99),
            max=ranking.percentile(1),
        )


class Attainment(msgspec.Struct, kw_only=True):
    met: int
    missed: int
    unmeasured: int
    # Those met, of all three, and its one-sided 95% lower bound.
    share: float | None
    lower_bound: float | None

    @property
    def judged(self) -> int:
        return self.met + self.missed + self.unmeasured

    def misses(self, goal: float | None) -> bool:
        """Whether those that were measured fall short of the goal."""
        return bool(goal and self.missed and self.met / (self.met + self.missed) < goal)

    def leaves_open(self, goal: float | None) -> bool:
        """Whether only the unmeasured keep it from the goal."""
        return self.share is not None and self.share < (goal or 0) and not self.misses(goal)


class Throughput(msgspec.Struct, kw_only=True):
    # Requests that reached a server, and were not turned away.
    accepted_per_s: float | None
    completed_per_s: float | None
    # Of completed requests.
    input_tokens_per_s: float | None
    output_tokens_per_s: float | None


class QualityMarks(msgspec.Struct, kw_only=True):
    """The application's marks on tasks. They never change a verdict."""

    accepted: int
    not_accepted: int
    unmarked: int


class TaskService(msgspec.Struct, kw_only=True):
    count: int
    on_time: Attainment
    effective_completion_rate_per_s: float | None
    quality: QualityMarks


class Estimates(msgspec.Struct, kw_only=True):
    """The shares of waits and token counts that were estimated, not reported by the engine."""

    wait_share: float | None
    token_share: float | None


class Service(msgspec.Struct, kw_only=True):
    requests: int
    lineages: int
    retries: int
    # Requests = these outcomes + in flight.
    outcomes: dict[str, int]
    in_flight: int
    # By outcome.
    causes: dict[str, dict[str, int]]
    # By measure. Of a file with no records, only those that it has.
    timings: dict[str, Timing]
    goal: float | None
    targets: dict[str, float]
    on_time: Attainment
    # Null unless they are more than half of the requests that ended.
    mostly_client_errors: MostlyClientErrors | None = None
    # By objective, where any verdict was given.
    verdicts: dict[str, Attainment]
    effective_completion_rate_per_s: float | None
    throughput: Throughput
    tasks: TaskService | None
    estimates: Estimates


class ServiceSummary(msgspec.Struct, kw_only=True):
    # What every rate is divided by.
    observed_s: float
    overall: Service
    classes: dict[str, Service]


def summarise(trace: Trace | Population, observed_s: float | None = None) -> ServiceSummary:
    """Rates are over `observed_s`: by default from the first arrival to the last end."""
    everyone = trace if isinstance(trace, Population) else Population(trace)
    seconds = everyone.watched(everyone.end) if observed_s is None else observed_s
    trace = everyone.trace
    verdicts = filter(trace.has, map(verdict_column, Objective))
    endings = everyone.requests.with_columns(**_SUMS).group_by(CLASS, "outcome", "cause", "status")
    # One pass over each leaves a few rows, from which every figure is taken.
    kinds = [
        endings.agg(pl.len(), pl.col(*_SUMS).sum()).collect(),
        everyone.lineages.group_by(CLASS, *verdicts).len().collect(),
        everyone.tasks.group_by(CLASS, "verdict", "accepted").len().collect(),
    ]
    # Another tool's file has only some of a record's times.
    known = [m for m, c in FIELDS.items() if trace.measured or (c in REQUESTS and trace.has(c))]
    timings = {m: {n: Timing.of(r) for n, r in everyone.rankings.of(m).items()} for m in known}
    nobody = Timing.of(Ranking(reached=(), unmeasured=0, at_most=(), unfinished=(), failed=0))

    def service(name: str | None) -> Service:
        own = (rows if name is None else rows.filter(CLASS.eq(name)) for rows in kinds)
        times = {measure: by_class.get(name, nobody) for measure, by_class in timings.items()}
        return _service(trace, trace.targets.get(name or "", ClassTargets()), seconds, times, *own)

    classes = {name: service(name) for name in everyone.classes}
    overall = service(None) if len(classes) > 1 else classes[everyone.classes[0]]
    return ServiceSummary(observed_s=seconds, overall=overall, classes=classes)


def _service(
    trace: Trace,
    targets: ClassTargets,
    seconds: float,
    timings: dict[str, Timing],
    requests: pl.DataFrame,
    lineages: pl.DataFrame,
    tasks: pl.DataFrame,
) -> Service:
    """Each frame has a row for each kind, with their count in `len`."""
    sums = requests.select("len", *_SUMS).sum().row(0, named=True)
    outcomes, errors = Counter[str](), Counter[str]()
    causes = defaultdict[str, Counter[str]](Counter)
    ended = requests.drop_nulls("outcome").sort("outcome", "cause", "status")
    for outcome, cause, status, count in ended.select("outcome", "cause", "status", "len").rows():
        outcomes[outcome] += count
        if cause:
            causes[outcome][cause] += count
        if outcome == Outcome.CLIENT_ERROR:
            errors[error_kind(cause, status)] += count
    verdicts = {
        objective.value: attainment(counts)
        for objective in Objective
        if (column := verdict_column(objective)) in lineages
        and (counts := tally(lineages.lazy(), column, _COUNT))
    }
    on_time = verdicts.pop(Objective.ON_TIME, attainment({}))

    def per_second(count: float, *needed: str) -> float | None:
        return rate(count, seconds) if all(map(trace.has, needed)) else None

    return Service(
        requests=sums["len"],
        lineages=int(lineages["len"].sum()),
        retries=sums["retries"],
        outcomes={outcome.value: 0 for outcome in Outcome} | outcomes,
        in_flight=sums["len"] - outcomes.total() if trace.measured else 0,
        causes={outcome: dict(counts.most_common()) for outcome, counts in causes.items()},
        timings=timings,
        goal=targets.goal,
        targets=targets.targets,
        on_time=on_time,
        mostly_client_errors=mostly_client_errors(errors, outcomes.total()),
        verdicts=verdicts,
        effective_completion_rate_per_s=per_second(on_time.met, verdict_column(Objective.ON_TIME)),
        throughput=Throughput(
            accepted_per_s=per_second(sums["accepted"], "route"),
            completed_per_s=per_second(outcomes[Outcome.COMPLETED], "outcome"),
            input_tokens_per_s=per_second(sums["read"], "outcome", "input_tokens"),
            output_tokens_per_s=per_second(sums["written"], "outcome", "output_tokens"),
        ),
        tasks=_tasks(tasks.lazy(), seconds) if tasks.height else None,
        estimates=Estimates(
            wait_share=rate(sums["guessed_waits"], sums["waits"]),
            token_share=rate(sums["guessed_tokens"], sums["tokens"]),
        ),
    )


def _tasks(kinds: pl.LazyFrame, seconds: float) -> TaskService:
    count, on_time = (
        kinds.select(_COUNT).collect().item(),
        attainment(tally(kinds, "verdict", _COUNT)),
    )
    good, bad = (tally(kinds, "accepted", _COUNT).get(mark, 0) for mark in (True, False))
    return TaskService(
        count=count,
        on_time=on_time,
        effective_completion_rate_per_s=rate(on_time.met, seconds),
        quality=QualityMarks(accepted=good, not_accepted=bad, unmarked=count - good - bad),
    )


def attainment(verdicts: dict[str, int]) -> Attainment:
    met, missed = verdicts.get(Verdict.MET, 0), verdicts.get(Verdict.MISSED, 0)
    unmeasured = verdicts.get(Verdict.UNMEASURED, 0)
    judged = met + missed + unmeasured
    return Attainment(
        met=met,
        missed=missed,
        unmeasured=unmeasured,
        share=met / judged if judged else None,
        lower_bound=stats.lower_bound(met, judged) if judged else None,
    )


def rate(count: float | None, seconds: float) -> float | None:
    return count / seconds if count is not None and seconds > 0 else None
