"""A flood, a slowdown, a freeze and a kill, one after another, on a real engine.

The sidecar has its default settings and a webhook. Two teams send requests at random, half of which
stream. People count as failed from the third error, or stream with no first token after 5 s.
"""

import argparse
import asyncio
import contextlib
import math
import random
import sys
import time
from collections.abc import AsyncIterator, Iterator

import aiohttp
import psutil
import uvloop
from aiohttp import web

from benchmarks import harness
from benchmarks.ports import free_address
from benchmarks.vllm_server import MODEL, SLOTS, vllm_server
from benchmarks.wait_estimate import WORDS
from sidecar.record import epoch_seconds

OPENS_WITHIN, PAGES_WITHIN, WAIT_TARGET = 30.0, 60.0, 5.0
_LOAD, _FLOOD, _SLOWDOWN = 0.3, 2.0, 6
_NORMAL_S, _TROUBLE_S, _LONGEST_S = 40, 10, 240


@contextlib.contextmanager
def _engine(kind: str, address: str) -> Iterator[tuple[psutil.Process, list[psutil.Process]]]:
    """The server, and the processes that compute."""
    if kind == "vllm":
        with vllm_server(address=address) as vllm:
            yield vllm.process, [vllm.core, *vllm.core.children(recursive=True)]
    else:
        with harness.llama_server_at(address, SLOTS) as pid:
            yield psutil.Process(pid), [psutil.Process(pid)]


class Callers:
    def __init__(self, session: aiohttp.ClientSession, url: str) -> None:
        self.suffered_at: list[float] = []
        self._session, self._url, self._draw = session, url, random.Random(0)

    async def ask(self, team: str) -> None:
        stream, began = self._draw.random() < 0.5, time.time()
        message = {"role": "user", "content": " ".join(self._draw.choices(WORDS, k=8))}
        body = {"model": MODEL, "messages": [message], "stream": stream, "ignore_eos": True}
        body["max_tokens"] = self._draw.randint(6, 12)
        loop = asyncio.get_running_loop()
        late = loop.call_later(WAIT_TARGET, lambda: stream and self.suffered_at.append(time.time()))
        try:
            headers = {"Authorization": f"Bearer {team}"}
            async with self._session.post(self._url, json=body, headers=headers) as response:
                response.raise_for_status()
                async for _ in response.content.iter_any():
                    late.cancel()
        except aiohttp.ClientError:
            if time.time() - began < WAIT_TARGET:
                self.suffered_at.append(time.time())
        finally:
            late.cancel()

    async def capacity(self) -> float:
        for _ in range(2):
            began = time.monotonic()
            await asyncio.gather(*(self.ask("chat") for _ in range(3 * SLOTS)))
        return 3 * SLOTS / (time.monotonic() - began)

    async def send(self, teams: list[str], rate: float) -> None:
        async with asyncio.TaskGroup() as group:
            while True:
                await asyncio.sleep(self._draw.expovariate(rate))
                group.create_task(self.ask(self._draw.choice(teams)))


@contextlib.asynccontextmanager
async def _beside(work: object) -> AsyncIterator[None]:
    task = asyncio.ensure_future(work)
    try:
        yield
    finally:
        task.cancel()
        await asyncio.wait([task])


async def _hold_back(processes: list[psutil.Process], running_share: float) -> None:
    while True:
        with contextlib.ExitStack() as resuming:
            for process in processes:
                process.suspend()
                resuming.callback(process.resume)
            await asyncio.sleep(0.06 * (1 - running_share) if running_share else math.inf)
        await asyncio.sleep(0.06 * running_share)


async def _run(kind: str) -> bool:
    address, hook, pages = free_address(), free_address(), []

    async def receive(request: web.BaseRequest) -> web.Response:
        pages.append((time.time(), (await request.json())["status"]))
        return web.Response()

    async with contextlib.AsyncExitStack() as stack:
        enter, runner = stack.enter_async_context, web.ServerRunner(web.Server(receive))
        await runner.setup()
        stack.push_async_callback(runner.cleanup)
        await web.TCPSite(runner, *hook.split(":")).start()
        server, core = await enter(harness.in_thread(_engine(kind, address)))
        session = await enter(aiohttp.ClientSession(connector=aiohttp.TCPConnector(limit=0)))
        capacity = await Callers(session, f"http://{address}/v1/chat/completions").capacity()
        sidecar = harness.sidecar(f"http://{address}", notify={"webhook": f"http://{hook}/"})
        urls = await enter(harness.in_thread(sidecar))
        callers = Callers(session, f"{urls.proxy}/v1/chat/completions")
        await enter(_beside(callers.send(["chat", "search"], capacity * _LOAD)))

        async def incidents() -> list[dict]:
            return (await (await session.get(f"{urls.admin}/api/incidents")).json())["incidents"]

        async def until(count: int, *, ended: bool) -> None:
            for _ in range(_LONGEST_S):
                found = await incidents()
                if len(found) >= count and bool(found and found[0]["ended_at"]) == ended:
                    return
                await asyncio.sleep(1)

        @contextlib.asynccontextmanager
        async def killed() -> AsyncIterator[None]:
            for process in {server, *core}:
                process.kill()
            yield
            await enter(harness.in_thread(_engine(kind, address)))

        troubles = {
            "team_flood": lambda: _beside(callers.send(["search"], capacity * _FLOOD)),
            "engine_slower": lambda: _beside(_hold_back(core, 1 / _SLOWDOWN)),
            "engine_stalled": lambda: _beside(_hold_back(core, 0)),
            "engine_down": killed,
        }
        print(f"{kind}, serving {capacity:.2f} requests/s when full; {harness.hardware()}")
        await asyncio.sleep(_NORMAL_S)
        met = []
        for cause, trouble in troubles.items():
            before = len(await incidents())
            callers.suffered_at.clear()
            pages.clear()
            async with trouble():
                await until(before + 1, ended=False)
                await asyncio.sleep(_TROUBLE_S)
            await until(before + 1, ended=True)
            await asyncio.sleep(_TROUBLE_S)
            found = await incidents()
            met.append(_report(cause, found[: len(found) - before], callers.suffered_at, pages))
        return all(met)


def _report(cause: str, found: list[dict], suffered_at: list[float], pages: list[tuple]) -> bool:
    if not (found and pages and suffered_at):
        print(f"{cause}: {len(found)} incidents, {len(pages)} messages: {harness.verdict(False)}")
        return False
    incident, failed_at = found[-1], suffered_at[:3][-1]
    opened, paged = epoch_seconds(incident["opened_at"]) - failed_at, pages[0][0] - failed_at
    is_met = (len(found), incident["cause"], incident["recovered"]) == (1, cause, True)
    is_met &= opened <= OPENS_WITHIN and paged <= PAGES_WITHIN
    causes = " then ".join([*incident["earlier_causes"], incident["cause"]])
    print(
        f"{cause}: {len(found)} incident, {causes},"
        f" opened after {opened:.0f} s, paged after {paged:.0f} s,"
        f" messages {[status for _, status in pages]}: {harness.verdict(is_met)}",
        f"  {incident['summary']}",
        f"  {incident['action']}",
        sep="\n",
        flush=True,
    )
    return is_met


def main() -> int:
    parser = argparse.ArgumentParser(
        prog="python -m benchmarks.incidents.real", description=__doc__
    )
    parser.add_argument("engine", choices=["llama-server", "vllm"])
    return int(not uvloop.run(_run(parser.parse_args().engine)))


if __name__ == "__main__":
    sys.exit(main())
