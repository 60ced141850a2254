"""Reads one response into a reply: inflate, cut into events, hand each to the dialect.

Servers mislabel their bodies, so the first bytes say whether it is events, JSON lines or one body.
"""

from codecs import BOM_UTF8
from collections.abc import Mapping

import msgspec

from sidecar.stream.budget import FREE_BYTES, Account
from sidecar.stream.condensing import Condensed
from sidecar.stream.dialects.base import Dialect
from sidecar.stream.encoding import EncodingError, Inflater
from sidecar.stream.errors import failure_of_event, failure_of_status, is_bare_error
from sidecar.stream.framing import OVERSIZED, Event, Framing, JsonLines, ServerSentEvents, WholeBody
from sidecar.stream.json_outline import is_closed
from sidecar.stream.json_text import ShapeError, json_or_text
from sidecar.stream.keep_alives import is_keep_alive
from sidecar.stream.repeats import MAX_BYTES, Repeat
from sidecar.stream.reply import Reply

_STREAM_FRAMINGS: dict[str, type[ServerSentEvents | JsonLines]] = {
    "text/event-stream": ServerSentEvents,
    "application/x-ndjson": JsonLines,
    "application/ndjson": JsonLines,
    "application/jsonl": JsonLines,
}
_BINARY_TYPES = ("application/octet-stream", "audio/", "image/", "video/")
_EVENT_STARTS = (b"data:", b"event:", b":", b"id:", b"retry:")
_UNDECIDED = frozenset(s[:end] for s in (*_EVENT_STARTS, BOM_UTF8) for end in range(len(s)))
_ERROR_TEXT_BYTES = 4096
# An event with no output is decoded a second time, to see what it is, unless it is larger.
_INSPECTED_BYTES = 64 * 1024
# One strange event may be a gateway's notice. This many are a stream.
_FLOWING = 2


