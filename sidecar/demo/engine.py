"""The simulated engine: an OpenAI-compatible server around the timing model.

The routes under `/simulated` show the true times, and change faults and settings while it runs.
"""

import asyncio
import re
import uuid
from collections.abc import Callable

import msgspec
from aiohttp import web
from aiohttp.typedefs import Handler

from sidecar import __version__
from sidecar.clock import Clock, SystemClock
from sidecar.config import Address
from sidecar.config.convert import SettingError
from sidecar.demo.engine_faults import FaultInjector
from sidecar.demo.engine_metrics import EngineMetrics
from sidecar.demo.engine_model import TimingModel
from sidecar.demo.engine_reply import (
    EngineReply,
    StreamedReply,
    WholeReply,
    error_response,
    json_response,
)
from sidecar.demo.engine_requests import RefusalError, Route, decode_body, read_work
from sidecar.demo.engine_settings import EngineFaults, EngineSettings, changed
from sidecar.demo.engine_truth import Truth, TruthLog

__all__ = ["EngineFaults", "EngineSettings", "FakeEngine", "Truth"]

_ROUTES: dict[str, Route] = {
    "/v1/chat/completions": "chat",
    "/v1/completions": "completions",
    "/v1/embeddings": "embeddings",
}
# Twice the sidecar's default limit, so that a test of that limit never meets this one.
_MAX_BODY_BYTES = 128 * 2**20
_USABLE_ID = re.compile(r"[ -~]{1,256}")
_REQUEST_ID = web.RequestKey("request_id", str)
_LOADING = "Loading model"
# vLLM's own words, since they are all that tells this 503 from a dead engine's.
_QUEUE_FULL = (
    "The engine is currently busy and cannot accept new requests. "
    "Please try again later or on a different instance."
)


