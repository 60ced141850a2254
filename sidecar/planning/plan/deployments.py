"""Prices ways to meet the same targets with the same engine. This is `cost` in a plan."""

import bisect
import functools
import math
from collections.abc import Iterator
from datetime import date

import msgspec

from sidecar import words
from sidecar.config.schema import Prices
from sidecar.planning.cost.prices import date_notes, money, per, price_notes
from sidecar.planning.plan import sizing
from sidecar.planning.plan.study import Study
from sidecar.planning.plan.totals import overflow_price, totals_of
from sidecar.planning.plan.what_ifs import period_of, with_overflow
from sidecar.planning.simulate import Scenario
from sidecar.telemetry.prices import hourly


class Deployment(msgspec.Struct, kw_only=True):
    name: str
    # The spare ones are among the replicas: the targets are met without them.
    replicas: int
    spare_replicas: int
    meets_targets: bool | None
    meets_targets_with_one_down: bool | None
    # None where an estimate would hide a backlog.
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
    # The shares and the overflow's use come from typical parts of the demand.
    estimated: bool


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


def compare_deployments(study: Study, prices: Prices) -> Deployments:
    asked, rate = study.scenario.but(replicas=study.scenario.working, down=0), hourly(prices).total
    local, hybrid = asked.without_overflow(), with_overflow(study, asked).scenario
    fewest = sizing.fewest_replicas(study, local)
    # With no replica left, an overflow may still serve.
    least = sizing.fewest_on_stretch(study, hybrid, fewest, least=0)
    # Each with the replicas that it needs at work.
    tried = {"one_server": (local.but(replicas=1), fewest)}
    if fewest and fewest > 1:
        tried["fewest_servers"] = local.but(replicas=fewest), fewest
    if fewest:
        tried["redundant_servers"] = local.but(replicas=fewest + 1), fewest
        least = fewest if least is None else min(least, fewest)
    tried["hybrid_overflow"] = _cheapest_hybrid(study, hybrid, rate, least or 1, fewest), least
    # All are paid for equally long, so that one cannot gain by ending a moment sooner.
    served = (
        each for each, needs in tried.values() if needs is not None and each.replicas >= needs
    )
    period_s = max([study.demand.duration, *(period_of(study, each) for each in served)])
    found = [_priced(study, name, *each, rate * period_s / 3600) for name, each in tried.items()]

    def cheapest(verdict: str) -> str | None:
        """Of equals, the simplest."""
        able = [d for d in found if d.total is not None and getattr(d, verdict) is not False]
        return min(able, key=lambda d: d.total or 0.0).name if able and study.can_size else None

    return Deployments(
        currency=str(prices.currency),
        as_of=prices.as_of,
        replica_hour=rate,
        period_s=period_s,
        deployments=found,
        cheapest=cheapest("meets_targets"),
        cheapest_with_one_down=cheapest("meets_targets_with_one_down"),
        notes=[*price_notes(prices), *_notes(study, prices, found)],
    )


def _cheapest_hybrid(
    study: Study, hybrid: Scenario, rate: float, least: int, without: int | None
) -> Scenario:
    """The fewest replicas can be the dearest, since the overflow takes whatever they cannot."""

    @functools.cache
    def cost(replicas: int) -> float:
        charge = totals_of(study, hybrid.but(replicas=replicas)).charge(study)
        return replicas * rate * study.demand.duration / 3600 + (charge or 0.0)

    is_priced = overflow_price(hybrid.config) and study.demand.has_lengths
    # Each further replica saves less of the overflow's charge than the one before.
    counts = range(least, without - 1 if without and is_priced else 0)
    more = bisect.bisect_left(counts, True, key=lambda n: cost(n) <= cost(n + 1))
    return hybrid.but(replicas=least + more)


def _priced(
    study: Study, name: str, scenario: Scenario, needs: int | None, per_replica: float
) -> Deployment:
    totals, replicas = totals_of(study, scenario), scenario.replicas
    charge, spare = totals.charge(study), int(name == "redundant_servers")
    total = None if charge is None else replicas * per_replica + charge
    on_time = None if totals.hides_backlog else totals.on_time
    to_spare = replicas - (math.inf if needs is None else needs)
    tokens = totals.input_tokens + totals.output_tokens
    return Deployment(
        name=name,
        replicas=replicas,
        spare_replicas=spare,
        meets_targets=study.verdict(to_spare >= 0),
        meets_targets_with_one_down=study.verdict(to_spare >= 1),
        on_time=per(on_time, totals.calls),
        overflowed_share=totals.overflowed / totals.calls,
        overflowed_tokens=tokens if study.demand.has_lengths else None,
        serving_cost=(replicas - spare) * per_replica,
        spare_cost=spare * per_replica,
        overflow_cost=charge,
        total=total,
        per_on_time_result=per(total, on_time or 0),
        estimated=totals.estimated,
    )


def _notes(study: Study, prices: Prices, found: list[Deployment]) -> Iterator[str]:
    if energy := prices.energy:
        watts = prices.gpus * energy.gpu_watts + energy.other_watts
        yield f"Assumed: each replica draws {words.number(watts)} W all the time, spares too."
    hybrid = found[-1]
    if hybrid.overflowed_share:
        yield "Assumed: the overflow is as fast as an idle replica, and is always up."
    if price := overflow_price(study.scenario.config):
        yield from date_notes("the overflow's price", price.as_of)
    if hybrid.total is None and not hybrid.overflowed_tokens:
        yield "The trace has no lengths to price the overflow by, so it is not ranked."
    elif hybrid.total is None and hybrid.overflowed_tokens:
        yield "The overflow has no price, so it is not ranked: set `overflow.price` in the config."
        rivals = [d.total for d in found if d.meets_targets is not False and d.total is not None]
        saved = min(rivals, default=0.0) - hybrid.serving_cost
        if hybrid.meets_targets is not False and saved > 0:
            even = money(saved / hybrid.overflowed_tokens * 1e6)
            yield f"It would be cheapest below {even} {prices.currency} for a million tokens."
    if any(each.estimated for each in found):
        yield (
            "Shares and the overflow's use are estimated from typical parts of the demand."
            " No share is given where the backlog grows for longer than a part lasts."
        )
