"""Asks an OpenAI-style stream for token counts, and hides them from a client that did not ask."""

import re

from sidecar.steps import Steps
from sidecar.stream.ask import dig
from sidecar.stream.json_text import ANY_JSON
from sidecar.stream.rewriting import asking_for_usage, body_of, fields_of
from sidecar.stream.routes import Inference

_EVENT_END = re.compile(rb"\r\n\r\n|\n\n|\r\r")
# A usage event is well under 2 KiB. Anything longer is let through without waiting for its end.
_MAX_HELD_BYTES = 16 * 1024


def with_usage_requested(inference: Inference, body: bytes) -> Steps[bytes | None]:
    """The body to send instead, or None if there is nothing to ask for."""
    asks_already = dig(inference.document, "stream_options", "include_usage")
    if asks_already or not (inference.route.dialect.usage_is_opt_in and inference.ask.stream):
        return None
    try:
        asking = asking_for_usage((yield from fields_of(body)))
        return (yield from body_of(asking)) if asking else None
    except ValueError:
        return None


class UsageFilter:
    """Drops events that have usage and no choices. Every other byte passes unchanged."""

    def __init__(self) -> None:
        self._held = b""
        self._inside_long_event = False

    def lets_through(self, chunk: bytes) -> bool:
        """If so, feeding it would change nothing, and it need not be fed."""
        return not self._held and chunk[-2:] == b"\n\n" and not _may_hold_usage(chunk)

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


def _may_hold_usage(text: bytes) -> bool:
    """Once usage is asked for, some engines put a null one in every event."""
    mentions = text.count(b'"usage"')
    return mentions > 0 and mentions > text.count(b'"usage":null')


def _is_usage_only(event: bytes) -> bool:
    if not _may_hold_usage(event) or len(event) > _MAX_HELD_BYTES:
        return False
    data = b"\n".join(line[5:] for line in event.splitlines() if line.startswith(b"data:"))
    try:
        document = ANY_JSON.decode(data)
    except ValueError:
        return False
    return bool(dig(document, "usage")) and not (document.get("choices") or document.get("error"))
