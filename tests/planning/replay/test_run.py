"""How calls are sent, and what becomes of them. Times are only ever checked from below."""

import asyncio
import time

import pytest

from sidecar.app import Sidecar
from sidecar.config import parse_config
from sidecar.journal.reader import JournalReader
from sidecar.ledger.search import RequestSearch, newest_records
from sidecar.planning.pages.replay import replay_document, summarise_replay
from sidecar.planning.replay.schedule import Job, Schedule
from sidecar.planning.replay.session import INTERRUPTED
from sidecar.planning.replay.stopping_rule import BACKLOG, stopping_monitor
from sidecar.planning.traces import ReadOptions, load_trace
from sidecar.record import Objective, Verdict
from tests.planning.replay.scripted import ANY_LAG, at_once, call, until

SOON = {"Retry-After": "0.01"}


def task(*calls, **fields):
    return Schedule(jobs=[Job(at=0, calls=calls, task="job", **fields)])


async def test_no_call_waits_for_another(scripted, session):
    opened = await session(scripted.url)
    scripted.released.clear()

    async def release_when_all_are_there(run):
        await until(lambda: len(scripted.received) == 180)
        scripted.released.set()

    schedule = at_once(*[call(class_name="batch")] * 180)
    run = await opened.run(schedule, [release_when_all_are_there], max_lag=ANY_LAG)
    assert not run.why_invalid
    assert sum(each.on_time for each in run.calls) == 180


async def test_a_late_sender_is_invalid_and_its_lateness_counts(scripted, session):
    async def stall(run):
        time.sleep(0.5)  # noqa: ASYNC251

    config = {"classes": {"interactive": {"targets": {"first_token": "200ms"}}}}
    run = await (await session(scripted.url, config)).run(at_once(call()), [stall])
    assert "fell behind" in run.why_invalid
    [late] = run.calls
    assert late.record.first_token_s >= late.record.before_s >= 0.3
    assert (late.due_s, late.verdict("first_token")) == (0, "missed")


@pytest.mark.parametrize(
    ("answers", "outcomes"),
    [
        ([(429, SOON), (500, SOON)], ["rejected", "upstream_error", "completed"]),
        ([(429, SOON)] * 3, ["rejected"] * 3),
        ([(400, SOON)], ["client_error"]),
        ([(500, {"X-Should-Retry": "false"})], ["upstream_error"]),
    ],
)
async def test_retries_arise_as_from_an_sdk(scripted, session, answers, outcomes):
    opened = await session(scripted.url)
    scripted.statuses = list(answers)
    [result] = (await opened.run(at_once(call(class_name="batch")))).calls
    assert [record.outcome for record in result.records] == outcomes
    assert {record.root_id for record in result.records} == {result.records[0].id}
    assert len(set(scripted.prompts)) == 1
    if outcomes[-1] != "client_error":
        assert result.verdict("on_time") == ("met" if outcomes[-1] == "completed" else "missed")


@pytest.mark.parametrize(("by_sdk", "attempts"), [(False, 1), (True, 3)])
async def test_a_client_leaves_when_its_patience_ends(scripted, session, by_sdk, attempts):
    opened = await session(scripted.url)
    scripted.released.clear()
    run = await opened.run(at_once(call(patience_s=0.001, retries_on_timeout=by_sdk)))
    assert [record.outcome for record in run.records] == ["abandoned"] * attempts
    assert run.calls[0].verdict("on_time") == "missed"


async def test_a_timeout_stays_in_the_result(scripted, session):
    opened = await session(scripted.url, {"timeouts": {"first_token": "10ms"}})
    scripted.released.clear()
    [result] = (await opened.run(at_once(call()))).calls
    assert (result.outcome, result.verdict("on_time")) == ("timeout", "missed")


async def test_a_task_keeps_its_order_gaps_and_parallel_calls(scripted, session):
    opened = await session(scripted.url)
    scripted.released.clear()

    async def release_the_first_two(run):
        await until(lambda: len(scripted.received) == 2)
        scripted.released.set()

    calls = call(), call(gap_s=0.01), call(waits_for=(0, 1), gap_s=0.05)
    run = await opened.run(task(*calls, task_deadline_s=500), [release_the_first_two])
    first, second, third = run.calls
    assert second.due_s == pytest.approx(0.01)
    assert third.due_s == pytest.approx(max(first.ended_s, second.ended_s) + 0.05)
    assert (run.tasks[0].calls, run.tasks[0].verdict) == (3, "met")
    assert run.tasks[0].deadline_s == pytest.approx(500, abs=0.5)


async def test_a_task_ends_with_a_call_that_fails(scripted, session):
    opened = await session(scripted.url)
    scripted.statuses = [(400, {})]
    run = await opened.run(task(call(), call(waits_for=(0,))))
    assert [(each.sent, each.unfinished) for each in run.calls] == [(True, False), (False, False)]
    assert run.tasks[0].verdict == "missed"


