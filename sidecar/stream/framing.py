"""Cuts a response body into events, with the same result however the bytes were cut into reads.

Memory is capped. A large event is condensed; one that cannot be comes out as `OVERSIZED`, and
reading resumes after it.
"""

from codecs import BOM_UTF8
from typing import Protocol

from sidecar.stream.budget import FREE_BYTES, Account
from sidecar.stream.condensing import WHOLE_BYTES, Condensed, JsonBuffer
from sidecar.stream.json_outline import is_closed

Event = tuple[bytes, bytes]
"""An event's name, empty if it has none, and its data."""

OVERSIZED: Event = (b"", b"<oversized>")
# More than a read from a socket can hold, so only a compression bomb has as many.
_MAX_LINES_PER_READ = 256 * 1024


class Framing(Protocol):
    @property
    def stray_lines(self) -> int:
        """How many lines so far were no part of the format."""

    @property
    def at_rest(self) -> bool:
        """Nothing is carried over to the next chunk."""

    @property
    def unfinished(self) -> int:
        """How many bytes have come of an event that has not ended. Comments do not count."""

    def feed(self, chunk: bytes) -> list[Event]: ...

    def finish(self) -> list[Event]:
        """The body ended cleanly."""


class _Lines:
    """Splits at LF, CRLF or a lone CR. A line that could not be kept comes out as None."""

    __slots__ = ("_after_cr", "_is_first", "_opening", "_partial", "at_rest")

    def __init__(self, max_bytes: int, account: Account | None) -> None:
        self._partial = JsonBuffer(max_bytes, account)
        self._opening = b""
        self._after_cr = False
        self._is_first = True
        # Nothing is carried over, and no byte order mark can follow.
        self.at_rest = False

    @property
    def unfinished(self) -> int:
        return 0 if self._opening in (b"", b":") else self._partial.size

    def feed(self, chunk: bytes) -> list[bytes | None]:
        if not chunk:
            return []
        if self._opening and b"\n" not in chunk and b"\r" not in chunk:
            self._partial.add(chunk)
            self._partial.find_room()
            return []
        if self._after_cr:
            chunk = chunk.removeprefix(b"\n")
        self._after_cr = chunk.endswith(b"\r")
        if len(chunk) > _MAX_LINES_PER_READ < chunk.count(b"\n") + chunk.count(b"\r"):
            self._partial.give_up()
            chunk = chunk[-1:]
        pieces = chunk.splitlines()
        rest = pieces.pop() if pieces and not chunk.endswith((b"\n", b"\r")) else b""
        lines = [self.end_line(piece) for piece in pieces]
        self._opening = self._opening or rest.lstrip()[:1]
        self._partial.add(rest)
        self._partial.find_room()
        self.at_rest = not (self._partial.size or self._after_cr or self._is_first)
        return lines

    def begins_a_line(self) -> bool:
        """Whether the next chunk does. Ask only of one that has no byte order mark."""
        if self._is_first and not self._partial.size:
            self._is_first, self.at_rest = False, True
        return self.at_rest

    def end_line(self, piece: bytes) -> bytes | None:
        self._partial.add(piece)
        line = self._partial.take()
        if self._is_first and line and line.startswith(BOM_UTF8):
            line = line[len(BOM_UTF8) :]
        self._is_first, self._opening = False, b""
        return line


