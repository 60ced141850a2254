"""Reads one response into a reply: inflate, cut into events, hand each to the dialect."""

from collections.abc import Mapping

from sidecar.stream.budget import Account
from sidecar.stream.dialects.base import Dialect
from sidecar.stream.encoding import EncodingError, Inflater
from sidecar.stream.errors import failure_of_event, failure_of_status
from sidecar.stream.framing import OVERSIZED, Event, Framing, JsonLines, ServerSentEvents, WholeBody
from sidecar.stream.json_text import ANY_JSON, ShapeError
from sidecar.stream.repeats import MAX_BYTES, Repeat
from sidecar.stream.reply import Reply

_STREAM_FRAMINGS: dict[str, type[ServerSentEvents | JsonLines]] = {
    "text/event-stream": ServerSentEvents,
    "application/x-ndjson": JsonLines,
    "application/ndjson": JsonLines,
    "application/jsonl": JsonLines,
}
_EVENT_STARTS = (b"data:", b"event:", b":")
_ERROR_TEXT_BYTES = 4096


def media_type(headers: Mapping[str, str]) -> str:
    return headers.get("content-type", "").partition(";")[0].strip().lower()


def is_stream(headers: Mapping[str, str]) -> bool:
    return media_type(headers) in _STREAM_FRAMINGS


class ResponseReader:
    """`headers` has lower-case names."""

    def __init__(
        self,
        dialect: type[Dialect],
        reply: Reply,
        status: int,
        headers: Mapping[str, str],
        max_bytes: int,
        account: Account | None = None,
    ) -> None:
        self._account = account
        self._reply = reply
        self._status = status
        self._dialect = dialect(reply)
        framing = _STREAM_FRAMINGS.get(media_type(headers), WholeBody)
        self._is_stream = framing is not WholeBody
        self._framing: Framing = framing(max_bytes, account)
        self._max_bytes = max_bytes
        # Without a stream's content type, the first bytes have to show whether it is one.
        self._undecided = not self._is_stream
        self._error_text = None if 200 <= status < 300 else b""
        self._inflater: Inflater | None = None
        # What the next chunk is likely to be. A caller may offer it there first.
        self.repeat: Repeat | None = None
        self._lost_last_event = False
        self._had_bytes = False
        if self._error_text is not None:
            reply.fail(failure_of_status(status, ""))
        else:
            self._dialect.read_headers(headers)
            reply.ask.stream |= self._is_stream and not dialect.opaque
        if "content-encoding" in headers and not dialect.opaque:
            try:
                self._inflater = Inflater(headers["content-encoding"], max_bytes, account)
            except EncodingError:
                reply.unreadable = True

    def feed(self, chunk: bytes, now: float) -> None:
        if not chunk:
            return
        reply = self._reply
        reply.now = now
        if not self._had_bytes:
            self._had_bytes = True
            # Times that came in the headers.
            reply.report_times(reply.engine_times)
        if self.repeat and not (chunk := self.repeat.read_several(chunk, now)):
            return
        self.repeat = None
        if self._inflater and not reply.unreadable:
            try:
                chunk = self._inflater.feed(chunk)
            except EncodingError:
                reply.unreadable = True
        if reply.unreadable:
            # Bytes are the only sign of life left, and the time limits must still see it.
            reply.pace.quiet_since = now
        elif self._error_text is not None:
            if len(self._error_text) < _ERROR_TEXT_BYTES:
                self._error_text += chunk[:_ERROR_TEXT_BYTES]
                text = self._error_text.decode(errors="replace")
                reply.failure = failure_of_status(self._status, text)
        elif self._dialect.opaque:
            reply.result()
            reply.pace.output(now)
        else:
            if self._undecided and chunk:
                self._decide_framing(chunk)
            self._read_events(chunk)

    def finish(self, now: float) -> None:
        """The body ended cleanly, which is not yet to say that the dialect's end was seen."""
        reply = self._reply
        if not self._had_bytes:
            reply.now = now
        if self._error_text is not None:
            return
        if self._dialect.opaque:
            reply.result()
            reply.close()
        elif reply.unreadable:
            reply.ask.stream &= not self._undecided
        else:
            reply.ask.stream = self._is_stream
            for event in self._framing.finish():
                self._read(event)
            # The event that could not be read may well have been the end marker.
            reply.unreadable = self._lost_last_event and reply.closed_at is None
        if reply.unreadable or reply.pace.last_at is None:
            reply.pace.last_at = reply.now

    def _decide_framing(self, first_bytes: bytes) -> None:
        self._undecided = False
        if any(start.startswith(first_bytes[: len(start)]) for start in _EVENT_STARTS):
            self._is_stream, self._framing = True, ServerSentEvents(self._max_bytes, self._account)
        self._reply.ask.stream = self._is_stream
        if not self._is_stream:
            self._reply.answered_at = self._reply.now

    def _read_events(self, chunk: bytes) -> None:
        framing, dialect = self._framing, self._dialect
        began_at_rest, dialect.sole_text = framing.at_rest, None
        events = framing.feed(chunk)
        for event in events:
            self._read(event)
        whole = len(events) == 1 and began_at_rest and framing.at_rest
        if dialect.sole_text and whole and not self._inflater and self._max_bytes >= MAX_BYTES:
            self.repeat = Repeat.of(chunk, dialect.sole_text, self._reply)

    def _read(self, event: Event) -> None:
        reply = self._reply
        name, data = event
        self._lost_last_event = reply.produced = False
        try:
            if event is OVERSIZED:
                raise ShapeError
            if name == b"error":
                reply.fail(failure_of_event(_json_or_text(data)))
            elif not self._is_stream:
                self._dialect.read_body(data)
            elif data == b"[DONE]":
                self._dialect.read_done()
            elif data:
                self._dialect.read_event(data)
        except (ValueError, RecursionError) as error:
            reply.skipped_events += 1
            if isinstance(error, ShapeError):
                self._lost_last_event = reply.may_have_missed_output = True
                reply.pace.quiet_since = reply.now
        if reply.produced:
            reply.pace.output(reply.now)


def _json_or_text(data: bytes) -> object:
    try:
        return ANY_JSON.decode(data)
    except ValueError:
        return data.decode(errors="replace")
