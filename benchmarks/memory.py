"""Whether memory levels off under many short requests, with the journal and tracing on.

Every request is unique and has a task of its own, and a fifth are given up on, so that each of the
sidecar's tables is pushed to its bound.
"""

import argparse
import asyncio
import contextlib
import sys
from collections.abc import Iterator

import aiohttp
import psutil
import uvloop
from aiohttp import web

from benchmarks import harness

GROWTH_TARGET = 1.05
STEPS = 6
REPLY = b'data: {"choices":[{"delta":{"content":"a"},"finish_reason":"stop"}]}\n\ndata: [DONE]\n\n'


async def engine_and_collector(request: web.BaseRequest) -> web.StreamResponse:
    await request.read()
    if request.path != "/v1/chat/completions":
        return web.Response()
    response = web.StreamResponse(headers={"Content-Type": "text/event-stream"})
    await response.prepare(request)
    if "X-Hang" in request.headers:
        await asyncio.Event().wait()
    await response.write(REPLY)
    return response


async def send(session: aiohttp.ClientSession, url: str, numbers: Iterator[int]) -> None:
    for n in numbers:
        body = {"model": "m", "stream": True, "messages": [{"content": f"{n} " * 100}]}
        headers = {"X-Sidecar-Task": f"t{n}", "Idempotency-Key": f"k{n}"}
        headers |= {"X-Hang": "1"} if n % 5 == 0 else {}
        async with session.post(f"{url}/v1/chat/completions", json=body, headers=headers) as reply:
            if n % 5:
                await reply.read()


async def measure(requests: int) -> list[float]:
    runner = web.ServerRunner(web.Server(engine_and_collector, handler_cancellation=True))
    await runner.setup()
    await web.TCPSite(runner, "127.0.0.1", 0).start()
    url, step, sizes = f"http://127.0.0.1:{runner.addresses[0][1]}", requests // STEPS, []
    async with contextlib.AsyncExitStack() as stack:
        stack.push_async_callback(runner.cleanup)
        sidecar = harness.sidecar(url, {"OTEL_EXPORTER_OTLP_ENDPOINT": url}, limits={})
        urls = await stack.enter_async_context(harness.in_thread(sidecar))
        session = await stack.enter_async_context(aiohttp.ClientSession())
        for start in range(0, step * STEPS, step):
            numbers = iter(range(start, start + step))
            await asyncio.gather(*(send(session, urls.proxy, numbers) for _ in range(8)))
            sizes.append(psutil.Process(urls.pid).memory_info().rss / 1e6)
            print(f"{start + step:8} requests {sizes[-1]:7.1f} MB", flush=True)
    return sizes


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--requests", type=int, default=60_000)
    sizes = uvloop.run(measure(parser.parse_args().requests))
    growth = sizes[-1] / sizes[STEPS // 2 - 1]
    met = growth <= GROWTH_TARGET
    print(f"end over half-way: {growth:.3f}  {harness.verdict(met)}; {harness.machine()}")
    return int(not met)


if __name__ == "__main__":
    sys.exit(main())
