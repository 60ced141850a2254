import json
import os
import subprocess
import sys
from pathlib import Path

import numpy as np
import polars as pl
import pytest
import yaml
from typer.testing import CliRunner

from sidecar.cli import app
from sidecar.demo.engine import EngineSettings
from tests.journal.feed import record, written
from tests.planning.calibrate.engines import arrivals, on_fake_engine, record_of
from tests.planning.forecast.generated import START, ZONE
from tests.planning.forecast.traces import office_rates, write_arrivals

SIZED = ("--timezone", ZONE, "--service-rate", "1/min", "--cold-start", "5m")


@pytest.fixture(autouse=True)
def in_a_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    write_arrivals("t.csv", ([0.05] * 9 + [4] + [0.05] * 14) * 3)


def run(*arguments):
    return CliRunner().invoke(app, ["forecast", *arguments], catch_exceptions=False)


def as_json(*arguments):
    result = run(*arguments, "--json")
    assert result.exit_code == 0, result.output
    return json.loads(result.stdout)


def planned(*arguments):
    result = CliRunner().invoke(app, ["plan", *arguments, "--json"], catch_exceptions=False)
    return json.loads(result.stdout)["answers"]["fewest_replicas"]["value"]


def test_it_answers_and_writes_the_page_and_the_triggers():
    Path("e.yaml").write_text("events: [{name: <b>\\e, start: 2026-02-20, factor: 2}]")
    flags = (*SIZED, "--replicas", "5", "--events", "e.yaml", "--keda", "k.yaml")
    result = run("t.csv", *flags, "--html", "f.html")
    assert "With 5 replicas, capacity runs out on 2026-02-20." in result.stdout
    assert "cannot be judged are left out: first_token, silence." in result.stdout
    assert "<b>\\e" not in Path("f.html").read_text()
    triggers = yaml.safe_load(Path("k.yaml").read_text())["triggers"]
    assert triggers == as_json("t.csv", *flags)["keda_triggers"]
    office = {"start": "55 8 * * *", "end": "0 10 * * *", "desiredReplicas": "4"}
    assert {"type": "cron", "metadata": office | {"timezone": ZONE}} in triggers


def test_a_reader_that_has_gone_loses_no_file():
    reader, writer = os.pipe()
    os.close(reader)
    command = [sys.executable, "-m", "sidecar", "forecast", "t.csv", *SIZED]
    with os.fdopen(writer, "wb") as pipe:
        files = ["--keda", "k.yaml", "--html", "f.html"]
        done = subprocess.run([*command, *files], stdout=pipe, stderr=subprocess.PIPE, check=False)
    assert b"Traceback" not in done.stderr
    assert "demand should peak" in Path("f.html").read_text()
    assert yaml.safe_load(Path("k.yaml").read_text())["triggers"]


def test_the_config_gives_the_minimum_and_the_lead_and_adds_no_headroom():
    Path("c.yaml").write_text("autoscaling: {headroom: 1, min_replicas: 3, cold_start: 9m}")
    found = as_json("t.csv", "--service-rate", "1/min", "--config", "c.yaml")
    assert {hour["replicas"] for hour in found["hours"]} == {3, 4}
    assert (found["capacity"]["cold_start_s"], found["capacity"]["replicas"]) == (540, 3)


def test_it_sizes_as_plan_does_and_a_tighter_target_takes_more():
    # The same random day three times over, so that the coming days are known exactly.
    day = np.sort(np.random.default_rng(1).uniform(9 * 3600, 10 * 3600, 120))
    at = np.concatenate([[0], *(day + n * 86_400 for n in range(3)), [3 * 86_400 - 1]])
    rows = {"time": at + START, "input_tokens": 4000, "output_tokens": 1000}
    pl.DataFrame(rows).write_csv("t.csv")
    Path("e.yaml").write_text("events: [{name: twice, start: 2026-02-21, factor: 2}]")
    engine = ("--prefill-rate", "2000", "--token-time", "100ms", "--slots", "1", "--goal", "0.95")

    def replicas(first_token):
        asked = ("t.csv", *engine, "--first-token", first_token, "--timezone", ZONE)
        found = as_json(*asked, "--events", "e.yaml")
        usual, twice = (found["hours"][at]["replicas"] for at in (33, 57))
        assert found["capacity"]["replicas_for_observed_peak"] == usual == planned(*asked)
        return usual, twice, asked

    (loose, *_), (tight, twice, asked) = replicas("4m"), replicas("5s")
    assert loose < tight < twice == planned(*asked, "--demand", "2")


