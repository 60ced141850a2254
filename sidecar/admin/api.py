"""The admin API's routes for records. It has the latest in memory, and the rest in the journal."""

import heapq
from collections.abc import Callable
from itertools import islice

from aiohttp import web

from sidecar.admin.access import Access
from sidecar.admin.messages import error, json_response, read_choice, read_limit, read_moment
from sidecar.admin.past import Past
from sidecar.clock import Clock
from sidecar.config import Config
from sidecar.journal.search import stored_records, task_names
from sidecar.ledger.search import IN_FLIGHT, LATE, RequestSearch, newest_records, position
from sidecar.ledger.tracker import Tracker
from sidecar.record import Outcome, Record, rfc3339, short_text

_LONGEST_PAGE = 10_000


class RequestsApi:
    def __init__(
        self,
        config: Callable[[], Config],
        tracker: Tracker,
        past: Past,
        clock: Clock,
        access: Access,
    ) -> None:
        self._config, self._tracker, self._past = config, tracker, past
        self._clock, self._access = clock, access

    def routes(self) -> list[web.RouteDef]:
        return [web.get("/api/requests", self._list), web.get("/api/requests/{id}", self._one)]

    async def _list(self, request: web.Request) -> web.Response:
        self._access.check_read(request)
        longest = max(_LONGEST_PAGE, 2 * self._config().limits.recent_requests)
        limit = min(read_limit(request), longest)
        # One more than was asked for shows whether there is another page.
        search = self._read_search(request)
        found, is_whole = await self._find(search, limit + 1)
        if earlier := search.of_earlier_attempts(found):
            attempts, _ = await self._find(earlier, limit + 1)
            found = list({each.id: each for each in (*found, *attempts)}.values())
        newest = heapq.nlargest(limit, map(position, found))
        page = [each for each in found if newest and position(each) >= newest[-1]]
        return json_response(
            {
                "requests": sorted(page, key=lambda each: each.received_at, reverse=True),
                "next": ",".join(newest[-1]) if newest and len(found) > limit else None,
                "complete": is_whole,
            }
        )

    async def _one(self, request: web.Request) -> web.Response:
        self._access.check_read(request)
        wanted = request.match_info["id"]
        if record := self._tracker.find(wanted):
            return json_response(record)
        found, is_whole = await self._find(RequestSearch(id=short_text(wanted)), 100)
        if not found:
            where = (
                "in flight or in the journal" if is_whole else "in flight or among the recent ones"
            )
            raise error(web.HTTPNotFound, f"no such request {where}")
        return json_response(max(found, key=lambda each: (each.id == wanted, position(each))))

    async def _find(self, search: RequestSearch, limit: int) -> tuple[list[Record], bool]:
        """At least the newest `limit`, and whether the journal could be read."""
        stored: list[Record] | None = []
        if search.outcome != IN_FLIGHT:
            stored = await self._past.read(lambda r: list(islice(stored_records(r, search), limit)))
        tracker = self._tracker
        # The journal's copy of one that is in memory may be out of date.
        older = [
            r for r in stored or () if not (r.id in tracker.in_flight or tracker.recent.get(r.id))
        ]
        return newest_records(tracker, search, limit) + older, stored is not None

    def _read_search(self, request: web.Request) -> RequestSearch:
        query, now = request.query, self._clock.wall()
        search = RequestSearch(
            # Each is cut as it was when it was recorded.
            id=short_text(query.get("id")),
            class_name=read_choice(request, "class", self._config().classes),
            team=short_text(query.get("team")),
            outcome=read_choice(request, "outcome", [*Outcome, IN_FLIGHT, LATE]),
            since=read_moment(request, "since", now),
        )
        if task := short_text(query.get("task")):
            search.task = task_names(task, self._past.hasher)
        if (until := read_moment(request, "until", now)) is not None:
            search.before = rfc3339(until), ""
        if (before := short_text(query.get("before"))) is not None:
            at, comma, request_id = before.partition(",")
            if not comma:
                raise error(web.HTTPBadRequest, "before must be the `next` of the previous page")
            search.before = min(search.before, (at, request_id))
        return search
