"""Reports one attempt at an inference request to the ledger and to the scheduler.

A fault in measuring is counted, and the response goes on.
"""

from collections.abc import Mapping
from typing import Any

from msgspec.structs import replace

from sidecar.config.schema import Price
from sidecar.ledger.timeline import Timeline
from sidecar.ledger.tokens import lacks_counts
from sidecar.proxy.client import ClientConnection
from sidecar.proxy.headers import Header, has, only
from sidecar.proxy.overflow import cost_of
from sidecar.proxy.services import Services
from sidecar.proxy.upstream import ResponseHead
from sidecar.record import SERVED, Cause, Link, Record
from sidecar.scheduling.ticket import Ticket
from sidecar.stream.errors import Failure
from sidecar.stream.reader import ResponseReader
from sidecar.stream.repeats import Repeat
from sidecar.stream.usage import Usage

# The rest describe the operator's account there: cookies, organisation, rate limits.
_FROM_OVERFLOW = frozenset(
    {b"content-type", b"content-length", b"content-encoding", b"cache-control", b"date"}
    | {b"x-request-id", b"request-id", b"retry-after", b"x-should-retry"}
)


def ticket_for(timeline: Timeline, services: Services) -> Ticket:
    hints, deadline_at = timeline.hints, timeline.deadline_at
    # A header that lowers a request's class is no way round a pause of the class it left.
    left = hints.left_class
    left_a_pause = left is not None and services.admission.scheduler.queues[left].paused
    # A `repeated` link is a guess, so the deadline that it brings must refuse no request.
    if timeline.link is Link.REPEATED:
        deadline_at = hints.deadline_from(timeline.arrived_at)
    return Ticket(
        class_name=left if left and left_a_pause else timeline.class_name,
        arrived_at=timeline.uploaded_at,
        queued_at=timeline.uploaded_at,
        input_tokens=timeline.reply.ask.input_estimate or 0,
        tenant=hints.tenant if hints.trusted else None,
        deadline_at=deadline_at if hints.trusted else None,
    )


