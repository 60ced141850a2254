"""The demo's terminal view."""

from collections.abc import Iterator

from rich import box
from rich.console import Group, RenderableType
from rich.table import Table
from rich.text import Text

from sidecar.app import Sidecar
from sidecar.demo.summary import ClassSummary, Percentiles
from sidecar.demo.traffic import FLOOD_AT_S, FREEZE_AT_S
from sidecar.record import Objective

_HEADINGS = ("wait", "first token", "first usable", "final")
_STYLES = {"ok": "green", "degraded": "yellow", "unknown": "yellow"}
_PLAY = (
    f"A team floods the engine after {FLOOD_AT_S:.0f} s, and the engine freezes after"
    f" {FREEZE_AT_S:.0f} s. The sidecar is told of neither."
)


def render(sidecar: Sidecar, classes: dict[str, ClassSummary], elapsed: float) -> RenderableType:
    return Group(
        Text(f"Simulated engine and traffic, real sidecar: {elapsed:.0f} s", style="bold"),
        Text.assemble("Open the live page: ", (f"{sidecar.admin_url}/", "bold underline")),
        Text(f"Metrics are at {sidecar.admin_url}/metrics", "dim"),
        Text(_PLAY, "dim"),
        Text(),
        *_incidents(sidecar),
        Text(),
        _requests(sidecar, classes),
        Text(),
        _times(classes),
        Text("A dash falls on those who failed or gave up, who rank last.", "dim"),
    )


def _incidents(sidecar: Sidecar) -> Iterator[Text]:
    judge = sidecar.incidents.judge
    if incident := judge.open:
        yield Text(f"Incident, {incident.cause}: {incident.summary}", "bold red")
        yield Text(f"What to do: {incident.action}")
    else:
        yield Text(
            f"State, {judge.state.name}: {judge.state.reason}", _STYLES.get(judge.state.name, "")
        )
    for over in [each for each in sidecar.incidents.latest.values() if each.ended_at][-2:]:
        yield Text(f"Over, {over.cause}: {over.summary}", "dim")


def _table(title: str, *headings: str) -> Table:
    table = Table(title=title, title_justify="left", box=box.SIMPLE_HEAD, show_edge=False)
    table.add_column("class")
    for heading in headings:
        table.add_column(heading, justify="right")
    return table


def _requests(sidecar: Sidecar, classes: dict[str, ClassSummary]) -> Table:
    table = _table("Requests", "arrived", "in flight", "longest wait now", "completed", "other")
    now = sidecar.clock.now()
    for name, summary in classes.items():
        in_flight = [t for t in sidecar.tracker.in_flight.values() if t.class_name == name]
        longest = max((t.live_wait(now) or 0 for t in in_flight), default=0)
        late = sidecar.tracker.overdue(in_flight, now)[name, Objective.WAIT]
        others = (f"{n} {kind}" for kind, n in summary.outcomes.items() if kind != "completed")
        table.add_row(
            name,
            str(summary.arrivals),
            str(len(in_flight)),
            Text(f"late {longest:.1f} s", "bold red") if late else f"{longest:.1f} s",
            str(summary.outcomes.get("completed", 0)),
            "\n".join(others) or "-",
        )
    return table


def _times(classes: dict[str, ClassSummary]) -> Table:
    table = _table("Seconds from submission, median / p95", *_HEADINGS)
    for name, summary in classes.items():
        table.add_row(name, *map(_pair, summary.times.values()))
    return table


def _pair(times: Percentiles | None) -> str:
    if times is None:
        return "-"
    return " / ".join("-" if each is None else f"{each:.2f}" for each in (times.p50, times.p95))
