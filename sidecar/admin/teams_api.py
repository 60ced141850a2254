"""The admin API's route for teams."""

from collections.abc import Callable

from aiohttp import web

from sidecar.admin.access import Access
from sidecar.admin.messages import json_response
from sidecar.clock import Clock
from sidecar.config import Config
from sidecar.config.schema import ANONYMOUS, OTHER_TEAMS
from sidecar.ledger.tracker import Tracker
from sidecar.record import rfc3339


class TeamsApi:
    def __init__(
        self, config: Callable[[], Config], tracker: Tracker, clock: Clock, access: Access
    ) -> None:
        self._config, self._tracker, self._clock, self._access = config, tracker, clock, access
        self._since = rfc3339(clock.wall())

    def routes(self) -> list[web.RouteDef]:
        return [web.get("/api/teams", self._list)]

    async def _list(self, request: web.Request) -> web.Response:
        self._access.check_read(request)
        teams = {
            name: totals
            for name, totals in sorted(self._tracker.team_totals(self._clock.now()).items())
            if name not in (ANONYMOUS, OTHER_TEAMS)
            or any((totals.requests, totals.wait_s, totals.caused_wait_s, totals.missed))
        }
        currency = self._config().currency
        return json_response({"since": self._since, "currency": currency, "teams": teams})
