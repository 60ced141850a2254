import asyncio
import json
import re
import subprocess
import sys
from pathlib import Path

import pytest
from typer.testing import CliRunner

from sidecar.cli import app
from sidecar.config import load_config
from sidecar.planning.month.result import MonthReport
from sidecar.planning.report.result import Report
from sidecar.planning.traces import load_trace
from tests.journal.feed import record, written
from tests.planning.report.made import served, unserved
from tests.programs import ROOT
from tests.rig import WITH_TOKEN
from tests.wire import DONE, delta, usage

WORKLOAD = "duration: 5m\ntraffic:\n- {rate: 1/s, input_tokens: 200, output_tokens: 20}\n"


@pytest.fixture(autouse=True)
def in_a_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    rows = (f"2026-03-01 10:{n // 6:02}:{n % 6}0,{100 if n < 150 else 300},9\n" for n in range(300))
    Path("t.csv").write_text("time,input_tokens,output_tokens\n" + "".join(rows))


def run(*arguments):
    return CliRunner().invoke(app, ["report", *arguments], catch_exceptions=False)


def as_json(*arguments):
    result = run(*arguments, "--json")
    assert result.exit_code == 0, result.output
    return json.loads(result.stdout)


def page():
    return Path("page.html").read_text()


async def test_a_journal_that_the_real_sidecar_wrote(rig):
    await rig.start(WITH_TOKEN, journal="j.db")
    for first_token in (1, 1, 1, 12):
        client, call = await rig.open_stream(stream_options={"include_usage": True})
        await rig.after(first_token, call, client, delta(content="Hi"))
        await rig.after(2, call, client, delta("stop", content="!") + usage(30, 2) + DONE)
        call.finish()
        await rig.record(await client.whole())
    shed, call = await rig.chat()
    call.respond({"error": {"message": "busy"}}, 429)
    await rig.record(await shed.whole())
    await rig.call(1, [("X-Sidecar-Retry-Of", shed.id)])
    await rig.call(status=500)
    # With the same body, it would be taken for a retry of that failure.
    await rig.call(4, [("X-Sidecar-Class", "batch"), ("X-Sidecar-Task", "job-17")], seed=1)
    assert (await rig.operate("/api/tasks/job-17/end", accepted=False)).status == 200
    rig.clock.advance(61)
    counted = await rig.verdicts()
    await rig.sidecar.stop()
    rig.sidecar = None

    found = await asyncio.to_thread(as_json, "j.db", "--html", "page.html")
    assert (found["arrivals"]["count"], found["arrivals"]["retries"]) == (7, 1)
    overall, classes = found["service"]["overall"], found["service"]["classes"]
    verdicts = overall["verdicts"] | {"on_time": overall["on_time"]}
    kinds = ("met", "missed", "unmeasured")
    assert {f"{o} {k}": v[k] for o, v in verdicts.items() for k in kinds if v[k]} == counted
    assert (counted["on_time met"], counted["on_time missed"]) == (5, 2)
    interactive = classes["interactive"]
    assert (interactive["goal"], interactive["targets"]["wait"]) == (0.99, 5)
    outcomes = {name: count for name, count in interactive["outcomes"].items() if count}
    assert outcomes == {"completed": 5, "rejected": 1, "upstream_error": 1}
    assert interactive["timings"]["first_token"]["max"] == {"seconds": 12, "kind": "exact"}
    assert interactive["timings"]["completion"]["p99"] == {"seconds": None, "kind": "never"}
    assert classes["batch"]["tasks"]["quality"]["not_accepted"] == 1
    assert found["operation"]["operator_actions"] == {"end_task": 1}
    assert found["diagnosis"]["findings"][0]["blamed"] == {"waiting": 1, "failures": 1}
    assert "short of the goal for interactive" in page()


