"""Finds where the fields of a JSON object are, a stretch at a time and without decoding them.

It follows only quotes and brackets, so a value that it finds may still not be JSON.
"""

import re
from codecs import BOM_UTF8
from itertools import accumulate

import msgspec

from sidecar.steps import Steps

MAX_FIELDS = 1000
_MAX_NAME_BYTES = 1024
_SHORTEST_STRETCH, STRETCH_BYTES = 64, 64 * 1024
# Counted in quotes, brackets and escapes. This is about two milliseconds.
_WORK_PER_STEP = 64 * 1024
_BYTES_PER_WORK, _WORK_PER_STRETCH = 8, 100
_SPACE = re.compile(rb"[ \t\n\r]{0,4096}")
_MARK = re.compile(rb'[",:\[\]{}]')
# No other could be misread.
_ESCAPE = re.compile(rb'\\[\\"]')
_DEPTH_CHANGES = bytes.maketrans(b"[{]}", b"\x01\x01\xff\xff")
_NOT_STRUCTURE = bytes(set(range(256)) - set(b'[]{}"'))


def find_fields(body: bytes) -> Steps[dict[str, memoryview]]:
    """Each value's text, by name. Raises ValueError unless the body is an object with fields."""
    scanner, view, fields = Scanner(body), memoryview(body), {}
    end = _past_space(body, len(BOM_UTF8) if body.startswith(BOM_UTF8) else 0)
    if body[end : end + 1] != b"{":
        raise ValueError("not an object")
    for _ in range(MAX_FIELDS):
        start = _past_space(body, end + 1)
        colon = yield from scanner.next_separator(start)
        end = yield from scanner.next_separator(colon + 1)
        if (body[start], body[colon]) != tuple(b'":') or body[end] not in b",}":
            raise ValueError("not a field")
        fields[_name(view[start:colon])] = view[_past_space(body, colon + 1) : end]
        if body[end] == ord("}"):
            if _past_space(body, end + 1) < len(body):
                raise ValueError("text after the object")
            return fields
    raise ValueError("too many fields")


def deepest(text: bytes) -> int:
    return max(accumulate(_depth_changes(_structure(_ESCAPE.sub(b"", text)), False)), default=0)


def is_closed(text: bytes) -> bool:
    """Whether it opens an array or an object, and closes every bracket and string."""
    if text[:1] not in (b"[", b"{"):
        return False
    structure = _structure(_ESCAPE.sub(b"", text))
    return not (structure.count(b'"') % 2 or sum(_depth_changes(structure, False)))


class Closing:
    """Finds the end of a string, array or object that has just opened. It may come in pieces."""

    __slots__ = ("_depth", "_escaped", "_in_string", "_size", "work")

    def __init__(self, *, in_string: bool) -> None:
        self._in_string, self._depth = in_string, int(not in_string)
        self._escaped = False
        self._size = _SHORTEST_STRETCH
        self.work = 0

    def find(self, text: bytes | memoryview, at: int, end: int) -> int | None:
        """Just past the closing mark, or None if that is not before `end`.

        Stretches double until one holds the mark, and then halve until one is the mark.
        """
        end_is_near = False
        while True:
            if self._escaped and at < end:  # What a backslash escapes is not a quote or a bracket.
                at, self._escaped = at + (text[at] in b'\\"'), False
            if not (stretch := bytes(text[at : min(at + self._size, end)])):
                return None
            plain = _ESCAPE.sub(b"", stretch) if b"\\" in stretch else stretch
            structure = _structure(plain)
            marks = len(structure) + len(stretch) - len(plain)
            self.work += marks + len(stretch) // _BYTES_PER_WORK + _WORK_PER_STRETCH
            if self._passes_over(structure):
                at, self._escaped = at + len(stretch), plain.endswith(b"\\")
                self._size = self._size if end_is_near else min(2 * self._size, STRETCH_BYTES)
            elif len(stretch) == 1:
                return at + 1
            elif not self._depth and plain is stretch:
                return at + stretch.index(b'"') + 1
            else:
                self._size, end_is_near = len(stretch) // 2, True

    def _passes_over(self, structure: bytes) -> bool:
        """False, with nothing changed, if the end is in there."""
        if not self._depth:
            return b'"' not in structure
        changes = _depth_changes(structure, self._in_string)
        if min(accumulate(changes, initial=self._depth)) <= 0:
            return False
        self._depth += sum(changes)
        self._in_string ^= structure.count(b'"') % 2 == 1
        return True


class Scanner:
    def __init__(self, body: bytes | memoryview) -> None:
        self._body = body
        self._work = 0

    def next_separator(self, at: int) -> Steps[int]:
        """Where the comma, colon or closing bracket is that follows the value at `at`."""
        at = yield from self._next_mark(at)
        if self._body[at] in b'"[{':
            at = yield from self._next_mark((yield from self._past_closing(at)))
        return at

    def _next_mark(self, at: int) -> Steps[int]:
        while not (mark := _MARK.search(self._body, at, at + STRETCH_BYTES)):
            if (at := at + STRETCH_BYTES) >= len(self._body):
                raise ValueError("an object with no end")
            yield from self.spend(STRETCH_BYTES // 4)
        yield from self.spend((mark.start() - at) // 4)
        return mark.start()

    def _past_closing(self, opening: int) -> Steps[int]:
        closing = Closing(in_string=self._body[opening] == ord('"'))
        for at in range(opening + 1, len(self._body), STRETCH_BYTES):
            end = closing.find(self._body, at, min(at + STRETCH_BYTES, len(self._body)))
            work, closing.work = closing.work, 0
            yield from self.spend(work)
            if end is not None:
                return end
        raise ValueError("a value with no end")

    def spend(self, work: int) -> Steps[None]:
        self._work += work + _WORK_PER_STRETCH
        if self._work > _WORK_PER_STEP:
            self._work = 0
            yield


def _name(text: memoryview) -> str:
    if len(text) > _MAX_NAME_BYTES:
        raise ValueError("too long a name")
    try:
        return msgspec.json.decode(text, type=str)
    except msgspec.DecodeError:
        raise ValueError("not a field") from None


def _past_space(body: bytes, at: int) -> int:
    space = _SPACE.match(body, at)
    return space.end() if space else at


def _structure(plain: bytes) -> bytes:
    return plain.translate(_DEPTH_CHANGES, _NOT_STRUCTURE)


def _depth_changes(structure: bytes, in_string: bool) -> memoryview:
    """1 or -1 for each bracket outside a string."""
    # Two quotes together change nothing, and most strings hold no bracket.
    outside = structure.replace(b'""', b"").split(b'"')[in_string::2]
    return memoryview(b"".join(outside)).cast("b")
