"""A tool-calling agent, so that the demo has tasks and retries. It sends no task header."""

import asyncio
import contextlib
import json
import random
from typing import Any

import aiohttp

from sidecar.demo.traffic import PlannedRequest, credential

Json = dict[str, Any]
# Longer than a call takes and shorter than a flood's wait, so that floods cause retries.
_TIMEOUT = aiohttp.ClientTimeout(sock_read=3)
_ATTEMPTS = 5
_TOOLS = [{"type": "function", "function": {"name": "look_up"}}]


async def run_agent(url: str, source: random.Random) -> None:
    """One task after another, until cancelled."""
    async with aiohttp.ClientSession(
        url, timeout=_TIMEOUT, headers=credential("agents")
    ) as session:
        while True:
            await run_task(session, source)
            await asyncio.sleep(0.5)


async def run_task(session: aiohttp.ClientSession, source: random.Random) -> None:
    """A few calls that each ask for a tool, and then one for the answer."""
    question = PlannedRequest(source.random(), "interactive", True, 600, source.randint(40, 70), 0)
    body: Json = question.body() | {"tools": _TOOLS}
    for _ in range(source.randint(1, 3)):
        calls = await _ask(session, body | {"tool_choice": "required"})
        if not calls:
            return
        await asyncio.sleep(source.uniform(0.2, 1.0))
        body["messages"].append({"role": "assistant", "tool_calls": calls})
        body["messages"] += [
            {"role": "tool", "tool_call_id": call["id"], "content": "Found it."} for call in calls
        ]
    await _ask(session, body)


async def _ask(session: aiohttp.ClientSession, body: Json) -> list[Json]:
    """Returns the reply's tool calls, which are none if every attempt failed."""
    for retries in range(_ATTEMPTS):
        # As the OpenAI and Anthropic SDKs count them.
        headers = {"X-Stainless-Retry-Count": str(retries)}
        with contextlib.suppress(aiohttp.ClientError, TimeoutError):
            async with session.post("/v1/chat/completions", json=body, headers=headers) as response:
                return _tool_calls(await response.read())
        await asyncio.sleep(0.5)
    return []


def _tool_calls(stream: bytes) -> list[Json]:
    """The simulated engine sends each call whole, in one event."""
    for line in stream.splitlines():
        if b'"tool_calls":' in line:
            calls: list[Json] = json.loads(line[len("data:") :])["choices"][0]["delta"][
                "tool_calls"
            ]
            return calls
    return []
