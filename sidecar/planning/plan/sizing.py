"""How many replicas the targets need, how much demand they can take, and what they cost.

To ask about another demand or number of replicas, pass `study.scenario.but(demand=2, replicas=4)`.
The answers cover the targets that can be judged. `study.unjudged` lists the others.

Each search runs on the busiest stretch first, and goes on from that answer on the whole demand.
"""

import math
from collections.abc import Callable
from typing import NamedTuple

from sidecar.config.schema import Prices
from sidecar.planning.plan.study import Runs, Study
from sidecar.planning.simulate import Scenario
from sidecar.telemetry.prices import HOURS_A_MONTH, hourly

MOST_REPLICAS = 1024
LEAST_FACTOR, MOST_FACTOR = 1 / 16, 32.0
# Factors are tried in steps of about 4%: this many to a doubling.
_STEPS = 16
# Calls that a search may simulate on the whole demand to improve on an answer that passed there.
_CALLS_FOR_REPLICAS, _CALLS_FOR_GROWTH = 150_000, 45_000
# How busy a replica can usually be kept. It is only where a search starts.
_USUAL_LOAD = 0.8


class _Found(NamedTuple):
    # The least number that passed, or else the last that was tried.
    number: int
    passed: bool


def fewest_replicas(study: Study, scenario: Scenario, most: int = MOST_REPLICAS) -> int | None:
    """That meet the targets, counting those that are down. None if `most` at work would not."""
    working, passed = _working_on_whole(study, scenario, most)
    return working + scenario.down if passed else None


def fewest_on_stretch(
    study: Study,
    scenario: Scenario,
    near: int | None,
    slowdown: float = 1.0,
    least: int = 1,
    most: int = MOST_REPLICAS,
) -> int | None:
    """As `fewest_replicas`, but quick, and usually on the safe side."""
    working, passed = _working_on_stretch(study, scenario, near, slowdown, least, most)
    return working + scenario.down if passed else None


def missed_even_alone(study: Study, scenario: Scenario) -> dict[str, float]:
    """Why no number of replicas would do: the share that miss each target with a replica each."""
    working = _working_on_whole(study, scenario, MOST_REPLICAS).number
    runs = study.on_whole(scenario.but(replicas=working, down=0))
    return {
        objective: count / (found.met + found.missed)
        for found in runs.classes.values()
        for objective, count in found.missed_by_objective.items()
        if not found.meets_goal and _has_one_each(runs, working)
    }


def largest_factor(study: Study, scenario: Scenario, near: float | None = None) -> float | None:
    """The most that the scenario's demand can be multiplied by: from 1/16 to 32, or else None."""
    factor, least, most = factor_on_stretch(study, scenario, near), LEAST_FACTOR, MOST_FACTOR
    if known := study.known(scenario):
        least, most = (1.0, most) if known.passes else (least, 2 ** (-1 / _STEPS))
    guess = min(max(factor or least, near or least, least), most)
    if (tries := _CALLS_FOR_GROWTH / (len(study.demand) * scenario.demand * guess)) >= 1:
        # A scenario that fails has its remedies to search too.
        tries /= 2 if most < 1 else 1
        return _largest(study.deciding, scenario, guess, least, most, tries)
    # One run of the whole demand would take too long.
    return 1.0 if least == 1 and (factor or 0) < 1 else factor and min(factor, most)


def factor_on_stretch(
    study: Study, scenario: Scenario, near: float | None, slowdown: float = 1.0
) -> float | None:
    near = near or scenario.working * _USUAL_LOAD / _busy(study, scenario)
    return _largest(lambda tried: study.on_stretch(tried, slowdown), scenario, near)


def monthly_cost(prices: Prices, replicas: float) -> float:
    """Of replicas that are paid for all month."""
    return replicas * hourly(prices).total * HOURS_A_MONTH


def _busy(study: Study, scenario: Scenario) -> float:
    return max(study.stretch(scenario).replicas_of_work * scenario.demand, 1e-9)


def _working_on_stretch(
    study: Study, scenario: Scenario, near: int | None, slowdown: float, least: int, most: int
) -> _Found:
    guess = near or math.ceil(_busy(study, scenario) / _USUAL_LOAD)
    step = math.ceil(guess / (20 if near else 5))
    test = _replica_test(lambda tried: study.on_stretch(tried, slowdown), scenario)
    return _least(test, guess, step, least, most)


def _working_on_whole(study: Study, scenario: Scenario, most: int) -> _Found:
    guess, passed = _working_on_stretch(study, scenario, None, 1.0, 1, most)
    least, working = 1, scenario.working
    if known := study.known(scenario):
        least, most = (1, min(working, most)) if known.passes else (min(working + 1, most), most)
    # A stretch says less of a demand that comes in bursts.
    step = math.ceil(guess / (20 if study.is_sustained(scenario) else 4))
    if not passed:
        # The whole demand may have more calls at once than the stretch that gave up.
        guess, step = guess + guess // 2, math.ceil(guess / 2)
    tries = _CALLS_FOR_REPLICAS / (len(study.demand) * scenario.demand)
    return _least(_replica_test(study.deciding, scenario), guess, step, least, most, tries)


def _replica_test(run: Callable[[Scenario], Runs], asked: Scenario) -> Callable[[int], bool | None]:
    def test(working: int) -> bool | None:
        runs = run(asked.but(replicas=working, down=0))
        return runs.passes or (None if _has_one_each(runs, working) else False)

    return test


def _has_one_each(runs: Runs, working: int) -> bool:
    return all(run.peak_backlog < working for run in runs.each)


def _largest(
    run: Callable[[Scenario], Runs],
    asked: Scenario,
    near: float,
    least: float = LEAST_FACTOR,
    most: float = MOST_FACTOR,
    tries: float = math.inf,
) -> float | None:
    def test(steps_down: int) -> bool:
        return run(asked.but(demand=asked.demand * 2 ** (-steps_down / _STEPS))).passes

    guess, lowest, highest = (round(-math.log2(each) * _STEPS) for each in (near, most, least))
    steps_down, passed = _least(test, guess, 2, lowest, highest, tries)
    return 2 ** (-steps_down / _STEPS) if passed else None


def _least(
    test: Callable[[int], bool | None],
    guess: int,
    step: int,
    least: int,
    most: int,
    tries: float = math.inf,
) -> _Found:
    """Strides out from the guess, and then halves. A test of None says that no more would pass.

    After `tries` tests it settles for a number that passed.
    """
    failed, passed, number = least - 1, most + 1, guess
    while passed - failed > 1 and (tries >= 1 or passed > most):
        number = min(max(number, failed + 1), passed - 1)
        if (result := test(number)) is None and passed > most:
            return _Found(number, False)
        failed, passed = (failed, number) if result else (number, passed)
        is_between = failed >= least and passed <= most
        number = (failed + passed) // 2 if is_between else number + (-step if result else step)
        step, tries = step * 2, tries - 1
    return _Found(min(passed, most), passed <= most)
