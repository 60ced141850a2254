"""The KEDA and HPA manifests, and what they expect of the rules."""

import re

import numpy as np
import pytest
import yaml

from sidecar.planning.forecast import cron
from sidecar.planning.forecast.autoscaler import STABILISATION_S
from sidecar.planning.forecast.hours import WEEK, Hours
from tests.alerts.rules import RULES
from tests.deploy.tools import DEPLOY, ToolError, workload

# The `keda:"name=..."` tags of pkg/scalers/{prometheus,cron}_scaler.go after KEDA 2.20. The API
# server takes any key in a trigger's metadata.
REQUIRED = {
    "prometheus": {"serverAddress", "query", "threshold"},
    "cron": {"start", "end", "timezone", "desiredReplicas"},
}
OPTIONAL = {"ignoreNullValues"}


def manifest(name):
    return yaml.safe_load((DEPLOY / "autoscaling" / f"{name}.yaml").read_text())


@pytest.fixture
def keda():
    scaled, hours = manifest("keda"), Hours.around(1.8e9, "Europe/Paris")
    scaled["spec"]["triggers"] += cron.weekly_triggers(1 + np.arange(WEEK) % 24 // 9, 300, hours, 0)
    scaled["spec"]["triggers"] += cron.dated_triggers(np.array([0, 5, 0]), 300, hours, 0)
    return scaled


def test_the_api_server_accepts_both_with_a_forecasts_triggers(cluster, keda):
    assert len(cluster.dry_run([keda, manifest("hpa")])) == 2
    keda["spec"]["triggers"][-1]["metadata"]["desiredReplicas"] = 5
    with pytest.raises(ToolError, match="must be of type string"):
        cluster.dry_run([keda])


def test_triggers_have_the_keys_that_keda_reads(keda):
    for trigger in keda["spec"]["triggers"]:
        assert set(trigger["metadata"]) - OPTIONAL == REQUIRED[trigger["type"]]


def test_both_take_the_rules_figure_as_the_number_of_replicas(component):
    name = workload(component)["metadata"]["name"]
    keda, hpa = manifest("keda")["spec"], manifest("hpa")["spec"]
    [trigger], [metric] = keda["triggers"], hpa["metrics"]
    [adapter] = manifest("adapter-values")["rules"]["external"]
    recorded = {rule.get("record") for rule in RULES}
    for query in (trigger["metadata"]["query"], adapter["seriesQuery"]):
        assert re.search(r"llm_sidecar:\w+", query)[0] in recorded
    assert re.match(adapter["name"]["matches"], adapter["seriesQuery"].partition("{")[0])
    assert metric["external"]["metric"] == {
        "name": adapter["name"]["as"],
        "selector": {"matchLabels": {"workload": name}},
    }
    assert f'workload="{name}"' in trigger["metadata"]["query"]
    assert (trigger["metricType"], trigger["metadata"]["threshold"]) == ("AverageValue", "1")
    assert metric["external"]["target"] == {"type": "AverageValue", "averageValue": "1"}
    target = {"apiVersion": "apps/v1", "kind": workload(component)["kind"], "name": name}
    assert keda["scaleTargetRef"] == hpa["scaleTargetRef"] == target


def test_both_behave_as_plan_simulates():
    keda = manifest("keda")["spec"]["advanced"]["horizontalPodAutoscalerConfig"]
    simulated = {"scaleDown": {"stabilizationWindowSeconds": STABILISATION_S}}
    assert keda["behavior"] == manifest("hpa")["spec"]["behavior"] == simulated
