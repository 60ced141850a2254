"""Runs the real servers and the sidecar as child processes on loopback."""

import contextlib
import json
import os
import signal
import subprocess
import sys
import time
from dataclasses import dataclass
from pathlib import Path

import httpx
from prometheus_client.parser import text_string_to_metric_families

from benchmarks.ports import free_address
from tests.programs import ROOT, TOOLS, require

MODELS = TOOLS / "models"
PATIENCE = 60


def free_addresses(count=1):
    return [free_address() for _ in range(count)]


def clean_environment(**extra):
    """Without the developer's own settings for these programs."""
    theirs = ("SIDECAR_", "OLLAMA_", "LLAMA_", "OTEL_")
    kept = {name: value for name, value in os.environ.items() if not name.startswith(theirs)}
    return kept | {name: str(value) for name, value in extra.items()}


def eventually(read, what):
    """The first truthy result of `read`."""
    deadline = time.monotonic() + PATIENCE
    while not (result := read()):
        assert time.monotonic() < deadline, f"gave up waiting for {what}"
        time.sleep(0.02)
    return result


def samples(exposition):
    return [s for family in text_string_to_metric_families(exposition) for s in family.samples]


@contextlib.contextmanager
def running(command, ready_url, folder, **environment):
    log = folder / "output.log"
    with log.open("wb") as output:
        # A group of its own, so that the runners that Ollama starts end with it.
        process = subprocess.Popen(
            [str(part) for part in command],
            cwd=ROOT,
            env=clean_environment(**environment),
            stdin=subprocess.DEVNULL,
            stdout=output,
            stderr=output,
            start_new_session=True,
        )

    def is_ready():
        assert process.poll() is None, f"{command[0]} ended:\n{log.read_text()[-3000:]}"
        with contextlib.suppress(httpx.TransportError):
            return http.get(ready_url).is_success

    try:
        with httpx.Client(trust_env=False) as http:
            eventually(is_ready, f"{ready_url}; see {log}")
        yield process
    finally:
        process.terminate()
        with contextlib.suppress(subprocess.TimeoutExpired):
            process.wait(10)
        with contextlib.suppress(ProcessLookupError):
            os.killpg(process.pid, signal.SIGKILL)
        process.wait()


@contextlib.contextmanager
def llama_server(folder, *flags):
    program = require(TOOLS / "llama/bin/llama-server", "make real-servers")
    model = require(MODELS / "smollm2-q8_0.gguf", "make real-servers")
    [address] = free_addresses()
    host, port = address.split(":")
    command = [program, "--model", model, "--alias", "smollm2", "--host", host, "--port", port]
    # One thread: with more, each waits for the others whenever the machine is busy.
    command += ["--parallel", 2, "--ctx-size", 4096, "--threads", 1, "--offline", "--no-ui", *flags]
    with running(command, f"http://{address}/health", folder):
        yield f"http://{address}"


@contextlib.contextmanager
def fake_engine(folder, *flags):
    [address] = free_addresses()
    command = [sys.executable, "-m", "sidecar", "fake-engine", "--listen", address, *flags]
    with running(command, f"http://{address}/health", folder) as process:
        yield f"http://{address}", process


@contextlib.contextmanager
def ollama_server(folder):
    program = require(TOOLS / "ollama/bin/ollama", "make real-servers")
    models = require(MODELS / "ollama", "make real-servers")
    [address] = free_addresses()
    with running(
        [program, "serve"],
        f"http://{address}/api/version",
        folder,
        HOME=folder,
        OLLAMA_HOST=address,
        OLLAMA_MODELS=models,
        OLLAMA_NOPRUNE=1,
        OLLAMA_NO_CLOUD=1,
        OLLAMA_CONTEXT_LENGTH=2048,
    ):
        yield f"http://{address}"


@dataclass
class Sidecar:
    url: str
    upstream: str
    admin: httpx.Client
    process: subprocess.Popen
    log: Path

    def record(self, headers):
        """The record of the response with these headers, once the request has ended."""
        path = f"/api/requests/{headers['X-Sidecar-Request-Id']}"

        def ended():
            record = self.admin.get(path).raise_for_status().json()
            return record["outcome"] and record

        return eventually(ended, f"{path} to end")

    def metrics(self):
        return samples(self.admin.get("/metrics").raise_for_status().text)

    def total(self, name, **labels):
        """The sum of the series `llm_sidecar_<name>` that have these labels."""
        return sum(
            sample.value
            for sample in self.metrics()
            if sample.name == f"llm_sidecar_{name}" and labels.items() <= sample.labels.items()
        )


@contextlib.contextmanager
def sidecar_process(folder, upstream, environment=None, **config):
    """With no `upstream`, the config names them."""
    listen, admin = free_addresses(2)
    command = [sys.executable, "-m", "sidecar", "serve"]
    command += ["--upstream", upstream] if upstream else []
    environment = {"SIDECAR_STATE_DIR": folder / "state"} | (environment or {})
    command += ["--listen", listen, "--admin-listen", admin]
    if config:
        (folder / "config.yaml").write_text(json.dumps(config))
        command += ["--config", folder / "config.yaml"]
    ready_url = f"http://{admin}/readyz"
    with (
        running(command, ready_url, folder, **environment) as process,
        httpx.Client(base_url=f"http://{admin}", trust_env=False) as client,
    ):
        yield Sidecar(f"http://{listen}", upstream, client, process, folder / "output.log")
