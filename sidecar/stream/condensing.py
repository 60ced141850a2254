"""Shortens long JSON as it arrives, so that a reply of any size can be read in bounded memory.

Every field of every object is kept. Long arrays lose their later items, and long strings their
ends. What is dropped is passed over a stretch at a time, without being decoded.
"""

import re
from codecs import BOM_UTF8

from sidecar.stream.budget import FREE_BYTES, Account
from sidecar.stream.json_outline import STRETCH_BYTES, Closing

# Up to this size, text is kept as it is. Decoding it takes a few milliseconds at most.
WHOLE_BYTES = 1024 * 1024
_ROOM_BYTES = 4 * 1024 * 1024
_SHORTEST_STRING = 200
_MARK = re.compile(rb'[",\[\]{}]')
_SPACE = b" \t\r\n"
_BEFORE_JSON = {b"", b"data:", BOM_UTF8, BOM_UTF8 + b"data:"}
# Each quote, comma or bracket that is kept is a turn of a Python loop. Choices and output items
# are in the outer arrays, and log probabilities in the inner ones.
_MAX_MARKS, _OUTER_ARRAY_MARKS, _INNER_ARRAY_MARKS = 50_000, 4096, 256
_OUTER_DEPTH = 3


class Condensed(bytes):
    """JSON that was shortened."""

    # Strings were cut, or dropped for lack of room.
    lost_text = False
    # It is an array, and has lost items.
    lost_results = False


class Condenser:
    """The result is at most `room` bytes, and does not depend on how the input was cut."""

    def __init__(self, room: int) -> None:
        self._room = room
        self._kept = bytearray()
        self._failed = self._lost_text = self._lost_results = False
        self.marks = 0
        # For each open array, the count of marks at which it is cut. None for an object.
        self._open: list[int | None] = []
        # The string that is being kept, or the rest of an array that is being dropped.
        self._closing: Closing | None = None
        self._string: tuple[int, int] | None = None

    def feed(self, data: bytes | bytearray) -> None:
        for start in range(0, len(data), STRETCH_BYTES):
            stretch, at = bytes(data[start : start + STRETCH_BYTES]), 0
            while at < len(stretch) and not self._failed:
                if self._closing:
                    at = self._follow(self._closing, stretch, at)
                else:
                    at = self._keep_to_mark(stretch, at)

    def result(self) -> Condensed | None:
        """None if the text was not one array or object, or would not fit."""
        if self._failed or not self.marks:
            return None
        condensed = Condensed(self._kept.removeprefix(BOM_UTF8).removeprefix(b"data:"))
        condensed.lost_text, condensed.lost_results = self._lost_text, self._lost_results
        return condensed

    def fail(self) -> None:
        self._failed = True
        self._kept.clear()

    def _keep_to_mark(self, data: bytes, at: int) -> int:
        mark = _MARK.search(data, at)
        self._kept += data[at : mark.start() if mark else None].translate(None, _SPACE)
        room = self._room if self.marks else max(map(len, _BEFORE_JSON))
        if len(self._kept) > room or self.marks > _MAX_MARKS:
            self.fail()
        elif mark:
            self._add_mark(mark[0])
        return mark.end() if mark else len(data)

    def _add_mark(self, mark: bytes) -> None:
        kept, opened = self._kept, self._open
        if not opened and (self.marks or mark not in b"[{" or bytes(kept) not in _BEFORE_JSON):
            self.fail()
            return
        self.marks += 1
        if mark == b"," and (last_mark := opened[-1]) is not None:
            is_full = len(kept) > self._room // 2
            if is_full or self.marks > last_mark or kept[-1:].isdigit():
                self._lost_text |= is_full
                self._lost_results |= len(opened) == 1
                self._closing = Closing(in_string=False)
                return
        kept += mark
        if mark == b'"':
            allowed = max(_SHORTEST_STRING, (self._room // 2 - len(kept)) // 2)
            self._closing, self._string = Closing(in_string=True), (len(kept), len(kept) + allowed)
        elif mark == b"[":
            is_outer = len(opened) < _OUTER_DEPTH
            opened.append(self.marks + (_OUTER_ARRAY_MARKS if is_outer else _INNER_ARRAY_MARKS))
        elif mark == b"{":
            opened.append(None)
        elif mark != b",":
            opened.pop()

    def _follow(self, closing: Closing, data: bytes, at: int) -> int:
        kept, end = self._kept, closing.find(data, at, len(data))
        if self._string:
            start, limit = self._string
            # One byte over the limit shows that it was cut.
            kept += data[at : None if end is None else end - 1][: limit + 1 - len(kept)]
            if end is not None:
                if len(kept) > limit:
                    kept[start:], self._lost_text = _with_clean_end(kept[start:]), True
                kept += b'"'
        elif end is not None:
            kept += b"]"
            self._open.pop()
        if end is None:
            return len(data)
        self._closing = self._string = None
        return end


def _with_clean_end(text: bytearray) -> bytes:
    """Without an escape or a character that the cut went through."""
    if (escape := text.rfind(b"\\", -len(r"\u0000"))) >= 0:
        text = text[:escape].rstrip(b"\\")
    return text.decode(errors="ignore").encode()


class JsonBuffer:
    """Gathers one event or body. Once it is large, or the budget is short, it is condensed."""

    __slots__ = ("_account", "_condenser", "_holds", "_max_bytes", "kept", "size")

    def __init__(self, max_bytes: int, account: Account | None) -> None:
        self._max_bytes = max_bytes
        self._account = account
        self._condenser: Condenser | None = None
        self._holds = False
        # Empty once it is being condensed.
        self.kept = bytearray()
        self.size = 0

    def add(self, piece: bytes) -> None:
        self.size += len(piece)
        if self._condenser:
            self._condenser.feed(piece)
        elif self.size <= WHOLE_BYTES and self.size <= self._max_bytes:
            self.kept += piece
        else:
            room = min(self._max_bytes, _ROOM_BYTES)
            self._condense(room if self._hold(room) else FREE_BYTES).feed(piece)

    def find_room(self) -> None:
        """For what is carried over to the next read."""
        may_need_room = self._condenser is None and (self._holds or self.size > FREE_BYTES)
        if may_need_room and not self._hold(self.size):
            self._condense(FREE_BYTES)

    def give_up(self) -> None:
        self.size += 1
        self.kept.clear()
        self._condense(0).fail()

    def take(self) -> bytes | None:
        """None if it could not be kept."""
        text = self._condenser.result() if self._condenser else bytes(self.kept)
        self._condenser, self.size = None, 0
        self.kept.clear()
        return text

    def _condense(self, room: int) -> Condenser:
        self._condenser = Condenser(room)
        self._condenser.feed(self.kept)
        self.kept.clear()
        return self._condenser

    def _hold(self, size: int) -> bool:
        self._holds = size > FREE_BYTES
        return self._account is None or self._account.hold_copy("event", size)
