"""Runs the simulated engine, a real sidecar and bursty traffic together."""

import asyncio
import contextlib
import itertools
import random
import signal

import aiohttp
from msgspec import Struct
from rich.console import Console
from rich.live import Live

from sidecar.app import Sidecar, StartError
from sidecar.config import parse_config
from sidecar.demo.engine import FakeEngine
from sidecar.demo.live_table import render
from sidecar.demo.summary import ClassSummary, DemoStatistics
from sidecar.demo.traffic import DEMO_ENGINE, PlannedRequest, send_traffic

_REFRESH_SECONDS = 0.25
_ANY_PORTS = {"listen": "127.0.0.1:0", "admin_listen": "127.0.0.1:0"}
# Longer than a call takes and shorter than a burst's wait, so that bursts cause retries.
_AGENT_TIMEOUT = aiohttp.ClientTimeout(sock_read=3)
_AGENT_ATTEMPTS = 3


class DemoSummary(Struct):
    simulated: bool
    duration_s: float
    classes: dict[str, ClassSummary]


async def run_demo(duration: float | None, seed: int, console: Console) -> DemoSummary:
    """Runs for `duration`, or until SIGINT or SIGTERM."""
    loop = asyncio.get_running_loop()
    over = asyncio.Event()
    for number in (signal.SIGINT, signal.SIGTERM):
        loop.add_signal_handler(number, over.set)
    engine = FakeEngine(DEMO_ENGINE)
    sidecar = await _start_sidecar(await engine.start("127.0.0.1", 0))
    statistics = DemoStatistics(sidecar.config.classes)
    sidecar.observers.add(statistics)
    started_at = sidecar.clock.now()
    if duration:
        loop.call_later(duration, over.set)
    traffic = [
        asyncio.create_task(send_traffic(sidecar.url, seed=seed)),
        asyncio.create_task(_run_agent(sidecar.url, random.Random(f"agent {seed}"))),
    ]
    try:
        await _show_until(over, console, sidecar, statistics)
        # Taken now: what the shutdown cuts off is unfinished work, not an outcome of the traffic.
        return DemoSummary(True, sidecar.clock.now() - started_at, statistics.by_class())
    finally:
        for sender in traffic:
            sender.cancel()
        await asyncio.wait(traffic)
        await sidecar.stop()
        await engine.stop()


async def _start_sidecar(upstream: str) -> Sidecar:
    settings = {
        "upstreams": [{"url": upstream}],
        "shutdown": {"drain": 0},
        "journal": None,
        "tasks": {"idle": 5},
        # So that each step of the charts has a reading of its own.
        "probes": {"interval": 1},
    }
    sidecar = Sidecar(parse_config(settings), environ={})
    try:
        await sidecar.start()
    except StartError:  # A real sidecar may have the usual ports.
        sidecar = Sidecar(parse_config(settings | _ANY_PORTS), environ={})
        await sidecar.start()
    return sidecar


async def _run_agent(url: str, source: random.Random) -> None:
    """One task after another, so that the live page has tasks and lineages to show."""
    async with aiohttp.ClientSession(url, timeout=_AGENT_TIMEOUT) as session:
        for number in itertools.count(101):
            headers = {
                "X-Sidecar-Task": f"ticket-{number}",
                "X-Sidecar-Tenant": source.choice(("support", "billing")),
            }
            for _ in range(source.randint(2, 4)):
                call = PlannedRequest(
                    source.random(), "interactive", True, 600, source.randint(40, 70), 0
                )
                await _call_with_retries(session, call, headers)
                await asyncio.sleep(source.uniform(0.2, 1.0))


async def _call_with_retries(
    session: aiohttp.ClientSession, call: PlannedRequest, headers: dict[str, str]
) -> None:
    for retries in range(_AGENT_ATTEMPTS):
        # As the OpenAI and Anthropic SDKs count them.
        counted = headers | {"X-Stainless-Retry-Count": str(retries)}
        with contextlib.suppress(aiohttp.ClientError, TimeoutError):
            async with session.post("/v1/chat/completions", json=call.body(), headers=counted) as r:
                await r.read()
                return
        await asyncio.sleep(0.5)


async def _show_until(
    over: asyncio.Event, console: Console, sidecar: Sidecar, statistics: DemoStatistics
) -> None:
    started_at = sidecar.clock.now()
    if not console.is_terminal:
        console.print(f"Sending simulated traffic; the live page is at {sidecar.admin_url}/")
    # Live leaves its last frame on the screen, and that is the summary.
    with Live(console=console, auto_refresh=False) as live:
        while not over.is_set():
            with contextlib.suppress(TimeoutError):
                await asyncio.wait_for(over.wait(), _REFRESH_SECONDS)
            elapsed = sidecar.clock.now() - started_at
            live.update(render(sidecar, statistics.by_class(), elapsed), refresh=True)
