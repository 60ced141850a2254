"""The admin API's routes for tasks."""

import heapq
from itertools import islice

import msgspec
from aiohttp import web

from sidecar.admin.access import Access
from sidecar.admin.messages import error, json_response, read_body, read_limit
from sidecar.admin.past import Past
from sidecar.clock import Clock
from sidecar.journal.layout import Table
from sidecar.journal.search import stored_task, task_names
from sidecar.ledger.task import Task
from sidecar.ledger.tasks import Tasks
from sidecar.observers import Observer
from sidecar.record import Event, EventKind, TaskRecord, rfc3339, short_text


class _Ending(msgspec.Struct, forbid_unknown_fields=True):
    accepted: bool | None = None
    failed: bool = False


class TasksApi:
    def __init__(
        self, tasks: Tasks, past: Past, observer: Observer, clock: Clock, access: Access
    ) -> None:
        self._tasks, self._past, self._observer = tasks, past, observer
        self._clock, self._access = clock, access

    def routes(self) -> list[web.RouteDef]:
        return [
            web.get("/api/tasks", self._list),
            web.get("/api/tasks/{id:[^/]+}", self._one),
            web.post("/api/tasks/{id:[^/]+}/end", self._end),
        ]

    async def _list(self, request: web.Request) -> web.Response:
        self._access.check_read(request)
        limit = read_limit(request)
        stored = await self._past.read(
            lambda reader: list(islice(reader.newest(Table.TASKS, TaskRecord), min(limit, 10_000)))
        )
        newest = heapq.nlargest(limit, self._tasks.all(), lambda task: task.submitted_at)
        tasks = {task.id: task.record(self._clock.now()) for task in newest}
        found = [*tasks.values(), *(each for each in stored or () if each.id not in tasks)]
        return json_response({"tasks": heapq.nlargest(limit, found, lambda t: t.submitted_at)})

    async def _one(self, request: web.Request) -> web.Response:
        self._access.check_read(request)
        name = short_text(request.match_info["id"]) or ""
        if not self._tasks.find(name):
            names = task_names(name, self._past.hasher)
            if stored := await self._past.read(lambda reader: stored_task(reader, names)):
                return json_response(stored)
        return json_response(self._find(request).record(self._clock.now()))

    async def _end(self, request: web.Request) -> web.Response:
        """Ending a task again changes nothing, so the call can be retried, or made only to mark."""
        self._access.check_change(request)
        ending = await read_body(request, _Ending)
        task = self._find(request)
        if ending.accepted is not None and task.accepted is (not ending.accepted):
            raise error(web.HTTPConflict, "this task's result is already marked the other way")
        if task.ended_by is None:
            self._tasks.end(task, self._clock.now(), "api", has_result=not ending.failed)
        if ending.accepted is not None and task.accepted is None:
            self._tasks.mark(task, accepted=ending.accepted)
        at = rfc3339(self._clock.wall())
        detail = {"action": "end_task", "task_id": task.id, **msgspec.structs.asdict(ending)}
        self._observer.event(Event(at=at, kind=EventKind.OPERATOR_ACTION, detail=detail))
        return json_response(task.record())

    def _find(self, request: web.Request) -> Task:
        # Cut as the name in the header was.
        found = self._tasks.find(short_text(request.match_info["id"]) or "")
        if not found:
            raise error(web.HTTPNotFound, "no such task among the open and the recent ones")
        if len(found) > 1:
            ids = ", ".join(task.id for task in found[:10])
            raise error(
                web.HTTPConflict, f"several callers use this name; use one of the ids: {ids}"
            )
        return found[0]
