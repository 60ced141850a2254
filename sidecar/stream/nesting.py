"""Whether a request's JSON is nested past a limit, found without reading it all a second time."""

from typing import Any

from msgspec import Raw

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
        for raw in (value for value in values if type(value) is Raw):
            if room <= 0:
                break
            text = bytes(memoryview(raw)[:room])
            room -= len(text)
            could_be = text[:1] != b'"' and text.count(b"[") + text.count(b"{") + depth > limit
            if could_be and deepest(text) + depth > limit:
                return True
        if not (level := [value for value in values if type(value) in (dict, list)]):
            return False
    return True
