"""Which headers cross the proxy. They stay bytes, so their case, order and encoding survive."""

from collections.abc import Iterable, Sequence

from sidecar.config import UpstreamUrl
from sidecar.observers import Trace

Header = tuple[bytes, bytes]

HOP_BY_HOP = frozenset(
    {b"connection", b"keep-alive", b"proxy-connection", b"te", b"trailer", b"transfer-encoding"}
    | {b"upgrade", b"proxy-authenticate", b"proxy-authorization"}
)
# The body was read whole before this hop, so its framing and `Expect` are settled.
_NOT_FOR_UPSTREAM = HOP_BY_HOP | {b"host", b"content-length", b"expect"}
# The sidecar gives an inference response its own.
_NOT_FOR_CALLER = HOP_BY_HOP | {b"x-sidecar-request-id", b"x-sidecar-served-by"}


def end_to_end(headers: Sequence[Header], *, is_inference: bool = False) -> list[Header]:
    return _crossing(headers, _NOT_FOR_CALLER if is_inference else HOP_BY_HOP, ())


def _crossing(
    headers: Sequence[Header], dropped: frozenset[bytes], prefixes: tuple[bytes, ...]
) -> list[Header]:
    """One pass, unless `Connection` names a header that is not dropped anyway."""
    kept = []
    named: set[bytes] = set()
    for header in headers:
        name = header[0].lower()
        if name == b"connection":
            if (value := header[1].lower()) != b"keep-alive":
                named.update(token.strip() for token in value.split(b","))
        elif name not in dropped and not name.startswith(prefixes):
            kept.append(header)
    return without(kept, named) if named else kept


def without(headers: Iterable[Header], names: frozenset[bytes] | set[bytes]) -> list[Header]:
    return [header for header in headers if header[0].lower() not in names]


def only(headers: Iterable[Header], names: frozenset[bytes]) -> list[Header]:
    return [header for header in headers if header[0].lower() in names]


def has(headers: Iterable[Header], wanted: bytes) -> bool:
    return wanted in [name.lower() for name, _ in headers]


def for_upstream(headers: Sequence[Header], url: UpstreamUrl) -> list[Header]:
    forwarded = [(b"Host", url.authority.encode())]
    forwarded += _crossing(headers, _NOT_FOR_UPSTREAM, (b"x-sidecar-",))
    if url.authorization and not has(forwarded, b"authorization"):
        forwarded.append((b"Authorization", url.authorization.encode()))
    return forwarded


def with_trace(headers: list[Header], trace: Trace) -> list[Header]:
    ours = {b"traceparent": trace.traceparent, b"tracestate": trace.tracestate}
    return without(headers, set(ours)) + [
        (name, value.encode(errors="surrogateescape")) for name, value in ours.items() if value
    ]


def serialise(first_line: bytes, headers: Iterable[Header]) -> bytes:
    return b"\r\n".join((first_line, *map(b": ".join, headers), b"", b""))


def could_smuggle(body: bytes, *, is_inference: bool) -> bool:
    """Whether a server that left this body unread could take it for another request.

    Such a body goes with `Connection: close`. Servers often skip the body of a GET, or of a path
    that they do not know. They read an inference request's unless they refuse it.
    """
    if not is_inference:
        return bool(body)
    # Compact JSON has no line break, and the search for one byte is much the faster.
    return b"\n" in body and b" HTTP/" in body
