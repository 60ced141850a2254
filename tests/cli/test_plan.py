import asyncio
import json
import os
import shlex
import sys
from pathlib import Path

import pytest
from typer.testing import CliRunner

from sidecar.cli import app
from sidecar.demo.engine import EngineSettings, FakeEngine
from tests.planning.cost.test_observed import journal
from tests.planning.report.made import served

STATED = ("even.csv", "--service-rate", "8/min")


@pytest.fixture(autouse=True)
def in_a_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    rows = (f"2026-03-01 10:{n // 12:02}:{n % 12 * 5:02},200\n" for n in range(120))
    Path("even.csv").write_text("timestamp,input_tokens\n" + "".join(rows))


def run(*arguments):
    return CliRunner().invoke(app, ["plan", *arguments], catch_exceptions=False)


def as_json(*arguments):
    result = run(*arguments, "--json")
    assert result.exit_code == 0, result.output
    return json.loads(result.stdout)


def test_the_textbook_case_needs_only_a_rate():
    plan = as_json(*STATED)
    assert (plan["peak_backlog"], plan["drain_seconds"]) == (41, pytest.approx(305))
    assert plan["prediction"]["outcomes"] == {"completed": 120}
    assert (plan["model_source"], plan["assumed"], plan["meets_targets"]) == (
        "assumed",
        True,
        False,
    )
    answers = plan["answers"]
    assert answers["fewest_replicas"]["value"] == 2
    assert answers["fewest_replicas_with_one_down"]["value"] == 3
    assert [remedy["name"] for remedy in answers["remedies"]] == ["more_replicas", "overflow"]
    assert plan["validation"]["prediction"]["status"] == "awaiting validation"


def test_times_alone_will_do_for_every_command_that_sends_nothing():
    Path("t.csv").write_text("time_s\n" + "".join(f"{n * 5}\n" for n in range(120)))
    assert as_json("t.csv", *STATED[1:])["peak_backlog"] == 41
    for command in (["report", "t.csv"], ["forecast", "t.csv", *STATED[1:]]):
        result = CliRunner().invoke(app, command, catch_exceptions=False)
        assert result.exit_code == 0, result.output


def test_the_short_answer_and_the_page():
    result = run(*STATED, "--html", "plan.html", "--scaling", "--cold-start", "1m")
    text = " ".join(result.stdout.split())
    for words in ("would miss the targets", "2 replicas would meet", "starts at once", "5.08 min"):
        assert words in text
    assert "Backlog" in Path("plan.html").read_text()


@pytest.mark.parametrize(
    ("flags", "backlog", "drain"),
    [
        ("--replicas 2", 2, 7.5),
        ("--replicas 2 --one-down", 41, 305),
        ("--demand 2", 161, 1205),
        ("--slots 2", 42, 310),
        ("--overflow-after 0", 2, 7.5),
    ],
)
def test_what_ifs(flags, backlog, drain):
    plan = as_json(*STATED, *flags.split())
    assert plan["peak_backlog"] == pytest.approx(backlog, abs=2)
    assert plan["drain_seconds"] == pytest.approx(drain, abs=8)


def test_clients_give_up_and_are_shed_only_when_told():
    assert as_json(*STATED, "--patience", "20s")["prediction"]["outcomes"]["abandoned"] > 40
    Path("c.yaml").write_text("admission: {max_concurrency: 1, max_queue: 3}")
    assert as_json(*STATED, "--config", "c.yaml")["peak_backlog"] == 4


