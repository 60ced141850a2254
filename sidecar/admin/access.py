"""Who may use the admin port's private routes."""

import hmac

from aiohttp import web

from sidecar.admin.messages import error
from sidecar.config import Config
from sidecar.proxy.gate import host_name, is_local_host
from sidecar.stream.routes import glob


class Access:
    def __init__(self, config: Config, token: str | None) -> None:
        self._token = token.encode(errors="replace") if token else None
        self._on_loopback = config.admin_listen.is_loopback
        self._allowed_hosts = [glob(host_name(pattern)) for pattern in config.allowed_hosts]

    def check_read(self, request: web.Request) -> None:
        if self._token:
            self._check_token(request, self._token)
        elif not self._on_loopback:
            raise error(
                web.HTTPForbidden, "the admin port is not on loopback, so set SIDECAR_ADMIN_TOKEN"
            )
        else:
            # With no token, a web page could read this port by pointing its own name at loopback.
            name = host_name(request.headers.get("host", ""))
            if not is_local_host(name) and not any(p.match(name) for p in self._allowed_hosts):
                raise error(web.HTTPForbidden, "this Host is not local; add it to allowed_hosts")

    def check_change(self, request: web.Request) -> None:
        if self._token is None:
            raise error(web.HTTPForbidden, "changes need a token; set SIDECAR_ADMIN_TOKEN")
        self._check_token(request, self._token)

    @staticmethod
    def _check_token(request: web.Request, token: bytes) -> None:
        scheme, _, given = request.headers.get("authorization", "").partition(" ")
        if scheme.lower() != "bearer" or not hmac.compare_digest(
            given.strip().encode(errors="replace"), token
        ):
            refusal = error(
                web.HTTPUnauthorized, "send `Authorization: Bearer` with the admin token"
            )
            refusal.headers["WWW-Authenticate"] = "Bearer"
            raise refusal
