"""Most events of a stream differ from the one before only in their text, and need no decoding."""

import re
from typing import NamedTuple

import msgspec

from sidecar.stream.reply import Reply
from sidecar.stream.think_tags import TAG_CHARACTERS

_decode_text = msgspec.json.Decoder(str).decode
_QUOTE = ord('"')
_MAX_EVENT_BYTES = 1024
# The longest that a repeat can be.
MAX_BYTES = _MAX_EVENT_BYTES + 256
# A JSON string with one character to a byte, none of which could begin or end a think tag.
_PLAIN_BYTES = set(range(0x20, 0x7F)) - set(map(ord, TAG_CHARACTERS | {'"', "\\"}))
_is_plain = re.compile(b'"[%b]{1,254}"' % re.escape(bytes(sorted(_PLAIN_BYTES)))).fullmatch


class SoleText(NamedTuple):
    """All that an event held: to add it to the reply is everything that reading it did."""

    choice: int
    text: str
    is_reasoning: bool = False


class Repeat:
    """One whole event, with a hole where its text was."""

    __slots__ = ("_after", "_before", "_counted", "_reply", "_sole")

    def __init__(self, before: bytes, after: bytes, sole: SoleText, reply: Reply) -> None:
        self._before, self._after = before, after
        self._sole, self._reply = sole, reply
        self._counted = reply.choice(sole.choice).only_counts(reasoning=sole.is_reasoning)

    @classmethod
    def of(cls, event: bytes, sole: SoleText, reply: Reply) -> "Repeat | None":
        """None unless the text can be in only one place."""
        if len(event) > _MAX_EVENT_BYTES or b"\\" in event:
            return None
        quoted = b'"%b"' % sole.text.encode(errors="replace")
        at = event.find(quoted)
        if at < 0 or at != event.rfind(quoted) or "\ufffd" in sole.text:
            return None
        return cls(event[:at], event[at + len(quoted) :], sole, reply)

    def read(self, chunk: bytes) -> bool:
        """False, with nothing done, if the chunk is anything but this event with other text."""
        before, after = self._before, self._after
        if not (chunk.startswith(before) and chunk.endswith(after)):
            return False
        start, end = len(before), len(chunk) - len(after)
        if self._counted and _is_plain(chunk, start, end):
            self._counted.characters += end - start - 2
        elif len(chunk) > MAX_BYTES or not self._decode(chunk[start:end]):
            return False
        self._reply.pace.output(self._reply.now)
        return True

    def read_several(self, chunk: bytes) -> bytes:
        """Reads the repeats at the start of a chunk, and returns the rest."""
        start = 0
        while (at := chunk.find(self._after, start + len(self._before), start + MAX_BYTES)) > 0:
            end = at + len(self._after)
            if not self.read(chunk[start:end]):
                break
            start = end
        return chunk[start:]

    def _decode(self, quoted: bytes) -> bool:
        # JSON allows a line break beside a string, but to the framing it would end the event.
        if len(quoted) < 3 or not quoted[0] == quoted[-1] == _QUOTE:
            return False
        try:
            text = _decode_text(quoted)
        except (msgspec.DecodeError, UnicodeDecodeError):
            return False
        reply, (index, _, is_reasoning) = self._reply, self._sole
        (reply.reasoning if is_reasoning else reply.text)(index, text)
        self._counted = reply.choice(index).only_counts(reasoning=is_reasoning)
        return True
