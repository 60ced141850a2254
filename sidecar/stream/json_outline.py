"""Follows the quotes and brackets of JSON without decoding it, so it does not check the rest."""

import re
from itertools import accumulate

_SHORTEST_STRETCH, STRETCH_BYTES = 64, 64 * 1024
# No other could be misread.
_ESCAPE = re.compile(rb'\\[\\"]')
_DEPTH_CHANGES = bytes.maketrans(b"[{]}", b"\x01\x01\xff\xff")
_NOT_STRUCTURE = bytes(set(range(256)) - set(b'[]{}"'))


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

    __slots__ = ("_depth", "_escaped", "_in_string", "_size")

    def __init__(self, *, in_string: bool) -> None:
        self._in_string, self._depth = in_string, int(not in_string)
        self._escaped = False
        self._size = _SHORTEST_STRETCH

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
            if self._passes_over(_structure(plain)):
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


def _structure(plain: bytes) -> bytes:
    return plain.translate(_DEPTH_CHANGES, _NOT_STRUCTURE)


def _depth_changes(structure: bytes, in_string: bool) -> memoryview:
    """1 or -1 for each bracket outside a string."""
    # Two quotes together change nothing, and most strings hold no bracket.
    outside = structure.replace(b'""', b"").split(b'"')[in_string::2]
    return memoryview(b"".join(outside)).cast("b")
