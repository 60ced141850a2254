"""Sends one call as an SDK would: with its retries, its back-off and its client's patience."""

import asyncio
import contextlib
import random
from collections.abc import Mapping

from sidecar.clock import Clock
from sidecar.ledger.timeline import Timeline
from sidecar.planning.replay.client import Client
from sidecar.planning.replay.schedule import MAX_RETRIES, ScheduledCall, backoff_s
from sidecar.planning.replay.tracker import FLIGHT_HEADER, Flight, ReplayTracker
from sidecar.proxy.upstream import ResponseHead
from sidecar.record import rfc3339

# As in the OpenAI and Anthropic SDKs.
_LONGEST_RETRY_AFTER = 60.0
_RETRIED_BELOW_500 = frozenset({408, 409, 429})
# For a request that was cut on its way to reach the sidecar.
_LAST_ARRIVAL = 0.02


class Sender:
    def __init__(self, client: Client, tracker: ReplayTracker, clock: Clock) -> None:
        self.clock = clock
        # A sidecar at the target would not give a call the class that it asked for.
        self.class_refused = False
        self._client = client
        self._tracker = tracker

    def wall_time(self, moment: float) -> float:
        return self.clock.wall() + moment - self.clock.now()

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
            flight.ended_at, flight.latest = self.clock.now(), None

    def end_tasks(self, name: str | None = None, *, has_result: bool = False) -> None:
        """The one named, or all. The sender is the application, so it knows when they are over."""
        tasks = self._tracker.tasks
        for task in [task for task in tasks.open if name in (None, task.name)]:
            tasks.end(task, self.clock.now(), "api", has_result=has_result)

    async def settle(self) -> None:
        """Closes every record, and gives the verdicts that were waiting for a retry."""
        await asyncio.sleep(_LAST_ARRIVAL)
        for flight in [flight for flight in self._tracker.expected.values() if flight.cut]:
            await flight.landed()
            del self._tracker.expected[flight.id]
        self.end_tasks()
        self._tracker.shut_down(self.clock.now())

    async def _attempts(
        self, flight: Flight, call: ScheduledCall, body: bytes, headers: dict[str, str]
    ) -> None:
        leaves_at = None if call.patience_s is None else flight.due + call.patience_s
        for retries in range(MAX_RETRIES + 1):
            counted = headers | {"X-Stainless-Retry-Count": str(retries)}
            try:
                head = await self._post(flight, body, counted, leaves_at)
            except TimeoutError:
                if not call.retries_on_timeout:
                    return
                head = None
            if head:
                self.class_refused |= any(
                    name.lower() == b"x-sidecar-warning" and b"X-Sidecar-Class" in value
                    for name, value in head.headers
                )
            pause = _pause_before_retry(head, retries)
            if pause is None or retries == MAX_RETRIES:
                return
            next_at = self.clock.now() + pause
            if call.retries_on_timeout and call.patience_s is not None:
                leaves_at = next_at + call.patience_s
            elif leaves_at is not None and next_at >= leaves_at:
                return
            await asyncio.sleep(pause)

    async def _post(
        self, flight: Flight, body: bytes, headers: dict[str, str], leaves_at: float | None
    ) -> ResponseHead | None:
        """Raises TimeoutError if nothing usable has come by `leaves_at`."""
        if leaves_at is None:
            return await self._client.post(flight, body, headers)

        async def leave(earlier: Timeline | None) -> None:
            await asyncio.sleep(leaves_at - self.clock.now())
            # Leaving before this attempt has arrived would leave no record of it.
            while (timeline := flight.latest) is None or timeline is earlier:
                flight.changed.clear()
                await flight.changed.wait()
            if timeline.reply.first_usable_at is None:
                limit.reschedule(0)

        async with asyncio.timeout(None) as limit:
            leaving = asyncio.create_task(leave(flight.latest))
            try:
                return await self._client.post(flight, body, headers)
            finally:
                leaving.cancel()


def _pause_before_retry(head: ResponseHead | None, retries: int) -> float | None:
    """None for no retry. No SDK retries a stream that breaks after it has begun."""
    if head is not None:
        usual = head.status >= 500 or head.status in _RETRIED_BELOW_500
        told = head.by_name.get("x-should-retry", "")
        if head.status < 400 or not {"true": True, "false": False}.get(told, usual):
            return None
        with contextlib.suppress(ValueError):
            if 0 < (asked := float(head.by_name.get("retry-after", ""))) <= _LONGEST_RETRY_AFTER:
                return asked
    return backoff_s(retries, random.uniform)
