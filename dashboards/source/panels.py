"""The few kinds of panel that the dashboards use, so that they all look and behave alike."""

from abc import ABC, abstractmethod
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from string import ascii_uppercase

from grafana_foundation_sdk.builders import common as options
from grafana_foundation_sdk.builders import dashboard, heatmap, prometheus, stat, table, timeseries
from grafana_foundation_sdk.models import common
from grafana_foundation_sdk.models import dashboard as model
from grafana_foundation_sdk.models.heatmap import HeatmapColorMode
from grafana_foundation_sdk.models.prometheus import PromQueryFormat

from dashboards.source import target_line
from sidecar.record import Objective

DATASOURCE = model.DataSourceRef(type_val="prometheus", uid="${datasource}")

COUNT, SECONDS, SHARE, BYTES = "short", "s", "percentunit", "bytes"
PER_MINUTE, TOKENS_PER_SECOND, TIMES = "reqpm", "suffix:tokens/s", "suffix:x"
# Seconds for each second, which is a mean number of requests.
REQUESTS = "suffix:requests"

Builder = stat.Panel | timeseries.Panel | heatmap.Panel | table.Panel
# A colour, and the value from which it applies. The first has None.
Steps = Sequence[tuple[float | None, str]]
NEUTRAL: Steps = ((None, "text"),)
# Grafana's own choice goes by a series' position, so it would differ from one chart to the next.
_LABEL_COLORS: dict[str, dict[str, str]] = {
    "{{class}}": {"interactive": "blue", "long_running": "purple", "batch": "yellow"},
    "{{team}}": {"nobody": "gray"},
    "{{objective}}": {
        Objective.WAIT: "red",
        Objective.FIRST_TOKEN: "orange",
        Objective.FIRST_USABLE: "yellow",
        Objective.TPOT: "super-light-blue",
        Objective.SILENCE: "purple",
        Objective.COMPLETION: "blue",
        Objective.DEADLINE: "gray",
    },
}


def warning(start: float, color: str = "orange") -> Steps:
    """Plain below `start`, and not green: an engine can freeze while such a figure is normal."""
    return (*NEUTRAL, (start, color))


@dataclass(frozen=True)
class Query:
    expr: str
    legend: str
    color: str | None = None
    # Drawn dashed, and outside any stack: a target, a limit, or a figure to compare with.
    dashed: bool = False
    exemplars: bool = False


@dataclass(frozen=True)
class Words:
    """Shown in place of a value from `low` to `high`. The first that fits is used."""

    low: float | None
    high: float | None
    text: str
    color: str


@dataclass(frozen=True, kw_only=True)
class Panel(ABC):
    title: str
    about: str
    unit: str
    queries: Sequence[Query]
    # What it means when there is no data.
    empty: str = "No requests"
    # Its width, against the others in its line.
    weight: int = 1
    # One copy for each chosen class, side by side. It needs a line to itself.
    each_class: bool = False

    height = 8

    def builder(self) -> Builder:
        panel = self._kind().title(self.title).description(self._description())
        panel.datasource(DATASOURCE).unit(self.unit).no_value(self.empty)
        for ref, query in zip(ascii_uppercase, self.queries, strict=False):
            target = prometheus.Dataquery().ref_id(ref).datasource(DATASOURCE).expr(query.expr)
            target.legend_format(query.legend).exemplar(query.exemplars)
            panel.with_target(self._ask(target))
        if self.each_class:
            panel.repeat("class").repeat_direction("h").max_per_row(3)
        return panel

    @abstractmethod
    def _kind(self) -> Builder: ...

    def _ask(self, target: prometheus.Dataquery) -> prometheus.Dataquery:
        return target.range()

    def _description(self) -> str:
        text = " ".join(query.expr for query in self.queries)
        ignored = " or ".join(name for name in ("class", "model") if f"${name}" not in text)
        return f"{self.about}\n\nNot filtered by {ignored}." if ignored else self.about


@dataclass(frozen=True, kw_only=True)
class Figure(Panel):
    """One large value for each series, as of the end of the time range."""

    steps: Steps = NEUTRAL
    words: Sequence[Words] = ()
    decimals: int | None = None

    height = 5

    def _kind(self) -> Builder:
        named = len(self.queries) > 1 or "{{" in self.queries[0].legend
        panel = (
            stat.Panel()
            .reduce_options(options.ReduceDataOptions().calcs(["lastNotNull"]))
            .graph_mode(common.BigValueGraphMode.NONE)
            .text_mode(common.BigValueTextMode("value_and_name" if named else "value"))
            .orientation(common.VizOrientation.HORIZONTAL)
            .color_scheme(dashboard.FieldColor().mode(model.FieldColorModeId.THRESHOLDS))
            .thresholds(_thresholds(self.steps))
            .mappings([_NO_DATA_IS_GREY, *map(_mapping, self.words)])
        )
        if len(self.queries) > 1 or self.queries[0].legend in _LABEL_COLORS:
            # In a list of values, Grafana would shrink the names until they cannot be read.
            panel.text(options.VizTextDisplayOptions().title_size(14).value_size(18))
        return panel if self.decimals is None else panel.decimals(self.decimals)

    def _ask(self, target: prometheus.Dataquery) -> prometheus.Dataquery:
        return target.instant()


