"""An open task goes on in the next sidecar, and gets one verdict and one row."""

import pytest

from sidecar.journal.layout import Table
from sidecar.journal.reader import JournalReader
from sidecar.record import TaskRecord
from sidecar.saved_state.file import StateFile
from tests.agents import Agent
from tests.rig import WITH_TOKEN, has
from tests.saved_state.conftest import kill, reboot, saved, start_again, stop
from tests.wire import until

NAMED = {"X-Sidecar-Task": "CANARY-job", "X-Sidecar-Tenant": "CANARY-tenant"}
TARGET = {"classes": {"interactive": {"task_completion": "100s"}}}


def rows(tmp_path):
    with JournalReader(tmp_path / "state/journals/journal.db") as reader:
        return list(reader.newest(Table.TASKS, TaskRecord))


async def task(rig, name="CANARY-job"):
    return await (await rig.admin(f"/api/tasks/{name}")).json()


async def verdicts(rig):
    samples = (await rig.scrape()).select("task_verdicts_total")
    return {each.labels["verdict"]: each.value for each in samples if each.value}


async def test_a_named_task_goes_on(rig, succeed, journal, tmp_path):
    await rig.start(WITH_TOKEN, journal=journal, **TARGET)
    first = await rig.call(2, NAMED)
    await succeed()
    has(await task(rig), id=first["task_id"], calls=1, ended_by=None)
    await saved(rig)
    assert (await rig.call(3, NAMED))["task_id"] == first["task_id"]
    await saved(rig)
    files = [file for file in (tmp_path / "state").rglob("*") if file.is_file()]
    assert not any(b"CANARY" in file.read_bytes() for file in files)
    await rig.operate("/api/tasks/CANARY-job/end")
    has(await task(rig), task="CANARY-job", calls=2, final_s=6.5, between_calls_s=1.5)
    assert await verdicts(rig) == {"met": 1}
    await succeed()
    assert not [*rig.sidecar.tracker.tasks.open]
    if journal == "auto":
        assert [(row.calls, row.ended_by) for row in rows(tmp_path)] == [(2, "api")]


async def test_an_inferred_task_goes_on(rig, succeed, journal):
    await rig.start(journal=journal, **TARGET)
    agent = Agent("Why?")
    first = await agent.step(rig, ("call_0", {"q": 1}))
    await succeed()
    await agent.step(rig, ("call_0", {"q": 2}))
    await succeed()
    await agent.step(rig)
    has(await task(rig, first["task_id"]), calls=3, ended_by="answer", verdict="met", final_s=4)


async def test_a_miss_is_counted_once(rig, succeed):
    await rig.start(WITH_TOKEN, **TARGET)
    await rig.call(101, NAMED)
    assert await verdicts(rig) == {"missed": 1}
    await succeed()
    await rig.operate("/api/tasks/CANARY-job/end")
    has(await task(rig), verdict="missed")
    assert await verdicts(rig) == {}


@pytest.mark.parametrize("end", [stop, kill])
async def test_times_are_right_after_a_reboot(rig, end):
    await rig.start(WITH_TOKEN, **TARGET)
    await rig.call(2, NAMED)
    began = rig.clock.wall() - 2
    await end(rig)
    reboot(rig, began + 60 - rig.clock.wall())
    await start_again(rig)
    await rig.call(3, NAMED)
    await rig.operate("/api/tasks/CANARY-job/end")
    has(await task(rig), calls=2, final_s=63, between_calls_s=58, verdict="met")


async def test_one_that_went_idle_meanwhile_ends_so_under_its_usual_hash(rig, tmp_path):
    await rig.start(**TARGET)
    await rig.call(2, NAMED)
    await stop(rig)
    assert [(row.ended_by, row.verdict) for row in rows(tmp_path)] == [("shutdown", None)]
    reboot(rig, 3600)
    await start_again(rig)
    assert await verdicts(rig) == {"met": 1}
    await stop(rig)
    (row,) = rows(tmp_path)
    assert (row.ended_by, round(row.final_s, 3)) == ("idle", 2)
    assert row.task == rig.sidecar.tracker.hasher.digest("task", "CANARY-job")


async def test_a_call_that_a_kill_cut_gives_no_verdict(rig):
    await rig.start(**TARGET)
    await rig.call(1, NAMED)
    await rig.chat(NAMED)
    await kill(rig)
    await start_again(rig)
    rig.clock.advance(301)
    has(await task(rig), ended_by="idle", in_flight=0, verdict=None)


@pytest.mark.parametrize("replacements", [1, 3])
async def test_calls_in_the_old_and_the_new_are_one_task(rig, replace, replacements, tmp_path):
    await rig.start(WITH_TOKEN, **TARGET)
    client, running = await rig.chat(NAMED)
    olds = [await replace() for _ in range(replacements)]
    await rig.call(1, NAMED)
    has(await task(rig), calls=2, in_flight=1)
    rig.clock.advance(1)
    running.respond()
    await client.whole()
    for old in olds:
        await old.stopped
    rig.clock.advance(301)
    has(await task(rig), calls=2, failed_calls=0, final_s=2, verdict="met")
    await stop(rig)
    assert [(row.calls, row.ended_by) for row in rows(tmp_path)] == [(2, "idle")]


@pytest.mark.parametrize("replacements", [1, 2])
@pytest.mark.parametrize("steps_before", [0, 1])
async def test_a_tool_call_in_the_old_one_is_sent_on_at_once(
    rig, replace, replacements, steps_before
):
    await rig.start(**TARGET)
    agent, calls = Agent("Why?"), [("call_1", {"q": 2})]
    for _ in range(steps_before):
        await agent.step(rig, ("call_0", {"q": 1}))
    client, running = await agent.send(rig)
    for _ in range(replacements):
        await replace()
    running.respond(agent.dialect.reply(calls))
    await client.whole()
    agent.note(calls)
    last = await agent.step(rig)
    has(await task(rig, last["task_id"]), calls=2 + steps_before, verdict="met")


async def test_a_late_call_in_the_old_one_joins_the_task(rig, replace):
    await rig.start()
    await rig.call(1, NAMED)
    slow = await rig.connect()
    head = "".join(f"{name}: {value}\r\n" for name, value in NAMED.items())
    slow.write(f"POST /v1/chat/completions HTTP/1.1\r\nHost: x\r\n{head}".encode())
    await until(lambda: rig.proxy_connections()[-1].last_read_at)
    old = await replace()
    await rig.call(1, NAMED)
    slow.write(b'Content-Length: 13\r\n\r\n{"model":"m"}')
    (await rig.upstream.next()).respond()
    await old.stopped
    has(await task(rig), calls=3, in_flight=0, failed_calls=0)


async def test_a_successor_that_goes_leaves_the_task_to_the_next_start(rig, replace, tmp_path):
    await rig.start()
    client, running = await rig.chat(NAMED)
    old = await replace()
    await saved(rig)
    await kill(rig)
    running.respond()
    (await client.whole()).writer.close()
    await old.stopped
    assert not rows(tmp_path)
    await start_again(rig)
    await rig.call(1, NAMED)
    has(await task(rig), calls=2, in_flight=0)


async def test_only_the_tasks_that_changed_are_written(rig, monkeypatch):
    await rig.start()
    for number in range(5):
        await rig.call(0, {"X-Sidecar-Task": str(number)})
    await saved(rig)
    written = []
    monkeypatch.setattr(StateFile, "write", lambda _, rows, **__: written.extend(rows))
    record = await rig.call(0, {"X-Sidecar-Task": "3"})
    await saved(rig)
    assert [key for part, key in written if part == "tasks"] == [record["task_id"]]
