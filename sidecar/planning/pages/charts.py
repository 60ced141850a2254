"""A chart as Plotly's figure JSON. Colours are names of CSS variables, which the page resolves."""

import html
import itertools
import math
from datetime import UTC, datetime
from typing import Any

from sidecar.planning.pages import Chart, ChartSeries, Mark

_COLOURS = 8
_LONGEST_NAME = 40
_MODES = {"line": "lines", "steps": "lines", "points": "markers", "line+points": "lines+markers"}


def figure(chart: Chart) -> dict[str, Any]:
    x_axis = _axis(chart.x_label, chart.log_x)
    # Labelled points are compared with each other, and zero would crowd them.
    from_zero = not any(series.labels for series in chart.series)
    y_axis = _axis(chart.y_label, chart.log_y) | {"rangemode": "tozero" if from_zero else "normal"}
    if any(isinstance(x, str) for series in chart.series for x in series.x[:1]):
        # Or a class named 2024 would be taken for a number.
        x_axis |= {"type": "category", "showgrid": False}
    if chart.y_range:
        y_axis["range"] = [math.log10(end) if chart.log_y else end for end in chart.y_range]
    elif chart.stacked and chart.series and any(mark.until is not None for mark in chart.marks):
        # Room for the labels of the spans, which the bars would cover.
        stacks = itertools.zip_longest(*(series.y for series in chart.series))
        y_axis["range"] = [0, 1.18 * max((sum(filter(None, ys)) for ys in stacks), default=1)]
    return {
        "data": [_trace(series, at, chart.stacked) for at, series in enumerate(chart.series)],
        "layout": {
            "xaxis": x_axis,
            "yaxis": y_axis,
            "barmode": "stack" if chart.stacked else "group",
            "showlegend": len(chart.series) > 1,
            "shapes": [_shape(mark) for mark in chart.marks],
        },
    }


def _axis(label: str, log: bool) -> dict[str, Any]:
    axis: dict[str, Any] = {"title": {"text": _text(label), "standoff": 8}, "automargin": True}
    return axis | ({"type": "log", "minorloglabels": "complete"} if log else {})


def _trace(series: ChartSeries, position: int, stacked: bool) -> dict[str, Any]:
    colour = f"--{series.tone}" if series.tone else f"--series-{position % _COLOURS}"
    name = series.name
    trace: dict[str, Any] = {
        "name": _text(name if len(name) <= _LONGEST_NAME else name[: _LONGEST_NAME - 1] + "…"),
        "x": [_value(x) for x in series.x],
        "y": [_value(y) for y in series.y],
        "marker": {"color": colour},
    }
    if series.style == "bars":
        trace["type"] = "bar"
    else:
        # A line through one point would not show.
        mode = _MODES[series.style] if len(series.x) > 1 else "markers"
        shape = "hv" if series.style == "steps" else "linear"
        trace |= {"mode": mode, "line": {"color": colour, "width": 1.6, "shape": shape}}
        if series.labels:
            # Neighbouring series put theirs on opposite sides, so that fewer overlap.
            side = "bottom right" if position % 2 else "top left"
            trace |= {"mode": f"{mode}+text", "textposition": side, "cliponaxis": False}
            trace |= {"text": [*map(_text, series.labels)], "textfont": {"color": colour}}
        if stacked:
            trace["stackgroup"] = "all"
    if series.low is not None and series.high is not None:
        trace["error_y"] = {
            "array": [_gap(y, high) for y, high in zip(series.y, series.high, strict=True)],
            "arrayminus": [_gap(low, y) for y, low in zip(series.y, series.low, strict=True)],
            "color": colour,
            "thickness": 1,
        }
    return trace


def _shape(mark: Mark) -> dict[str, Any]:
    colour = f"--{mark.tone or 'quiet'}"
    across, along, at = ("x", "y", mark.y) if mark.x is None else ("y", "x", mark.x)
    shape = {
        "type": "line",
        f"{across}ref": "paper",
        f"{across}0": 0,
        f"{across}1": 1,
        f"{along}0": _value(at),
        f"{along}1": _value(at),
        "line": {"color": colour, "width": 1, "dash": "dash"},
        "label": {
            "text": _text(mark.label),
            "textposition": "end" if mark.x is None else "start",
            "textangle": 0,
            "xanchor": "right",
            "yanchor": "bottom",
            "font": {"color": colour, "size": 11},
        },
    }
    if mark.until is None:
        return shape
    shading = {"type": "rect", "x1": _value(mark.until), "fillcolor": colour}
    label = {
        "text": _text(mark.label),
        "textposition": f"top {mark.align}",
        "font": {"color": colour},
    }
    return shape | shading | {"layer": "below", "line": {"width": 0}, "label": label}


def _gap(low: float | None, high: float | None) -> object:
    return None if low is None or high is None else _value(high - low)


def _value(value: float | str | datetime | None) -> object:
    if isinstance(value, str):
        return _text(value)
    if isinstance(value, datetime):
        return (value.astimezone(UTC) if value.tzinfo else value).replace(tzinfo=None).isoformat()
    return float(value) if value is not None and math.isfinite(value) else None


def _text(text: str) -> str:
    """Plotly reads tags, links among them, and %{templates} in any label."""
    return html.escape(text, quote=False).replace("%{", "%\u200b{")
