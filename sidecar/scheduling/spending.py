"""Keeps a day's spending at the overflow within its cap.

A call that was cut short, came with no counts, or got a 504 or 524 counts as the most that it could
cost, since the service may have finished it and billed it. So the count can be above the sum of
the charges. Any other error status, or no connection, counts as nothing.
"""

from sidecar.config.schema import Overflow
from sidecar.scheduling.ticket import Ticket

_DAY = 86_400


class OverflowSpending:
    """A call counts as the most that it could cost, until it is known to have cost less."""

    def __init__(self) -> None:
        # What makes the scheduler's times seconds since 1970, so that days begin at 00:00 UTC.
        self.wall_offset = 0.0
        self.day = 0
        # Today, by earlier runs and by other sidecars that share the cap.
        self.elsewhere = 0.0
        # It has turned a call away, and no room has come since.
        self.cap_reached = False
        # The count cannot be saved, so a restart would forget what was spent now.
        self.suspended = False
        self._settled = self._reserved = 0.0
        # With how much of the cap this run needed in order to let each go.
        self._in_flight: dict[Ticket, float] = {}

    @property
    def own(self) -> float:
        return self._settled + self._reserved

    @property
    def total(self) -> float:
        return self.own + self.elsewhere

    @property
    def renews_at(self) -> float:
        return (self.day + 1) * _DAY - self.wall_offset

    def advance(self, now: float) -> None:
        """Calls in flight at midnight count on the new day too. A clock set back renews nothing."""
        day = int((now + self.wall_offset) // _DAY)
        if day > self.day:
            self._settled = self.elsewhere = 0.0
            self.cap_reached = False
        self.day = day

    def reserve(self, ticket: Ticket, overflow: Overflow) -> bool:
        """False if the call must stay in the queue."""
        price, limit = overflow.price, ticket.most_output_tokens
        # A reply with no limit is usually far shorter than is allowed for, so one may go while
        # its prompt fits. It then takes all that is left, and no other goes beside it.
        needed = self.own + price.of(ticket.most_input_tokens, (limit or 1) * ticket.choices)
        if not self._allows(needed, overflow):
            self.cap_reached = not self.suspended
            return False
        output_tokens = (limit or overflow.assumed_output_tokens) * ticket.choices
        ticket.reserved = price.of(ticket.most_input_tokens, output_tokens)
        self._reserved += ticket.reserved
        self._in_flight[ticket] = needed
        self.cap_reached = False
        return True

    def still_allows(self, ticket: Ticket, overflow: Overflow) -> bool:
        """Whether a reserved call fits, now that more is known of what was spent elsewhere."""
        return self._allows(self._in_flight[ticket], overflow)

    def settle(self, ticket: Ticket, cost: float | None, now: float) -> None:
        self.advance(now)
        del self._in_flight[ticket]
        self._reserved = self._reserved - ticket.reserved if self._in_flight else 0.0
        self._settled += ticket.reserved if cost is None else cost
        if cost is not None and cost < ticket.reserved:
            self.cap_reached = False

    def _allows(self, own: float, overflow: Overflow) -> bool:
        cap = overflow.cap
        return cap is None or (not self.suspended and own + self.elsewhere <= cap)
