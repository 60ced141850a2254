"""Runs the simulated engine, a real sidecar and traffic together, through a flood and a freeze."""

import asyncio
import contextlib
import random
import signal
import tempfile

from msgspec import Struct
from rich.console import Console
from rich.live import Live

from sidecar.app import Sidecar, StartError
from sidecar.config import parse_config
from sidecar.demo.agent import run_agent
from sidecar.demo.engine import FakeEngine
from sidecar.demo.live_table import render
from sidecar.demo.summary import ClassSummary, DemoStatistics
from sidecar.demo.traffic import DEMO_ENGINE, FREEZE_AT_S, KEYS, PLAY_S, THAW_AT_S, send_traffic
from sidecar.incidents.incident import Incident
from sidecar.ledger.teams import credential_digest

_REFRESH_SECONDS = 0.25
_ANY_PORTS = {"listen": "127.0.0.1:0", "admin_listen": "127.0.0.1:0"}


class DemoSummary(Struct):
    simulated: bool
    duration_s: float
    classes: dict[str, ClassSummary]
    incidents: list[Incident]


async def run_demo(duration: float | None, seed: int, console: Console) -> DemoSummary:
    """Runs for `duration`, or until SIGINT or SIGTERM. It leaves no key and no journal behind."""
    with tempfile.TemporaryDirectory(prefix="sidecar-demo-") as state_dir:
        return await _run(duration, seed, console, state_dir)


async def _run(duration: float | None, seed: int, console: Console, state_dir: str) -> DemoSummary:
    loop = asyncio.get_running_loop()
    over = asyncio.Event()
    for number in (signal.SIGINT, signal.SIGTERM):
        loop.add_signal_handler(number, over.set)
    engine = FakeEngine(DEMO_ENGINE)
    sidecar = await _start_sidecar(await engine.start("127.0.0.1", 0), state_dir)
    statistics = DemoStatistics(sidecar.config.classes)
    sidecar.observers.add(statistics)
    started_at = sidecar.clock.now()
    if duration:
        loop.call_later(duration, over.set)
    traffic = [
        asyncio.create_task(send_traffic(sidecar.url, seed=seed)),
        asyncio.create_task(run_agent(sidecar.url, random.Random(f"agent {seed}"))),
        asyncio.create_task(_freeze_and_thaw(engine)),
    ]
    try:
        await _show_until(over, console, sidecar, statistics)
        # Taken now: what the shutdown cuts off is unfinished work, not an outcome of the traffic.
        incidents = [*sidecar.incidents.latest.values()]
        return DemoSummary(True, sidecar.clock.now() - started_at, statistics.by_class(), incidents)
    finally:
        for sender in traffic:
            sender.cancel()
        await asyncio.wait(traffic)
        await sidecar.stop()
        await engine.stop()


async def _freeze_and_thaw(engine: FakeEngine) -> None:
    while True:
        await asyncio.sleep(FREEZE_AT_S)
        engine.set_faults(freeze_core=True)
        await asyncio.sleep(THAW_AT_S - FREEZE_AT_S)
        engine.clear_faults()
        await asyncio.sleep(PLAY_S - THAW_AT_S)


async def _start_sidecar(upstream: str, state_dir: str) -> Sidecar:
    environ = {"SIDECAR_STATE_DIR": state_dir}
    settings = {
        "upstreams": [{"url": upstream}],
        "shutdown": {"drain": 0},
        "teams": {
            team: {"credential_sha256": [credential_digest(key)]} for team, key in KEYS.items()
        },
        # So that each step of the charts has a reading of its own.
        "probes": {"interval": 1},
    }
    sidecar = Sidecar(parse_config(settings), environ)
    try:
        await sidecar.start()
    except StartError:  # A real sidecar may have the usual ports.
        sidecar = Sidecar(parse_config(settings | _ANY_PORTS), environ)
        await sidecar.start()
    return sidecar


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
