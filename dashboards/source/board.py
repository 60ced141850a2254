"""What every dashboard shares: its variables, links and annotations, and the layout of its rows."""

import json
import zlib
from collections.abc import Sequence
from dataclasses import dataclass

from grafana_foundation_sdk.builders import dashboard
from grafana_foundation_sdk.cog.encoder import JSONEncoder
from grafana_foundation_sdk.models import dashboard as model

from dashboards.source.incidents import ANNOTATION
from dashboards.source.panels import DATASOURCE, Panel
from sidecar.telemetry import catalogue

TAG = "llm-sidecar"
_GRID_WIDTH = 24


class Row:
    def __init__(self, title: str, *lines: Sequence[Panel]) -> None:
        self.title = title
        self.lines = lines


@dataclass(frozen=True, kw_only=True)
class Board:
    # Names the file and the uid, which users' links depend on.
    name: str
    title: str
    about: str
    rows: Sequence[Row]
    by_class_and_model: bool = True
    variables: Sequence[dashboard.CustomVariable | dashboard.QueryVariable] = ()

    def json(self) -> str:
        others = dashboard.DashboardLink("LLM sidecar").type(model.DashboardLinkType.DASHBOARDS)
        board = (
            dashboard.Dashboard(f"LLM sidecar / {self.title}")
            .uid(f"{TAG}-{self.name}")
            .description(self.about)
            .tags([TAG])
            .time("now-1h", "now")
            .refresh("30s")
            .tooltip(model.DashboardCursorSync.CROSSHAIR)
            .link(others.tags([TAG]).include_vars(True).keep_time(True))
            .with_variable(
                dashboard.DatasourceVariable("datasource").label("Data source").type("prometheus")
            )
            .with_variable(choice("job", catalogue.BUILD_INFO))
            .with_variable(choice("instance", catalogue.BUILD_INFO, "job"))
        )
        if self.by_class_and_model:
            board.with_variable(choice("class", catalogue.SLO_GOAL, "job", "instance"))
            board.with_variable(choice("model", catalogue.REQUESTS, "job", "instance"))
        for variable in self.variables:
            board.with_variable(variable)
        for row in self.rows:
            board.with_row(dashboard.Row(row.title).id(_id(f"row {row.title}")))
            for line in row.lines:
                for panel, width in zip(line, _widths(line), strict=True):
                    sized = panel.builder().span(width).height(max(p.height for p in line))
                    board.with_panel(sized.id(_id(panel.title)))
        marked = board.build().to_json() | {"annotations": {"list": [ANNOTATION]}}
        document = json.loads(JSONEncoder().encode(marked))
        for variable in document["templating"]["list"]:
            # The SDK gives every variable these, which belong only to intervals.
            for key in ("auto", "auto_min", "auto_count"):
                del variable[key]
        return json.dumps(document, indent=2) + "\n"


def choice(label: str, metric: catalogue.Metric, *within: str) -> dashboard.QueryVariable:
    matchers = ", ".join(f'{name}=~"${name}"' for name in within)
    selector = f"{metric.name}{{{matchers}}}" if within else metric.name
    return (
        dashboard.QueryVariable(label)
        .label(label.capitalize())
        .datasource(DATASOURCE)
        .query(f"label_values({selector}, {label})")
        .refresh(model.VariableRefresh.ON_TIME_RANGE_CHANGED)
        .sort(model.VariableSort.ALPHABETICAL_ASC)
        .multi(True)
        .include_all(True)
        # Not the listed values, which would leave replaced pods out of the error budget.
        .all_value(".*")
        .current(model.VariableOption(text="All", value="$__all"))
    )


def _widths(line: Sequence[Panel]) -> list[int]:
    step, left_over = divmod(_GRID_WIDTH, sum(panel.weight for panel in line))
    if left_over:
        raise ValueError(f"the weights in the line of {line[0].title!r} must divide {_GRID_WIDTH}")
    return [step * panel.weight for panel in line]


def _id(title: str) -> int:
    """Links to a panel hold its id, so adding a row must not change it."""
    return zlib.crc32(title.encode()) % 1_000_000
