"""The sidecar's own tracker, told which call each request serves."""

import asyncio
import secrets
from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any

from sidecar.ledger.timeline import Timeline
from sidecar.ledger.tracker import Arrival, Tracker
from sidecar.record import Cause, Link, Outcome, Record
from sidecar.stream.reply import Reply, Usage

FLIGHT_HEADER = "x-sidecar-flight"
# The proxy keeps these to itself, but the target may be a sidecar that schedules by them.
_PASSED_ON = tuple(
    f"x-sidecar-{name}" for name in ("class", "deadline", "task", "task-deadline", "tenant")
)
_NO_ANSWER = (Cause.REASONING_ONLY, Cause.EMPTY)
_CLIENT_LEFT = (Outcome.ABANDONED, Outcome.CANCELLED)


@dataclass(slots=True, eq=False, kw_only=True)
class Flight:
    """One call on its way. Its times are the clock's."""

    due: float
    # A real prompt: its answer is kept, and judged as any other would be.
    real: bool = False
    id: str = field(default_factory=lambda: secrets.token_hex(16))
    # When its first attempt left the sender, and when the sidecar had read all of that.
    sent_at: float | None = None
    arrived_at: float | None = None
    ended_at: float | None = None
    # Until the call ends, for a look at how far it has got.
    latest: Timeline | None = None
    open_attempts: int = 0
    records: list[Record] = field(default_factory=list)
    # The run ended first.
    cut: bool = False
    text: str = ""
    changed: asyncio.Event = field(default_factory=asyncio.Event)

    @property
    def completed(self) -> bool:
        return any(record.outcome is Outcome.COMPLETED for record in self.records)

    async def landed(self) -> None:
        while self.open_attempts:
            self.changed.clear()
            await self.changed.wait()


class ReplayTracker(Tracker):
    def __init__(self, *arguments: Any) -> None:
        super().__init__(*arguments)
        self.expected: dict[str, Flight] = {}
        self._flights: dict[Timeline, Flight] = {}

    def arrive(self, arrival: Arrival) -> Timeline:
        timeline, headers = super().arrive(arrival), arrival.headers
        if flight := self.expected.get(headers.get(FLIGHT_HEADER, "")):
            timeline.hints.passed_on = tuple(
                (name.encode(), headers[name].encode()) for name in _PASSED_ON if name in headers
            )
            flight.arrived_at = flight.arrived_at or arrival.uploaded_at
            self._join(flight, timeline)
        return timeline

    def repeat(
        self, earlier: Timeline, link: Link, headers: Mapping[str, str], now: float
    ) -> Timeline:
        timeline = super().repeat(earlier, link, headers, now)
        if flight := self._flights.get(earlier):
            self._join(flight, timeline)
        return timeline

    def close(
        self, timeline: Timeline, counted: Usage | None = None, own_delay: float = 0.0
    ) -> Record:
        flight = self._flights.pop(timeline, None)
        if flight is None:
            return super().close(timeline, counted, own_delay)
        reply = timeline.reply
        if flight.cut and timeline.outcome in _CLIENT_LEFT:
            # No user left, and a cancellation would excuse it from its verdicts.
            timeline.outcome, timeline.cause = Outcome.INTERRUPTED, Cause.SHUTDOWN
        elif not flight.real and timeline.cause in _NO_ANSWER and reply.finish_reason == "length":
            # Our own limit ended it, so the engine did all that it was asked.
            timeline.outcome = Outcome.COMPLETED
            reply.pace.last_at = reply.pace.last_at or timeline.ended_at
        if flight.real and (choice := reply.choices.get(0)):
            flight.text = "".join(choice.answer.parts or ())
        try:
            flight.records.append(record := super().close(timeline, counted, own_delay))
        finally:
            flight.open_attempts -= 1
            flight.changed.set()
        return record

    def _join(self, flight: Flight, timeline: Timeline) -> None:
        if flight.real:
            ask = timeline.reply.ask
            thinking = self.models.thinking(ask.model, timeline.route.path)
            limit = self._config.limits.max_parse_bytes
            timeline.reply = Reply(ask, thinking, timeline.reply.pace, keep_characters=limit)
        self._flights[timeline] = flight
        flight.latest = timeline
        flight.open_attempts += 1
        flight.changed.set()
