"""Posts to the measuring sidecar with the proxy's HTTP client, which wakes no task per token."""

import asyncio
from collections.abc import Mapping

from sidecar.clock import Clock
from sidecar.config import Timeouts, Upstream, UpstreamUrl
from sidecar.planning.replay.pacer import Pacer
from sidecar.planning.replay.tracker import Flight
from sidecar.proxy.request import serialise
from sidecar.proxy.stops import StoppedError
from sidecar.proxy.upstream import Pool, ResponseHead
from sidecar.record import Cause


class _Sink:
    """Keeps only the response's head, since the sidecar's tracker has already read the body."""

    def __init__(self) -> None:
        self.head: ResponseHead | None = None
        self.ended = asyncio.Event()

    def on_head(self, head: ResponseHead) -> None:
        self.head = head

    def on_body(self, data: bytes, now: float) -> None:
        pass

    def on_chunk(self, chunk: bytes, data: bytes, now: float) -> None:
        pass

    def on_end(self, *, by_closing: bool) -> None:
        self.ended.set()

    def on_upgrade(self, head: ResponseHead, first_bytes: bytes) -> None:
        self.ended.set()

    def on_broken(self, cause: Cause) -> None:
        self.ended.set()


class Client:
    def __init__(
        self, origin: str, target: Upstream, environ: Mapping[str, str], clock: Clock
    ) -> None:
        url = UpstreamUrl(origin)
        self._pool = Pool(Upstream(url=url), clock, Timeouts().upstream_idle)
        self._pacer = Pacer(clock)
        version = "" if target.url.base_path.endswith("/v1") else "/v1"
        self._line = f"POST {version}/chat/completions HTTP/1.1".encode()
        self._headers = {"Host": url.authority, "Content-Type": "application/json"}
        if api_key := target.api_key(environ):
            self._headers["Authorization"] = f"Bearer {api_key}"

    async def post(
        self, flight: Flight, body: bytes, headers: Mapping[str, str]
    ) -> ResponseHead | None:
        """Not before the flight is due. Returns once the response has ended; None if none began."""
        every = {**self._headers, **headers, "Content-Length": str(len(body))}
        head = serialise(self._line, ((k.encode(), v.encode()) for k, v in every.items()))
        try:
            connection = self._pool.take_idle() or await self._pool.connect()
        except StoppedError:
            return None
        sink = _Sink()
        try:
            connection.send(b"", (), sink)
            with self._pacer.writing(flight, connection.transport, head + body):
                await sink.ended.wait()
        except OSError:  # Out of descriptors.
            return None
        finally:
            if not sink.ended.is_set():
                connection.abort()
        return sink.head

    def close(self) -> None:
        self._pacer.close()
        self._pool.close()
