"""Records real vLLM into tests/captures/vllm, with no sidecar between. Run as `make record-vllm`.

A name that ends in `_reported` comes from a vLLM that was told to report times and cached tokens.
`probes/` holds answers to GETs. A file in `runs/` holds several exchanges, each with the `sent_ms`
at which it began, what was done to the engine (`marks`), and what `/health` and `/metrics` said
meanwhile (`polls`: milliseconds, the status of the one, and the main lines of the other).

Run it after a change to vLLM's version or to `benchmarks/vllm_requests.py`. Then check the rows in
`tests/recordings.py` against the new files.
"""

import asyncio
import contextlib
import json
import re
import time

import aiohttp
import uvloop

from benchmarks.harness import get_json
from benchmarks.vllm_requests import PATHS, TOOL_APIS, USAGE, body, burst, long_prompt, tool_call
from benchmarks.vllm_server import REPORTING, vllm_server
from tests.programs import ROOT

FOLDER = ROOT / "tests/captures/vllm"
FREEZE_S = 12
_MAIN_LINES = re.compile(
    r"^vllm:(?:num_requests_(?:running|waiting)|prefix_cache_(?:hits|queries)_total"
    r"|(?:prompt|generation)_tokens_total|request_queue_time_seconds_(?:sum|count))\{.*\n",
    re.MULTILINE,
)


def _ms(since):
    return round((time.monotonic() - since) * 1000, 2)


