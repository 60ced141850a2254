"""`max_concurrency: auto` against fixed limits, on simulated engines of very different sizes.

Interactive requests arrive at random, at half of what the engine can serve, over an endless flood
of batch jobs. Too low a limit wastes slots. Too high a limit lets the flood into the engine,
where interactive requests miss their target behind it. The score is the effective completion rate:
the sidecar's own count of results on time, each second.
"""

import argparse
import asyncio
import random
import sys
from collections.abc import Sequence

import aiohttp
import uvloop
from prometheus_client.parser import text_string_to_metric_families

from benchmarks import harness

TARGET = 0.9
STEP, TOKENS = 0.04, (5, 20)
# About how long a request holds a slot.
HOLD = STEP * sum(TOKENS) / 2
CLASSES = {"interactive": {"targets": {"wait": "600ms"}}}
# Each run keeps each of these sizes in turn.
SCENARIOS = {"2": (2,), "64": (64,), "32,4,32": (32, 4, 32)}


async def on_time(session: aiohttp.ClientSession, admin: str) -> float:
    async with session.get(f"{admin}/metrics") as response:
        families = text_string_to_metric_families(await response.text())
    wanted = {"objective": "on_time", "verdict": "met"}.items()
    return sum(s.value for family in families for s in family.samples if wanted <= s.labels.items())


async def drive(
    engine: str, urls: harness.SidecarUrls, sizes: Sequence[int], seconds: float
) -> list[float]:
    """The rate at each size. The time that `auto` takes to find it counts against `auto`."""

    async def ask(name: str, choose: random.Random) -> None:
        body = {
            "model": "simulated",
            "messages": [{"role": "user", "content": f"{choose.random():.9f}"}],
            "stream": True,
            "max_tokens": choose.randint(*TOKENS),
        }
        url = f"{urls.proxy}/v1/chat/completions"
        async with session.post(url, json=body, headers={"X-Sidecar-Class": name}) as response:
            await response.read()

    async def batch_worker(choose: random.Random) -> None:
        while True:
            await ask("batch", choose)

    connector, loop = aiohttp.TCPConnector(limit=0), asyncio.get_running_loop()
    async with aiohttp.ClientSession(connector=connector) as session:
        tasks = [asyncio.create_task(batch_worker(random.Random(n))) for n in range(4 * max(sizes))]
        arrivals, rates = random.Random(0), []
        for slots in sizes:
            async with session.post(f"{engine}/simulated/settings", json={"slots": slots}) as reply:
                reply.raise_for_status()
            before, began = await on_time(session, urls.admin), loop.time()
            at = began
            while (at := at + arrivals.expovariate(slots / HOLD / 2)) < began + seconds:
                await asyncio.sleep(at - loop.time())
                tasks.append(
                    asyncio.create_task(ask("interactive", random.Random(arrivals.random())))
                )
            await asyncio.sleep(began + seconds - loop.time())
            rates.append((await on_time(session, urls.admin) - before) / seconds)
        for task in tasks:
            if not task.cancel():
                task.result()
        await asyncio.wait(tasks)
    return rates


def run(sizes: Sequence[int], limit: object, seconds: float, *, gauges: bool = True) -> list[float]:
    flags = ("--slots", sizes[0], "--step", STEP, "--step-per-request", 0)
    settings = {"admission": {"max_concurrency": limit}, "probes": {"engine": gauges}}
    with (
        harness.fake_engine(*flags) as engine,
        harness.sidecar(engine, {}, classes=CLASSES, **settings) as urls,
    ):
        return uvloop.run(drive(engine, urls, sizes, seconds))


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--seconds", type=float, default=40, help="at each size")
    parser.add_argument("--scenario", choices=SCENARIOS, action="append")
    options = parser.parse_args()
    print(harness.machine())
    best: dict[int, float] = {}
    missed = False
    for name in options.scenario or SCENARIOS:
        sizes = SCENARIOS[name]
        print(f"{name} slots: results on time each second")
        for slots in dict.fromkeys(sizes):
            limits = (slots // 2, slots, slots + max(1, slots // 8), 3 * slots)
            fixed = {limit: run([slots], limit, options.seconds)[0] for limit in limits}
            best[slots] = max(fixed.values())
            shown = ", ".join(f"{limit}: {rate:.1f}" for limit, rate in fixed.items())
            print(f"  fixed limits at {slots} slots  {shown}", flush=True)
        for signal, gauges in (("the engine's gauges", True), ("waits alone", False)):
            rates = run(sizes, "auto", options.seconds, gauges=gauges)
            shares = [rate / (best[slots] or 1) for rate, slots in zip(rates, sizes, strict=True)]
            shown = ", ".join(f"{r:.1f} ({s:.0%})" for r, s in zip(rates, shares, strict=True))
            missed |= min(shares) < TARGET
            print(
                f"  auto, from {signal}  {shown}  {harness.verdict(min(shares) >= TARGET)}",
                flush=True,
            )
    return int(missed)


if __name__ == "__main__":
    sys.exit(main())
