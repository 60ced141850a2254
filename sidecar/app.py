"""The only wiring: builds a sidecar, and starts, reloads, hands over and drains it."""

import asyncio
import contextlib
import logging
import os
import socket
from collections.abc import Callable, Coroutine, Iterator, Mapping
from typing import Any

import msgspec

from sidecar import __version__
from sidecar.admin.access import Access
from sidecar.admin.api import RequestsApi
from sidecar.admin.incidents_api import IncidentsApi
from sidecar.admin.live import LivePage
from sidecar.admin.past import Past
from sidecar.admin.queue_api import QueueApi
from sidecar.admin.server import AdminServer
from sidecar.admin.tasks_api import TasksApi
from sidecar.admin.teams_api import TeamsApi
from sidecar.clock import Clock, SystemClock, Timer
from sidecar.config import Address, Config, ConfigError
from sidecar.config.changes import needing_restart
from sidecar.fleet.membership import store_client_for, tracker_type_for
from sidecar.incidents.judge import IncidentJudge
from sidecar.incidents.monitor import Monitor
from sidecar.journal.journal import Journal
from sidecar.journal.reader import JournalReader
from sidecar.ledger.rules import rules_of
from sidecar.ledger.tracker import Tracker
from sidecar.logs import fields
from sidecar.observers import Faults, Observer, Observers, Reading, UpstreamStatus
from sidecar.probes.runner import Probes
from sidecar.probes.upstream_set import UpstreamChange, UpstreamSet
from sidecar.proxy.delays import Delays, LoopLag
from sidecar.proxy.port import open_file_limit
from sidecar.proxy.server import Proxy
from sidecar.record import Event, EventKind, Hasher, Record
from sidecar.replacement import systemd
from sidecar.replacement.handover import Handover
from sidecar.replacement.messages import PortName
from sidecar.replacement.parts import ReplacedParts
from sidecar.replacement.predecessor import Predecessor, ReplaceError
from sidecar.saved_state.file import StateFile
from sidecar.saved_state.parts import saved_parts
from sidecar.saved_state.state import SavedState
from sidecar.scheduling.ticket import Ticket
from sidecar.state import load_hasher, shared_hasher, state_dir
from sidecar.telemetry.buckets import pace_edges
from sidecar.telemetry.incidents import IncidentWatch
from sidecar.telemetry.metrics import Metrics
from sidecar.telemetry.notify import Notifier
from sidecar.telemetry.otel import start_otel
from sidecar.telemetry.request_log import RequestLog

log = logging.getLogger(__name__)

# How late a queued request may expire, or a miss be counted.
# A scrape counts what is due first, so it never sees the delay.
_TICK = 0.1
# Ollama reports a load time for every call; a model that is in memory takes less than this.
_REAL_LOAD = 0.5
_RESTORE_WITHIN = 10.0


class StartError(Exception):
    pass


class _Feedback(Observer):
    """The tracker and the probes each learn from what the other sees."""

    name = "measuring"

    def __init__(
        self, tracker: Tracker, probes: Probes, upstreams: list[UpstreamStatus], clock: Clock
    ) -> None:
        self._tracker = tracker
        self._probes = probes
        self._upstreams = upstreams
        self._clock = clock
        self._stalled: set[str] = set()

    def probed(self, reading: Reading) -> None:
        if (name := reading.upstream) is None:
            return
        engine = self._tracker.engine_waits[name]
        status = next(upstream for upstream in self._upstreams if upstream.name == name)
        engine.note_reading(reading, status, self._clock.now())
        if engine.traffic.stalls.ongoing == (name in self._stalled):
            return
        self._stalled ^= {name}
        if name in self._stalled:
            log.warning(
                "the engine holds requests and is producing nothing", extra=fields(upstream=name)
            )
        else:
            log.info("the engine no longer holds up any request", extra=fields(upstream=name))

    def event(self, event: Event) -> None:
        if event.kind is EventKind.ENGINE_RESTARTED and event.upstream:
            self._tracker.engine_waits[event.upstream].forget_speeds()

    def upstream_gone(self, name: str) -> None:
        self._tracker.forget_engine(name)
        self._stalled.discard(name)

    def load_reported(self, record: Record) -> None:
        if record.load_s is not None and record.load_s >= _REAL_LOAD:
            model = record.served_model or record.model
            self._probes.model_load_seen(record.upstream, model, record.load_s)


