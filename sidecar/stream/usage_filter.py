"""Hides the token counts of an OpenAI-style stream from a client that did not ask for them."""

import json
import re
from typing import Any

import msgspec

from sidecar.stream.ask import dig
from sidecar.stream.json_text import ANY_JSON

# A usage event is well under 2 KiB. Anything longer is let through without waiting for its end.
_MAX_HELD_BYTES = 16 * 1024
_LINE_ENDS = (b"\n", b"\r")
_OBJECT = re.compile(rb"data: ?\{")
_OTHER_FIELDS = (b"event:", b"id:", b"retry:")
_HAS_CHOICE = re.compile(rb'"choices": ?\[\{')
_FINISHED = re.compile(rb'"finish_reason": ?"')
# Asking moves these from the last choice's event to the usage event, in vLLM and llama.cpp.
_MOVED = re.compile(rb'"(system_fingerprint|timings)": ?["{]')
# Once it is asked, Ollama puts this in each event of a legacy completion.
_ZERO_USAGE = re.compile(rb', ?"usage": ?\{(?:"\w+": ?0,? ?)+\}')
_COUNTS = re.compile(rb'"usage": ?\{')
_ENVELOPE = frozenset(
    {"id", "object", "created", "model", "service_tier", "system_fingerprint"}
    | {"usage", "timings", "metrics"}
)
_RAW_FIELDS = msgspec.json.Decoder(dict[str, msgspec.Raw])


class UsageFilter:
    """Drops the event that has usage and no choices, and puts back what asking had moved into it.

    It works by lines, since some servers send no blank ones. Only two things wait: the start of
    an event that may yet be that one, and vLLM's last choice, whose fingerprint comes after it.
    """

    def __init__(self) -> None:
        # The stream had llama.cpp's `timings`, whose counts need no asking.
        self.had_timings = False
        # The unfinished line. If `_flows`, it was passed on already.
        self._line = b""
        self._flows = self._after_cr = False
        # A choice's last line and the blank ones after it, not yet passed on.
        self._last_choice = b""
        # The lines since the last blank one that are not data, such as `event:`.
        self._has_other_fields = False
        # Such lines that are not yet passed on. Only after a finish reason do they wait.
        self._fields = b""
        self._had_finish = self._had_blank = False
        # What is left of the dropped event: its other fields, and then its blank lines.
        self._drops_fields = self._drops_blanks = False
        self._at_rest = False
        # The server sends usage to every client. None until the first event has shown it.
        self._sent_anyway: bool | None = None
        self._given: set[bytes] = set()

    @property
    def holds_an_event(self) -> bool:
        """If so, `release` must follow soon."""
        return bool(self._last_choice)

    def lets_through(self, chunk: bytes) -> bool:
        """If so, feeding it would change nothing, and it need not be fed."""
        return (
            self._at_rest
            and chunk[-2:] == b"\n\n"
            and not (_COUNTS.search(chunk) or _FINISHED.search(chunk))
        )

    def feed(self, chunk: bytes) -> bytes:
        if self.lets_through(chunk):
            return chunk
        passed = b""
        if self._after_cr and chunk[:1] == b"\n":  # One CRLF in two reads, and not a blank line.
            passed, chunk = self._take_line_end(b"\n"), chunk[1:]
        self._after_cr = chunk.endswith(b"\r")
        passed += b"".join(map(self._take, chunk.splitlines(keepends=True)))
        waits = b'"stop_reason"' in self._last_choice and not _MOVED.search(self._last_choice)
        if not waits or len(self._last_choice) > _MAX_HELD_BYTES:
            passed += self.release()
        holds = self._line or self._last_choice or self._fields or self._after_cr
        self._at_rest = self._sent_anyway is not None and not (
            holds or self._drops_blanks or self._has_other_fields
        )
        return passed

    def release(self) -> bytes:
        held, self._last_choice = self._last_choice, b""
        return held

    def flush(self) -> bytes:
        line, self._line = self._line, b""
        passed = self._take_line(line) if line and not self._flows else b""
        return passed + self._release_all()

    def _release_all(self) -> bytes:
        fields, self._fields = self._fields, b""
        return self.release() + fields

    def _take(self, piece: bytes) -> bytes:
        """`piece` is a line, or the part of one that a read holds."""
        line, ended = self._line + piece, piece.endswith(_LINE_ENDS)
        if not self._flows and ended:
            self._line = b""
            return self._take_line(line)
        # Neither the first event nor one whose name has gone ahead is likely to be the usage event.
        is_other = self._sent_anyway is None or self._has_other_fields
        if not (self._flows or is_other) and (
            _may_become_usage(line) or self._is_waiting_field(line)
        ):
            self._line = line
            return b""
        passed = piece if self._flows else self._release_all() + line
        self._line, self._flows = b"" if ended else line[:_MAX_HELD_BYTES], not ended
        if ended:
            self._note(line)
        return passed

    def _take_line_end(self, end: bytes) -> bytes:
        """It goes wherever the line before it went."""
        if self._fields:
            self._fields += end
        elif self._last_choice:
            self._last_choice += end
        return b"" if self._drops_blanks or self._fields or self._last_choice else end

    def _take_line(self, line: bytes) -> bytes:
        if line in (b"\n", b"\r\n", b"\r"):
            self._had_blank, self._has_other_fields, self._drops_fields = True, False, False
            return self._release_all() + line if self._fields else self._take_line_end(line)
        if line.startswith(_OTHER_FIELDS) and self._is_waiting_field(line):
            if not self._drops_fields:
                self._fields += line
                self._drops_blanks = False
            return b""
        if _COUNTS.search(line) and (document := _object_in(line)) and document.get("usage"):
            if self._is_usage_event(line, document):
                return self._instead_of(line, document)
            if b'"text":' in line:
                line = _ZERO_USAGE.sub(b"", line, count=1)
        self._note(line)
        earlier = self._release_all()
        if _FINISHED.search(line):
            self._last_choice = line
            return earlier
        return earlier + line

    def _is_waiting_field(self, line: bytes) -> bool:
        """Whether a line, or its start, may be the name or the id of the usage event."""
        if not self._had_finish or len(self._fields) + len(line) > _MAX_HELD_BYTES:
            return False
        return any(field.startswith(line[: len(field)]) for field in _OTHER_FIELDS)

    def _is_usage_event(self, line: bytes, document: dict[str, Any]) -> bool:
        # A line of bare JSON may be a whole reply, unless a stream has come before it.
        if (
            self._sent_anyway
            or document.get("error")
            or (line[:1] == b"{" and not self._had_finish)
        ):
            return False
        if "choices" not in document:
            return document.keys() <= _ENVELOPE
        # LiteLLM gives the usage event a choice with nothing in it.
        is_filler = self._had_finish and document["choices"] == [{"index": 0, "delta": {}}]
        return is_filler or not document["choices"]

    def _note(self, line: bytes) -> None:
        """Of a line that the client gets."""
        self._drops_fields = self._drops_blanks = False
        self._has_other_fields = line.startswith(_OTHER_FIELDS)
        self._had_finish = self._had_finish or _FINISHED.search(line) is not None
        self._given.update(_MOVED.findall(line))
        if self._sent_anyway is None and line.startswith(b"data:"):
            # Only vLLM's --enable-force-include-usage gives running counts that nobody asked for.
            is_running = not (_ZERO_USAGE.search(line) or _FINISHED.search(line))
            self._sent_anyway = is_running and _COUNTS.search(line) is not None

    def _instead_of(self, line: bytes, document: dict[str, Any]) -> bytes:
        self.had_timings = dig(document, "timings", "cache_n") is not None
        moved = [name.decode() for name in _MOVED.findall(line) if name not in self._given]
        last_choice = self.release()
        # Clients read the finish reason from the last event, so a fingerprint is not worth another.
        if not last_choice and moved == ["system_fingerprint"]:
            moved = []
        try:
            restored = _with_fields(last_choice, line, moved) if moved else last_choice
        except (KeyError, ValueError, RecursionError):
            restored = None
        # An event whose name has gone ahead needs data, or clients would decode an empty text.
        if restored is None or self._has_other_fields:
            self._drops_blanks = self._has_other_fields = False
            start, end = line[: line.index(b"{")], line[len(line.rstrip(b"\r\n")) :]
            return last_choice + self._release_all() + start + _with_empty_choice(document) + end
        # With no blank lines, a field that follows belongs to the next event.
        self._fields, self._drops_fields, self._drops_blanks = b"", self._had_blank, True
        return restored


