"""The same traffic, through one sidecar and spread over three, must tell the same story."""

import random

import polars as pl
import pytest
from typer.testing import CliRunner

from sidecar.cli import app
from sidecar.planning.traces import load_trace
from tests.fleet.replicas import Replicas, attempt, verdicts_in
from tests.wire import ANSWER

SETTINGS = {
    "classes": {"interactive": {"task_completion": "25s", "targets": {"completion": "12s"}}},
    "tasks": {"idle": "40s"},
    "retry_window": "20s",
}
TIMES = ["before_s", "first_token_s", "final_s", "ended_s", "deadline_s"]


async def play(fleet, rigs, seed):
    draw, place = random.Random(seed), random.Random(seed + 1)
    for number in range(12):
        link, stream = draw.choice(["header", "key", "count", "body"]), draw.random() < 0.5
        common = {"X-Sidecar-Task": f"job-{number // 3}", "X-Sidecar-Deadline": "6s"}
        earlier = None
        for retries in range(3):
            headers = common | attempt(retries if link == "count" else 0)
            headers |= {"Idempotency-Key": number} if link == "key" else {}
            headers |= {"X-Sidecar-Retry-Of": earlier["id"]} if earlier and link == "header" else {}
            rig, status = place.choice(rigs), draw.choice([200, 200, 503, 503, 503, 400])
            # No sum of these falls on a target, where rounding would decide.
            seconds = draw.choice([0.31, 1.13, 3.17])
            if stream and draw.random() < 0.6:
                cut = status != 200
                earlier = await fleet.stream(rig, seconds, 0.71, headers, cut=cut, seed=number)
            else:
                status = 503 if stream and status == 200 else status
                # Each replica estimates from the replies that it has seen, so the engine reports.
                answer = ANSWER | {
                    "timings": {"prompt_ms": 10, "predicted_ms": seconds * 1000 - 10}
                }
                earlier = await fleet.call(
                    rig, seconds, headers, status, answer, stream=stream, seed=number
                )
            await fleet.wait(draw.choice([0.53, 2.09]))
            if earlier["outcome"] in ("completed", "client_error"):
                break
    for _ in range(3):
        await fleet.wait(30)


def story(trace):
    place = {request: n for n, request in enumerate(trace.requests["id"])}
    requests = trace.requests.select(
        pl.col("root_id", "parent_id").replace_strict(place),
        *("attempt", "link", "root"),
        pl.col(TIMES).round(3),
    )
    tasks = trace.tasks.select(
        *("calls", "requests", "failed_calls", "input_tokens", "verdict"),
        pl.col("at", "final_s", "ended_s").round(3),
    )
    lineages = trace.requests.group_by("root_id", maintain_order=True)
    verdicts = lineages.agg(pl.col("^verdict_.*$").drop_nulls()).drop("root_id")
    return requests.to_dicts(), verdicts.to_dicts(), tasks.to_dicts()


@pytest.mark.parametrize("store", [True, False], indirect=True)
@pytest.mark.parametrize("seed", range(2))
async def test_three_replicas_tell_what_one_would(store, fleet, seed, tmp_path):
    alone = Replicas(tmp_path / "alone")
    await play(alone, [await alone.add(key="", **SETTINGS)], seed)
    counted = await alone.verdicts()
    tasks_missed = await alone.total("task_verdicts_total", verdict="missed")
    expected = await alone.merged()

    await play(fleet, [await fleet.add(store, **SETTINGS) for _ in range(3)], seed)
    if store:
        assert await fleet.verdicts() == counted
        assert await fleet.total("task_verdicts_total", verdict="missed") == tasks_missed
    else:
        assert sum((await fleet.verdicts()).values()) > sum(counted.values())
    merged = await fleet.merged()
    assert verdicts_in(merged) == counted
    assert story(merged) == story(expected)
    assert story(load_trace(fleet.journals * 2)) == story(expected)


@pytest.mark.parametrize("kind", ["jsonl", "csv"])
async def test_exports_link_too_and_say_that_they_hold_no_targets(fleet, kind):
    a, b = await fleet.add(), await fleet.add()
    await fleet.call(a, 1, attempt(0), 503)
    await fleet.call(b, 1, attempt(1))
    await fleet.close()
    files = [journal.with_suffix(f".{kind}") for journal in fleet.journals]
    for journal, file in zip(fleet.journals, files, strict=True):
        arguments = ["export", str(journal), "--format", kind, "--output", str(file)]
        assert CliRunner().invoke(app, arguments).exit_code == 0
    trace = load_trace(files)
    assert trace.requests["before_s"].round(3).to_list() == [0, 1]
    assert verdicts_in(trace) == {
        "wait unmeasured": 1,
        "completion met": 1,
        "on_time unmeasured": 1,
    }
    assert any("hold no targets" in note for note in trace.notes)
