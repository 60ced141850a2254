"""What the requests in a journal cost. These fields are `cost` in the report's JSON."""

from collections.abc import Iterator, Sequence
from datetime import date
from typing import NamedTuple

import msgspec
import polars as pl

from sidecar import words
from sidecar.config.schema import Prices
from sidecar.planning.cost.power import Power, measured_power
from sidecar.planning.cost.prices import CostError, per, price_notes
from sidecar.planning.cost.shares import replica_seconds
from sidecar.planning.cost.sidecars import OVERFLOWED, SidecarUsage
from sidecar.planning.traces import Trace, verdict_column
from sidecar.planning.traces.columns import TASK_KEY
from sidecar.planning.traces.work import WASTED
from sidecar.record import Objective, Outcome, Verdict
from sidecar.telemetry.prices import Hourly, hourly

_COMPLETED = pl.col("outcome").eq_missing(Outcome.COMPLETED.value)
_ON_TIME = pl.col(verdict_column(Objective.ON_TIME))
_MET = _ON_TIME.eq_missing(Verdict.MET.value)


class ByPrice(msgspec.Struct, kw_only=True):
    """The total cost, split by what was paid for. A part that has no price is None."""

    hardware: float | None
    upkeep: float | None
    energy_measured: float | None
    energy_assumed: float | None
    overflow: float | None


class ByUse(msgspec.Struct, kw_only=True):
    """The total cost, split by what it was spent on."""

    on_time: float
    # Results that were late, unmeasured, unusable, cut short by the client, or not judged.
    other_results: float
    wasted: float
    idle: float


class Cost(msgspec.Struct, kw_only=True):
    currency: str
    as_of: date
    replica_hours: float
    total: float
    per_request: float | None
    per_on_time_result: float | None
    per_task: float | None
    # Input and output of completed requests; then their output alone. Each takes the whole cost.
    per_million_tokens: float | None
    per_million_output_tokens: float | None
    by_price: ByPrice
    by_use: ByUse
    notes: list[str]


class PricedTime(NamedTuple):
    # For each request: its share of the replicas' busy time, and its charge at the overflow.
    own: pl.Series
    idle: float
    paid_s: float
    rate: Hourly
    power: Power
    # The share of the paid time for which the power was measured.
    measured: float


def priced_time(
    trace: Trace, sidecars: Sequence[SidecarUsage], end: float, prices: Prices
) -> PricedTime:
    _check_currency(trace, prices)
    seconds = replica_seconds(trace, sidecars)
    busy_s = float(seconds.sum())
    paid_s = max(sum(sidecar.replica_s for sidecar in sidecars), busy_s)
    power = measured_power(trace, end)
    measured = per(power.gpu_seconds, paid_s * prices.gpus) or 0.0
    rate = hourly(prices, power.mean_watts, 1.0 if measured > 1 - 1e-9 else measured)
    idle = (paid_s - busy_s) * rate.total / 3600
    own = pl.Series(seconds * rate.total / 3600) + trace.requests["charge"].fill_null(0)
    return PricedTime(own, idle, paid_s, rate, power, measured)


