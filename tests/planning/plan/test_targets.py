"""Forty thousand tokens at 8,000 a second take 5 s to give a first token."""

import json
from pathlib import Path

import pytest
from typer.testing import CliRunner

from sidecar.cli import app
from sidecar.planning.plan import study

SPEEDS = "--prefill-rate 8000 --token-time 25ms --slots 32"
RATE = "--service-rate 261/min --slots 32"


@pytest.fixture(autouse=True)
def in_a_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(study, "_MOST_SEEDS", 1)
    write_trace()


def write_trace(**more):
    row = {"input_tokens": 40_000, "output_tokens": 10} | more
    rows = (f"{n * 10},{','.join(map(str, row.values()))}\n" for n in range(6))
    Path("t.csv").write_text(f"time_s,{','.join(row)}\n" + "".join(rows))


def printed(flags, config=None):
    Path("c.yaml").write_text(json.dumps(config or {}))
    result = CliRunner().invoke(app, ["plan", "t.csv", "--config", "c.yaml", *flags.split()])
    assert result.exit_code == 0, result.output
    return result.stdout


def plan(flags, config=None):
    return json.loads(printed(f"{flags} --json", config))


def interactive(**settings):
    return {"classes": {"interactive": settings}}


def test_long_prompts_miss_two_seconds_on_any_number_of_replicas():
    flags = f"{SPEEDS} --goal 0.95 --first-token 2s"
    found = plan(flags)
    assert (found["meets_targets"], found["answers"]["fewest_replicas"]["value"]) == (False, None)
    assert "even with a replica for each call, 100% miss first_token" in printed(flags)


@pytest.mark.parametrize("goal", ["0.95", "95%"])
def test_and_meet_eight(goal):
    found = plan(f"{SPEEDS} --goal {goal} --first-token 8s")
    assert (found["meets_targets"], found["answers"]["fewest_replicas"]["value"]) == (True, 1)
    assert found["prediction"]["classes"]["interactive"]["goal"] == 0.95


@pytest.mark.parametrize(
    ("flags", "configured", "targets"),
    [
        ("--goal 0.9", {}, {"wait": 5, "first_token": 10, "silence": 30, "completion": 600}),
        ("--completion 1m", {}, {"completion": 60}),
        ("--wait 1s", {"wait": 9, "tpot": 2}, {"wait": 1, "tpot": 2}),
    ],
)
def test_a_stated_time_ends_the_defaults_and_keeps_the_configured(flags, configured, targets):
    found = plan(f"{SPEEDS} {flags}", interactive(targets=configured))
    assert {each["name"]: each["seconds"] for each in found["targets"]} == targets


@pytest.mark.parametrize("target", ["first_token", "first_usable", "tpot", "silence"])
def test_a_service_rate_cannot_pass_a_target_for_tokens(target):
    prices = {"prices": {"currency": "USD", "as_of": "2026-01-01", "gpu_hour": 1}}
    found = plan(RATE, interactive(targets={target: "2s"}) | prices)
    assert found["meets_targets"] is False
    assert (
        found["prediction"]["meets_targets"] is found["answers"]["fewest_replicas"]["value"] is None
    )
    assert found["answers"]["growth"]["factor"] is found["cost"]["cheapest"] is None
    assert not any(each["meets_targets"] for each in found["what_ifs"])
    assert not any(each["meets_targets"] for each in found["cost"]["deployments"])
    assert found["prediction"]["timings"]["first_token_p95"]["value"] is None
    assert found["answers_for_judged_targets"]["fewest_replicas"]["value"] == 1


def test_the_headline_says_which_target_and_what_to_pass():
    headline = printed(f"{RATE} --first-token 10s").splitlines()[0]
    assert headline.startswith("Cannot judge first_token 10 s: ")
    assert "pass --prefill-rate and --token-time" in headline
    assert "would meet" not in headline


