"""The admin API's routes for records."""

from collections.abc import Collection

import msgspec
from aiohttp import web

from sidecar.admin.access import Access, error
from sidecar.config import Config
from sidecar.record import Outcome
from sidecar.tracking.tracker import Tracker

_DEFAULT_LIMIT = 100


def json_response(document: object) -> web.Response:
    return web.Response(
        body=msgspec.json.encode(document),
        content_type="application/json",
        headers={"X-Content-Type-Options": "nosniff", "Cache-Control": "no-store"},
    )


class RequestsApi:
    def __init__(self, config: Config, tracker: Tracker, access: Access) -> None:
        self._classes = config.classes
        self._tracker = tracker
        self._access = access

    def routes(self) -> list[web.RouteDef]:
        return [web.get("/api/requests", self._list), web.get("/api/requests/{id}", self._one)]

    async def _list(self, request: web.Request) -> web.Response:
        self._access.check_read(request)
        limit = request.query.get("limit", str(_DEFAULT_LIMIT))
        if not (limit.isascii() and limit.isdigit() and len(limit) < 10):
            raise error(web.HTTPBadRequest, "limit must be a whole number")
        records = self._tracker.newest(
            int(limit),
            _choice(request, "class", self._classes),
            _choice(request, "outcome", [*Outcome, "in_flight"]),
        )
        return json_response({"requests": records})

    async def _one(self, request: web.Request) -> web.Response:
        self._access.check_read(request)
        record = self._tracker.find(request.match_info["id"])
        if record is None:
            raise error(web.HTTPNotFound, "no such request in flight or among the recent ones")
        return json_response(record)


def _choice(request: web.Request, name: str, choices: Collection[str]) -> str | None:
    value = request.query.get(name)
    if value is not None and value not in choices:
        raise error(web.HTTPBadRequest, f"{name} must be one of: {', '.join(choices)}")
    return value
