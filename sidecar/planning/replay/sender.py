"""Sends one call as an SDK would: with its retries, its back-off and its client's patience."""

import asyncio
import contextlib
import random
from collections.abc import Mapping
from typing import NamedTuple

from sidecar.clock import Clock
from sidecar.ledger.timeline import Timeline
from sidecar.planning.replay.client import Client
from sidecar.planning.replay.schedule import ScheduledCall
from sidecar.planning.replay.tracker import FLIGHT_HEADER, Flight, ReplayTracker
from sidecar.record import rfc3339

# As in the OpenAI and Anthropic SDKs.
MAX_RETRIES = 2
_FIRST_BACKOFF = 0.5
_LONGEST_RETRY_AFTER = 60.0
_RETRIED_BELOW_500 = frozenset({408, 409, 429})


class _Again(NamedTuple):
    asked_pause: float | None = None


class Sender:
    def __init__(self, client: Client, tracker: ReplayTracker, clock: Clock) -> None:
        # A sidecar at the target would not give a call the class that it asked for.
        self.class_refused = False
        self._client = client
        self._tracker = tracker
        self._clock = clock

    def wall_time(self, moment: float) -> float:
        return self._clock.wall() + moment - self._clock.now()

    async def send(
        self, flight: Flight, call: ScheduledCall, body: bytes, headers: Mapping[str, str]
    ) -> None:
        """It leaves when it is due, and this returns once its records are closed."""
        due = self.wall_time(flight.due)
        headers = {
            **headers,
            FLIGHT_HEADER: flight.id,
            "Idempotency-Key": flight.id,
            "X-Sidecar-Class": call.class_name,
            # Every time in its record then counts from when it was due, however late it left.
            "X-Request-Start": f"t={due:.6f}",
        }
        if call.deadline_s is not None:
            headers["X-Sidecar-Deadline"] = rfc3339(due + call.deadline_s)
        self._tracker.expected[flight.id] = flight
        try:
            await self._attempts(flight, call, body, headers)
            await flight.landed()
        finally:
            # A request that was cut on its way may yet arrive, and must still be recognised.
            if not flight.cut:
                del self._tracker.expected[flight.id]
            flight.ended_at, flight.latest = self._clock.now(), None

    async def _attempts(
        self, flight: Flight, call: ScheduledCall, body: bytes, headers: dict[str, str]
    ) -> None:
        leaves_at = None if call.patience_s is None else flight.due + call.patience_s
        for retries in range(MAX_RETRIES + 1):
            counted = headers | {"X-Stainless-Retry-Count": str(retries)}
            try:
                again = await self._within_patience(flight, body, counted, leaves_at)
            except TimeoutError:
                again = _Again() if call.retries_on_timeout else None
            if again is None or retries == MAX_RETRIES:
                return
            pause = again.asked_pause or _FIRST_BACKOFF * 2**retries * random.uniform(0.75, 1)
            next_at = self._clock.now() + pause
            if call.retries_on_timeout and call.patience_s is not None:
                leaves_at = next_at + call.patience_s
            elif leaves_at is not None and next_at >= leaves_at:
                return
            await asyncio.sleep(pause)

    async def _within_patience(
        self, flight: Flight, body: bytes, headers: dict[str, str], leaves_at: float | None
    ) -> _Again | None:
        if leaves_at is None:
            return await self._post(flight, body, headers)
        async with asyncio.timeout(None) as limit:
            leaving = asyncio.create_task(self._leave(flight, flight.latest, leaves_at, limit))
            try:
                return await self._post(flight, body, headers)
            finally:
                leaving.cancel()

    async def _leave(
        self, flight: Flight, earlier: Timeline | None, moment: float, limit: asyncio.Timeout
    ) -> None:
        await asyncio.sleep(moment - self._clock.now())
        # Leaving before this attempt has arrived would leave no record of it.
        while (timeline := flight.latest) is None or timeline is earlier:
            flight.changed.clear()
            await flight.changed.wait()
        if timeline.reply.first_usable_at is None:
            limit.reschedule(0)

    async def _post(self, flight: Flight, body: bytes, headers: dict[str, str]) -> _Again | None:
        head = await self._client.post(flight, body, headers)
        if head is None:
            return _Again()
        self.class_refused |= any(
            name.lower() == b"x-sidecar-warning" and b"X-Sidecar-Class" in value
            for name, value in head.headers
        )
        # No SDK retries a stream that breaks after it has begun.
        return _retry_for(head.status, head.by_name) if head.status >= 400 else None


def _retry_for(status: int, headers: Mapping[str, str]) -> _Again | None:
    usual = status >= 500 or status in _RETRIED_BELOW_500
    told = {"true": True, "false": False}.get(headers.get("x-should-retry", ""), usual)
    if not told:
        return None
    with contextlib.suppress(ValueError):
        if 0 < (asked := float(headers.get("retry-after", ""))) <= _LONGEST_RETRY_AFTER:
            return _Again(asked)
    return _Again()
