"""The live page's routes, and the loop that keeps its history."""

import asyncio
import math
import secrets
from collections.abc import Callable, Sequence

from aiohttp import web

from sidecar import __version__
from sidecar.admin.access import Access
from sidecar.admin.live import rows
from sidecar.admin.live.census import Census, newest_tasks, take_census
from sidecar.admin.live.files import Files
from sidecar.admin.live.history import ChartHistory, step_for
from sidecar.admin.live.team_history import TeamHistory
from sidecar.admin.messages import error, json_response
from sidecar.clock import Clock, wait
from sidecar.config import Config
from sidecar.ledger.tracker import Tracker
from sidecar.observers import Observers, UpstreamStatus
from sidecar.telemetry.metrics import Metrics

# Every viewer within this time shares one census.
_CENSUS_LIFE = 0.9


class LivePage:
    """Adds its history to `observers`. It reads the config and upstreams anew at each use."""

    def __init__(
        self,
        config: Callable[[], Config],
        clock: Clock,
        tracker: Tracker,
        upstreams: Sequence[UpstreamStatus],
        observers: Observers,
        access: Access,
        metrics: Metrics,
    ) -> None:
        self._config = config
        self._clock = clock
        self._tracker = tracker
        self._upstreams = upstreams
        self._faults = observers.faults
        self._gauges = observers.samples
        self._access = access
        self._files = Files()
        # Tells a browser that the history it holds came from another process.
        self._run_id = secrets.token_hex(8)
        self._started_at = clock.now()
        self._census = Census(-math.inf)
        self._counting = asyncio.Lock()
        self._history = ChartHistory(clock, metrics.series)
        self._teams = TeamHistory()
        self._take_longest_waits = metrics.requests.take_longest_waits
        observers.add(self._history)

    def routes(self) -> list[web.RouteDef]:
        return [
            web.get("/", self._index),
            web.get("/live/state", self._state),
            web.get("/live/{name:.+}", self._asset),
        ]

    async def run(self) -> None:
        while True:
            await wait(self._clock, step_for(self._config().limits.live_history), asyncio.Event())
            with self._faults.contained(self._history.name):
                census = await self._recent_census()
                self._history.close_step(census, self._take_longest_waits())
                self._teams.close_step(census.at, self._tracker.team_totals(self._clock.now()))

    async def _index(self, request: web.Request) -> web.Response:
        response = self._files.response("index.html")
        try:
            self._access.check_read(request)
        except web.HTTPUnauthorized as refusal:
            # A browser shows the body of a 401. The page holds no data, and asks for the token.
            response.set_status(refusal.status)
            response.headers["WWW-Authenticate"] = refusal.headers["WWW-Authenticate"]
        return response

    async def _asset(self, request: web.Request) -> web.Response:
        return self._files.response(request.match_info["name"])

    async def _state(self, request: web.Request) -> web.Response:
        self._access.check_read(request)
        config, tracker = self._config(), self._tracker
        span = float(config.limits.live_history)
        window = min(span, _read_seconds(request, "window", span))
        after = _read_seconds(request, "after", -math.inf)
        if request.query.get("run") != self._run_id:
            after = -math.inf
        census, tasks = await self._recent_census(), await newest_tasks(tracker)
        now, gauges = self._clock.now(), self._gauges()
        counts = self._history.counts(now - window)
        teams = self._teams.since(now - window, tracker.team_totals(now))
        return json_response(
            {
                "run": self._run_id,
                "version": __version__,
                "now": now,
                "wall": self._clock.wall(),
                "uptime_s": now - self._started_at,
                "history_s": span,
                "window_s": window,
                "step_s": step_for(span),
                "points": self._history.points(max(after, now - span)),
                "upstreams": [rows.upstream_row(u, census, gauges) for u in self._upstreams],
                "gpus": rows.gpu_rows(self._history.readings.samples()),
                "classes": rows.class_rows(config, census, counts, gauges),
                "teams": rows.team_rows(teams),
                "currency": config.currency,
                "waiting": [rows.waiting_row(*entry) for entry in census.waiting],
                **rows.recent_rows(tracker, now),
                "tasks": [rows.task_row(task, now) for task in tasks],
            }
        )

    async def _recent_census(self) -> Census:
        async with self._counting:
            if self._clock.now() - self._census.at >= _CENSUS_LIFE:
                self._census = await take_census(self._tracker, self._clock)
            return self._census


def _read_seconds(request: web.Request, name: str, default: float) -> float:
    if name not in request.query:
        return default
    try:
        if 0 <= (seconds := float(request.query[name])) < math.inf:
            return seconds
    except ValueError:
        pass
    raise error(web.HTTPBadRequest, f"{name} must be a number of seconds")
