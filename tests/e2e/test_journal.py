"""The journal of a real sidecar process, in front of the simulated engine."""

import json
import resource
import sys

import httpx
import pytest
from typer.testing import CliRunner

from sidecar import __version__
from sidecar.cli import app
from tests.e2e.processes import PATIENCE, eventually, free_addresses, running, sidecar_process
from tests.journal.feed import record, spoil_page, written
from tests.wire import CHAT

SECRET = "planted-marker"
BODY = {"messages": [{"role": "user", "content": SECRET * 50}], "max_tokens": 2, "stream": True}
HEADERS = dict.fromkeys(("X-Sidecar-Task", "X-Sidecar-Tenant", "Authorization"), SECRET)


@pytest.fixture(scope="module")
def engine(tmp_path_factory):
    [address] = free_addresses()
    command = [sys.executable, "-m", "sidecar", "fake-engine", "--listen", address]
    with running(command, f"http://{address}/health", tmp_path_factory.mktemp("engine")):
        yield f"http://{address}"


@pytest.fixture
def http(engine):
    with httpx.Client(trust_env=False, timeout=PATIENCE) as client:
        yield client
        client.delete(f"{engine}/simulated/faults")


def chat(http, sidecar):
    response = http.post(f"{sidecar.url}{CHAT}?key={SECRET}", json=BODY, headers=HEADERS)
    ended = sidecar.record(response.headers)
    assert ended["outcome"] == "completed"
    return ended


def export(file, table="requests"):
    result = CliRunner().invoke(app, ["export", str(file), "--table", table])
    return [json.loads(line) for line in result.stdout.splitlines()]


def outcomes(file):
    return [row["outcome"] for row in export(file)]


def test_what_was_in_flight_at_a_kill_reads_interrupted(engine, http, tmp_path):
    file = tmp_path / "state/journals/journal.db"
    with sidecar_process(tmp_path, engine, probes={"interval": "50ms"}) as sidecar:
        shown = chat(http, sidecar)
        http.post(f"{engine}/simulated/faults", json={"freeze_rate": 1})
        with http.stream("POST", sidecar.url + CHAT, json=BODY):
            eventually(lambda: outcomes(file) == ["completed", None], "the arrival")
            eventually(lambda: export(file, "environment")[-1]["observed"]["models"], "the models")
            sidecar.process.kill()
            sidecar.process.wait()
    completed, held = export(file)
    assert (held["outcome"], held["cause"]) == ("interrupted", "sidecar_died")
    assert (held["wait_s"], held["ended_s"]) == (None, None)
    assert completed == shown | {"task": completed["task"], "tenant": completed["tenant"]}
    environment = export(file, "environment")[-1]
    assert environment["sidecar_version"] == __version__
    assert environment["observed"]["engine"] == "simulated"
    assert "host" in {row["probe"] for row in export(file, "samples")}
    assert "upstream_ready" in {row["kind"] for row in export(file, "events")}
    assert not any(SECRET.encode() in each.read_bytes() for each in file.parent.iterdir())

    http.delete(f"{engine}/simulated/faults")
    with sidecar_process(tmp_path, engine) as sidecar:
        chat(http, sidecar)
        eventually(lambda: outcomes(file) == ["completed", "interrupted", "completed"], "the row")
    # The key outlives the process, and a task that is open at shutdown is written.
    assert [row["task"] for row in export(file, "tasks")] == [completed["task"]]


@pytest.mark.skipif(sys.platform != "linux", reason="only Linux can limit another process")
def test_the_proxy_serves_through_a_damaged_journal_and_then_a_full_disk(engine, http, tmp_path):
    file = written(tmp_path / "j.db", map(record, range(100)))
    damaged = spoil_page(file, b'"id":"r50"')
    with sidecar_process(tmp_path, engine, journal=str(file)) as sidecar:
        served = [chat(http, sidecar)["id"]]
        eventually(lambda: outcomes(file) == ["completed"], "a new journal")
        # No file can grow, nor be written past its first byte.
        limit = (sidecar.process.pid, resource.RLIMIT_FSIZE)
        usual = resource.prlimit(*limit, (1, resource.RLIM_INFINITY))
        served.append(chat(http, sidecar)["id"])
        eventually(lambda: not sidecar.total("exporter_up", exporter="journal"), "the fault")
        served.append(chat(http, sidecar)["id"])
        resource.prlimit(*limit, usual)
        eventually(lambda: sidecar.total("exporter_up", exporter="journal"), "the recovery")
    assert [row["id"] for row in export(file)] == served
    assert (tmp_path / "j.db.damaged-1").read_bytes() == damaged
    assert "damaged journal set aside" in (tmp_path / "output.log").read_text()


def test_two_sidecars_given_one_path_both_serve_and_one_writes(engine, http, tmp_path):
    file, other = tmp_path / "j.db", tmp_path / "other"
    other.mkdir()
    with sidecar_process(tmp_path, engine, journal=str(file)) as first:
        served = [chat(http, first)["id"]]
        eventually(lambda: outcomes(file) == ["completed"], "the first row")
        with sidecar_process(other, engine, journal=str(file)) as second:
            served.append(chat(http, second)["id"])
            log = other / "output.log"
            eventually(lambda: "another sidecar is writing" in log.read_text(), "the refusal")
            assert outcomes(file) == ["completed"]
            first.process.terminate()
            first.process.wait(PATIENCE)
    assert [row["id"] for row in export(file)] == served
