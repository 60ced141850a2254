"""The admin API's route for teams. Its totals go on from those of earlier sidecars."""

from collections.abc import Callable

import msgspec
from aiohttp import web

from sidecar.admin.access import Access
from sidecar.admin.messages import json_response
from sidecar.clock import Clock
from sidecar.config import Config
from sidecar.config.schema import ANONYMOUS, OTHER_TEAMS
from sidecar.ledger.tracker import Tracker
from sidecar.record import TeamTotals, rfc3339

# Keys come and go. Past this many, the teams with the fewest requests count as `other`.
_MOST_TEAMS = 256


class TeamsSoFar(msgspec.Struct):
    since: str
    teams: dict[str, TeamTotals] = {}


class TeamsApi:
    def __init__(
        self,
        config: Callable[[], Config],
        tracker: Tracker,
        clock: Clock,
        access: Access,
    ) -> None:
        self._config, self._tracker = config, tracker
        self._clock, self._access = clock, access
        self._earlier = TeamsSoFar(rfc3339(clock.wall()))

    def routes(self) -> list[web.RouteDef]:
        return [web.get("/api/teams", self._list)]

    def restore(self, earlier: TeamsSoFar) -> None:
        self._earlier = earlier

    async def _list(self, request: web.Request) -> web.Response:
        self._access.check_read(request)
        so_far, currency = self.so_far(), self._config().currency
        teams = {
            name: totals
            for name, totals in sorted(so_far.teams.items())
            if name not in (ANONYMOUS, OTHER_TEAMS)
            or any((totals.requests, totals.wait_s, totals.caused_wait_s, totals.missed))
        }
        return json_response({"since": so_far.since, "currency": currency, "teams": teams})

    def so_far(self) -> TeamsSoFar:
        teams, earlier = self._tracker.team_totals(self._clock.now()), self._earlier.teams
        for name in sorted(earlier, key=lambda each: -earlier[each].requests):
            has_room = name in teams or len(teams) < _MOST_TEAMS
            teams.setdefault(name if has_room else OTHER_TEAMS, TeamTotals()).add(earlier[name])
        return TeamsSoFar(self._earlier.since, teams)
