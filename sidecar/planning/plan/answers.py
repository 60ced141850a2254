"""How many replicas the targets need, and how much more demand these ones could take."""

import functools
import math

import msgspec

from sidecar.planning.plan.study import Study

LEAST_FACTOR, MOST_FACTOR = 1 / 16, 32.0
# Factors are tried on a ladder with this many rungs to a doubling, so about 4% apart.
_RUNGS = 16


class Replicas(msgspec.Struct, kw_only=True):
    # None if no number would do. The other two are for a faster and a slower engine.
    value: int | None
    low: int | None
    high: int | None

    def above(self, too_few: int) -> "Replicas":
        if self.value is None or self.value > too_few:
            return self
        return Replicas(value=too_few + 1, low=self.low, high=None)

    def with_one_more(self) -> "Replicas":
        value, low, high = (n and n + 1 for n in (self.value, self.low, self.high))
        return Replicas(value=value, low=low, high=high)


class Growth(msgspec.Struct, kw_only=True):
    # The most that the scenario's demand can be multiplied by. None if no factor was found to do.
    factor: float | None
    low: float | None
    high: float | None
    # The search ended with the targets still met.
    at_least: bool = False
    on_whole_demand: bool


def fewest_replicas(study: Study) -> Replicas:
    scenario, error = study.scenario.but(down=0), study.model.speed_error
    value = study.fewest_replicas(scenario)
    low, high = (study.fewest_replicas(scenario, 1 + e, near=value) for e in (-error, error))
    if value is None or not error:
        return Replicas(value=value, low=low if error else value, high=value)
    return Replicas(value=value, low=min(low or value, value), high=high and max(high, value))


def growth_left(study: Study) -> Growth:
    error = study.model.speed_error
    factor = low = high = _largest_factor(study, 1.0, 1.0, _RUNGS)
    if error:
        near = factor or LEAST_FACTOR
        low, high = (_largest_factor(study, 1 + e, near / (1 + e), 2) for e in (error, -error))
    if factor is not None:
        low, high = low and min(low, factor), max(high or factor, factor)
    tried = study.scenario.but(demand=study.scenario.demand * (factor or 1))
    return Growth(
        factor=factor,
        low=low,
        high=high,
        at_least=factor == MOST_FACTOR,
        on_whole_demand=study.sample_for(tried).whole,
    )


def _largest_factor(study: Study, slowdown: float, near: float, step: int) -> float | None:
    @functools.cache
    def meets(rung: int) -> bool:
        demand = study.scenario.demand * 2 ** (rung / _RUNGS)
        study.show(f"trying {demand:.3g} times the demand")
        return study.meets_targets(study.runs(study.scenario.but(demand=demand), slowdown))

    lowest, highest, start = (
        round(math.log2(factor) * _RUNGS) for factor in (LEAST_FACTOR, MOST_FACTOR, near)
    )
    good = bad = min(max(start, lowest), highest)
    while meets(bad):
        if bad == highest:
            return MOST_FACTOR
        good, bad, step = bad, min(highest, bad + step), min(step * 2, _RUNGS)
    while not meets(good):
        if good == lowest:
            return None
        good, bad, step = max(lowest, good - step), good, step * 2
    while bad - good > 1:
        middle = (good + bad) // 2
        good, bad = (middle, bad) if meets(middle) else (good, middle)
    return float(2 ** (good / _RUNGS))