def test_default_targets_leave_a_service_rate_its_count():
    found = plan(RATE)
    assert (found["meets_targets"], found["answers"]["fewest_replicas"]["value"]) == (False, 1)
    assert printed(RATE).startswith("1 replica would meet the targets that can be judged")
    assert plan(f"{RATE} --wait 5s")["meets_targets"] is True


@pytest.mark.parametrize(
    ("columns", "settings", "name"),
    [
        ({"task": "a"}, {"task_completion": "1h"}, "task_completion"),
        ({"reasoning_tokens": 5}, {"targets": {"first_usable": "1m"}}, "first_usable"),
    ],
)
def test_what_is_not_simulated_is_not_met(columns, settings, name):
    write_trace(**columns)
    found = plan(SPEEDS, interactive(**settings))
    assert (found["meets_targets"], found["prediction"]["meets_targets"]) == (False, None)
    assert [each["name"] for each in found["targets"] if each["unjudged"]] == [name]


def test_a_first_token_flag_does_not_pass_calls_that_never_stream():
    traffic = {"rate": "9/min", "input_tokens": 9, "output_tokens": 9, "stream": False}
    Path("w.yaml").write_text(json.dumps({"duration": "1m", "traffic": [traffic]}))
    result = CliRunner().invoke(app, ["plan", "w.yaml", *SPEEDS.split(), "--first-token", "1s"])
    assert result.stdout.startswith("Cannot judge first_token 1 s: no interactive call streams")


def test_hourly_totals_need_replicas_for_all_their_requests():
    rows = (f"2026-03-02 {hour}:00,1000,1000000,180000\n" for hour in (10, 11, 12))
    header = "timestamp,num_model_requests,input_tokens,output_tokens\n"
    Path("t.csv").write_text(header + "".join(rows))
    assert plan("--service-rate 2/min")["answers"]["fewest_replicas"]["value"] >= 9


@pytest.mark.parametrize(
    ("recorded", "judged_as"),
    [
        ({}, "batch"),
        ({"class": "interactive"}, "batch"),
        ({"class": "long_running"}, "long_running"),
    ],
)
def test_a_team_has_its_configured_class(recorded, judged_as):
    write_trace(team="rag", **recorded)
    teams = {"teams": {"rag": {"class": "batch", "credential_sha256": ["0" * 64]}}}
    assert list(plan(SPEEDS, teams)["prediction"]["classes"]) == [judged_as]


def test_the_headline_gives_the_remedy_first_and_every_assumption():
    flags = f"{SPEEDS} --demand 2 --replicas 2 --one-down --input-scale 1.5 --patience 5m"
    headline = printed(f"{flags} --first-token 20s --max-concurrency 8").splitlines()[0]
    assert headline.index("would meet") < headline.index("would miss")
    for words in (
        *("2 times the demand", "inputs 1.5 times as long", "one replica down", "a limit of 8"),
        *("give up after 5 min", "8,000 prompt tokens/s, 25 ms an output token, 32 slots"),
    ):
        assert words in headline


def test_a_rate_shows_no_miss_of_the_time_for_each_token():
    assert "miss tpot" not in (said := printed(f"{RATE} --tpot 10ms"))
    assert "Cannot judge tpot" in said


def test_a_first_token_quicker_than_a_loaded_benchmark_s_cannot_be_judged_from_its_averages():
    totals = {"completed": 1000, "total_input_tokens": 10**6, "total_output_tokens": 200_000}
    times = {"median_ttft_ms": 200, "mean_tpot_ms": 25, "median_itl_ms": 21, "duration": 162.5}
    Path("s.json").write_text(json.dumps(totals | times | {"request_throughput": 6.15}))
    write_trace(input_tokens=1000)
    assert plan("--calibrate s.json --first-token 100ms")["meets_targets"] is False
    found = plan("--calibrate s.json --first-token 300ms")
    assert found["meets_targets"] is True
    assert found["assumptions"] == ["an engine inferred from a benchmark's averages"]
    assert found["validation"]["prediction"]["status"] == "awaiting validation"
