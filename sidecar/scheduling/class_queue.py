"""One class's waiting and running requests, shared fairly between its tenants."""

import itertools
import math
from collections.abc import Callable
from dataclasses import dataclass, field
from operator import attrgetter

from msgspec.structs import replace

from sidecar.config import RequestClass
from sidecar.scheduling.ranked import Ranked
from sidecar.scheduling.ticket import Ticket

by_rank: Callable[[Ticket], tuple[float, int]] = attrgetter("rank", "serial")
by_age: Callable[[Ticket], tuple[float, int]] = attrgetter("queued_at", "serial")


@dataclass(slots=True, eq=False)
class _Share:
    serial: int
    # Seconds of slot time, counted from the even share at the moment that it came.
    used: float
    running: int = 0
    waiting: Ranked[Ticket] = field(default_factory=lambda: Ranked(by_rank))


class ClassQueue:
    def __init__(self, name: str, settings: RequestClass) -> None:
        self.name = name
        self.settings = settings
        self.waiting: Ranked[Ticket] = Ranked(by_age)
        self.may_overflow: Ranked[Ticket] = Ranked(by_age)
        self.bytes = 0
        self.running = 0
        self.paused = False
        self.last_started_at = -math.inf
        # Only tenants with a request here, so their number is bounded by the requests'.
        self._shares: dict[str | None, _Share] = {}
        self._even_share = 0.0
        self._serials = itertools.count()
        self._by_turn: Ranked[_Share] = Ranked(attrgetter("running", "used", "serial"))
        self._by_length: Ranked[_Share] = Ranked(lambda s: (len(s.waiting), s.serial))

    @property
    def first(self) -> Ticket:
        """The next to start: from the tenant that holds the fewest slots, then the least time."""
        return self._by_turn[0].waiting[0]

    @property
    def last(self) -> Ticket:
        """The first to be refused: from the tenant with the most waiting."""
        return self._by_length[-1].waiting[-1]

    @property
    def passed_over_since(self) -> float:
        return max(self.last_started_at, self.waiting[0].queued_at)

    @property
    def unused_reserve(self) -> int:
        return max(0, self.settings.reserved_slots - self.running)

    def retire(self) -> None:
        """A class that is no longer configured keeps no slot from the others."""
        self.settings = replace(self.settings, reserved_slots=0)

    def count_before(self, ticket: Ticket) -> int:
        """About how many of this class would start before a ticket of any class, by rank."""
        if len(self._by_turn) <= 1:
            return sum(share.waiting.count_before(ticket) for share in self._by_turn)
        if ticket.class_name != self.name:
            return len(self.waiting)
        share = self._shares.get(ticket.share)
        turns = 1 + (share.waiting.count_before(ticket) if share else 0)
        return min(len(self.waiting), turns * len(self._by_turn)) - ticket.queued

    def add(self, ticket: Ticket) -> None:
        share = self._take_share(ticket)
        if not share.waiting:
            share.used = max(share.used, self._even_share)
        share.waiting.add(ticket)
        self._put_back(ticket, share)
        self.waiting.add(ticket)
        if ticket.may_overflow:
            self.may_overflow.add(ticket)
        self.bytes += ticket.size
        ticket.queued = True

    def remove(self, ticket: Ticket, *, starting_at: float | None = None) -> None:
        share = self._take_share(ticket)
        share.waiting.discard(ticket)
        if starting_at is not None:
            self._start(share, starting_at)
        self._put_back(ticket, share)
        self.waiting.discard(ticket)
        if ticket.may_overflow:
            self.may_overflow.discard(ticket)
        self.bytes -= ticket.size
        ticket.queued = False

    def pass_through(self, ticket: Ticket, now: float) -> None:
        """Starts a ticket that never waited, in a queue where none does."""
        share = self._take_share(ticket)
        share.used = max(share.used, self._even_share)
        self._start(share, now)

    def finish(self, ticket: Ticket, held: float) -> None:
        share = self._take_share(ticket)
        share.running -= 1
        share.used += held
        self._even_share += held / len(self._shares)
        self.running -= 1
        self._put_back(ticket, share)

    def _start(self, share: _Share, now: float) -> None:
        share.running += 1
        self.running += 1
        self.last_started_at = now

    def _take_share(self, ticket: Ticket) -> _Share:
        """Removes the ticket's share from the two sorted lists, so that it may change."""
        share = self._shares.get(ticket.share)
        if share is None:
            share = self._shares[ticket.share] = _Share(next(self._serials), self._even_share)
        elif share.waiting:
            self._by_turn.discard(share)
            self._by_length.discard(share)
        return share

    def _put_back(self, ticket: Ticket, share: _Share) -> None:
        if share.waiting:
            self._by_turn.add(share)
            self._by_length.add(share)
        elif not share.running:
            del self._shares[ticket.share]
