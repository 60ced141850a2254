"""One run: starts each job when it is due, whatever became of the ones before it."""

import asyncio
import heapq
import secrets
from collections import Counter
from collections.abc import Awaitable, Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass

import msgspec

from sidecar.clock import Clock
from sidecar.planning.replay.prompts import Prompts
from sidecar.planning.replay.result import CallResult, SendLag
from sidecar.planning.replay.schedule import Job, ScheduledCall
from sidecar.planning.replay.sender import Sender
from sidecar.planning.replay.tracker import Flight, ReplayTracker
from sidecar.record import Outcome, rfc3339

# A job starts this early, so that neither its prompt nor its connection is part of its lag.
HEAD_START = 0.15
_JOBS_IN_A_TURN = 64
# Between the workers of a closed loop, which could not all be read at one instant.
_STAGGER = 0.004
Action = Callable[["Run"], Awaitable[None]]


@dataclass(slots=True)
class _Begun:
    job: Job
    # One for each call that was sent, in order.
    flights: list[Flight]
    failed: bool = False


class Run:
    """Actions may use `elapsed`, `sleep_until`, `stop` and the counts."""

    def __init__(
        self, sender: Sender, tracker: ReplayTracker, clock: Clock, prompts: Prompts, model: str
    ) -> None:
        self.started_at = clock.now() + HEAD_START
        self.stopped: str | None = None
        self.stopping = asyncio.Event()
        # Of the calls that have ended.
        self.outcomes: Counter[Outcome | None] = Counter()
        self._sender = sender
        self._tracker = tracker
        self._clock = clock
        self._prompts = prompts
        self._model = model
        # A sidecar at the target must not join this run's tasks to another's.
        self._name = secrets.token_hex(4)
        self._begun: list[_Begun] = []
        self._handed_over = 0
        # A heap of the times of those that may still be waiting in the pacer.
        self._early: list[float] = []

    @property
    def sent(self) -> int:
        while self._early and self._early[0] <= self._clock.now():
            heapq.heappop(self._early)
        return self._handed_over - len(self._early)

    @property
    def in_flight(self) -> int:
        return self.sent - self.outcomes.total()

    def elapsed(self) -> float:
        """Seconds from the start, as in the result."""
        return self._clock.now() - self.started_at

    async def sleep_until(self, elapsed: float) -> None:
        # The loop's timers can be a little early.
        while (left := elapsed - self.elapsed()) > 0:  # noqa: ASYNC110
            await asyncio.sleep(left)

    def stop(self, reason: str) -> None:
        """Ends it now. What is in flight is recorded as interrupted."""
        self.stopped = self.stopped or reason
        self.stopping.set()

    async def open_loop(self, jobs: Iterable[Job]) -> None:
        async with asyncio.TaskGroup() as group:
            for number, job in enumerate(jobs, 1):
                await self.sleep_until(job.at - HEAD_START)
                group.create_task(self._do(self._begin(job), job.at))
                # However far behind it is, the jobs already started must get their turn.
                if number % _JOBS_IN_A_TURN == 0:
                    await asyncio.sleep(0)

    async def closed_loop(self, jobs: Iterator[Job], concurrency: int) -> None:
        """Each job is due when one before it ends, and its own time is ignored."""

        async def work(start: float) -> None:
            await self.sleep_until(start)
            for job in jobs:
                await self._do(self._begin(job), self.elapsed())

        async with asyncio.TaskGroup() as group:
            for worker in range(concurrency):
                group.create_task(work(worker * _STAGGER))

    def cut(self) -> None:
        """Call it before cancelling the loop."""
        for flight in self._flights():
            flight.cut = flight.ended_at is None

    def task_name(self, number: int) -> str:
        return f"replay-{self._name}-{number}"

    def end_task(self, number: int, *, has_result: bool) -> None:
        """The sender is the application here, so it knows when a task is over."""
        tasks, name = self._tracker.tasks, self.task_name(number)
        for task in [task for task in tasks.open if task.name == name]:
            tasks.end(task, self._clock.now(), "api", has_result=has_result)

    def lag(self, limit: float) -> SendLag:
        flights = list(self._flights())
        sent = [flight.sent_at - flight.due for flight in flights if flight.sent_at]
        # One that never arrived, as when sockets run out, was late for as long as it tried.
        read = [
            max(0.0, (flight.arrived_at or flight.ended_at or flight.due) - flight.due)
            for flight in flights
            if flight.arrived_at or not flight.cut
        ]
        return SendLag.of(sent, limit, read)

    def results(self, scheduled: Sequence[Job]) -> list[CallResult]:
        never_begun = [_Begun(job, []) for job in scheduled[len(self._begun) :]]
        results = []
        for number, begun in enumerate((*self._begun, *never_begun)):
            for place, call in enumerate(begun.job.calls):
                result = CallResult(call=call, job=number, task=begun.job.task)
                flight = begun.flights[place] if place < len(begun.flights) else None
                if flight and (flight.records or not flight.cut):
                    result.records = sorted(flight.records, key=lambda record: record.attempt)
                    result.due_s = flight.due - self.started_at
                    result.ended_s = (flight.ended_at or self._clock.now()) - self.started_at
                    result.unfinished = flight.cut and not flight.completed
                else:
                    result.unfinished = not begun.failed
                results.append(result)
        return results

    def _flights(self) -> Iterator[Flight]:
        return (flight for begun in self._begun for flight in begun.flights)

    def _begin(self, job: Job) -> int:
        self._begun.append(_Begun(job, []))
        return len(self._begun) - 1

    async def _do(self, number: int, due: float) -> None:
        begun = self._begun[number]
        job, flights, headers = begun.job, begun.flights, self._headers(number, due)
        sending: list[asyncio.Task[None]] = []
        async with asyncio.TaskGroup() as group:
            for call in job.calls:
                body = self._body(call)
                if call.waits_for:
                    await asyncio.wait([sending[place] for place in call.waits_for])
                    # An application cannot go on without an answer that it was waiting for.
                    if not all(flights[place].completed for place in call.waits_for):
                        begun.failed = True
                        break
                    ended = max(flights[place].ended_at or 0.0 for place in call.waits_for)
                    due = max(due, ended - self.started_at + call.gap_s)
                else:
                    due += call.gap_s
                await self.sleep_until(due - HEAD_START)
                flights.append(flight := Flight(due=self.started_at + due))
                if len(job.calls) == 1:
                    await self._send(flight, call, body, headers)
                else:
                    sending.append(group.create_task(self._send(flight, call, body, headers)))
        if job.task is not None:
            self.end_task(number, has_result=all(flight.completed for flight in flights))

    async def _send(
        self, flight: Flight, call: ScheduledCall, body: bytes, headers: dict[str, str]
    ) -> None:
        self._handed_over += 1
        heapq.heappush(self._early, flight.due)
        await self._sender.send(flight, call, body, headers)
        self.outcomes[flight.records[-1].outcome if flight.records else None] += 1

    def _body(self, call: ScheduledCall) -> bytes:
        prompts = self._prompts
        body = prompts.body(self._model, prompts.text(call), call.output_tokens, stream=call.stream)
        return msgspec.json.encode(body)

    def _headers(self, number: int, due: float) -> dict[str, str]:
        job, headers = self._begun[number].job, {}
        if job.tenant is not None:
            headers["X-Sidecar-Tenant"] = f"replay-{job.tenant}"
        if job.task is not None:
            headers["X-Sidecar-Task"] = self.task_name(number)
        if job.task_deadline_s is not None:
            deadline = self._sender.wall_time(self.started_at + due + job.task_deadline_s)
            headers["X-Sidecar-Task-Deadline"] = rfc3339(deadline)
        return headers
