"""A small valid plan, and the files that it names."""

import json

import yaml

VERSIONS = {"model": "m", "quantisation": "q", "prompt": "p", "data": "d"}
FAILURE = {"name": "db", "stop": "rm up", "restart": "touch up", "ready": "test -e up"}


def chat(**changes):
    """With a goal of 0.5, five samples without a miss are enough."""
    quality = {"samples": "samples.jsonl", "floor": 0.5, "max_tokens": 2}
    kind = {"goal": 0.5, "targets": {"completion": "1m"}, "quality": quality}
    return kind | {"on_failure": "must_finish", "permitted_interruption": "1m"} | changes


def plan_document(**changes):
    return {
        "name": "pilot",
        "target": {"url": "http://127.0.0.1:1"},
        "versions": VERSIONS,
        "workload": {"files": "trace.jsonl"},
        "task_types": {"chat": chat()},
        "failures": [FAILURE | {"at": 0, "down_for": "300ms"}],
        "max_lag": "1m",
    } | changes


def write_lines(file, rows):
    file.write_text("".join(json.dumps(row) + "\n" for row in rows))


def write_plan(folder, **changes):
    call = {"class": "chat", "team": "private-team", "input_tokens": 40, "output_tokens": 2}
    start = 1_800_000_000
    # All but one come in the last quarter, so that no slow machine can show a growing backlog.
    times = [0, *(0.25 + i * 0.008 for i in range(11))]
    write_lines(folder / "trace.jsonl", [call | {"time": start + at} for at in times])
    write_lines(
        folder / "samples.jsonl", [{"prompt": f"Private words {i}", "regex": "."} for i in range(5)]
    )
    (folder / "up").touch()
    (folder / "plan.yaml").write_text(yaml.safe_dump(plan_document(**changes), sort_keys=False))
    return folder / "plan.yaml"
