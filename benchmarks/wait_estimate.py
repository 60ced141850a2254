"""How well the sidecar estimates the wait inside an engine that does not report one.

Bursts of requests with mixed lengths overfill two slots. The simulated engine knows each true wait.
For llama-server and vLLM the truth is their own report, read by a second sidecar nearer to them,
while a relay between the two hides that report from the one that estimates.
"""

import argparse
import asyncio
import contextlib
import random
import re
import statistics
import sys
from collections.abc import AsyncIterator
from typing import Any, NamedTuple

import aiohttp
import uvloop
from aiohttp import web

from benchmarks import harness
from benchmarks.vllm_server import REPORTING, vllm_server

# Each by whether the requests stream.
KINDS = {True: "streams", False: "whole"}
MEDIAN_ERROR_TARGET = {True: 0.10, False: 0.15}
LONG_WAIT = 1.0
FALSE_WAIT, FALSE_SHARE_TARGET = 0.25, 0.05
SETTINGS = {"classes": {"interactive": {"targets": {"wait": "750ms"}}}}
# A record gives up the engine's report where that contradicts a miss, so the truth has no target.
TRUTH_SETTINGS = {"classes": {"interactive": {"targets": {"wait": None}}}}
SLOTS = 2
REPORTS = re.compile(rb'"timings"|"metrics"')
WORDS = "the a of river stone light north keeper storm ship rope salt wind lamp tide gull".split()  # noqa: SIM905


class Sent(NamedTuple):
    estimator_id: str
    truth_id: str
    # Fewer requests than slots were in flight when it was sent.
    unqueued: bool


class Load(NamedTuple):
    bursts: int
    seed: int
    stream: bool


# With the estimator's record, and the true wait.
Row = tuple[Sent, Any, float]


async def send_bursts(url: str, model: str, load: Load) -> list[Sent]:
    choose, sent, in_flight = random.Random(load.seed), [], 0

    async def one(session: aiohttp.ClientSession, delay: float) -> None:
        nonlocal in_flight
        name = f"r{choose.getrandbits(48)}"
        words = choose.choices(WORDS, k=round(2 ** choose.uniform(3, 8.5)))
        body = {
            "model": model,
            "stream": load.stream,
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
        for _ in range(load.bursts):
            for size in (1, choose.randint(3, 8)):
                await asyncio.gather(*(one(session, choose.random()) for _ in range(size)))
    return sent


@contextlib.asynccontextmanager
async def hiding_times(upstream: str, *, probes: bool) -> AsyncIterator[str]:
    """Without `probes`, the estimator learns nothing of the engine but what its replies show."""

    async def relay(request: web.Request) -> web.StreamResponse:
        if request.method != "POST" and not probes:
            raise web.HTTPNotFound
        body = await request.json() if request.method == "POST" else None
        async with session.request(request.method, upstream + request.path, json=body) as reply:
            headers = {"Content-Type": reply.content_type}
            headers["X-Truth"] = reply.headers.get("X-Sidecar-Request-Id", "")
            response = web.StreamResponse(status=reply.status, headers=headers)
            await response.prepare(request)
            async for line in reply.content:
                await response.write(REPORTS.sub(b'"hidden"', line) if body else line)
        return response

    runner = web.ServerRunner(web.Server(relay))  # type: ignore[arg-type]
    await runner.setup()
    await web.TCPSite(runner, "127.0.0.1", 0).start()
    async with aiohttp.ClientSession(timeout=aiohttp.ClientTimeout()) as session:
        yield f"http://127.0.0.1:{runner.addresses[0][1]}"
    await runner.cleanup()


def by_id(url: str) -> dict[str, Any]:
    return {record["id"]: record for record in harness.get_json(url)["requests"]}


async def against_real(engine: str, load: Load, *, probes: bool) -> list[Row]:
    with harness.sidecar(engine, **TRUTH_SETTINGS) as inner:
        async with (
            hiding_times(inner.proxy, probes=probes) as hidden,
            harness.in_thread(harness.sidecar(hidden, **SETTINGS)) as outer,
        ):
            sent = await send_bursts(outer.proxy, "smollm2", load)
            estimates, truths = outer.records(), inner.records()
    assert all(record["engine_wait_source"] == "reported" for record in truths.values())
    return [(s, estimates[s.estimator_id], truths[s.truth_id]["engine_wait_s"]) for s in sent]


async def against_llama(load: Load) -> list[Row]:
    with harness.llama_server(SLOTS) as engine:
        return await against_real(engine, load, probes=False)


async def against_vllm(load: Load) -> list[Row]:
    with vllm_server(REPORTING[0], slots=SLOTS) as engine:
        return await against_real(engine.url, load, probes=True)


async def against_simulated(load: Load) -> list[Row]:
    flags = ("--slots", SLOTS, "--prefill-rate", 500)
    with harness.fake_engine(*flags) as engine, harness.sidecar(engine, **SETTINGS) as urls:
        sent = await send_bursts(urls.proxy, "simulated", load)
        estimates, truths = urls.records(), by_id(f"{engine}/simulated/requests")
    return [(s, estimates[s.estimator_id], truths[s.truth_id]["queue_s"]) for s in sent]


def report(name: str, rows: list[Row], *, stream: bool) -> bool:
    """Every request counts, also those from before anything had been learned."""
    assert all(record["engine_wait_source"] != "reported" for _, record, _ in rows)
    # A wait that was left unknown counts as wholly wrong.
    errors = [
        abs((r["engine_wait_s"] or 0) - true) / true for _, r, true in rows if true > LONG_WAIT
    ]
    # One that found a free slot may still have waited for another's prefill, and that is a wait.
    unqueued = [r for s, r, true in rows if s.unqueued and true <= FALSE_WAIT]
    late = [record["verdicts"]["wait"] == "missed" for record in unqueued]
    false = sum(r["engine_wait_s"] > FALSE_WAIT for r in unqueued) if stream else sum(late)
    error = statistics.median(errors) if errors else float("nan")
    met = error < MEDIAN_ERROR_TARGET[stream], false < FALSE_SHARE_TARGET * len(unqueued)
    unmeasured = sum(record["verdicts"]["wait"] == "unmeasured" for _, record, _ in rows)
    print(f"{name}, {KINDS[stream]}: {len(rows)} requests, {unmeasured} unmeasured")
    print(
        f"  {len(errors)} waits over 1 s: median error {error:.1%}, "
        f"p90 {harness.percentile(errors or [error], 0.9):.1%}  {harness.verdict(met[0])}"
    )
    print(
        f"  {len(unqueued)} unqueued: {false} {'given over 250 ms' if stream else 'judged late'} "
        f"({false / len(unqueued):.1%})  {harness.verdict(met[1])}",
        flush=True,
    )
    return all(met)


def main() -> int:
    engines = {"llama-server": against_llama, "vllm": against_vllm, "simulated": against_simulated}
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--bursts", type=int, default=40)
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument("--engine", choices=engines, action="append")
    parser.add_argument("--kind", choices=KINDS.values(), action="append")
    options = parser.parse_args()
    print(harness.machine())
    met = []
    for name in options.engine or engines:
        for stream, kind in KINDS.items():
            if kind in (options.kind or KINDS.values()):
                rows = uvloop.run(engines[name](Load(options.bursts, options.seed, stream)))
                met.append(report(name, rows, stream=stream))
    return int(not all(met))


if __name__ == "__main__":
    sys.exit(main())
