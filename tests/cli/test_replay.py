"""`sidecar replay` and `sidecar ramp`, as a user runs them."""

import json
import signal
import subprocess
import sys

import httpx
import pytest
from typer.testing import CliRunner

from sidecar.cli import app
from sidecar.journal.reader import JournalReader
from tests.e2e.processes import clean_environment, eventually, fake_engine, free_addresses

HEADER = "timestamp,input_tokens,output_tokens\n"


@pytest.fixture(scope="module")
def engine(tmp_path_factory):
    flags = ("--slots", 2, "--step", "1ms", "--prefill-base", "1ms", "--model", "<b>[red]m")
    with fake_engine(tmp_path_factory.mktemp("engine"), *flags) as (url, _):
        yield url


@pytest.fixture
def folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    # The first minute has the most requests, and the eleventh has the most work.
    rows = [f"2026-01-01T00:00:0{second}Z,20,1\n" for second in range(4)]
    rows += [f"2026-01-01T00:10:0{second}Z,40,3\n" for second in range(3)]
    (tmp_path / "trace.csv").write_text(HEADER + "".join(rows))
    return tmp_path


def start(folder, *arguments):
    return subprocess.Popen(
        [sys.executable, "-m", "sidecar", *arguments],
        env=clean_environment(SIDECAR_STATE_DIR=folder / "state"),
        stdout=subprocess.PIPE,
        text=True,
    )


def finish(process):
    output = process.communicate()[0]
    return process.returncode, output


def test_the_peak_is_replayed_into_a_journal_and_a_page(engine, folder):
    flags = ("--peak", "1m", "--speed", "20", "--max-lag", "10m", "--json", "--html", "page.html")
    code, output = finish(start(folder, "replay", "trace.csv", "--target", engine, *flags))
    answer = json.loads(output)
    assert (code, answer["valid"], answer["lengths_assumed"]) == (0, True, True)
    assert answer["calls"]["scheduled"] == answer["calls"]["completed"] == 3
    assert answer["tokens"]["input_ratio"] == answer["tokens"]["output_ratio"] == 1
    assert answer["service"]["classes"]["interactive"]["goal"] == 0.99
    with JournalReader(folder / answer["journal"]) as journal:
        assert [record.output_tokens for record in journal.records()] == [3, 3, 3]
    page = (folder / "page.html").read_text()
    assert "with the most work in trace.csv" in page
    assert "<b>[red]m" not in page


def test_a_run_that_fell_behind_says_so_and_fails(engine, folder):
    flags = ("--speed", "10000", "--max-lag", "0.000001ms")
    code, output = finish(start(folder, "replay", "trace.csv", "--target", engine, *flags))
    assert code == 1
    assert output.startswith("This run is invalid, because the sender fell behind")
    assert "<b>[red]m" in output


def test_ctrl_c_still_gives_the_result(engine, folder):
    (folder / "long.csv").write_text(
        HEADER + "2026-01-01T00:00:00Z,9,99999\n2026-01-01T01:00:00Z,9,1"
    )
    process = start(folder, "replay", "long.csv", "--target", engine, "--json")

    def is_streaming():
        newest = httpx.get(f"{engine}/simulated/requests", trust_env=False).json()["requests"][:1]
        return any(r["stream"] and r["output_tokens"] and not r["ending"] for r in newest)

    eventually(is_streaming, "the first call")
    process.send_signal(signal.SIGINT)
    code, output = finish(process)
    calls = json.loads(output)["calls"]
    assert (code, calls["unfinished"], calls["not_sent"], calls["on_time"]) == (1, 1, 1, 0)


def test_a_ramp_runs_to_its_answer(engine, folder):
    (folder / "goal.yaml").write_text("classes: {interactive: {goal: 0.5}}")
    flags = ("--by", "concurrency", "--max-in-flight", "2", "--stage", "1ms", "--max-lag", "10m")
    flags += ("--config", "goal.yaml", "--json", "--html", "page.html")
    code, output = finish(start(folder, "ramp", "trace.csv", "--target", engine, *flags))
    answer = json.loads(output)
    assert (code, answer["capacity"]["interval"]) == (0, [2, None])
    assert answer["alone"]["input_tokens"] == 20
    assert answer["offline"]["calls_per_s"] > 0
    assert "more than 2 calls in flight" in answer["stopping_rule"]
    with JournalReader(folder / answer["journal"]) as journal:
        assert len(list(journal.records())) == 2 + sum(s["calls"] for s in answer["stages"])
    assert "Throughput by concurrency" in (folder / "page.html").read_text()


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ("replay trace.csv", "no target"),
        ("replay trace.csv --target localhost:80", "write the URL like"),
        ("replay trace.csv --target URL --speed 0", "--speed"),
        ("replay trace.csv --target URL --speed nan", "--speed"),
        ("replay trace.csv --target URL --peak soon", "--peak"),
        ("replay trace.csv --target URL --journal trace.csv", "needs a new journal"),
        ("replay trace.csv --target URL --journal trace.csv/run.db", "cannot write the journal"),
        ("replay trace.csv --target URL --html trace.csv", "also an input"),
        ("replay trace.csv --target URL --target URL", "two upstreams"),
        ("replay trace.csv --target URL/v1/chat/completions", "the server's base"),
        ("replay absent.csv --target URL", "absent.csv"),
        ("ramp trace.csv --target URL --input-tokens 9", "come from FILE"),
        ("ramp --target URL --stage 2h", "--max-time"),
    ],
)
def test_bad_input_is_named(engine, folder, arguments, message):
    environment = {"SIDECAR_STATE_DIR": str(folder / "state"), "SIDECAR_UPSTREAM": engine}
    result = CliRunner().invoke(app, arguments.replace("URL", engine).split(), env=environment)
    assert (result.exit_code, result.stdout) == (2, "")
    assert message in result.stderr
    assert (folder / "trace.csv").read_text().startswith(HEADER)


def test_a_target_that_does_not_answer_leaves_no_journal(folder):
    target = f"http://{free_addresses()[0]}"
    arguments = ["replay", "trace.csv", "--target", target, "--journal", "run.db"]
    result = CliRunner().invoke(app, arguments)
    assert result.exit_code == 1
    assert "connection refused" in result.stderr
    assert not (folder / "run.db").exists()
