"""The real command, as a process."""

import json
import signal
import socket
import subprocess
import sys

import httpx
import pytest

from tests.e2e.processes import (
    clean_environment,
    eventually,
    fake_engine,
    sidecar_process,
)

MARKER = "MARKER-7f3a"


def sidecar(*arguments, **environment):
    return subprocess.run(
        [sys.executable, "-m", "sidecar", *arguments],
        env=clean_environment(**environment),
        capture_output=True,
        text=True,
    )


@pytest.fixture
def engine(tmp_path_factory):
    with fake_engine(tmp_path_factory.mktemp("engine")) as (url, _):
        yield url


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["serve"], "no upstream: pass --upstream URL"),
        (
            ["serve", "--upstream", "localhost:8000"],
            "--upstream: upstreams[0].url: write the URL like",
        ),
        (["serve", "--upstream", "http://127.0.0.1:1", "--listen", "80"], "--listen: listen: '80'"),
        (["demo", "--duration", "soon"], "--duration: 'soon' is not a duration"),
    ],
)
def test_bad_input_exits_2_and_names_the_cause(arguments, message):
    result = sidecar(*arguments)
    assert (result.returncode, result.stderr.count("\n")) == (2, 1)
    assert message in result.stderr


def test_a_port_in_use_exits_1_and_names_the_flag(tmp_path):
    with socket.create_server(("127.0.0.1", 0)) as taken:
        address = f"127.0.0.1:{taken.getsockname()[1]}"
        flags = [
            "--upstream",
            f"http://{address}",
            "--listen",
            "127.0.0.1:0",
            "--admin-listen",
            address,
        ]
        result = sidecar("serve", *flags, SIDECAR_STATE_DIR=tmp_path)
    problem = f"cannot listen on {address}: Address already in use; change it with --admin-listen"
    assert (result.returncode, result.stderr) == (1, f"error: {problem}\n")


def test_sigterm_lets_a_stream_finish_and_the_log_holds_no_content(engine, tmp_path):
    body = {"model": "simulated", "stream": True, "messages": [{"role": "user", "content": MARKER}]}
    headers = {"Authorization": f"Bearer {MARKER}", "X-Sidecar-Tenant": MARKER}
    with (
        sidecar_process(tmp_path, engine, log={"requests": True}) as proxy,
        httpx.Client(trust_env=False) as http,
    ):
        with socket.create_connection(("127.0.0.1", httpx.URL(proxy.url).port)) as malformed:
            malformed.sendall(
                f"GET /?key={MARKER} HTTP/1.1\r\nBad Header: {MARKER}\r\n\r\n".encode()
            )
            assert b" 400 " in malformed.recv(100)
        http.post(f"{engine}/simulated/faults", json={"freeze_rate": 1}).raise_for_status()
        url = f"{proxy.url}/v1/chat/completions?key={MARKER}"
        with http.stream("POST", url, json=body, headers=headers) as response:
            proxy.process.send_signal(signal.SIGTERM)
            eventually(lambda: proxy.admin.get("/readyz").status_code == 503, "readiness to fail")
            http.delete(f"{engine}/simulated/faults").raise_for_status()
            assert response.read().endswith(b"data: [DONE]\n\n")
        assert proxy.process.wait() == 0
    log = (tmp_path / "output.log").read_text()
    [line] = [entry for entry in map(json.loads, log.splitlines()) if entry["message"] == "request"]
    assert (line["id"], line["outcome"]) == (response.headers["x-sidecar-request-id"], "completed")
    assert MARKER not in log


def test_the_demo_ends_with_a_summary_that_is_labelled_as_simulated():
    result = sidecar("demo", "--duration", "2s", "--json")
    summary = json.loads(result.stdout)
    assert (result.returncode, summary["simulated"]) == (0, True)
    assert summary["classes"]["interactive"]["arrivals"] > 0
    assert "Simulated engine" in result.stderr
    assert "ERROR" not in result.stderr
