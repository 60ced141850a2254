import json
import shutil
import subprocess

import pytest
import yaml

from sidecar import __version__
from tests.deploy.tools import (
    CHART,
    REQUIRED_VALUES,
    ToolError,
    helm,
    only,
    pod,
    run,
    sidecar_settings,
    workload,
)
from tests.programs import ROOT

OFF = {"enabled": False}
NO_MONITORING = {"podMonitor": OFF, "rules": OFF, "dashboards": OFF}


def test_it_passes_lint_and_names_this_version(chart):
    run("helm", "lint", "--strict", CHART, "--values", "-", stdin=yaml.safe_dump(REQUIRED_VALUES))
    assert pod(chart)["containers"][0]["image"] == f"example.com/sidecar:{__version__}"


def test_a_package_carries_the_rules_and_dashboards(chart, tmp_path):
    run("helm", "package", CHART, "--destination", tmp_path)
    assert helm(*tmp_path.glob("*.tgz")) == chart


def test_a_copy_that_lost_its_links_says_so(tmp_path):
    shutil.copytree(CHART, tmp_path / "chart", ignore=shutil.ignore_patterns("alerts"))
    with pytest.raises(ToolError, match="the chart has no rule files"):
        helm(tmp_path / "chart")


def test_it_can_do_without_the_prometheus_operator():
    kinds = sorted(found["kind"] for found in helm(**NO_MONITORING))
    assert kinds == ["ConfigMap", "Deployment", "PersistentVolumeClaim", "Service"]


@pytest.mark.parametrize(
    ("values", "message"),
    [
        ({"upstream": ""}, "set upstream to the LLM server's URL"),
        ({"persistence": {"existingClaim": "a", "mode": "perReplica"}}, "is one claim"),
        ({"release": "a" * 40, "replicas": 2}, "too long a name for a StatefulSet"),
        ({"image": {}}, "set image.repository"),
        ({"persistance": {"enabled": True}}, "'persistance' not allowed"),
        ({"shutdown": {"drainSeconds": "5m"}}, "drainSeconds.*want integer"),
        ({"config": {"shutdown": {"drain": "1h"}}}, "config.shutdown would be ignored"),
    ],
)
def test_a_mistake_in_the_values_is_named(values, message):
    with pytest.raises(ToolError, match=message):
        helm(**values)


def test_every_value_at_once_is_accepted(cluster):
    config = {"class_rules": [{"class": "batch", "headers": {"X-Job": "{{ .Values }}: #*"}}]}
    rendered = helm(
        release="a" * 53,
        config=config,
        image={"repository": "example.com/sidecar", "tag": "7", "pullSecrets": [{"name": "pull"}]},
        env=[{"name": "SIDECAR_LISTEN", "value": "[::]:8800"}],
        envFrom=[{"secretRef": {"name": "token"}}],
        volumes=[{"name": "ca", "secret": {"secretName": "ca"}}],
        volumeMounts=[{"name": "ca", "mountPath": "/etc/ca"}],
        shutdown={"drainSeconds": 3600},
        persistence={"enabled": True, "storageClass": "fast"},
        prometheusLabels={"release": 2026},
        podLabels={"team": "llm"},
        podAnnotations={"note": "a: b"},
        nodeSelector={"pool": "gpu"},
        tolerations=[{"operator": "Exists"}],
    )
    assert len(cluster.dry_run(rendered, "--server-side")) == len(rendered)
    text, variables = sidecar_settings(rendered)
    assert yaml.safe_load(text) == config
    assert variables["SIDECAR_LISTEN"] == "[::]:8800"
    assert variables["SIDECAR_SHUTDOWN__DRAIN"] == "3600s"
    assert pod(rendered)["terminationGracePeriodSeconds"] == 3630


def test_an_existing_claim_is_used_and_not_made():
    rendered = helm(persistence={"existingClaim": "old"}, **NO_MONITORING)
    assert pod(rendered)["volumes"][1]["persistentVolumeClaim"] == {"claimName": "old"}
    assert "PersistentVolumeClaim" not in {found["kind"] for found in rendered}