class Meter:
    def __init__(
        self, services: Services, client: ClientConnection, timeline: Timeline, ticket: Ticket
    ) -> None:
        self.timeline = timeline
        self.ticket = ticket
        self._services = services
        self._client = client
        self._reader: ResponseReader | None = None
        self._repeat: Repeat | None = None
        self._had_usable = False
        # The sum of the loop's stalls at two moments.
        self._lag_at_dispatch: float | None = None
        self._lag_at_first_token: float | None = None

    def dispatch(self, upstream: str, price: Price | None = None) -> None:
        """A price marks the overflow."""
        services = self._services
        if price is None:
            self._lag_at_dispatch = self._client.lag.total()
        try:
            services.tracker.dispatch(self.timeline, upstream, services.clock.now(), price)
        except Exception:
            services.observers.faults.report("measuring")

    def on_head(self, head: ResponseHead) -> None:
        timeline, limit = self.timeline, self._services.config.limits.max_parse_bytes
        dialect, account = timeline.route.dialect, self._client.account
        timeline.engine_answered(head.status)
        try:
            self._reader = ResponseReader(
                dialect, timeline.reply, head.status, head.by_name, limit, account
            )
        except Exception:
            self._stop_reading()

    def on_body(self, data: bytes, now: float) -> None:
        try:
            if self._repeat is None or not self._repeat.read(data, now):
                if self._reader is None:
                    self.timeline.unread_bytes_came(now)
                    return
                self._reader.feed(data, now)
                self._repeat = self._reader.repeat
            if not self._had_usable and self.timeline.reply.ask.stream:
                self._note_progress(now)
        except Exception:
            self._stop_reading()

    def on_end(self, now: float) -> None:
        try:
            if self._reader:
                self._reader.finish(now)
        except Exception:
            self._stop_reading()
        if self._reader is None:
            self.timeline.unread_body_ended(now)

    def on_withheld(self, head: ResponseHead, body: bytes) -> None:
        """A whole response that the client never gets."""
        now = self._services.clock.now()
        self.on_head(head)
        self.on_body(body, now)
        self.on_end(now)

    def requeue(self) -> None:
        """No upstream took the request on, so it waits for a slot again."""
        services = self._services
        if self.timeline.dispatched_at is not None:
            with services.observers.faults.contained("measuring"):
                services.tracker.recall(self.timeline, services.clock.now())
        self.ticket.avoid_its_upstream()
        services.admission.release(self.ticket, cost=0.0)

    def retry(
        self, link: Link, headers: Mapping[str, str], failure: Failure | None, prompt: list[Any]
    ) -> "Meter":
        """Ends this attempt, and returns the next."""
        services, now = self._services, self._services.clock.now()
        following = services.tracker.repeat(self.timeline, link, headers, now)
        self.ticket.avoid_its_upstream()
        self.end(failure, now, prompt)
        return Meter(services, self._client, following, replace(self.ticket, queued_at=now))

    def end(self, failure: Failure | None, now: float, prompt: list[Any]) -> None:
        """Closes its record, or has a tokenizer count it first, and gives up its slot."""
        services, timeline, ticket = self._services, self.timeline, self.ticket
        record: Record | None = None
        engine_wait = None
        # The most that our stalls held up the request or its first output, after dispatch.
        own_delay, until = 0.0, self._lag_at_first_token
        if self._lag_at_dispatch is not None:
            until = self._client.lag.total() if until is None else until
            own_delay = until - self._lag_at_dispatch

        def close(counted: Usage | None) -> None:
            nonlocal record
            services.tracker.end(timeline, failure, now)
            record = services.tracker.close(timeline, counted, own_delay)

        try:
            if (tokenizer := services.tokenizers.of(timeline)) and lacks_counts(timeline.reply):
                services.tokenizers.count(tokenizer, prompt, timeline.reply, then=close)
            else:
                close(None)
            engine_wait = timeline.seen_engine_wait()
        except Exception:
            services.observers.faults.report("measuring")
        # There is no outcome yet while a tokenizer counts.
        worked = timeline.outcome in SERVED if timeline.outcome else failure is None
        served = worked and timeline.generates
        cost = cost_of(timeline, record, ticket.reserved) if ticket.overflowed else None
        services.admission.release(ticket, served=served, engine_wait=engine_wait, cost=cost)

    def awaited_output(self) -> tuple[Cause, float] | None:
        """Which time limit applies to the engine's next output, and since when."""
        timeline, pace = self.timeline, self.timeline.reply.pace
        if timeline.dispatched_at is None:
            return None
        if not timeline.stream:
            return Cause.NON_STREAMING_TIMEOUT, timeline.dispatched_at
        if pace.quiet_since is None:
            return Cause.FIRST_TOKEN_TIMEOUT, timeline.dispatched_at
        # One event that we do not know may come long before a model has loaded.
        began = pace.first_at is not None or timeline.reply.unreadable
        return Cause.SILENCE_TIMEOUT if began else Cause.FIRST_TOKEN_TIMEOUT, pace.quiet_since

    def with_own_headers(self, headers: list[Header], *, streams: bool) -> list[Header]:
        timeline = self.timeline
        if remote := timeline.price is not None:
            headers = only(headers, _FROM_OVERFLOW)
        if timeline.upstream and (remote or self._services.overflow):
            headers.append((b"X-Sidecar-Served-By", b"overflow" if remote else b"local"))
        headers.append((b"X-Sidecar-Request-Id", timeline.id.encode()))
        for warning in timeline.hints.warnings:
            headers.append((b"X-Sidecar-Warning", warning.encode()))
        # Without this, an nginx in front holds tokens back and sends them in bursts.
        if streams and not has(headers, b"x-accel-buffering"):
            headers.append((b"X-Accel-Buffering", b"no"))
        return headers

    def _note_progress(self, now: float) -> None:
        services, reply = self._services, self.timeline.reply
        if reply.pace.first_at is None:
            if reply.opened_at == now:
                services.tracker.progressed(self.timeline, now)
            return
        self._had_usable = reply.first_usable_at is not None
        is_first_token = self._lag_at_first_token is None
        if self._had_usable or is_first_token:
            services.tracker.progressed(self.timeline, now)
        if is_first_token:
            self._lag_at_first_token = self._client.lag.total()
            services.admission.first_token(self.ticket)

    def _stop_reading(self) -> None:
        self._services.observers.faults.report("measuring")
        self._reader = self._repeat = None
        self.timeline.reading_failed()
