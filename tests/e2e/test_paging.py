"""An overload behind the real sidecar reaches a webhook through Prometheus and Alertmanager."""

import contextlib
import json
import re
import sys
import threading
from http.server import BaseHTTPRequestHandler, HTTPServer

import httpx
import pytest
import yaml

from sidecar.config.values import Duration
from tests.alerts.rules import FOLDER, RULE_FILES, load
from tests.alerts.servers import alertmanager, prometheus
from tests.e2e.processes import eventually, free_addresses, running, sidecar_process

# Every duration in the shipped files is divided by this, and nothing else in them is changed.
SPEED = 30
WAITING = 6


def sped_up(text):
    return re.sub(r"\b\d+[smhd]\b", lambda m: f"{Duration.parse(m[0]) * 1000 // SPEED:.0f}ms", text)


def with_durations_sped_up(node, key=""):
    if isinstance(node, dict):
        return {key: with_durations_sped_up(value, key) for key, value in node.items()}
    if isinstance(node, list):
        return [with_durations_sped_up(item) for item in node]
    if key == "expr":
        return re.sub(r"\[[\w:]+\]|offset \w+", lambda m: sped_up(m[0]), node)
    return sped_up(node) if key in ("for", "group_wait") or key.endswith("interval") else node


@contextlib.contextmanager
def webhook():
    received = []

    class Handler(BaseHTTPRequestHandler):
        def do_POST(self):
            body = self.rfile.read(int(self.headers["Content-Length"]))
            received.append(json.loads(body))
            self.send_response(200)
            self.end_headers()

    with HTTPServer(("127.0.0.1", 0), Handler) as server:
        threading.Thread(target=server.serve_forever, daemon=True).start()
        try:
            yield f"http://127.0.0.1:{server.server_port}", received
        finally:
            server.shutdown()


def alertmanager_config(pager):
    config = with_durations_sped_up(load(FOLDER / "alertmanager.yml"))
    [page] = [receiver for receiver in config["receivers"] if receiver["name"] == "page"]
    page["webhook_configs"] = [{"url": pager, "send_resolved": True}]
    return config


def prometheus_config(folder, sidecar, manager):
    def at(client):
        return {"static_configs": [{"targets": [client.base_url.netloc.decode()]}]}

    for file in RULE_FILES:
        (folder / file.name).write_text(yaml.safe_dump(with_durations_sped_up(load(file))))
    return {
        "global": {"scrape_interval": sped_up("15s")},
        "rule_files": [str(folder / "*.rules.yml")],
        "alerting": {"alertmanagers": [at(manager)]},
        "scrape_configs": [{"job_name": "chat", **at(sidecar.admin)}],
    }


@pytest.fixture
def stack():
    with contextlib.ExitStack() as stack:
        yield stack


def test_an_overload_is_one_page_and_then_resolves(stack, tmp_path_factory):
    start, folder = stack.enter_context, tmp_path_factory.mktemp
    [address] = free_addresses()
    engine = f"http://{address}"
    command = [sys.executable, "-m", "sidecar", "fake-engine", "--listen", address]
    start(
        running([*command, "--slots", 1, "--step", "200ms"], f"{engine}/health", folder("engine"))
    )
    settings = {
        "classes": {"interactive": {"targets": {"wait": sped_up("6s")}}},
        "probes": {"interval": sped_up("6s")},
    }
    sidecar = start(sidecar_process(folder("sidecar"), engine, **settings))
    pager, pages = start(webhook())
    manager = start(alertmanager(folder("alertmanager"), alertmanager_config(pager)))
    config = prometheus_config(folder("rules"), sidecar, manager)
    resend = f"--rules.alert.resend-delay={sped_up('1m')}"
    server = start(prometheus(folder("prometheus"), config, resend))
    http = start(httpx.Client(trust_env=False, timeout=60))

    def query(expr):
        return server.get("/api/v1/query", params={"query": expr}).json()["data"]["result"]

    def held_back():
        alerts = manager.get("/api/v2/alerts").json()
        return {a["labels"]["alertname"] for a in alerts if a["status"]["inhibitedBy"]}

    eventually(lambda: query("llm_sidecar:targets"), "the first scrape")
    eventually(
        lambda: server.get("/api/v1/alertmanagers").json()["data"]["activeAlertmanagers"],
        "Prometheus to find Alertmanager",
    )
    # The first takes the only slot, and keeps answering for as long as the test lasts.
    for number in range(1 + WAITING):
        messages = [{"role": "user", "content": f"Question {number}"}]
        body = {"messages": messages, "stream": True, "min_tokens": 10_000}
        start(http.stream("POST", f"{sidecar.url}/v1/chat/completions", json=body))

    [page] = eventually(lambda: pages, "the page")
    [alert] = page["alerts"]
    assert page["status"] == "firing"
    assert alert["labels"] == {
        "alertname": "LLMWaitTargetBreached",
        "severity": "critical",
        "job": "chat",
        "class": "interactive",
    }
    assert re.fullmatch(
        rf"{WAITING} interactive requests to chat are waiting past the target of [\d.]+m?s, "
        r"the oldest for \d.*s",
        alert["annotations"]["summary"],
    )
    assert sidecar.total("outcomes_total") == 0
    eventually(lambda: "LLMEngineQueueing" in held_back(), "the second alert to be held back")

    http.post(f"{engine}/simulated/settings", json={"slots": 1 + WAITING}).raise_for_status()
    eventually(lambda: pages[-1]["status"] == "resolved", "the page to resolve")
    eventually(lambda: not query('ALERTS{severity="critical"}'), "every alert to end")
    told = [(a["labels"]["alertname"], a["status"]) for page in pages for a in page["alerts"]]
    assert told == [("LLMWaitTargetBreached", "firing"), ("LLMWaitTargetBreached", "resolved")]
    groups = server.get("/api/v1/rules").json()["data"]["groups"]
    assert [r["name"] for g in groups for r in g["rules"] if r["health"] == "err"] == []