class Recorder:
    def __init__(self, vllm, session):
        self.vllm, self.session = vllm, session
        self.version = get_json(f"{vllm.url}/version")["version"]
        self.began, self.exchanges = time.monotonic(), []

    def save(self, name, **capture):
        file = FOLDER / f"{name}{'_reported' * self.vllm.reports_times}.json"
        file.parent.mkdir(parents=True, exist_ok=True)
        server = " ".join(["vLLM", self.version, "on a CPU", *self.vllm.flags])
        file.write_text(json.dumps({"server": server, **capture}, indent=1) + "\n")
        print(file.relative_to(ROOT), flush=True)

    async def exchange(self, path, request=None, leave_after=None, on_chunk=lambda text: None):
        """A response's `ending` is `cut` if it broke off, and `left` if the client closed it."""
        method, sent = "POST" if request else "GET", time.monotonic()
        async with self.session.request(method, self.vllm.url + path, json=request) as reply:
            headers = [[name.decode(), value.decode()] for name, value in reply.raw_headers]
            chunks, pending = [], b""
            response = {"status": reply.status, "headers": headers, "headers_ms": _ms(sent)}
            try:
                async for data, is_whole in reply.content.iter_chunks():
                    pending += data
                    if is_whole and pending:
                        chunks.append([_ms(sent), pending.decode()])
                        on_chunk(pending)
                        pending = b""
                    if len(chunks) == leave_after:
                        response["ending"] = "left"
                        break
            except aiohttp.ClientPayloadError:
                response["ending"] = "cut"
            if pending:
                chunks.append([_ms(sent), pending.decode()])
            response |= {"ended_ms": _ms(sent), "chunks": chunks}
        asked = {"method": method, "path": path, "headers": dict(reply.request_info.headers)}
        return {"request": asked | {"body": request}, "response": response}

    async def one(self, name, path, request=None):
        self.save(name, **await self.exchange(path, request))

    async def send(self, api, request, **options):
        """As part of a run."""
        self.exchanges.append(exchange := {"sent_ms": _ms(self.began)})
        exchange |= await self.exchange(PATHS[api], request, **options)

    @contextlib.asynccontextmanager
    async def run(self, name, note):
        marks, polls = {}, []

        async def poll():
            try:
                async with self.session.get(f"{self.vllm.url}/health") as health:
                    status = health.status
                async with self.session.get(f"{self.vllm.url}/metrics") as page:
                    seen = [status, "".join(_MAIN_LINES.findall(await page.text()))]
            except aiohttp.ClientError:
                seen = [None, None]
            if not polls or seen != polls[-1][1:]:
                polls.append([_ms(self.began), *seen])

        async def keep_polling():
            while True:
                await asyncio.sleep(0.5)
                await poll()

        self.began, self.exchanges = time.monotonic(), []
        await poll()
        polling = asyncio.create_task(keep_polling())
        yield lambda mark: marks.update({mark: _ms(self.began)})
        await asyncio.sleep(2)
        polling.cancel()
        self.save(f"runs/{name}", note=note, marks=marks, exchanges=self.exchanges, polls=polls)

    async def single_requests(self):
        for api, path in PATHS.items():
            await self.one(api, path, body(api))
            await self.one(f"{api}_stream", path, body(api, stream=True))
        for api in ("chat", "completions"):
            await self.one(f"{api}_stream_usage", PATHS[api], body(api, stream=True, **USAGE))
        chat = PATHS["chat"]
        await self.one(
            "chat_stream_n2", chat, body("chat", stream=True, n=2, temperature=1, seed=1, **USAGE)
        )
        if self.vllm.reports_times:
            await self.one(
                "completions_two_prompts",
                PATHS["completions"],
                body("completions", ["One,", "Two,"]),
            )
            return
        await self.one("chat_stream_stop", chat, body("chat", "Say hello.", 64, True, **USAGE))
        for api in TOOL_APIS:
            usage = USAGE if api == "chat" else {}
            await self.one(f"{api}_tool_call", PATHS[api], tool_call(api, False))
            await self.one(f"{api}_stream_tool_call", PATHS[api], tool_call(api, True) | usage)
        await self.one("unknown_model", chat, body("chat", model="absent"))
        await self.one("context_overflow_stream", chat, body("chat", tokens=4096, stream=True))
        for path in ("/health", "/version", "/v1/models", "/metrics"):
            await self.one(f"probes/{path.rpartition('/')[2]}", path)

    async def queues(self):
        for name, requests in (("whole", burst(False)), ("stream", burst(True, **USAGE))):
            async with self.run(f"queue_{name}", "Eight at once on two slots."):
                await asyncio.gather(*(self.send("chat", request) for request in requests))

    async def lone_requests(self):
        def stream(seed):
            return body("chat", long_prompt(seed), 2, True, **USAGE)

        await self.exchange(PATHS["chat"], stream("cached"))
        async with self.run("prefix_cache", "Three cached prompts, then three new, each alone."):
            for seed in ("cached", "cached", "cached", "one", "two", "three"):
                await self.send("chat", stream(seed))
        async with self.run("two_choices", "Three short streams, then one with n=2, each alone."):
            for choices in (1, 1, 1, 2):
                await self.send(
                    "chat", body("chat", "Hi", 4, True, n=choices, temperature=1, **USAGE)
                )

    async def leaving(self):
        async with self.run("client_leaves", "The client closes after three chunks of many."):
            await self.send(
                "chat", body("chat", tokens=1000, stream=True, ignore_eos=True), leave_after=3
            )

    async def freeze(self):
        note = "Three whole replies and a stream are sent while the engine core is stopped."
        async with self.run("frozen_core", note) as mark:
            requests = [
                *(body("chat", tokens=2) for _ in range(3)),
                body("chat", tokens=2, stream=True, **USAGE),
            ]
            with self.vllm.frozen():
                mark("frozen")
                held = asyncio.gather(*(self.send("chat", request) for request in requests))
                await asyncio.sleep(FREEZE_S)
                mark("thawed")
            await held

    async def kill(self):
        note = "A stream and a whole reply on each API. Two streams have output at the kill."
        async with self.run("killed_core", note) as mark, asyncio.TaskGroup() as group:
            # Each of the two runs has output on two of the APIs.
            apis = list(PATHS)[:: -1 if self.vllm.reports_times else 1]
            for api in apis[:2]:
                flowing = asyncio.Semaphore(0)
                request = body(api, tokens=1000, stream=True, min_tokens=1000)
                group.create_task(
                    self.send(api, request, on_chunk=lambda _, f=flowing: f.release())
                )
                for _ in range(6):
                    await flowing.acquire()
            for api, stream in (
                *((api, True) for api in apis[2:]),
                *((api, False) for api in apis),
            ):
                group.create_task(self.send(api, body(api, stream=stream)))
            while (await asyncio.to_thread(self.vllm.totals))["num_requests_waiting"] < 6:  # noqa: ASYNC110
                await asyncio.sleep(0.1)
            mark("killed")
            self.vllm.core.kill()


PARTS = (
    Recorder.single_requests,
    Recorder.queues,
    Recorder.lone_requests,
    Recorder.leaving,
    Recorder.freeze,
    Recorder.kill,
)


async def record(vllm, parts=PARTS):
    async with aiohttp.ClientSession(timeout=aiohttp.ClientTimeout(total=600)) as session:
        recorder = Recorder(vllm, session)
        for part in parts:
            await part(recorder)


if __name__ == "__main__":
    for flags in ((), REPORTING):
        with vllm_server(*flags) as server:
            uvloop.run(record(server))
