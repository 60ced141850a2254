"""Lists of headers. They stay bytes, so their case, order and encoding survive."""

from collections.abc import Container, Iterable

from sidecar.observers import TraceIds

Header = tuple[bytes, bytes]

HOP_BY_HOP = frozenset(
    {b"connection", b"keep-alive", b"proxy-connection", b"te", b"trailer", b"transfer-encoding"}
    | {b"upgrade", b"proxy-authenticate", b"proxy-authorization"}
)


def without(headers: Iterable[Header], names: Container[bytes]) -> list[Header]:
    return [header for header in headers if header[0].lower() not in names]


def only(headers: Iterable[Header], names: Container[bytes]) -> list[Header]:
    return [header for header in headers if header[0].lower() in names]


def with_trace(headers: list[Header], trace: TraceIds) -> list[Header]:
    ours = {b"traceparent": trace.traceparent, b"tracestate": trace.tracestate}
    return without(headers, set(ours)) + [
        (name, value.encode(errors="surrogateescape")) for name, value in ours.items() if value
    ]
