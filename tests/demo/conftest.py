import asyncio
from dataclasses import dataclass

import aiohttp
import openai
import pytest

from sidecar.demo.engine import EngineSettings, FakeEngine

INSTANT = {"prefill_base_s": 0, "prefill_rate": 1e9, "step_s": 0, "step_per_request_s": 0}
HELLO = [{"role": "user", "content": "Hello there!"}]


@dataclass
class Served:
    engine: FakeEngine
    url: str
    client: openai.AsyncOpenAI
    http: aiohttp.ClientSession

    async def chat(self, request_id="r", **body):
        return await self.client.chat.completions.create(
            **{"model": "simulated", "messages": HELLO, **body},
            extra_headers={"X-Request-Id": request_id},
        )

    async def chunks(self, request_id="r", **body):
        return [chunk async for chunk in await self.chat(request_id, stream=True, **body)]

    async def until(self, condition):
        """Wait for something that crosses a socket. The limit only ends a failing test."""
        async with asyncio.timeout(20):
            while not condition():  # noqa: ASYNC110
                await asyncio.sleep(0.001)


@pytest.fixture
async def serve():
    """Starts an engine that takes no time unless its settings say otherwise."""
    started = []

    async def start(clock=None, faults=None, **settings):
        engine = FakeEngine(EngineSettings(**{**INSTANT, **settings}), faults, clock)
        url = await engine.start()
        client = openai.AsyncOpenAI(base_url=f"{url}/v1", api_key="unused", max_retries=0)
        started.append(Served(engine, url, client, aiohttp.ClientSession(url)))
        return started[-1]

    yield start
    for served in started:
        await served.client.close()
        await served.http.close()
        await served.engine.stop()
