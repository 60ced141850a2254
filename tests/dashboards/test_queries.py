"""Every query runs on real Prometheus after a scenario, and the headline figures are right."""

import math
import re
from functools import partial

import pytest

from tests.dashboards.boards import (
    BOARDS,
    HEATMAP,
    find,
    interpolate,
    legend,
    panels,
    queries,
    shown,
    target_rows_query,
    variables,
)
from tests.dashboards.scenario import LATE, played

each_board = pytest.mark.parametrize("board", BOARDS.values(), ids=BOARDS)


@pytest.fixture(scope="module")
def scenario(tmp_path_factory):
    with played(tmp_path_factory.mktemp("scenario")) as scenario:
        yield scenario


@pytest.fixture(params=["prometheus2", "prometheus3"])
def prometheus(scenario, request):
    return scenario.servers[request.param]


def answers(prometheus, board, start, end, **chosen):
    for panel in panels(board):
        for target in queries(panel):
            # Grafana repeats such a panel with one class at a time.
            one = {"class": "interactive"} if "repeat" in panel else {}
            found = prometheus.ask(target, board, start, end, **one | chosen)
            yield f"{panel['title']} ({target['legendFormat']})", target, found


@each_board
def test_every_query_has_data_with_names_that_tell_it_apart(scenario, prometheus, board):
    for name, target, found in answers(prometheus, board, scenario.start, scenario.queue_full):
        assert found, name
        assert all(math.isfinite(value) for _, values in found for value in values), name
        if target.get("format") != "table":
            assert len({legend(target, labels) for labels, _ in found}) == len(found), name


@each_board
def test_a_sidecar_that_has_had_no_requests_shows_no_nan(scenario, prometheus, board):
    for name, _, found in answers(prometheus, board, scenario.idle, scenario.idle):
        assert all(math.isfinite(value) for _, values in found for value in values), name


@each_board
def test_every_variable_lists_its_values(prometheus, board):
    def listed(name, **chosen):
        query = interpolate(variables(board)[name]["query"], board, **chosen)
        selector, label = re.fullmatch(r"label_values\((.*), (\w+)\)", query).groups()
        return prometheus.api(f"label/{label}/values", **{"match[]": selector})

    asked = {name for name, variable in variables(board).items() if variable["type"] == "query"}
    found = {name: listed(name) for name in asked - {"target_row"}}
    assert (found.pop("job"), found.pop("instance")) == (["chat"], ["bare", "full"])
    if board is BOARDS["teams"]:
        assert found == {"team": ["agents", "anonymous", "nobody", "other"]}
    else:
        assert "simulated" in found.pop("model")
        assert found == {"class": ["batch", "interactive", "long_running"]}
    assert listed("instance", job="another") == []


def test_the_heatmaps_line_is_on_the_row_that_ends_at_the_target(scenario, prometheus):
    board, at = BOARDS["wait"], scenario.queue_full
    pattern = variables(board)["target_row"]["regex"].strip("/").replace("(?<", "(?P<")
    rows = {}
    for found in prometheus.api("query", query=target_rows_query(), time=at)["result"]:
        labels = ", ".join(f'{name}="{value}"' for name, value in found["metric"].items())
        option = re.search(pattern, labels)
        rows[option["text"]] = int(option["value"].split()[0])
    [counts] = queries(find("wait", HEATMAP))
    drawn = prometheus.ask(counts, board, scenario.start, at, **{"class": "interactive"})
    assert sorted(float(labels["le"]) for labels, _ in drawn)[rows["interactive"]] == 60
    assert rows.keys() == {"interactive", "long_running", "batch"}


def test_every_query_that_asks_for_exemplars_gets_trace_ids(scenario, prometheus):
    board = BOARDS["wait"]
    asking = [target for panel in panels(board) for target in queries(panel) if target["exemplar"]]
    assert asking
    for target in asking:
        query = interpolate(target["expr"], board)
        found = prometheus.api("query_exemplars", query=query, start=0, end=scenario.dead)
        assert re.fullmatch("[0-9a-f]{32}", found[0]["exemplars"][0]["labels"]["trace_id"])


