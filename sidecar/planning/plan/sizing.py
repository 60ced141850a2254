"""How many replicas the targets need, how much demand they can take, and what they cost.

To ask about another demand or number of replicas, pass `study.scenario.but(demand=2, replicas=4)`.
The answers cover the targets that can be judged. `study.unjudged` lists the others.
"""

from sidecar.config.schema import Prices
from sidecar.planning.plan import answers
from sidecar.planning.plan.study import Study
from sidecar.planning.simulate import Scenario
from sidecar.telemetry.prices import HOURS_A_MONTH, hourly


def fewest_replicas(study: Study, scenario: Scenario) -> int | None:
    """That meet the targets, counting those that are down. None if no number would."""
    return study.fewest_replicas(scenario)


def largest_factor(study: Study, scenario: Scenario) -> float | None:
    """The most that the scenario's demand can be multiplied by: from 1/16 to 32, or else None."""
    asked = Study(
        trace=study.trace,
        demand=study.demand,
        model=study.model,
        scenario=scenario,
        show=study.show,
    )
    return answers._largest_factor(asked, 1.0, 1.0, 16)


def monthly_cost(prices: Prices, replicas: float) -> float:
    """Of replicas that are paid for all month."""
    return replicas * hourly(prices).total * HOURS_A_MONTH
