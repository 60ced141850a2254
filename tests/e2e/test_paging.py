"""From failing requests to one page and its end, through real Prometheus and Alertmanager.

The rules and the routing are the shipped ones. Only the sidecar is on a fake clock.
"""

import asyncio
import contextlib
import json
import threading
from datetime import datetime
from http.server import BaseHTTPRequestHandler, HTTPServer

import pytest

from tests.alerts.rules import FOLDER, VERSIONS, load
from tests.alerts.servers import alertmanager, prometheus
from tests.e2e.processes import eventually, free_addresses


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
    config = load(FOLDER / "alertmanager.yml")
    [page] = [receiver for receiver in config["receivers"] if receiver["name"] == "page"]
    page["webhook_configs"] = [{"url": pager, "send_resolved": True}]
    return config


def prometheus_config(sidecar, manager):
    def at(address):
        return {"static_configs": [{"targets": [address]}]}

    return {
        "global": {"scrape_interval": "1s"},
        "rule_files": [str(FOLDER / "*.rules.yml")],
        "alerting": {"alertmanagers": [at(manager.base_url.netloc.decode())]},
        "scrape_configs": [{"job_name": "chat", **at(sidecar)}],
    }


async def soon(read, what):
    """Waits in a thread, so that the sidecar goes on answering."""
    return await asyncio.to_thread(eventually, read, what)


@pytest.fixture
def stack():
    with contextlib.ExitStack() as stack:
        yield stack


@pytest.mark.parametrize("version", VERSIONS)
async def test_a_failing_engine_is_one_page_that_outlasts_a_restart_and_then_resolves(
    rig, stack, tmp_path_factory, version
):
    start, folder = stack.enter_context, tmp_path_factory.mktemp
    [admin] = free_addresses()
    rig.upstream.probe_replies["/health"] = ({}, 200)
    await rig.start(admin_listen=admin)
    await rig.ready()
    pager, pages = start(webhook())
    manager = start(alertmanager(folder("alertmanager"), alertmanager_config(pager), version))
    config = prometheus_config(admin, manager)
    server = start(prometheus(folder("prometheus"), config, version=version))

    def query(expr):
        return server.get("/api/v1/query", params={"query": expr}).json()["data"]["result"]

    def groups():
        return server.get("/api/v1/rules").json()["data"]["groups"]

    def evaluated_at():
        [group] = [each for each in groups() if each["name"] == "llm-sidecar-incidents"]
        return datetime.fromisoformat(group["lastEvaluation"]).timestamp()

    async def rules_have_seen(condition):
        [found] = await soon(lambda: query(condition), condition)
        await soon(lambda: evaluated_at() > found["value"][0], "the rules to be evaluated")

    async def traffic(seconds, status):
        for _ in range(seconds):
            await rig.call(1, status=status, user=str(rig.clock.now()))

    await traffic(30, 200)
    await soon(
        lambda: server.get("/api/v1/alertmanagers").json()["data"]["activeAlertmanagers"],
        "Prometheus to find Alertmanager",
    )
    await rules_have_seen("sum(llm_sidecar_outcomes_total) == 30")
    # What holds an incident through a restart is recorded by a slower group.
    await rules_have_seen("llm_sidecar:targets")
    assert not query('ALERTS{severity="critical"}')

    await traffic(25, 500)
    [page] = await soon(lambda: pages, "the page")
    [alert] = page["alerts"]
    [incident] = (await (await rig.admin("/api/incidents")).json())["incidents"]
    assert alert["labels"] == {"alertname": "LLMIncident", "severity": "critical", "job": "chat"}
    summary = alert["annotations"].pop("summary")
    assert summary.startswith(f"chat has an incident, engine_errors, at {admin}. The engine")
    assert "failed (class interactive" in summary
    assert alert["annotations"] == {
        "cause": "engine_errors",
        "action": incident["action"],
        "runbook": "docs/reference/incidents.md#engine_errors",
    }

    began = 'ALERTS_FOR_STATE{alertname="LLMIncident"}'
    [before] = query(began)
    rig.sidecar.hurry()
    await rig.sidecar.stop()
    await rules_have_seen("up == 0")
    await rig.start(admin_listen=admin)
    await rig.ready()
    await rules_have_seen("up == 1")
    assert [each["value"][1] for each in query(began)] == [before["value"][1]]

    await traffic(45, 200)
    await soon(lambda: pages[-1]["status"] == "resolved", "the page to resolve")
    told = [(a["labels"]["alertname"], a["status"]) for page in pages for a in page["alerts"]]
    assert told == [("LLMIncident", "firing"), ("LLMIncident", "resolved")]
    assert [r["name"] for g in groups() for r in g["rules"] if r["health"] == "err"] == []