@each_board
def test_an_incident_is_marked_with_its_cause_and_summary(scenario, prometheus, board):
    [annotation] = board["annotations"]["list"]
    target = annotation | {"instant": False}
    marks = partial(prometheus.ask, target, board, scenario.start)
    assert annotation["enable"]
    assert marks(scenario.idle) == marks(scenario.incident, job="another") == []
    [(labels, values)] = marks(scenario.incident, instance="full")
    assert set(values) == {1}
    assert legend(annotation, labels, "titleFormat") == "engine_errors"
    text = legend(annotation, labels, "textFormat")
    assert "failed (class interactive" in text
    assert text.endswith(labels["action"])
    assert [labels[key] for key in annotation["tagKeys"].split(",")] == ["chat", "full"]


def test_the_first_figure_names_the_open_incidents_cause(scenario, prometheus):
    panel = find("service-level", "Incident now")

    def words(at, **chosen):
        values = prometheus.read("service-level", panel["title"], at, **chosen)
        return {name: shown(panel, value) for name, value in values.items()}

    assert words(scenario.idle) == {"incident": ("None", "text")}
    assert words(scenario.incident) == {"engine_errors": ("Open", "red")}
    assert words(scenario.incident, instance="bare") == {}


def test_the_service_level_figures(scenario, prometheus):
    # One sidecar's series are scraped together, so their ratios are exact.
    read = partial(prometheus.read, "service-level", at=scenario.overloaded, instance="full")
    # Of the five misses, three are still waiting. The failure that was retried is not among them.
    # The retry that could not be linked is unmeasured, so it is neither on time nor a miss.
    assert read("On time, in this range") == pytest.approx({"interactive": 13 / 19, "batch": 1})
    assert read("Error budget left, $period") == pytest.approx(
        {"interactive": 1 - 5 / 1.8, "batch": 1}
    )
    goal = find("service-level", "Goal, last 5 minutes")
    assert {name: shown(goal, value) for name, value in read(goal["title"]).items()} == {
        "interactive": ("Missed", "red"),
        "batch": ("Met", "green"),
    }
    assert read("Overdue now") == {"overdue": 3}
    assert read("Wait unmeasured") == pytest.approx({"unmeasured": 1 / 19})
    assert read("Retries not linked") == pytest.approx({"not linked": 1 / 24})
    rates = read("Effective completion rate and every outcome")
    assert {
        name: value / rates["abandoned"] for name, value in rates.items() if value
    } == pytest.approx(
        {"completed": 17, "upstream_error": 1, "abandoned": 1, "effective completion rate": 15}
    )


def test_the_wait_figures(scenario, prometheus):
    read = partial(prometheus.read, "wait", at=scenario.overloaded, instance="full")
    oldest = read("Oldest waiter now")
    assert LATE < oldest.pop("interactive") < LATE + scenario.overloaded - scenario.idle
    assert oldest == {"batch": 0, "long_running": 0}
    assert 60 < read("Wait, p95")["interactive"] <= 120
    assert list(read("Most time goes to")) == ["before"]
    assert read("Gave up") == pytest.approx({"gave up": 1 / 19})
    assert read("Retry amplification") == pytest.approx({"amplification": 22 / 20})
    assert read("Mean time of a request, by phase")["before"] == pytest.approx(
        2 * LATE / 19, rel=0.1
    )
    assert read("Wait and target: $class", **{"class": "interactive"})["target"] == 60
    assert read("Wait, p95", model="another") == {}


def test_the_capacity_figures(scenario, prometheus):
    read = partial(prometheus.read, "capacity", at=scenario.overloaded)
    # Three that one engine reports, and one with no output at the engine that reports nothing.
    assert read("Backlog now") == {"backlog": 4}
    clears = find("capacity", "Backlog clears in")
    assert shown(clears, read(clears["title"])["time to clear"]) == ("Not clearing", "red")
    assert (
        shown(clears, read(clears["title"], at=scenario.idle)["time to clear"])[0] == "No backlog"
    )
    rates = read("Last 5 minutes", instance="full")
    assert rates["completed"] / rates["arrived"] == pytest.approx(17 / 24)
    assert read("Concurrency") == {"sent": 6, "running": 2}
    assert 0 < read("Fullest KV cache")["in use"] < 1
    assert read("GPU power") == {"full GPU 0": 250.5, "full GPU 0 limit": 700}
    assert read("Starts in this range") == {"cold starts": 2, "restarts": 0}
    assert read("Fullest KV cache", instance="bare") == read("GPU memory", instance="bare") == {}