class Sidecar:
    """Build it inside a running event loop."""

    def __init__(
        self,
        config: Config,
        environ: Mapping[str, str],
        clock: Clock | None = None,
        tracker_type: type[Tracker] | None = None,
    ) -> None:
        self.config, self._environ = config, environ
        self.clock = clock = clock or SystemClock()
        self.observers = observers = Observers(Faults())
        self.upstreams = upstreams = [UpstreamStatus(u.name) for u in config.upstreams]
        self.url = self.admin_url = ""
        self._stopping = self._drained = self._activated = False
        self._predecessor: Predecessor | None = None
        self._out_of_time = asyncio.Event()
        self._background: list[asyncio.Task[None]] = []
        self._ticker: Timer | None = None
        self._reloading: asyncio.Task[None] | None = None

        # A replay brings its own tracker, and its made-up requests are no business of a fleet.
        self._is_a_service = tracker_type is None
        keeps_nothing = tracker_type is not None and not config.journal
        self._shared_key = shared = None if tracker_type else shared_hasher(environ)
        tracker_type = tracker_type or tracker_type_for(config, shared)
        # A sidecar with no journal needs the stored key too, or a restart would rename its teams.
        hasher = shared or (Hasher() if keeps_nothing else load_hasher(state_dir(environ)))
        self.tracker = tracker = tracker_type(
            config, observers, pace_edges(config), hasher, observers.faults
        )
        self.store_client = store_client_for(config, tracker, hasher, clock, observers.faults)
        if self.store_client:
            observers.add(self.store_client)
        self._lag = lag = LoopLag(clock)
        self._probes = probes = Probes(
            config, upstreams, observers, clock, environ, self._decide, lag.longest
        )
        self._upstream_set = UpstreamSet(config, upstreams, probes, observers.upstream_gone)
        # The kernel's times mean nothing on any other clock.
        delays = Delays(lag) if isinstance(clock, SystemClock) else None
        self._proxy: Proxy = Proxy(
            config,
            clock,
            tracker,
            observers,
            upstreams,
            probes.check_health,
            probes.lists.read_again,
            environ,
            delays,
        )
        self.scheduler, self.control = self._proxy.admission.scheduler, self._proxy.control
        self._metrics = metrics = Metrics(
            config, clock, tracker, upstreams, observers, self.scheduler
        )
        self._otel = start_otel(config, upstreams, environ, metrics.models.label)
        tracker.tracer = self._otel.tracer if self._otel else None
        self._journal = None
        if config.journal:
            self._journal = Journal(config, state_dir(environ), hasher, clock, self._environment)
        request_log = RequestLog() if config.log.requests else None
        feedback = _Feedback(tracker, probes, upstreams, clock)
        for observer in (feedback, self._otel, self._journal, request_log):
            if observer:
                observers.add(observer)

        self._past = past = Past(self._journal, hasher)
        own_delay = lag.take_longest if delays else lambda: 0.0
        monitor = Monitor(tracker, self.scheduler, upstreams, clock.now(), own_delay)
        self.incidents = incidents = IncidentWatch(monitor, clock, observers)
        self._notifier = Notifier(lambda: self.config, clock, observers)
        access = Access(config, environ.get("SIDECAR_ADMIN_TOKEN"))
        self._page = LivePage(
            lambda: self.config,
            clock,
            tracker,
            upstreams,
            observers,
            access,
            metrics,
            incidents,
            past,
        )
        self._teams = TeamsApi(lambda: self.config, tracker, clock, access)
        incidents.listeners += [self._notifier.judged]
        incidents.listeners += [self._journal.judged] if self._journal else []
        apis = (
            self._page,
            self._teams,
            RequestsApi(lambda: self.config, tracker, past, clock, access),
            IncidentsApi(incidents, past, clock, access),
            QueueApi(self.control, clock, access),
            TasksApi(tracker.tasks, past, observers, clock, access),
        )
        self._admin = AdminServer(
            config,
            clock,
            access,
            metrics.snapshot_in_steps,
            self._why_not_ready,
            [route for api in apis for route in api.routes()],
        )
        saved = saved_parts(
            clock=clock,
            upstreams=upstreams,
            tracker=tracker,
            proxy=self._proxy,
            journal=self._journal,
            incidents=incidents,
            notifier=self._notifier,
            teams=self._teams,
        )
        self._parts = parts = ReplacedParts(
            config=lambda: self.config,
            configure=lambda other: self._apply(self._upstream_set.plan(other)),
            probes=probes,
            clock=clock,
            faults=observers.faults,
            upstreams=upstreams,
            listeners={"listen": self._proxy.listener, "admin_listen": self._admin.listener},
            proxy=self._proxy,
            journal=self._journal,
            saved=SavedState(saved, clock, observers.faults),
        )
        self.handover = Handover(parts, self._earlier_tickets, self._step_down)

    async def start(
        self,
        *,
        replace: bool = False,
        passed: Mapping[PortName, list[socket.socket]] | None = None,
    ) -> None:
        """`passed` are listening sockets from systemd. Raises `StartError`."""
        config, parts = self.config, self._parts
        self._activated = bool(passed and "listen" in passed)
        try:
            await self._admin.set_up()
            earlier = self._predecessor = await Predecessor.find(parts) if replace else None
            if replace and not earlier and "MAINPID" in self._environ:
                raise ReplaceError(f"no sidecar listens on {config.listen}, so none was replaced")
            proxy = await self._listen("listen", passed or {})
            admin = await self._listen("admin_listen", passed or {})
            has_taken_over = bool(earlier and await self._take_over(earlier))
        except (StartError, ReplaceError) as error:
            if self._predecessor:
                self._predecessor.close()
            await self._close()
            raise StartError(str(error)) from None
        self.url = f"{'https' if config.tls else 'http'}://{proxy}"
        self.admin_url = f"http://{admin}"
        if self._is_a_service:
            file = StateFile(state_dir(self._environ), config.listen)
            await parts.saved.open(file, restore=not has_taken_over)
            self._run_in_background(parts.saved.run(), "saved state")
        for listener in parts.listeners.values():
            listener.start()
        if earlier:
            self._run_in_background(self._serve_predecessor(earlier), "predecessor")
        if self._journal and not self._journal.awaits_file:
            self._journal.start()
        if self.store_client:
            self.store_client.start()
        self._run_in_background(self._probes.run(), "probes")
        self._run_in_background(self._lag.run(), "event loop ticks")
        self._paging = self._run_in_background(self._notifier.run(), "webhook")
        self._tick()
        await self._restore()
        if self._is_a_service:
            self.handover.offer(proxy, activated=self._activated)
        log.info(
            "listening",
            extra=fields(
                proxy=self.url,
                admin=self.admin_url,
                upstream=" ".join(str(upstream.url) for upstream in config.upstreams),
                version=__version__,
                open_file_limit=open_file_limit(),
                max_connections=min(config.limits.max_connections, self._proxy.port.fit_in_files),
            ),
        )

    async def stop(self) -> None:
        """Fail readiness, let running requests finish within the drain limit, then close."""
        self._stopping = True
        shutdown = self.config.shutdown
        log.info("draining", extra=fields(in_flight=len(self.tracker.in_flight)))
        if self._activated:
            # systemd keeps the port open, and its connections wait for the next sidecar.
            self._proxy.serve_while_draining()
        elif shutdown.delay and not self.handover.successor:
            # Load balancers take a moment to notice, and their requests must still be served.
            noticed = asyncio.Event()
            self.clock.call_later(shutdown.delay, noticed.set)
            await first_of(noticed, self._out_of_time)
        limit = self.clock.call_later(shutdown.drain, self.hurry)
        await self._close()
        limit.cancel()
        log.info("stopped")

    def reload(self, read: Callable[[], Config]) -> None:
        """Takes on all of the config that `read` gives, or none of it.

        If it has new upstreams, that happens once they have been checked.
        """
        if self._reloading:
            self._reloading.cancel()
        if self._drained or self.handover.successor:
            return
        with self._refusing_reload():
            config = read()
            if keys := needing_restart(self.config, config):
                raise ConfigError(f"changing {', '.join(keys)} needs a restart")
            change = self._upstream_set.plan(config)
            if change.renewed:
                self._reloading = asyncio.create_task(self._check_and_apply(change), name="reload")
            else:
                self._apply(change)

    def open_connections(self) -> int:
        return self._proxy.port.open

    def hurry(self) -> None:
        """End the drain now."""
        self._out_of_time.set()

    async def _check_and_apply(self, change: UpstreamChange) -> None:
        with self.observers.faults.contained("proxy"), self._refusing_reload():
            await self._upstream_set.check(change, self.clock, self._environ)
            if not (self._drained or self.handover.successor):
                self._apply(change)

    def _apply(self, change: UpstreamChange) -> None:
        config = change.config
        self._proxy.configure(config, change.renewed, lambda: self._upstream_set.apply(change))
        self.config = config
        self.observers.reconfigured(config)
        self.tracker.configure(config, self._metrics.requests.pace_edges)
        self.control.record("reload")

    @contextlib.contextmanager
    def _refusing_reload(self) -> Iterator[None]:
        try:
            yield
        except ConfigError as error:
            log.error("reload refused; the old config stays", extra=fields(reason=str(error)))
            self.control.record("reload", refused=str(error))

    def _has_requests(self, upstream: str) -> bool:
        return bool(self.tracker.engine_waits[upstream].traffic.inside)

    async def _listen(
        self, port: PortName, passed: Mapping[PortName, list[socket.socket]]
    ) -> Address:
        address, earlier = getattr(self.config, port), self._predecessor
        given = passed.get(port) or (earlier.sockets_for(port, address) if earlier else [])
        try:
            return await self._parts.listeners[port].listen(address, given)
        except OSError as error:
            reason = os.strerror(error.errno) if error.errno and error.errno > 0 else error.strerror
            flag = "--" + port.replace("_", "-")
            raise StartError(
                f"cannot listen on {address}: {reason}; change it with {flag}"
            ) from None

    async def _take_over(self, earlier: Predecessor) -> bool:
        has_taken_over = await earlier.take_over()
        self._activated, self._proxy.has_predecessor = earlier.offer.activated, True
        log.info("took over", extra=fields(pid=earlier.pid))
        return has_taken_over

    async def _serve_predecessor(self, earlier: Predecessor) -> None:
        await earlier.serve()
        self._proxy.has_predecessor = False

    def _earlier_tickets(self) -> list[Ticket]:
        return list(self._predecessor.slots.tickets.values()) if self._predecessor else []

    def _step_down(self, successor: int) -> None:
        """Leaves the judging and the paging to the process that has taken over."""
        log.info("replaced", extra=fields(by=successor, in_flight=len(self.tracker.in_flight)))
        systemd.notify(self._environ, f"MAINPID={successor}")
        self.incidents.stop()
        self._paging.cancel()
        if self._journal:
            self._journal.step_down()

    async def _restore(self) -> None:
        """Goes on from where the last sidecar stopped. Requests are served meanwhile."""

        def read(reader: JournalReader) -> IncidentJudge:
            judge = IncidentJudge()
            for seen in reader.latest_observations():
                judge.observe(seen)
            return judge

        judge = None
        with self.observers.faults.contained(self.incidents.name):
            judge = await self._past.read(read, patience=_RESTORE_WITHIN)
        self.incidents.start(judge)
        await self._page.restore(_RESTORE_WITHIN)

    async def _close(self) -> None:
        await self._proxy.drain(self._out_of_time)
        await self.handover.withdraw()
        self._drained = True
        self._background += [self._reloading] if self._reloading else []
        for task in self._background:
            task.cancel()
        await asyncio.gather(*self._background, return_exceptions=True)
        if self._ticker:
            self._ticker.cancel()
        if self.store_client:
            await self.store_client.catch_up()
        with self.observers.faults.contained("measuring"):
            self.tracker.shut_down(self.clock.now())
        self.incidents.stop()
        if self.store_client:
            await self.store_client.close()
        await self._probes.close()
        await self._parts.saved.write()
        await asyncio.gather(*(part.close() for part in (self._journal, self._otel) if part))
        await self._admin.close()
        await self.handover.close()

    def _environment(self) -> dict[str, Any]:
        """With the targets, so that a reader of the journal knows what late meant."""
        classes = {
            name: {
                "goal": settings.goal,
                "targets": {k: float(v) for k, v in settings.targets.by_objective().items()},
                "task_completion": settings.task_completion and float(settings.task_completion),
            }
            for name, settings in self.config.classes.items()
        }
        linking = (
            {"linking": msgspec.to_builtins(rules_of(self.config))} if self._shared_key else {}
        )
        return self._probes.environment() | {"classes": classes} | linking

    def _tick(self) -> None:
        self._ticker = self.clock.call_later(_TICK, self._tick)
        with self.observers.faults.contained("measuring"):
            self.tracker.advance(self.clock.now())
            self._metrics.amplification.advance(self.clock.now())
            self.incidents.monitor.count_ended()
            self._upstream_set.drop_finished(self._has_requests)
        self._decide()

    def _decide(self) -> None:
        self._proxy.admission.decide()

    def _run_in_background(self, work: Coroutine[Any, Any, None], name: str) -> asyncio.Task[None]:
        self._background.append(task := asyncio.create_task(work, name=name))
        return task

    def _why_not_ready(self) -> str | None:
        if self._stopping:
            return "draining"
        is_ready = any(each.ready and not each.removed for each in self.upstreams)
        return None if is_ready else "no upstream is ready"


async def first_of(*events: asyncio.Event) -> None:
    waits = [asyncio.create_task(event.wait()) for event in events]
    await asyncio.wait(waits, return_when=asyncio.FIRST_COMPLETED)
    for wait in waits:
        wait.cancel()
