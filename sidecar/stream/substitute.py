"""Rewrites a request for a remote service that stands in for the local model."""

import msgspec

from sidecar.steps import Steps
from sidecar.stream.rewriting import asking_for_usage, body_of, fields_of
from sidecar.stream.routes import Route


def bodies_for(
    route: Route, body: bytes, model: str, stream: bool
) -> Steps[tuple[bytes, bytes | None]]:
    """With the remote model's name; and one that also asks for usage, where that must be asked.

    Raises ValueError for a body that is not a JSON object.
    """
    fields = (yield from fields_of(body)) | {"model": msgspec.json.encode(str(model))}
    asking = asking_for_usage(fields)
    plain = yield from body_of(fields)
    if asking and stream and route.dialect.usage_is_opt_in:
        return plain, (yield from body_of(asking))
    return plain, None
