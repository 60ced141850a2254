"""Demo traffic: a trickle that `DEMO_ENGINE` serves with ease, and a flood that it cannot.

It is open-loop: arrivals keep to their plan however slow the replies are, as real users do.
"""

import asyncio
import contextlib
import heapq
import random
import time
from collections.abc import Iterator
from dataclasses import dataclass, replace
from typing import Any

import aiohttp

from sidecar.demo.engine_requests import CHARS_PER_TOKEN
from sidecar.demo.engine_settings import EngineSettings

# About four interactive requests a second when full.
DEMO_ENGINE = EngineSettings(
    slots=8,
    step_s=0.02,
    step_per_request_s=0.001,
    reasoning="reasoning",
    reasoning_tokens=20,
    answer_tokens=10,
    kv_cache_tokens=24_000,
    prefix_cache_tokens=16_000,
    request_metrics=True,
    prompt_tokens_details=True,
)

# Each team's API key. The simulated engine accepts any.
KEYS = {team: f"demo-key-{team}" for team in ("chat", "search", "agents")}

_TRICKLE_PER_S = 1.0
# The play repeats after this long. Each part begins once the last incident has closed.
PLAY_S, FLOOD_AT_S, FREEZE_AT_S, THAW_AT_S = 200.0, 21.0, 100.0, 125.0
_FLOOD_LENGTH_S = 5.0
# Enough to keep everyone past the interactive class's default target for half a minute.
_FLOOD_REQUESTS = (110, 115)
_IMPATIENT_SHARE = 0.08
_IMPATIENCE_S = (1.0, 4.0)
# Everyone leaves in the end, which bounds the open requests if the engine freezes.
_PATIENCE_S = 120.0
_SYSTEM_PROMPT = "You are a helpful assistant. " * 12


@dataclass(frozen=True, slots=True)
class _Kind:
    trickle_share: float
    stream_share: float
    prompt_tokens: tuple[int, int]
    output_tokens: tuple[int, int]


_KINDS = {
    "interactive": _Kind(0.7, 1.0, (20, 1500), (45, 85)),
    "long_running": _Kind(0.12, 1.0, (1000, 4000), (120, 200)),
    "batch": _Kind(0.18, 0.25, (200, 2000), (60, 120)),
}


@dataclass(frozen=True, slots=True)
class PlannedRequest:
    at_s: float
    request_class: str
    stream: bool
    prompt_tokens: int
    output_tokens: int
    patience_s: float
    team: str = "chat"

    def body(self) -> dict[str, Any]:
        # The arrival time makes each prompt differ, so only the system prompt is ever cached.
        prompt = f"{self.at_s:.6f} {self.request_class}".ljust(
            self.prompt_tokens * CHARS_PER_TOKEN, "."
        )
        return {
            "model": DEMO_ENGINE.model,
            "messages": [
                {"role": "system", "content": _SYSTEM_PROMPT},
                {"role": "user", "content": prompt},
            ],
            "min_tokens": self.output_tokens,
            "max_tokens": self.output_tokens,
            "stream": self.stream,
            **({"stream_options": {"include_usage": True}} if self.stream else {}),
        }


def arrivals(seed: int) -> Iterator[PlannedRequest]:
    """The endless plan, in time order."""
    trickle = _trickle(random.Random(f"trickle {seed}"))
    floods = _floods(random.Random(f"floods {seed}"))
    yield from heapq.merge(trickle, floods, key=lambda arrival: arrival.at_s)


def _trickle(source: random.Random) -> Iterator[PlannedRequest]:
    # So that a short run shows every class.
    for name in _KINDS:
        yield _arrival(source, 0.0, name, may_leave=False)
    shares = [kind.trickle_share for kind in _KINDS.values()]
    at_s = 0.0
    while True:
        at_s += source.expovariate(_TRICKLE_PER_S)
        yield _arrival(source, at_s, source.choices(list(_KINDS), shares)[0])


def _floods(source: random.Random) -> Iterator[PlannedRequest]:
    start_s = FLOOD_AT_S
    while True:
        size = source.randint(*_FLOOD_REQUESTS)
        for offset_s in sorted(source.uniform(0, _FLOOD_LENGTH_S) for _ in range(size)):
            yield replace(_arrival(source, start_s + offset_s, "interactive"), team="search")
        start_s += PLAY_S


def _arrival(
    source: random.Random, at_s: float, name: str, may_leave: bool = True
) -> PlannedRequest:
    kind = _KINDS[name]
    shortest, longest = kind.prompt_tokens
    impatient = may_leave and name == "interactive" and source.random() < _IMPATIENT_SHARE
    return PlannedRequest(
        at_s=at_s,
        request_class=name,
        stream=source.random() < kind.stream_share,
        # Log-uniform: most prompts are short and a few are long.
        prompt_tokens=round(shortest * (longest / shortest) ** source.random()),
        output_tokens=source.randint(*kind.output_tokens),
        patience_s=source.uniform(*_IMPATIENCE_S) if impatient else _PATIENCE_S,
    )


def credential(team: str) -> dict[str, str]:
    return {"Authorization": f"Bearer {KEYS[team]}"}


async def send_traffic(url: str, *, seed: int) -> None:
    """Send the plan to an OpenAI-compatible server until cancelled."""
    session = aiohttp.ClientSession(
        connector=aiohttp.TCPConnector(limit=0), timeout=aiohttp.ClientTimeout(total=None)
    )
    async with session, asyncio.TaskGroup() as requests:
        began = time.monotonic()
        for arrival in arrivals(seed):
            await asyncio.sleep(max(0.0, began + arrival.at_s - time.monotonic()))
            requests.create_task(send_one(session, url, arrival))


async def send_one(session: aiohttp.ClientSession, url: str, arrival: PlannedRequest) -> None:
    headers = credential(arrival.team)
    if arrival.request_class != "interactive":
        headers["X-Sidecar-Class"] = arrival.request_class
    target = f"{url.rstrip('/')}/v1/chat/completions"
    # Failures are for the sidecar to count; the traffic just carries on.
    with contextlib.suppress(aiohttp.ClientError, TimeoutError):
        async with (
            asyncio.timeout(arrival.patience_s),
            session.post(target, json=arrival.body(), headers=headers) as response,
        ):
            async for _ in response.content.iter_any():
                pass
