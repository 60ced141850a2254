"""Tasks whose calls spread over replicas.

Each part tells the store what it has seen, and is told the whole. It asks afresh before it decides
anything, and the store lets one part count the verdict, and one report the task.
"""

import math
from dataclasses import dataclass

from sidecar.config import Config
from sidecar.fleet.outbox import Outbox, Question, read_answer
from sidecar.fleet.part import Part, Totals, Whole
from sidecar.fleet.sealing import seal, unseal
from sidecar.ledger.keyed import KeyedTasks
from sidecar.ledger.link_keys import task_key
from sidecar.ledger.task import Task
from sidecar.ledger.tasks import LET_GO
from sidecar.ledger.timeline import Timeline
from sidecar.observers import Observer, Workaround
from sidecar.record import Cause, Hasher, Outcome, Record, TaskRecord, Verdict

# A time of our own comes back from the store a little changed.
_SAME_TIME = 0.005
_DECIDED = ("api", "answer")


@dataclass(slots=True, frozen=True)
class _PartUpdate:
    tasks: "SharedTasks"
    part: Part

    def question(self, offset: float) -> Question:
        return self.tasks.question(self.part, offset)

    def answered(self, answer: bytes, offset: float, now: float) -> None:
        self.tasks.merge(self.part, read_answer(answer, Whole), offset, now)

    def unanswered(self, now: float) -> None:
        self.tasks.go_on_alone(self.part, now)


@dataclass(slots=True, frozen=True)
class _Poll:
    """For a task that has no part here."""

    key: str
    at: float

    def question(self, offset: float) -> Question:
        return {"do": "poll", "key": self.key, "active": self.at + offset}

    def answered(self, answer: bytes, offset: float, now: float) -> None:
        pass

    def unanswered(self, now: float) -> None:
        pass


class _HeldReports(Observer):
    """Verdicts and ends wait for the store's word."""

    def __init__(self, observer: Observer) -> None:
        self._observer = observer

    def task_marked(self, task: TaskRecord) -> None:
        self._observer.task_marked(task)

    def worked_around(self, kind: Workaround, count: int = 1) -> None:
        self._observer.worked_around(kind, count)


