"""The heatmap's target line: which row it is on, and the frame that Grafana draws it from."""

import json

import pytest

from tests.alerts.rules import VERSIONS, program, run
from tests.dashboards.boards import BOARDS, HEATMAP, find, target_rows_query, variables
from tests.dashboards.test_arithmetic import samples

# As text, 10 sorts before 2.5.
EDGES = ("0.001", "0.1", "2.5", "3.3", "10.0", "120.0", "+Inf")


def sidecar(name, target, edges=EDGES, values="1x20", **where):
    where["class"] = name
    buckets = [samples("wait_seconds_bucket", values, le=edge, **where) for edge in edges]
    targets = [samples("slo_target_seconds", target, objective="wait", **where)] if target else []
    return [samples("slo_goal_ratio", values, **where), *buckets, *targets]


@pytest.mark.parametrize("version", VERSIONS)
def test_each_class_has_the_row_of_its_own_target(version, tmp_path):
    inputs = [
        *sidecar("lowest", "0.001x20"),
        *sidecar("odd", "3.3x20"),
        *sidecar("highest", "120x20"),
        *sidecar("reloaded", "2.5x9 10x10"),
        *sidecar("replaced", "2.5x9 stale", values="1x9 stale"),
        *sidecar("replaced", "10x20", instance="2"),
        *sidecar("stopped", "2.5x9 stale", values="1x9 stale"),
        *sidecar("fleet", "10x20"),
        *sidecar("fleet", "10x20", edges=("5.0", *EDGES), instance="2"),
        *sidecar("no-target", None),
        *sidecar("no-requests", "10x20", edges=()),
    ]
    rows = {"lowest": 0, "odd": 3, "highest": 5, "reloaded": 4, "replaced": 4, "stopped": 2}
    # The last two are below the axis.
    rows |= {"fleet": 5, "no-target": -2, "no-requests": -2}
    wanted = [{"labels": f'{{option="{row} {name}"}}', "value": 1} for name, row in rows.items()]
    query = f"group by (option) ({target_rows_query()})"
    check = {"expr": query, "eval_time": "20m", "exp_samples": wanted}
    test = {"interval": "1m", "input_series": inputs, "promql_expr_test": [check]}
    (tmp_path / "test.yml").write_text(json.dumps({"tests": [test]}))
    run(program("promtool", version), "test", "rules", tmp_path / "test.yml")


def test_the_frame_has_all_that_grafana_reads_to_draw_a_flat_rectangle():
    panel = find("wait", HEATMAP)
    [frame] = panel["targets"][-1]["snapshot"]
    schema = frame["schema"]
    assert (schema["name"], schema["meta"]) == ("xymark", {"dataTopic": "annotations"})
    given = [field["name"] for field in schema["fields"]]
    assert set(given) == {"time", "color", "lineWidth", "lineStyle", "fillOpacity"}
    assert [len(values) for values in frame["data"]["values"]] == [1] * len(given)
    added = {}
    for step in panel["transformations"]:
        assert (step["topic"], step["filter"]["options"]) == ("annotations", schema["refId"])
        added[step["options"]["alias"]] = step["options"]["binary"]["left"]["fixed"]
    row = f"${{{panel['repeat']}}}"
    assert added == {"xMin": "${__from}", "xMax": "${__to}", "yMin": row, "yMax": row}
    assert variables(BOARDS["wait"])[panel["repeat"]]["current"]["value"] == "$__all"
