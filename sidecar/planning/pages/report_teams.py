"""The teams' figures as the parts of a document."""

import itertools
from collections.abc import Callable, Iterator
from typing import Any

from sidecar import words
from sidecar.config.schema import NOBODY
from sidecar.planning.cost.prices import money
from sidecar.planning.pages import Block, Chart, ChartSeries, Note, TableBlock
from sidecar.planning.report.result import Report
from sidecar.planning.report.teams import TeamTasks, sum_of
from sidecar.planning.traces.columns import MOST_TEAMS

_COLUMNS: dict[str, tuple[str, Callable[[Any], str]]] = {
    "requests": ("Requests", words.number),
    "input_tokens": ("Tokens in", words.number),
    "output_tokens": ("Tokens out", words.number),
    "slot_s": ("Engine time", words.duration),
    "on_time_share": ("On time", words.percent),
    "wait_s": ("Waited", words.duration),
    "caused_wait_s": ("Caused waiting", words.duration),
    "cost": ("Cost", money),
}
_WAITS = ("wait_s", "caused_wait_s")
_MOST_BARS = 12
_NO_HOLDER = "while no team held the engine, as in an outage, a pause or a client's back-off"


def team_blocks(report: Report) -> Iterator[Block]:
    teams, lead = report.teams or {}, report.who_waited
    yield Note(lead or "This trace does not show who waited, or who caused it.")
    named = {name: each for name, each in teams.items() if name != NOBODY or each["requests"]}
    shown = dict(itertools.islice(named.items(), MOST_TEAMS))
    fields = [f for f in _COLUMNS if any(each[f] is not None for each in shown.values())]
    if unheld := NOBODY in teams and teams[NOBODY]["caused_wait_s"]:
        shown[NOBODY] = dict.fromkeys(_COLUMNS) | {"caused_wait_s": unheld}
    titles = [
        f"Cost, {report.cost.currency}" if f == "cost" and report.cost else _COLUMNS[f][0]
        for f in fields
    ]
    rows = [[name, *(_COLUMNS[f][1](each[f]) for f in fields)] for name, each in shown.items()]
    yield TableBlock(["Team", *titles], rows)
    if len(named) > MOST_TEAMS:
        yield Note(f"These are the first {MOST_TEAMS} of {len(named):,} teams. --json gives all.")
    if unheld:
        yield Note(f"Waiting is charged to {NOBODY} {_NO_HOLDER}.")
    if lead and len(shown) > 1 and sum_of(shown, "wait_s"):
        names = list(shown)[:_MOST_BARS]
        bars = [
            ChartSeries(_COLUMNS[f][0], names, [shown[name][f] for name in names], "bars")
            for f in _WAITS
        ]
        yield Chart("Waiting, by team", bars, y_label="seconds", wide=True)
    if report.team_tasks:
        yield from _task_blocks(report.team_tasks)


def _task_blocks(tasks: dict[str, TeamTasks]) -> Iterator[Block]:
    columns = ["Team", "Tasks", "Time p50", "Time p95", "Calls p50", "Calls p95", "Unanswered"]
    rows = [
        [
            name,
            f"{each.count:,}",
            *map(words.percentile, (each.time_p50, each.time_p95)),
            *map(words.number, (each.calls.p50, each.calls.p95) if each.calls else (None, None)),
            f"{each.unanswered:,}",
        ]
        for name, each in tasks.items()
    ]
    yield TableBlock(columns, rows, "Time and calls per task")
    if any(each.unanswered for each in tasks.values()):
        yield Note(
            "An unanswered task stopped at a tool call whose result never came. Many callers use"
            " that call as their result, so it is counted apart, and is neither late nor failed."
        )