def _object_in(line: bytes) -> dict[str, Any] | None:
    if len(line) > _MAX_HELD_BYTES or not (line[:1] == b"{" or _OBJECT.match(line)):
        return None
    try:
        return dict(ANY_JSON.decode(line.removeprefix(b"data:")))
    except ValueError:
        return None


def _may_become_usage(unfinished: bytes) -> bool:
    if not _OBJECT.match(unfinished):
        return b"data: ".startswith(unfinished)
    if len(unfinished) > _MAX_HELD_BYTES or _HAS_CHOICE.search(unfinished):
        return False
    if b"}data:" in unfinished:  # This server ends no line.
        return False
    whole = _object_in(unfinished) if unfinished.endswith(b"}") else None
    return whole is None or bool(whole.get("usage"))


def _with_fields(event: bytes, usage_line: bytes, names: list[str]) -> bytes:
    """Each goes where its engine would have put it. Raises if there is no such event."""
    values = _RAW_FIELDS.decode(usage_line.removeprefix(b"data:"))
    for name in names:
        fields = _RAW_FIELDS.decode(event.removeprefix(b"data:"))
        field = b'"%b":%b' % (name.encode(), bytes(values[name]))
        if name in fields:
            event = re.sub(rb'"%b": ?null' % name.encode(), field.replace(b"\\", b"\\\\"), event)
            continue
        choices = bytes(fields["choices"])
        at = event.rindex(b"}") if name == "timings" else event.index(choices) + len(choices)
        event = b"%b,%b%b" % (event[:at], field, event[at:])
    return event


def _with_empty_choice(usage_event: dict[str, Any]) -> bytes:
    """It adds nothing to the answer, and does not break a client that reads the first choice."""
    is_legacy = usage_event.get("object") == "text_completion"
    nothing: dict[str, Any] = {"text": ""} if is_legacy else {"delta": {}}
    kept = {name: value for name, value in usage_event.items() if name not in ("usage", "metrics")}
    kept["choices"] = [{"index": 0, **nothing, "finish_reason": None}]
    return json.dumps(kept, separators=(",", ":")).encode()
