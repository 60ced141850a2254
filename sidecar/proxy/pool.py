"""Connections to one upstream. There is no cap: a request never waits here unseen."""

import asyncio
import os
import ssl
from collections import deque

from sidecar.clock import Clock, ReadClock, Timer
from sidecar.config import Upstream
from sidecar.proxy import stops
from sidecar.proxy.upstream import UpstreamConnection
from sidecar.proxy.watchdog import NO_HANDSHAKE_LIMIT
from sidecar.record import Cause


class Pool:
    def __init__(self, upstream: Upstream, clock: Clock, idle_limit: float) -> None:
        self.name = upstream.name
        self.url = upstream.url
        self._ssl = upstream.ssl_context()
        self._clock = clock
        self._read_clock = ReadClock(clock)
        self._idle_limit = idle_limit
        self._idle: deque[UpstreamConnection] = deque()
        self._expiry: Timer | None = None

    def take_idle(self) -> UpstreamConnection | None:
        """The most recently used one, which is the least likely to have been closed."""
        while self._idle:
            if (connection := self._idle.pop()).is_open:
                return connection
        return None

    async def connect(self) -> UpstreamConnection:
        loop, url = asyncio.get_running_loop(), self.url
        connection = UpstreamConnection(self._read_clock, self._keep)
        try:
            if url.socket_path:
                await loop.create_unix_connection(lambda: connection, url.socket_path)
            else:
                await loop.create_connection(
                    lambda: connection,
                    url.host,
                    url.port,
                    ssl=self._ssl,
                    ssl_handshake_timeout=NO_HANDSHAKE_LIMIT if self._ssl else None,
                )
        except ssl.SSLError as error:
            detail = getattr(error, "verify_message", None) or error.reason
            raise stops.StoppedError(stops.upstream_failed(Cause.TLS_FAILED, detail)) from None
        except OSError as error:
            # The error's own text holds the upstream's address, which is not for clients.
            known = error.errno is not None and error.errno > 0
            detail = os.strerror(error.errno or 0) if known else error.strerror
            raise stops.StoppedError(stops.upstream_failed(Cause.CONNECT_FAILED, detail)) from None
        return connection

    def close(self) -> None:
        if self._expiry:
            self._expiry.cancel()
        while self._idle:
            self._idle.pop().abort()

    def _keep(self, connection: UpstreamConnection) -> None:
        connection.idle_since = self._clock.now()
        self._idle.append(connection)
        self._expiry = self._expiry or self._clock.call_later(self._idle_limit, self._expire)

    def _expire(self) -> None:
        self._expiry = None
        while self._idle:
            remaining = self._idle[0].idle_since + self._idle_limit - self._clock.now()
            if remaining > 0.001:
                self._expiry = self._clock.call_later(remaining, self._expire)
                return
            self._idle.popleft().abort()
