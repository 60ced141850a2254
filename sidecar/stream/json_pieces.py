"""Decodes long JSON a piece at a time, to the value that `ANY_JSON` would give in one call.

The library does the decoding. Only a value that runs over the end of a piece is taken apart here,
and a very long string stays in its parts.
"""

import codecs
import itertools
import json
import re
from typing import Any

from sidecar.steps import Steps

PIECE_BYTES = 256 * 1024
# A failed try reads the rest of its piece, so a try at every level would multiply the work.
_LEVELS_TRIED_WHOLE = 8
_LONGEST_JOINED = 512 * 1024
_VALUES_PER_STEP = 1000
_SPACE = re.compile(r"[ \t\n\r]*")
_NUMBER_OR_WORD = re.compile(r"[-+.0-9A-Za-z]*")
_LONGEST_ESCAPE = len(r"\u0000")
_decode_at = json.JSONDecoder().raw_decode


class LongText:
    """A string that would take too long to join in one step."""

    __slots__ = ("parts",)

    def __init__(self, parts: list[str]) -> None:
        self.parts = parts


def decode_in_pieces(data: bytes | memoryview) -> Steps[Any]:
    """Raises ValueError if it is not JSON. The caller must bound the number of values."""
    reader = _Reader(data)
    try:
        value = yield from reader.value(0)
    except RecursionError:
        raise ValueError("nested too deeply") from None
    if (yield from reader.peek()):
        raise ValueError("text after the value")
    return value


class _Reader:
    def __init__(self, data: bytes | memoryview) -> None:
        pieces = (bytes(data[at : at + PIECE_BYTES]) for at in range(0, len(data), PIECE_BYTES))
        self._pieces = codecs.iterdecode(pieces, "utf-8-sig", "replace")
        self._text, self._at = "", 0
        self._values = itertools.count(1)

    def peek(self) -> Steps[str]:
        """The next character that is not space. Empty at the end."""
        self._take(_SPACE)
        while self._at == len(self._text) and (yield from self._read_on()):
            self._take(_SPACE)
        return self._text[self._at : self._at + 1]

    def value(self, level: int) -> Steps[Any]:
        if not next(self._values) % _VALUES_PER_STEP:
            yield
        mark = yield from self.peek()
        if mark not in ('"', "[", "{"):
            return (yield from self._number_or_word())
        if mark == '"' or level < _LEVELS_TRIED_WHOLE:
            try:
                whole, self._at = _decode_at(self._text, self._at)
            except ValueError:
                yield
            else:
                return whole
        self._at += 1
        if mark == '"':
            return (yield from self._rest_of_string())
        close = "]" if mark == "[" else "}"
        items: list[Any] = []
        while (yield from self.peek()) != close:
            if items:
                yield from self._expect(",")
            item = yield from self.value(level + 1)
            if mark == "{":
                if not isinstance(item, str | LongText):
                    raise ValueError("a name must be a string")
                yield from self._expect(":")
                item = item, (yield from self.value(level + 1))
            items.append(item)
        self._at += 1
        return items if mark == "[" else dict(items)

    def _rest_of_string(self) -> Steps[str | LongText]:
        parts: list[str] = []
        while True:
            text = _without_last_escape(self._text[self._at :])
            decoded: tuple[str, int] = _decode_at(f'"{text}"')
            part, end = decoded
            if end - 1 <= len(text):  # The quote that closed it was its own.
                self._at += end - 1
                parts.append(part)
                is_long = sum(map(len, parts)) > _LONGEST_JOINED
                return LongText(parts) if is_long else "".join(parts)
            self._at += len(text)
            if "\ud800" <= part[-1:] <= "\udbff":  # Its other half may be in the next piece.
                part, self._at = part[:-1], self._at - _LONGEST_ESCAPE
            parts.append(part)
            if not (yield from self._read_on()):
                raise ValueError("a string with no end")

    def _number_or_word(self) -> Steps[Any]:
        parts = [self._take(_NUMBER_OR_WORD)]
        while self._at == len(self._text) and (yield from self._read_on()):
            parts.append(self._take(_NUMBER_OR_WORD))
        return json.loads("".join(parts))

    def _expect(self, mark: str) -> Steps[None]:
        if (yield from self.peek()) != mark:
            raise ValueError(f"expected {mark}")
        self._at += 1

    def _take(self, run: re.Pattern[str]) -> str:
        match = run.match(self._text, self._at)
        taken = match[0] if match else ""
        self._at += len(taken)
        return taken

    def _read_on(self) -> Steps[bool]:
        yield
        piece = next(self._pieces, "")
        self._text, self._at = self._text[self._at :] + piece, 0
        return bool(piece)


def _without_last_escape(text: str) -> str:
    """Drops an escape that the end of the text may have cut short."""
    last = text.rfind("\\", 1 - _LONGEST_ESCAPE)
    if last < 0 or text[last + 1 : last + 2] not in ("", "u"):
        return text
    is_escaped_itself = (last - len(text[:last].rstrip("\\"))) % 2
    return text if is_escaped_itself else text[:last]
