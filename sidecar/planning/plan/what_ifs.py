"""Tries changes to the scenario: the effect of each alone, and its cost as a remedy."""

import statistics
from collections.abc import Callable, Iterator
from typing import NamedTuple

import msgspec

from sidecar import words
from sidecar.planning.plan.study import MOST_REPLICAS, Study
from sidecar.planning.plan.totals import ScenarioCounts, totals_of
from sidecar.planning.plan.validation import Validation, Validator
from sidecar.planning.simulate import Scenario, SimulationRun
from sidecar.planning.simulate.run import finite

# Of these replica-hours, and of what overflowed, if anything could. None if prices do not cover it.
Pricing = Callable[[float, ScenarioCounts | None], float | None]
# A remedy that saves less than this is not worth preferring to a simpler one.
_SAME_COST = 0.02


class ScenarioChange(NamedTuple):
    name: str
    description: str
    scenario: Scenario


class WhatIf(msgspec.Struct, kw_only=True):
    name: str
    description: str
    meets_targets: bool
    on_time: float | None
    on_time_by_class: dict[str, float | None]
    first_token_p95: float | None
    completion_mean: float | None
    peak_backlog: int
    drain_seconds: float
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


def levers(study: Study) -> Iterator[ScenarioChange]:
    """What could help besides more replicas, from the least disruptive."""
    scenario, model, present = study.scenario, study.model, study.demand.classes
    config, admission = scenario.config, scenario.config.admission
    limit = admission.max_concurrency or model.slots
    policies = ["priority", "deadline"] if len(present) > 1 else [admission.policy]
    if study.demand.calls["deadline_s"].is_not_null().any():
        policies.append("deadline")
    for policy in dict.fromkeys(policies):
        if (policy, limit) != (admission.policy, admission.max_concurrency):
            changed = scenario.with_admission(policy=policy, max_concurrency=limit)
            order = f"policy {policy}" if len(policies) > 1 else "one queue in the sidecar"
            yield ScenarioChange(f"policy_{policy}", f"{order}, limit {limit}", changed)
    if admission.max_concurrency not in (None, "auto", model.slots):
        changed = scenario.with_admission(max_concurrency=model.slots)
        yield ScenarioChange("limit", f"limit {model.slots}, the engine's slots", changed)
    if "batch" in present and len(present) > 1 and "batch" not in scenario.off_peak:
        changed = scenario.but(off_peak=(*scenario.off_peak, "batch"))
        yield ScenarioChange("batch_off_peak", "batch moved off the peak", changed)
    if model.service_s is None:
        changed = scenario.but(input_scale=scenario.input_scale / 2)
        yield ScenarioChange("shorter_inputs", "inputs half as long", changed)
    if config.overflow is None:
        targets = [config.classes[name].targets for name in present]
        times = [s for t in targets for s in (t.wait, t.first_token, t.completion) if s]
        after_s = min(times, default=0) / 2
        changed = scenario.with_overflow(after_s, model.slots)
        yield ScenarioChange(
            "overflow", f"overflow after {words.duration(after_s)} of waiting", changed
        )


def what_ifs(study: Study, validator: Validator) -> list[WhatIf]:
    scenario = study.scenario
    changes = [
        ScenarioChange("unchanged", "no change", scenario),
        ScenarioChange(
            "demand_doubled", "twice the demand", scenario.but(demand=scenario.demand * 2)
        ),
    ]
    if scenario.replicas < MOST_REPLICAS:
        more = scenario.but(replicas=scenario.replicas + 1)
        changes.append(ScenarioChange("one_more_replica", "one more replica", more))
    if scenario.replicas > 1 and not scenario.down:
        changes.append(ScenarioChange("one_replica_down", "one replica down", scenario.but(down=1)))
    return [_tried(study, change, validator) for change in (*changes, *levers(study))]


def remedies(
    study: Study, fewest: int | None, pricing: Pricing | None, validator: Validator
) -> list[Remedy]:
    """Cheapest first: by cost where there are prices, and else by replica-hours."""
    found: list[Remedy] = []
    for change in (
        ScenarioChange("more_replicas", "more replicas", study.scenario),
        *levers(study),
    ):
        study.show(f"pricing: {change.description}")
        scenario = change.scenario
        if change.name == "more_replicas" or not study.meets_targets(study.runs(scenario)):
            needed = study.fewest_replicas(scenario, near=fewest)
            if needed is None:
                continue
            scenario = scenario.but(replicas=max(needed, scenario.replicas + 1))
        # One that needs as many replicas as no change does is no remedy.
        if not found or found[0].name != "more_replicas" or scenario.replicas < found[0].replicas:
            found.append(_priced(study, change._replace(scenario=scenario), pricing, validator))
    priced = [remedy for remedy in found if remedy.cost is not None]
    unpriced = [remedy for remedy in found if remedy.cost is None]
    # An overflow with no price is not free, so it cannot be called the cheapest.
    unknown = [remedy for remedy in unpriced if remedy.name == "overflow"]
    by_hours = _ranked([r for r in unpriced if r not in unknown], lambda r: r.replica_hours)
    return [*_ranked(priced, lambda r: r.cost or 0), *by_hours, *unknown]


def _ranked(left: list[Remedy], cost: Callable[[Remedy], float]) -> Iterator[Remedy]:
    while left:
        least = min(map(cost, left))
        left.remove(best := next(r for r in left if cost(r) <= least * (1 + _SAME_COST)))
        yield best


def _tried(study: Study, change: ScenarioChange, validator: Validator) -> WhatIf:
    study.show(f"trying: {change.description}")
    runs = study.runs(change.scenario)

    def mean(measure: Callable[[SimulationRun], float | None]) -> float | None:
        values = [value for value in map(measure, runs) if value is not None]
        return finite(statistics.fmean(values)) if values else None

    def share(name: str) -> float | None:
        return mean(lambda run: run.classes[name].share if name in run.classes else None)

    return WhatIf(
        name=change.name,
        description=change.description,
        meets_targets=study.meets_targets(runs),
        on_time=mean(lambda run: run.on_time_share),
        on_time_by_class={name: share(name) for name in study.demand.classes},
        first_token_p95=mean(lambda run: run.percentile("first_token", 0.95)),
        completion_mean=mean(lambda run: run.mean("completion")),
        peak_backlog=round(statistics.fmean(run.peak_backlog for run in runs)),
        drain_seconds=statistics.fmean(run.drain_seconds for run in runs),
        validation=validator.of(change.scenario),
    )


def _priced(
    study: Study, change: ScenarioChange, pricing: Pricing | None, validator: Validator
) -> Remedy:
    scenario = change.scenario
    whole, period_s = study.sample_for(scenario).whole, study.demand.duration
    hours = statistics.fmean(
        run.replica_hours * (1.0 if whole else max(1.0, period_s / (run.duration_s or 1)))
        for run in study.runs(scenario)
    )
    counts = totals_of(study, scenario).counts if scenario.config.overflow else None
    return Remedy(
        name=change.name,
        description=change.description,
        replicas=scenario.replicas,
        replica_hours=hours,
        overflowed_share=counts.overflowed / counts.calls if counts else 0.0,
        cost=pricing(hours, counts) if pricing else None,
        validation=validator.of(scenario),
    )
