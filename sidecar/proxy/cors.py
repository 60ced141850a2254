"""Lets a browser read the responses that the engine did not write, if the engine allows its origin.

The sidecar has no policy of its own. It repeats what the engine last told that origin.
"""

from sidecar.proxy.headers import Header, only
from sidecar.proxy.request import ClientRequest
from sidecar.proxy.upstream import ResponseHead

_MAX_ORIGINS = 1024
_MAX_ORIGIN_CHARACTERS = 300
_MAX_PREFLIGHT_BYTES = 4096
_ALLOW_ORIGIN = b"access-control-allow-origin"
_PERMISSION = frozenset({_ALLOW_ORIGIN, b"access-control-allow-credentials"})
_PREFLIGHT = frozenset({b"access-control-allow-methods", b"access-control-allow-headers"})
_EXPOSED = (
    b"Access-Control-Expose-Headers",
    b"Retry-After, X-Should-Retry, X-Sidecar-Request-Id, X-Sidecar-Served-By, X-Sidecar-Warning",
)
_ANY = "*"


def is_preflight(request: ClientRequest) -> bool:
    return request.method == "OPTIONS" and "access-control-request-method" in request.headers


class AllowedOrigins:
    def __init__(self) -> None:
        # The engine's own headers, by origin. The one that was last seen is last.
        self._headers: dict[str, list[Header]] = {}

    def learn(self, request: ClientRequest, head: ResponseHead, *, is_inference: bool) -> None:
        origin = request.headers.get("origin")
        if origin is None or len(origin) > _MAX_ORIGIN_CHARACTERS:
            return
        known, preflight = self._headers, is_preflight(request)
        allowed = [value.strip().decode("latin-1") for _, value in _allow_origin(head.headers)]
        if allowed not in ([origin], [_ANY]):
            # Other routes and errors often lack the header, whoever is asking.
            refused = head.status < 300 or head.status == 403 or (preflight and head.status == 400)
            if refused and (is_inference or preflight):
                known.pop(origin, None)
                known.pop(_ANY, None)
            return
        methods_and_headers = only(known.pop(origin, ()), _PREFLIGHT)
        if preflight and head.status < 300:
            methods_and_headers = only(head.headers, _PREFLIGHT)
        if sum(len(value) for _, value in methods_and_headers) > _MAX_PREFLIGHT_BYTES:
            methods_and_headers = []
        known[origin] = only(head.headers, _PERMISSION) + methods_and_headers
        if allowed == [_ANY]:
            known[_ANY] = _allow_origin(head.headers)
        while len(known) > _MAX_ORIGINS:
            del known[next(iter(known))]

    def headers_for(self, request: ClientRequest) -> list[Header]:
        origin = request.headers.get("origin")
        if origin is None or not (known := self._headers.get(origin) or self._headers.get(_ANY)):
            return []
        return [*only(known, _PERMISSION), _EXPOSED, (b"Vary", b"Origin")]

    def preflight_for(self, request: ClientRequest) -> list[Header]:
        """The engine's last answer, if this is a preflight from an origin that it has passed."""
        known = self._headers.get(request.headers.get("origin", ""), [])
        if is_preflight(request) and only(known, _PREFLIGHT):
            return [*known, (b"Vary", b"Origin")]
        return []


def _allow_origin(headers: list[Header]) -> list[Header]:
    return only(headers, frozenset({_ALLOW_ORIGIN}))
