"""Tasks that no header names."""

import random

import pytest

from tests.agents import Agent, Chat, Messages, Ollama, Responses
from tests.rig import has
from tests.wire import DONE, until

CALL = ("call_0", {"city": "Oslo"})
TARGET = {"classes": {"interactive": {"task_completion": "20s"}}, "tasks": {"idle": "30s"}}
each_dialect = pytest.mark.parametrize(
    "dialect", [Chat(), Responses(), Messages(), Ollama()], ids=lambda d: type(d).__name__
)


async def tasks(rig):
    """Oldest first."""
    return (await (await rig.admin("/api/tasks?limit=1000")).json())["tasks"][::-1]


async def calls_of(rig, task):
    found = await (await rig.admin(f"/api/requests?task={task}")).json()
    return [record["id"] for record in found["requests"]][::-1]


@each_dialect
@pytest.mark.parametrize("stream", [False, True], ids=["whole", "stream"])
async def test_a_chain_of_tool_calls_is_one_task_that_ends_with_its_answer(rig, dialect, stream):
    await rig.start(**TARGET)
    agent = Agent("Weather?", dialect, stream=stream, headers={"x-api-key": "k"})
    records = [await agent.step(rig, CALL)]
    rig.clock.advance(4)
    await rig.call()
    records.append(await agent.step(rig, ("call_1", {"a": 1}), ("call_2", {"a": 2})))
    has(*await tasks(rig), calls=2, ended_by=None, verdict=None)
    records.append(await agent.step(rig))
    (task,) = await tasks(rig)
    has(task, calls=3, final_s=7, between_calls_s=4, ended_by="answer", verdict="met")
    has(task, inferred=True, team=records[0]["team"])
    assert {record["task"] for record in records} == {task["task"]}
    for name in (task["id"], task["task"]):
        assert await calls_of(rig, name) == [record["id"] for record in records]
    assert (await rig.scrape())("task_verdicts_total", verdict="met") == 1


@each_dialect
async def test_each_turn_of_a_session_is_its_own_task_and_a_plain_answer_is_none(rig, dialect):
    await rig.start()
    agent = Agent("First", dialect, headers={"X-Claude-Code-Session-Id": "s"})
    for calls in (2, 1, 3):
        for _ in range(calls - 1):
            await agent.step(rig, CALL)
        await agent.step(rig)
        agent.history.append({"role": "user", "content": "Go on"})
    assert [task["calls"] for task in await tasks(rig)] == [2, 3]


@each_dialect
@pytest.mark.parametrize("seed", range(3))
@pytest.mark.parametrize("call_id", ["call_0", "call_" + "0" * 24])
async def test_agents_with_one_key_and_equal_ids_stay_apart(rig, dialect, seed, call_id):
    await rig.start()
    rng = random.Random(seed)
    agents = [Agent(f"Question {number}", dialect) for number in range(4)]
    order = [agent for agent in agents for _ in range(3)]
    rng.shuffle(order)
    names = {agent: set() for agent in agents}
    for agent in order:
        names[agent].add((await agent.step(rig, (call_id, {})))["task"])
    for agent in agents:
        names[agent].add((await agent.step(rig))["task"])
    assert [len(own) for own in names.values()] == [1] * 4
    assert [(task["calls"], task["ended_by"]) for task in await tasks(rig)] == [(4, "answer")] * 4


async def test_agents_that_are_alike_in_every_byte_are_still_two_tasks(rig):
    await rig.start()
    twins = Agent("Same"), Agent("Same")
    for agent in twins * 2:
        await agent.step(rig, CALL)
    for client, call in [await agent.send(rig) for agent in twins]:
        call.respond()
        await client.whole()
    await rig.records()
    assert [(task["calls"], task["ended_by"]) for task in await tasks(rig)] == [(3, "answer")] * 2


@pytest.mark.parametrize(
    "header",
    [
        "Authorization",
        "X-Sidecar-Tenant",
        "X-Claude-Code-Session-Id",
        "X-Claude-Code-Agent-Id",
        "session-id",
        "session_id",
    ],
)
async def test_a_chain_never_crosses_callers_or_sessions(rig, header):
    await rig.start()
    first, second = (Agent("Same", headers={header: value}) for value in "ab")
    began = [(await agent.step(rig, CALL))["task"] for agent in (first, second)]
    assert [(await agent.step(rig))["task"] for agent in (first, second)] == began


