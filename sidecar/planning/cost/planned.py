"""Prices simulated runs, and compares ways to meet the same targets. This is `cost` in a plan."""

import bisect
import functools
import math
import statistics
from collections.abc import Iterator
from datetime import date

import msgspec
import polars as pl

from sidecar.config import Config
from sidecar.config.schema import Price, Prices
from sidecar.planning.cost.prices import CostError, date_notes, money, per, price_notes
from sidecar.planning.pages import words
from sidecar.planning.plan.study import Study
from sidecar.planning.plan.what_ifs import Pricing
from sidecar.planning.simulate import Run, Scenario, simulate
from sidecar.telemetry.prices import hourly

# A second or two for each deployment. A larger demand is priced from its busiest stretch.
_MOST_CALLS = 20_000


class Deployment(msgspec.Struct, kw_only=True):
    name: str
    # The spare ones are among the replicas: the targets are met without them.
    replicas: int
    spare_replicas: int
    meets_targets: bool
    meets_targets_with_one_down: bool
    on_time: float | None
    overflowed_share: float
    # Input and output.
    overflowed_tokens: float | None
    # Over the period. The first three add up to the total, which is None if the overflow is.
    serving_cost: float
    spare_cost: float
    overflow_cost: float | None
    total: float | None
    per_on_time_result: float | None


class Deployments(msgspec.Struct, kw_only=True):
    currency: str
    as_of: date
    replica_hour: float
    period_s: float
    deployments: list[Deployment]
    # Of those that are priced and meet the targets; then also with one replica down.
    cheapest: str | None
    cheapest_with_one_down: str | None
    notes: list[str]


def pricing_of(config: Config) -> Pricing | None:
    """None without prices."""
    if config.prices is None:
        return None
    return functools.partial(_cost_of, config.prices, _overflow_price(config))


def _overflow_price(config: Config) -> Price | None:
    """An overflow that a what-if made up has no real currency, and is not free."""
    price = config.overflow and config.overflow.price
    return price if price and config.prices and price.currency == config.prices.currency else None


def _cost_of(
    prices: Prices, overflow: Price | None, hours: float, run: Run, times: float
) -> float | None:
    charge = _charge(overflow if run.demand.has_lengths else None, *_overflowed_tokens(run))
    return None if charge is None else hours * hourly(prices).total + charge * times


def _overflowed_tokens(run: Run) -> tuple[float, float]:
    """One that its client left is charged in full, and none is taken to be cached there."""
    tokens = pl.col("input_tokens", "output_tokens").filter("overflowed").cast(pl.Float64).sum()
    read, written = run.calls.select(tokens).row(0)
    return read, written


def _charge(price: Price | None, read: float, written: float) -> float | None:
    if price is None:
        return None if read + written else 0.0
    return (read * price.input_per_million + written * price.output_per_million) / 1e6


def compare_deployments(study: Study) -> Deployments:
    config = study.scenario.config
    if (prices := config.prices) is None:
        raise CostError("there are no prices")
    tried = list(_candidates(study))
    on_all = study.sample.whole or len(study.demand) * study.scenario.demand <= _MOST_CALLS
    runs = {name: _runs(study, scenario, on_all) for name, scenario, _ in tried}
    # All are paid for equally long, so that one cannot gain by ending a moment sooner.
    done = [run.duration_s for found in runs.values() for run in found if run.meets_targets]
    period_s = max([study.demand.duration, *(done if on_all else ())])
    rate = hourly(prices).total
    found = [
        _deployment(study, name, scenario, spare, runs[name], rate * period_s / 3600, on_all)
        for name, scenario, spare in tried
    ]
    return Deployments(
        currency=str(prices.currency),
        as_of=prices.as_of,
        replica_hour=rate,
        period_s=period_s,
        deployments=found,
        cheapest=_cheapest([d for d in found if d.meets_targets]),
        cheapest_with_one_down=_cheapest([d for d in found if d.meets_targets_with_one_down]),
        notes=[*price_notes(prices), *_notes(study, prices, found, on_all)],
    )


def _candidates(study: Study) -> Iterator[tuple[str, Scenario, int]]:
    """Each with how many of its replicas are spare."""
    asked = study.scenario.but(down=0, controller=None)
    local = asked.without_overflow()
    yield "one_server", local.but(replicas=1), 0
    if fewest := study.fewest_replicas(local):
        if fewest > 1:
            yield "fewest_servers", local.but(replicas=fewest), 0
        yield "redundant_servers", local.but(replicas=fewest + 1), 1
    overflow = asked.config.overflow
    after_s = overflow.when_wait_exceeds if overflow else _half_the_tightest_target(study)
    hybrid = asked.with_overflow(after_s, study.model.slots)
    yield "hybrid_overflow", _cheapest_hybrid(study, hybrid, fewest), 0


