"""The live page's routes."""

import asyncio
import math
from collections.abc import Callable, Sequence

from aiohttp import web

from sidecar import __version__
from sidecar.admin.access import Access
from sidecar.admin.live import rows
from sidecar.admin.live.census import Census, newest_tasks, take_census
from sidecar.admin.live.earlier import Earlier
from sidecar.admin.live.files import Files
from sidecar.admin.live.headline import headline
from sidecar.admin.live.history import History
from sidecar.admin.live.recorder import Recorder
from sidecar.admin.live.step import Step, total_of
from sidecar.admin.messages import error, json_response, read_moment
from sidecar.admin.past import Past
from sidecar.clock import Clock
from sidecar.config import Config
from sidecar.ledger.search import IN_FLIGHT, LATE
from sidecar.ledger.tracker import Tracker
from sidecar.observers import Observers, UpstreamStatus
from sidecar.record import Outcome
from sidecar.telemetry.incidents import IncidentWatch
from sidecar.telemetry.metrics import Metrics

# Every viewer within this time shares one census.
_CENSUS_LIFE = 0.9
_LONGEST_PAST = 86400.0


class LivePage:
    """Joins `observers`, and listens to `watch`. It reads the config and upstreams at each use."""

    def __init__(
        self,
        config: Callable[[], Config],
        clock: Clock,
        tracker: Tracker,
        upstreams: Sequence[UpstreamStatus],
        observers: Observers,
        access: Access,
        metrics: Metrics,
        watch: IncidentWatch,
        past: Past,
    ) -> None:
        self._config = config
        self._clock = clock
        self._tracker = tracker
        self._upstreams = upstreams
        self._faults = observers.faults
        self._gauges = observers.samples
        self._access = access
        self._watch = watch
        self._past = past
        self._files = Files()
        self._started_at = clock.now()
        self._census = Census(-math.inf)
        self._counting = asyncio.Lock()
        self._earlier = Earlier()
        self._recorder = Recorder(config(), clock, tracker, metrics, past)
        observers.add(self._recorder)
        watch.listeners.append(self._recorder.judged)

    def routes(self) -> list[web.RouteDef]:
        return [
            web.get("/", self._index),
            web.get("/live/state", self._state),
            web.get("/live/past", self._past_time),
            web.get("/live/{name:.+}", self._asset),
        ]

    async def restore(self, patience: float) -> None:
        """Puts what the journal has of earlier sidecars before what this one has seen."""
        until = self._clock.wall() - (self._clock.now() - self._started_at)
        since = max(until - self._recorder.history.span, 0)
        with self._faults.contained(self._recorder.name):
            if history := await self._past.read(lambda r: History.read(r, since, until), patience):
                self._recorder.put_first(history)
                earlier = await self._past.read(lambda r: Earlier.read(r, since, until), patience)
                self._earlier = earlier or self._earlier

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
        config, tracker, recorder = self._config(), self._tracker, self._recorder
        span = float(config.limits.live_history)
        window = min(span, _read_seconds(request, "window", span))
        after = _read_seconds(request, "after", -math.inf)
        census, tasks = await self._recent_census(), await newest_tasks(tracker)
        recorder.follow_the_clock()
        if request.query.get("edition") != recorder.edition:
            after = -math.inf
        now, wall, gauges = self._clock.now(), self._clock.wall(), self._gauges()
        steps, unjudged = recorder.history.after(wall - window), recorder.open_tally()
        tally = total_of([*(step.tally for step in steps), unjudged])
        judge = self._watch.judge
        latest = next(reversed(self._watch.latest.values()), None)
        return json_response(
            {
                "edition": recorder.edition,
                "version": __version__,
                "wall": wall,
                "uptime_s": now - self._started_at,
                "history_s": span,
                "window_s": window,
                "watched_s": _watched(steps) + wall - recorder.began_at,
                "service": headline(judge.state, census, self._upstreams, unjudged, tally),
                "incident": judge.open,
                # The browser reads the list of incidents again only when this changes.
                "incident_news": latest and f"{latest.id} {latest.cause} {latest.ended_at}",
                "points": [step.point for step in recorder.history.after(max(after, wall - span))],
                "upstreams": [rows.upstream_row(u, census, gauges) for u in self._upstreams],
                "gpus": rows.gpu_rows(recorder.readings.samples()),
                "classes": rows.class_rows(config, census, tally, gauges),
                "teams": rows.team_rows(tally),
                "currency": config.currency,
                "outcomes": [LATE, IN_FLIGHT, *Outcome],
                "waiting": [rows.waiting_row(*entry) for entry in census.waiting],
                **rows.recent_rows(tracker, self._earlier.requests, now),
                "tasks": rows.task_rows(tasks, self._earlier.tasks, now),
            }
        )

    async def _past_time(self, request: web.Request) -> web.Response:
        """The charts, classes and teams of the `window` that has `at` in its middle."""
        self._access.check_read(request)
        config, wall = self._config(), self._clock.wall()
        at = read_moment(request, "at", wall)
        if at is None or at > wall:
            raise error(web.HTTPBadRequest, "at must be a time that has passed")
        window = min(max(_read_seconds(request, "window", 300), 1), _LONGEST_PAST)
        until = min(at + window / 2, wall)
        since = until - window
        stored = await self._past.read(lambda reader: History.read(reader, since, until))
        history = stored or History(window)
        history.go_on_with(self._recorder.history.between(since, until))
        steps = history.after(since)
        tally = total_of([step.tally for step in steps])
        return json_response(
            {
                "at": at,
                "wall": until,
                "window_s": window,
                "watched_s": _watched(steps),
                "complete": stored is not None,
                "points": [step.point for step in steps],
                "gpus": rows.gpu_rows(self._recorder.readings.samples()),
                "classes": rows.class_rows(config, Census(at), tally, ()),
                "teams": rows.team_rows(tally),
                "currency": config.currency,
            }
        )

    async def _recent_census(self) -> Census:
        async with self._counting:
            if self._clock.now() - self._census.at >= _CENSUS_LIFE:
                self._census = await take_census(self._tracker, self._clock)
            return self._census


def _watched(steps: Sequence[Step]) -> float:
    return sum(step.point.at - step.point.since for step in steps)


def _read_seconds(request: web.Request, name: str, default: float) -> float:
    if name not in request.query:
        return default
    try:
        if 0 <= (seconds := float(request.query[name])) < math.inf:
            return seconds
    except ValueError:
        pass
    raise error(web.HTTPBadRequest, f"{name} must be a number of seconds")
