"""Audio and image routes. Their requests may be forms, and their replies are timed but not read."""

import re
from typing import Any

from sidecar.stream.ask import Ask
from sidecar.stream.dialects.opaque import Opaque

_FIELD = re.compile(
    rb'; name="?(model|stream)"?\r\n(?:[^\r\n]{1,200}\r\n){0,3}\r\n([^\r\n]{0,1000})\r\n--'
)
# The small fields come before the file or after it.
_SEARCHED_BYTES = 32 * 1024


class AudioOrImage(Opaque):
    @classmethod
    def read_request(cls, request: dict[str, Any], ask: Ask) -> None:
        ask.stream = request.get("stream") in (True, "true", "True", "1")


def form_fields(body: bytes) -> dict[str, Any]:
    """The model and `stream` of a multipart form."""
    found = _FIELD.findall(body[:_SEARCHED_BYTES]) + _FIELD.findall(body[-_SEARCHED_BYTES:])
    return {name.decode(): value.decode(errors="replace") for name, value in found}
