"""Prices simulated runs, and compares ways to meet the same targets. This is `cost` in a plan."""

import bisect
import functools
import math
from collections.abc import Iterator
from datetime import date

import msgspec

from sidecar import words
from sidecar.config.schema import Price, Prices
from sidecar.planning.cost.prices import CostError, date_notes, money, per, price_notes
from sidecar.planning.plan.study import Study
from sidecar.planning.plan.totals import ESTIMATED, ScenarioCounts, ScenarioTotals, totals_of
from sidecar.planning.plan.what_ifs import Pricing
from sidecar.planning.simulate import Scenario
from sidecar.telemetry.prices import hourly


class Deployment(msgspec.Struct, kw_only=True):
    name: str
    # The spare ones are among the replicas: the targets are met without them.
    replicas: int
    spare_replicas: int
    meets_targets: bool
    meets_targets_with_one_down: bool
    # None also where an estimate would hide a backlog.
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


def pricing_of(study: Study) -> Pricing | None:
    """None without prices."""
    if (prices := study.scenario.config.prices) is None:
        return None

    def cost_of(hours: float, counts: ScenarioCounts | None) -> float | None:
        charge = _charge(study, counts) if counts else 0.0
        return None if charge is None else hours * hourly(prices).total + charge

    return cost_of


def _overflow_price(study: Study) -> Price | None:
    """An overflow that a what-if made up has no real currency, and is not free."""
    config = study.scenario.config
    price = config.overflow and config.overflow.price
    return price if price and config.prices and price.currency == config.prices.currency else None


def _charge(study: Study, counts: ScenarioCounts) -> float | None:
    """None of the input is taken to be cached there."""
    price = _overflow_price(study)
    if price is None or not study.demand.has_lengths:
        return None if counts.overflowed else 0.0
    read, written = counts.overflowed_input_tokens, counts.overflowed_output_tokens
    return (read * price.input_per_million + written * price.output_per_million) / 1e6


def compare_deployments(study: Study) -> Deployments:
    if (prices := study.scenario.config.prices) is None:
        raise CostError("there are no prices")
    tried = [(name, each, spare, _totals(study, each)) for name, each, spare in _candidates(study)]
    # All are paid for equally long, so that one cannot gain by ending a moment sooner.
    done = (t.duration_s or 0.0 for _, each, _, t in tried if study.meets_targets(study.runs(each)))
    period_s = max([study.demand.duration, *done])
    rate = hourly(prices).total
    found = [_deployment(study, *each, rate * period_s / 3600) for each in tried]
    return Deployments(
        currency=str(prices.currency),
        as_of=prices.as_of,
        replica_hour=rate,
        period_s=period_s,
        deployments=found,
        cheapest=_cheapest([d for d in found if d.meets_targets]),
        cheapest_with_one_down=_cheapest([d for d in found if d.meets_targets_with_one_down]),
        notes=[*price_notes(prices), *_notes(study, prices, found, [t for *_, t in tried])],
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
    pricing = pricing_of(study)
    if not (pricing and without and _overflow_price(study) and study.demand.has_lengths):
        return hybrid.but(replicas=least)

    @functools.cache
    def cost(replicas: int) -> float:
        scenario = hybrid.but(replicas=replicas)
        if not study.meets_targets(study.runs(scenario)):
            return math.inf
        totals = _totals(study, scenario)
        hours = replicas * (totals.duration_s or study.demand.duration) / 3600
        return pricing(hours, totals.counts) or 0.0

    # Each further replica saves less of the overflow's charge than the one before.
    counts = range(least, without - 1)
    return hybrid.but(
        replicas=least + bisect.bisect_left(counts, True, key=lambda n: cost(n) <= cost(n + 1))
    )


def _half_the_tightest_target(study: Study) -> float:
    targets = [study.scenario.config.classes[name].targets for name in study.demand.classes]
    times = [s for t in targets for s in (t.wait, t.first_token, t.completion) if s]
    return min(times, default=0) / 2


def _totals(study: Study, scenario: Scenario) -> ScenarioTotals:
    study.show(f"pricing {words.counted(scenario.replicas, 'replica')}")
    return totals_of(study, scenario)


def _deployment(
    study: Study,
    name: str,
    scenario: Scenario,
    spare: int,
    totals: ScenarioTotals,
    per_replica: float,
) -> Deployment:
    counts = totals.counts
    charge = _charge(study, counts)
    total = None if charge is None else scenario.replicas * per_replica + charge
    tokens = counts.overflowed_input_tokens + counts.overflowed_output_tokens
    on_time = None if totals.hides_backlog else counts.on_time
    # With no replica left, only an overflow could serve.
    may_survive = scenario.replicas > 1 or scenario.config.overflow is not None
    return Deployment(
        name=name,
        replicas=scenario.replicas,
        spare_replicas=spare,
        meets_targets=study.meets_targets(study.runs(scenario)),
        meets_targets_with_one_down=may_survive and _survives(study, scenario),
        on_time=per(on_time, counts.judged),
        overflowed_share=counts.overflowed / counts.calls,
        overflowed_tokens=tokens if study.demand.has_lengths else None,
        serving_cost=(scenario.replicas - spare) * per_replica,
        spare_cost=spare * per_replica,
        overflow_cost=charge,
        total=total,
        per_on_time_result=per(total, on_time or 0),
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


def _notes(
    study: Study, prices: Prices, found: list[Deployment], totals: list[ScenarioTotals]
) -> Iterator[str]:
    if energy := prices.energy:
        watts = prices.gpus * energy.gpu_watts + energy.other_watts
        yield f"Assumed: each replica draws {words.number(watts)} W all the time, spares too."
    if not any(each.name == "redundant_servers" for each in found):
        yield "No number of servers meets the targets, so no redundant ones are listed."
    hybrid = found[-1]
    if hybrid.overflowed_share:
        yield "Assumed: the overflow is as fast as an idle replica, and is always up."
    if price := _overflow_price(study):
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
    if any(each.duration_s is None for each in totals):
        yield f"On-time shares and the overflow's use are {ESTIMATED}."
    if any(each.hides_backlog for each in totals):
        yield "No on-time share is given where the backlog grows for longer than a stretch lasts."
