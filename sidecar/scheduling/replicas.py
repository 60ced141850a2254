"""The upstreams' slots: how many each has, and which takes the next request."""

import itertools
import math
import operator
from dataclasses import dataclass

from sidecar.config import Config
from sidecar.config.schema import Concurrency
from sidecar.scheduling.auto_limit import AutoLimit
from sidecar.scheduling.ticket import Ticket

_SETTING = operator.attrgetter("setting")


@dataclass(slots=True, eq=False)
class Replica:
    name: str
    configured: Concurrency
    # An operator may set it apart from the config.
    setting: Concurrency
    auto: AutoLimit
    ready: bool = True
    # An operator has taken it out of service.
    drained: bool = False
    # The sidecar that replaced this one gives out its slots.
    is_shared: bool = False
    running: int = 0
    streaming: int = 0
    work: int = 0
    last_turn: int = 0

    @property
    def limit(self) -> float:
        return self.auto.limit if self.setting == "auto" else self.setting or math.inf

    @property
    def free(self) -> float:
        return 0 if self.is_shared else self.limit - self.running


class ReplicaSet:
    def __init__(self, config: Config) -> None:
        self.by_name: dict[str, Replica] = {}
        self._turns = itertools.count(1)
        self.configure(config)

    def configure(self, config: Config) -> None:
        self._holds = config.holds_while_unready
        bounds = config.admission.auto
        reserved = sum(settings.reserved_slots for settings in config.classes.values())
        for upstream in config.upstreams:
            name, wanted = upstream.name, config.concurrency_of(upstream)
            if name not in self.by_name:
                self.by_name[name] = Replica(name, wanted, wanted, AutoLimit(bounds))
            replica = self.by_name[name]
            if wanted != replica.configured:
                replica.configured = replica.setting = wanted
            replica.auto.bound(bounds, math.ceil(reserved / len(config.upstreams)))

    def usable(self) -> list[Replica]:
        ready = [replica for replica in self.by_name.values() if replica.ready]
        return ready if ready or self._holds else list(self.by_name.values())

    def capacity(self) -> float:
        return sum(replica.limit for replica in self.usable())

    def has_free(self, more_than: int = 0) -> bool:
        free = 0.0
        for replica in self.by_name.values() if self._holds else self.usable():
            if (room := replica.free) > 0 and (replica.ready or not self._holds):
                free += room
                if free > more_than:
                    return True
        return False

    def take(self, ticket: Ticket, name: str | None = None) -> bool:
        """Gives the ticket a slot on that upstream, or the least loaded. False if none is free."""
        roomy = [self.by_name[name]] if name else [r for r in self.usable() if r.free > 0]
        if not roomy:
            return False
        replica = roomy[0] if len(roomy) == 1 else _least_loaded(roomy, ticket.avoid)
        replica.running += 1
        replica.work += ticket.work
        replica.last_turn = next(self._turns)
        ticket.upstream, ticket.level = replica.name, replica.running
        return True

    def first_token(self, ticket: Ticket, now: float) -> bool:
        """True if that has raised a limit."""
        if ticket.upstream is None or ticket.overflowed or ticket.first_token_at is not None:
            return False
        replica, ticket.first_token_at = self.by_name[ticket.upstream], now
        replica.streaming += 1
        limit = replica.limit
        if replica.setting == "auto":
            replica.auto.streaming(replica.streaming, now)
        return replica.limit > limit

    def give_back(
        self, ticket: Ticket, now: float, served: bool, engine_wait: float | None
    ) -> None:
        replica = self.by_name[ticket.upstream or ""]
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