def observed_cost(
    trace: Trace, sidecars: Sequence[SidecarUsage], end: float, prices: Prices
) -> Cost:
    costs, idle, paid_s, rate, power, measured = priced_time(trace, sidecars, end, prices)
    own = pl.lit(costs)
    # A lineage's verdict can be on another row than its result.
    met_elsewhere = pl.col("root_id").filter(_MET & ~_COMPLETED).implode()
    on_time = _COMPLETED & (_MET | pl.col("root_id").is_in(met_elsewhere).fill_null(False))
    in_task = pl.col("task").is_not_null()
    sums = trace.requests.select(
        on_time=own.filter(on_time).sum(),
        other_results=own.filter(~on_time & ~WASTED).sum(),
        wasted=own.filter(WASTED).sum(),
        in_tasks=own.filter(in_task).sum(),
        overflow=pl.col("charge").sum(),
        requests=pl.col("route").count(),
        results=_MET.sum(),
        tasks=pl.struct(TASK_KEY).filter(in_task).n_unique(),
        read=pl.col("input_tokens").filter(_COMPLETED).cast(pl.Float64).sum(),
        written=pl.col("output_tokens").filter(_COMPLETED).cast(pl.Float64).sum(),
    ).row(0, named=True)
    total = paid_s * rate.total / 3600 + sums["overflow"]
    # Tasks bear the idle time in proportion to their work.
    share_in_tasks = per(sums["in_tasks"], sums["on_time"] + sums["other_results"] + sums["wasted"])
    of_tasks = None if share_in_tasks is None else total * share_in_tasks
    parts = {k: None if v is None else v * paid_s / 3600 for k, v in rate._asdict().items()}
    return Cost(
        currency=str(prices.currency),
        as_of=prices.as_of,
        replica_hours=paid_s / 3600,
        total=total,
        per_request=per(total, sums["requests"]),
        per_on_time_result=per(total, sums["results"]),
        # An id may be used again, and a task that is still open has no row.
        per_task=per(of_tasks, sums["tasks"] and max(sums["tasks"], trace.tasks.height)),
        per_million_tokens=per(total, (sums["read"] + sums["written"]) / 1e6),
        per_million_output_tokens=per(total, sums["written"] / 1e6),
        by_price=ByPrice(**parts, overflow=sums["overflow"] if trace.has("charge") else None),
        by_use=ByUse(
            on_time=sums["on_time"],
            other_results=sums["other_results"],
            wasted=sums["wasted"],
            idle=idle,
        ),
        notes=[
            *price_notes(prices),
            *_energy_notes(prices, power, measured),
            *_trace_notes(trace, sidecars, end),
        ],
    )


def _check_currency(trace: Trace, prices: Prices) -> None:
    charged = trace.requests.select(pl.col("currency").filter(pl.col("charge").is_not_null()))
    if others := sorted(set(charged["currency"].drop_nulls().unique()) - {prices.currency}):
        raise CostError(
            f"the overflow was charged in {words.listed(others)}, but prices.currency is"
            f" {prices.currency}; nothing is converted, so give your prices in that currency,"
            " or leave those requests out with --since or --until"
        )


def _energy_notes(prices: Prices, power: Power, measured: float) -> Iterator[str]:
    if not (energy := prices.energy):
        return
    if measured:
        yield (
            f"A GPU drew {words.number(power.mean_watts)} W on average, as measured for"
            f" {words.percent(min(measured, 1))} of the time."
        )
    if measured < 0.999:
        when = "for the rest" if measured else "because there are no readings of power"
        yield f"Assumed: {words.number(energy.gpu_watts)} W for each GPU, {when}."
    if energy.other_watts:
        yield f"Assumed: {words.number(energy.other_watts)} W for the rest of each replica."
    if measured > 1.05:
        yield (
            f"The probes read {words.number(measured)} times as many GPUs as prices.gpus pays for,"
            " and their mean was used. Check prices.gpus and probes.gpus."
        )


def _trace_notes(trace: Trace, sidecars: Sequence[SidecarUsage], end: float) -> Iterator[str]:
    if (unwatched := sum(end - sidecar.running_s for sidecar in sidecars)) > 1:
        yield (
            f"A replica is paid for only while its sidecar wrote, which leaves out"
            f" {words.duration(unwatched)}."
        )
    if not all(sidecar.journals for sidecar in sidecars):
        yield "An export shows no outage and no unused replica, so a journal gives a truer cost."
    unknown, uncharged, uncounted, unmeasured = trace.requests.select(
        a=(pl.col("route").is_not_null() & pl.col("ended_s").is_null()).sum(),
        b=(OVERFLOWED & _COMPLETED & pl.col("charge").is_null()).sum(),
        c=(_COMPLETED & pl.col("input_tokens").is_null() & pl.col("output_tokens").is_null()).sum(),
        d=_ON_TIME.eq_missing(Verdict.UNMEASURED.value).sum(),
    ).row(0)
    if unknown:
        yield f"No end is known for {words.counted(unknown, 'request')}, whose work counts as idle."
    if uncharged:
        yield f"The overflow's charge is not known for {words.counted(uncharged, 'request')}."
    if uncounted:
        yield f"The tokens of {words.counted(uncounted, 'completed request')} are not known."
    if unmeasured:
        yield (
            f"The cost per on-time result may be lower: {words.counted(unmeasured, 'result')}"
            " could not be measured, and so did not count as on time."
        )