def test_rollback_restores_the_settings_and_the_journal_outlives_the_release(cluster):
    def install(wait):
        config = {"classes": {"interactive": {"targets": {"wait": wait}}}}
        values = json.dumps(REQUIRED_VALUES | {"config": config})
        cluster.run("helm", "upgrade", "--install", "kept", CHART, "--values", "-", stdin=values)
        return live()

    def live():
        kinds = "deployments,configmaps,persistentvolumeclaims"
        selector = "--selector=app.kubernetes.io/instance=kept"
        return json.loads(cluster.run("kubectl", "get", kinds, selector, "--output=json"))["items"]

    def template(found):
        return only("Deployment", found)["spec"]["template"]

    first, second = install("5s"), install("2s")
    assert template(first) != template(second)
    cluster.run("helm", "rollback", "kept")
    restored = live()
    assert template(restored) == template(first)
    assert "wait: 5s" in sidecar_settings(restored)[0]

    cluster.run("helm", "uninstall", "kept")
    [claim] = live()
    assert claim["kind"] == "PersistentVolumeClaim"
    assert "deletionTimestamp" not in claim["metadata"]
    again = only("PersistentVolumeClaim", install("5s"))
    assert again["metadata"]["uid"] == claim["metadata"]["uid"]


@pytest.mark.parametrize(
    ("replicas", "persistence", "kind", "shares_a_node"),
    [
        (1, {}, "Deployment", True),
        (3, {}, "StatefulSet", False),
        (1, {"mode": "perReplica"}, "StatefulSet", False),
        (3, {"mode": "shared"}, "Deployment", True),
        (3, {"existingClaim": "old"}, "Deployment", True),
        (3, OFF, "Deployment", False),
    ],
)
def test_pods_share_a_node_only_if_they_share_a_claim(
    cluster, replicas, persistence, kind, shares_a_node
):
    rendered = helm(replicas=replicas, persistence=persistence, **NO_MONITORING)
    assert workload(rendered)["kind"] == kind
    assert ("affinity" in pod(rendered)) == shares_a_node
    assert any("persistentVolumeClaim" in v for v in pod(rendered)["volumes"]) == shares_a_node
    assert any("emptyDir" in v for v in pod(rendered)["volumes"]) == (persistence == OFF)
    assert len(cluster.dry_run(rendered)) == len(rendered)


@pytest.fixture
def released(tmp_path):
    """The chart as it was before its state outlived the pod by default."""
    command = ["git", "archive", "fad50d7", "deploy/helm", "alerts", "dashboards"]
    archive = subprocess.run(command, cwd=ROOT, capture_output=True)
    if archive.returncode:
        pytest.skip("this checkout lacks the released commit")
    subprocess.run(["tar", "-x", "-C", tmp_path], input=archive.stdout, check=True)
    return tmp_path / CHART.relative_to(ROOT)


def upgrade(cluster, release, chart, *flags, **values):
    """Returns the release's workloads and claims, by kind."""
    text = json.dumps(REQUIRED_VALUES | NO_MONITORING | values)
    cluster.run("helm", "upgrade", "--install", release, chart, *flags, "--values", "-", stdin=text)
    kinds = "deployments,statefulsets,persistentvolumeclaims"
    selector = f"--selector=app.kubernetes.io/instance={release}"
    found = json.loads(cluster.run("kubectl", "get", kinds, selector, "--output=json"))["items"]
    return {each["kind"]: each for each in found}


def test_one_released_replica_gains_a_claim(cluster, released):
    before, after = upgrade(cluster, "one", released), upgrade(cluster, "one", CHART)
    assert after.keys() == {"Deployment", "PersistentVolumeClaim"}
    assert after["Deployment"]["metadata"]["uid"] == before["Deployment"]["metadata"]["uid"]
    state = {"name": "sidecar-state", "persistentVolumeClaim": {"claimName": "one-llm-slo-sidecar"}}
    assert state in pod(after.values())["volumes"]


def test_released_replicas_serve_until_those_with_claims_are_ready(cluster, released):
    before = upgrade(cluster, "many", released, replicas=3)
    assert upgrade(cluster, "many", CHART, "--reuse-values").keys() == {"Deployment"}
    for _ in range(2):
        during = upgrade(cluster, "many", CHART, replicas=3)
        assert during.keys() == {"Deployment", "StatefulSet"}
        assert pod([during["Deployment"]]) == pod(before.values())
    ready = json.dumps({"status": {"replicas": 3, "readyReplicas": 3}})
    name = "statefulset/many-llm-slo-sidecar"
    cluster.run("kubectl", "patch", name, "--subresource=status", "--type=merge", "-p", ready)
    assert upgrade(cluster, "many", CHART, replicas=3).keys() == {"StatefulSet"}
