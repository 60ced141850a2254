"""The command as users run it, against the simulated engine."""

import asyncio
import json
import shutil
import signal
import subprocess
import sys

import pytest
from typer.testing import CliRunner

from sidecar.cli import app
from sidecar.planning.evidence.package import write_checksums
from sidecar.planning.evidence.prepare import prepare
from tests.e2e.processes import clean_environment, eventually, fake_engine
from tests.planning.evidence.plans import FAILURE, chat, write_plan
from tests.programs import ROOT

AWAITING = "awaiting validation"
NAME = "<img src=x onerror=alert(1)> \x1b[2J[bold]"


def start(folder, *arguments):
    return subprocess.Popen(
        [sys.executable, "-m", "sidecar", "evidence", "plan.yaml", "--json", *map(str, arguments)],
        cwd=folder,
        env=clean_environment(SIDECAR_STATE_DIR=folder.parent / "state", KEY="key-of-the-target"),
        stdout=subprocess.PIPE,
        stderr=subprocess.PIPE,
        text=True,
    )


def finish(process):
    output, errors = process.communicate()
    assert output, errors
    assert "Traceback" not in errors
    return process.returncode, json.loads(output)


def invoke(*arguments):
    return CliRunner().invoke(app, ["evidence", *map(str, arguments)])


def everything_in(folder):
    return b"".join(file.read_bytes() for file in folder.rglob("*") if file.is_file())


@pytest.fixture(scope="module")
def engine(tmp_path_factory):
    with fake_engine(tmp_path_factory.mktemp("engine"), "--slots", 64) as (url, _):
        yield url


@pytest.fixture(scope="module")
def package(engine, tmp_path_factory):
    home = tmp_path_factory.mktemp("home")
    (home / "flag.sh").write_text('if [ "$1" = up ]; then touch up; else rm up; fi')
    failure = FAILURE | {"stop": "sh flag.sh down", "restart": "sh flag.sh up"}
    write_plan(
        home,
        name=NAME,
        target={"url": engine.replace("//", "//me:password-in-url@"), "api_key_env": "KEY"},
        loads=[2],
        task_types={"chat": chat(), "absent": chat(required=False, quality=None)},
        failures=[failure | {"at": 0, "down_for": "300ms"}],
        include=["up"],
    )
    status, result = finish(start(home, "--out", "package", "--html", "page.html"))
    assert (status, result) == (0, json.loads((home / "package/result.json").read_text()))
    return home / "package"


@pytest.fixture
def copy(package, tmp_path):
    return shutil.copytree(package, tmp_path / "copy")


def test_a_service_that_holds_is_committed(package):
    result = json.loads((package / "result.json").read_text())
    statuses = {name: decision["status"] for name, decision in result["task_types"].items()}
    assert statuses == {"chat": "committed", "absent": AWAITING}
    assert (result["environment"]["engine"], result["assumed"]) == ("simulated", False)
    assert [stage["load"] for stage in result["stages"]] == [1, 2, 1]
    for stage in result["stages"]:
        tasks = (package / f"{stage['records']}.tasks.jsonl").read_text().splitlines()
        journal = CliRunner().invoke(app, ["export", str(package / f"{stage['records']}.db")])
        assert len(tasks) == len(journal.stdout.splitlines()) == 12


def test_the_package_holds_no_content_or_credential(package):
    stored = everything_in(package)
    for private in (b"Private words", b"password-in-url", b"key-of-the-target", b'"output":"'):
        assert private not in stored
    assert b"private-team" not in stored
    assert b'"team":"team-1"' in (package / "trace.jsonl").read_bytes()


def test_the_user_s_text_stays_text(package):
    for page in (package / "report.html", package.parent / "page.html"):
        assert "&lt;img src=x" in page.read_text()
        assert "<img src=x" not in page.read_text()
    shown = invoke("--verify", package).stdout
    assert r"\x1b[2J[bold]" in shown


