"""No container is started. Compose resolves the file, and what can be is run as processes."""

import contextlib
import json
import re
import sys
from pathlib import Path

import httpx
import pytest
import yaml

from sidecar.config import load_config
from tests.deploy.tools import DEPLOY, run
from tests.e2e.processes import eventually, free_addresses, running
from tests.programs import ROOT, require

FOLDER = DEPLOY / "compose"


def resolve(**environment):
    file = FOLDER / "compose.yaml"
    text = run("docker-compose", "--file", file, "config", "--format=json", **environment)
    return json.loads(text)["services"]


@pytest.fixture(scope="module")
def services():
    return resolve()


def on_host(service, path):
    for mount in service["volumes"]:
        if mount["type"] == "bind" and Path(path).is_relative_to(mount["target"]):
            return Path(mount["source"], Path(path).relative_to(mount["target"]))
    raise AssertionError(f"{path} is not mounted")


def test_one_variable_chooses_the_users_server():
    sidecar = resolve(SIDECAR_UPSTREAM="http://host.docker.internal:11434")["sidecar"]
    config = load_config(on_host(sidecar, sidecar["command"][-1]), sidecar["environment"])
    assert config.upstreams[0].name == "host.docker.internal:11434"
    minutes, seconds = re.fullmatch(r"(\d+)m(\d+)s", sidecar["stop_grace_period"]).groups()
    assert int(minutes) * 60 + int(seconds) > config.shutdown.delay + config.shutdown.drain


def test_ports_are_on_loopback_and_mounted_files_exist(services):
    assert {p["host_ip"] for s in services.values() for p in s.get("ports", [])} == {"127.0.0.1"}
    mounts = [m for s in services.values() for m in s.get("volumes", []) if m["type"] == "bind"]
    assert [m["source"] for m in mounts if not Path(m["source"]).exists()] == []


def test_grafana_and_tempo_are_wired_to_each_other(services):
    def read(name):
        return yaml.safe_load((FOLDER / name).read_text())

    grafana, tempo = services["grafana"], read("tempo.yaml")
    [provider] = read("grafana-dashboards.yaml")["providers"]
    assert on_host(grafana, provider["options"]["path"]) == ROOT / "dashboards"
    home = grafana["environment"]["GF_DASHBOARDS_DEFAULT_HOME_DASHBOARD_PATH"]
    assert on_host(grafana, home).is_file()
    # Grafana supports no other role for visitors, and that one needs a login to open a trace.
    assert grafana["environment"]["GF_AUTH_ANONYMOUS_ORG_ROLE"] == "Viewer"
    assert "GF_AUTH_DISABLE_LOGIN_FORM" not in grafana["environment"]
    metrics, traces = read("grafana-datasources.yaml")["datasources"]
    assert metrics["jsonData"]["exemplarTraceIdDestinations"][0]["datasourceUid"] == traces["uid"]
    assert traces["url"] == f"http://tempo:{tempo['server']['http_listen_port']}"
    receiver = tempo["distributor"]["receivers"]["otlp"]["protocols"]["http"]["endpoint"]
    sent_to = services["sidecar"]["environment"]["OTEL_EXPORTER_OTLP_TRACES_ENDPOINT"]
    assert sent_to == f"http://{receiver.replace('0.0.0.0', 'tempo')}/v1/traces"


def test_prometheus_finds_the_sidecar_the_rules_and_alertmanager(services, tmp_path):
    names = ["fake-engine:8000", "sidecar:8800", "sidecar:8801", "alertmanager:9093", "tempo:4318"]
    *addresses, prometheus = free_addresses(len(names) + 1)
    engine, proxy, admin, alertmanager, _ = addresses
    sidecar, serve = [sys.executable, "-m", "sidecar"], services["sidecar"]
    moved = dict(zip(names, addresses, strict=True)) | {"0.0.0.0:8000": engine}
    moved |= {"=/prometheus": f"={tmp_path}/tsdb", "=/alertmanager": f"={tmp_path}/silences"}
    moved |= {"/etc/": f"{tmp_path}/etc/", "15s": "200ms"}

    def local(text):
        return re.sub("|".join(map(re.escape, moved)), lambda match: moved[match[0]], text)

    def start(name, command, ready, *flags, **environment):
        for mount in (m for m in services[name].get("volumes", []) if m["type"] == "bind"):
            source, target = Path(mount["source"]), Path(local(mount["target"]))
            target.parent.mkdir(parents=True, exist_ok=True)
            if source.is_dir():
                target.symlink_to(source)
            else:
                target.write_text(local(source.read_text()))
        (tmp_path / name).mkdir()
        command = [*command, *map(local, services[name]["command"]), *flags]
        stack.enter_context(running(command, f"http://{ready}", tmp_path / name, **environment))

    def ask(path, **query):
        return http.get(f"http://{prometheus}/api/v1/{path}", params=query).json()["data"]

    with contextlib.ExitStack() as stack, httpx.Client(trust_env=False) as http:
        for name, program, address in (
            ("alertmanager", "prometheus-alertmanager", alertmanager),
            ("prometheus", "prometheus", prometheus),
        ):
            start(name, [require(program)], f"{address}/-/ready", f"--web.listen-address={address}")
        start("fake-engine", sidecar, f"{engine}/health")
        variables = {name: local(value) for name, value in serve["environment"].items()}
        # Nothing stands for Tempo, so do not wait for it at exit.
        variables |= {"SIDECAR_STATE_DIR": tmp_path, "OTEL_EXPORTER_OTLP_TIMEOUT": "0.1"}
        listeners = ["--listen", proxy, "--admin-listen", admin]
        start("sidecar", sidecar, f"{admin}/readyz", *listeners, **variables)

        chat = {"model": "simulated", "messages": [{"role": "user", "content": "Hello"}]}
        http.post(f"http://{proxy}/v1/chat/completions", json=chat).raise_for_status()
        query = "llm_sidecar_wait_seconds_bucket"
        [series] = eventually(lambda: ask("query_exemplars", query=query), "an exemplar")
        sources = yaml.safe_load((FOLDER / "grafana-datasources.yaml").read_text())["datasources"]
        [link] = sources[0]["jsonData"]["exemplarTraceIdDestinations"]
        assert link["name"] in series["exemplars"][0]["labels"]
        loaded = {Path(group["file"]).name for group in ask("rules")["groups"]}
        assert loaded == {file.name for file in ROOT.glob("alerts/*.rules.yml")}
        [found] = eventually(lambda: ask("alertmanagers")["activeAlertmanagers"], "Alertmanager")
        assert http.get(found["url"]).is_success
