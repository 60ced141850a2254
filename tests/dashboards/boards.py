"""Reads the committed dashboards, and fills in their variables as Grafana does."""

import json
import re

from tests.programs import ROOT

FOLDER = ROOT / "dashboards"
BOARDS = {path.stem: json.loads(path.read_text()) for path in sorted(FOLDER.glob("*.json"))}
HEATMAP = "Waits: ${target_row:text}"


def panels(board):
    return [panel for panel in board["panels"] if panel["type"] != "row"]


def queries(panel):
    """Those that go to Prometheus. A heatmap also has a frame for its target line."""
    return [target for target in panel["targets"] if "snapshot" not in target]


def variables(board):
    return {variable["name"]: variable for variable in board["templating"]["list"]}


def find(name, title):
    [panel] = [panel for panel in panels(BOARDS[name]) if panel["title"] == title]
    return panel


def interpolate(text, board, **chosen):
    """A variable that is not chosen has its default. An undeclared one is a KeyError."""
    values = {"__range": "1h", "__rate_interval": "5m", "__interval": "15s"}
    for name, variable in variables(board).items():
        if (current := variable.get("current")) and name != "target_row":
            is_all = current["value"] == "$__all"
            values[name] = variable["allValue"] if is_all else current["value"]
    values |= chosen
    # The heatmap repeats over a variable whose text is the class.
    text = text.replace("${target_row:text}", "$class")
    return re.sub(r"\$(\w+)", lambda match: values[match[1]], text)


def legend(target, labels, key="legendFormat"):
    return re.sub(r"{{(\w+)}}", lambda match: labels[match[1]], target[key])


def shown(panel, value):
    """The words and colour that a stat panel gives a value. The words are None for a number."""
    defaults = panel["fieldConfig"]["defaults"]
    for mapping in defaults["mappings"]:
        options = mapping["options"]
        if mapping["type"] == "range" and options["from"] <= value <= options["to"]:
            return options["result"]["text"], options["result"]["color"]
    reached = [
        step["color"]
        for step in defaults["thresholds"]["steps"]
        if step["value"] is None or value >= step["value"]
    ]
    return None, reached[-1]


def target_rows_query(**chosen):
    query = interpolate(variables(BOARDS["wait"])["target_row"]["query"], BOARDS["wait"], **chosen)
    return re.fullmatch(r"query_result\((.+)\)", query)[1]
