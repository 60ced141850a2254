"""One run: starts each job when it is due, whatever became of the ones before it."""

import asyncio
import secrets
from collections import Counter
from collections.abc import Awaitable, Callable, Iterator

import msgspec

from sidecar.planning.replay.prompts import Prompts
from sidecar.planning.replay.result import CallResult, SendLag
from sidecar.planning.replay.schedule import Job, Schedule, ScheduledCall
from sidecar.planning.replay.sender import Sender
from sidecar.planning.replay.tracker import Flight
from sidecar.record import Outcome, rfc3339

# A job starts this early, so that neither its prompt nor its connection is part of its lag.
_HEAD_START = 0.15
_JOBS_IN_A_TURN = 64
# Between the clients of a closed loop, which could not all be read at one instant.
_STAGGER = 0.004
_PROGRESS_EVERY = 0.25
Action = Callable[["Run"], Awaitable[None]]


class Run:
    """Actions may use `elapsed`, `sleep_until`, `stop` and the counts."""

    def __init__(self, schedule: Schedule, sender: Sender, prompts: Prompts) -> None:
        self._schedule = schedule
        self._sender = sender
        self._clock = sender.clock
        self._prompts = prompts
        # A sidecar at the target must not join this run's tasks to another's.
        self._name = secrets.token_hex(4)
        # By the job's place in the schedule, and the call's in the job.
        self._flights: dict[tuple[int, int], Flight] = {}
        self._open: set[Flight] = set()
        self._started_at = self._clock.now() + _HEAD_START
        self.stopped: str | None = None
        self.stopping = asyncio.Event()
        # Of the calls that have ended.
        self.outcomes: Counter[Outcome | None] = Counter()

    @property
    def in_flight(self) -> int:
        now = self._clock.now()
        return sum(flight.due <= now for flight in self._open)

    def elapsed(self) -> float:
        """Seconds from the start, as in the result."""
        return self._clock.now() - self._started_at

    async def sleep_until(self, elapsed: float) -> None:
        # The loop's timers can be a little early.
        while (left := elapsed - self.elapsed()) > 0:  # noqa: ASYNC110
            await asyncio.sleep(left)

    def stop(self, reason: str) -> None:
        """Ends it now. What is in flight is recorded as interrupted."""
        self.stopped = self.stopped or reason
        self.stopping.set()

    async def send_all(self) -> None:
        jobs = enumerate(self._schedule.jobs)
        async with asyncio.TaskGroup() as group:
            if clients := self._schedule.concurrency:
                for client in range(clients):
                    group.create_task(self._one_after_another(jobs, client * _STAGGER))
                return
            for number, job in jobs:
                await self.sleep_until(job.at - _HEAD_START)
                group.create_task(self._do(number, job, job.at))
                # However far behind it is, the jobs already started must get their turn.
                if (number + 1) % _JOBS_IN_A_TURN == 0:
                    await asyncio.sleep(0)

    def cut(self) -> None:
        """Call it before cancelling `send_all`."""
        for flight in self._open:
            flight.cut = True

    def task_name(self, number: int) -> str:
        return f"replay-{self._name}-{number}"

    def lag(self, limit: float) -> SendLag:
        flights = self._flights.values()
        sent = [flight.sent_at - flight.due for flight in flights if flight.sent_at]
        # One that never arrived, as when sockets run out, was late for as long as it tried.
        read = [
            max(0.0, (flight.arrived_at or flight.ended_at or flight.due) - flight.due)
            for flight in flights
            if flight.arrived_at or not flight.cut
        ]
        return SendLag.of(sent, limit, read)

    def results(self) -> Iterator[CallResult]:
        for number, job in enumerate(self._schedule.jobs):
            for place, call in enumerate(job.calls):
                result = CallResult(call=call, job=number)
                flight = self._flights.get((number, place))
                if flight and (flight.records or not flight.cut):
                    result.records = sorted(flight.records, key=lambda record: record.attempt)
                    result.due_s = flight.due - self._started_at
                    result.ended_s = (flight.ended_at or self._clock.now()) - self._started_at
                    result.unfinished = flight.cut and not flight.completed
                yield result

    async def _one_after_another(self, jobs: Iterator[tuple[int, Job]], start: float) -> None:
        await self.sleep_until(start)
        for number, job in jobs:
            await self._do(number, job, self.elapsed())

    async def _do(self, number: int, job: Job, due: float) -> None:
        headers = self._headers(number, job, due)
        flights: list[Flight] = []
        sending: list[asyncio.Task[None]] = []
        async with asyncio.TaskGroup() as group:
            for place, call in enumerate(job.calls):
                body = msgspec.json.encode(self._prompts.body(call))
                if call.waits_for:
                    await asyncio.wait([sending[earlier] for earlier in call.waits_for])
                    # An application cannot go on without an answer that it was waiting for.
                    if not all(flights[earlier].completed for earlier in call.waits_for):
                        break
                    ended = max(flights[earlier].ended_at or 0.0 for earlier in call.waits_for)
                    due = max(due, ended - self._started_at + call.gap_s)
                else:
                    due += call.gap_s
                await self.sleep_until(due - _HEAD_START)
                flight = self._flights[number, place] = Flight(due=self._started_at + due)
                flights.append(flight)
                self._open.add(flight)
                sending.append(group.create_task(self._send(flight, call, body, headers)))
        if job.task is not None:
            has_result = all(flight.completed for flight in flights)
            self._sender.end_tasks(self.task_name(number), has_result=has_result)

    async def _send(
        self, flight: Flight, call: ScheduledCall, body: bytes, headers: dict[str, str]
    ) -> None:
        await self._sender.send(flight, call, body, headers)
        self._open.remove(flight)
        self.outcomes[flight.records[-1].outcome if flight.records else None] += 1

    def _headers(self, number: int, job: Job, due: float) -> dict[str, str]:
        headers = {}
        if job.tenant is not None:
            headers["X-Sidecar-Tenant"] = f"replay-{job.tenant}"
        if job.task is not None:
            headers["X-Sidecar-Task"] = self.task_name(number)
        if job.task_deadline_s is not None:
            deadline = self._sender.wall_time(self._started_at + due + job.task_deadline_s)
            headers["X-Sidecar-Task-Deadline"] = rfc3339(deadline)
        return headers


def show_progress(show: Callable[[str], None], total: int, label: str = "") -> Action:
    async def monitor(run: Run) -> None:
        while True:
            ended, in_flight = run.outcomes.total(), run.in_flight
            failed = ended - run.outcomes[Outcome.COMPLETED]
            counts = f"sent {ended + in_flight:,} of {total:,}, {in_flight:,} in flight"
            show(f"{label + ': ' if label else ''}{counts}, {failed:,} failed")
            await asyncio.sleep(_PROGRESS_EVERY)

    return monitor
