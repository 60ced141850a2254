"""Asks an OpenAI-style stream for token counts, and hides them from a client that did not ask."""

import re
from typing import Any

import msgspec

from sidecar.stream.ask import dig
from sidecar.stream.json_text import ANY_JSON
from sidecar.stream.request_json import raw_fields
from sidecar.stream.routes import Inference

_EVENT_END = re.compile(rb"\r\n\r\n|\n\n|\r\r")
# A usage event is well under 2 KiB. Anything longer is let through without waiting for its end.
_MAX_HELD_BYTES = 16 * 1024


def with_usage_requested(inference: Inference, body: bytes) -> bytes | None:
    """The body to send instead, or None if there is nothing to ask for."""
    options = inference.document.get("stream_options")
    if not (inference.route.dialect.usage_is_opt_in and inference.ask.stream):
        return None
    if not isinstance(options, dict | None) or dig(options, "include_usage"):
        return None
    try:
        return asking_for_usage(raw_fields(body), options)
    except ValueError:
        return None


def asking_for_usage(fields: dict[str, Any], options: dict[str, Any] | None) -> bytes:
    asked = (options or {}) | {"include_usage": True}
    # The hook is for a `LongText` among the options.
    return msgspec.json.encode(fields | {"stream_options": asked}, enc_hook=str)


class UsageFilter:
    """Drops events that have usage and no choices. Every other byte passes unchanged."""

    def __init__(self) -> None:
        self._held = b""
        self._inside_long_event = False

    def feed(self, chunk: bytes) -> bytes:
        data = self._held + chunk
        kept = []
        start = 0
        for boundary in _EVENT_END.finditer(data, max(0, len(self._held) - 3)):
            event = data[start : boundary.end()]
            if self._inside_long_event or not _is_usage_only(event):
                kept.append(event)
            start, self._inside_long_event = boundary.end(), False
        self._held = data[start:]
        if len(self._held) > _MAX_HELD_BYTES:
            # The last three bytes could be the start of the boundary.
            kept.append(self._held[:-3])
            self._held, self._inside_long_event = self._held[-3:], True
        return b"".join(kept)

    def flush(self) -> bytes:
        held, self._held = self._held, b""
        return held


def _is_usage_only(event: bytes) -> bool:
    if b'"usage"' not in event or len(event) > _MAX_HELD_BYTES:
        return False
    data = b"\n".join(line[5:] for line in event.splitlines() if line.startswith(b"data:"))
    try:
        document = ANY_JSON.decode(data)
    except ValueError:
        return False
    return bool(dig(document, "usage")) and not (document.get("choices") or document.get("error"))
