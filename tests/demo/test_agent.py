import random

import aiohttp

from sidecar.demo.agent import run_task


async def test_it_brings_each_tool_result_and_ends_with_an_answer(serve):
    served = await serve()
    async with aiohttp.ClientSession(served.url) as session:
        await run_task(session, random.Random(1))
    *calls, answer = served.engine.truth
    assert {call.finish_reason for call in calls} == {"tool_calls"}
    assert answer.finish_reason == "stop"
    assert answer.input_tokens > calls[-1].input_tokens
