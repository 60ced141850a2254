import copy
import os
import re
import subprocess
import sys

import httpx
import pytest
import yaml

from tests.deploy.tools import DEPLOY, every, kustomize, objects, only, pod, sidecar_settings
from tests.e2e.processes import eventually, free_addresses, running

LABEL = "llm-slo-sidecar/engine"
KEEP = {"llm-slo-sidecar/keep": "deployment"}


@pytest.fixture
def base():
    return objects((DEPLOY / "kustomize-example/vllm.yaml").read_text())


@pytest.fixture
def inject(tmp_path):
    def build(resources, part="sidecar", **more):
        (tmp_path / "base.yaml").write_text(yaml.safe_dump_all(resources))
        component = os.path.relpath(DEPLOY / "kustomize" / part, tmp_path)
        kustomization = {"resources": ["base.yaml"], "components": [component], **more}
        (tmp_path / "kustomization.yaml").write_text(yaml.safe_dump(kustomization))
        return kustomize(tmp_path)

    return build


def test_the_engine_gains_only_a_flag_and_a_hook(base, inject):
    [before] = pod(base)["containers"]
    before["lifecycle"] = {"postStart": {"exec": {"command": ["warm-up"]}}}
    rendered = inject(base)
    engine, sidecar = pod(rendered)["containers"]
    assert engine["args"].pop() == "--enable-per-request-metrics"
    assert engine["lifecycle"].pop("preStop")
    assert engine == before
    assert sidecar["name"] == "llm-slo-sidecar"
    assert pod(base)["volumes"][0] in pod(rendered)["volumes"]
    assert {found["kind"] for found in rendered} == {"ConfigMap", "StatefulSet", "Service"}


def test_another_engine_gets_no_flag(base, inject):
    only("Deployment", base)["metadata"]["labels"][LABEL] = "other"
    del pod(base)["containers"][0]["args"]
    engine, _ = pod(inject(base))["containers"]
    assert "args" not in engine
    assert engine["lifecycle"]["preStop"]


@pytest.mark.parametrize("kind", ["Deployment", "Service"])
def test_what_has_no_label_is_left_alone(base, inject, kind):
    del only(kind, base)["metadata"]["labels"]
    assert only(kind, inject(base)) == only(kind, base)


def test_a_namespace_and_a_prefix_keep_the_config_attached(base, inject):
    rendered = inject(base, namespace="llm", namePrefix="blue-")
    text, _ = sidecar_settings(rendered)
    assert yaml.safe_load(text)["request_usage"] is True


def test_a_change_of_settings_rolls_the_pods(base, inject, component):
    assert "wait: 3s" in sidecar_settings(component)[0]
    assert pod(component)["volumes"] != pod(inject(base))["volumes"]


def documented(word):
    page = (DEPLOY.parent / "docs/reference/deploy.md").read_text()
    [example] = [b for b in re.findall(r"```yml\n(.*?)```", page, re.DOTALL) if word in b]
    return yaml.safe_load(example)


def test_each_model_and_replica_has_a_claim_of_its_own_on_any_node(base, inject, cluster):
    first = only("Deployment", base)
    first["spec"] |= {"strategy": {"type": "Recreate"}, "progressDeadlineSeconds": 900}
    second = copy.deepcopy(first)
    second["metadata"]["name"] = "other"
    rendered = inject([*base, second], **documented("storageClassName"))
    assert len(cluster.dry_run(rendered)) == len(rendered)
    made = every("StatefulSet", rendered)
    assert {each["metadata"]["name"] for each in made} == {"vllm", "other"}
    for each in made:
        [claim] = each["spec"]["volumeClaimTemplates"]
        assert claim["spec"]["storageClassName"] == "fast"
        assert "affinity" not in pod([each])


def test_a_label_keeps_the_deployment_and_needs_no_storage(base, inject, cluster):
    only("Deployment", base)["metadata"]["labels"] |= KEEP
    rendered = inject(base)
    assert {found["kind"] for found in rendered} == {"ConfigMap", "Deployment", "Service"}
    assert {"name": "sidecar-state", "emptyDir": {}} in pod(rendered)["volumes"]
    assert pod(rendered)["securityContext"] == pod(base)["securityContext"]
    assert len(cluster.dry_run(rendered)) == len(rendered)


