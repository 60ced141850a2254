"""Two real sidecars before simulated engines, scraped by Prometheus 2 and 3 while things happen.

Nothing here races a target: targets are a minute or more, and a late request is one whose front
proxy says that it has already waited longer.
"""

import contextlib
import itertools
import json
import math
import sys
import time
from dataclasses import dataclass
from http.client import HTTPConnection

import httpx

from tests.admin.callers import key_of, named_teams
from tests.dashboards.boards import BOARDS, find, interpolate, legend
from tests.e2e.processes import eventually, free_addresses, running
from tests.probes import stand_in
from tests.programs import TOOLS, require

SCRAPE = 0.5
LATE = 100
TOKEN = "scenario"
TARGETS = {"wait": 60, "first_token": 200, "first_usable": 200, "tpot": 60}
CONFIG = {
    "trusted_proxies": ["127.0.0.1"],
    "classes": {"interactive": {"goal": 0.9, "targets": TARGETS | {"silence": 200}}},
    "teams": named_teams("agents"),
    "shutdown": {"drain": 0},
    # A unit of money for each second, and one for each watt-hour.
    "prices": {
        "currency": "USD",
        "as_of": "2025-01-01",
        "gpu_hour": 3600,
        "energy": {"per_kwh": 1000, "gpu_watts": 400},
    },
}


def scheduling(engine):
    """One slot and one place. Another replica's engine stands in for the remote service."""
    price = {"input_per_million": 1, "output_per_million": 2, "currency": "USD"}
    return {
        "admission": {"max_concurrency": 1, "max_queue": 1},
        "overflow": {
            "url": engine,
            "when_wait_exceeds": 0,
            "data_boundary": {"classes": ["batch"], "tenants": "any"},
            "models": {"simulated": "simulated"},
            "price": price | {"as_of": "2025-01-01"},
            "daily_cap": "none",
            "reviewed_as_substitute": True,
        },
    }


def programs():
    return {
        "prometheus2": require("prometheus", "apt-get install prometheus"),
        "prometheus3": require(TOOLS / "prometheus3/bin/prometheus", "make monitoring-tools"),
    }


@dataclass
class Prometheus:
    http: httpx.Client
    url: str

    def api(self, path, **params):
        response = self.http.get(f"{self.url}/api/v1/{path}", params=params)
        assert response.is_success, f"{params}: {response.text}"
        return response.json()["data"]

    def holds(self, condition, at):
        return bool(self.api("query", query=condition, time=at)["result"])

    def ask(self, target, board, start, end, **chosen):
        """Each series' labels and values, from an instant or a range query as the target says."""
        query = interpolate(target["expr"], board, **chosen)
        if target["instant"]:
            found = self.api("query", query=query, time=end)["result"]
            return [(s["metric"], [float(s["value"][1])]) for s in found]
        # Steps that land on the end, so that the last value is of that moment.
        start = end - math.ceil((end - start) / SCRAPE) * SCRAPE
        found = self.api("query_range", query=query, start=start, end=end, step=SCRAPE)["result"]
        return [(s["metric"], [float(value) for _, value in s["values"]]) for s in found]

    def read(self, name, title, at, **chosen):
        """A panel's values at one moment, by legend."""
        return {
            legend(target, labels): values[-1]
            for target in find(name, title)["targets"]
            for labels, values in self.ask(target, BOARDS[name], at, at, **chosen)
        }


class Replica:
    """An engine and its sidecar."""

    _questions = itertools.count()

    def __init__(self, stack, http, folder, flags, probes, *, overflow=None, **environment):
        self._stack, self._http = stack, http
        engine, listen, self.admin = free_addresses(3)
        self._listen = listen
        self.engine, self.url = f"http://{engine}", f"http://{listen}/v1/chat/completions"
        (folder / "engine").mkdir(parents=True)
        command = [sys.executable, "-m", "sidecar", "fake-engine", "--listen", engine]
        command += ["--load", "1h", "--slots", 2, "--step", "1ms", *flags]
        stack.enter_context(running(command, f"{self.engine}/simulated/faults", folder / "engine"))

        config = CONFIG | {"probes": probes} | (scheduling(overflow) if overflow else {})
        (folder / "config.yaml").write_text(json.dumps(config))
        command = [sys.executable, "-m", "sidecar", "serve", "--upstream", self.engine]
        command += ["--listen", listen, "--admin-listen", self.admin]
        command += ["--config", folder / "config.yaml"]
        environment |= {"SIDECAR_STATE_DIR": folder / "state", "SIDECAR_ADMIN_TOKEN": TOKEN}
        # The engine stands in for a collector that refuses. Requests get trace ids all the same.
        environment["OTEL_EXPORTER_OTLP_TRACES_ENDPOINT"] = f"{self.engine}/v1/traces"
        ready = f"http://{self.admin}/healthz"
        self.process = stack.enter_context(running(command, ready, folder, **environment))

    def steer(self, what, **values):
        self._http.post(f"{self.engine}/simulated/{what}", json=values).raise_for_status()

    def send(self, *, late=False, stream=True, team=None, **headers):
        """Returns at the response's headers."""
        question = f"{'The same long preamble. ' * 10}Question {next(self._questions)}"
        body = {"model": "simulated", "messages": [{"role": "user", "content": question}]}
        if stream:
            body |= {"stream": True, "stream_options": {"include_usage": True}}
        headers = {f"X-Sidecar-{key.replace('_', '-')}": value for key, value in headers.items()}
        if team:
            headers |= key_of(team)
        if late:
            headers["X-Request-Start"] = f"t={time.time() - LATE}"
        request = self._http.stream("POST", self.url, json=body, headers=headers)
        return self._stack.enter_context(request)

    def ask(self, **how):
        response = self.send(**how)
        response.read()
        return response

    def enqueue(self):
        """Returns once it is in the queue, where no response has begun."""
        connection = self._stack.enter_context(contextlib.closing(HTTPConnection(self._listen)))
        body = {"model": "simulated", "messages": [{"role": "user", "content": "Queued"}]}
        connection.request("POST", "/v1/chat/completions", json.dumps(body))
        queued = 'phase="queued"} 1'
        eventually(lambda: queued in self._http.get(f"http://{self.admin}/metrics").text, queued)

    def operate(self, path, body):
        url, headers = f"http://{self.admin}/api/{path}", {"Authorization": f"Bearer {TOKEN}"}
        self._http.post(url, json=body, headers=headers).raise_for_status()


