"""The webhook fires when the shipped rules do: it is given the cases that promtool is given."""

import re
from collections import defaultdict

import pytest
import yaml

from sidecar.config import Duration
from sidecar.telemetry.catalogue import CATALOGUE, PREFIX
from sidecar.telemetry.notify.alerts import Alerts
from sidecar.telemetry.notify.conditions import BREACH, DOWN, STALL, Subject, conditions
from sidecar.telemetry.notify.history import SeriesHistory
from sidecar.telemetry.notify.notifier import INTERVAL
from sidecar.telemetry.series import Series
from tests.alerts.rules import FOLDER

METRICS = {metric.name: metric for metric in CATALOGUE}
# What each rule sums over, and so what stands for one sidecar.
SCOPES = {
    BREACH: ("job", "namespace"),
    STALL: ("job", "namespace", "instance"),
    DOWN: ("job", "namespace"),
}
CASES = [
    pytest.param(case, check, id=f"{case['name']}: {check['alertname']} at {check['eval_time']}")
    for file in ("waiting.test.yml", "loads.test.yml")
    # As text, or `0x20` would be read as a number.
    for case in yaml.load((FOLDER / file).read_text(), yaml.BaseLoader)["tests"]
    for check in case.get("alert_rule_test", [])
    if check["alertname"] in SCOPES
]


def expand(values):
    """promtool's `START+STEPxTIMES`, with None for `stale` and `_xTIMES`."""
    expanded = []
    for term in values.split():
        if term == "stale" or term.startswith("_"):
            expanded += [None] * int(term.partition("x")[2] or 1)
        else:
            start, step, times = re.fullmatch(r"([\d.]+)\+?([\d.]*)x(\d+)", term).groups()
            expanded += [float(start) + float(step or 0) * i for i in range(int(times) + 1)]
    return expanded


def put(series, name, labels, value):
    metric = METRICS[re.sub("_(sum|count)$", "", name)]
    key = tuple(labels.get(label, "") for label in metric.labels)
    if metric.kind != "histogram":
        series.add(metric, key, value)
    elif name.endswith("_sum"):
        series.histogram(metric, key, ()).total = value
    else:
        series.histogram(metric, key, ()).counts = [value]


def firing(inputs, until):
    past, alerts = SeriesHistory(), Alerts()
    for step in range(int(until / INTERVAL) + 1):
        series = Series()
        for name, labels, values in inputs:
            if (value := values[min(step, len(values) - 1)]) is not None:
                put(series, name, labels, value)
        past.add(now := step * INTERVAL, series)
        alerts.update(conditions(past), now, now)
    return {alert.subject.alertname for alert in alerts.due(now, None) if not alert.resolved_wall}


@pytest.mark.parametrize(("case", "check"), CASES)
def test_it_agrees_with_the_rules(case, check):
    assert Duration.parse(case["interval"]) == INTERVAL
    name, until = check["alertname"], Duration.parse(check["eval_time"])

    def scope(labels):
        return tuple(labels.get(label) for label in SCOPES[name])

    sidecars = defaultdict(list)
    for given in case["input_series"]:
        labels = dict(re.findall(r'(\w+)="([^"]*)"', given["series"]))
        metric = given["series"].partition("{")[0]
        sidecars[scope(labels)].append((metric, labels, expand(given["values"])))
    expected = {scope(alert["exp_labels"]) for alert in check.get("exp_alerts", [])}
    assert {key for key, inputs in sidecars.items() if name in firing(inputs, until)} == expected


@pytest.mark.parametrize(
    ("up", "loading", "restarts", "silent_at", "fires_at"),
    [
        pytest.param("1x3 0x1", "0x3 1x1", "0x1", 15 * 60, 17 * 60, id="a load that never ends"),
        pytest.param("0x1", "0x1", "0x1", 15 * 60, 17 * 60, id="never up"),
        pytest.param("1x3 0x1", "0x3 1x1", "0x7 1x7 2x7 3x1", 6 * 60, 7 * 60, id="a crash loop"),
    ],
)
def test_loading_is_an_excuse_only_for_so_long(up, loading, restarts, silent_at, fires_at):
    labels = {"upstream": "u", "class": "chat", "objective": "wait", "phase": "awaiting_output"}
    given = {
        "upstream_up": up,
        "upstream_loading": loading,
        "engine_restarts_total": restarts,
        "overdue_requests": "0x3 5x1",
        "in_flight_requests": "5x1",
    }
    inputs = [(PREFIX + name, labels, expand(values)) for name, values in given.items()]
    assert firing(inputs, silent_at) == set()
    assert BREACH in firing(inputs, fires_at)


@pytest.mark.parametrize(
    ("upstreams", "failed", "minutes"),
    [("u", 3, 2), ("uv", 0, 2), ("u", 2, 10)],
    ids=["requests fail", "several engines", "a lone engine that few call"],
)
def test_an_engine_that_went_down_is_reported(upstreams, failed, minutes):
    inputs = [(f"{PREFIX}upstream_up", {"upstream": u}, expand("1x3 0x1")) for u in upstreams]
    errors = {"class": "chat", "outcome": "upstream_error"}
    inputs.append((f"{PREFIX}outcomes_total", errors, expand(f"0x3 {failed}x1")))
    due = 60 + minutes * 60
    assert (firing(inputs, due - INTERVAL), firing(inputs, due)) == (set(), {DOWN})


def test_a_recovery_that_nobody_accepts_is_given_up_after_an_hour():
    alerts = Alerts()
    for now in (0, 30):
        alerts.update({Subject(STALL, "upstream", "u"): "stalled"}, now, now)
    for now, left in ((45, 1), (3645, 1), (3660, 0)):
        alerts.update({}, now, now)
        assert len(alerts.due(now, None)) == left
