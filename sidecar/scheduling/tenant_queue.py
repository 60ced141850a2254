"""One team's requests in one class, shared fairly between its tenants."""

import itertools
from dataclasses import dataclass
from operator import attrgetter

from sidecar.scheduling.ranked import LazilyRanked, Ranked
from sidecar.scheduling.ticket import Ticket, by_rank


@dataclass(slots=True, eq=False)
class _Share:
    serial: int
    # Seconds of slot time, counted from the even share at the moment that it came.
    used: float
    waiting: Ranked[Ticket]
    running: int = 0


class TenantQueue:
    def __init__(self) -> None:
        self.waiting = 0
        # Only tenants with a request here, so their number is bounded by the requests'.
        self._shares: dict[str | None, _Share] = {}
        self._even_share = 0.0
        self._serials = itertools.count()
        self._by_turn: LazilyRanked[_Share] = LazilyRanked(attrgetter("running", "used", "serial"))
        self._by_length: LazilyRanked[_Share] = LazilyRanked(lambda s: (len(s.waiting), s.serial))

    @property
    def first(self) -> Ticket:
        """The next to start: from the tenant that holds the fewest slots, then the least time."""
        return self._by_turn.lowest().waiting[0]

    @property
    def last(self) -> Ticket:
        """The first to be refused: from the tenant with the most waiting."""
        return self._by_length.ranked()[-1].waiting[-1]

    def count_before(self, ticket: Ticket, *, belongs: bool) -> int:
        """About how many would start before a ticket, which `belongs` here or is ranked against."""
        backlogged = self._by_turn.members
        if len(backlogged) <= 1:
            return sum(share.waiting.count_before(ticket) for share in backlogged)
        if not belongs:
            return self.waiting
        share = self._shares.get(ticket.tenant_share)
        turns = 1 + (share.waiting.count_before(ticket) if share else 0)
        return min(self.waiting, turns * len(backlogged)) - ticket.queued

    def add(self, ticket: Ticket) -> None:
        share = self._shares.get(ticket.tenant_share) or self._add_share(ticket)
        if not share.waiting:
            share.used = max(share.used, self._even_share)
            self._by_turn.put(share)
        share.waiting.add(ticket)
        self._by_length.put(share)
        self.waiting += 1

    def remove(self, ticket: Ticket, starting: bool) -> None:
        share = self._shares[ticket.tenant_share]
        share.waiting.discard(ticket)
        share.running += starting
        self.waiting -= 1
        if share.waiting:
            self._by_turn.put(share)
            self._by_length.put(share)
        else:
            self._by_turn.drop(share)
            self._by_length.drop(share)
            if not share.running:
                del self._shares[ticket.tenant_share]

    def pass_through(self, ticket: Ticket) -> None:
        """Starts a ticket that never waited, in a queue where none does."""
        share = self._shares.get(ticket.tenant_share) or self._add_share(ticket)
        share.used = max(share.used, self._even_share)
        share.running += 1

    def finish(self, ticket: Ticket, held: float) -> None:
        share = self._shares[ticket.tenant_share]
        share.running -= 1
        share.used += held
        self._even_share += held / len(self._shares)
        if share.waiting:
            self._by_turn.put(share)
        elif not share.running:
            del self._shares[ticket.tenant_share]

    def _add_share(self, ticket: Ticket) -> _Share:
        share = _Share(next(self._serials), self._even_share, Ranked(by_rank))
        self._shares[ticket.tenant_share] = share
        return share
