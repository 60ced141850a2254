"""Groups requests into tasks, ends them, and gives each one verdict."""

import math
import secrets
from collections import OrderedDict
from collections.abc import Iterable
from itertools import chain

from sidecar.config.schema import Limits
from sidecar.ledger.agenda import Agenda
from sidecar.ledger.rules import Rules
from sidecar.ledger.task import Task
from sidecar.ledger.task_time import TaskTime
from sidecar.ledger.timeline import Timeline
from sidecar.observers import Observer, Workaround
from sidecar.record import Record, Verdict

# A task that a sidecar ended for one of these reasons may yet succeed elsewhere.
LET_GO = ("evicted", "shutdown")


class Tasks:
    _new_task: type[Task] = Task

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

    @property
    def open(self) -> Iterable[Task]:
        return self._open.values()

    def all(self) -> Iterable[Task]:
        return chain(self._open.values(), self._recent.values())

    def get(self, caller: str, name: str) -> Task | None:
        """If it is open."""
        return self._open.get((caller, name))

    def find(self, name_or_id: str) -> list[Task]:
        """The latest task of this name for each caller; of open ones only, if there are any."""
        for tasks in (self._open.values(), self._recent.values()):
            if found := {task.caller: task for task in tasks if name_or_id in (task.name, task.id)}:
                return list(found.values())
        return []

    def call_began(self, caller: str, name: str, timeline: Timeline, now: float) -> Task:
        if earlier := self._open.get((caller, name)):
            self._review(earlier, timeline.arrived_at)
        task = self._open.get((caller, name))
        if task is None:
            if len(self._open) >= self._limits.max_tasks:
                self._observer.worked_around(Workaround.TASK_EVICTED)
                self.end(next(iter(self._single_calls or self._open.values())), now, "evicted")
            task = self._open[caller, name] = self._begin(caller, name, timeline)
            if task.inferred:
                self._single_calls[task] = None
        else:
            self._single_calls.pop(task, None)
        task.call_began(timeline)
        self.touch(caller, name, now)
        return task

    def call_ended(self, task: Task, timeline: Timeline, record: Record, now: float) -> None:
        if task.ended_by is None:
            task.call_ended(timeline, record, now)
            self._after_call(task, now)

    def touch(self, caller: str, name: str, now: float) -> None:
        if task := self._open.get((caller, name)):
            task.last_active_at = now
            self._open.move_to_end((caller, name))
            self._review(task, now)

    def advance(self, now: float) -> None:
        for task in self._agenda.take_due(now):
            if task.ended_by is None:
                self._review(task, now)

    def end(self, task: Task, now: float, by: str, *, has_result: bool | None = None) -> None:
        task.end(now, by, has_result=has_result)
        del self._open[task.caller, task.name]
        self._single_calls.pop(task, None)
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
        if (unfinished and now > limit) or (task.result_at or 0) > limit:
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
            self._observer.task_verdict(task.class_name, verdict)
