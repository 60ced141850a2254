"""The cost and resource sections of a report."""

from collections.abc import Iterator

import msgspec

from sidecar import words
from sidecar.planning.cost.observed import Cost
from sidecar.planning.cost.prices import NO_PRICES, money, per
from sidecar.planning.cost.resources import DAY_S, Resources
from sidecar.planning.pages import Block, Figure, Figures, Note, TableBlock

_NAMES = {
    "on_time": "On-time results",
    "other_results": "Late, unmeasured, unusable or cancelled",
    "wasted": "Wasted: nobody received it",
    "idle": "Idle",
    "hardware": "Hardware",
    "upkeep": "Upkeep",
    "energy_measured": "Energy, measured",
    "energy_assumed": "Energy, assumed",
    "overflow": "Overflow, as charged",
}


def cost_blocks(cost: Cost | None) -> Iterator[Block]:
    if cost is None:
        yield Note(NO_PRICES)
        return

    def figure(label: str, amount: float | None, detail: str, lacking: str = "") -> Figure:
        shown = lacking if amount is None else detail
        return Figure(f"{label}, {cost.currency}", money(amount), shown)

    hours = f"{words.number(cost.replica_hours)} replica-hours at prices of {cost.as_of}"
    output = f"in and out; {money(cost.per_million_output_tokens)} for output alone"
    yield Figures(
        [
            figure("In all", cost.total, hours),
            figure("Per request", cost.per_request, "retries and failures count"),
            figure(
                "Per on-time result", cost.per_on_time_result, "the whole cost", "none seen on time"
            ),
            figure("Per task", cost.per_task, "with its share of idle time", "no tasks"),
            figure("Per million tokens", cost.per_million_tokens, output, "no tokens"),
        ]
    )
    for title, parts in (("What it went on", cost.by_use), ("What was paid for", cost.by_price)):
        rows = [
            [_NAMES[name], money(amount), words.percent(per(amount, cost.total))]
            for name, amount in msgspec.structs.asdict(parts).items()
            if amount is not None
        ]
        yield TableBlock(["Part", cost.currency, "Share"], rows, title)
    yield from map(Note, cost.notes)


def resource_blocks(resources: Resources) -> Iterator[Block]:
    network, figures = resources.network, [Figure("Journal a day", words.UNKNOWN, "no journal")]
    if journal := resources.journal:
        readings = journal.readings_bytes_per_day
        measured = f"measured: {words.size(journal.bytes_per_request)} a request" + (
            "" if readings is None else f"; {words.size(readings)} of it comes whatever the traffic"
        )
        days = journal.days_kept
        kept = "`retention` sets no limit" if days is None else "requests of the last "
        figures = [
            Figure("Journal a day", words.size(journal.bytes_per_day), measured),
            Figure(
                "Journal levels off at",
                words.size(journal.bytes_kept),
                kept + ("" if days is None else words.duration(days * DAY_S)),
            ),
        ]
    for label, per_day in (
        ("Network in, a day", network.request_bytes_per_day),
        ("Network out, a day", network.response_bytes_per_day),
    ):
        mean = "" if per_day is None else f"; {words.size(per_day / DAY_S)}/s"
        figures.append(Figure(label, words.size(per_day), f"estimated from tokens{mean}"))
    yield Figures(figures)
    short = " That is under a day, so take it as a rough guide." * (resources.observed_s < DAY_S)
    yield Note(
        f"Projected from {words.duration(resources.observed_s)} of traffic, at"
        f" {words.number(resources.requests_per_day)} requests a day.{short}"
    )
