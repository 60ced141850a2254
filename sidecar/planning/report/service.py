"""How each class was served. Replay, ramp and evidence state their results with this too."""

import msgspec
import polars as pl

from sidecar.incidents.client_errors import MostlyClientErrors, error_kind, mostly_client_errors
from sidecar.ledger.percentiles import FIELDS
from sidecar.planning import stats
from sidecar.planning.report.lineages import CLASS, COMPLETED, Population, tally
from sidecar.planning.report.timings import Timing
from sidecar.planning.stats import rank_frame
from sidecar.planning.traces import ClassTargets, Trace, verdict_column
from sidecar.planning.traces.columns import IS_RETRY, one_of
from sidecar.planning.traces.work import TAKEN_ON
from sidecar.record import Objective, Outcome, TokenSource, Verdict, WaitSource

_ACCEPTED = COMPLETED | TAKEN_ON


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
    # By measure.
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
    classes = {name: _service(everyone, name, seconds) for name in everyone.classes}
    only = next(iter(classes.values())) if len(classes) == 1 else None
    overall = only or _service(everyone, None, seconds)
    return ServiceSummary(observed_s=seconds, overall=overall, classes=classes)


def _service(everyone: Population, name: str | None, seconds: float) -> Service:
    trace = everyone.trace
    requests, lineages, tasks = (
        rows if name is None else rows.filter(CLASS.eq(name))
        for rows in (everyone.requests, everyone.lineages, everyone.tasks)
    )
    outcomes = tally(requests, "outcome")
    count, retries = requests.select(pl.len(), IS_RETRY.sum()).collect().row(0)
    verdicts = {
        objective.value: attainment(counts)
        for objective in Objective
        if trace.has(column := verdict_column(objective)) and (counts := tally(lineages, column))
    }
    on_time = verdicts.pop(Objective.ON_TIME, attainment({}))
    judged = trace.has(verdict_column(Objective.ON_TIME))
    targets = trace.targets.get(name or "", ClassTargets())
    return Service(
        requests=count,
        lineages=lineages.select(pl.len()).collect().item(),
        retries=retries,
        outcomes={outcome.value: 0 for outcome in Outcome} | outcomes,
        in_flight=count - sum(outcomes.values()),
        causes=_causes(requests),
        timings={each: Timing.of(rank_frame(each, lineages, everyone.end)) for each in FIELDS},
        goal=targets.goal,
        targets=targets.targets,
        on_time=on_time,
        mostly_client_errors=mostly_client_errors(_client_errors(requests), sum(outcomes.values())),
        verdicts=verdicts,
        effective_completion_rate_per_s=rate(on_time.met if judged else None, seconds),
        throughput=_throughput(requests, trace, seconds),
        tasks=_tasks(tasks, seconds),
        estimates=_estimates(requests),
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


def _causes(requests: pl.LazyFrame) -> dict[str, dict[str, int]]:
    pairs = requests.select("outcome", "cause").drop_nulls().group_by("outcome", "cause").len()
    causes: dict[str, dict[str, int]] = {}
    for outcome, cause, count in sorted(pairs.collect().rows(), key=lambda row: (-row[2], row)):
        causes.setdefault(outcome, {})[cause] = count
    return causes


def _client_errors(requests: pl.LazyFrame) -> dict[str, int]:
    errors = requests.filter(one_of("outcome", Outcome.CLIENT_ERROR))
    kinds = errors.group_by("cause", "status").len().collect().rows()
    return {error_kind(cause, status): count for cause, status, count in kinds}


def _throughput(requests: pl.LazyFrame, trace: Trace, seconds: float) -> Throughput:
    accepted = requests.select(_ACCEPTED.sum()).collect().item()
    tokens = pl.col("input_tokens", "output_tokens").cast(pl.Float64).sum()
    completed, read, written = requests.filter(COMPLETED).select(pl.len(), tokens).collect().row(0)
    return Throughput(
        accepted_per_s=rate(accepted, seconds),
        completed_per_s=rate(completed, seconds),
        input_tokens_per_s=rate(read if trace.has("input_tokens") else None, seconds),
        output_tokens_per_s=rate(written if trace.has("output_tokens") else None, seconds),
    )


def _tasks(tasks: pl.LazyFrame, seconds: float) -> TaskService | None:
    mark = pl.col("accepted")
    count, good, marked = tasks.select(pl.len(), mark.sum(), n=mark.count()).collect().row(0)
    if not count:
        return None
    on_time = attainment(tally(tasks, "verdict"))
    return TaskService(
        count=count,
        on_time=on_time,
        effective_completion_rate_per_s=rate(on_time.met, seconds),
        quality=QualityMarks(accepted=good, not_accepted=marked - good, unmarked=count - marked),
    )


def _estimates(requests: pl.LazyFrame) -> Estimates:
    # One that was never sent waited only in the sidecar, where nothing is estimated.
    guessed = one_of("engine_wait_source", WaitSource.ESTIMATED, WaitSource.UPPER_BOUND)
    guessed &= pl.col("upstream").is_not_null()
    has_wait = pl.col("wait_s").is_not_null() & pl.col("engine_wait_source").is_not_null()
    counted = one_of("token_source", TokenSource.ESTIMATED, TokenSource.TOKENIZER)
    has_tokens = counted | one_of("token_source", TokenSource.REPORTED)
    shares = requests.select(
        wait_share=guessed.filter(has_wait).mean(), token_share=counted.filter(has_tokens).mean()
    )
    return Estimates(**shares.collect().row(0, named=True))
