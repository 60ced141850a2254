"""Whether a request's JSON is nested past a limit, found without reading it all a second time."""

from typing import Any

from sidecar.stream.json_outline import deepest
from sidecar.stream.request_json import Bulky

# Of text that was not decoded, only the start is searched, because every stream waits meanwhile.
_SEARCHED_BYTES = 128 * 1024


def is_too_deep(
    body: bytes, document: dict[str, Any], limit: int, *, is_compressed: bool = False
) -> bool:
    """`document` is the decoded body, or empty if there is none."""
    is_short_text = len(body) <= _SEARCHED_BYTES and not is_compressed
    if is_short_text and body.count(b"[") + body.count(b"{") <= limit:
        return False
    if not document:
        return body[:64].lstrip()[:1] in b"[{" and _depth_of_text(body) > limit
    bulky = [value.text for value in document.values() if type(value) is Bulky]
    if any(_depth_of_text(text[: _SEARCHED_BYTES // len(bulky)]) >= limit for text in bulky):
        return True
    level: list[Any] = [document]
    for _ in range(limit):
        level = [
            value
            for parent in level
            for value in (parent.values() if type(parent) is dict else parent)
            if type(value) in (dict, list)
        ]
        if not level:
            return False
    return True


def _depth_of_text(text: bytes | memoryview) -> int:
    return deepest(bytes(text[:_SEARCHED_BYTES]))