def test_a_package_reruns_from_inside_and_is_compared(package, copy):
    shutil.copy(package.parent / "samples.jsonl", copy / "quality/chat.samples.jsonl")
    status, result = finish(start(copy, "--out", "again", "--store-samples"))
    assert (status, result["task_types"]["chat"]["status"]) == (0, "committed")
    assert b"Private words" in everything_in(copy / "again")
    assert b'"output":"' in everything_in(copy / "again")

    compared = invoke("--compare", copy, copy / "again", "--json")
    assert (compared.exit_code, json.loads(compared.stdout)["differences"]) == (0, [])


def test_a_plan_without_its_samples_is_still_valid(package):
    planned = json.loads(invoke(package / "plan.yaml", "--dry-run", "--json").stdout)
    assert planned["commands"]["failures.0.stop"] == "sh flag.sh down"
    assert [supply["count"] for supply in planned["samples"][:2]] == [0, 12]


def test_without_its_samples_a_rerun_still_tests_the_rest(copy):
    status, result = finish(start(copy))
    decision = result["task_types"]["chat"]
    assert (status, decision["status"], decision["at_peak"]["passed"]) == (1, AWAITING, 12)
    assert "put them in quality/chat.samples.jsonl" in decision["reasons"][0]


def test_latency_alone_can_pass_and_says_what_was_not_tested(engine, tmp_path):
    (home := tmp_path / "home").mkdir()
    write_plan(home).write_text(
        f"target: {engine}\nworkload: trace.jsonl\nmax_lag: 1m\n"
        "task_types: {Chat: {goal: 50%, targets: {first_token: 1m}}}"
    )
    status, result = finish(start(home, "--out", "package"))
    assert (status, result["task_types"]["chat"]["untested"]) == (0, ["quality", "recovery"])
    assert "The peak is the whole trace" in result["scope"]["notes"][0]
    headline = (
        "Passed (a test of latency alone): 1 committed. The quality of answers was not tested."
        " Recovery from failure was not tested."
    )
    assert headline in (home / "package/report.html").read_text()
    assert headline in invoke("--verify", home / "package").stdout


def test_a_package_of_the_last_release_is_verified_compared_and_planned(package, tmp_path):
    old = shutil.copytree(ROOT / "tests/planning/evidence/released", tmp_path / "old")
    write_checksums(old)
    assert "pilot. Passed: 1 committed.\n" in invoke("--verify", old).stdout
    compared = invoke("--compare", old, package)
    assert (compared.exit_code, "A: chat" in compared.stdout) == (0, True)
    unlike = [line for line in compared.stdout.splitlines() if "like for like" in line]
    assert unlike[-1] == "Not like for like: only one of them has absent."
    # Or a rerun would be said to have another trace.
    assert prepare(old / "plan.yaml").trace_file == (old / "trace.jsonl").read_bytes()


def test_unlike_tests_are_flagged(package, copy):
    result = json.loads((copy / "result.json").read_text())
    result["task_types"]["chat"]["targets"]["completion"] = 5
    result["versions"]["quantisation"] = "Q4"
    (copy / "result.json").write_text(json.dumps(result))
    write_checksums(copy)
    shown = invoke("--compare", package, copy).stdout
    assert "Not like for like: chat differs in its targets." in shown
    assert "Stated quantisation (differs)" in shown


def test_a_change_or_a_loss_is_found(package, copy):
    assert invoke("--verify", copy).exit_code == 0
    (copy / "trace.jsonl").write_text("")
    (copy / "records/load-1.0.db").unlink()
    sums = copy / "SHA256SUMS"
    kept = [line for line in sums.read_text().splitlines(True) if "result.json" not in line]
    sums.write_text("".join(kept))
    checked = invoke("--verify", copy, "--json")
    found = json.loads(checked.stdout)["verification"]
    assert (checked.exit_code, found["missing"]) == (1, ["records/load-1.0.db"])
    assert found["changed"] == ["trace.jsonl", "result.json"]
    compared = invoke("--compare", package, copy)
    assert (compared.exit_code, compared.stdout[:12]) == (1, "Not compared")


