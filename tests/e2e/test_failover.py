"""kill -9 of one of two engines, under load from a real SDK."""

import asyncio
from collections import Counter

import httpx
import openai

from tests.e2e.processes import fake_engine, sidecar_process
from tests.wire import until

SLOTS = 3
MESSAGES = [{"role": "user", "content": "Hello"}]


async def test_only_the_requests_that_ran_there_fail(tmp_path, tmp_path_factory):
    endings = Counter()

    async def user(client):
        for _ in range(8):
            try:
                stream = await client.chat.completions.create(
                    model="simulated", messages=MESSAGES, stream=True, max_tokens=3
                )
                endings[[chunk async for chunk in stream][-1].choices[0].finish_reason] += 1
            except (openai.APIError, httpx.HTTPError):
                endings["failed"] += 1

    with (
        fake_engine(tmp_path_factory.mktemp("a")) as (doomed, process),
        fake_engine(tmp_path_factory.mktemp("b")) as (survivor, _),
        sidecar_process(
            tmp_path,
            None,
            upstreams=[{"url": doomed, "name": "a"}, {"url": survivor, "name": "b"}],
            admission={"max_concurrency": SLOTS},
        ) as sidecar,
    ):
        # Frozen, so that exactly its slots' worth is running there at the kill.
        async with httpx.AsyncClient(base_url=doomed, trust_env=False) as engine:
            (await engine.post("/simulated/faults", json={"freeze_rate": 1})).raise_for_status()
        async with openai.AsyncOpenAI(
            base_url=f"{sidecar.url}/v1", api_key="k", max_retries=0
        ) as client:
            users = asyncio.gather(*(user(client) for _ in range(12)))
            await until(
                lambda: (
                    endings["length"] >= 12
                    and sidecar.total("upstream_in_flight_requests", upstream="a") == SLOTS
                )
            )
            process.kill()
            await users
        assert endings == {"length": 96 - SLOTS, "failed": SLOTS}
        assert sidecar.total("arrivals_total") == 96