def test_a_target_that_no_number_meets_gets_no_replicas_and_no_triggers():
    flags = (*SIZED, "--completion", "30s")
    found = as_json("t.csv", *flags)
    assert {hour["replicas"] for hour in found["hours"]} == {None}
    assert found["capacity"]["replicas_for_observed_peak"] is None
    result = run("t.csv", *flags, "--keda", "k.yaml", "--html", "f.html")
    assert result.stdout.startswith("No number of replicas meets the targets.")
    assert (result.exit_code, Path("k.yaml").exists()) == (1, False)


def test_a_rate_alone_cannot_judge_a_first_token():
    capacity = as_json("t.csv", *SIZED, "--first-token", "2s")["capacity"]
    assert [target["name"] for target in capacity["unjudged_targets"]] == ["first_token"]
    assert capacity["replicas_for_observed_peak"] is capacity["checked_until"] is None
    printed = run("t.csv", *SIZED, "--first-token", "2s").stdout
    assert printed.startswith("No replicas are given, since first_token cannot be judged.")
    assert "--prefill-rate" in printed


def test_with_no_capacity_it_forecasts_demand_and_says_what_is_missing():
    found = as_json("t.csv", "--horizon", "2d")
    assert (len(found["hours"]), found["capacity"], found["hours"][0]["replicas"]) == (
        48,
        None,
        None,
    )
    assert "--service-rate" in run("t.csv").stdout


def test_an_hour_is_too_short_and_writes_no_triggers():
    write_arrivals("hour.csv", [6])
    found = as_json("hour.csv", *SIZED)
    assert (found["hours"], found["history_too_short"]) == ([], True)
    assert found["capacity"]["replicas_for_observed_peak"] == 6
    result = run("hour.csv", *SIZED, "--keda", "k.yaml", "--html", "f.html")
    assert "history is too short" in result.stdout
    assert (result.exit_code, Path("k.yaml").exists()) == (1, False)


def test_a_journal_that_calibrates_nothing_still_has_a_demand(tmp_path):
    file = written(tmp_path / "journal.db", [record(0)])
    assert as_json(str(file))["observed_peak"]["requests"] == 1


def test_a_fleets_journals_are_not_taken_for_one_large_replica(tmp_path):
    files = []
    for pod in range(3):
        calls = on_fake_engine(EngineSettings(slots=2), arrivals(150, rate=1.5, seed=pod))
        records = [record_of(call, f"{pod}-{n}", reports=True) for n, call in enumerate(calls)]
        files.append(str(written(tmp_path / f"{pod}.db", records)))
    fleet, on_one = as_json(*files), as_json(*files, "--calibrate", files[0])
    busy = on_one["observed_peak"]["busy_replicas"]
    assert fleet["observed_peak"]["busy_replicas"] == pytest.approx(busy, rel=0.1)


def test_a_trace_with_no_dates_needs_a_start():
    write_arrivals("bare.csv", office_rates(3), start=0)
    bare = ("bare.csv", "--time-unit", "s")
    assert "--start" in run(*bare).stdout
    assert as_json(*bare, "--start", "2026-05-04")["hours"][0]["start"].startswith("2026-05-07")


@pytest.mark.parametrize(
    ("flags", "message"),
    [
        (["--keda", "k.yaml"], "--keda needs --calibrate"),
        (["--first-token", "2s"], "--first-token needs --calibrate"),
        ([*SIZED, "--keda", "t.csv"], "is not from `forecast`"),
        ([*SIZED, "--keda", "no/k.yaml"], "there is no folder"),
        ([*SIZED, "--keda", "x", "--html", "x"], "choose another file"),
        (["--horizon", "7"], "must be from 1h"),
        (["--horizon", "soon"], "is not a duration"),
        (["--events", "none.yaml"], "none.yaml: No such file"),
        (["--events", "t.csv"], "beginning with `events:`"),
        (["--start", "2026-01-01"], "this one has them"),
    ],
)
def test_bad_input_is_named_and_nothing_is_overwritten(flags, message):
    before = Path("t.csv").read_bytes()
    result = run("t.csv", *flags)
    assert (result.exit_code, message in result.stderr) == (2, True), result.stderr
    assert Path("t.csv").read_bytes() == before
