"""Asks an OpenAI-style stream for token counts, and hides them from a client that did not ask."""

import json
import re
from typing import Any

import msgspec

from sidecar.steps import Steps
from sidecar.stream.ask import dig
from sidecar.stream.json_text import ANY_JSON
from sidecar.stream.rewriting import asking_for_usage, body_of, fields_of
from sidecar.stream.routes import Inference

# A usage event is well under 2 KiB. Anything longer is let through without waiting for its end.
_MAX_HELD_BYTES = 16 * 1024
_LINE_ENDS = (b"\n", b"\r")
_OBJECT = re.compile(rb"data: ?\{")
_HAS_CHOICE = re.compile(rb'"choices": ?\[\{')
_FINISHED = re.compile(rb'"finish_reason": ?"')
# Asking moves these from the last choice's event to the usage event, in vLLM and llama.cpp.
_MOVED = re.compile(rb'"(system_fingerprint|timings)": ?["{]')
# Once it is asked, Ollama puts this in each event of a legacy completion.
_ZERO_USAGE = re.compile(rb', ?"usage": ?\{(?:"\w+": ?0,? ?)+\}')
_COUNTS = re.compile(rb'"usage": ?\{')
_RAW_FIELDS = msgspec.json.Decoder(dict[str, msgspec.Raw])


def with_usage_requested(inference: Inference, body: bytes) -> Steps[bytes | None]:
    """The body to send instead, or None if there is nothing to ask for."""
    asks_already = dig(inference.document, "stream_options", "include_usage")
    if asks_already or not (inference.route.dialect.usage_is_opt_in and inference.ask.stream):
        return None
    try:
        asking = asking_for_usage((yield from fields_of(body)))
        return (yield from body_of(asking)) if asking else None
    except ValueError:
        return None


class UsageFilter:
    """Drops the event that has usage and no choices, and puts back what asking had moved into it.

    It works by lines, since some servers send no blank ones. Only two things wait: an unfinished
    line that may yet be that event, and vLLM's last choice, whose fingerprint comes after it.
    """

    def __init__(self) -> None:
        # The stream had llama.cpp's `timings`, whose counts need no asking.
        self.had_timings = False
        # The unfinished line. If `_flows`, it was passed on already.
        self._line = b""
        self._flows = False
        # A choice's last line and the blank ones after it, not yet passed on.
        self._last_choice = b""
        # The lines since the last blank one that are not data, such as `event:`.
        self._has_other_fields = False
        self._drops_blanks = False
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
        passed = b"".join(map(self._take, chunk.splitlines(keepends=True)))
        waits = b'"stop_reason"' in self._last_choice and not _MOVED.search(self._last_choice)
        if not waits or len(self._last_choice) > _MAX_HELD_BYTES:
            passed += self.release()
        self._at_rest = self._sent_anyway is not None and not (
            self._line or self._last_choice or self._drops_blanks or self._has_other_fields
        )
        return passed

    def release(self) -> bytes:
        held, self._last_choice = self._last_choice, b""
        return held

    def flush(self) -> bytes:
        line, self._line = self._line, b""
        passed = self._take_line(line) if line and not self._flows else b""
        return passed + self.release()

    def _take(self, piece: bytes) -> bytes:
        """`piece` is a line, or the part of one that a read holds."""
        line, ended = self._line + piece, piece.endswith(_LINE_ENDS)
        if not self._flows and ended:
            self._line = b""
            return self._take_line(line)
        is_first_event = self._sent_anyway is None
        if not (self._flows or is_first_event) and _may_become_usage(line):
            self._line = line
            return b""
        passed = piece if self._flows else self.release() + line
        self._line, self._flows = b"" if ended else line[:_MAX_HELD_BYTES], not ended
        if ended:
            self._note(line)
        return passed

    def _take_line(self, line: bytes) -> bytes:
        if line in (b"\n", b"\r\n", b"\r"):
            self._has_other_fields = False
            if self._last_choice:
                self._last_choice += line
            return b"" if self._drops_blanks or self._last_choice else line
        if _COUNTS.search(line) and (document := _object_in(line)) and document.get("usage"):
            if not (document.get("choices") or document.get("error") or self._sent_anyway):
                return self._instead_of(line, document)
            line = _ZERO_USAGE.sub(b"", line, count=1)
        self._note(line)
        earlier = self.release()
        if _FINISHED.search(line):
            self._last_choice = line
            return earlier
        return earlier + line

    def _note(self, line: bytes) -> None:
        """Of a line that the client gets."""
        self._drops_blanks = False
        self._has_other_fields = line.startswith((b"event:", b"id:"))
        self._given.update(_MOVED.findall(line))
        if self._sent_anyway is None and line.startswith(b"data:"):
            # Only vLLM's --enable-force-include-usage gives running counts that nobody asked for.
            is_running = not (_ZERO_USAGE.search(line) or _FINISHED.search(line))
            self._sent_anyway = is_running and _COUNTS.search(line) is not None

    def _instead_of(self, line: bytes, document: dict[str, Any]) -> bytes:
        self.had_timings = dig(document, "timings", "cache_n") is not None
        moved = [name.decode() for name in _MOVED.findall(line) if name not in self._given]
        last_choice = self.release()
        try:
            restored = _with_fields(last_choice, line, moved) if moved else last_choice
        except (KeyError, ValueError, RecursionError):
            restored = None
        # An event whose name has gone ahead needs data, or clients would decode an empty text.
        if restored is None or self._has_other_fields:
            self._drops_blanks = self._has_other_fields = False
            return last_choice + _with_empty_choice(document) + line[len(line.rstrip(b"\r\n")) :]
        self._drops_blanks = True
        return restored


def _object_in(line: bytes) -> dict[str, Any] | None:
    if len(line) > _MAX_HELD_BYTES or not _OBJECT.match(line):
        return None
    try:
        return dict(ANY_JSON.decode(line[5:]))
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
    values = _RAW_FIELDS.decode(usage_line[5:])
    for name in names:
        fields = _RAW_FIELDS.decode(event[5:])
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
    return b"data: " + json.dumps(kept, separators=(",", ":")).encode()
