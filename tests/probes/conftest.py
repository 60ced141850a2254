"""A scriptable upstream on loopback."""

import asyncio
import socket

import pytest
from aiohttp import web

from sidecar.config import Upstream, UpstreamUrl
from tests.probes.watch import Watch


class Scripted:
    """Answers each path from `routes`: JSON, text, a status, a (status, body), or a handler."""

    def __init__(self):
        self.routes = {}
        self.default = 404
        self.headers = {}
        self.requests = []
        self.port = 0
        self._runner = None

    @property
    def url(self):
        return f"http://127.0.0.1:{self.port}"

    @property
    def paths(self):
        return [request.path for request in self.requests]

    def upstream(self, base="", **settings):
        return Upstream(url=UpstreamUrl(self.url + base), **settings)

    @staticmethod
    async def hang(request):
        await asyncio.Event().wait()

    async def start(self, tls=None, unix_path=None):
        self._runner = web.ServerRunner(web.Server(self._answer, handler_cancellation=True))
        await self._runner.setup()
        if unix_path:
            await web.UnixSite(self._runner, unix_path).start()
            return
        listener = socket.create_server(("127.0.0.1", self.port))
        self.port = listener.getsockname()[1]
        await web.SockSite(self._runner, listener, ssl_context=tls).start()

    async def stop(self):
        if self._runner:
            await self._runner.cleanup()
            self._runner = None

    async def _answer(self, request):
        self.requests.append(request)
        await request.read()
        answer = self.routes.get(request.path, self.default)
        if callable(answer):
            answer = await answer(request)
        if isinstance(answer, web.StreamResponse):
            return answer
        if isinstance(answer, int):
            answer = (answer, "")
        status, body = answer if isinstance(answer, tuple) else (200, answer)
        if isinstance(body, str):
            return web.Response(status=status, text=body, headers=self.headers)
        return web.json_response(body, status=status, headers=self.headers)


@pytest.fixture
async def server():
    scripted = Scripted()
    await scripted.start()
    yield scripted
    await scripted.stop()


@pytest.fixture
async def start(server):
    """Starts the probes, by default in front of `server` and without the GPU's."""
    started = []

    def start(url=None, **settings):
        started.append(Watch(url or server.url, **settings))
        return started[-1]

    yield start
    for watch in started:
        await watch.close()
