"""The proxy's listener: accepts connections, runs an exchange for each request, and drains."""

import asyncio
import logging
from collections.abc import Awaitable, Callable, Collection, Mapping, Sequence
from functools import partial

from sidecar.clock import Clock
from sidecar.config import Config, ConfigError
from sidecar.ledger.tracker import Tracker
from sidecar.logs import fields
from sidecar.observers import Observer, Observers, Sample, UpstreamStatus
from sidecar.proxy import stops
from sidecar.proxy.admission import AdmissionQueue
from sidecar.proxy.client import ClientConnection
from sidecar.proxy.control import Control
from sidecar.proxy.delays import Delays
from sidecar.proxy.exchange import Exchange, serve_request
from sidecar.proxy.gate import Gate
from sidecar.proxy.listener import Listener
from sidecar.proxy.overflow import OverflowRoute
from sidecar.proxy.port import Port
from sidecar.proxy.retries import requeued_statuses
from sidecar.proxy.services import Services
from sidecar.proxy.tokenizers import Tokenizers
from sidecar.proxy.upstream import Pool
from sidecar.proxy.usage_policy import UsagePolicy
from sidecar.scheduling.ticket import Ticket
from sidecar.state import state_dir
from sidecar.stream.routes import Routes

log = logging.getLogger(__name__)

_DRAIN_POLL = 0.02
# After the drain limit: for the last error responses to leave, and the last records to close.
_FINAL_GRACE = 1.0


class Proxy(Observer):
    name = "proxy"

    def __init__(
        self,
        config: Config,
        clock: Clock,
        tracker: Tracker,
        observers: Observers,
        upstreams: Sequence[UpstreamStatus],
        check_health: Callable[[str], Awaitable[None]],
        read_model_lists: Callable[[], Awaitable[None]],
        environ: Mapping[str, str],
        delays: Delays | None,
    ) -> None:
        self._environ, self._upstreams = environ, upstreams
        self.admission = AdmissionQueue(
            config, clock, observers, upstreams, check_health, state_dir(environ)
        )
        observers.add(self.admission)
        idle = config.timeouts.upstream_idle
        self._services = Services(
            config=config,
            clock=clock,
            observers=observers,
            tracker=tracker,
            gate=Gate(config, clock, upstreams, check_health),
            routes=_routes(config),
            pools={upstream.name: Pool(upstream, clock, idle) for upstream in config.upstreams},
            overflow=self._overflow_route(config, clock),
            admission=self.admission,
            scheduler=self.admission.scheduler,
            requeued_statuses=requeued_statuses(config),
            tokenizers=Tokenizers(config, tracker.models, observers),
            usage=UsagePolicy(upstreams, clock, observers),
            read_model_lists=read_model_lists,
        )
        # A dict for its order, which is that of arrival.
        self._exchanges: dict[Exchange, None] = {}
        self.usage = self._services.usage
        self.control = Control(self._services, self._exchanges)
        unparsed = partial(observers.passthrough_ended, "unparsed")
        budget, scheduler = config.buffer_budget, self.admission.scheduler
        self.port = Port(
            config, clock, "max_connections", budget, unparsed, delays, lambda: scheduler.queued
        )
        handle = partial(serve_request, self._services, self._exchanges)
        tls = config.tls.ssl_context() if config.tls else None
        # Frees the socket of a client that stops reading after its exchange has ended.
        stalled = config.timeouts.client_stall and config.timeouts.client_stall * 2 + 1
        self.listener = Listener(
            self.port, lambda: ClientConnection(self.port, handle), tls, stalled
        )
        # Whether a sidecar that this one replaced still needs it.
        self.has_predecessor = False
        self._refuses_while_draining = True
        observers.add(self)

    def samples(self) -> list[Sample]:
        sizes = {"request": self._services.request_bytes, "response": self._services.response_bytes}
        return [Sample("relayed_bytes_total", {"direction": way}, n) for way, n in sizes.items()]

    def tickets(self) -> list[Ticket]:
        return [exchange.ticket for exchange in self._exchanges if exchange.ticket]

    def configure(
        self, config: Config, renewed: Collection[str], swap_upstreams: Callable[[], None]
    ) -> None:
        """If this raises `ConfigError`, nothing has changed.

        `renewed` are the upstreams that need new connections. `swap_upstreams` is called once
        nothing can fail, and brings the list of statuses up to date.
        """
        services, idle = self._services, config.timeouts.upstream_idle
        try:
            pools = {
                each.name: Pool(each, services.clock, idle)
                if each.name in renewed
                else services.pools[each.name]
                for each in config.upstreams
            }
        except OSError as error:
            raise ConfigError(f"an upstream's ca_file cannot be read: {error}") from None
        earlier, services.overflow = services.overflow, self._overflow_route(config, services.clock)
        swap_upstreams()
        for name, pool in services.pools.items():
            if pools.get(name) is not pool:
                pool.close()
        services.pools = pools
        services.usage.upstreams_changed(self._upstreams, renewed)
        if earlier:
            earlier.pool.close()
        services.config, services.routes = config, _routes(config)
        services.requeued_statuses = requeued_statuses(config)
        services.gate.configure(config)
        self.port.configure(config, config.buffer_budget)
        self.admission.configure(config)

    def serve_while_draining(self) -> None:
        """For when new connections go to another process, so that few requests can still come."""
        self.listener.stop()
        self._refuses_while_draining = self._services.draining = False

    async def drain(self, out_of_time: asyncio.Event) -> None:
        """Refuse new requests, and let running ones finish until `out_of_time` is set."""
        self._services.draining = self._refuses_while_draining
        self.admission.scheduler.draining = True
        self.admission.decide()
        for connection in self.port.connections:
            connection.closes_after_response = True
        await _until(lambda: out_of_time.is_set() or not self.has_work())
        self.listener.close()
        self.has_predecessor = False
        if self._exchanges:
            log.warning("interrupting requests", extra=fields(count=len(self._exchanges)))
        for exchange in list(self._exchanges):
            exchange.stop(stops.SHUTDOWN)
        await _until(lambda: not self._exchanges and not self.has_work(), _FINAL_GRACE)
        for connection in list(self.port.connections):
            if connection.unsent_bytes:
                connection.reset()
            else:
                connection.close()
        await asyncio.sleep(0)  # For a request that was read in this turn to be recorded.
        self.admission.close()
        for pool in self._services.pools.values():
            pool.close()
        if self._services.overflow:
            self._services.overflow.pool.close()
        self._services.tokenizers.close()

    def _overflow_route(self, config: Config, clock: Clock) -> OverflowRoute | None:
        if config.overflow is None:
            return None
        return OverflowRoute(config.overflow, config, clock, self._environ)

    def has_work(self) -> bool:
        # A WebSocket has no natural end to wait for.
        return (
            bool(self._services.tracker.in_flight or self.has_predecessor)
            or any(not (each.relay and each.relay.is_tunnel) for each in self._exchanges)
            or any(connection.unsent_bytes for connection in self.port.connections)
        )


def _routes(config: Config) -> Routes:
    base_path, limits = config.upstreams[0].url.base_path, config.limits
    return Routes(config.routes, base_path, limits.max_request_bytes, limits.max_json_depth)


async def _until(condition: Callable[[], bool], limit: float = float("inf")) -> None:
    """Polls, because a transport does not say when its buffer is empty."""
    while not condition() and limit > 0:
        await asyncio.sleep(_DRAIN_POLL)
        limit -= _DRAIN_POLL