@each_dialect
@pytest.mark.parametrize("summary", [[], [{"role": "user", "content": "So far..."}]])
@pytest.mark.parametrize("kept", [2, 4])
async def test_trimmed_history_keeps_its_chain(rig, dialect, summary, kept):
    if summary and kept == 2 and isinstance(dialect, Ollama):
        summary = [
            {"role": "system", "content": "With no ids, another user's turn is another task"}
        ]
    await rig.start()
    agents = [Agent(question, dialect) for question in "AB"]
    began = [(await agent.step(rig, CALL))["task"] for agent in agents]
    for step in range(3):
        for number, agent in enumerate(agents):
            call = "call_0", {"page": step, "of": number}
            assert (await agent.step(rig, call, result=f"{number} {step}"))["task"] == began[number]
            agent.history = [*summary, *agent.history[-kept:]]
    assert [(await agent.step(rig))["task"] for agent in agents] == began


@each_dialect
async def test_a_history_that_grows_too_large_to_decode_keeps_its_chain(rig, dialect):
    await rig.start()
    agents = [Agent(question * 20_000, dialect) for question in "AB"]
    began = [(await agent.step(rig, CALL))["task"] for agent in agents]
    for size in (100_000, 200_000, 10, 400_000, 10):
        for agent, name in zip(agents, began, strict=True):
            assert (await agent.step(rig, CALL, result="word " * (size // 5)))["task"] == name


@each_dialect
@pytest.mark.parametrize(
    "added",
    ["<system-reminder>Go on", [{"type": "text", "text": "From the tool"}, {"type": "image_url"}]],
)
async def test_what_a_client_adds_after_the_results_does_not_begin_a_task(rig, dialect, added):
    await rig.start()
    agent = Agent("Question", dialect)
    for _ in range(3):
        await agent.step(rig, CALL)
        agent.history.append({"role": "user", "content": added})
    agent.fields = {}
    await agent.step(rig)
    has(*await tasks(rig), calls=4, ended_by="answer")


@each_dialect
async def test_a_users_message_after_the_results_is_a_new_turn(rig, dialect):
    await rig.start(**TARGET)
    agent = Agent("A run that stops at its tool", dialect)
    await agent.step(rig, CALL)
    rig.clock.advance(25)
    agent.history.append({"role": "user", "content": "The next run"})
    await agent.step(rig, CALL)
    await agent.step(rig)
    rig.clock.advance(30)
    assert [(t["calls"], t["verdict"]) for t in await tasks(rig)] == [(1, None), (2, "met")]


@pytest.mark.parametrize(
    ("text", "calls"), [("A skill", [3]), ("[Request interrupted by user for tool use]", [1, 2])]
)
async def test_text_beside_a_result_begins_a_task_only_after_an_interruption(rig, text, calls):
    await rig.start()
    agent = Agent("Question", Messages())
    await agent.step(rig, CALL)
    agent.history[-1]["content"].append({"type": "text", "text": text})
    await agent.step(rig, CALL)
    await agent.step(rig)
    assert [task["calls"] for task in await tasks(rig)] == calls


async def test_responses_are_chained_by_the_previous_id(rig):
    await rig.start()
    dialect, names = Responses(), {}
    agents = {question: Agent(question, dialect) for question in "AB"}
    for step, calls in enumerate([[CALL], [CALL], []]):
        for question, agent in agents.items():
            client, call = await agent.send(rig)
            call.respond(dialect.reply(calls, f"{question}{step}"))
            task = (await rig.record(await client.whole()))["task"]
            assert names.setdefault(question, task) == task
            agent.history = dialect.results(calls, "ok")
            agent.fields["previous_response_id"] = f"{question}{step}"
    assert [task["calls"] for task in await tasks(rig)] == [3, 3]


@pytest.mark.parametrize("failing", [0, 1])
@pytest.mark.parametrize("by_sidecar", [False, True])
async def test_a_retry_is_no_new_call(rig, failing, by_sidecar):
    await rig.start(retries={"max_retries": int(by_sidecar), "backoff": 0, "budget": 1})
    agent = Agent("Question")
    for number, calls in enumerate([[CALL], []]):
        client, call = await agent.send(rig)
        if number == failing:
            rig.clock.advance(2)
            call.respond({"error": "busy"}, 503)
            if by_sidecar:
                call = await rig.upstream.next()
            else:
                await rig.record(await client.whole())
                client, call = await agent.send(rig)
        rig.clock.advance(1)
        call.respond(agent.dialect.reply(calls))
        await client.whole()
        agent.note(calls)
    await rig.records()
    (task,) = await tasks(rig)
    has(task, calls=2, requests=3, failed_calls=0, final_s=4, verdict="met")
    assert len(await calls_of(rig, task["id"])) == 3


async def test_results_may_come_before_the_stream_that_asked_for_them_has_ended(rig):
    await rig.start()
    agent = Agent("Question", stream=True)
    client, call = await agent.send(rig)
    call.start()
    await client.head()
    await rig.after(1, call, client, b"".join(agent.dialect.events([CALL])[:-1]))
    agent.note([CALL])
    await agent.step(rig)
    call.finish(DONE)
    await until(lambda: not rig.sidecar.tracker.in_flight)
    has(*await tasks(rig), calls=2, ended_by="answer")


async def test_a_tool_call_whose_results_never_come_ends_idle_with_no_verdict(rig):
    await rig.start(**TARGET)
    await Agent("Extract").step(rig, CALL, seconds=25)
    rig.clock.advance(31)
    has(*await tasks(rig), calls=1, ended_by="idle", verdict=None, final_s=None, ended_s=25)
    assert (await rig.scrape())("task_verdicts_total") == 0
    assert not rig.sidecar.tracker.chains._by_key


async def test_a_late_answer_and_a_call_that_failed_for_good_are_misses(rig):
    await rig.start(**TARGET)
    late, failed = Agent("Late"), Agent("Failed")
    await late.step(rig, CALL)
    await late.step(rig, seconds=20)
    await failed.step(rig, CALL)
    client, call = await failed.send(rig)
    call.respond({"error": "no"}, 500)
    await rig.record(await client.whole())
    rig.clock.advance(31)
    ends = [(task["ended_by"], task["verdict"]) for task in await tasks(rig)]
    assert ends == [("answer", "missed"), ("idle", "missed")]


async def test_a_task_whose_start_was_not_seen_is_never_called_on_time(rig):
    await rig.start(**TARGET)
    await Agent("Another").step(rig, ("call_0", {"other": 1}))
    agent = Agent("Began before the sidecar did")
    agent.note([CALL])
    await agent.step(rig)
    other, task = await tasks(rig)
    has(other, calls=1, ended_by=None)
    has(task, calls=1, ended_by="answer", verdict="unmeasured")


async def test_callers_that_never_answer_push_out_no_task_that_is_under_way(rig):
    await rig.start(limits={"max_tasks": 3})
    agent = Agent("Question")
    await rig.call(1, {"X-Sidecar-Task": "named"})
    await agent.step(rig, CALL)
    await agent.step(rig, CALL)
    for number in range(10):
        await Agent(f"Extract {number}").step(rig, CALL)
    await agent.step(rig)
    named, inferred, *_ = await tasks(rig)
    has(named, task="named", ended_by=None)
    has(inferred, calls=3, ended_by="answer")


async def test_a_header_wins(rig):
    await rig.start()
    agent = Agent("Question", headers={"X-Sidecar-Task": "job"})
    await agent.step(rig, CALL)
    await agent.step(rig)
    has(*await tasks(rig), task="job", inferred=False, calls=2, ended_by=None)


async def test_no_task_is_inferred_when_that_is_off(rig):
    await rig.start(tasks={"infer": False})
    agent = Agent("Question")
    await agent.step(rig, CALL)
    await agent.step(rig)
    assert await tasks(rig) == []


@pytest.mark.parametrize(
    "history",
    [
        [1, None, "text", []],
        [{"role": []}, {"role": "tool", "tool_call_id": {}}],
        [
            {"role": "assistant", "tool_calls": [1, {"function": 2}], "content": [{}]},
            {"role": "tool"},
        ],
        [{"call_id": [], "arguments": 1}, {"type": "x_output", "output": {"text": {"text": 1}}}],
        [{"role": "user", "content": "\ud800"}],
        {"role": "user"},
        [],
    ],
)
@each_dialect
async def test_a_history_of_any_shape_is_no_fault(rig, dialect, history):
    await rig.start()
    agent = Agent("", dialect)
    agent.history = history
    client, call = await agent.send(rig)
    call.respond(dialect.reply([CALL]))
    has(await rig.record(await client.whole()), outcome="completed")