class Scenario:
    """Each attribute named for a moment is its time, such as `idle` or `overloaded`."""

    def __init__(self, stack, folder):
        self._stack, self._folder = stack, folder
        self._http = stack.enter_context(httpx.Client(trust_env=False, timeout=60))
        servers = programs()
        stand_in.build(folder)
        gpu = {"LD_LIBRARY_PATH": folder, "STAND_IN_NVML": stand_in.Driver(folder / "nvml").folder}
        flags = ["--request-metrics", "--reasoning", "reasoning", "--prefix-cache-tokens", 4096]
        flags += ["--prompt-tokens-details"]
        flags += ["--kv-cache-tokens", 1000]
        self.full = Replica(stack, self._http, folder / "full", flags, {"interval": SCRAPE}, **gpu)
        # Like Ollama on a CPU: no engine metrics and no GPU.
        probes = {"engine": False, "gpu": False}
        self.bare = Replica(
            stack, self._http, folder / "bare", [], probes, overflow=self.full.engine
        )
        self.start = time.time()
        self.servers = {name: self._prometheus(name, path) for name, path in servers.items()}

    def play(self):
        full, bare = self.full, self.bare
        self.loading = self.scraped("sum(llm_sidecar_upstream_loading) == 2")
        for replica in (full, bare):
            replica.steer("settings", load_s=0)
        listed = 'count(count by (instance) (llm_sidecar_requests_total{model="simulated"})) == 2'
        self.idle = self.scraped(listed, "llm_sidecar_engine_output_tokens_total")

        for _ in range(12):
            full.ask()
        full.ask(late=True)
        full.steer("faults", error_next=1)
        full.ask(retry_of=full.ask().headers["X-Sidecar-Request-Id"])
        full.ask(retry_of="a-request-to-another-replica")
        for _ in range(2):
            full.ask(task="report", team="agents", **{"class": "batch"})
        full.operate("tasks/report/end", {"accepted": True})
        for _ in range(4):
            bare.ask(stream=False)

        for replica in (full, bare):
            replica.steer("faults", freeze_rate=1)
        full.send(late=True).close()
        for late in (False, False, True, True, True):
            full.send(late=late)
        bare.send()
        self.overloaded = self.scraped(
            "sum(llm_sidecar_in_flight_requests) == 6",
            "sum(llm_sidecar_outcomes_total) == 23",
            "llm_sidecar_engine_waiting_requests == 3",
        )

        full.steer("faults", freeze_rate=0)
        bare.ask(**{"class": "batch"})
        bare.enqueue()
        bare.ask()
        bare.operate("queue/pause", {"class": "long_running"})
        self.queue_full = self.scraped("llm_sidecar_class_held == 1")

        bare.process.kill()
        bare.process.wait()
        killed = time.time()
        self.dead = self.scraped(f'timestamp(up{{instance="bare"}}) > {killed}', up=1)

        full.steer("faults", error_next=10)
        for _ in range(10):
            full.ask()
        self.incident = self.scraped('llm_sidecar_incident_info{instance="full"}', up=1)

    def scraped(self, *conditions, up=2):
        """A moment at which these held on every server, and which no later scrape can change."""
        condition = " and on () ".join(f"({c})" for c in (*conditions, f"sum(up) == {up}"))

        def moment():
            time.sleep(SCRAPE / 5)
            at = round(time.time() - 2 * SCRAPE, 1)
            return all(server.holds(condition, at) for server in self.servers.values()) and at

        return eventually(moment, condition)

    def _prometheus(self, name, program):
        folder = self._folder / name
        folder.mkdir()
        scraper = scraping(program, folder, SCRAPE, full=self.full.admin, bare=self.bare.admin)
        return Prometheus(self._http, self._stack.enter_context(scraper))


@contextlib.contextmanager
def scraping(program, folder, interval, **instances):
    """The URL of a Prometheus that scrapes these admin addresses."""
    targets = [
        {"targets": [admin], "labels": {"instance": name}} for name, admin in instances.items()
    ]
    job = {"job_name": "chat", "scrape_interval": f"{interval * 1000:.0f}ms"}
    config = {"scrape_configs": [job | {"static_configs": targets}]}
    (folder / "prometheus.yml").write_text(json.dumps(config))
    [address] = free_addresses()
    command = [program, f"--config.file={folder}/prometheus.yml"]
    command += [f"--storage.tsdb.path={folder}/data", f"--web.listen-address={address}"]
    command += ["--enable-feature=exemplar-storage", "--scrape.discovery-reload-interval=100ms"]
    with running(command, f"http://{address}/-/ready", folder):
        yield f"http://{address}"


@contextlib.contextmanager
def played(folder):
    with contextlib.ExitStack() as stack:
        scenario = Scenario(stack, folder)
        scenario.play()
        yield scenario
