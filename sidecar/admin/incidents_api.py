"""The admin API's routes for incidents, and for the story of a request, a task or a moment."""

from aiohttp import web

from sidecar.admin.access import Access
from sidecar.admin.messages import error, json_response, read_limit, read_moment
from sidecar.admin.past import Past
from sidecar.clock import Clock
from sidecar.incidents.incident import Incident
from sidecar.journal.search import explain_id, explain_moment, is_in_the_future
from sidecar.record import short_text
from sidecar.telemetry.incidents import IncidentWatch


class IncidentsApi:
    def __init__(self, watch: IncidentWatch, past: Past, clock: Clock, access: Access) -> None:
        self._watch, self._past, self._clock, self._access = watch, past, clock, access

    def routes(self) -> list[web.RouteDef]:
        return [
            web.get("/api/incidents", self._list),
            web.get("/api/incidents/{id}", self._one),
            web.get("/api/explain", self._explain),
        ]

    async def _list(self, request: web.Request) -> web.Response:
        self._access.check_read(request)
        limit, now = read_limit(request), self._clock.wall()
        since, until = (read_moment(request, name, now) for name in ("since", "until"))
        wanted = [
            each
            for each in await self._all()
            if (since is None or each.span[1] >= since) and (until is None or each.span[0] < until)
        ]
        state = self._watch.judge.state
        return json_response(
            {"incidents": wanted[:limit], "state": state.name, "reason": state.reason}
        )

    async def _one(self, request: web.Request) -> web.Response:
        self._access.check_read(request)
        for incident in await self._all():
            if incident.id == request.match_info["id"]:
                return json_response(incident)
        raise error(web.HTTPNotFound, "no such incident")

    async def _explain(self, request: web.Request) -> web.Response:
        self._access.check_read(request)
        now, hasher = self._clock.wall(), self._past.hasher
        wanted, at = short_text(request.query.get("id")), read_moment(request, "at", now)
        if "id" in request.query and not wanted:
            raise error(web.HTTPBadRequest, "id is empty")
        if at is not None and is_in_the_future(at, now):
            raise error(web.HTTPBadRequest, "at is in the future")
        # In a list, to tell an id that is not there from a journal that cannot be read.
        found = await self._past.read(
            lambda reader: [
                explain_id(reader, wanted, hasher)
                if wanted
                else explain_moment(reader, now if at is None else at, now)
            ]
        )
        if found is None:
            raise error(web.HTTPServiceUnavailable, "the journal is off, or cannot be read")
        if found[0] is None:
            raise error(web.HTTPNotFound, "no request, task or incident in the journal has this id")
        return json_response(found[0])

    async def _all(self) -> list[Incident]:
        """Newest first. The open one is the judge's, whatever the journal has yet to be told."""
        stored = await self._past.read(lambda reader: list(reader.incidents()), patience=5) or []
        known = {each.id: each.unwatched() for each in stored} | self._watch.latest
        if incident := self._watch.judge.open:
            known[incident.id] = incident
        return sorted(known.values(), key=lambda each: each.started_at, reverse=True)