@pytest.mark.parametrize("kind", ["csv", "jsonl", "parquet"])
def test_an_export_gives_what_its_journal_gives(kind):
    records = [
        served(0, task="job", task_id="t1", client_request_id="=007", response_id="chatcmpl-1"),
        unserved(1, "rejected", verdicts={}),
        served(2, 7, missed=["wait"], root_id="r1"),
    ]
    written(Path("j.db"), records)
    assert CliRunner().invoke(app, ["export", "j.db", "--output", f"e.{kind}"]).exit_code == 0
    journal, export = as_json("j.db"), as_json(f"e.{kind}")
    for part in ("arrivals", "demand", "service", "diagnosis"):
        assert export[part] == journal[part]
    for file in ("j.db", f"e.{kind}"):
        requests = load_trace([Path(file)]).requests
        assert requests["task_id"].to_list() == ["t1", None, None]
        assert {"client_request_id", "response_id"}.isdisjoint(requests.columns)


def test_every_outcome_can_be_printed_and_drawn():
    result = run(str(ROOT / "tests/journal/format-1.db"), "--html", "page.html")
    assert result.exit_code == 0, result.output
    assert "operator_cancelled" in result.stdout


ODD_JOURNALS = {
    "one request": [served(0)],
    "only a retry": [served(0, root_id="earlier")],
    "only in flight": [record(0, outcome=None)],
    "only a model load": [record(0, cause="model_load", ended_s=1.0)],
    "only a client error": [unserved(0, "client_error", verdicts={})],
    "instant and empty": [served(0, 0, 0, 0, input_tokens=0, output_tokens=0, prefix_hashes=["a"])],
    "years apart": [served(0), served(10**9, input_tokens=2**62), served(1, input_tokens=2**62)],
}
ODD_TABLES = {
    "one moment": "time,input_tokens\n2026-03-01 10:00:00,0\n2026-03-01 10:00:00,0\n",
    "ages apart": "time,output_tokens\n1971-01-01 00:00:00,1\n2099-12-31 23:59:59,1\n",
    "gaps": "time_s,input_tokens,class,model,task\n1,5,,,\n2,,unclassified,m,t\n3,5,b,,t\n",
}


@pytest.mark.parametrize("name", [*ODD_JOURNALS, *ODD_TABLES])
def test_an_odd_trace_still_gets_its_report(name):
    if name in ODD_TABLES:
        Path("odd.csv").write_text(ODD_TABLES[name])
        arguments, rows = ["odd.csv"], ODD_TABLES[name].count("\n") - 1
    else:
        written(Path("odd.db"), ODD_JOURNALS[name])
        arguments, rows = ["odd.db", "--suggest-targets"], len(ODD_JOURNALS[name])
    found = as_json(*arguments, "--against", arguments[0], "--html", "page.html")
    assert found["arrivals"]["count"] + found["arrivals"]["retries"] == rows
    assert not found["drift"]["drifted"]
    json.dumps(found, allow_nan=False)


def test_a_trace_without_timings_gives_demand_and_says_so():
    found, printed = as_json("t.csv"), run("t.csv").stdout
    assert (found["arrivals"]["count"], found["arrivals"]["peak_per_minute"]) == (300, 6)
    assert (found["service"], found["diagnosis"], found["assumed"]) == (None, None, False)
    assert printed.startswith("300 arrivals in 49.8 min, with 6 in the busiest minute.")
    assert "covers demand only" in printed


def test_another_tools_results_give_their_failures_and_times_and_nothing_of_waiting():
    result = {
        "input_lens": [100, 200, 300, 50],
        "output_lens": [2, 2, 2, 0],
        "start_times": [0.0, 1.0, 2.0, 3.0],
        "ttfts": [0.1, 0.2, 0.3, 0.0],
        "itls": [[0.05], [0.05], [0.05], []],
        "errors": ["", "", "", "Internal Server Error"],
    }
    Path("bench.json").write_text(json.dumps(result))
    found = as_json("bench.json")
    service = found["service"]["overall"]
    first = service["timings"]["first_token"]
    assert (first["p50"]["seconds"], first["failed"], first["max"]["kind"]) == (0.2, 1, "never")
    assert (service["outcomes"]["completed"], service["in_flight"]) == (3, 0)
    assert "wait" not in service["timings"]
    unknown = service["on_time"]["share"], service["throughput"]["accepted_per_s"]
    assert (*unknown, found["diagnosis"]) == (None, None, None)
    printed = run("bench.json", "--html", "page.html").stdout
    for text in (printed, page().partition("<h1")[2].partition("<script")[0]):
        assert "1 did not complete. First token at the median: 200 ms." in text
        assert not re.search("on time|wait(?!ing, and)|verdict", text, re.IGNORECASE)