class ServerSentEvents:
    """Also ends an event at a line of whole JSON, since some servers send no blank lines."""

    __slots__ = ("_account", "_data", "_lines", "_max_bytes", "_name", "_size", "stray_lines")

    def __init__(self, max_bytes: int, account: Account | None = None) -> None:
        self._max_bytes = max_bytes
        self._account = account
        self._lines = _Lines(max_bytes, account)
        self._name = b""
        self._data: list[bytes] = []
        self._size = 0
        self.stray_lines = 0

    @property
    def at_rest(self) -> bool:
        return self._lines.at_rest and not (self._size or self._name)

    @property
    def unfinished(self) -> int:
        return self._size + self._lines.unfinished

    def feed(self, chunk: bytes) -> list[Event]:
        # Nearly every read of a live stream is whole events, each one unnamed line.
        is_between = not (self._size or self._name)
        if chunk[:6] == b"data: " and is_between and self._lines.begins_a_line():
            breaks = chunk.count(b"\n")
            fits = len(chunk) <= self._max_bytes and len(chunk) <= WHOLE_BYTES
            if fits and breaks <= _MAX_LINES_PER_READ and b"\r" not in chunk:
                *lines, rest = chunk.split(b"\n\n")
                whole = [(b"", line[6:]) for line in lines if line[:6] == b"data: "]
                if not rest and breaks == 2 * len(whole):
                    return whole
        events: list[Event] = []
        was_large = self._size > FREE_BYTES
        if ended := self._lines.feed(chunk):
            self._add_lines(ended, events)
        if self._account and (was_large or self._size > FREE_BYTES):
            kept = self._size if self._data else 0
            if not self._account.hold_copy("lines", kept):
                self._lose_event()
        return events

    def finish(self) -> list[Event]:
        # Like every client, it discards an event that was never closed, unless that is whole JSON.
        events: list[Event] = []
        last = self._lines.end_line(b"")
        if last is None:
            return [OVERSIZED]
        self._add_lines([last] if last else [], events)
        return events

    def _add_lines(self, lines: list[bytes | None], events: list[Event]) -> None:
        last = len(lines) - 1
        for position, line in enumerate(lines):
            if line == b"":
                self._dispatch(events)
            elif line is None:
                self._lose_event()
            elif type(line) is Condensed or (line[:1] == b"{" and is_closed(line)):
                events.append((self._name, line))
                self._name = b""
            elif self._add_field(line) and len(self._data) == 1:
                # Looking is needless when the blank line is already here.
                has_blank = position < last and lines[position + 1] == b""
                if not has_blank and is_closed(self._data[0]):
                    self._dispatch(events)

    def _add_field(self, line: bytes) -> bool:
        """Whether it added data."""
        field, _, value = line.partition(b":")
        value = value.removeprefix(b" ")
        if field == b"event":
            self._name = value[:100]
        elif field in (b"data", b"error"):
            if field == b"error":  # Not in the standard, but older llama.cpp builds send it.
                self._name = field
            self._size += len(line)
            if self._size <= self._max_bytes:
                self._data.append(value)
                return True
            self._data.clear()
        elif field.strip() not in (b"", b"id", b"retry"):
            self.stray_lines += 1
        return False

    def _lose_event(self) -> None:
        self._size += self._max_bytes + 1
        self._data.clear()

    def _dispatch(self, events: list[Event]) -> None:
        if self._size > self._max_bytes:
            events.append(OVERSIZED)
        elif self._data or self._name == b"error":
            events.append((self._name, b"\n".join(self._data)))
        self._name, self._data, self._size = b"", [], 0


class JsonLines:
    __slots__ = ("_lines",)
    stray_lines = 0

    def __init__(self, max_bytes: int, account: Account | None = None) -> None:
        self._lines = _Lines(max_bytes, account)

    @property
    def at_rest(self) -> bool:
        return self._lines.at_rest

    @property
    def unfinished(self) -> int:
        return self._lines.unfinished

    def feed(self, chunk: bytes) -> list[Event]:
        lines = self._lines.feed(chunk)
        return [OVERSIZED if line is None else (b"", line) for line in lines if line != b""]

    def finish(self) -> list[Event]:
        return self.feed(b"\n")


class WholeBody:
    """A body that is not a stream is one event, complete only at its end."""

    __slots__ = ("_body",)
    at_rest = False
    stray_lines = 0

    def __init__(self, max_bytes: int, account: Account | None = None) -> None:
        self._body = JsonBuffer(max_bytes, account)

    @property
    def unfinished(self) -> int:
        return self._body.size

    @property
    def is_closed(self) -> bool:
        """What has come so far is whole JSON."""
        return is_closed(bytes(self._body.kept))

    def feed(self, chunk: bytes) -> list[Event]:
        self._body.add(chunk)
        self._body.find_room()
        return []

    def finish(self) -> list[Event]:
        body = self._body.take()
        if body is None:
            return [OVERSIZED]
        return [(b"", body[len(BOM_UTF8) :] if body.startswith(BOM_UTF8) else body)]
