"""Rewrites a request for a remote service that stands in for the local model."""

from typing import Any

import msgspec

from sidecar.stream.routes import Route


def bodies_for(route: Route, body: bytes, model: str, stream: bool) -> tuple[bytes, bytes | None]:
    """With the remote model's name; and one that also asks for usage, where that must be asked.

    Raises ValueError for a body that is not a JSON object.
    """
    try:
        # Raw values, so that every other field keeps its exact spelling.
        fields: dict[str, Any] = msgspec.json.decode(body, type=dict[str, msgspec.Raw])
        options = msgspec.json.decode(fields.get("stream_options", b"null"), type=dict | None) or {}
    except (msgspec.DecodeError, RecursionError):
        raise ValueError("not a JSON object") from None
    fields["model"] = str(model)
    plain = msgspec.json.encode(fields)
    if not (stream and route.dialect.usage_is_opt_in) or options.get("include_usage"):
        return plain, None
    return plain, msgspec.json.encode(
        fields | {"stream_options": options | {"include_usage": True}}
    )
