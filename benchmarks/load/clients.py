"""Clients that keep their connections, and check every reply against what the upstream wrote."""

import asyncio
import time
from collections.abc import Awaitable, Callable
from typing import Self
from zlib import crc32

import httptools

from benchmarks.load import wire
from benchmarks.load.exchange import Exchange, LoadError
from benchmarks.load.upstream import Upstream

_DRAIN_LIMIT = 60.0


class Crowd:
    """Users of one port, each with a connection. Leaving the block lets their requests finish."""

    def __init__(self, upstream: Upstream, port: int, *, exact: bool = True) -> None:
        self.upstream, self.port = upstream, port
        # False for a proxy that rewrites bodies: then only the number of events is checked.
        self.exact = exact
        self.events = self.completed = self.cut_off = 0
        self.stopping = False
        # The numbers of the exchanges in flight.
        self.open: set[int] = set()
        self._users: list[asyncio.Task[None]] = []

    async def __aenter__(self) -> Self:
        return self

    async def __aexit__(self, failure: object, *_: object) -> None:
        if await self.stop(0 if failure else _DRAIN_LIMIT) and not failure:
            raise LoadError(f"requests were still open {_DRAIN_LIMIT:g} s after the load ended")

    def add(self, turn: Callable[["Client"], Awaitable[object]], delay: float = 0.0) -> None:
        """Adds a user who takes one turn after another."""
        self._users.append(asyncio.create_task(self._user(turn, delay)))

    def check(self) -> None:
        for user in self._users:
            if user.done():
                user.result()

    async def until(self, condition: Callable[[], object]) -> None:
        deadline = time.monotonic() + _DRAIN_LIMIT
        while not condition():
            self.check()
            if time.monotonic() > deadline:
                raise LoadError(f"the load made too little progress in {_DRAIN_LIMIT:g} s")
            await asyncio.sleep(0.02)

    async def stop(self, patience: float) -> int:
        """Returns how many users had to be cut off."""
        self.stopping, users, self._users = True, self._users, []
        deadline, waiting = time.monotonic() + patience, set(users)
        while waiting and time.monotonic() < deadline:
            self.upstream.end_streams(self.open)
            _, waiting = await asyncio.wait(waiting, timeout=0.05)
        cut_off = sum(user.cancel() for user in waiting)
        self.cut_off += cut_off
        for result in await asyncio.gather(*users, return_exceptions=True):
            if isinstance(result, Exception):
                raise result
        return cut_off

    async def _user(self, turn: Callable[["Client"], Awaitable[object]], delay: float) -> None:
        client = Client(self)
        try:
            await asyncio.sleep(delay)
            while not self.stopping:
                await turn(client)
        except OSError as error:
            raise LoadError(f"a request failed: {error}") from None
        finally:
            client.close()


class Client:
    def __init__(self, crowd: Crowd) -> None:
        self._crowd = crowd
        self._connection: _Connection | None = None

    async def ask(
        self,
        exchange: Exchange,
        prompt: bytes = wire.SHORT_PROMPT,
        *,
        model: str = wire.MODEL,
        headers: bytes = b"",
        give_up: bool = False,
    ) -> Exchange:
        """With `give_up`, it hangs up as soon as the reply's headers come."""
        crowd, loop = self._crowd, asyncio.get_running_loop()
        if self._connection is None or not self._connection.reusable:
            self.close()
            _, self._connection = await loop.create_connection(
                lambda: _Connection(crowd), "127.0.0.1", crowd.port
            )
        stream = exchange.tokens is not None
        start = wire.request_start(exchange.number, stream, model, headers, len(prompt))
        crowd.upstream.expected[exchange.number] = exchange
        crowd.open.add(exchange.number)
        status = await self._connection.send(exchange, start, prompt, give_up)
        crowd.open.remove(exchange.number)
        if status != 200:
            raise LoadError(f"a request got status {status}")
        if give_up:
            self.close()
            return exchange
        if not arrived(exchange, len(prompt), exact=crowd.exact):
            raise LoadError("a request or its reply did not arrive whole")
        crowd.completed += 1
        return exchange

    def close(self) -> None:
        if self._connection:
            self._connection.transport.abort()
            self._connection = None


def arrived(exchange: Exchange, prompt_bytes: int, *, exact: bool) -> bool:
    if exchange.received_bytes < prompt_bytes or not exchange.read_crc:
        return False
    if exact:
        return exchange.read_crc == exchange.written_crc
    return exchange.read_events >= exchange.written_tokens


class _Connection(asyncio.Protocol):
    def __init__(self, crowd: Crowd) -> None:
        self.reusable = True
        self._crowd = crowd
        self._parser = httptools.HttpResponseParser(self)
        self._status: asyncio.Future[int] | None = None

    def send(self, of: Exchange, start: bytes, rest: bytes, give_up: bool) -> asyncio.Future[int]:
        self._exchange, self._give_up = of, give_up
        self._status = asyncio.get_running_loop().create_future()
        of.sent_at = time.monotonic()
        self.transport.writelines((start, rest))
        return self._status

    def connection_made(self, transport: asyncio.Transport) -> None:
        self.transport = transport

    def connection_lost(self, exc: Exception | None) -> None:
        self.reusable = False
        if self._status and not self._status.done():
            self._status.set_exception(ConnectionError("the proxy closed the connection"))
        # The load runs without the garbage collector, so it must leave no cycles.
        del self._parser

    def data_received(self, data: bytes) -> None:
        self._parser.feed_data(data)

    def on_header(self, name: bytes, value: bytes) -> None:
        if name == b"X-Sidecar-Request-Id":
            self._exchange.sidecar_id = value.decode()

    def on_headers_complete(self) -> None:
        if self._give_up:
            self.on_message_complete()

    def on_body(self, data: bytes) -> None:
        exchange = self._exchange
        exchange.read_crc = crc32(data, exchange.read_crc)
        if exchange.tokens is None:
            return
        events = data.count(b"\n\n")
        exchange.read_events += events
        self._crowd.events += events
        if not exchange.first_read_at and wire.HAS_TEXT.search(data):
            exchange.first_read_at = time.monotonic()
        if exchange.on_text and exchange.first_read_at:
            exchange.on_text()

    def on_message_complete(self) -> None:
        self.reusable = self._parser.should_keep_alive()
        if self._status and not self._status.done():
            self._status.set_result(self._parser.get_status_code())
