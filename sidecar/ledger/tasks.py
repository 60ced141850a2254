"""Groups requests into tasks, ends them, and gives each one verdict."""

import math
import secrets
from collections import OrderedDict
from collections.abc import Iterable
from itertools import chain
from typing import Protocol

from sidecar.config.schema import Limits
from sidecar.ledger.agenda import Agenda
from sidecar.ledger.hashed_names import is_stand_in, stand_in
from sidecar.ledger.rules import Rules
from sidecar.ledger.task import Task
from sidecar.ledger.task_calls import CallEnd, CallStart
from sidecar.ledger.task_time import TaskTime
from sidecar.ledger.timeline import Timeline
from sidecar.observers import Observer, Workaround
from sidecar.record import Hasher, Record, Verdict

# A task that a sidecar ended for one of these reasons may yet succeed elsewhere.
LET_GO = ("evicted", "shutdown")


class Successor(Protocol):
    """The sidecar that has taken the tasks over, and must hear of the calls that run here."""

    def call_began(self, if_new: Task, call: CallStart) -> None:
        """`if_new` is the task to begin, should it have none of that name."""

    def call_ended(self, task: Task, call: CallEnd) -> None: ...


class Tasks:
    _new_task: type[Task] = Task
    # False where something else holds them for the next sidecar.
    can_be_saved = True

    def __init__(self, rules: Rules, limits: Limits, observer: Observer) -> None:
        self._idle, self._limits = rules.task_idle, limits
        # A reload adds to these, because an open task may be of a class that it removes.
        self.classes = dict(rules.classes)
        self._observer = observer
        # By caller and name, least recently active first.
        self._open: OrderedDict[tuple[str, str], Task] = OrderedDict()
        self._recent: OrderedDict[str, Task] = OrderedDict()
        self._agenda: Agenda[Task] = Agenda()
        # Inferred tasks with one call so far. Most never get another, so they are evicted first.
        self._single_calls: OrderedDict[Task, None] = OrderedDict()
        # If a dict is put here, each task that changes or ends goes to its end, by id.
        self.changed: dict[str, Task] | None = None
        # Another sidecar will go on with the open ones, so a stop does not end them.
        self.are_kept = False
        self._successor: Successor | None = None
        # The open ones by the stand-ins for their names, from when that is first asked for.
        self._by_stand_in: dict[tuple[str, str], Task] | None = None
        # Set once a task has been restored, which is known by a stand-in for its name.
        self._names_hasher: Hasher | None = None

    @property
    def open(self) -> Iterable[Task]:
        return self._open.values()

    def all(self) -> Iterable[Task]:
        return chain(self._open.values(), self._recent.values())

    def get(self, caller: str, name: str) -> Task | None:
        """If it is open."""
        task = self._open.get((caller, name))
        if task is None and self._names_hasher and name:
            task = self._open.pop((caller, stand_in(self._names_hasher, "task", name)), None)
            if task:
                task.name, self._open[caller, name] = name, task
        return task

    def by_saved_name(self, caller: str, name: str, hasher: Hasher) -> Task | None:
        """The open task that has this name, or whose name this stands in for."""
        if self._by_stand_in is None:
            self._names_hasher = hasher
            self._by_stand_in = {self._stand_in_key(task): task for task in self.open}
        return self._by_stand_in.get((caller, stand_in(hasher, "task", name)))

    def find(self, name_or_id: str) -> list[Task]:
        """The latest task of this name for each caller; of open ones only, if there are any."""
        names = {
            name_or_id,
            self._names_hasher and stand_in(self._names_hasher, "task", name_or_id),
        }
        for tasks in (self._open.values(), self._recent.values()):
            if found := {t.caller: t for t in tasks if t.name in names or t.id == name_or_id}:
                return list(found.values())
        return []

    def call_began(self, caller: str, name: str, timeline: Timeline, now: float) -> Task:
        if earlier := self.get(caller, name):
            self._review(earlier, timeline.arrived_at)
        if task := self._open.get((caller, name)):
            self._single_calls.pop(task, None)
            if task.tenant and is_stand_in(task.tenant):
                task.tenant = timeline.hints.tenant or task.tenant
        else:
            self._add(task := self._begin(caller, name, timeline), now)
        if self._successor:
            if_new = self._begin(caller, name, timeline) if task.requests else task
            self._successor.call_began(if_new, CallStart.of(timeline))
        task.call_began(timeline)
        self.touch(caller, name, now)
        return task

    def call_ended(self, task: Task, timeline: Timeline, record: Record, now: float) -> None:
        self.count_end(task, CallEnd.of(timeline, record, now), now)

    def count_start(self, task: Task, call: CallStart, now: float) -> None:
        """Of a call that runs in a replaced sidecar."""
        if task.requests:
            self._single_calls.pop(task, None)
        task.count_start(call)
        self.touch(task.caller, task.name, now)

    def count_end(self, task: Task, call: CallEnd, now: float) -> None:
        if self._successor:
            self._successor.call_ended(task, call)
        if task.ended_by is None:
            task.count_end(call)
            self._after_call(task, now)

    def touch(self, caller: str, name: str, now: float) -> None:
        if task := self.get(caller, name):
            task.last_active_at = now
            self._open.move_to_end((caller, name))
            self._note_change(task)
            self._review(task, now)

    def restore(self, task: Task, hasher: Hasher, now: float) -> None:
        """Takes in another sidecar's open task. Nothing is decided until time next advances."""
        self._names_hasher = hasher
        self._add(task, now)
        self._note_change(task)
        self._agenda.schedule(task, 0, now)

    def report_unfinished(self, task: Task, now: float) -> None:
        """Another sidecar's part of a task that goes on here, where it will get its verdict."""
        task.end(now, "shutdown")
        self._observer.task_ended(task.record())

    def forget(self, task: Task) -> None:
        """The sidecar that it was restored from has changed or ended it since."""
        task.ended_by = "shutdown"
        self._remove(task)

    def hand_over(self, successor: Successor) -> None:
        """From now on the tasks here are only copies, which nobody is told of."""
        self._successor, self._observer, self.changed = successor, Observer(), None

    def advance(self, now: float) -> None:
        for task in self._agenda.take_due(now):
            if task.ended_by is None:
                self._review(task, now)

    def end(self, task: Task, now: float, by: str, *, has_result: bool | None = None) -> None:
        task.end(now, by, has_result=has_result)
        self._remove(task)
        self._recent[task.id] = task
        if len(self._recent) > self._limits.recent_requests:
            self._recent.popitem(last=False)
        if task.result_at is not None:
            limit = self._limit(task)
            if_in_time = (
                Verdict.UNMEASURED if task.began_unseen and limit < math.inf else Verdict.MET
            )
            self._give(task, if_in_time if task.result_at <= limit else Verdict.MISSED)
        elif task.failed_at is not None and by not in LET_GO:
            self._give(task, Verdict.MISSED)
        self._observer.task_ended(task.record())

    def mark(self, task: Task, *, accepted: bool) -> None:
        task.accepted = accepted
        self._observer.task_marked(task.record())

    def _add(self, task: Task, now: float) -> None:
        if len(self._open) >= self._limits.max_tasks:
            self._observer.worked_around(Workaround.TASK_EVICTED)
            self.end(next(iter(self._single_calls or self._open.values())), now, "evicted")
        self._open[task.caller, task.name] = task
        if self._by_stand_in is not None:
            self._by_stand_in[self._stand_in_key(task)] = task
        if task.inferred and task.calls <= 1:
            self._single_calls[task] = None

    def _remove(self, task: Task) -> None:
        del self._open[task.caller, task.name]
        self._single_calls.pop(task, None)
        if self._by_stand_in:
            self._by_stand_in.pop(self._stand_in_key(task), None)
        self._note_change(task)

    def _stand_in_key(self, task: Task) -> tuple[str, str]:
        assert self._names_hasher
        return task.caller, stand_in(self._names_hasher, "task", task.name)

    def _note_change(self, task: Task) -> None:
        if self.changed is not None:
            self.changed.pop(task.id, None)
            self.changed[task.id] = task

    def _after_call(self, task: Task, now: float) -> None:
        if task.has_answer and not task.in_flight:
            self.end(task, now, "answer")
        else:
            self.touch(task.caller, task.name, now)

    def _begin(self, caller: str, name: str, timeline: Timeline) -> Task:
        hints, by_api = timeline.hints, self.classes[timeline.class_name].tasks_end_by_api
        return self._new_task(
            id=secrets.token_hex(16),
            name=name,
            caller=caller,
            team=timeline.team_name,
            inferred=hints.task_is_inferred,
            began_unseen=hints.task_began_unseen,
            tenant=hints.tenant,
            class_name=timeline.class_name,
            submitted_at=timeline.submitted_at,
            submitted_wall=timeline.arrived_wall - timeline.before,
            time=TaskTime(timeline.submitted_at),
            awaits_application=by_api and not hints.task_is_inferred,
        )

    def _limit(self, task: Task) -> float:
        target = self.classes[task.class_name].task_completion
        deadline = math.inf if task.deadline_at is None else task.deadline_at
        return min(deadline, task.submitted_at + (target or math.inf))

    def _limit_while_open(self, task: Task) -> float:
        """An inferred task may turn out to have no answer, and then it gets no verdict."""
        return math.inf if task.inferred else self._limit(task)

    def _review(self, task: Task, now: float) -> None:
        limit = self._limit_while_open(task)
        # Between calls it may already be over, and only another call or its end can tell.
        unfinished = task.unfinished
        if (unfinished and now > limit) or (task.result_at or -math.inf) > limit:
            self._give(task, Verdict.MISSED)
        idle_at = math.inf if task.in_flight else task.last_active_at + self._idle
        if now >= idle_at:
            self.end(task, now, "idle")
        else:
            watch_limit = unfinished and task.verdict is None
            self._agenda.schedule(task, min(idle_at, limit if watch_limit else math.inf) - now, now)

    def _give(self, task: Task, verdict: Verdict) -> None:
        if task.verdict is None:
            task.verdict = verdict
            self._note_change(task)
            self._observer.task_verdict(task.class_name, verdict)