async def test_an_interrupted_run_keeps_everything(engine, session, stack, tmp_path):
    started, interrupted = await engine(), asyncio.Event()
    jobs = [
        Job(at=0, calls=(call(), call(waits_for=(0,))), task="job"),
        Job(at=999, calls=(call(),)),
    ]
    schedule, file = Schedule(jobs=jobs, assumed=True), tmp_path / "run.db"
    opened = await session(started.url, journal=file, schedule=schedule, interrupted=interrupted)
    started.configure(step_s=999)

    async def interrupt_mid_stream(run):
        await until(lambda: started.running)
        interrupted.set()

    run = await opened.run(schedule, monitors=[interrupt_mid_stream])
    assert run.stopped == INTERRUPTED
    assert [each.outcome for each in run.calls] == ["interrupted", None, None]
    assert [each.unfinished for each in run.calls] == [True, False, False]
    assert run.calls[0].verdict("on_time") == run.tasks[0].verdict == "missed"
    await stack.aclose()
    assert opened.journal_problem() is None
    with JournalReader(file) as journal:
        [record] = journal.records()
    assert (record.outcome, record.verdicts["on_time"]) == ("interrupted", "missed")
    assert load_trace([file], ReadOptions()).assumed


@pytest.mark.parametrize("trusted", [True, False])
async def test_a_sidecar_at_the_target_gets_class_and_deadline(engine, session, stack, trusted):
    settings = {"upstreams": [{"url": (await engine()).url}], "journal": None}
    settings |= {"listen": "127.0.0.1:0", "admin_listen": "127.0.0.1:0", "default_class": "batch"}
    settings["trusted_proxies"] = ["127.0.0.1"] if trusted else []
    target = Sidecar(parse_config(settings), {})
    await target.start()
    stack.push_async_callback(target.stop)
    run = await (await session(target.url)).run(at_once(call(deadline_s=500)))
    assert run.records[0].deadline_s == pytest.approx(500, abs=0.5)
    [seen] = [
        record for record in newest_records(target.tracker, RequestSearch(), 9) if record.stream
    ]
    assert seen.deadline_s
    assert seen.class_name == ("interactive" if trusted else "batch")
    assert any("trusted_proxies" in warning for warning in run.warnings) is not trusted


async def test_the_stopping_rule_cuts_a_backlog_and_stops_at_errors(scripted, session):
    opened = await session(scripted.url)
    scripted.released.clear()
    run = await opened.run(at_once(*[call()] * 6), monitors=[stopping_monitor(opened, 5)])
    assert run.stopped == BACKLOG
    assert all(each.unfinished for each in run.calls)
    scripted.statuses = [(500, {"X-Should-Retry": "false"})] * 5
    run = await opened.run(at_once(*[call()] * 6), monitors=[stopping_monitor(opened, 6)])
    assert run.stopped == "5 of 5 calls failed, most as upstream_error"


async def test_a_fault_in_an_action_is_not_swallowed(scripted, session):
    async def broken(run):
        raise RuntimeError("in the action")

    opened = await session(scripted.url)
    with pytest.raises(RuntimeError, match="in the action"):
        await opened.run(at_once(call()), [broken])


async def test_attempts_that_never_connected_were_not_accepted(scripted, session):
    opened = await session(scripted.url)

    async def accepted():
        run = await opened.run(at_once(call()))
        service = summarise_replay(run, opened.config, 1).service
        rates = (
            each.throughput.accepted_per_s for each in (service.overall, *service.classes.values())
        )
        [count] = {round(rate * service.observed_s) for rate in rates}
        return count, len(run.records)

    scripted.statuses = [(429, SOON), (500, SOON)]
    assert await accepted() == (2, 3)
    await scripted.stop()
    assert await accepted() == (0, 3)


async def test_unmeasured_calls_are_counted_and_reach_no_goal(scripted, session):
    opened, schedule = await session(scripted.url), at_once(*[call(class_name="batch")] * 4)
    run = await opened.run(schedule, max_lag=ANY_LAG)
    for each in run.calls[1:]:
        each.record.verdicts[Objective.ON_TIME] = Verdict.UNMEASURED
    summary = summarise_replay(run, opened.config, 1)
    assert (summary.calls["on_time"], summary.calls["unmeasured"]) == (1, 3)
    page = replay_document(summary, opened.conditions(schedule, []), run, "trace")
    assert "3 could not be measured. Not shown to reach its goal: batch" in page.headline
    assert page.tone == "warn"
    assert [each.name for each in page.sections[0].blocks[0].series] == ["On time", "Unmeasured"]
