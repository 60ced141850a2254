"""Most events of a stream differ from the one before only in their text, and need no decoding."""

from collections.abc import Callable
from typing import NamedTuple

import msgspec

_decode_text = msgspec.json.Decoder(str).decode
_QUOTE = ord('"')
_MAX_EVENT_BYTES = 1024
# The longest that a repeat can be.
MAX_BYTES = _MAX_EVENT_BYTES + 256


class SoleText(NamedTuple):
    """All that an event held: `add(choice, text)` is everything that reading it did."""

    add: Callable[[int, str], None]
    choice: int
    text: str


class Repeat:
    """One whole event, with a hole where its text was."""

    __slots__ = ("_add", "_after", "_before", "_index")

    def __init__(self, before: bytes, after: bytes, sole: SoleText) -> None:
        self._before, self._after = before, after
        self._add, self._index = sole.add, sole.choice

    @classmethod
    def of(cls, event: bytes, sole: SoleText) -> "Repeat | None":
        """None unless the text can be in only one place."""
        if len(event) > _MAX_EVENT_BYTES or b"\\" in event:
            return None
        quoted = b'"%b"' % sole.text.encode(errors="replace")
        at = event.find(quoted)
        if at < 0 or at != event.rfind(quoted) or "\ufffd" in sole.text:
            return None
        return cls(event[:at], event[at + len(quoted) :], sole)

    def read(self, chunk: bytes) -> bool:
        """False, with nothing done, if the chunk is anything but this event with other text."""
        before, after = self._before, self._after
        if len(chunk) > MAX_BYTES or not (chunk.startswith(before) and chunk.endswith(after)):
            return False
        middle = chunk[len(before) : -len(after)]
        # JSON allows a line break beside a string, but to the framing it would end the event.
        if len(middle) < 3 or not middle[0] == middle[-1] == _QUOTE:
            return False
        try:
            text = _decode_text(middle)
        except (msgspec.DecodeError, UnicodeDecodeError):
            return False
        self._add(self._index, text)
        return True
