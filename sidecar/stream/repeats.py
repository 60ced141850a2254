"""Most events of a stream differ from the one before only in their text, and need no decoding."""

from typing import NamedTuple

import msgspec

from sidecar.stream.reply import Reply
from sidecar.stream.think_tags import TAG_CHARACTERS

_decode_text = msgspec.json.Decoder(str).decode
_MAX_EVENT_BYTES = 1024
# The longest that a repeat can be.
MAX_BYTES = _MAX_EVENT_BYTES + 256
_has_no_tag = TAG_CHARACTERS.isdisjoint


class TextDelta(NamedTuple):
    """All that an event held: to add it to the reply is everything that reading it did."""

    choice: int
    text: str
    is_reasoning: bool = False


class Repeat:
    """One whole event, with a hole between the quotes where its text was."""

    __slots__ = ("_after", "_before", "_counted", "_delta", "_end", "_pace", "_reply", "_start")

    def __init__(self, before: bytes, after: bytes, delta: TextDelta, reply: Reply) -> None:
        self._before, self._after = before, after
        self._start, self._end = len(before), -len(after)
        self._delta, self._reply, self._pace = delta, reply, reply.pace
        self._counted = reply.choice(delta.choice).only_counts(reasoning=delta.is_reasoning)

    @classmethod
    def of(cls, event: bytes, delta: TextDelta, reply: Reply) -> "Repeat | None":
        """None unless the text can be in only one place."""
        if len(event) > _MAX_EVENT_BYTES or b"\\" in event:
            return None
        quoted = b'"%b"' % delta.text.encode(errors="replace")
        at = event.find(quoted)
        if at < 0 or at != event.rfind(quoted) or "\ufffd" in delta.text:
            return None
        return cls(event[: at + 1], event[at + len(quoted) - 1 :], delta, reply)

    def read(self, chunk: bytes, now: float) -> bool:
        """False, with nothing done, if the chunk is anything but this event with other text."""
        start, end = self._start, self._end
        if chunk[:start] != self._before or chunk[end:] != self._after or len(chunk) > MAX_BYTES:
            return False
        try:
            text = _decode_text(chunk[start - 1 : end + 1])
        except (msgspec.DecodeError, UnicodeDecodeError):
            return False
        if not text:
            return False
        self._reply.now = now
        if self._counted is not None and _has_no_tag(text):
            self._counted.characters += len(text)
            self._counted.unsearched = text
        else:
            self._add(text)
        self._pace.output(now)
        return True

    def read_several(self, chunk: bytes, now: float) -> bytes:
        """Reads the repeats at the start of a chunk, and returns the rest."""
        start = 0
        while (at := chunk.find(self._after, start + self._start, start + MAX_BYTES)) > 0:
            end = at + len(self._after)
            if not self.read(chunk[start:end], now):
                break
            start = end
        return chunk[start:]

    def _add(self, text: str) -> None:
        reply, (index, _, is_reasoning) = self._reply, self._delta
        (reply.reasoning if is_reasoning else reply.text)(index, text)
        self._counted = reply.choice(index).only_counts(reasoning=is_reasoning)
