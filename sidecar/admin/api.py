"""The admin API's routes for records."""

from collections.abc import Callable

from aiohttp import web

from sidecar.admin.access import Access
from sidecar.admin.messages import error, json_response, read_choice, read_limit
from sidecar.config import Config
from sidecar.ledger.search import newest_records
from sidecar.ledger.tracker import Tracker
from sidecar.record import Outcome, short_text


class RequestsApi:
    def __init__(self, config: Callable[[], Config], tracker: Tracker, access: Access) -> None:
        self._config = config
        self._tracker = tracker
        self._access = access

    def routes(self) -> list[web.RouteDef]:
        return [web.get("/api/requests", self._list), web.get("/api/requests/{id}", self._one)]

    async def _list(self, request: web.Request) -> web.Response:
        self._access.check_read(request)
        records = newest_records(
            self._tracker,
            read_limit(request),
            class_name=read_choice(request, "class", self._config().classes),
            outcome=read_choice(request, "outcome", [*Outcome, "in_flight"]),
            team=request.query.get("team"),
            # Cut as the name in the header was.
            task=short_text(request.query.get("task")),
        )
        return json_response({"requests": records})

    async def _one(self, request: web.Request) -> web.Response:
        self._access.check_read(request)
        record = self._tracker.find(request.match_info["id"])
        if record is None:
            raise error(web.HTTPNotFound, "no such request in flight or among the recent ones")
        return json_response(record)
