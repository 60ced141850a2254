"""Decides whether a request may go on, by its head and the rate, and if its peer is trusted."""

import ipaddress
import re
import secrets
import socket
from collections.abc import Awaitable, Callable, Sequence
from typing import NamedTuple
from urllib.parse import unquote

from aiohttp import HttpVersion11, web

from sidecar.config import Config
from sidecar.observers import UpstreamStatus
from sidecar.proxy import engine_admin, stops
from sidecar.proxy.request_rate import RequestRate
from sidecar.record import Cause
from sidecar.stream.routes import glob, normalise_path

_SCHEME_AND_HOST = re.compile(r"https?://[^/?]*/?", re.IGNORECASE)
# One that is in its normal form already.
_is_plain_path = re.compile(r"(/[\w-]+)+", re.ASCII).fullmatch
_PARENT_SEGMENT = re.compile(r"[/\\]\.\.([/\\;]|$)")
_LOCAL_SUFFIXES = (".localhost", ".local", ".internal")


class Target(NamedTuple):
    # The path and query exactly as received, which is what the upstream gets.
    raw: str
    # Decoded and normalised, which is what routes and rules match.
    path: str

    @classmethod
    def of(cls, request: web.BaseRequest) -> "Target":
        raw = request.raw_path
        if _is_plain_path(raw):
            return cls(raw, raw)
        if absolute := _SCHEME_AND_HOST.match(raw):  # The host in it is never used.
            raw = "/" + raw[absolute.end() :]
        return cls(raw, normalise_path(re.split("[?#]", raw, maxsplit=1)[0]))


def host_name(host_header: str) -> str:
    return re.sub(r":\d*$", "", host_header).strip("[]").lower()


def is_local_host(name: str) -> bool:
    """Ollama's test for a name that a web page cannot have pointed at this machine."""
    try:
        address = ipaddress.ip_address(name)
    except ValueError:
        local = ("", "localhost", socket.gethostname().lower())
        return name in local or name.endswith(_LOCAL_SUFFIXES)
    return address.is_private or address.is_loopback


def _check_transfer_coding(request: web.BaseRequest) -> None:
    """With any other, a proxy in front may have seen the body end somewhere else."""
    codings = [coding.lower() for coding in request.headers.getall("transfer-encoding")]
    if codings != ["chunked"] or request.version != HttpVersion11:
        message = "Transfer-Encoding must be just `chunked`, and needs HTTP/1.1"
        raise stops.StoppedError(stops.bad_request(message))


class Gate:
    def __init__(
        self,
        config: Config,
        upstreams: Sequence[UpstreamStatus],
        identify: Callable[[str], Awaitable[None]],
    ) -> None:
        # Our name in `Via`. It is random, so that seeing it again means a loop and not a chain.
        self.pseudonym = f"llm-slo-sidecar-{secrets.token_hex(4)}"
        self._upstreams = upstreams
        self._identify = identify
        self._rate = RequestRate()
        self.configure(config)

    def configure(self, config: Config) -> None:
        self._config = config
        self._guards_host = config.listen.is_loopback
        self._allowed_hosts = [glob(host_name(pattern)) for pattern in config.allowed_hosts]
        paths, base_path = config.allowed_paths, config.upstreams[0].url.base_path
        self._allowed_paths = None if paths is None else [glob(pattern) for pattern in paths]
        self._guards_engine = not config.listen.is_loopback
        self._opened_paths = [
            glob(each) for each in paths or () if engine_admin.names_one(base_path + each)
        ]
        self._confines_path = paths is not None or bool(base_path)

    @property
    def _status(self) -> UpstreamStatus:
        """The upstream that decides whether `Host` is guarded."""
        if len(self._upstreams) == 1:
            return self._upstreams[0]
        return max(self._upstreams, key=lambda u: (u.engine == "ollama", u.ready))

    def trusts(self, peer: str | None) -> bool:
        networks = self._config.trusted_proxies
        return bool(peer and networks) and any(str(peer) in network for network in networks)

    async def check(self, request: web.BaseRequest, target: Target) -> None:
        if request.method == "CONNECT" or not (target.raw.startswith("/") or target.raw == "*"):
            raise stops.StoppedError(stops.bad_request("the request target must be a path"))
        if "transfer-encoding" in request.headers:
            _check_transfer_coding(request)
        for via in request.headers.getall("via", ()):
            if self.pseudonym in via:
                raise stops.StoppedError(stops.LOOP)
        if self._confines_path and _PARENT_SEGMENT.search(unquote(target.raw.partition("?")[0])):
            raise stops.StoppedError(stops.bad_request("the path must not contain `..`"))
        if self._guards_engine:
            self._check_administering(request, target)
        if self._guards_host and self._status.engine in (None, "ollama"):
            await self._check_host(host_name(request.headers.get("host", "")))

    def admits_another(self, now: float) -> bool:
        limit = self._config.limits.max_requests_per_second
        return limit is None or self._rate.admits(limit, now)

    def allows(self, target: Target) -> bool:
        allowed = self._allowed_paths
        return allowed is None or any(pattern.match(target.path) for pattern in allowed)

    def _check_administering(self, request: web.BaseRequest, target: Target) -> None:
        paths = [self._config.upstreams[0].url.base_path + target.raw.partition("?")[0]]
        # Servers disagree on where a path with `#` ends.
        if "#" not in target.raw and any(each.match(target.path) for each in self._opened_paths):
            paths.clear()
        # Triton's Vertex AI port takes the route from this header.
        paths += ("/" + path for path in request.headers.getall("x-vertex-ai-triton-redirect", ()))
        if any(engine_admin.administers(request.method, path) for path in paths):
            raise stops.StoppedError(stops.ADMINISTERS_ENGINE)

    async def _check_host(self, name: str) -> None:
        """Rewriting `Host` would undo Ollama's guard against DNS rebinding, so we apply it."""
        if is_local_host(name) or any(pattern.match(name) for pattern in self._allowed_hosts):
            return
        if self._status.engine is None:
            await self._identify(self._status.name)
        # One that is ready but answers none of the questions that Ollama would is not Ollama.
        if self._status.engine is None and not self._status.ready:
            detail = (
                "it is not ready, so a foreign Host cannot be checked; "
                "set allowed_hosts or the upstream's engine to skip the check"
            )
            raise stops.StoppedError(stops.upstream_failed(Cause.CONNECT_FAILED, detail))
        if self._status.engine == "ollama":
            raise stops.StoppedError(
                stops.forbidden("Ollama serves only local host names; add yours to allowed_hosts")
            )
