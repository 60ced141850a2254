"""The admin API's routes for the queue."""

import contextlib
import heapq
import math
from collections.abc import Iterator
from operator import itemgetter
from typing import Annotated, Any, Literal

import msgspec
from aiohttp import web

from sidecar.admin.access import Access
from sidecar.admin.messages import error, json_response, read_body, read_choice, read_limit
from sidecar.clock import Clock
from sidecar.ledger.timeline import Timeline
from sidecar.proxy.control import Control, NotFoundError, NotNowError
from sidecar.scheduling.class_queue import ClassQueue
from sidecar.scheduling.replicas import Replica


class _Scope(msgspec.Struct, forbid_unknown_fields=True):
    class_name: str | None = msgspec.field(default=None, name="class")


class _Limit(msgspec.Struct, forbid_unknown_fields=True):
    max_concurrency: Annotated[int, msgspec.Meta(ge=1, le=10**9)] | Literal["auto", "config"] | None
    upstream: str | None = None


class _OneUpstream(msgspec.Struct, forbid_unknown_fields=True):
    upstream: str


class QueueApi:
    def __init__(self, control: Control, clock: Clock, access: Access) -> None:
        self._control = control
        self._scheduler = control.scheduler
        self._clock = clock
        self._access = access

    def routes(self) -> list[web.RouteDef]:
        return [
            web.get("/api/queue", self._list),
            web.post("/api/queue/{action:pause|resume}", self._pause_or_resume),
            web.post("/api/queue/limit", self._limit),
            web.post("/api/queue/{action:drain|undrain}", self._drain_or_undrain),
            web.post("/api/requests/{id}/{action:cancel|retry}", self._cancel_or_retry),
        ]

    async def _list(self, request: web.Request) -> web.Response:
        self._access.check_read(request)
        wanted = read_choice(request, "class", self._scheduler.queues)
        requests = (
            (ticket.arrived_at, timeline, exchange.relay is not None)
            for exchange in self._control.exchanges
            if (timeline := exchange.timeline) and (ticket := exchange.ticket)
            if wanted in (None, ticket.class_name)
        )
        oldest = heapq.nsmallest(read_limit(request), requests, itemgetter(0))
        rows = [self._request_row(timeline, is_sent) for _, timeline, is_sent in oldest]
        return json_response(self._state() | {"requests": rows})

    async def _pause_or_resume(self, request: web.Request) -> web.Response:
        self._access.check_change(request)
        scope, control = await read_body(request, _Scope), self._control
        with _explained():
            act = control.pause if request.match_info["action"] == "pause" else control.resume
            act(scope.class_name and scope.class_name.lower())
        return json_response(self._state())

    async def _limit(self, request: web.Request) -> web.Response:
        self._access.check_change(request)
        limit = await read_body(request, _Limit)
        with _explained():
            self._control.limit(limit.max_concurrency, limit.upstream)
        return json_response(self._state())

    async def _drain_or_undrain(self, request: web.Request) -> web.Response:
        self._access.check_change(request)
        named = await read_body(request, _OneUpstream)
        with _explained():
            self._control.set_drained(named.upstream, request.match_info["action"] == "drain")
        return json_response(self._state())

    async def _cancel_or_retry(self, request: web.Request) -> web.Response:
        self._access.check_change(request)
        request_id, action = request.match_info["id"], request.match_info["action"]
        with _explained():
            (self._control.cancel if action == "cancel" else self._control.retry)(request_id)
        return json_response({"id": request_id, "action": action})

    def _state(self) -> dict[str, Any]:
        scheduler = self._scheduler
        scheduler.count_running()
        return {
            "queued": scheduler.queued,
            "queued_bytes": scheduler.queued_bytes,
            "overflowing": scheduler.overflowing,
            "overflow": self._overflow_row(),
            "drain_rate": scheduler.drain_rate(self._clock.now()),
            "upstreams": [
                *(self._upstream_row(each, False) for each in scheduler.replicas.by_name.values()),
                *(self._upstream_row(each, True) for each in scheduler.replicas.leaving()),
            ],
            "classes": [*map(self._class_row, scheduler.live_queues())],
        }

    def _upstream_row(self, replica: Replica, is_removed: bool) -> dict[str, Any]:
        return {
            "name": replica.name,
            "ready": replica.ready and not is_removed,
            "drained": replica.drained,
            "removed": is_removed,
            "models": None if is_removed else self._scheduler.models.models_of(replica.name),
            "running": replica.running,
            "limit": replica.limit if replica.limit < math.inf else None,
            "max_concurrency": replica.setting,
            "overridden": replica.setting != replica.configured,
        }

    def _overflow_row(self) -> dict[str, Any] | None:
        overflow, spending = self._scheduler.config.overflow, self._scheduler.spending
        if overflow is None:
            return None
        return {
            "name": str(overflow.name),
            "spent_today": spending.total,
            "daily_cap": overflow.cap,
            "currency": str(overflow.price.currency),
            "cap_reached": spending.cap_reached,
            "suspended": spending.suspended,
        }

    def _class_row(self, queue: ClassQueue) -> dict[str, Any]:
        return {
            "name": queue.name,
            "queued": queue.queued,
            "running": queue.running,
            "expected_wait_s": self._scheduler.expected_wait(queue.name, self._clock.now()),
            "paused": self._scheduler.is_paused(queue),
            "stopped": self._scheduler.stopped(queue),
        }

    def _request_row(self, timeline: Timeline, is_sent: bool) -> dict[str, Any]:
        return {
            "id": timeline.id,
            "attempt": timeline.attempt,
            "class": timeline.class_name,
            "team": timeline.team_name,
            "tenant": timeline.hints.tenant,
            "model": timeline.reply.ask.model,
            "phase": timeline.phase,
            "upstream": timeline.upstream,
            "age_s": self._clock.now() - timeline.submitted_at,
            "can_retry": is_sent and timeline.status is None,
        }


@contextlib.contextmanager
def _explained() -> Iterator[None]:
    try:
        yield
    except NotFoundError as problem:
        raise error(web.HTTPNotFound, str(problem)) from None
    except NotNowError as problem:
        raise error(web.HTTPConflict, str(problem)) from None
