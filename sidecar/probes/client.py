"""A small HTTP client for the probes' requests to an upstream."""

import errno
import functools
import os
import socket
import ssl
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any, Literal

import aiohttp
import msgspec
from yarl import URL

from sidecar import __version__
from sidecar.config import Upstream

TIMEOUT = 5.0
# The longest answers that we read are a gateway's list of models, and pages of metrics.
MAX_BODY_BYTES = 2 * 2**20

Failure = Literal["unreachable", "connect_timeout", "slow", "not_asked"]
# The sidecar's own shortage says nothing about the upstream.
_SHORTAGES = (errno.EMFILE, errno.ENFILE, errno.ENOBUFS, errno.ENOMEM)


class NoAnswerError(Exception):
    """No whole HTTP response came. The message holds nothing that the upstream sent."""

    def __init__(self, failure: Failure, reason: str) -> None:
        super().__init__(reason)
        self.failure = failure


@dataclass(frozen=True)
class ProbeResponse:
    status: int
    headers: Mapping[str, str]
    body: bytes

    @property
    def ok(self) -> bool:
        return 200 <= self.status < 300

    @property
    def unavailable(self) -> bool:
        # 501 is a working server's way to say that it has no such route.
        return self.status >= 500 and self.status != 501

    def json(self) -> dict[str, Any]:
        """The body of a successful reply, or nothing."""
        return json_object(self.body) if self.ok else {}


def json_object(data: bytes) -> dict[str, Any]:
    try:
        value = msgspec.json.decode(data)
    except (msgspec.DecodeError, UnicodeDecodeError, RecursionError):
        return {}
    return value if isinstance(value, dict) else {}


class UpstreamClient:
    """Paths start at the engine's root, so `/v1/models` is right with or without a `/v1` base."""

    def __init__(
        self, upstream: Upstream, timeout: float = TIMEOUT, environ: Mapping[str, str] = os.environ
    ) -> None:
        self._environ = environ
        self._upstream = upstream
        self._timeout = timeout
        self._root = upstream.url.origin + upstream.url.base_path.removesuffix("/v1")

    async def get(self, path: str, limit: int | None = None) -> ProbeResponse:
        """The body is cut at `limit` bytes."""
        return await self._send("GET", path, None, self._timeout, limit or MAX_BODY_BYTES)

    async def post(self, path: str, body: Mapping[str, object], within: float) -> ProbeResponse:
        return await self._send("POST", path, body, within, MAX_BODY_BYTES)

    async def _send(
        self, method: str, path: str, body: object, within: float, limit: int
    ) -> ProbeResponse:
        url, session = URL(self._root + path, encoded=True), self._open()
        # Connecting gets less than the whole, so that a lost host is told from a busy one.
        timeout = aiohttp.ClientTimeout(total=within, connect=self._timeout * 0.6)
        request = session.request(method, url, json=body, allow_redirects=False, timeout=timeout)
        try:
            async with session, request as response:
                return ProbeResponse(
                    response.status, response.headers, await _body(response, limit)
                )
        except aiohttp.ConnectionTimeoutError:
            raise NoAnswerError("connect_timeout", "connecting timed out") from None
        except TimeoutError:
            raise NoAnswerError("slow", f"no answer within {within:g} s") from None
        except (aiohttp.ClientError, OSError) as error:
            short = isinstance(error, OSError) and error.errno in _SHORTAGES
            raise NoAnswerError("not_asked" if short else "unreachable", _reason(error)) from None

    @functools.cached_property
    def _tls(self) -> ssl.SSLContext | bool:
        """Made once, because loading certificates blocks the event loop."""
        return self._upstream.ssl_context() or True

    def _open(self) -> aiohttp.ClientSession:
        # A fresh connection each time: it proves that the port accepts, and is never stale.
        connector: aiohttp.BaseConnector
        if path := self._upstream.url.socket_path:
            connector = aiohttp.UnixConnector(path, force_close=True)
        else:
            connector = aiohttp.TCPConnector(ssl=self._tls, force_close=True)
        headers = {"User-Agent": f"llm-slo-sidecar/{__version__}", "Accept-Encoding": "identity"}
        key = self._upstream.api_key(self._environ)
        if authorization := f"Bearer {key}" if key else self._upstream.url.authorization:
            headers["Authorization"] = authorization
        return aiohttp.ClientSession(connector=connector, headers=headers, auto_decompress=False)


async def _body(response: aiohttp.ClientResponse, limit: int) -> bytes:
    body = bytearray()
    while chunk := await response.content.read(limit - len(body)):
        body += chunk
    return bytes(body)


def _reason(error: Exception) -> str:
    if isinstance(error, aiohttp.ClientConnectorCertificateError):
        return "its TLS certificate is not trusted"
    if isinstance(error, aiohttp.ClientSSLError):
        return "the TLS handshake failed"
    if isinstance(getattr(error, "os_error", None), socket.gaierror):
        return "its host name does not resolve"
    if isinstance(error, OSError) and error.errno:
        return os.strerror(error.errno).lower()
    if isinstance(error, aiohttp.ClientResponseError):
        return "its answer is not HTTP"
    return "the connection closed before a whole answer"
