"""Saves open tasks, a row for each.

A successor owns every task from the moment that it takes over. The replaced sidecar only tells it
of each call that begins or ends there, so calls may run in both and are judged in one.
"""

from collections.abc import Callable, Iterator

import msgspec

from sidecar.clock import Clock
from sidecar.journal.journal import Journal
from sidecar.ledger.chains import Step
from sidecar.ledger.saved_task import SavedTask
from sidecar.ledger.task import Task
from sidecar.ledger.task_calls import CallEnd, CallStart
from sidecar.ledger.tracker import Tracker
from sidecar.saved_state.part import Part, Row, Sharing


class _Open(msgspec.Struct, tag="open"):
    task: SavedTask
    steps: list[Step]
    # One moment on both clocks.
    now: float
    wall: float


class _Began(msgspec.Struct, tag="began"):
    if_new: SavedTask
    call: CallStart


class _Ended(msgspec.Struct, tag="ended"):
    call: CallEnd
    steps: list[Step]


_encode = msgspec.msgpack.encode


class TasksPart(Part):
    name = "tasks"
    sharing = Sharing.EXCLUSIVE

    def __init__(
        self,
        tracker: Tracker,
        journal: Journal | None,
        clock: Clock,
        default_class: Callable[[], str],
    ) -> None:
        self._journal = journal
        self._tasks, self._chains, self._hasher = tracker.tasks, tracker.chains, tracker.hasher
        self._clock, self._default_class = clock, default_class
        self._send: Callable[[str, bytes | None], None] | None = None
        # By id, until the handover is complete.
        self._received: dict[str, Task] = {}
        # By the ids of the calls that run in replaced sidecars.
        self._remote: dict[str, tuple[Task, CallStart]] = {}

    def changes(self) -> Iterator[Row]:
        self._received.clear()
        if self._tasks.changed is None and not self._send:
            self.begin_again()
        changed = self._tasks.changed or {}
        for task_id in [*changed]:
            if task := changed.pop(task_id, None):
                yield task_id, None if task.ended_by else self._row(task)

    def begin_again(self) -> None:
        if self._tasks.changed is None:
            self._tasks.changed = {}
        self._tasks.changed.update((task.id, task) for task in self._tasks.open)

    def ahead(self) -> Iterator[Row]:
        if self._tasks.changed is None:
            self.begin_again()
        return ((task.id, self._row(task)) for task in [*self._tasks.open] if not task.ended_by)

    def stopped(self) -> None:
        """No sidecar may ever follow, so each open task gets a row, which its end replaces."""
        if self._journal and not self._send:
            for task in self._tasks.open:
                so_far = SavedTask.of(task, self._hasher).task()
                so_far.end(self._clock.now(), "shutdown")
                self._journal.task_left_open(so_far.record())

    def set_kept(self, is_kept: bool) -> None:
        self._tasks.are_kept = is_kept

    def restore(self, key: str, body: bytes) -> None:
        row, now = msgspec.msgpack.decode(body, type=_Open), self._clock.now()
        saved_at = now - max(0.0, self._clock.wall() - row.wall)
        task = row.task.task(shift=saved_at - row.now)
        for call in [*task.in_flight.values()]:
            assert isinstance(call, CallStart)
            task.count_end(CallEnd.unknown(call, saved_at))
        self._forget_received(key)
        if self._tasks.by_saved_name(task.caller, task.name, self._hasher):
            # Its later calls came here while the sidecar that saved it was still running.
            self._tasks.report_unfinished(task, now)
        else:
            self._add(task, row.steps)

    def receive(self, key: str, body: bytes | None) -> None:
        """Both sidecars are on one machine, and so on one clock."""
        message = body and msgspec.msgpack.decode(body, type=_Open | _Began | _Ended)
        if isinstance(message, _Began):
            self._began(message)
        elif isinstance(message, _Ended):
            self._ended(message)
        else:
            # Should this sidecar fail to start, they are not its own to end.
            self._tasks.are_kept = True
            self._forget_received(key)
            if message:
                self._received[key] = task = message.task.task()
                self._add(task, message.steps)
                for call in task.in_flight.values():
                    assert isinstance(call, CallStart)
                    self._remote[call.id] = task, call

    def predecessor_gone(self) -> None:
        for _, call in [*self._remote.values()]:
            self._ended(_Ended(CallEnd.unknown(call, self._clock.now()), []))

    def hand_over(self, send: Callable[[str, bytes | None], None]) -> None:
        self._send = send
        self._tasks.hand_over(self)

    def call_began(self, if_new: Task, call: CallStart) -> None:
        self._tell(_Began(SavedTask.of(if_new, self._hasher), call))

    def call_ended(self, task: Task, call: CallEnd) -> None:
        self._tell(_Ended(call, self._steps(task)[-1:]))

    def _tell(self, message: _Began | _Ended) -> None:
        if self._send:
            self._send("", _encode(message))

    def _began(self, message: _Began) -> None:
        self._tell(message)
        saved, now = message.if_new, self._clock.now()
        if (task := self._tasks.by_saved_name(saved.caller, saved.name, self._hasher)) is None:
            self._add(task := saved.task(), [])
        self._remote[message.call.id] = task, message.call
        self._tasks.count_start(task, message.call, now)

    def _ended(self, message: _Ended) -> None:
        if found := self._remote.pop(message.call.id, None):
            for step in message.steps:
                self._chains.restore(step)
            self._tasks.count_end(found[0], message.call, self._clock.now())

    def _add(self, task: Task, steps: list[Step]) -> None:
        if task.class_name not in self._tasks.classes:
            task.class_name = self._default_class()
        self._tasks.restore(task, self._hasher, self._clock.now())
        for step in steps:
            self._chains.restore(step)

    def _forget_received(self, task_id: str) -> None:
        if (task := self._received.pop(task_id, None)) and not task.ended_by:
            for call_id in task.in_flight:
                self._remote.pop(call_id, None)
            self._tasks.forget(task)

    def _steps(self, task: Task) -> list[Step]:
        return self._chains.steps.get((task.caller, task.name), [])

    def _row(self, task: Task) -> bytes:
        saved, clock = SavedTask.of(task, self._hasher), self._clock
        return _encode(_Open(saved, self._steps(task), clock.now(), clock.wall()))
