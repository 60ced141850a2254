import pytest

from tests.agents import Agent
from tests.fleet.replicas import attempt
from tests.rig import WITH_TOKEN, has

JOB = {"X-Sidecar-Task": "job-17"}
SETTINGS = {"classes": {"interactive": {"task_completion": "20s"}}, "tasks": {"idle": "30s"}}
BY_API = SETTINGS | {"classes": {"interactive": {"tasks_end_by_api": True}}}


async def task_verdicts(fleet):
    return [await fleet.total("task_verdicts_total", verdict=each) for each in ("met", "missed")]


async def test_calls_that_are_each_in_time_miss_together_and_at_that_moment(valkey, fleet):
    a, b = await fleet.add(valkey, **SETTINGS), await fleet.add(valkey, skew=500, **SETTINGS)
    await fleet.call(a, 12, JOB)
    await b.chat(JOB)
    await fleet.wait(7.5)
    assert await task_verdicts(fleet) == [0, 0]
    await fleet.wait(1)
    assert await task_verdicts(fleet) == [0, 1]
    has(await (await b.admin("/api/tasks/job-17")).json(), calls=2, verdict="missed")
    await fleet.wait(100)
    assert await task_verdicts(fleet) == [0, 1]


async def test_a_failure_made_good_elsewhere_is_no_miss(valkey, fleet):
    a, b = await fleet.add(valkey, **SETTINGS), await fleet.add(valkey, **SETTINGS)
    await fleet.call(a, 1, attempt(0) | JOB, 503)
    await fleet.call(b, 1, attempt(1) | JOB)
    for _ in range(3):
        await fleet.wait(20)
    assert await task_verdicts(fleet) == [1, 0]
    assert await fleet.total("task_calls_count") == 1
    [task] = (await fleet.merged()).tasks.to_dicts()
    has(task, calls=1, requests=2, failed_calls=0, final_s=2, verdict="met")


@pytest.mark.parametrize("store", [True, False], indirect=True)
async def test_the_application_ends_it_everywhere_and_the_name_is_free_again(store, fleet):
    a, b = await fleet.add(store, environ=WITH_TOKEN, **BY_API), await fleet.add(store, **BY_API)
    client, call = await a.chat(JOB)
    call.respond()
    await client.whole()
    await fleet.call(b, 2, JOB)
    await fleet.wait(3)
    await a.operate("/api/tasks/job-17/end", accepted=True)
    await fleet.wait(1 if store else 40)
    await fleet.call(b, 1, JOB)
    await fleet.wait(40)
    if store:
        assert await task_verdicts(fleet) == [1, 1]
    first, second = (await fleet.merged()).tasks.to_dicts()
    has(first, calls=2, final_s=5, ended_by="api", accepted=True, verdict="met")
    has(second, calls=1, ended_by="idle", verdict="missed")


async def test_a_poll_at_any_replica_keeps_it_open(valkey, fleet):
    a, b = await fleet.add(valkey, **BY_API), await fleet.add(valkey, **BY_API)
    await fleet.call(a, 1, JOB)
    await fleet.wait(20)
    client = await b.send("GET", "/v1/jobs/17", None, JOB)
    (await b.upstream.next()).respond()
    await client.whole()
    await fleet.wait(20)
    assert await task_verdicts(fleet) == [0, 0]
    await fleet.wait(11)
    assert await task_verdicts(fleet) == [0, 1]


@pytest.mark.parametrize("store", [True, False], indirect=True)
async def test_a_replica_that_shuts_down_leaves_the_verdict_to_the_others(store, fleet):
    a, b = await fleet.add(store, **SETTINGS), await fleet.add(store, **SETTINGS)
    await fleet.call(a, 1, JOB)
    await fleet.call(b, 1, JOB)
    await fleet.stop(a)
    await fleet.call(b, 19, JOB)
    await fleet.wait(40)
    [task] = (await fleet.merged()).tasks.to_dicts()
    has(task, calls=3, final_s=21, ended_by="idle", verdict="missed")


@pytest.mark.parametrize("store", [True, False], indirect=True)
async def test_two_callers_with_one_name_have_two_tasks(store, fleet):
    a, b = await fleet.add(store, **SETTINGS), await fleet.add(store, **SETTINGS)
    await fleet.call(a, 1, attempt(0, "a") | JOB)
    await fleet.call(b, 1, attempt(0, "b") | JOB)
    await fleet.wait(40)
    assert (await fleet.merged()).tasks["calls"].to_list() == [1, 1]


@pytest.mark.parametrize("store", [True, False], indirect=True)
async def test_an_agent_whose_calls_go_to_each_replica_in_turn_is_one_task(store, fleet):
    a, b = await fleet.add(store, **SETTINGS), await fleet.add(store, **SETTINGS)
    agent = Agent("Question")
    for number, rig in enumerate((a, b, a, b)):
        calls = [(f"call_{number:024}", {})] if number < 3 else []
        client, call = await agent.send(rig)
        await fleet.wait(2)
        call.respond(agent.dialect.reply(calls))
        await rig.record(await client.whole())
        agent.note(calls)
    await fleet.wait(40)
    if store:
        assert await task_verdicts(fleet) == [1, 0]
    [task] = (await fleet.merged()).tasks.to_dicts()
    has(task, calls=4, final_s=8, ended_by="answer", verdict="met")


async def test_a_restart_leaves_an_open_task_to_the_store_alone(valkey, fleet):
    a, b = await fleet.add(valkey, **SETTINGS), await fleet.add(valkey, **SETTINGS)
    await fleet.call(a, 1, JOB)
    await fleet.call(b, 1, JOB)
    await a.sidecar.stop()
    await a.start(a.sidecar._environ, **a._settings)
    assert not [*a.sidecar.tracker.tasks.open]
    for _ in range(3):
        await fleet.wait(20)
    assert await task_verdicts(fleet) == [1, 0]
