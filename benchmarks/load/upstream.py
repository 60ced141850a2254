"""Answers chat requests at a set pace and notes the true times. It is also an OTLP/HTTP sink."""

import asyncio
import time
from collections.abc import Iterable
from typing import Self
from zlib import crc32

import httptools

from benchmarks.load import wire
from benchmarks.load.exchange import Exchange

_TICK = 0.001
# More ticks than the longest gap between two tokens.
_WHEEL = 1024
# After a longer stall the pace goes on from now, and the rate achieved shows the loss.
_MAX_CATCH_UP = 0.1
# The reference comes early in a body, and reading no further keeps a huge one cheap.
_BODY_KEPT = 2048


class Upstream:
    def __init__(self) -> None:
        self.expected: dict[int, Exchange] = {}
        self.streams: dict[int, Stream] = {}
        self.wheel: list[list[Stream]] = [[] for _ in range(_WHEEL)]
        self.tick = 0
        self.written_events = 0
        self.span_exports = 0
        self.longest_pause = 0.0

    async def __aenter__(self) -> Self:
        self._server = await asyncio.get_running_loop().create_server(
            lambda: _Connection(self), "127.0.0.1", 0, backlog=65535
        )
        self.port: int = self._server.sockets[0].getsockname()[1]
        self.url = f"http://127.0.0.1:{self.port}"
        self._pacing = asyncio.create_task(self._pace())
        return self

    async def __aexit__(self, *_: object) -> None:
        self._pacing.cancel()
        self._server.close()

    def end_streams(self, numbers: Iterable[int]) -> None:
        """Gives each of these that is open a proper end, after one more token."""
        for number in self.streams.keys() & numbers:
            self.streams[number].end_soon()

    def schedule(self, stream: "Stream", ticks: int) -> None:
        self.wheel[(self.tick + ticks) % _WHEEL].append(stream)

    async def _pace(self) -> None:
        due = now = time.monotonic()
        while True:
            await asyncio.sleep(_TICK)
            before, now = now, time.monotonic()
            self.longest_pause = max(self.longest_pause, now - before)
            due = max(due, now - _MAX_CATCH_UP)
            while due <= now:
                due, self.tick = due + _TICK, (self.tick + 1) % _WHEEL
                streams, self.wheel[self.tick] = self.wheel[self.tick], []
                for stream in streams:
                    stream.step()


class Stream:
    __slots__ = ("_exchange", "_held", "_left", "_start", "_transport", "_upstream")

    def __init__(self, upstream: Upstream, transport: asyncio.Transport, of: Exchange) -> None:
        self._upstream, self._transport, self._exchange = upstream, transport, of
        self._start = wire.event_start(of.number)
        self._left, self._held = of.tokens or 0, of.held
        upstream.streams[of.number] = self
        transport.write(wire.STREAM_HEAD)
        if of.gap_ms:
            # The prefill. It varies, which spreads the streams evenly over the ticks.
            upstream.schedule(self, 1 + of.number * 7919 % of.gap_ms)
        else:
            while self._left:
                self.step()

    def step(self) -> None:
        if self._transport.is_closing():
            self._left = 0
            return
        self.write_token()
        self._left -= 1
        if self._left:
            if gap := self._exchange.gap_ms:
                self._upstream.schedule(self, gap)
        elif not self._held:
            self._end()

    def write_token(self) -> None:
        exchange = self._exchange
        text = wire.TEXTS[(exchange.number * 61 + exchange.written_tokens) % len(wire.TEXTS)]
        exchange.last_written_at = time.monotonic()
        if not exchange.written_tokens:
            self._write(wire.ROLE_EVENT % self._start)
            # Never white space, so that the first token is also the first usable one.
            text = b"Well"
            exchange.first_written_at = exchange.last_written_at = time.monotonic()
        exchange.written_tokens += 1
        self._write(wire.TEXT_EVENT % (self._start, text))

    def end_soon(self) -> None:
        waiting, self._left, self._held = not self._left, 1, False
        if waiting:
            self.step()

    def forget(self) -> None:
        self._upstream.streams.pop(self._exchange.number, None)

    def _end(self) -> None:
        for event in wire.last_events(self._start, self._exchange.written_tokens):
            self._write(event)
        self._transport.write(b"0\r\n\r\n")
        self.forget()

    def _write(self, event: bytes) -> None:
        self._exchange.written_crc = crc32(event, self._exchange.written_crc)
        self._upstream.written_events += 1
        self._transport.write(b"%x\r\n%b\r\n" % (len(event), event))


class _Connection(asyncio.Protocol):
    def __init__(self, upstream: Upstream) -> None:
        self._upstream = upstream
        self._parser = httptools.HttpRequestParser(self)
        self._url = self._body = b""
        self._size = 0
        self._stream: Stream | None = None

    def connection_made(self, transport: asyncio.Transport) -> None:
        self._transport = transport

    def connection_lost(self, exc: Exception | None) -> None:
        if self._stream:
            self._stream.forget()
        # The load runs without the garbage collector, so it must leave no cycles.
        del self._parser

    def data_received(self, data: bytes) -> None:
        self._parser.feed_data(data)

    def on_url(self, url: bytes) -> None:
        self._url += url

    def on_body(self, data: bytes) -> None:
        if self._size < _BODY_KEPT:
            self._body += data[:_BODY_KEPT]
        self._size += len(data)

    def on_message_complete(self) -> None:
        url, body, size, upstream = self._url, self._body, self._size, self._upstream
        self._url, self._body, self._size = b"", b"", 0
        if url == b"/v1/chat/completions":
            self._chat(body, size)
        elif url in (b"/v1/traces", b"/v1/metrics"):
            upstream.span_exports += url == b"/v1/traces"
            self._transport.write(wire.whole(b"200 OK", b"", b"application/x-protobuf"))
        else:
            status = b"200 OK" if url == b"/health" else b"404 Not Found"
            self._transport.write(wire.whole(status, b"{}"))

    def _chat(self, body: bytes, size: int) -> None:
        reference = wire.REFERENCE.search(body)
        exchange = self._upstream.expected.pop(int(reference[1]), None) if reference else None
        if exchange is None:
            self._transport.write(wire.whole(b"400 Bad Request", b'{"error":"not expected"}'))
            return
        exchange.received_at, exchange.received_bytes = time.monotonic(), size
        if exchange.tokens is None:
            answer = wire.answer(exchange.number)
            exchange.written_crc = crc32(answer)
            self._transport.write(wire.whole(b"200 OK", answer))
        else:
            self._stream = Stream(self._upstream, self._transport, exchange)
