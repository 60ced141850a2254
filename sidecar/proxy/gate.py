"""Decides whether a request may go on, by its head and the rate, and if its peer is trusted."""

import functools
import ipaddress
import re
import secrets
import socket
from collections.abc import Awaitable, Callable, Sequence
from urllib.parse import unquote

from sidecar.clock import Clock
from sidecar.config import Config
from sidecar.observers import UpstreamStatus
from sidecar.proxy import engine_admin, stops
from sidecar.proxy.request import ClientRequest
from sidecar.proxy.request_rate import RequestRate
from sidecar.record import Cause
from sidecar.stream.routes import glob

_PARENT_SEGMENT = re.compile(r"[/\\]\.\.([/\\;]|$)")
_LOCAL_SUFFIXES = (".localhost", ".local", ".internal")


def host_name(host_header: str) -> str:
    return re.sub(r":\d*$", "", host_header).strip("[]").lower()


@functools.lru_cache(maxsize=16)
def is_local_host(name: str) -> bool:
    """Ollama's test for a name that a web page cannot have pointed at this machine."""
    try:
        address = ipaddress.ip_address(name)
    except ValueError:
        local = ("", "localhost", socket.gethostname().lower())
        return name in local or name.endswith(_LOCAL_SUFFIXES)
    return address.is_private or address.is_loopback


class Gate:
    def __init__(
        self,
        config: Config,
        clock: Clock,
        upstreams: Sequence[UpstreamStatus],
        identify: Callable[[str], Awaitable[None]],
    ) -> None:
        # Our name in `Via`. It is random, so that seeing it again means a loop and not a chain.
        self.pseudonym = f"llm-slo-sidecar-{secrets.token_hex(4)}"
        self._clock = clock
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

    def trusts(self, peer: str) -> bool:
        networks = self._config.trusted_proxies
        return bool(networks) and any(peer in network for network in networks)

    def check(self, request: ClientRequest) -> None:
        """Raises `StoppedError` if its head shows that it may not go on."""
        target, method = request.target, request.method
        if method == "CONNECT" or not (target[:1] == "/" or (target, method) == ("*", "OPTIONS")):
            raise stops.StoppedError(stops.bad_request("the request target must be a path"))
        if "via" in request.headers and self.pseudonym in " ".join(request.values_of(b"via")):
            raise stops.StoppedError(stops.LOOP)
        if self._confines_path and _PARENT_SEGMENT.search(unquote(target.partition("?")[0])):
            raise stops.StoppedError(stops.bad_request("the path must not contain `..`"))
        if self._guards_engine:
            self._check_administering(request)

    def is_within_rate(self) -> bool:
        """If so, the request is counted toward the rate."""
        limit = self._config.limits.max_requests_per_second
        return limit is None or self._rate.admits(limit, self._clock.now())

    def allows(self, path: str) -> bool:
        allowed = self._allowed_paths
        return allowed is None or any(pattern.match(path) for pattern in allowed)

    def _check_administering(self, request: ClientRequest) -> None:
        target = request.target
        paths = [self._config.upstreams[0].url.base_path + target.partition("?")[0]]
        # Servers disagree on where a path with `#` ends.
        if "#" not in target and any(each.match(request.path) for each in self._opened_paths):
            paths.clear()
        # Triton's Vertex AI port takes the route from this header.
        if "x-vertex-ai-triton-redirect" in request.headers:
            paths += ("/" + path for path in request.values_of(b"x-vertex-ai-triton-redirect"))
        if any(engine_admin.administers(request.method, path) for path in paths):
            raise stops.StoppedError(stops.ADMINISTERS_ENGINE)

    def has_foreign_host(self, request: ClientRequest) -> bool:
        """Rewriting `Host` would undo Ollama's guard against DNS rebinding, so we apply it."""
        if not self._guards_host or self._status.engine not in (None, "ollama"):
            return False
        name = host_name(request.headers.get("host", ""))
        return not (is_local_host(name) or any(each.match(name) for each in self._allowed_hosts))

    async def check_host(self) -> None:
        """For a foreign host. Raises `StoppedError` if the upstream may be Ollama."""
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