def test_everything_from_a_workload_is_labelled_assumed():
    Path("w.yaml").write_text(WORKLOAD)
    assert as_json("w.yaml")["assumed"]
    assert run("w.yaml", "--html", "page.html").stdout.startswith("Assumed: ")
    assert "<h2>Demand (assumed)</h2>" in page()
    assert run("w.yaml").stdout.count("drawn from a workload") == 1
    assert as_json("t.csv", "--against", "w.yaml")["drift"]["baseline_assumed"]


def test_the_suggested_config_can_be_saved_as_it_is():
    written(Path("j.db"), [served(n, wait=4) for n in range(5)])
    Path("saved.yaml").write_text(text := run("j.db", "--suggest-targets").stdout)
    assert load_config(Path("saved.yaml"), {}).classes["interactive"].targets.wait == 7
    assert as_json("j.db", "--suggest-targets")["suggested_config"] == text


def test_against_a_period_or_a_file():
    later = "--since", "2026-03-01T10:25:00Z"
    drift = as_json("t.csv", *later, "--against", "..2026-03-01T10:25:00Z")["drift"]
    changes = [(c["measure"], c["baseline"], c["current"], c["status"]) for c in drift["changes"]]
    assert changes == [("input_tokens", 100, 300, "drifted"), ("output_tokens", 9, 9, "steady")]
    assert "Drift in input length." in run("t.csv", *later, "--against", "+0s..+10m").stdout
    printed = run("t.csv", "--against", "t.csv").stdout
    assert "No drift in the demand that could be compared. Service was not compared" in printed
    assert "also part of this report" in printed


@pytest.mark.parametrize(
    ("arguments", "reason"),
    [
        ("absent.csv", "absent.csv"),
        ("t.csv --against absent.csv", "no such file, nor a period"),
        ("t.csv --against ../absent.csv", "no such file, nor a period"),
        ("t.csv --against soon..later", "'soon' is not a time"),
        ("t.csv --against +9h..", "--against"),
        ("t.csv --against 2d..1d --against 3d..2d", "only one period"),
        ("t.csv --suggest-targets", "needs timings"),
        ("absent.csv --against t.csv --html t.csv", "also an input"),
    ],
)
def test_bad_input_is_named(arguments, reason):
    result = run(*arguments.split())
    assert (result.exit_code, result.stdout) == (2, "")
    assert reason in result.stderr


def test_the_manual_names_every_part_of_the_json():
    manual = (ROOT / "docs/reference/report.md").read_text()
    assert {*Report.__struct_fields__, *MonthReport.__struct_fields__} <= set(
        re.findall(r"`(\w+)", manual)
    )


def test_the_benchmark_reaches_its_verdicts():
    command = [sys.executable, "-m", "benchmarks.report_scale", "--rows=400", "--journal-rows=200"]
    result = subprocess.run(command, cwd=ROOT, capture_output=True, text=True)
    assert len(re.findall(r"  (?:met|MISSED)$", result.stdout, re.MULTILINE)) == 6, result.stderr
    assert result.returncode == ("MISSED" in result.stdout)


def test_a_mean_from_under_a_minute_says_that_it_is_scaled_up():
    assert "scaled up from 20 s" in run("t.csv", "--until", "+25s").stdout
    assert "scaled up" not in run("t.csv").stdout
