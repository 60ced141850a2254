from pathlib import Path

import pytest
import yaml

from sidecar.planning.errors import InputError
from sidecar.planning.evidence.plan import parse_plan
from sidecar.planning.evidence.prepare import prepare
from sidecar.planning.evidence.rerun import credential_in
from tests.planning.evidence.plans import FAILURE, chat, write_lines, write_plan
from tests.programs import ROOT

DOWN = FAILURE | {"down_for": "100ms"}


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"lods": [1]}, r"plan.yaml:\d+: lods: unknown key; did you mean 'loads'"),
        ({"name": "\ud83d"}, "half a character"),
        ({"loads": [0]}, r"loads\[0\]: 0 must be at least"),
        ({"task_types": {}}, "name at least one"),
        ({"task_types": {"../x": chat()}}, "name a task type as its class is named"),
        ({"task_types": {"chat": chat(goal=99)}}, "goal: 99 must be above 0 and below 1"),
        ({"task_types": {"chat": chat(targets={})}}, "needs `targets`"),
        ({"task_types": {"chat": chat(on_failure=None)}}, "needs the key 'on_failure'"),
        ({"task_types": {"chat": chat(on_failure="wait")}}, "did you mean 'may_wait'"),
        ({"task_types": {"cat": chat()}}, "none is a class of the peak, which has chat"),
        ({"versions": {"model": "m"}}, "needs the key 'quantisation'"),
        ({"failures": [DOWN, DOWN]}, "two failures are named 'db'"),
        ({"failures": [DOWN | {"down_for": "1h"}]}, "shorten `at` or `down_for`"),
        ({"failures": [DOWN | {"restart": "./strat b"}]}, r"restart: './strat' was not found"),
        ({"failures": [DOWN | {"stop": ["no-such-program", "b"]}]}, "was not found"),
        ({"include": ["../other"]}, "inside the plan's folder"),
        ({"include": ["trace.jsonl"]}, "a package has its own trace.jsonl"),
        ({"include": ["absent"]}, "is not a file"),
        ({"workload": {"files": "absent.csv"}}, "workload: .*absent.csv"),
        ({"workload": {"files": "trace.jsonl", "time_unit": "x"}}, "workload.time_unit"),
        ({"target": "localhost:8000"}, r"plan.yaml:2: target.url: write the URL like"),
    ],
)
def test_a_mistake_is_named(tmp_path, changes, message):
    with pytest.raises(InputError, match=message):
        prepare(write_plan(tmp_path, **changes))


@pytest.mark.parametrize(
    ("text", "found"),
    [
        ("curl -H 'Authorization: Bearer abcdef123' x", True),
        ("curl http://me:hunter2@host/stop", True),
        ("curl 'http://host/stop?token=abcd1234'", True),
        ("curl -u me:hunter2 http://host", True),
        ("PGPASSWORD=hunter2 psql", True),
        ("server --api-key abcd1234", True),
        ("echo the-real-key", True),
        ('curl -H "Authorization: Bearer $TOKEN" http://host:80/a@b', False),
        ('curl -u "me:$PASS" "http://me:${PASS}@host?token=$T"', False),
        ("docker run -u 1000:1000 engine --max-tokens=4096", False),
    ],
)
def test_credentials_are_told_from_variables(text, found):
    assert bool(credential_in(text, "the-real-key")) is found


def test_a_credential_is_refused_without_being_quoted(tmp_path):
    script = tmp_path / "stop.sh"
    script.write_text("curl -H 'Authorization: Bearer hunter222' x")
    for changes in (
        {"failures": [DOWN | {"stop": script.read_text()}]},
        {"failures": [DOWN | {"stop": "sh stop.sh"}]},
    ):
        with pytest.raises(InputError, match="VARIABLE") as refused:
            prepare(write_plan(tmp_path, **changes))
        assert "hunter222" not in str(refused.value)


def test_scripts_are_copied_and_other_files_only_on_request(tmp_path):
    for name in ("stop.py", "a.pid", "settings"):
        (tmp_path / name).touch()
    failure = DOWN | {"stop": "python stop.py $(cat a.pid)"}
    prepared = prepare(write_plan(tmp_path, failures=[failure], include=["settings"]))
    assert set(prepared.copies) == {Path("stop.py"), Path("settings")}
    assert "The commands name files that are not in the package: a.pid, up." in prepared.notes


def test_only_the_peak_is_kept_and_other_classes_stay_as_load(tmp_path):
    plan = write_plan(tmp_path, failures=[], workload={"files": "trace.jsonl", "peak": "10s"})
    calls = [(0, "chat"), (100, "chat"), (101, "bulk"), (102, None), (200, "chat")]
    lengths = {"input_tokens": 9, "output_tokens": 9}
    rows = [{"time": 1_800_000_000 + at, "class": name, **lengths} for at, name in calls]
    write_lines(tmp_path / "trace.jsonl", rows)
    prepared = prepare(plan)
    assert [call.class_name for call in prepared.schedule.calls()] == ["chat", "bulk", "chat"]
    assert "These classes are sent, and not judged: bulk." in prepared.notes


def test_the_peak_is_the_stretch_with_the_most_work_and_says_so(tmp_path):
    plan = write_plan(tmp_path, failures=[], workload={"files": "calls.csv", "peak": "10s"})
    short = [f"{i / 8},100,5\n" for i in range(80)]
    long = [f"{30 + i / 7},100,400\n" for i in range(70)]
    (tmp_path / "calls.csv").write_text(
        "time_s,input_tokens,output_tokens\n" + "".join(short + long)
    )
    prepared = prepare(plan)
    assert [call.output_tokens for call in prepared.schedule.calls()] == [400] * 70
    assert "the most work" in prepared.notes[0]
    assert "starts 30 s into the trace, and has 70 of its 150 calls" in prepared.notes[0]


def test_a_note_names_the_plan_s_key_and_the_key_works(tmp_path):
    call = {"input_length": 1000, "output_length": 2, "hash_ids": [1]}
    write_lines(tmp_path / "blocks.jsonl", [call | {"timestamp": ms} for ms in (0, 500)])
    workload = {"files": "blocks.jsonl", "time_unit": "ms"}
    guessed = prepare(write_plan(tmp_path, failures=[], workload=workload))
    assert "workload.block_tokens" in " ".join(guessed.notes)
    stated = prepare(write_plan(tmp_path, failures=[], workload=workload | {"block_tokens": 16}))
    assert stated.trace.block_tokens == 16


def test_the_dry_run_warns_of_a_rule_that_no_failure_tests(tmp_path):
    assert "chat cannot pass" in prepare(write_plan(tmp_path, failures=[])).preview().notes[-1]


def test_the_example_has_enough_samples_for_its_required_type():
    planned = prepare(ROOT / "examples/evidence/plan.yaml").preview()
    supplies = [supply for supply in planned.samples if supply.task_type == "question"]
    assert [supply.count >= supply.samples_needed for supply in supplies] == [True] * 3
    assert planned.assumed


def test_the_manual_s_plan_is_valid():
    page = (ROOT / "docs/reference/evidence.md").read_text()
    plan = parse_plan(yaml.safe_load(page.partition("```yml\n")[2].partition("```")[0]))
    assert [kind.goal for kind in plan.task_types.values()] == [0.95]
