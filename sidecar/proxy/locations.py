"""Rewrites the URLs in a response's headers that name the upstream, so that they lead back here.

The upstream builds them from the `Host` that we gave it. They become paths, which the client
resolves against the address that it used, whatever proxies and TLS lie in between.
"""

import re

from sidecar.config import UpstreamUrl
from sidecar.proxy.headers import Header

_WHOLE_VALUE = re.compile(r"^.+")
_URL_IN = {
    b"location": _WHOLE_VALUE,
    b"content-location": _WHOLE_VALUE,
    b"operation-location": _WHOLE_VALUE,
    b"link": re.compile(r"(?<=<)[^<>]+(?=>)"),
    b"refresh": re.compile(r"(?i)(?:(?<=url=)|(?<=url=['\"]))[^'\"]+"),
}
HAVE_URLS = frozenset(name.decode() for name in _URL_IN)
_ORIGIN = re.compile(
    r"(?:(https?):)?//(?:[^/?#@]*@)?(\[[^]/]*]|[^/?#:]*)(?::(\d{0,5}))?(?=[/?#]|$)", re.IGNORECASE
)
_THIS_MACHINE = frozenset({"localhost", "127.0.0.1", "::1", "0.0.0.0", "::"})


def through_proxy(headers: list[Header], upstream: UpstreamUrl, scheme: str) -> list[Header]:
    """`scheme` is the request's `X-Forwarded-Proto`, which a server may put in its URLs."""
    for position, (name, value) in enumerate(headers):
        if urls := _URL_IN.get(name.lower()):
            text = urls.sub(lambda url: _as_path(url[0], upstream, scheme), value.decode("latin-1"))
            headers[position] = name, text.encode("latin-1")
    return headers


def _as_path(url: str, upstream: UpstreamUrl, scheme: str) -> str:
    """Unchanged if no path of ours leads there."""
    if origin := _ORIGIN.match(url):
        if not _is_upstream(origin, upstream, scheme):
            return url
        path = url[origin.end() :]
    elif url.startswith("/") and not url.startswith("//"):
        path = url
    else:
        return url
    rest = path.removeprefix(upstream.base_path)
    if not path.startswith(upstream.base_path) or rest[:1] not in ("", "/", "?", "#"):
        return url
    rest = "/" + rest.removeprefix("/")
    # A client would read what follows two slashes as a host.
    return "/." + rest if rest[1:2] in ("/", "\\") else rest


def _is_upstream(origin: re.Match[str], upstream: UpstreamUrl, forwarded_scheme: str) -> bool:
    scheme, host, port = (origin[1] or "").lower(), origin[2].strip("[]").lower(), origin[3]
    if host != upstream.host and not {host, upstream.host} <= _THIS_MACHINE:
        return False
    if port:
        return int(port) == upstream.port
    own_scheme, own_port = ("https", 443) if upstream.tls else ("http", 80)
    return upstream.port == own_port and scheme in ("", own_scheme, forwarded_scheme)
