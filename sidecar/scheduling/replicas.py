"""The upstreams' slots: how many each has, and which takes the next request."""

import itertools
import math
import operator
from dataclasses import dataclass

from sidecar.config import Config
from sidecar.config.schema import Concurrency
from sidecar.scheduling.auto_limit import AutoLimit
from sidecar.scheduling.ticket import Ticket, Upstreams

_SETTING = operator.attrgetter("setting")


@dataclass(slots=True, eq=False)
class Replica:
    name: str
    configured: Concurrency
    # An operator may set it apart from the config.
    setting: Concurrency
    auto: AutoLimit
    url: str
    serial: int
    ready: bool = True
    # An operator has taken it out of service.
    drained: bool = False
    running: int = 0
    streaming: int = 0
    work: int = 0
    last_turn: int = 0

    @property
    def limit(self) -> float:
        return self.auto.limit if self.setting == "auto" else self.setting or math.inf

    @property
    def free(self) -> float:
        return self.limit - self.running


class ReplicaSet:
    def __init__(self, config: Config) -> None:
        self.by_name: dict[str, Replica] = {}
        # With those that a reload has taken out, for as long as they have requests.
        self._by_serial: dict[int, Replica] = {}
        # The sidecar that replaced this one gives out the slots.
        self.are_shared = False
        self._turns = itertools.count(1)
        self._serials = itertools.count(1)
        self.configure(config)

    def configure(self, config: Config) -> None:
        self._holds = config.holds_while_unready
        bounds = config.admission.auto
        reserved = sum(settings.reserved_slots for settings in config.classes.values())
        urls = config.urls_by_name
        earlier = self.by_name.copy()
        kept = {name: each for name, each in earlier.items() if urls.get(name) == each.url}
        others = (r for r in self._by_serial.values() if r.running and kept.get(r.name) is not r)
        # An engine that comes back, or gets another name, still has its requests.
        busy = {replica.url: replica for replica in others}
        settings = {name: (r.configured, r.setting, r.drained) for name, r in earlier.items()}
        self.by_name.clear()
        for upstream in config.upstreams:
            name, wanted = upstream.name, config.concurrency_of(upstream)
            replica = self.by_name[name] = (
                kept.get(name)
                or busy.pop(urls[name], None)
                or Replica(name, wanted, wanted, AutoLimit(bounds), urls[name], next(self._serials))
            )
            # What an operator has set goes with the name.
            configured, setting, replica.drained = settings.get(name, (wanted, wanted, False))
            replica.name, replica.configured = name, wanted
            replica.setting = setting if wanted == configured else wanted
            replica.auto.bound(bounds, math.ceil(reserved / len(config.upstreams)))
        self._by_serial = {r.serial: r for r in [*self.leaving(), *self.by_name.values()]}

    def leaving(self) -> list[Replica]:
        """Those that a reload has taken out, and that still have requests."""
        replicas = self._by_serial.values()
        return [r for r in replicas if r.running and self.by_name.get(r.name) is not r]

    def has_left(self, ticket: Ticket) -> bool:
        """Whether a reload has taken out the upstream on which the ticket has its slot."""
        named = self.by_name.get(ticket.upstream or "")
        return bool(ticket.replica) and (named is None or named.serial != ticket.replica)

    def among(self, upstreams: Upstreams) -> list[Replica]:
        replicas = self.by_name.values()
        return [*replicas] if upstreams is None else [r for r in replicas if r.name in upstreams]

    def usable(self, upstreams: Upstreams = None) -> list[Replica]:
        replicas = self.by_name.values() if upstreams is None else self.among(upstreams)
        ready = [replica for replica in replicas if replica.ready and not replica.drained]
        return ready if ready or self._holds else [r for r in replicas if not r.drained]

    def are_drained(self, upstreams: Upstreams) -> bool:
        replicas = self.among(upstreams)
        return bool(replicas) and all(replica.drained for replica in replicas)

    def capacity(self, upstreams: Upstreams = None) -> float:
        return sum(replica.limit for replica in self.usable(upstreams))

    def has_free(self, upstreams: Upstreams = None, more_than: float = 0) -> bool:
        free = 0.0
        for replica in () if self.are_shared else self.usable(upstreams):
            if (room := replica.free) > 0:
                free += room
                if free > more_than:
                    return True
        return False

    def take(self, ticket: Ticket, name: str | None = None) -> bool:
        """Gives the ticket a slot on that upstream, or the least loaded. False if none is free."""
        if name:
            roomy = [self.by_name[name]]
        else:
            roomy = [replica for replica in self.usable(ticket.upstreams) if replica.free > 0]
        if not roomy:
            return False
        replica = roomy[0] if len(roomy) == 1 else _least_loaded(roomy, ticket.avoid)
        replica.running += 1
        replica.work += ticket.work
        replica.last_turn = next(self._turns)
        ticket.upstream, ticket.replica = replica.name, replica.serial
        ticket.level = replica.running
        return True

    def first_token(self, ticket: Ticket, now: float) -> bool:
        """True if that has raised a limit."""
        if ticket.upstream is None or ticket.overflowed or ticket.first_token_at is not None:
            return False
        replica, ticket.first_token_at = self._by_serial[ticket.replica], now
        replica.streaming += 1
        limit = replica.limit
        if replica.setting == "auto":
            replica.auto.streaming(replica.streaming, now)
        return replica.limit > limit

    def give_back(
        self, ticket: Ticket, now: float, served: bool, engine_wait: float | None
    ) -> None:
        replica, ticket.replica = self._by_serial[ticket.replica], 0
        if served and replica.setting == "auto":
            replica.auto.finished(ticket, engine_wait, replica.running, now)
        replica.running -= 1
        replica.work -= ticket.work
        replica.streaming -= ticket.first_token_at is not None
        ticket.first_token_at = None


def _least_loaded(replicas: list[Replica], avoid: str | None) -> Replica:
    sized = all(map(_SETTING, replicas))
    return min(
        replicas, key=lambda r: (r.name == avoid, r.work / (r.limit if sized else 1), r.last_turn)
    )