@dataclass(frozen=True, kw_only=True)
class Chart(Panel):
    stacked: bool = False
    # For series that a label names.
    colors: Mapping[str, str] = field(default_factory=dict)
    # The axis reaches at least this high.
    top: float | None = None

    def _kind(self) -> Builder:
        legend = options.VizLegendOptions().show_legend(True)
        tooltip = options.VizTooltipOptions().mode(common.TooltipDisplayMode.MULTI)
        colors = {
            query.legend.replace(label, name): color
            for query in self.queries
            for label, known in _LABEL_COLORS.items()
            if label in query.legend.split()
            for name, color in known.items()
        }
        palette = "palette-classic-by-name" if colors else "palette-classic"
        panel = (
            timeseries.Panel()
            .legend(legend.display_mode(common.LegendDisplayMode.LIST))
            .tooltip(tooltip.sort(common.SortOrder.DESCENDING))
            .color_scheme(dashboard.FieldColor().mode(model.FieldColorModeId(palette)))
            .min(0)
            # A series that is 0 would draw its line around the ones below it.
            .line_width(0 if self.stacked else 2)
            .fill_opacity(75 if self.stacked else 0)
        )
        if self.stacked:
            panel.stacking(options.StackingConfig().mode(common.StackingMode.NORMAL))
        # Otherwise the axis of a chart that is all 0 goes to 100.
        if self.top or self.unit in (COUNT, PER_MINUTE, REQUESTS):
            # The margin keeps a line at 100% from being hidden by the chart's edge.
            panel.axis_soft_max(1.05 * (self.top or 1))
        for name, color in (colors | dict(self.colors)).items():
            panel.override_by_name(name, _properties(_fixed(color)))
        for ref, query in zip(ascii_uppercase, self.queries, strict=False):
            look = (_fixed(query.color) if query.color else {}) | (_DASHED if query.dashed else {})
            if look:
                panel.override_by_query(ref, _properties(look))
        return panel


@dataclass(frozen=True, kw_only=True)
class Heatmap(Panel):
    """Takes one query of counts by `le`. The unit is that of the buckets.

    It repeats for each class, with a line at its target. The board needs `target_line.variable`.
    """

    height = 10

    def builder(self) -> Builder:
        panel = super().builder().datasource(target_line.MIXED).with_target(target_line.Frame())
        panel.title(self.title.replace("$class", target_line.CLASS))
        panel.repeat(target_line.VARIABLE).repeat_direction("h").max_per_row(3)
        return panel.transformations(target_line.transformations())

    def _kind(self) -> Builder:
        colors = heatmap.HeatmapColorOptions().mode(HeatmapColorMode.SCHEME).scheme("Oranges")
        return (
            heatmap.Panel()
            .calculate(False)
            .color(colors.fill("dark-orange").exponent(0.5).steps(64))
            .y_axis(heatmap.YAxisConfig().unit(self.unit))
            .cell_values(heatmap.CellValues().unit(PER_MINUTE))
            .filter_values(heatmap.FilterValueRange().le(1e-9))
            .mode(common.TooltipDisplayMode.SINGLE)
            .exemplars_color("rgba(255,0,255,0.7)")
            .max_data_points(60)
        )

    def _ask(self, target: prometheus.Dataquery) -> prometheus.Dataquery:
        [query] = self.queries
        target.expr(query.expr.replace("$class", target_line.CLASS))
        return target.range().format(PromQueryFormat.HEATMAP)


@dataclass(frozen=True, kw_only=True)
class Table(Panel):
    """One column for each query, named by its legend, joined on the labels that they share."""

    # For columns that differ from the table's.
    units: Mapping[str, str] = field(default_factory=dict)
    # The column that it is sorted by.
    largest_first: str | None = None

    def _kind(self) -> Builder:
        refs = zip(ascii_uppercase, self.queries, strict=False)
        names = {f"Value #{ref}": query.legend for ref, query in refs}
        if len(names) == 1:
            names = {"Value": self.queries[0].legend}
        columns = {"excludeByName": {"Time": True}, "renameByName": names}
        panel = (
            table.Panel()
            # So that ten columns fit a laptop's screen.
            .min_width(120)
            .cell_options(common.TableAutoCellOptions())
            .with_transformation(model.DataTransformerConfig(id_val="merge", options={}))
            .with_transformation(model.DataTransformerConfig(id_val="organize", options=columns))
        )
        for name, unit in self.units.items():
            panel.override_by_name(name, _properties({"unit": unit}))
        if self.largest_first:
            order = {"sort": [{"field": self.largest_first, "desc": True}]}
            panel.with_transformation(model.DataTransformerConfig(id_val="sortBy", options=order))
        return panel

    def _ask(self, target: prometheus.Dataquery) -> prometheus.Dataquery:
        return target.instant().format(PromQueryFormat.TABLE)


_DASHED: dict[str, object] = {
    "custom.lineStyle": {"fill": "dash", "dash": [10, 10]},
    "custom.lineWidth": 2,
    "custom.fillOpacity": 0,
    "custom.stacking": {"mode": "none"},
}
# Otherwise it takes the colour of the lowest step, and a dead sidecar would show green.
_NO_DATA_IS_GREY = model.SpecialValueMap(
    options=model.DashboardSpecialValueMapOptions(
        match=model.SpecialValueMatch.NULL_AND_NAN, result=model.ValueMappingResult(color="gray")
    )
)


def _fixed(color: str) -> dict[str, object]:
    return {"color": {"mode": "fixed", "fixedColor": color}}


def _properties(values: Mapping[str, object]) -> list[model.DynamicConfigValue]:
    return [model.DynamicConfigValue(id_val=key, value=value) for key, value in values.items()]


def _thresholds(steps: Steps) -> dashboard.ThresholdsConfig:
    levels = [model.Threshold(value=value, color=color) for value, color in steps]
    return dashboard.ThresholdsConfig().mode(model.ThresholdsMode.ABSOLUTE).steps(levels)


def _mapping(words: Words) -> model.RangeMap:
    result = model.ValueMappingResult(text=words.text, color=words.color)
    return model.RangeMap(
        options=model.DashboardRangeMapOptions(from_val=words.low, to=words.high, result=result)
    )
