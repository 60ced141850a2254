"""The target line of a heatmap, a panel that has no thresholds and takes no second series.

It does draw the rectangles of an annotation frame named `xymark`, and a flat one is a line. No
Prometheus query returns such a frame, so Grafana's own data source supplies one with no position,
and transformations fill that in. The height, a row's index, comes from a hidden variable with one
option for each class, over which the panel repeats. The option's text is the class and its value is
`ROW CLASS`: values must differ, and Grafana repeats a panel anew only when a value changes.
"""

from grafana_foundation_sdk.builders import dashboard
from grafana_foundation_sdk.cog.builder import Builder
from grafana_foundation_sdk.cog.runtime import UnknownDataquery
from grafana_foundation_sdk.cog.variants import Dataquery
from grafana_foundation_sdk.models import dashboard as model

from dashboards.source import promql as q
from dashboards.source.promql import RANGE, series

VARIABLE = "target_row"
CLASS = f"${{{VARIABLE}:text}}"
MIXED = model.DataSourceRef(type_val="datasource", uid="-- Mixed --")

_REF = "line"
# For a class with no target. The axis begins at -1, so this is clipped.
_OUT_OF_SIGHT = -2
# Grafana skips a frame with no `time`, and puts a marker there, so it is long ago.
_LOOK = {"time": 0, "color": "blue", "lineWidth": 2, "lineStyle": "solid", "fillOpacity": 0}
# A transformation reads the number at the start of each.
_POSITION = {"xMin": "__from", "xMax": "__to", "yMin": VARIABLE, "yMax": VARIABLE}


def variable(
    histogram: str, objective: str, source: model.DataSourceRef
) -> dashboard.QueryVariable:
    row = f'count_values by (class) ("row", {_row(histogram, objective)})'
    return (
        dashboard.QueryVariable(VARIABLE)
        .description("The heatmap's row that ends at each class's target.")
        .hide(model.VariableHide.HIDE_VARIABLE)
        .datasource(source)
        .query(f'query_result(label_join({row}, "option", " ", "row", "class"))')
        .regex('/option="(?<value>[-0-9]+ (?<text>[^"]+))"/')
        .refresh(model.VariableRefresh.ON_TIME_RANGE_CHANGED)
        .sort(model.VariableSort.ALPHABETICAL_ASC)
        .multi(True)
        .include_all(True)
        .current(model.VariableOption(text="All", value="$__all"))
    )


def _row(histogram: str, objective: str) -> str:
    """Row 0 ends at the lowest edge, so the target's row is the number of edges below it."""
    buckets = f"group by (class, le) ({_last(series(histogram, '_bucket'))})"
    each = f'label_join({buckets}, "edge", "", "le")'
    # PromQL cannot read a label as a number, but the top of a one-bucket histogram is its edge.
    edges = f'histogram_quantile(1, {each} or label_replace({each}, "le", "+Inf", "", ""))'
    earlier = q.lowest(_last(series("slo_target_seconds", objective=objective)), "class")
    below = f"{edges} < bool on (class) group_left () ({q.target(objective)} or {earlier})"
    classes = f"group by (class) ({_last(series('slo_goal_ratio'))})"
    return f"{q.total(below, 'class')} or {_OUT_OF_SIGHT} * {classes}"


def _last(selector: str) -> str:
    return f"last_over_time({selector}[{RANGE}])"


class Frame(Builder[Dataquery]):
    """The SDK has no builder for the queries of Grafana's own data source."""

    def build(self) -> Dataquery:
        types = {name: "string" if isinstance(v, str) else "number" for name, v in _LOOK.items()}
        fields = [{"name": name, "type": kind} for name, kind in (types | {"time": "time"}).items()]
        schema = {"name": "xymark", "refId": _REF, "meta": {"dataTopic": "annotations"}}
        values = [[value] for value in _LOOK.values()]
        return UnknownDataquery(
            {
                "refId": _REF,
                "datasource": {"type": "datasource", "uid": "grafana"},
                "queryType": "snapshot",
                "snapshot": [{"schema": schema | {"fields": fields}, "data": {"values": values}}],
            }
        )


def transformations() -> list[model.DataTransformerConfig]:
    return [
        model.DataTransformerConfig(
            id_val="calculateField",
            topic="annotations",
            # Exemplars are annotations too.
            filter_val=model.MatcherConfig(id_val="byRefId", options=_REF),
            options={
                "alias": field,
                "mode": "binary",
                "binary": {
                    "left": {"fixed": f"${{{name}}}"},
                    "operator": "+",
                    "right": {"fixed": "0"},
                },
                "timeSeries": False,
            },
        )
        for field, name in _POSITION.items()
    ]
