"""One team's requests in one class, shared fairly between its tenants."""

import itertools
from dataclasses import dataclass, field
from operator import attrgetter

from sidecar.scheduling.ranked import Ranked
from sidecar.scheduling.ticket import Ticket, by_rank


@dataclass(slots=True, eq=False)
class _Share:
    serial: int
    # Seconds of slot time, counted from the even share at the moment that it came.
    used: float
    running: int = 0
    waiting: Ranked[Ticket] = field(default_factory=lambda: Ranked(by_rank))


class TenantQueue:
    def __init__(self) -> None:
        self.waiting = 0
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

    def count_before(self, ticket: Ticket, *, belongs: bool) -> int:
        """About how many would start before a ticket, which `belongs` here or is ranked against."""
        if len(self._by_turn) <= 1:
            return sum(share.waiting.count_before(ticket) for share in self._by_turn)
        if not belongs:
            return self.waiting
        share = self._shares.get(ticket.tenant_share)
        turns = 1 + (share.waiting.count_before(ticket) if share else 0)
        return min(self.waiting, turns * len(self._by_turn)) - ticket.queued

    def add(self, ticket: Ticket) -> None:
        share = self._take_share(ticket)
        if not share.waiting:
            share.used = max(share.used, self._even_share)
        share.waiting.add(ticket)
        self.waiting += 1
        self._put_back(ticket, share)

    def remove(self, ticket: Ticket, starting: bool) -> None:
        share = self._take_share(ticket)
        share.waiting.discard(ticket)
        share.running += starting
        self.waiting -= 1
        self._put_back(ticket, share)

    def pass_through(self, ticket: Ticket) -> None:
        """Starts a ticket that never waited, in a queue where none does."""
        share = self._take_share(ticket)
        share.used = max(share.used, self._even_share)
        share.running += 1

    def finish(self, ticket: Ticket, held: float) -> None:
        share = self._take_share(ticket)
        share.running -= 1
        share.used += held
        self._even_share += held / len(self._shares)
        self._put_back(ticket, share)

    def _take_share(self, ticket: Ticket) -> _Share:
        """Removes the ticket's share from the two sorted lists, so that it may change."""
        share = self._shares.get(ticket.tenant_share)
        if share is None:
            share = _Share(next(self._serials), self._even_share)
            self._shares[ticket.tenant_share] = share
        elif share.waiting:
            self._by_turn.discard(share)
            self._by_length.discard(share)
        return share

    def _put_back(self, ticket: Ticket, share: _Share) -> None:
        if share.waiting:
            self._by_turn.add(share)
            self._by_length.add(share)
        elif not share.running:
            del self._shares[ticket.tenant_share]
