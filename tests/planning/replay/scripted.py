"""An engine that keeps what it is sent, and answers as a test tells it to."""

import asyncio
import json

from aiohttp import web

from sidecar.planning.replay.schedule import Job, Schedule, ScheduledCall

# However busy the machine is, no run here is invalid.
ANY_LAG = 600.0


def call(**fields):
    return ScheduledCall(
        **{"class_name": "interactive", "input_tokens": 100, "output_tokens": 3} | fields
    )


def at_once(*calls):
    return Schedule(jobs=[Job(at=0, calls=(each,)) for each in calls])


async def until(condition):
    while not condition():  # noqa: ASYNC110
        await asyncio.sleep(0.005)


class ScriptedEngine:
    """It counts two tokens for a word and 30 for its template, and is of no known kind."""

    def __init__(self):
        # Streamed requests only, which leaves out calibration: (headers, body).
        self.received = []
        self.statuses = []
        self.released = asyncio.Event()
        self.released.set()
        self.models = ["m"]
        self.key = None
        self.refuses_ignore_eos = False
        self.most_output = 10**6

    @property
    def prompts(self):
        return [body["messages"][0]["content"] for _, body in self.received]

    async def start(self):
        app = web.Application()
        app.router.add_get("/v1/models", self._models)
        app.router.add_post("/v1/chat/completions", self._chat)
        self._runner = web.AppRunner(app, handler_cancellation=True, shutdown_timeout=0.1)
        await self._runner.setup()
        await web.TCPSite(self._runner, "127.0.0.1", 0, backlog=1024).start()
        self.url = f"http://127.0.0.1:{self._runner.addresses[0][1]}"

    async def stop(self):
        await self._runner.cleanup()

    def _check_key(self, request):
        if self.key and request.headers.get("Authorization") != f"Bearer {self.key}":
            raise web.HTTPUnauthorized

    async def _models(self, request):
        self._check_key(request)
        return web.json_response({"data": [{"id": name} for name in self.models]})

    async def _chat(self, request):
        self._check_key(request)
        body = await request.json()
        if self.refuses_ignore_eos and "ignore_eos" in body:
            raise web.HTTPBadRequest
        usage = {
            "prompt_tokens": 30 + 2 * len(body["messages"][0]["content"].split()),
            "completion_tokens": min(body["max_tokens"], self.most_output),
        }
        if not body["stream"]:
            return web.json_response({"usage": usage})
        self.received.append((request.headers, body))
        if self.statuses:
            status, headers = self.statuses.pop(0)
            return web.json_response({"error": {"message": "no"}}, status=status, headers=headers)
        await self.released.wait()
        choice = {"index": 0, "delta": {"content": "word"}, "finish_reason": "length"}
        text = f"data: {json.dumps({'choices': [choice], 'usage': usage})}\n\ndata: [DONE]\n\n"
        return web.Response(text=text, content_type="text/event-stream")
