"""Makes one task of the parts that several sidecars each took for the whole."""

import math
from collections import defaultdict
from collections.abc import Callable, Iterator
from functools import partial

import msgspec
import polars as pl

from sidecar.config.schema import Limits
from sidecar.ledger.task import Task
from sidecar.ledger.tasks import LET_GO, Tasks
from sidecar.observers import Observer
from sidecar.planning.traces.linking.stored import (
    Row,
    StoredRules,
    StoredTimeline,
    key_column,
    read_timelines,
    with_rows,
)
from sidecar.record import TaskRecord, epoch_seconds

# Times are rounded.
_SAME_TIME = 1e-3
_FROM_THE_PART = ("id", "task", "team", "tenant", "trace_id", "link_keys")


def join_tasks(
    tasks: pl.DataFrame, requests: pl.DataFrame, rules: StoredRules
) -> tuple[pl.DataFrame, int]:
    """Also says how many tasks were made of several parts."""
    key = pl.col("link_keys")
    repeated = tasks.with_row_index().filter(key.is_not_null() & key.is_duplicated()).sort("at")
    by_key: dict[str, list[Row]] = defaultdict(list)
    for row in repeated.iter_rows(named=True):
        by_key[row["link_keys"]].append(row)
    spread = [parts for same in by_key.values() for parts in _runs(same, rules) if len(parts) > 1]
    if not spread:
        return tasks, 0
    keys = [parts[0]["link_keys"] for parts in spread]
    wanted = requests.select(key_column("task").is_in(keys).fill_null(False)).to_series()
    calls: dict[str, list[StoredTimeline]] = defaultdict(list)
    for attempt in read_timelines(requests, wanted):
        calls[attempt.keys.task].append(attempt)
    rows: dict[int, Row] = {}
    dropped: list[int] = []
    for parts in spread:
        if wholes := _TaskPlayback(parts, rules).run(calls[parts[0]["link_keys"]]):
            rows |= {part["index"]: whole for part, whole in zip(parts, wholes, strict=False)}
            dropped += (part["index"] for part in parts[len(wholes) :])
    joined = with_rows(tasks, rows, tasks.columns)
    return joined.filter(~pl.int_range(pl.len()).is_in(dropped)), len(spread)


def _runs(parts: list[Row], rules: StoredRules) -> Iterator[list[Row]]:
    """A name is used again once its task has gone idle, or the application has ended it."""
    run: list[Row] = []
    for part in parts:
        start = _start(part)
        told = any(each["ended_by"] == "api" and _end(each) <= start for each in run)
        if run and (told or start - max(map(_end, run)) >= rules.at(start).task_idle):
            yield run
            run = []
        run.append(part)
    yield run


def _start(part: Row) -> float:
    return float(part["at"] / 1e6)


def _end(part: Row) -> float:
    return _start(part) + float(part["ended_s"] or 0)


class _TaskPlayback(Observer):
    """Plays the parts' calls into the ledger's tasks, with the application's word on their end."""

    def __init__(self, parts: list[Row], rules: StoredRules) -> None:
        self._parts, self._start, self._end = parts, _start(parts[0]), max(map(_end, parts))
        self._has_targets = rules.describes(parts[0]["class"], self._start)
        # Polls keep a task open and leave no row, so the parts tell when it went idle.
        never_idle = msgspec.structs.replace(rules.at(self._start), task_idle=math.inf)
        self._tasks = Tasks(never_idle, Limits(), self)
        self._task_of: dict[StoredTimeline, Task] = {}
        self._wholes: list[Row] = []
        # A sidecar that only let go of its part says nothing of how the task ended.
        self._last = max(parts, key=lambda part: (part["ended_by"] not in LET_GO, _end(part)))

    def run(self, same_name: list[StoredTimeline]) -> list[Row]:
        """More than one, if calls went on at one sidecar after the application told another."""
        events: list[tuple[float, Callable[[float], None]]] = []
        for call in same_name:
            if self._start - _SAME_TIME <= call.arrived_at <= self._end + _SAME_TIME:
                call.arrive(call.arrived_at, call.row["before_s"] or 0)
                events.append((call.arrived_at, partial(self._began, call)))
                events += [(call.ends_at, partial(self._ended, call))] if call.ends_at else []
        for part in self._parts:
            if part["ended_by"] == "api":
                events.append((_end(part) + _SAME_TIME, partial(self._told, part)))
        for now, happen in sorted(events, key=lambda event: event[0]):
            self._tasks.advance(now)
            happen(now)
        self._tasks.advance(self._end)
        by = "idle" if self._last["ended_by"] == "api" else self._last["ended_by"]
        for task in list(self._tasks.open):
            self._tasks.end(task, self._end, by)
        return self._wholes

    def task_ended(self, task: TaskRecord) -> None:
        part = self._parts[min(len(self._wholes), len(self._parts) - 1)]
        row = msgspec.to_builtins(task) | {name: part.get(name) for name in _FROM_THE_PART}
        row["at"] = round(epoch_seconds(task.submitted_at) * 1e6)
        marks = (each["accepted"] for each in self._parts if each["accepted"] is not None)
        row["accepted"] = None if self._wholes else next(marks, None)
        if not self._has_targets:
            row["verdict"] = self._last["verdict"]
        self._wholes.append(row)

    def _began(self, call: StoredTimeline, now: float) -> None:
        for part in self._parts:
            if part["deadline_s"] is not None and _start(part) <= now + _SAME_TIME:
                call.hints.task_deadline = _start(part) + part["deadline_s"] - now
                break
        call.hints.task_is_inferred = bool(self._parts[0].get("inferred"))
        # A row does not say whether its reply called a tool. The parts tell how the task ended.
        call.reply.call_named(None, None)
        self._task_of[call] = self._tasks.call_began("", "", call, now)

    def _ended(self, call: StoredTimeline, now: float) -> None:
        self._tasks.call_ended(self._task_of[call], call, call.finish(now), now)

    def _told(self, part: Row, now: float) -> None:
        for task in list(self._tasks.open):
            self._tasks.end(task, _end(part), "api", has_result=part["final_s"] is not None)