class FakeEngine:
    def __init__(
        self,
        settings: EngineSettings | None = None,
        faults: EngineFaults | None = None,
        clock: Clock | None = None,
    ) -> None:
        self.truth = TruthLog()
        self._clock = clock or SystemClock()
        self._model = TimingModel(changed(settings or EngineSettings(), {}), self._clock)
        self._injector = FaultInjector(faults or EngineFaults())
        self._metrics = EngineMetrics(self._model)
        self._replies: set[EngineReply] = set()
        self._ready_at = 0.0
        self._runner: web.AppRunner | None = None
        self._stale_metrics: bytes | None = None
        self._exiting: asyncio.Task[None] | None = None
        self.stopped = asyncio.Event()
        self.set_faults()

    @property
    def settings(self) -> EngineSettings:
        return self._model.settings

    @property
    def faults(self) -> EngineFaults:
        return self._injector.faults

    @property
    def waiting(self) -> int:
        return self._model.waiting

    @property
    def running(self) -> int:
        return self._model.running

    async def start(self, host: str = "127.0.0.1", port: int = 0) -> str:
        """Listen, and return the real URL. Raises OSError if the address cannot be had."""
        app = web.Application(client_max_size=_MAX_BODY_BYTES, middlewares=[_errors_as_json])
        app.on_response_prepare.append(_label)
        app.add_routes(web.post(path, self._infer) for path in _ROUTES)
        app.router.add_get("/v1/models", self._models)
        app.router.add_get("/health", self._health)
        app.router.add_get("/version", self._version)
        app.router.add_get("/metrics", self._scrape)
        app.router.add_get("/simulated/requests", self._list_requests)
        app.router.add_get("/simulated/requests/{id}", self._show_request)
        for method in ("GET", "POST", "DELETE"):
            app.router.add_route(method, "/simulated/faults", self._faults_route)
        for method in ("GET", "POST"):
            app.router.add_route(method, "/simulated/settings", self._settings_route)
        app.router.add_post("/simulated/kill", self._kill)
        runner = web.AppRunner(
            app,
            handler_cancellation=True,  # how a job learns that its client has left
            auto_decompress=False,
            access_log=None,
            shutdown_timeout=0.1,
        )
        await runner.setup()
        self._ready_at = self._clock.now() + self.settings.load_s
        try:
            await web.TCPSite(runner, host, port, backlog=4096).start()
        except OSError:
            await runner.cleanup()
            raise
        self._runner = runner
        return f"http://{Address(host, runner.addresses[0][1])}"

    async def stop(self) -> None:
        """Stop at once, as a killed engine would: replies in flight are cut."""
        self._model.clear()
        for reply in tuple(self._replies):
            reply.abort()
        runner, self._runner = self._runner, None
        if runner is not None:
            await runner.cleanup()
        self.stopped.set()

    def kill_core(self) -> None:
        """As when vLLM's engine core dies: every request gets an error, and the server exits."""
        self._model.clear()
        while self._replies:
            self._replies.pop().fail()
        self._exiting = self._exiting or asyncio.create_task(self.stop())

    def configure(self, /, **changes: object) -> None:
        """Change settings while running. Giving `load_s` starts a new load."""
        self._model.settings = changed(self.settings, changes)
        if "load_s" in changes:
            self._ready_at = self._clock.now() + self.settings.load_s
        self._model.wake()

    def set_faults(self, /, **changes: object) -> None:
        """Change the named faults. Freeze and slowdown also reach requests in flight."""
        self._injector.change(changes)
        frozen = self._model.core_frozen = self.faults.freeze_core
        # vLLM's figures come from the core, with its output.
        self._stale_metrics = (self._stale_metrics or self._metrics.render()) if frozen else None
        for reply in self._replies:
            self._set_pace(reply)
        self._model.wake()

    def clear_faults(self) -> None:
        self.set_faults(**msgspec.structs.asdict(EngineFaults(seed=self.faults.seed)))

    @property
    def _loading(self) -> bool:
        return self._clock.now() < self._ready_at

    def _set_pace(self, reply: EngineReply) -> None:
        reply.job.frozen = self.faults.freeze_core or reply.draw.frozen(self.faults)
        reply.job.slowdown = reply.draw.slowdown(self.faults)

    async def _infer(self, request: web.Request) -> web.StreamResponse:
        received_at = self._clock.now()
        given = request.headers.get("X-Request-Id", "")
        request[_REQUEST_ID] = given if _USABLE_ID.fullmatch(given) else uuid.uuid4().hex
        truth = Truth(id=request[_REQUEST_ID], route=request.path, received_at=received_at)
        self.truth.add(truth, self.settings.history)
        try:
            return await self._run(await self._accept(request, truth))
        except RefusalError as refusal:
            truth.status = refusal.status
            truth.end(refusal.ending, self._clock.now())
            raise
        except ConnectionError:
            return web.Response()  # nobody is left to read it
        finally:
            truth.end("client_left" if self._runner else "stopped", self._clock.now())

    async def _accept(self, request: web.Request, truth: Truth) -> EngineReply:
        try:
            raw = await request.read()
        except web.HTTPRequestEntityTooLarge:
            raise RefusalError(413, f"The body is over {_MAX_BODY_BYTES} bytes.") from None
        except web.RequestPayloadError:
            raise RefusalError(400, "The body's HTTP framing is broken.") from None
        if self._loading:
            raise RefusalError(503, _LOADING, "loading")
        work = read_work(_ROUTES[request.path], raw, self.settings)
        truth.stream, truth.input_tokens = work.stream, work.input_tokens
        draw = self._injector.draw()
        if draw.failure == "error_status":
            raise RefusalError(self.faults.error_status, "Simulated fault.", "error_status")
        return (StreamedReply if work.stream else WholeReply)(
            request,
            work,
            truth,
            self._clock,
            draw=draw,
            fail_after_tokens=self.faults.fail_after_tokens,
            settings=self.settings,
        )

    async def _run(self, reply: EngineReply) -> web.StreamResponse:
        self._set_pace(reply)
        if not self._model.submit(reply.job):
            raise RefusalError(503, _QUEUE_FULL, "queue_full")
        self._replies.add(reply)
        try:
            return await reply.send()
        finally:
            self._replies.discard(reply)
            self._model.cancel(reply.job)
            truth = reply.job.truth
            if truth.ending == "completed" and truth.queue_s is not None:
                self._metrics.completed(truth.queue_s)

    async def _health(self, request: web.Request) -> web.Response:
        return error_response(503, _LOADING) if self._loading else web.Response()

    async def _models(self, request: web.Request) -> web.Response:
        if self._loading:
            return error_response(503, _LOADING)
        model = {
            "id": self.settings.model,
            "object": "model",
            "created": int(self._clock.wall()),
            "owned_by": "simulated",
            "max_model_len": self.settings.context_tokens,
        }
        return json_response({"object": "list", "data": [model]})

    async def _version(self, request: web.Request) -> web.Response:
        return json_response({"version": f"{__version__}+simulated", "simulated": True})

    async def _scrape(self, request: web.Request) -> web.Response:
        headers = {"Content-Type": "text/plain; version=0.0.4; charset=utf-8"}
        return web.Response(body=self._stale_metrics or self._metrics.render(), headers=headers)

    async def _list_requests(self, request: web.Request) -> web.Response:
        return json_response({"requests": list(self.truth)[::-1]})

    async def _show_request(self, request: web.Request) -> web.Response:
        truth = self.truth.get(request.match_info["id"])
        if truth is None:
            return error_response(404, "No request with that id is in the history.")
        return json_response(truth)

    async def _faults_route(self, request: web.Request) -> web.Response:
        if request.method == "POST":
            await _apply_body(request, self.set_faults)
        elif request.method == "DELETE":
            self.clear_faults()
        return json_response(self.faults)

    async def _settings_route(self, request: web.Request) -> web.Response:
        if request.method == "POST":
            await _apply_body(request, self.configure)
        return json_response(self.settings)

    async def _kill(self, request: web.Request) -> web.Response:
        self.kill_core()
        return json_response({})


async def _apply_body(request: web.Request, change: Callable[..., None]) -> None:
    try:
        change(**decode_body(await request.read(), dict[str, object]))
    except SettingError as error:
        raise RefusalError(400, f"{error.at[0]}: {error}") from None


async def _label(request: web.Request, response: web.StreamResponse) -> None:
    response.headers["X-Simulated-Engine"] = "true"
    if _REQUEST_ID in request:
        response.headers["X-Request-Id"] = request[_REQUEST_ID]


@web.middleware
async def _errors_as_json(request: web.Request, handler: Handler) -> web.StreamResponse:
    try:
        return await handler(request)
    except RefusalError as refusal:
        return error_response(refusal.status, str(refusal))
    except web.HTTPClientError as error:
        response = error_response(error.status, error.reason)
        if "Allow" in error.headers:
            response.headers["Allow"] = error.headers["Allow"]
        return response