@pytest.mark.parametrize(
    ("flags", "words"),
    [
        ("", "--calibrate FILE, or a --service-rate"),
        ("--service-rate 8", "write it like"),
        ("--service-rate 0/s", "must be from"),
        ("--service-rate 8/min --calibrate even.csv", "not both"),
        ("--calibrate even.csv", "journal"),
        ("--calibrate absent.db", "absent.db"),
        ("--service-variation 1", "needs --service-rate"),
        ("--service-rate 8/min --service-variation nan", "must be 0, or"),
        ("--service-rate 8/min --demand nan", "--demand must be"),
        ("--service-rate 8/min --one-down", "leaves no replica"),
        ("--service-rate 8/min --policy fifo", "needs --max-concurrency"),
        ("--service-rate 8/min --policy best --max-concurrency 1", "policy"),
        ("--service-rate 8/min --max-concurrency 0", "concurrency"),
        ("--service-rate 8/min --off-peak batch", "no class batch"),
        ("--service-rate 8/min --input-scale 0.5", "takes no account of size"),
        ("--service-rate 8/min --goal 1", "--goal: "),
        ("--service-rate 8/min --first-token soon", "--first-token: "),
        ("--service-rate 8/min --patience 0", "above zero"),
        ("--service-rate 8/min --html even.csv", "even.csv"),
    ],
)
def test_bad_input_is_named(flags, words):
    result = run("even.csv", *flags.split())
    assert (result.exit_code, result.stdout) == (2, "")
    assert words in " ".join(result.stderr.split())


@pytest.mark.parametrize(
    "flags", [(), ("--max-concurrency", "1", "--policy", "fifo", "--wait", "1m")]
)
async def test_the_replay_command_runs_as_printed(flags, tmp_path):
    name = "it's $(a) trace.csv"
    (tmp_path / name).write_text("when,input_tokens,output_tokens\n0,9,2\n10,9,2\n20,9,2\n")
    engine = FakeEngine(EngineSettings(prefill_base_s=0, step_s=0))
    config = {"upstreams": [{"url": await engine.start()}], "classes": {"mine": {"goal": 0.5}}}
    (tmp_path / "c.yaml").write_text(json.dumps(config))
    try:
        reading = ("--column", "time=when", "--time-unit", "ms", "--config", "c.yaml")
        plan = as_json(name, "--service-rate", "9/s", *reading, *flags)
        command = plan["validation"]["prediction"]["replay"]
        script = f'sidecar() {{ {shlex.quote(sys.executable)} -m sidecar "$@"; }}; {command}'
        shell = await asyncio.create_subprocess_shell(
            f"{script} --max-lag 1m --json",
            stdout=asyncio.subprocess.PIPE,
            env=os.environ | {"SIDECAR_STATE_DIR": str(tmp_path / "state")},
        )
        output, _ = await shell.communicate()
    finally:
        await engine.stop()
    assert (shell.returncode, json.loads(output)["calls"]["completed"]) == (0, 3)
    assert ('"policy":"fifo"' in command) == bool(flags)


def test_prices_rank_the_remedies_and_compare_deployments():
    Path("c.yaml").write_text("prices: {currency: EUR, as_of: 2026-03-01, gpu_hour: 3}")
    plan = as_json(*STATED, "--config", "c.yaml")
    best = plan["answers"]["remedies"][0]
    assert (plan["answers"]["ranked_by"], plan["answers"]["currency"]) == ("cost", "EUR")
    assert best["cost"] == pytest.approx(3 * best["replica_hours"])
    assert plan["cost"] is not None


@pytest.mark.parametrize(("starts", "replicas"), [((0, 1, 2), 3), ((0, 500), 1), ((0, 1, 500), 2)])
def test_sidecars_side_by_side_are_replicas_whatever_their_upstreams_name(starts, replicas):
    files = [
        journal(f"{start}.db", [served(start + n * 4, served_by="local") for n in range(40)])
        for start in starts
    ]
    plan = as_json(*files)
    assert plan["scenario"]["replicas"] == replicas
    assert plan["calibration"]["replicas_seen"] == [replicas]


@pytest.mark.parametrize("times", ["0.5", "0.5 0.5 0.5", "0.5 9000000.5"])
def test_the_smallest_and_the_sparsest_traces(times):
    Path("t.csv").write_text("time_s,input_tokens\n" + "".join(f"{t},0\n" for t in times.split()))
    plan = as_json("t.csv", "--service-rate", "1/s", "--html", "plan.html")
    assert plan["prediction"]["outcomes"] == {"completed": len(times.split())}
