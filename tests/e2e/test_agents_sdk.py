"""The real `openai-agents` SDK, against an engine that gives every run the same call ids."""

import asyncio

import agents
import openai
import pytest

from tests.agents import Chat, Responses
from tests.ledger.test_chains import tasks
from tests.wire import CHAT


@agents.function_tool
def look_up(city: str) -> str:
    """Gives the weather."""
    return "Rain"


async def play_the_engine(rig):
    results_by_response = {}
    while True:
        call = await rig.upstream.next()
        request, is_chat = call.json(), call.target == CHAT.encode()
        history = request.get("messages") or request["input"]
        results = results_by_response.get(request.get("previous_response_id"), 0)
        results += sum("Rain" in (item.get("content"), item.get("output")) for item in history)
        calls = [(f"call_{results}", {"city": "Oslo"})] if results < 2 else []
        response_id = f"resp_{len(results_by_response)}"
        results_by_response[response_id] = results
        dialect, more = (Chat(), ()) if is_chat else (Responses(), (response_id,))
        if request.get("stream"):
            call.stream(*dialect.events(calls, *more))
        else:
            call.respond(dialect.reply(calls, *more))


@pytest.mark.parametrize("stream", [False, True], ids=["whole", "stream"])
@pytest.mark.parametrize("api", ["chat", "responses", "previous_response_id"])
async def test_each_run_is_one_task(rig, api, stream):
    await rig.start()
    engine = asyncio.create_task(play_the_engine(rig))
    http = openai.DefaultAsyncHttpxClient(trust_env=False)
    url = f"{rig.sidecar.url}/v1"
    kind = agents.OpenAIChatCompletionsModel if api == "chat" else agents.OpenAIResponsesModel
    options = {
        "run_config": agents.RunConfig(tracing_disabled=True),
        "auto_previous_response_id": api == "previous_response_id",
    }

    async def run(agent, question):
        if not stream:
            return (await agents.Runner.run(agent, question, **options)).final_output
        result = agents.Runner.run_streamed(agent, question, **options)
        assert [event async for event in result.stream_events()]
        return result.final_output

    async with openai.AsyncOpenAI(base_url=url, api_key="one key", http_client=http) as client:
        agent = agents.Agent("Forecaster", tools=[look_up], model=kind("m", client))
        answers = await asyncio.wait_for(
            asyncio.gather(*(run(agent, f"Weather {n}?") for n in range(3))), 30
        )
    engine.cancel()
    assert answers == ["Done."] * 3
    await rig.records()
    found = [(task["calls"], task["ended_by"], task["verdict"]) for task in await tasks(rig)]
    assert found == [(3, "answer", "met")] * 3
