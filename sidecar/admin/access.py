"""Who may use the admin port."""

import hmac
import ipaddress

from aiohttp import web

from sidecar.admin.messages import error
from sidecar.config import Config
from sidecar.proxy.gate import host_name, is_local_host
from sidecar.stream.routes import glob

_HEALTH_ROUTES = ("/healthz", "/readyz")


class Access:
    def __init__(self, config: Config, token: str | None) -> None:
        self._token = token.encode(errors="replace") if token else None
        self._on_loopback = config.admin_listen.is_loopback
        self._allowed_hosts = [glob(host_name(pattern)) for pattern in config.allowed_hosts]

    def check_site(self, request: web.BaseRequest) -> None:
        """For every route: keeps out the web pages that an operator's browser has open."""
        if _is_cross_site(request):
            raise error(web.HTTPForbidden, "the admin port takes no calls from other sites")
        if request.path in _HEALTH_ROUTES:
            return
        # A page can point its own name at this port, and is then not another site. Scrapers and
        # scripts use names that we cannot know, such as a service's, so they are left alone.
        guarded = _is_browser(request) or (self._on_loopback and request.path != "/metrics")
        if guarded and not self._is_own(host_name(request.headers.get("host", ""))):
            raise error(web.HTTPForbidden, "this Host is not local; add it to allowed_hosts")

    def check_read(self, request: web.Request) -> None:
        if self._token:
            self._check_token(request, self._token)
        elif not self._on_loopback:
            raise error(
                web.HTTPForbidden, "the admin port is not on loopback, so set SIDECAR_ADMIN_TOKEN"
            )

    def check_change(self, request: web.Request) -> None:
        if self._token is None:
            raise error(web.HTTPForbidden, "changes need a token; set SIDECAR_ADMIN_TOKEN")
        self._check_token(request, self._token)

    def _is_own(self, name: str) -> bool:
        try:
            ipaddress.ip_address(name)
        except ValueError:
            return is_local_host(name) or any(p.match(name) for p in self._allowed_hosts)
        return True  # An address cannot be pointed anywhere else.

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


def _is_cross_site(request: web.BaseRequest) -> bool:
    headers = request.headers
    if site := headers.get("sec-fetch-site"):
        # A link may be followed: the page that it was on cannot read the answer.
        is_link = request.method == "GET" and headers.get("sec-fetch-dest") == "document"
        return site not in ("same-origin", "none") and not is_link
    # Browsers send that only to HTTPS and loopback.
    origin = headers.get("origin")
    own = headers.get("host", "").lower()
    return origin is not None and origin.lower() not in (f"http://{own}", f"https://{own}")


def _is_browser(request: web.BaseRequest) -> bool:
    """Some browsers let a page change `User-Agent`, so that alone is not relied on."""
    headers = request.headers
    return "accept-language" in headers or headers.get("user-agent", "").startswith("Mozilla/")
