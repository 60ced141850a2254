"""Three sidecars, a real Valkey and a real Prometheus. The store is killed midway."""

import contextlib
import itertools
import json
import subprocess
import sys

import httpx
import openai

from tests.alerts.rules import FOLDER, load
from tests.alerts.servers import prometheus
from tests.e2e.processes import eventually, fake_engine, sidecar_process
from tests.fleet.valkey import KEY, PASSWORD, Valkey

CALLS = 3
UP = 'sum(llm_sidecar_exporter_up{exporter="fleet"})'
ON_TIME = 'sum(llm_sidecar_slo_verdicts_total{objective="on_time"})'
# Far beyond anything here, so that only the shutdown closes what is left open.
PATIENT = {
    "retry_window": "1h",
    "tasks": {"idle": "1h"},
    "classes": {"interactive": {"targets": {"wait": "1h", "first_token": "1h"}}},
}


class RoundRobin(httpx.HTTPTransport):
    """A load balancer, which sends each retry to the next replica."""

    def __init__(self, sidecars):
        super().__init__()
        self._sidecars = itertools.cycle(sidecars)
        self.ids = []

    def handle_request(self, request):
        sidecar = next(self._sidecars)
        request.url = request.url.copy_with(port=httpx.URL(sidecar.url).port)
        response = super().handle_request(request)
        response.read()
        # In place of a back-off: the outcome must not depend on who is quicker.
        self.ids.append(sidecar.record(response.headers)["id"])
        self.last = sidecar, response.headers
        response.headers["retry-after-ms"] = "1"
        return response


def alert_expression(name):
    groups = load(FOLDER / "measuring.rules.yml")["groups"]
    return next(r["expr"] for group in groups for r in group["rules"] if r.get("alert") == name)


def test_a_fleet_counts_each_lineage_once_and_outlives_its_store(tmp_path):
    def folder(name):
        (tmp_path / name).mkdir()
        return tmp_path / name

    with contextlib.ExitStack() as stack:
        valkey = stack.enter_context(Valkey(folder("valkey")))
        engine, _ = stack.enter_context(fake_engine(folder("engine"), "--answer-tokens", 3))
        secrets = {"SIDECAR_FLEET_KEY": KEY, "SIDECAR_FLEET__STORE": valkey.url}
        sidecars = [
            stack.enter_context(
                sidecar_process(
                    folder(name),
                    engine,
                    secrets,
                    journal=str(tmp_path / f"{name}.db"),
                    fleet={"timeout": "30s"},
                    log={"level": "debug"},
                    **PATIENT,
                )
            )
            for name in "abc"
        ]
        targets = [f"127.0.0.1:{sidecar.admin.base_url.port}" for sidecar in sidecars]
        job = {"job_name": "llm", "static_configs": [{"targets": targets}]}
        config = {"global": {"scrape_interval": "500ms"}, "scrape_configs": [job]}
        monitor = stack.enter_context(prometheus(folder("prometheus"), config))
        http = stack.enter_context(httpx.Client(trust_env=False))
        model = http.get(f"{engine}/v1/models").json()["data"][0]["id"]

        def query(expression):
            return monitor.get("/api/v1/query", params={"query": expression}).json()["data"][
                "result"
            ]

        def becomes(expression, value):
            eventually(
                lambda: [float(each["value"][1]) for each in query(expression)] == [value],
                f"{expression} to be {value}",
            )

        def fail_twice_each(task):
            """Returns, for each call, its attempts' ids and its last record."""
            balancer, calls = RoundRobin(sidecars), []
            through = httpx.Client(transport=balancer, trust_env=False)
            with openai.OpenAI(
                base_url=f"{sidecars[0].url}/v1", api_key="k", http_client=through
            ) as sdk:
                for number in range(CALLS):
                    faults = {"error_next": 2, "error_status": 503}
                    http.post(f"{engine}/simulated/faults", json=faults).raise_for_status()
                    answer = sdk.chat.completions.create(
                        model=model,
                        messages=[{"role": "user", "content": f"{task} {number}"}],
                        extra_headers={"X-Sidecar-Task": task},
                    )
                    assert answer.choices[0].message.content
                    sidecar, headers = balancer.last
                    calls.append((balancer.ids[-3:], sidecar.record(headers)))
            return calls

        def assert_linked(calls):
            for (first, second, _), last in calls:
                place = last["root_id"], last["parent_id"], last["attempt"], last["link"]
                assert place == (first, second, 3, "inferred")
                assert last["final_s"] > last["before_s"] > 0

        becomes(UP, 3)
        assert_linked(fail_twice_each("before"))
        becomes(ON_TIME, CALLS)

        valkey.kill()
        assert {last["link"] for _, last in fail_twice_each("during")} == {"unmatched"}
        becomes(UP, 0)
        becomes(f"count({alert_expression('LLMExporterFailing')})", 3)
        becomes(ON_TIME, 2 * CALLS)

        valkey.start()
        becomes(UP, 3)
        assert_linked(fail_twice_each("after"))
        becomes(ON_TIME, 3 * CALLS)
        becomes('sum(llm_sidecar_retries_total{link="inferred"})', 4 * CALLS)
        assert [sidecar.total("faults_total") for sidecar in sidecars] == [0, 0, 0]

    for name in "abc":
        log = (tmp_path / name / "output.log").read_text()
        assert "carrying on alone" in log
        assert "store is back" in log
        assert PASSWORD not in log
        assert KEY not in log
    command = [sys.executable, "-m", "sidecar", "report", "--json", "a.db", "b.db", "c.db"]
    printed = subprocess.run(command, cwd=tmp_path, capture_output=True, check=True).stdout
    service = json.loads(printed)["service"]["overall"]
    assert (service["requests"], service["lineages"]) == (9 * CALLS, 3 * CALLS)
    assert (service["on_time"]["met"], service["on_time"]["missed"]) == (3 * CALLS, 0)
    assert (service["tasks"]["count"], service["tasks"]["on_time"]["met"]) == (3, 3)
