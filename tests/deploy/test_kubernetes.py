"""What must hold for both the kustomize component and the Helm chart."""

import copy
import json
import subprocess
import sys

import pytest
import yaml

from sidecar.config import load_config
from tests.deploy.tools import ToolError, every, only, pod, sidecar_settings, workload
from tests.programs import ROOT


def test_the_components_rules_and_dashboards_are_current():
    script = ROOT / "scripts/update-kustomize-monitoring"
    subprocess.run([sys.executable, script, "--check"], check=True)


@pytest.mark.parametrize("flags", [[], ["--server-side"]], ids=["client_side", "server_side"])
def test_the_api_server_accepts_it_under_the_restricted_profile(cluster, rendered, flags):
    assert len(cluster.dry_run(rendered, *flags)) == len(rendered)


def test_the_dry_run_can_fail(cluster, chart):
    deployment, monitor = copy.deepcopy([only("Deployment", chart), only("PodMonitor", chart)])
    del pod([deployment])["containers"][0]["securityContext"]
    with pytest.raises(ToolError, match='would violate PodSecurity "restricted'):
        cluster.dry_run([deployment])
    monitor["spec"]["endpoints"] = []
    with pytest.raises(ToolError, match=r'unknown field "spec\.endpoints"'):
        cluster.dry_run([monitor])


def test_it_holds_every_rule_file_unchanged(rendered):
    files = [yaml.safe_load(file.read_bytes()) for file in ROOT.glob("alerts/*.rules.yml")]
    specs = [rule["spec"] for rule in every("PrometheusRule", rendered)]
    assert files
    assert sorted(specs, key=first_group) == sorted(files, key=first_group)


def first_group(spec):
    return spec["groups"][0]["name"]


def test_it_holds_every_dashboard_where_grafana_looks(rendered):
    found = {
        name.removeprefix("llm-slo-sidecar-"): json.loads(text)
        for config_map in every("ConfigMap", rendered)
        if config_map["metadata"].get("labels", {}).get("grafana_dashboard") == "1"
        for name, text in config_map["data"].items()
    }
    assert found
    assert found == {f.name: json.loads(f.read_bytes()) for f in ROOT.glob("dashboards/*.json")}


@pytest.mark.parametrize(
    ("name", "release"), [("component", "monitoring"), ("chart", "kube-prometheus-stack")]
)
def test_prometheus_selects_the_monitor_and_the_rules(request, name, release):
    rendered = request.getfixturevalue(name)
    selected = [only("PodMonitor", rendered), *every("PrometheusRule", rendered)]
    assert {found["metadata"]["labels"]["release"] for found in selected} == {release}


def test_the_service_and_the_monitor_reach_the_sidecars_listeners(rendered, tmp_path):
    config = loaded_config(rendered, tmp_path)
    labels = workload(rendered)["spec"]["template"]["metadata"]["labels"]
    ports = {p["name"]: p["containerPort"] for p in pod(rendered)["containers"][-1]["ports"]}
    service, monitor = only("Service", rendered)["spec"], only("PodMonitor", rendered)["spec"]
    assert service["selector"].items() <= labels.items()
    assert monitor["selector"]["matchLabels"].items() <= labels.items()
    assert ports[service["ports"][0]["targetPort"]] == config.listen.port
    assert ports[monitor["podMetricsEndpoints"][0]["port"]] == config.admin_listen.port
    assert config.listen.host == config.admin_listen.host == "0.0.0.0"


def test_the_state_folder_is_on_a_claim_that_the_sidecar_may_write(rendered):
    mounts = pod(rendered)["containers"][-1]["volumeMounts"]
    [name] = [m["name"] for m in mounts if m["mountPath"] == "/var/lib/llm-slo-sidecar"]
    claims = {c["metadata"]["name"] for c in every("PersistentVolumeClaim", rendered)}
    own = [
        c["metadata"]["name"] for c in workload(rendered)["spec"].get("volumeClaimTemplates", [])
    ]
    volumes = [v for v in pod(rendered)["volumes"] if v["name"] == name]
    assert (
        own == [name] if not volumes else volumes[0]["persistentVolumeClaim"]["claimName"] in claims
    )
    assert pod(rendered)["securityContext"]["fsGroup"]


def test_the_grace_period_outlasts_the_drain(rendered, tmp_path):
    shutdown = loaded_config(rendered, tmp_path).shutdown
    assert shutdown.delay > 0
    assert pod(rendered)["terminationGracePeriodSeconds"] >= shutdown.delay + shutdown.drain + 10


def loaded_config(rendered, folder):
    text, variables = sidecar_settings(rendered)
    (folder / "config.yaml").write_text(text)
    return load_config(folder / "config.yaml", variables)
