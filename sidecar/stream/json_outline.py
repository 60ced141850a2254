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
        """Stretches double until one holds the end, and then halve until one is the end."""
        in_string = self._body[opening] == ord('"')
        at, depth = opening + 1, 0 if in_string else 1
        size, end_is_near = _SHORTEST_STRETCH, False
        while stretch := bytes(self._body[at : at + size]):
            plain = _ESCAPE.sub(b"", stretch)
            structure = _structure(plain)
            marks = len(structure) + len(stretch) - len(plain)
            yield from self.spend(marks + len(stretch) // _BYTES_PER_WORK)
            changes = _depth_changes(structure, in_string)
            if min(accumulate(changes, initial=depth)) <= 0 if depth else b'"' in structure:
                if size == 1:
                    return at + 1
                size, end_is_near = size // 2, True
                continue
            depth += sum(changes)
            in_string ^= structure.count(b'"') % 2 == 1
            # What a last backslash escapes is neither a quote nor a bracket.
            at += size + plain.endswith(b"\\")
            size = size if end_is_near else min(2 * size, STRETCH_BYTES)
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
    return memoryview(b"".join(structure.split(b'"')[in_string::2])).cast("b")
