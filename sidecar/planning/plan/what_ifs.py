"""Tries changes to the scenario: the effect of each alone, and its cost as a remedy."""

from collections.abc import Iterator
from typing import NamedTuple

import msgspec

from sidecar import words
from sidecar.planning.plan import sizing
from sidecar.planning.plan.prediction import timings_of
from sidecar.planning.plan.study import Study
from sidecar.planning.plan.totals import is_large, totals_of
from sidecar.planning.plan.validation import Validation, validation_of
from sidecar.planning.simulate import Scenario
from sidecar.planning.simulate.run import finite
from sidecar.telemetry.prices import hourly

# A remedy that saves less than this is not worth preferring to a simpler one.
_SAME_COST = 0.02


class Change(NamedTuple):
    name: str
    description: str
    scenario: Scenario


class WhatIf(msgspec.Struct, kw_only=True):
    name: str
    description: str
    meets_targets: bool | None
    on_time: float | None
    on_time_by_class: dict[str, float | None]
    first_token_p95: float | None
    completion_mean: float | None
    peak_backlog: int
    drain_seconds: float | None
    validation: Validation


class Remedy(msgspec.Struct, kw_only=True):
    name: str
    description: str
    # The fewest that meet the targets with it, and never fewer than the scenario has.
    replicas: int
    # These three are over the whole demand. The hours leave out the overflow.
    replica_hours: float
    overflowed_share: float
    cost: float | None
    validation: Validation


def with_overflow(study: Study, scenario: Scenario) -> Change:
    """The config's, or else one that takes any call after half the tightest target."""
    times = (t.seconds for t in study.targets if t.name in ("wait", "first_token", "completion"))
    overflow = scenario.config.overflow
    after_s = overflow.when_wait_exceeds if overflow else min(times, default=0) / 2
    description = f"overflow after {words.duration(after_s)} of waiting"
    return Change("overflow", description, scenario.with_overflow(after_s, study.model.slots))


def _levers(study: Study) -> Iterator[Change]:
    """What could help besides more replicas, from the least disruptive."""
    scenario, slots, present = study.scenario, study.model.slots, study.demand.classes
    admission = scenario.config.admission
    limit = admission.max_concurrency or slots
    policies = ["priority", "deadline"] if len(present) > 1 else [admission.policy]
    if study.demand.calls["deadline_s"].is_not_null().any():
        policies.append("deadline")
    for policy in dict.fromkeys(policies):
        if (policy, limit) != (admission.policy, admission.max_concurrency):
            changed = scenario.with_admission(policy=policy, max_concurrency=limit)
            order = f"policy {policy}" if len(policies) > 1 else "one queue in the sidecar"
            yield Change(f"policy_{policy}", f"{order}, limit {limit}", changed)
    if admission.max_concurrency not in (None, "auto", slots):
        changed = scenario.with_admission(max_concurrency=slots)
        yield Change("limit", f"limit {slots}, the engine's slots", changed)
    if "batch" in present and len(present) > 1 and "batch" not in scenario.off_peak:
        changed = scenario.but(off_peak=(*scenario.off_peak, "batch"))
        yield Change("batch_off_peak", "batch moved off the peak", changed)
    if study.model.service_s is None:
        changed = scenario.but(input_scale=scenario.input_scale / 2)
        yield Change("shorter_inputs", "inputs half as long", changed)
    if scenario.config.overflow is None:
        yield with_overflow(study, scenario)


def what_ifs(study: Study) -> Iterator[WhatIf]:
    asked, timings = study.scenario, timings_of(study)
    changes = [
        Change("unchanged", "no change", asked),
        Change("demand_doubled", "twice the demand", asked.but(demand=asked.demand * 2)),
        Change("one_more_replica", "one more replica", asked.but(replicas=asked.replicas + 1)),
    ]
    if asked.replicas > 1 and not asked.down:
        changes.append(Change("one_replica_down", "one replica down", asked.but(down=1)))
    for name, description, scenario in (*changes, *_levers(study)):
        # On one stretch whatever the demand, so that the rows can be compared.
        runs = study.run(scenario, study.stretch(scenario.but(demand=asked.demand)))
        shares = {each: found.share for each, found in runs.classes.items()}
        yield WhatIf(
            name=name,
            description=description,
            meets_targets=study.verdict(runs.passes),
            on_time=runs.mean(lambda run: run.on_time_share),
            on_time_by_class={each: shares.get(each) for each in study.demand.classes},
            first_token_p95=finite(runs.mean(timings["first_token_p95"])),
            completion_mean=runs.mean(timings["completion_mean"]),
            peak_backlog=runs.count(lambda run: run.peak_backlog),
            drain_seconds=runs.mean(lambda run: run.drain_seconds),
            validation=validation_of(study, scenario),
        )


def remedies(study: Study, fewest: int | None) -> list[Remedy]:
    """Cheapest first. `fewest` replicas would do with no other change."""
    asked, levers = study.scenario, {change.name: change for change in _levers(study)}
    more = Change("more_replicas", "more replicas", asked)
    found = [_priced(study, more, fewest)] if fewest else []
    # A change that needs as many replicas as no change does is no remedy.
    most = fewest - asked.down - 1 if fewest else sizing.MOST_REPLICAS
    for lever in levers.values():
        count = sizing.fewest_on_stretch(study, lever.scenario, fewest, 1.0, asked.working, most)
        if count:
            found.append(_priced(study, lever, count))
    # The cheapest is the one that people act on, so it is sized on the whole demand.
    while (found := _ranked(found)) and (change := levers.pop(found[0].name, None)):
        count = sizing.fewest_replicas(study, change.scenario, most)
        found[:1] = [_priced(study, change, max(count, asked.replicas))] if count else []
    return found


def _priced(study: Study, change: Change, replicas: int) -> Remedy:
    scenario, prices = change.scenario.but(replicas=replicas), change.scenario.config.prices
    hours = replicas * period_of(study, scenario) / 3600
    totals = totals_of(study, scenario) if scenario.config.overflow else None
    charge = totals.charge(study) if totals else 0.0
    return Remedy(
        name=change.name,
        description=change.description,
        replicas=replicas,
        replica_hours=hours,
        overflowed_share=totals.overflowed / totals.calls if totals else 0.0,
        cost=hours * hourly(prices).total + charge if prices and charge is not None else None,
        validation=validation_of(study, scenario),
    )


def period_of(study: Study, scenario: Scenario) -> float:
    """Until its last call ends, or for a large demand until its last arrival."""
    if is_large(study, scenario):
        return study.demand.duration
    return study.on_whole(scenario).mean(lambda run: run.duration_s) or 0.0


def _ranked(remedies: list[Remedy]) -> list[Remedy]:
    """By cost, and then those with none by replica-hours."""

    def cost(remedy: Remedy) -> tuple[bool, bool, float]:
        if remedy.cost is not None:
            return False, False, remedy.cost
        # An overflow with no price is not free, so it cannot be called the cheapest.
        return True, remedy.name == "overflow", remedy.replica_hours

    left, ranked = remedies.copy(), []
    while left:
        *kind, least = min(map(cost, left))
        ranked.append(next(r for r in left if cost(r) <= (*kind, least * (1 + _SAME_COST))))
        left.remove(ranked[-1])
    return ranked