def test_the_documented_patch_gives_a_kept_deployment_a_claim(base, inject, cluster):
    only("Deployment", base)["metadata"]["labels"] |= KEEP
    rendered = inject(base, **documented("claimName"))
    [state] = [volume for volume in pod(rendered)["volumes"] if volume["name"] == "sidecar-state"]
    assert state.keys() == {"name", "persistentVolumeClaim"}
    assert len(cluster.dry_run(rendered)) == len(rendered)


@pytest.mark.parametrize("owner", ["ReplicaSet;llama-70b-5d8c7f9b64", "StatefulSet;llama-70b"])
def test_each_workload_is_a_job_of_its_own(component, owner):
    [rule] = every("PodMonitor", component)[0]["spec"]["podMetricsEndpoints"][0]["relabelings"]
    job = re.fullmatch(rule["regex"], owner).expand(rule["replacement"].replace("$", "\\"))
    assert job == "llm-slo-sidecar/llama-70b"


@pytest.fixture
def started(component, tmp_path):
    """The pod's two containers as processes, with only their addresses and the delay changed."""
    text, variables = sidecar_settings(component)
    engine, proxy, admin = free_addresses(3)
    (tmp_path / "config.yaml").write_text(text.replace("127.0.0.1:8000", engine))
    variables |= {"SIDECAR_LISTEN": proxy, "SIDECAR_ADMIN_LISTEN": admin}
    variables |= {"SIDECAR_SHUTDOWN__DELAY": "0", "SIDECAR_STATE_DIR": tmp_path}
    hook = pod(component)["containers"][0]["lifecycle"]["preStop"]["exec"]["command"]
    # Each `sleep` says so, and lasts until the test answers.
    script = "sleep() { echo asleep; read -r || exit; }\n" + hook[-1].replace(
        "8801", admin.split(":")[1]
    )
    (tmp_path / "engine").mkdir()
    command = [sys.executable, "-m", "sidecar"]
    fake_engine = [*command, "fake-engine", "--listen", engine, "--request-metrics"]
    serve = [*command, "serve", "--config", tmp_path / "config.yaml"]
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "text": True, "bufsize": 1}
    with (
        running(fake_engine, f"http://{engine}/health", tmp_path / "engine"),
        running(serve, f"http://{admin}/readyz", tmp_path, **variables) as sidecar,
        subprocess.Popen([*hook[:-1], script], **pipes) as pre_stop,
        httpx.Client(trust_env=False, timeout=60) as http,
    ):
        assert pre_stop.stdout.readline() == "asleep\n"
        yield http, (engine, proxy, admin), sidecar, pre_stop


def keeps_waiting(pre_stop):
    pre_stop.stdin.write("\n")
    return pre_stop.stdout.readline() == "asleep\n"


def test_at_roll_out_the_engine_is_kept_until_the_last_stream_has_ended(started):
    http, (engine, proxy, admin), sidecar, pre_stop = started
    chat = {"model": "simulated", "stream": True, "messages": [{"role": "user", "content": "Hi"}]}
    http.post(f"http://{engine}/simulated/faults", json={"freeze_rate": 1}).raise_for_status()
    with http.stream("POST", f"http://{proxy}/v1/chat/completions", json=chat) as response:
        sidecar.terminate()
        eventually(lambda: http.get(f"http://{admin}/readyz").is_error, "the drain")
        assert keeps_waiting(pre_stop)
        assert keeps_waiting(pre_stop)
        http.delete(f"http://{engine}/simulated/faults").raise_for_status()
        assert response.read().endswith(b"data: [DONE]\n\n")
    assert sidecar.wait() == 0
    assert not keeps_waiting(pre_stop)
    assert pre_stop.wait() == 0


def test_an_engine_that_is_restarted_alone_is_not_held_back(started):
    *_, pre_stop = started
    assert not keeps_waiting(pre_stop)
    assert pre_stop.wait() == 0
