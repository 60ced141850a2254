"""What more than one dashboard shows."""

from dashboards.source.panels import COUNT, Chart, Figure, Query, warning
from dashboards.source.promql import highest, series, total
from sidecar.record import Outcome

UPSTREAM = "{{instance}} to {{upstream}}"
NOT_SCRAPED = "No sidecar"
NOT_REPORTED = "Not reported"
NO_PRICES = "No prices set"
MONEY, AN_HOUR = "none", "suffix:/h"
OUTCOME_COLORS: dict[str, str] = {
    Outcome.COMPLETED: "green",
    Outcome.UNUSABLE: "yellow",
    Outcome.CLIENT_ERROR: "blue",
    Outcome.REJECTED: "purple",
    Outcome.UPSTREAM_ERROR: "red",
    Outcome.TIMEOUT: "dark-red",
    Outcome.ABANDONED: "orange",
    Outcome.CANCELLED: "super-light-blue",
    Outcome.OPERATOR_CANCELLED: "super-light-purple",
    Outcome.INTERRUPTED: "gray",
}

OVERDUE_NOW = Figure(
    title="Overdue now",
    about="Requests in flight that are past a target. One request can be past several, so each "
    "class counts the objective that has the most.",
    unit=COUNT,
    queries=[Query(total(highest(series("overdue_requests"), "job, instance, class")), "overdue")],
    steps=warning(1, "red"),
    empty=NOT_SCRAPED,
)

IN_FLIGHT = Chart(
    title="Requests in flight",
    about="Unfinished work, by where it is. A request that is not streamed is awaiting output "
    "until it ends.",
    unit=COUNT,
    queries=[
        Query(total(series("in_flight_requests", phase=phase)), legend, color)
        for phase, legend, color in (
            ("streaming", "streaming", "green"),
            ("awaiting_output", "awaiting output", "orange"),
            ("queued", "queued in the sidecar", "red"),
        )
    ],
    stacked=True,
    empty=NOT_SCRAPED,
)
