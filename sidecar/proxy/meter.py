"""Measures one inference request. A fault in here is counted, and the response goes on."""

from collections.abc import Callable, Mapping

from sidecar.ledger.timeline import Timeline
from sidecar.ledger.tracker import Tracker
from sidecar.observers import Faults
from sidecar.proxy.headers import Header, has, only, without
from sidecar.proxy.unread import Lag
from sidecar.proxy.upstream import ResponseHead
from sidecar.stream.budget import Account
from sidecar.stream.reader import ResponseReader
from sidecar.stream.repeats import Repeat

# The rest describe the operator's account there: cookies, organisation, rate limits.
_FROM_OVERFLOW = frozenset(
    {b"content-type", b"content-length", b"content-encoding", b"cache-control", b"date"}
    | {b"x-request-id", b"request-id", b"retry-after", b"x-should-retry"}
)


class Meter:
    __slots__ = (
        "_account",
        "_faults",
        "_had_token",
        "_had_usable",
        "_lag",
        "_lag_at_dispatch",
        "_lag_at_first_token",
        "_max_parse_bytes",
        "_reader",
        "_repeat",
        "_tracker",
        "on_first_token",
        "tells_route",
        "timeline",
    )

    def __init__(
        self,
        timeline: Timeline,
        tracker: Tracker,
        faults: Faults,
        max_parse_bytes: int,
        account: Account,
        lag: Lag,
    ) -> None:
        self.timeline = timeline
        # Set where an overflow is configured, so that every response says which route it took.
        self.tells_route = False
        self.on_first_token: Callable[[], None] | None = None
        self._tracker = tracker
        self._faults = faults
        self._max_parse_bytes = max_parse_bytes
        self._account = account
        self._reader: ResponseReader | None = None
        self._repeat: Repeat | None = None
        self._had_token = self._had_usable = False
        self._lag = lag
        self._lag_at_dispatch: float | None = None
        self._lag_at_first_token: float | None = None

    def on_dispatch(self) -> None:
        self._lag_at_dispatch = self._lag.total()

    def own_delay(self) -> float:
        """The most that our stalls held the request or its first output up, after dispatch."""
        start, end = self._lag_at_dispatch, self._lag_at_first_token
        if start is None:
            return 0.0
        return (self._lag.total() if end is None else end) - start

    def with_own_headers(self, headers: list[Header], *, streams: bool) -> list[Header]:
        remote = self.timeline.price is not None
        headers = only(headers, _FROM_OVERFLOW) if remote else headers
        headers = without(headers, {b"x-sidecar-request-id", b"x-sidecar-served-by"})
        if self.tells_route and self.timeline.upstream:
            headers.append((b"X-Sidecar-Served-By", b"overflow" if remote else b"local"))
        headers.append((b"X-Sidecar-Request-Id", self.timeline.id.encode()))
        headers += ((b"X-Sidecar-Warning", text.encode()) for text in self.timeline.hints.warnings)
        # Without this, an nginx in front holds tokens back and sends them in bursts.
        if streams and not has(headers, b"x-accel-buffering"):
            headers.append((b"X-Accel-Buffering", b"no"))
        return headers

    def on_head(self, head: ResponseHead, headers: Mapping[str, str]) -> None:
        timeline = self.timeline
        dialect, reply = timeline.route.dialect, timeline.reply
        timeline.engine_answered(head.status)
        try:
            self._reader = ResponseReader(
                dialect, reply, head.status, headers, self._max_parse_bytes, self._account
            )
        except Exception:
            self._give_up()

    def on_body(self, data: bytes, now: float) -> None:
        try:
            if self._repeat is None or not self._repeat.read(data, now):
                if self._reader is None:
                    self.timeline.reply.pace.quiet_since = now
                    return
                self._reader.feed(data, now)
                self._repeat = self._reader.repeat
            if not self._had_usable:
                self._note_progress(now)
        except Exception:
            self._give_up()

    def on_end(self, now: float) -> None:
        try:
            if self._reader:
                self._reader.finish(now)
        except Exception:
            self._give_up()
        if self._reader is None:
            self.timeline.reply.pace.last_at = now

    def _note_progress(self, now: float) -> None:
        reply = self.timeline.reply
        if not reply.ask.stream:
            return
        if reply.pace.first_at is None:
            if reply.opened_at == now:
                self._tracker.progressed(self.timeline, now)
            return
        self._had_usable = reply.first_usable_at is not None
        if self._had_usable or not self._had_token:
            self._tracker.progressed(self.timeline, now)
        if not self._had_token:
            self._had_token, self._lag_at_first_token = True, self._lag.total()
            if self.on_first_token:
                self.on_first_token()

    def _give_up(self) -> None:
        self._faults.report("measuring")
        self._reader = self._repeat = None
        self.timeline.reply.unreadable = True
