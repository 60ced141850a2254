"""Whether a request's JSON is nested past a limit, found without reading it all a second time."""

from typing import Any

from msgspec import Raw

from sidecar.stream.ask import start_of
from sidecar.stream.json_outline import deepest

# Of text that was not built, only the start is searched, because every stream waits meanwhile.
_SEARCHED_BYTES = 128 * 1024


def is_too_deep(body: bytes, document: dict[str, Any], limit: int) -> bool:
    """`document` is the decoded body, or empty if there is none."""
    if not document:
        return body[:64].lstrip()[:1] in b"[{" and deepest(body[:_SEARCHED_BYTES]) > limit
    level: list[Any] = [document]
    room = _SEARCHED_BYTES
    for depth in range(1, limit + 1):
        values = [
            value
            for parent in level
            for value in (parent.values() if isinstance(parent, dict) else parent)
        ]
        unbuilt = [value for value in values if type(value) is Raw]
        if unbuilt and room > 0:
            text = bytes(start_of(unbuilt, room))
            room -= len(text)
            if (b"[" in text or b"{" in text) and deepest(text) + depth > limit:
                return True
        if not (level := [value for value in values if type(value) in (dict, list)]):
            return False
    return True
