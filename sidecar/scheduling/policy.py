"""The order in which waiting requests start."""

from collections.abc import Container, Iterable

from sidecar.config import RequestClass
from sidecar.config.schema import Admission
from sidecar.scheduling.lane_queue import LaneQueue
from sidecar.scheduling.ticket import Ticket, by_rank

# Where every request is slow, every class ages. The higher ones must still get most slots.
TURNS_PER_PROMOTION = 4


class Policy:
    def __init__(self, settings: Admission, teams_with_caps: Container[str | None]) -> None:
        self._teams_with_caps = teams_with_caps
        self._settings = settings
        self._by_priority = settings.policy == "priority"
        self.fair = self._by_priority if settings.fair_share is None else settings.fair_share

    def place(self, ticket: Ticket, settings: RequestClass) -> None:
        # A team with a cap always queues apart, so that the others can pass it.
        apart = self.fair or ticket.team in self._teams_with_caps
        ticket.team_share = ticket.team if apart else None
        ticket.tenant_share = ticket.tenant if self.fair else None
        ticket.rank = ticket.arrived_at
        if self._settings.policy == "deadline":
            implied = ticket.arrived_at + self._settings.due_within(settings)
            ticket.rank = implied if ticket.deadline_at is None else ticket.deadline_at

    def choose(self, eligible: list[LaneQueue], now: float) -> LaneQueue:
        if len(eligible) == 1:
            eligible[0].lane.turns_since_promotion += 1
            return eligible[0]
        best = min(eligible, key=lambda queue: (self._tier(queue), by_rank(queue.first(now))))
        lanes = [q for q in eligible if q.of_class is best.of_class and q.lane.overlaps(best.lane)]
        if self.fair and len(lanes) > 1:
            best = min(lanes, key=lambda queue: _turn_among(lanes, queue, now))
        lane, ageing = best.lane, self._settings.ageing
        lane.turns_since_promotion += 1
        if self._by_priority and ageing and lane.turns_since_promotion >= TURNS_PER_PROMOTION:
            lower = (
                queue
                for queue in eligible
                if queue.of_class is not best.of_class and queue.lane.overlaps(lane)
                if not queue.of_class.settings.spare_only
            )
            oldest = min(lower, key=lambda queue: queue.passed_over_since, default=None)
            if oldest and now - oldest.passed_over_since >= ageing:
                lane.turns_since_promotion = 0
                return oldest
        return best

    def ahead_of(
        self, ticket: Ticket, own: LaneQueue, queues: Iterable[LaneQueue]
    ) -> dict[LaneQueue, int]:
        """How many of each queue would start before it, if no more came."""
        tier, ahead = self._tier(own), {own: own.count_before(ticket)}
        for queue in queues:
            if queue is own or not queue.waiting or self._tier(queue) > tier:
                continue
            if self._tier(queue) < tier:
                ahead[queue] = queue.count_below_caps()
            elif self.fair and queue.of_class is own.of_class:
                ahead[queue] = min(queue.count_below_caps(), ahead[own] + 1)
            else:
                ahead[queue] = queue.count_before(ticket)
        return ahead

    def _tier(self, queue: LaneQueue) -> tuple[bool, int]:
        settings = queue.of_class.settings
        return settings.spare_only, -settings.priority if self._by_priority else 0


def _turn_among(lanes: list[LaneQueue], queue: LaneQueue, now: float) -> tuple[float, int, int]:
    """Of one class's lanes that want the same slot, the lowest goes first.

    Each lane keeps its own account of slot time, so across lanes the team that holds the fewest
    slots for its weight goes first. Then teams take turns, and then one team's lanes do.
    """
    team = queue.first(now).team_share
    uses = [each.use_by(team) for each in lanes]
    return sum(held for held, _ in uses), max(start for _, start in uses), queue.last_start