def _cheapest_hybrid(study: Study, hybrid: Scenario, without: int | None) -> Scenario:
    """The fewest replicas can be the dearest, since the overflow takes whatever they cannot."""
    least = study.fewest_replicas(hybrid) or without or 1
    pricing = pricing_of(hybrid.config)
    if not (pricing and without and _overflow_price(hybrid.config) and study.demand.has_lengths):
        return hybrid.but(replicas=least)

    @functools.cache
    def cost(replicas: int) -> float:
        runs = study.runs(hybrid.but(replicas=replicas))
        costs = [pricing(run.replica_hours, run, 1) or 0.0 for run in runs]
        return statistics.fmean(costs) if study.meets_targets(runs) else math.inf

    # Each further replica saves less of the overflow's charge than the one before.
    counts = range(least, without - 1)
    return hybrid.but(
        replicas=least + bisect.bisect_left(counts, True, key=lambda n: cost(n) <= cost(n + 1))
    )


def _half_the_tightest_target(study: Study) -> float:
    targets = [study.scenario.config.classes[name].targets for name in study.demand.classes]
    times = [s for t in targets for s in (t.wait, t.first_token, t.completion) if s]
    return min(times, default=0) / 2


def _runs(study: Study, scenario: Scenario, on_all: bool) -> list[Run]:
    study.show(f"pricing {words.counted(scenario.replicas, 'replica')}")
    if on_all and not study.sample_for(scenario).whole:
        return [simulate(study.demand, scenario, study.model)]
    return study.runs(scenario)


def _deployment(
    study: Study,
    name: str,
    scenario: Scenario,
    spare: int,
    runs: list[Run],
    per_replica: float,
    on_all: bool,
) -> Deployment:
    # From the busiest stretch to the whole demand.
    scale = 1.0 if on_all else len(study.demand) / len(study.sample_for(scenario).demand)
    read, written = (
        scale * statistics.fmean(side) for side in zip(*map(_overflowed_tokens, runs), strict=True)
    )
    known = study.demand.has_lengths
    charge = _charge(_overflow_price(scenario.config) if known else None, read, written)
    total = None if charge is None else scenario.replicas * per_replica + charge
    shares = [run.on_time_share for run in runs if run.on_time_share is not None]
    # With no replica left, only an overflow could serve.
    may_survive = scenario.replicas > 1 or scenario.config.overflow is not None
    return Deployment(
        name=name,
        replicas=scenario.replicas,
        spare_replicas=spare,
        meets_targets=study.meets_targets(study.runs(scenario)),
        meets_targets_with_one_down=may_survive and _survives(study, scenario),
        on_time=statistics.fmean(shares) if shares else None,
        overflowed_share=statistics.fmean(
            r.calls["overflowed"].sum() / len(r.demand) for r in runs
        ),
        overflowed_tokens=read + written if known else None,
        serving_cost=(scenario.replicas - spare) * per_replica,
        spare_cost=spare * per_replica,
        overflow_cost=charge,
        total=total,
        per_on_time_result=per(total, scale * statistics.fmean(run.on_time for run in runs)),
    )


def _survives(study: Study, scenario: Scenario) -> bool:
    left = scenario.replicas - 1
    return study.meets_targets(
        study.runs(scenario.but(replicas=left) if left else scenario.but(down=1))
    )


def _cheapest(deployments: list[Deployment]) -> str | None:
    """Of equals, the simplest."""
    priced = [each for each in deployments if each.total is not None]
    return min(priced, key=lambda each: each.total or 0.0).name if priced else None


def _notes(study: Study, prices: Prices, found: list[Deployment], on_all: bool) -> Iterator[str]:
    if energy := prices.energy:
        watts = prices.gpus * energy.gpu_watts + energy.other_watts
        yield f"Assumed: each replica draws {words.number(watts)} W all the time, spares too."
    if not any(each.name == "redundant_servers" for each in found):
        yield "No number of servers meets the targets, so no redundant ones are listed."
    hybrid = found[-1]
    if hybrid.overflowed_share:
        yield "Assumed: the overflow is as fast as an idle replica, and is always up."
    if price := _overflow_price(study.scenario.config):
        yield from date_notes("the overflow's price", price.as_of)
    if hybrid.total is None and not hybrid.overflowed_tokens:
        yield "The trace has no lengths to price the overflow by, so it is not ranked."
    elif hybrid.total is None and hybrid.overflowed_tokens:
        yield "The overflow has no price, so it is not ranked: set `overflow.price` in the config."
        rivals = [each.total for each in found if each.meets_targets and each.total is not None]
        saved = min(rivals, default=0.0) - hybrid.serving_cost
        if hybrid.meets_targets and saved > 0:
            even = money(saved / hybrid.overflowed_tokens * 1e6)
            yield f"It would be cheapest below {even} {prices.currency} for a million tokens."
    if not on_all:
        yield (
            "On-time shares and the overflow's use are those of the busiest stretch, applied to"
            " the whole demand, so they are likely to be worse than the truth."
        )
