"""How well the sidecar estimates the wait inside an engine that does not report one.

Bursts of streams with mixed prompt lengths overfill two slots. The simulated engine knows each true
wait. For llama-server the truth is its own `timings`, read by a second sidecar nearer to it, while
a relay between the two hides them from the one that estimates.
"""

import argparse
import asyncio
import contextlib
import random
import statistics
import sys
from collections.abc import AsyncIterator
from typing import Any, NamedTuple

import aiohttp
import uvloop
from aiohttp import web

from benchmarks import harness

LONG_WAIT, MEDIAN_ERROR_TARGET = 1.0, 0.10
FALSE_WAIT, FALSE_SHARE_TARGET = 0.25, 0.05
SLOTS = 2
WORDS = "the a of river stone light north keeper storm ship rope salt wind lamp tide gull".split()  # noqa: SIM905


class Sent(NamedTuple):
    estimator_id: str
    truth_id: str
    # Fewer requests than slots were in flight when it was sent.
    unqueued: bool


async def send_bursts(url: str, model: str, bursts: int, seed: int) -> list[Sent]:
    choose, sent, in_flight = random.Random(seed), [], 0

    async def one(session: aiohttp.ClientSession, delay: float) -> None:
        nonlocal in_flight
        name = f"r{choose.getrandbits(48)}"
        words = choose.choices(WORDS, k=round(2 ** choose.uniform(3, 8.5)))
        body = {
            "model": model,
            "stream": True,
            "messages": [{"role": "user", "content": " ".join([name, *words])}],
            "max_tokens": choose.randint(16, 64),
            "ignore_eos": True,
        }
        await asyncio.sleep(delay)
        unqueued, in_flight = in_flight < SLOTS, in_flight + 1
        path = f"{url}/v1/chat/completions"
        async with session.post(path, json=body, headers={"X-Request-Id": name}) as response:
            await response.read()
        in_flight -= 1
        headers = response.headers
        sent.append(Sent(headers["X-Sidecar-Request-Id"], headers.get("X-Truth", name), unqueued))

    async with aiohttp.ClientSession(timeout=aiohttp.ClientTimeout()) as session:
        for _ in range(bursts):
            for size in (1, choose.randint(3, 8)):
                await asyncio.gather(*(one(session, choose.random()) for _ in range(size)))
    return sent


@contextlib.asynccontextmanager
async def hiding_timings(upstream: str) -> AsyncIterator[str]:
    async def relay(request: web.Request) -> web.StreamResponse:
        if request.method != "POST":  # No probes either: the estimator gets nothing but streams.
            raise web.HTTPNotFound
        async with session.post(upstream + request.path, json=await request.json()) as reply:
            headers = {"Content-Type": reply.content_type}
            headers["X-Truth"] = reply.headers["X-Sidecar-Request-Id"]
            response = web.StreamResponse(status=reply.status, headers=headers)
            await response.prepare(request)
            async for line in reply.content:
                await response.write(line.replace(b'"timings"', b'"hidden"'))
        return response

    runner = web.ServerRunner(web.Server(relay))  # type: ignore[arg-type]
    await runner.setup()
    await web.TCPSite(runner, "127.0.0.1", 0).start()
    async with aiohttp.ClientSession(timeout=aiohttp.ClientTimeout()) as session:
        yield f"http://127.0.0.1:{runner.addresses[0][1]}"
    await runner.cleanup()


def by_id(url: str) -> dict[str, Any]:
    return {record["id"]: record for record in harness.get_json(url)["requests"]}


async def against_llama(bursts: int, seed: int) -> list[tuple[Sent, Any, float]]:
    with harness.llama_server(SLOTS) as engine, harness.sidecar(engine) as inner:
        async with (
            hiding_timings(inner.proxy) as hidden,
            harness.in_thread(harness.sidecar(hidden)) as outer,
        ):
            sent = await send_bursts(outer.proxy, "smollm2", bursts, seed)
            estimates, truths = outer.records(), inner.records()
    assert all(record["engine_wait_source"] == "reported" for record in truths.values())
    return [(s, estimates[s.estimator_id], truths[s.truth_id]["engine_wait_s"]) for s in sent]


async def against_simulated(bursts: int, seed: int) -> list[tuple[Sent, Any, float]]:
    flags = ("--slots", SLOTS, "--prefill-rate", 500)
    with harness.fake_engine(*flags) as engine, harness.sidecar(engine) as urls:
        sent = await send_bursts(urls.proxy, "simulated", bursts, seed)
        estimates, truths = urls.records(), by_id(f"{engine}/simulated/requests")
    return [(s, estimates[s.estimator_id], truths[s.truth_id]["queue_s"]) for s in sent]


def report(name: str, rows: list[tuple[Sent, Any, float]]) -> bool:
    """Every request counts, also those from before anything had been learned."""
    assert all(record["engine_wait_source"] != "reported" for _, record, _ in rows)
    errors = [abs(r["engine_wait_s"] - true) / true for _, r, true in rows if true > LONG_WAIT]
    # One that found a free slot may still have waited for another's prefill, and that is a wait.
    unqueued = [r["engine_wait_s"] for s, r, true in rows if s.unqueued and true <= FALSE_WAIT]
    error = statistics.median(errors) if errors else float("nan")
    false = sum(wait > FALSE_WAIT for wait in unqueued)
    met = error < MEDIAN_ERROR_TARGET, false < FALSE_SHARE_TARGET * len(unqueued)
    print(f"{name}: {len(rows)} requests")
    print(
        f"  {len(errors)} waits over 1 s: median error {error:.1%}, "
        f"p90 {harness.percentile(errors or [error], 0.9):.1%}  {harness.verdict(met[0])}"
    )
    print(
        f"  {len(unqueued)} unqueued: {false} given over 250 ms "
        f"({false / len(unqueued):.1%})  {harness.verdict(met[1])}"
    )
    return all(met)


def main() -> int:
    engines = {"llama-server": against_llama, "simulated": against_simulated}
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--bursts", type=int, default=40)
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument("--engine", choices=engines, action="append")
    options = parser.parse_args()
    print(harness.machine())
    met = [
        report(name, uvloop.run(engines[name](options.bursts, options.seed)))
        for name in options.engine or engines
    ]
    return int(not all(met))


if __name__ == "__main__":
    sys.exit(main())
