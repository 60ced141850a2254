"""What holds for every dashboard, and for their source."""

import json
import re
import shutil
import subprocess
import sys
from itertools import product

import promql_parser
import pytest

from dashboards.source.board import Board, Row
from dashboards.source.promql import series
from dashboards.source.shared import IN_FLIGHT, OVERDUE_NOW
from sidecar.telemetry.catalogue import CATALOGUE
from tests.dashboards.boards import BOARDS, FOLDER, interpolate, panels, queries, variables
from tests.programs import ROOT

each_board = pytest.mark.parametrize("board", BOARDS.values(), ids=BOARDS)


def build(*flags):
    command = [sys.executable, "-m", "dashboards.source", *flags]
    return subprocess.run(command, cwd=ROOT, capture_output=True, text=True)


def selectors(expression):
    found = []

    def visit(node):
        if isinstance(node, promql_parser.MatrixSelector):
            node = node.vector_selector
        if isinstance(node, promql_parser.VectorSelector):
            found.append((node.name, {m.name: m.value for m in node.matchers.matchers}))

    promql_parser.walk(promql_parser.parse(expression), pre_visit=visit)
    return found


def test_the_json_is_current():
    run = build("--check")
    assert (run.returncode, run.stderr) == (0, "")


def test_an_edited_missing_or_stray_file_is_reported_and_left_alone(tmp_path):
    shutil.copy(FOLDER / "service-level.json", tmp_path)
    for name in ("wait.json", "stray.json"):
        (tmp_path / name).write_text("{}")
    run = build("--check", "--folder", tmp_path)
    assert run.returncode == 1
    assert run.stderr.splitlines() == [
        "wait.json differs from its source; run: make generate",
        "capacity.json differs from its source; run: make generate",
        "teams.json differs from its source; run: make generate",
        "stray.json has no source",
    ]
    assert (tmp_path / "wait.json").read_text() == "{}"
    assert build("--folder", tmp_path).returncode == 0
    assert (tmp_path / "wait.json").read_text() == (FOLDER / "wait.json").read_text()


def test_a_wrong_metric_or_label_stops_the_build():
    with pytest.raises(ValueError, match=r"the catalogue has no metric \w+_arrival_total"):
        series("arrival_total")
    with pytest.raises(ValueError, match="arrivals_total has no label outcome"):
        series("arrivals_total", outcome="completed")


def test_a_new_row_keeps_the_ids_that_links_hold():
    def ids(*rows):
        board = json.loads(Board(name="a", title="A", about="A", rows=rows).json())
        return {panel["title"]: panel["id"] for panel in board["panels"]}

    old, new = Row("Old", [IN_FLIGHT]), Row("New", [OVERDUE_NOW])
    assert ids(old).items() < ids(new, old).items()


def test_the_uids_never_change():
    assert {board["uid"] for board in BOARDS.values()} >= {
        "llm-sidecar-service-level",
        "llm-sidecar-wait",
        "llm-sidecar-capacity",
        "llm-sidecar-teams",
    }


@each_board
def test_it_works_imported_or_provisioned_whatever_the_data_source_is_called(board):
    assert not {"id", "__inputs", "__requires"} & board.keys()
    filters = ["team"] if board is BOARDS["teams"] else ["class", "model"]
    assert list(variables(board))[:5] == ["datasource", "job", "instance", *filters]
    assert variables(board)["datasource"]["query"] == "prometheus"
    chosen = {"type": "prometheus", "uid": "${datasource}"}
    users = [v for v in variables(board).values() if v["type"] == "query"]
    users += board["annotations"]["list"]
    for user in users + [target for panel in panels(board) for target in queries(panel)]:
        assert user["datasource"] == chosen
    for panel in panels(board):
        mixed = queries(panel) != panel["targets"]
        assert panel["datasource"] == (
            {"type": "datasource", "uid": "-- Mixed --"} if mixed else chosen
        )


@each_board
def test_every_panel_has_a_unit_a_description_and_words_for_no_data(board):
    for panel in panels(board):
        defaults = panel["fieldConfig"]["defaults"]
        assert defaults["unit"], panel["title"]
        assert defaults["noValue"], panel["title"]
        assert panel["description"].split("\n")[0].endswith("."), panel["title"]


@each_board
def test_it_opens_with_a_question_and_a_few_figures(board):
    row, *rest = board["panels"]
    first_line = [panel["type"] for panel in rest if panel["gridPos"]["y"] == 1]
    assert row["title"].endswith("?")
    assert set(first_line) == {"stat"}
    assert len(first_line) <= 6


@pytest.mark.parametrize("name", ["service-level", "capacity", "teams"])
def test_it_leads_with_whether_an_incident_is_open(name):
    assert panels(BOARDS[name])[0]["title"] == "Incident now"


def test_only_verdicts_turn_a_figure_green():
    figures = [p for board in BOARDS.values() for p in panels(board) if p["type"] == "stat"]
    green = {p["title"] for p in figures if '"green"' in json.dumps(p["fieldConfig"])}
    assert green == {"Goal, last 5 minutes", "Error budget left, $period"}


@each_board
def test_a_class_or_team_keeps_its_colour_from_chart_to_chart(board):
    for panel in panels(board):
        legends = {target["legendFormat"] for target in queries(panel)}
        if panel["type"] == "timeseries" and legends & {"{{class}}", "{{team}}"}:
            mode = panel["fieldConfig"]["defaults"]["color"]["mode"]
            assert mode == "palette-classic-by-name", panel["title"]


@each_board
def test_panels_tile_the_grid_and_have_their_own_ids(board):
    boxes = [panel["gridPos"] for panel in board["panels"]]
    cells = [
        cell
        for b in boxes
        for cell in product(range(b["x"], b["x"] + b["w"]), range(b["y"], b["y"] + b["h"]))
    ]
    assert sorted(cells) == list(product(range(24), range(max(y for _, y in cells) + 1)))
    assert len({panel["id"] for panel in board["panels"]}) == len(boxes)
    assert all(panel["gridPos"]["w"] == 24 for panel in panels(board) if "repeat" in panel)


@each_board
def test_queries_obey_the_variables_and_need_no_rules(board):
    labels = {metric.name: metric.labels for metric in CATALOGUE} | {"up": ()}
    marks = {name: f"chosen-{name}" for name in ("job", "instance", "class", "model")}
    for panel in panels(board):
        for target in queries(panel):
            for name, matchers in selectors(interpolate(target["expr"], board, **marks)):
                has = {"job", "instance", *labels[re.sub("_(bucket|sum|count)$", "", name)]}
                if "Not filtered by class" in panel["description"]:
                    has.discard("class")
                assert {k for k, v in matchers.items() if marks.get(k) == v} == has & marks.keys()
                # Prometheus 3 spells a bucket's edge differently from Prometheus 2.
                assert "le" not in matchers


@each_board
def test_exemplars_are_asked_for_where_grafana_would_fetch_them(board):
    """It skips a query whose histogram an earlier query of the panel names."""
    for panel in panels(board):
        seen = set()
        for target in queries(panel):
            histograms = set(re.findall(r"\w+_bucket", target["expr"]))
            assert not (target["exemplar"] and histograms & seen), panel["title"]
            seen |= histograms
