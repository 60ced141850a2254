"""Sends one job's tokens to its client, and records when each output was written.

Stream events go straight to the transport from the model's timer. The request's own task sleeps
until the job ends, because waking a task per token would cost more than the token does.
"""

import asyncio
from abc import ABC, abstractmethod

from aiohttp import HttpVersion11, web
from msgspec.json import encode

from sidecar.clock import Clock
from sidecar.demo.engine_faults import FaultDraw
from sidecar.demo.engine_model import EngineJob
from sidecar.demo.engine_requests import Work
from sidecar.demo.engine_settings import EngineSettings
from sidecar.demo.engine_truth import Truth
from sidecar.demo.engine_wire import DONE, Json, ReplyEncoder, error_body, event, request_metrics

_MIDWAY_ERROR = error_body(500, "Simulated fault: the engine failed while generating.")


def json_response(body: object, status: int = 200) -> web.Response:
    return web.Response(body=encode(body), status=status, content_type="application/json")


def error_response(status: int, message: str) -> web.Response:
    return json_response(error_body(status, message), status)


class EngineReply(ABC):
    def __init__(
        self,
        request: web.Request,
        work: Work,
        truth: Truth,
        clock: Clock,
        *,
        draw: FaultDraw,
        fail_after_tokens: int,
        settings: EngineSettings,
    ) -> None:
        if request.transport is None:
            raise ConnectionResetError
        self.draw = draw
        self._request = request
        self._transport = request.transport
        self._work = work
        self._truth = truth
        self._clock = clock
        self._with_metrics = settings.request_metrics
        self._encoder = ReplyEncoder(work, truth, settings, clock.wall())
        self._chunked = request.version >= HttpVersion11
        self._answered_at: float | None = None
        self._over = asyncio.Event()
        length = work.output_tokens
        if draw.failure:
            # A short reply must still fail before its last token.
            length = max(0, min(fail_after_tokens, length - 1))
        self.job = EngineJob(truth, length, self._on_token, self._on_done, work.blocks)

    @abstractmethod
    async def send(self) -> web.StreamResponse:
        """Call straight after submitting the job. Returns once the reply has ended."""

    @abstractmethod
    def _on_token(self, index: int) -> None: ...

    @abstractmethod
    def _on_done(self) -> None: ...

    def fail(self) -> None:
        """End with an error, once the model has dropped the job."""
        if not self._over.is_set():
            self.draw = self.draw._replace(failure="error_event")
            self._on_done()

    def abort(self) -> None:
        self._truth.end("stopped", self._clock.now())
        self._transport.abort()

    def _count_token(self, index: int, now: float) -> None:
        if index < self._work.reasoning_tokens:
            self._truth.reasoning_tokens = index + 1
        elif self._answered_at is None:
            self._answered_at = now

    def _metrics(self) -> Json:
        if not self._with_metrics:
            return {}
        # vLLM times the first content only in a stream.
        answered_at = self._answered_at if self._work.stream else None
        return {"metrics": request_metrics(self._truth, answered_at, self._clock.now())}


class StreamedReply(EngineReply):
    async def send(self) -> web.StreamResponse:
        response = web.StreamResponse(headers={"Content-Type": "text/event-stream; charset=utf-8"})
        # This writes the head without yielding to the loop, so no token can overtake it.
        await response.prepare(self._request)
        self._truth.status = 200
        await self._over.wait()
        return response

    def _frame(self, data: bytes) -> bytes:
        return b"%x\r\n%b\r\n" % (len(data), data) if self._chunked else data

    def _write(self, data: bytes) -> None:
        if not self._transport.is_closing():
            self._transport.write(self._frame(data))

    def _on_token(self, index: int) -> None:
        data = self._frame(self._encoder.token(index))
        truth, now = self._truth, self._clock.now()
        if self._transport.is_closing():
            self._count_token(index, now)
            return
        self._transport.write(data)
        truth.last_output_at = now
        if self._answered_at is None:
            self._count_token(index, now)
            truth.first_usable_at = self._answered_at
            if index == 0:
                truth.first_token_at = now

    def _on_done(self) -> None:
        truth, now = self._truth, self._clock.now()
        if self._transport.is_closing():
            truth.end("client_left", now)
        elif self.draw.failure == "cut":
            truth.end("cut", now)
            self._transport.close()
        elif self.draw.failure == "error_event":
            truth.end("error_event", now)
            self._write(event(_MIDWAY_ERROR) + DONE)
        else:
            truth.finish_reason = self._work.finish_reason
            truth.end("completed", now)
            self._write(self._encoder.stream_end(self._metrics()))
        self._over.set()


class WholeReply(EngineReply):
    _extra: Json

    async def send(self) -> web.StreamResponse:
        await self._over.wait()
        truth = self._truth
        if self.draw.failure == "error_event":
            truth.status = 500
            truth.end("error_event", self._clock.now())
            return json_response(_MIDWAY_ERROR, 500)

        body = self._encoder.whole(self._extra)
        response = web.Response(body=body, content_type="application/json")
        writer = await response.prepare(self._request)  # holds the head back for the body
        if writer is None or self._transport.is_closing():
            raise ConnectionResetError
        truth.status = 200
        now = self._clock.now()
        if self.draw.failure == "cut":
            truth.end("cut", now)
            await writer.write(body[: len(body) // 2])
            self._transport.close()
            return response
        truth.last_output_at = now
        if self._answered_at is not None or self._work.route == "embeddings":
            truth.first_usable_at = now
        truth.finish_reason = self._work.finish_reason
        truth.end("completed", now)
        await response.write_eof()
        return response

    def _on_token(self, index: int) -> None:
        self._count_token(index, self._clock.now())

    def _on_done(self) -> None:
        self._extra = self._metrics()
        self._over.set()
