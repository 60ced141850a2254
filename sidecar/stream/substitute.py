"""Rewrites a request for a remote service that stands in for the local model."""

import msgspec

from sidecar.stream.request_json import raw_fields
from sidecar.stream.routes import Route
from sidecar.stream.usage_request import asking_for_usage


def bodies_for(route: Route, body: bytes, model: str, stream: bool) -> tuple[bytes, bytes | None]:
    """With the remote model's name; and one that also asks for usage, where that must be asked.

    Raises ValueError for a body that is not a JSON object.
    """
    fields = raw_fields(body)
    try:
        options = msgspec.json.decode(fields.get("stream_options", b"null"), type=dict | None) or {}
    except (msgspec.DecodeError, RecursionError):
        raise ValueError("not a JSON object") from None
    fields["model"] = str(model)
    plain = msgspec.json.encode(fields)
    if not (stream and route.dialect.usage_is_opt_in) or options.get("include_usage"):
        return plain, None
    return plain, asking_for_usage(fields, options)
