"""What Grafana's libraries make of the dashboards, over the scenario.

Only `make test-drawing` runs this file, since the libraries take minutes to install.
"""

import copy
import math

import pytest

from tests.dashboards.boards import BOARDS, find
from tests.dashboards.draw import Data, drawing
from tests.dashboards.scenario import SCRAPE, played

pytestmark = pytest.mark.timeout(600)
# That of the incidents' query.
STEP = 15


@pytest.fixture(scope="module")
def draw(tmp_path_factory):
    with drawing(tmp_path_factory.mktemp("drawing") / "page") as draw:
        yield draw


@pytest.fixture(scope="module")
def data(tmp_path_factory):
    with played(tmp_path_factory.mktemp("scenario")) as scenario:
        marked = math.ceil(scenario.incident / STEP) * STEP
        end = scenario.scraped(f"vector(time()) > {marked}", up=1)
        yield Data(scenario.servers["prometheus3"].url, SCRAPE, scenario.start, end)


@pytest.fixture(scope="module")
def shown(draw, data):
    return {
        name: {panel["title"]: panel for panel in draw(board, data)}
        for name, board in BOARDS.items()
    }


def faults(panels):
    found = ((p["title"], kind) for p in panels for kind in ("errors", "empty", "cut") if p[kind])
    return set(found)


@pytest.mark.parametrize("name", BOARDS)
def test_no_panel_errs_or_is_empty_or_cut(shown, name):
    assert faults(shown[name].values()) == set()


def test_each_of_those_faults_is_found(draw, data):
    board = copy.deepcopy(BOARDS["teams"])
    _, _, erring, empty, cut = board["panels"] = board["panels"][:5]
    erring["targets"][0]["expr"] += "("
    empty["targets"][0]["expr"] += " > 2"
    cut["title"] = "A title that is far too long for a panel which has a quarter of the screen"
    assert faults(draw(board, data)) == {
        (erring["title"], "errors"),
        (erring["title"], "empty"),
        (empty["title"], "empty"),
        (cut["title"], "cut"),
    }


def test_the_incident_is_named_and_marked(shown):
    assert shown["service-level"]["Incident now"]["text"].split() == ["engine_errors", "Open"]
    marks = shown["capacity"]["Backlog"]["marks"]
    assert "engine_errors" in {mark["title"] for mark in marks}


def test_a_table_has_a_named_column_for_each_query(shown):
    title = "Each team, in this range"
    columns = [target["legendFormat"] for target in find("teams", title)["targets"]]
    assert shown["teams"][title]["text"].split("\n")[: 1 + len(columns)] == ["team", *columns]


def test_each_classs_heatmap_is_given_its_own_line(shown, data):
    def line(name):
        [mark] = [mark for mark in shown["wait"][f"Waits: {name}"]["marks"] if "yMin" in mark]
        return mark

    interactive, batch = line("interactive"), line("batch")
    assert interactive["yMin"] == interactive["yMax"] > 0
    assert interactive["xMin"] < interactive["xMax"] == pytest.approx(data.end * 1000, abs=2)
    # It has no wait target, so its line is out of sight.
    assert batch["yMin"] < -1