class ResponseReader(msgspec.Struct, gc=False):
    _dialect: Dialect
    _reply: Reply
    _status: int
    _media_type: str
    _max_bytes: int
    _account: Account | None
    is_stream: bool
    _opaque: bool
    # What the next chunk is likely to be. A caller may offer it there first.
    repeat: Repeat | None = None
    # Labels are often wrong, so the first bytes decide. These are kept until they do.
    _framing: Framing | None = None
    _first_bytes: bytes = b""
    # A body is JSON lines after all if its first line is whole JSON, and more follows.
    _may_be_lines: bool = True
    _first_line_at: float | None = None
    _error_text: bytes | None = None
    _inflater: Inflater | None = None
    _had_bytes: bool = False
    _gave_up: bool = False
    _lost_last_event: bool = False
    _knew_an_event: bool = False
    # Reads since an event last ended, and since anything was last inflated.
    _reads_of_event: int = 0
    _reads_of_block: int = 0
    _unknown_events: int = 0
    _stray_lines: int = 0
    _unfinished: int = 0
    _first_unknown_at: float | None = None

    @classmethod
    def of(
        cls,
        kind: type[Dialect],
        reply: Reply,
        status: int,
        headers: Mapping[str, str],
        max_bytes: int,
        account: Account | None = None,
    ) -> "ResponseReader":
        """`headers` has lower-case names."""
        label = headers.get("content-type", "").partition(";")[0].strip().lower()
        dialect, is_stream, is_error = kind(reply), label in _STREAM_FRAMINGS, status // 100 != 2
        if is_error:
            reply.fail(failure_of_status(status, ""))
        else:
            dialect.read_headers(headers)
            reply.ask.stream |= is_stream and not kind.opaque
        opaque = kind.opaque or dialect.body_is_binary
        reader = cls(dialect, reply, status, label, max_bytes, account, is_stream, opaque)
        if is_error:
            reader._error_text = b""
        if "content-encoding" in headers and not opaque:
            try:
                reader._inflater = Inflater(headers["content-encoding"], max_bytes, account)
            except EncodingError:
                reader._gave_up = reply.unreadable = True
            if reader._inflater and not (reply.ask.stream or is_error):
                reader._inflater.allow_large_body()
        return reader

    def feed(self, chunk: bytes, now: float) -> None:
        if not chunk:
            return
        reply = self._reply
        reply.now = now
        if not self._had_bytes:
            self._had_bytes = True
            if reply.engine_times.queue is not None:  # They came in the headers.
                reply.report_times(reply.engine_times)
        if self.repeat and not (chunk := self.repeat.read_several(chunk, now)):
            return
        self.repeat = None
        if self._inflater and not self._gave_up:
            self._read_compressed(self._inflater, chunk)
        elif not self._gave_up:
            self._read_plain(chunk)
        if self._gave_up:
            # Bytes are the only sign of life left, and the time limits must still see it.
            reply.pace.quiet_since = now

    def finish(self, now: float) -> None:
        """The body ended cleanly, which is not yet to say that the dialect's end was seen."""
        reply = self._reply
        if not self._had_bytes:
            reply.now = now
        if self._error_text is not None:
            return
        if self._opaque:
            if self._had_bytes or self._dialect.opaque:
                reply.result()
            reply.close()
        elif self._gave_up:
            reply.ask.stream &= self.is_stream
        else:
            if self._framing:
                for event in self._framing.finish():
                    self._read(event)
            elif reply.answered_at is not None:
                self._read((b"", self._first_bytes))
            reply.unreadable = self._ended_unread()
            reply.ask.stream = self.is_stream
        if reply.unreadable or reply.pace.last_at is None:
            reply.pace.last_at = reply.now

    def _ended_unread(self) -> bool:
        reply = self._reply
        if self._lost_last_event and reply.closed_at is None:
            return True  # The event that could not be read may well have been the end marker.
        if self._framing is None:
            return False
        # It is labelled as events and has none, and one line of it came in several reads.
        has_events = self._knew_an_event or reply.pace.first_at is not None
        if self._framing.stray_lines and not has_events and self._reads_of_event >= _FLOWING:
            return True
        # A server that speaks the dialect at all must end as the dialect does.
        ended = reply.closed_at is not None or reply.seen_choices_finished
        return self._is_unknown_stream and (ended or not self._knew_an_event)

    @property
    def _is_unknown_stream(self) -> bool:
        return self._unknown_events >= _FLOWING and self._reply.pace.first_at is None

    def _read_compressed(self, inflater: Inflater, chunk: bytes) -> None:
        self._reads_of_block += 1
        try:
            for piece in inflater.pieces(chunk):
                self._reads_of_block = 0
                self._read_plain(piece)
        except EncodingError:
            self._gave_up = self._reply.unreadable = True
        # One read that inflates to nothing may be only the coding's header.
        if self._reads_of_block >= _FLOWING and self._reply.ask.stream:
            self._unfinished += len(chunk)
            self._note_part_of_event()

    def _read_plain(self, chunk: bytes) -> None:
        reply = self._reply
        if self._error_text is not None:
            if len(self._error_text) < _ERROR_TEXT_BYTES:
                self._error_text += chunk[:_ERROR_TEXT_BYTES]
                text = self._error_text.decode(errors="replace")
                reply.failure = failure_of_status(self._status, text)
            return
        if self._opaque:
            reply.result()
            reply.pace.output(reply.now)
            return
        if self._framing is None:
            # Some servers send white space to keep the connection open.
            chunk = (self._first_bytes + chunk).lstrip().removeprefix(BOM_UTF8)
            if chunk[:6] in _UNDECIDED:
                self._first_bytes = chunk
                return
            is_short = len(chunk) <= FREE_BYTES and len(chunk) <= self._max_bytes
            if chunk[:1] == b"{" and is_short and not (reply.ask.stream or b"\n" in chunk):
                # Most whole replies come in one read, and then need no framing.
                self._first_bytes, reply.answered_at = chunk, reply.answered_at or reply.now
                return
            self._first_bytes = b""
            self._framing = self._start_framing(self._framing_of(chunk))
        if self._may_be_lines and isinstance(self._framing, WholeBody):
            chunk = self._read_first_line(self._framing, chunk)
        self._read_events(self._framing, chunk)

    def _framing_of(self, first_bytes: bytes) -> type[ServerSentEvents | JsonLines | WholeBody]:
        if first_bytes.startswith(_EVENT_STARTS):
            return ServerSentEvents
        labelled = _STREAM_FRAMINGS.get(self._media_type, WholeBody)
        return WholeBody if first_bytes[:1] in b"{[" and labelled is not JsonLines else labelled

    def _start_framing(self, kind: type[ServerSentEvents | JsonLines | WholeBody]) -> Framing:
        reply = self._reply
        self.is_stream = kind is not WholeBody
        # One that asked for a stream counts as one until its body has ended as something else.
        reply.ask.stream |= self.is_stream
        reply.answered_at = None if self.is_stream else reply.answered_at or reply.now
        return kind(self._max_bytes, self._account)

    def _read_first_line(self, body: WholeBody, chunk: bytes) -> bytes:
        """Returns what is left to read of the chunk."""
        reply = self._reply
        if self._first_line_at is None:
            if (end := chunk.find(b"\n")) < 0:
                return chunk
            self._first_line_at = reply.now
            self._read_events(body, chunk[:end])
            chunk = chunk[end:]
        if not chunk or chunk.isspace():
            return b""
        self._may_be_lines = False
        if body.is_closed:
            self._framing = self._start_framing(JsonLines)
            now, reply.now = reply.now, self._first_line_at
            self._read(*body.finish())
            reply.now = now
        return chunk

    def _read_events(self, framing: Framing, chunk: bytes) -> None:
        dialect = self._dialect
        began_at_rest, dialect.text_delta = framing.at_rest, None
        events = framing.feed(chunk)
        for event in events:
            self._read(event)
        was_unfinished, self._unfinished = self._unfinished, framing.unfinished
        if framing.stray_lines > self._stray_lines:
            self._stray_lines = framing.stray_lines
            self._note_unknown()
        elif len(events) == 1 and began_at_rest and framing.at_rest:
            if dialect.text_delta and not self._inflater and self._max_bytes >= MAX_BYTES:
                self.repeat = Repeat.of(chunk, dialect.text_delta, self._reply)
            return
        if not self._unfinished:
            if was_unfinished:
                self._note_no_output()
        elif (events or self._unfinished != was_unfinished) and self._reply.ask.stream:
            self._note_part_of_event()

    def _read(self, event: Event) -> None:
        reply = self._reply
        name, data = event
        self._lost_last_event = reply.produced = reply.understood = False
        earlier_input = reply.usage.input if type(data) is Condensed else None
        try:
            if event is OVERSIZED:
                raise ShapeError
            if name == b"error":
                reply.fail(failure_of_event(json_or_text(data)))
            elif not self.is_stream:
                self._dialect.read_body(data)
            elif data == b"[DONE]":
                self._dialect.read_done()
            elif data:
                self._dialect.read_event(data)
        except (ValueError, RecursionError) as error:
            reply.skipped_events += 1
            if isinstance(error, ShapeError) or self._is_another_format(data):
                self._lost_last_event = reply.may_have_missed_output = True
        if type(data) is Condensed:
            self._note_losses(data, has_counts=reply.usage.input != earlier_input)
        if not reply.produced:
            self._inspect(name, data)
            return
        if reply.pace.first_at is None and self.is_stream:
            reply.unreadable, reply.first_event_characters = False, reply.characters
        self._reads_of_event = 0
        reply.pace.output(reply.now)

    def _note_losses(self, data: Condensed, *, has_counts: bool) -> None:
        reply = self._reply
        reply.condensed = True
        if data.lost_text:
            reply.lost_text = reply.may_have_missed_output = True
            reply.skipped_events += self.is_stream
        if data.lost_results and has_counts:  # Each result had counts of its own.
            reply.lost_text = True
            reply.forget_usage()

    def _is_another_format(self, body: bytes) -> bool:
        """Whether a body that is not JSON is an answer, and not a web page or JSON cut short."""
        if self.is_stream or body[:1] == b"<" or (body[:1] in b"{[" and not is_closed(body)):
            return False
        self.is_stream = self._reads_of_event >= _FLOWING
        return self.is_stream or self._media_type.startswith(_BINARY_TYPES)

    def _inspect(self, name: bytes, data: bytes) -> None:
        """An event gave no output. It is an error, or is known to have none, or is unknown."""
        reply = self._reply
        self._knew_an_event |= reply.understood
        has_ended = reply.closed_at is not None or reply.failure or data == b"[DONE]"
        if reply.understood or has_ended or not data:
            self._note_no_output()
            return
        if len(data) > _INSPECTED_BYTES:
            self._note_progress()
            return
        document = json_or_text(data)
        if is_bare_error(document):
            reply.fail(failure_of_event(document))
        elif is_keep_alive(name, document):
            self._lost_last_event = False
            self._note_no_output()
        elif (
            isinstance(document, dict)
            and not self._lost_last_event
            and self._dialect.has_no_output(document)
        ):
            self._knew_an_event = True
            self._note_no_output()
        elif self.is_stream:
            self._note_unknown()

    def _note_part_of_event(self) -> None:
        self._reads_of_event += 1
        self._reply.pace.unread(self._reply.now)
        if self._reads_of_event == _FLOWING:
            self._update_unreadable()

    def _note_no_output(self) -> None:
        self._reads_of_event = 0
        self._reply.pace.forget_unread()
        self._update_unreadable()

    def _note_progress(self) -> None:
        self._reads_of_event = 0
        self._reply.pace.unread(self._reply.now)
        self._reply.pace.keep_unread()
        self._update_unreadable()

    def _note_unknown(self) -> None:
        """It may be output, so it is neither waiting nor silence."""
        reply = self._reply
        self._unknown_events += 1
        self._first_unknown_at = self._first_unknown_at or reply.now
        if self._is_unknown_stream:
            reply.opened_at = reply.opened_at or self._first_unknown_at
        self._note_progress()

    def _update_unreadable(self) -> None:
        if self._reply.pace.first_at is None:
            self._reply.unreadable = max(self._unknown_events, self._reads_of_event) >= _FLOWING
