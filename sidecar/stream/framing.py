"""Cuts a response body into events, with the same result however the bytes were cut into reads.

Memory is capped: an event over the cap, or one that the budget has no room for, comes out as
`OVERSIZED`, and reading resumes after it.
"""

from typing import Protocol

from sidecar.stream.budget import FREE_BYTES, Account

Event = tuple[bytes, bytes]
"""An event's name, empty if it has none, and its data."""

OVERSIZED: Event = (b"", b"<oversized>")
_BOM = b"\xef\xbb\xbf"
# More than a read from a socket can hold, so only a compression bomb has as many.
_MAX_LINES_PER_READ = 256 * 1024


class Framing(Protocol):
    @property
    def at_rest(self) -> bool:
        """Nothing is carried over to the next chunk."""

    def feed(self, chunk: bytes) -> list[Event]: ...

    def finish(self) -> list[Event]:
        """The body ended cleanly."""


class _Lines:
    """Splits at LF, CRLF or a lone CR. A line over the cap comes out as None."""

    __slots__ = (
        "_account",
        "_after_cr",
        "_is_first",
        "_max_bytes",
        "_overflowed",
        "_partial",
        "_was_large",
        "at_rest",
    )

    def __init__(self, max_bytes: int, account: Account | None) -> None:
        self._max_bytes = max_bytes
        self._account = account
        self._was_large = False
        self._partial = bytearray()
        self._overflowed = False
        self._after_cr = False
        self._is_first = True
        # Nothing is carried over, and no byte order mark can follow.
        self.at_rest = False

    def feed(self, chunk: bytes) -> list[bytes | None]:
        if not chunk:
            return []
        if self._after_cr:
            chunk = chunk.removeprefix(b"\n")
        self._after_cr = chunk.endswith(b"\r")
        if len(chunk) > _MAX_LINES_PER_READ < chunk.count(b"\n") + chunk.count(b"\r"):
            self._overflowed = True
            chunk = chunk[-1:]
        pieces = chunk.splitlines()
        rest = pieces.pop() if pieces and not chunk.endswith((b"\n", b"\r")) else b""
        lines = [self.end_line(piece) for piece in pieces]
        self._keep(rest)
        self.at_rest = not (self._partial or self._overflowed or self._after_cr or self._is_first)
        return lines

    def begins_a_line(self) -> bool:
        """Whether the next chunk does. Ask only of one that has no byte order mark."""
        if self._is_first and not (self._partial or self._overflowed):
            self._is_first, self.at_rest = False, True
        return self.at_rest

    def end_line(self, piece: bytes) -> bytes | None:
        self._keep(piece)
        line = None if self._overflowed else bytes(self._partial)
        if line and self._is_first:
            line = line.removeprefix(_BOM)
        self._partial.clear()
        self._overflowed = self._is_first = False
        return line

    def find_room(self, earlier_lines: int = 0) -> bool:
        """For what is carried over to the next read. If there is none, the line is given up."""
        size = len(self._partial) + earlier_lines
        if not (self._account and (self._was_large or size > FREE_BYTES)):
            return True
        self._was_large = size > FREE_BYTES
        if self._account.hold_copy("event", size):
            return True
        self._overflowed |= bool(self._partial)
        self._partial.clear()
        return False

    def _keep(self, piece: bytes) -> None:
        if self._overflowed or len(self._partial) + len(piece) > self._max_bytes:
            self._overflowed = True
            self._partial.clear()
        else:
            self._partial += piece


class ServerSentEvents:
    __slots__ = ("_data", "_lines", "_max_bytes", "_name", "_size")

    def __init__(self, max_bytes: int, account: Account | None = None) -> None:
        self._max_bytes = max_bytes
        self._lines = _Lines(max_bytes, account)
        self._name = b""
        self._data: list[bytes] = []
        self._size = 0

    @property
    def at_rest(self) -> bool:
        return self._lines.at_rest and not self._size

    def feed(self, chunk: bytes) -> list[Event]:
        # Nearly every read of a live stream is whole events, each one unnamed line.
        if chunk[:6] == b"data: " and not self._size and self._lines.begins_a_line():
            breaks = chunk.count(b"\n")
            if (
                len(chunk) <= self._max_bytes
                and breaks <= _MAX_LINES_PER_READ
                and b"\r" not in chunk
            ):
                *lines, rest = chunk.split(b"\n\n")
                whole = [(b"", line[6:]) for line in lines if line[:6] == b"data: "]
                if not rest and breaks == 2 * len(whole):
                    return whole
        events: list[Event] = []
        for line in self._lines.feed(chunk):
            if line == b"":
                self._dispatch(events)
            else:
                self._add(line)
        if not self._lines.find_room(self._size if self._size <= self._max_bytes else 0):
            self._name = b""
            self._add(None)
        return events

    def finish(self) -> list[Event]:
        # The standard, and so every client, discards an event that its blank line never closed.
        return [OVERSIZED] if self._lines.end_line(b"") is None else []

    def _add(self, line: bytes | None) -> None:
        if line is not None and line.startswith(b":"):
            return
        self._size += self._max_bytes + 1 if line is None else len(line)
        if line is None or self._size > self._max_bytes:
            self._data.clear()
            return
        field, _, value = line.partition(b":")
        value = value.removeprefix(b" ")
        if field == b"data":
            self._data.append(value)
        elif field == b"event":
            self._name = value
        elif field == b"error":  # Not in the standard, but older llama.cpp builds send it.
            self._name = field
            self._data.append(value)

    def _dispatch(self, events: list[Event]) -> None:
        if self._size > self._max_bytes:
            events.append(OVERSIZED)
        elif self._data:
            events.append((self._name, b"\n".join(self._data)))
        self._name, self._data, self._size = b"", [], 0


class JsonLines:
    __slots__ = ("_lines",)

    def __init__(self, max_bytes: int, account: Account | None = None) -> None:
        self._lines = _Lines(max_bytes, account)

    @property
    def at_rest(self) -> bool:
        return self._lines.at_rest

    def feed(self, chunk: bytes) -> list[Event]:
        lines = self._lines.feed(chunk)
        self._lines.find_room()
        return [OVERSIZED if line is None else (b"", line) for line in lines if line != b""]

    def finish(self) -> list[Event]:
        return self.feed(b"\n")


class WholeBody:
    """A body that is not a stream is one event, complete only at its end."""

    __slots__ = ("_account", "_body", "_max_bytes", "_size")
    at_rest = False

    def __init__(self, max_bytes: int, account: Account | None = None) -> None:
        self._max_bytes = max_bytes
        self._account = account
        self._body = bytearray()
        self._size = 0

    def feed(self, chunk: bytes) -> list[Event]:
        self._size += len(chunk)
        if self._size > FREE_BYTES and self._account:
            kept = self._size if self._size <= self._max_bytes else 0
            if not self._account.hold_copy("event", kept):
                self._size += self._max_bytes
        if self._size > self._max_bytes:
            self._body.clear()
        else:
            self._body += chunk
        return []

    def finish(self) -> list[Event]:
        if self._size > self._max_bytes:
            return [OVERSIZED]
        return [(b"", bytes(self._body).removeprefix(_BOM))]
