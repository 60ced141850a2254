"""The section of a plan that compares deployments."""

from collections.abc import Callable

from sidecar import words
from sidecar.planning.cost.prices import money
from sidecar.planning.pages import Cell, Note, Section, TableBlock
from sidecar.planning.plan.deployments import Deployment, Deployments

_TITLES = {
    "one_server": "one server",
    "fewest_servers": "fewest servers",
    "redundant_servers": "redundant servers",
    "hybrid_overflow": "hybrid overflow",
}


def deployments_section(compared: Deployments) -> Section:
    def met(meets: bool) -> Cell:
        return Cell("met", "good") if meets else Cell("missed", "bad")

    found = compared.deployments
    lines: dict[str, Callable[[Deployment], str | Cell]] = {
        "Replicas": lambda d: f"{d.replicas:,}",
        "Of them spare": lambda d: f"{d.spare_replicas:,}",
        "Targets": lambda d: met(d.meets_targets),
        "With one down": lambda d: met(d.meets_targets_with_one_down),
        "On time": lambda d: words.percent(d.on_time),
        "Sent to the overflow": lambda d: words.percent(d.overflowed_share),
        "Cost of serving": lambda d: money(d.serving_cost),
        "Cost of spare capacity": lambda d: money(d.spare_cost),
        "Cost of the overflow": lambda d: money(d.overflow_cost),
        "Total": lambda d: money(d.total),
        "Per on-time result": lambda d: money(d.per_on_time_result),
    }
    table = TableBlock(
        ["", *(_TITLES[each.name].capitalize() for each in found)],
        [[label, *map(cell, found)] for label, cell in lines.items()],
        f"In {compared.currency} over {words.duration(compared.period_s)}, at"
        f" {money(compared.replica_hour)} a replica-hour as of {compared.as_of}",
    )
    best, safest = (
        _TITLES.get(name or "", "none")
        for name in (compared.cheapest, compared.cheapest_with_one_down)
    )
    which = "Cheapest" if all(each.total is not None for each in found) else "Cheapest with a price"
    answer = f"{which} that meets the targets: {best}. With one replica down too: {safest}."
    return Section("Cost", [Note(answer), table, *map(Note, compared.notes)])