class SharedTasks(KeyedTasks):
    _new_task = Part
    can_be_saved = False

    def __init__(self, config: Config, observer: Observer, hasher: Hasher, outbox: Outbox) -> None:
        super().__init__(config, _HeldReports(observer), hasher)
        self._told, self._outbox = observer, outbox
        self._by_key: dict[str, Part] = {}

    def call_began(self, caller: str, name: str, timeline: Timeline, now: float) -> Task:
        part = _part(super().call_began(caller, name, timeline, now))
        self._by_key[part.link_keys or ""] = part
        return part

    def handed_over(self, task: Task | None, timeline: Timeline) -> None:
        """Its retry is running elsewhere, so the end of this attempt is no failure."""
        if task:
            _part(task).handed_over.add(timeline.id)

    def call_ended(self, task: Task, timeline: Timeline, record: Record, now: float) -> None:
        part, failed_before = _part(task), task.failed_at
        if part.ended_by is not None:
            return
        part.call_ended(timeline, record, now)
        if record.outcome is Outcome.COMPLETED:
            # An earlier attempt may have run on, on its own replica, after this one began.
            began = now if timeline.attempt > 1 else timeline.arrived_at
            part.served_from = max(began, part.served_from or began)
            part.own_result = part.result_at
            part.acknowledged |= record.cause is Cause.ACKNOWLEDGED and not part.inferred
        elif timeline.id in part.handed_over:
            part.failed_at = failed_before
        elif part.failed_at != failed_before:
            part.own_failure = part.failed_at
        part.handed_over.discard(timeline.id)
        self._after_call(part, now)

    def touch(self, caller: str, name: str, now: float) -> None:
        if task := self._open.get((caller, name)):
            task.last_active_at = max(task.last_active_at, now)
            self._open.move_to_end((caller, name))
            self._tell(_part(task), now)
        else:
            self._outbox.send(_Poll(task_key(self._hasher, caller, name), now))

    def end(self, task: Task, now: float, by: str, *, has_result: bool | None = None) -> None:
        part = _part(task)
        self._close(part, now, by, has_result)
        part.unreported = True
        self._tell(part, now)

    def ended_elsewhere(self, key: str, now: float) -> None:
        if part := self._by_key.get(key):
            self._tell(part, now)

    def publish_all(self) -> None:
        for part in self._by_key.values():
            self._outbox.send(_PartUpdate(self, part))

    def question(self, part: Part, offset: float) -> Question:
        key, own = part.link_keys or "", Task.record(part)
        part.claiming, part.reporting = part.unclaimed, part.unreported
        moments = {
            "submitted": part.submitted_at,
            "active": part.last_active_at,
            "deadline": part.deadline_at,
            "last_ended": part.last_ended_at,
            "result": part.own_result,
            "failed": part.own_failure,
            "served_from": part.served_from,
        }
        totals = {name: getattr(own, name, part.served_calls) for name in Totals.__struct_fields__}
        part_id = self._hasher.digest("part", part.id)
        return {name: at + offset for name, at in moments.items() if at is not None} | {
            "do": "task",
            "key": key,
            "part": part_id,
            "id": part.whole_id or part_id,
            "class_name": seal(self._hasher, key, part.class_name),
            "in_flight": bool(part.in_flight),
            "withdrawn": int(part.withdrawn),
            "acknowledged": part.acknowledged,
            "totals": totals,
            "verdict": part.verdict or False,
            "claims": part.claiming,
            "ended_by": part.reporting and part.ended_by,
            "leaves": part.ended_by in LET_GO,
        }

    def merge(self, part: Part, whole: Whole, offset: float, now: float) -> None:
        class_name = unseal(self._hasher, part.link_keys or "", whole.class_name, str)
        part.whole_id, part.elsewhere = whole.id, whole.elsewhere
        if part.claiming or not part.unclaimed:
            if whole.counts and part.verdict:
                self._told.task_verdict(part.class_name, part.verdict)
            part.verdict, part.unclaimed = whole.verdict, False
        if part.reporting:
            part.unreported = False
            if whole.reports:
                self._told.task_ended(part.record())
        part.claiming = part.reporting = False
        if part.ended_by is not None:
            return
        if whole.first_part != self._hasher.digest("part", part.id):
            earlier = max(0.0, part.submitted_at - (whole.submitted - offset))
            part.began_unseen = False
            part.submitted_at -= earlier
            part.submitted_wall -= earlier
            part.class_name = class_name if class_name in self.classes else part.class_name
        if whole.elsewhere.requests or whole.active - offset > part.last_active_at + _SAME_TIME:
            self._take_in(part, whole, offset)
        if whole.ended_by is not None and not part.in_flight:
            # The replica that ended it has judged it and reported it.
            self._close(part, now, whole.ended_by if whole.ended_by in _DECIDED else "idle", None)
            part.verdict, part.unclaimed = whole.verdict, False
        else:
            super()._review(part, now)

    def go_on_alone(self, part: Part, now: float) -> None:
        part.claiming = part.reporting = False
        if part.ended_by is None:
            super()._review(part, now)
        self._count_alone(part)

    def _take_in(self, part: Part, whole: Whole, offset: float) -> None:
        part.last_active_at = max(part.last_active_at, whole.active - offset)
        by_api = self.classes[part.class_name].tasks_end_by_api and not part.inferred
        part.awaits_application = by_api or part.acknowledged or bool(whole.acknowledged)
        if whole.deadline is not None:
            part.deadline_at = whole.deadline - offset
        if whole.result is not None:
            part.result_at = max(whole.result - offset, part.result_at or -math.inf)
        # A call that has ended here since the question was sent is newer than this answer.
        last = -math.inf if whole.last_ended is None else whole.last_ended - offset
        if last + _SAME_TIME >= (part.last_ended_at or -math.inf) and last > -math.inf:
            part.last_ended_at, part.withdrawn = last, bool(whole.withdrawn)
            made_good = whole.failed is None or whole.served_from >= whole.failed
            part.failed_at = None if made_good else (whole.failed or 0) - offset

    def _close(self, part: Part, now: float, by: str, has_result: bool | None) -> None:
        self._by_key.pop(part.link_keys or "", None)
        super().end(part, now, by, has_result=has_result)

    def _tell(self, part: Part, now: float) -> None:
        if not self._outbox.send(_PartUpdate(self, part)):
            self.go_on_alone(part, now)

    def _count_alone(self, part: Part) -> None:
        if part.unclaimed and part.verdict:
            self._told.task_verdict(part.class_name, part.verdict)
        if part.unreported:
            self._told.task_ended(part.record())
        part.unclaimed = part.unreported = False

    def _review(self, task: Task, now: float) -> None:
        """Only what would change something is worth a question."""
        late = task.verdict is None and now > self._limit_while_open(task) and task.unfinished
        idle = not task.in_flight and now >= task.last_active_at + self._idle
        if late or idle:
            self._tell(_part(task), now)
        else:
            super()._review(task, now)

    def _give(self, task: Task, verdict: Verdict) -> None:
        part = _part(task)
        if part.verdict is None:
            part.verdict, part.unclaimed = verdict, True
            if part.ended_by is None and not self._outbox.send(_PartUpdate(self, part)):
                self._count_alone(part)


def _part(task: Task) -> Part:
    assert isinstance(task, Part)
    return task
