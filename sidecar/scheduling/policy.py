"""The order in which waiting requests start."""

from collections.abc import Container, Iterable

from sidecar.config import RequestClass
from sidecar.config.schema import Admission
from sidecar.scheduling.class_queue import ClassQueue
from sidecar.scheduling.ticket import Ticket, by_rank

# Where every request is slow, every class ages. The higher ones must still get most slots.
TURNS_PER_PROMOTION = 4


class Policy:
    def __init__(self, settings: Admission, teams_with_caps: Container[str | None]) -> None:
        self._teams_with_caps = teams_with_caps
        self._settings = settings
        self._by_priority = settings.policy == "priority"
        self.fair = self._by_priority if settings.fair_share is None else settings.fair_share
        self._turns_since_promotion = TURNS_PER_PROMOTION

    def place(self, ticket: Ticket, settings: RequestClass) -> None:
        # A team with a cap always queues apart, so that the others can pass it.
        apart = self.fair or ticket.team in self._teams_with_caps
        ticket.team_share = ticket.team if apart else None
        ticket.tenant_share = ticket.tenant if self.fair else None
        ticket.rank = ticket.arrived_at
        if self._settings.policy == "deadline":
            implied = ticket.arrived_at + self._settings.due_within(settings)
            ticket.rank = implied if ticket.deadline_at is None else ticket.deadline_at

    def count_turn(self) -> None:
        self._turns_since_promotion += 1

    def choose(self, eligible: list[ClassQueue], now: float) -> ClassQueue:
        self.count_turn()
        if len(eligible) == 1:
            return eligible[0]
        best = min(eligible, key=lambda queue: (self._tier(queue), by_rank(queue.first(now))))
        ageing = self._settings.ageing
        if self._by_priority and ageing and self._turns_since_promotion >= TURNS_PER_PROMOTION:
            lower = (q for q in eligible if q is not best and not q.settings.spare_only)
            oldest = min(lower, key=lambda queue: queue.passed_over_since, default=None)
            if oldest and now - oldest.passed_over_since >= ageing:
                self._turns_since_promotion = 0
                return oldest
        return best

    def ahead_of(
        self, ticket: Ticket, own: ClassQueue, queues: Iterable[ClassQueue]
    ) -> dict[ClassQueue, int]:
        """How many of each class would start before it, if no more came."""
        tier = self._tier(own)
        return {
            queue: queue.count_before(ticket)
            if self._tier(queue) == tier
            else queue.count_below_caps()
            for queue in queues
            if self._tier(queue) <= tier
        }

    def _tier(self, queue: ClassQueue) -> tuple[bool, int]:
        return queue.settings.spare_only, -queue.settings.priority if self._by_priority else 0