def test_bad_input_changes_nothing(copy, tmp_path):
    before, plan = everything_in(copy), copy / "plan.yaml"
    for arguments, message in [
        ([], "give one of"),
        ([plan, "--out", copy], "never overwritten"),
        ([plan, "--dry-run", "--html", copy / "report.html"], "inside a package"),
        (["--verify", copy, "--html", copy / "new.html"], "inside a package"),
        (["--verify", tmp_path], "is not a package"),
        ([copy], "is a folder"),
    ]:
        refused = invoke(*arguments)
        assert (refused.exit_code, message in refused.stderr) == (2, True), refused.stderr
    assert everything_in(copy) == before


def test_ctrl_c_restarts_and_keeps_what_was_measured(engine, tmp_path):
    (home := tmp_path / "home").mkdir()
    # It holds the stop open, so that the signals are sure to come during the outage.
    stop = "rm up; until [ -e go ]; do sleep 0.02; done"
    failure = FAILURE | {"stop": stop, "at": 0, "down_for": "300ms"}
    write_plan(home, target=engine, task_types={"chat": chat(quality=None)}, failures=[failure])
    process = start(home, "--out", "package")
    eventually(lambda: not (home / "up").exists(), "the stop")
    process.send_signal(signal.SIGINT)
    (home / "go").touch()
    status, result = finish(process)
    assert (status, result["stopped"], (home / "up").exists()) == (1, "it was interrupted", True)
    assert result["task_types"]["chat"]["at_peak"]["finding"] == "met"
    assert invoke("--verify", home / "package").exit_code == 0


def test_an_engine_that_stays_dead_fails_the_run(tmp_path):
    (home := tmp_path / "home").mkdir()
    (home / "guess.yaml").write_text(
        "{duration: 500ms, traffic: [{class: chat, rate: 20/s, arrivals: even,"
        " input_tokens: 40, output_tokens: 2}]}"
    )
    with fake_engine(tmp_path) as (url, engine):
        failure = {"name": "engine", "stop": f"kill -9 {engine.pid}", "restart": "exit 7"}
        write_plan(
            home,
            target={"url": url},
            workload="guess.yaml",
            task_types={"chat": chat(quality=None)},
            failures=[failure | {"at": 0, "down_for": "300ms"}],
        )
        status, result = finish(start(home, "--out", "package"))
    assert (status, result["assumed"]) == (1, True)
    assert result["stopped"] == "engine was not restarted, and may still be down"
    [drill] = result["task_types"]["chat"]["drills"]
    assert drill["reason"] == "proves nothing: the restart command exited with 7"
    shown = invoke("--verify", home / "package").stdout
    assert "The workload is assumed" in shown
    assert "The quality of answers was not tested." in shown
    assert "latency alone" not in shown
    assert "assumed" in (home / "package/trace.jsonl").read_text().partition("\n")[0]


def test_a_target_that_cannot_be_used_leaves_no_folder(engine, tmp_path, monkeypatch):
    # The real one would change this process's signals and garbage collection.
    monkeypatch.setattr(
        "sidecar.planning.replay.process.run_until_signalled",
        lambda main: asyncio.run(main(asyncio.Event())),
    )
    for target, status, message in [
        (f"unix:{tmp_path}/none", 1, "no answer from"),
        ({"url": engine, "api_key_env": "sk-pasted"}, 2, "is not set"),
        ({"url": engine, "model": "mistyped"}, 1, "check target.model"),
    ]:
        refused = invoke(write_plan(tmp_path, target=target), "--out", tmp_path / "package")
        assert (refused.exit_code, message in refused.stderr) == (status, True), refused.stderr
        assert "sk-pasted" not in refused.stderr
        assert not (tmp_path / "package").exists()