def test_the_scheduling_figures(scenario, prometheus):
    read = partial(prometheus.read, "capacity", at=scenario.queue_full, instance="bare")

    def above_zero(title):
        return {name for name, value in read(title).items() if value > 0}

    assert list(read("Running against the limit").values()) == [1, 1]
    unlimited = read("Running against the limit", instance="full", at=scenario.overloaded)
    assert list(unlimited.values()) == [5]
    assert read("Queue against its bound") == {"bare": 1, "bare bound": 1}
    assert above_zero("Queued bodies") == {"bare"}
    assert above_zero("Expected wait") == {"interactive", "batch"}
    assert above_zero("Refusals by cause") == {"queue_full"}
    assert above_zero("Classes held") == {"long_running paused"}
    assert read("Overflow share") == pytest.approx({"batch": 1})
    assert above_zero("Overflow outcomes") == {"completed"}
    assert above_zero("Overflow charge") == {"USD"}
    assert read("Overflow share", instance="full") == {}


def test_the_cost_figures(scenario, prometheus):
    read = partial(prometheus.read, "capacity", at=scenario.overloaded, instance="full")
    assert read("Cost an hour") == pytest.approx(
        {"hardware, USD": 3600, "energy_measured, USD": 250.5}
    )
    assert read("Cost an hour", instance="bare")["energy_assumed, USD"] == pytest.approx(400)
    total = read("Cost in this range")["USD"]
    assert 0 < total < 1.2 * (scenario.overloaded - scenario.start)
    assert total / read("Cost per request")["USD"] == pytest.approx(24, rel=0.3)
    # Prometheus stretches a counter that began above zero a little more, but all counts alike.
    per_request = read("Cost per request")["USD"]
    assert read("Cost per on-time result")["USD"] == pytest.approx(per_request * 24 / 15)
    assert read("Cost per task")["USD"] == pytest.approx(per_request * 2)
    assert read("Cost of idle time")["USD"] + read("Cost of wasted work")["USD"] <= total * 1.001
    assert read("Cost per request", **{"class": "batch"}) == {"USD": pytest.approx(per_request)}
    assert read("Cost per request", at=scenario.idle) == {}


def test_the_team_figures(scenario, prometheus):
    read = partial(prometheus.read, "teams", at=scenario.queue_full, instance="full")
    # The late requests did their waiting before this engine had any work.
    caused = read("Caused the most waiting")
    assert next(iter(caused)) == "nobody"
    assert caused["nobody"] > 0.9
    assert read("Waited the most")["anonymous"] == pytest.approx(1, abs=0.01)
    assert sum(read("Waiting caused").values()) == pytest.approx(
        sum(read("Waiting suffered").values()), rel=0.05
    )
    on_time = read("Least often on time")
    assert list(on_time) == ["anonymous", "agents"]
    assert on_time["agents"] == 1
    requests = read("Requests", at=scenario.overloaded)
    assert requests["agents"] / requests["anonymous"] == pytest.approx(2 / 17)
    # A second costs a unit and a little energy, and these requests had the engine to themselves.
    cost, engine_time = read("Cost an hour", team="agents"), read("Engine time", team="agents")
    assert cost == {"agents, USD": pytest.approx(3850 * engine_time["agents"], rel=0.2)}


def test_what_is_down_does_not_pass_for_quiet(scenario, prometheus):
    down = partial(prometheus.read, "service-level", "Down now")
    assert down(scenario.loading) == {"sidecars": 0, "engines": 2}
    assert down(scenario.overloaded) == {"sidecars": 0, "engines": 0}
    assert down(scenario.dead) == {"sidecars": 1, "engines": 0}
    assert prometheus.read("service-level", "Overdue now", scenario.dead, instance="bare") == {}
    assert prometheus.read("capacity", "Backlog clears in", scenario.dead, instance="bare") == {}
