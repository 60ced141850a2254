"""One class's waiting and running requests in one lane, kept by team.

A lane is for the requests that the same upstreams may serve. With one model there is only one.
"""

import itertools
import math
from dataclasses import dataclass

from sidecar.scheduling.class_queue import ClassQueue
from sidecar.scheduling.hold_times import HoldTimes
from sidecar.scheduling.ranked import LazilyRanked, Ranked
from sidecar.scheduling.team_limits import TeamLimits
from sidecar.scheduling.team_turns import Team, TeamTurns
from sidecar.scheduling.tenant_queue import TenantQueue
from sidecar.scheduling.ticket import Ticket, Upstreams, by_age, by_rank

# How many of the longest backlogs a prediction looks at one by one.
_LONGEST = 16
_STARTS = itertools.count(1)


@dataclass(slots=True, eq=False)
class Lane:
    upstreams: Upstreams
    holds: HoldTimes
    turns_since_promotion: float = math.inf

    def overlaps(self, other: "Lane") -> bool:
        ours, theirs = self.upstreams, other.upstreams
        return self is other or ours is None or theirs is None or not ours.isdisjoint(theirs)


class LaneQueue:
    def __init__(self, of_class: ClassQueue, lane: Lane, limits: TeamLimits) -> None:
        self.of_class, self.lane = of_class, lane
        self.name = of_class.name
        self.waiting: Ranked[Ticket] = Ranked(by_age)
        self.may_overflow: Ranked[Ticket] = Ranked(by_age)
        self.bytes = 0
        self.running = 0
        self.last_start = 0
        self.last_started_at = -math.inf
        self._limits, self._holds = limits, lane.holds
        self._fair = True
        # Only teams with a request here, so their number is bounded by the requests'.
        self._teams: dict[str | None, Team] = {}
        self._total_weight = 0.0
        # Under a light load a team comes and goes with each request, and making one is slow.
        self._spare: TenantQueue | None = None
        self._serials = itertools.count()
        self._turns = TeamTurns()
        # The teams that have a request waiting and are below their caps.
        self.contending = self._turns.contending
        self._by_length: LazilyRanked[Team] = LazilyRanked(
            lambda team: (team.tenants.waiting / team.weight, team.serial)
        )

    def configure(self, *, fair: bool) -> None:
        """Takes up the teams' new weights. Nothing may be waiting."""
        self._fair = fair
        for team in self._teams.values():
            team.weight = self._weight_of(team.name)
        self._total_weight = sum(team.weight for team in self._teams.values())

    def first(self, now: float) -> Ticket:
        """The next to start. Some team must be contending."""
        if len(self.contending) == 1:
            return next(iter(self.contending)).tenants.first
        if self._fair:
            return self._turns.next(now, self._holds.of_class(self.name)).tenants.first
        return min((team.tenants.first for team in self.contending), key=by_rank)

    @property
    def last(self) -> Ticket:
        """The first to be refused: from the team with the most waiting for its weight."""
        return self._by_length.ranked()[-1].tenants.last

    @property
    def passed_over_since(self) -> float:
        return max(self.last_started_at, self.waiting[0].queued_at)

    def use_by(self, team_share: str | None) -> tuple[float, int]:
        """The slots that the team holds here for its weight, and its latest start."""
        team = self._teams.get(team_share)
        return (team.running / team.weight, team.last_start) if team else (0.0, 0)

    def count_below_caps(self) -> int:
        """How many wait, leaving out the teams that are at their caps."""
        capped = (self._teams.get(name) for name in self._limits.at_cap)
        return len(self.waiting) - sum(team.tenants.waiting for team in capped if team)

    def count_before(self, ticket: Ticket) -> int:
        """About how many of this class would start before a ticket of any class."""
        is_own_class = ticket.class_name == self.name
        own = self._teams.get(ticket.team_share) if is_own_class else None
        in_team = self.count_before_in_team(ticket) if own else 0
        if self._fair and is_own_class:
            turns = (in_team + 1) / self._weight_of(ticket.team_share)
            return in_team + self._count_of_other_teams(own, turns)
        if self._fair and len(self.contending) > 1:
            return self.count_below_caps()
        others = (team for team in self.contending if team is not own)
        return in_team + sum(team.tenants.count_before(ticket, belongs=False) for team in others)

    def count_before_in_team(self, ticket: Ticket) -> int:
        """About how many of its own team would start before a ticket of this class."""
        team = self._teams.get(ticket.team_share)
        return team.tenants.count_before(ticket, belongs=True) if team else 0

    def add(self, ticket: Ticket, now: float) -> None:
        team = self._teams.get(ticket.team_share) or self._add_team(ticket.team_share)
        team.tenants.add(ticket)
        self._by_length.put(team)
        if team not in self.contending:
            self.review(team.name, now)
        self.waiting.add(ticket)
        if ticket.may_overflow:
            self.may_overflow.add(ticket)
        self.bytes += ticket.size
        self.of_class.queued += 1
        ticket.queued = True

    def remove(self, ticket: Ticket, now: float, *, starting: bool) -> None:
        team = self._teams[ticket.team_share]
        team.tenants.remove(ticket, starting)
        if starting:
            self._start(team, now)
            if not team.has_started:
                self._turns.first_start(team, self._holds.of_class(self.name) / self._total_weight)
        if team.tenants.waiting:
            self._by_length.put(team)
        else:
            self._by_length.drop(team)
            self.review(team.name, now)
            if not team.running:
                self._remove_team(team)
        self.waiting.discard(ticket)
        if ticket.may_overflow:
            self.may_overflow.discard(ticket)
        self.bytes -= ticket.size
        self.of_class.queued -= 1
        ticket.queued = False

    def pass_through(self, ticket: Ticket, now: float) -> None:
        """Starts a ticket that never waited, in a queue where none does."""
        team = self._teams.get(ticket.team_share) or self._add_team(ticket.team_share)
        team.tenants.pass_through(ticket)
        self._start(team, now)

    def finish(self, ticket: Ticket, now: float) -> None:
        team = self._teams[ticket.team_share]
        team.tenants.finish(ticket, now - ticket.started_at)
        self._turns.count(team, -1, now)
        self.running -= 1
        self.of_class.running -= 1
        if not (team.running or team.tenants.waiting):
            self._remove_team(team)

    def review(self, name: str | None, now: float) -> None:
        """Call this when a team reaches its cap or falls below it."""
        if (team := self._teams.get(name)) is None:
            return
        contends = team.tenants.waiting and name not in self._limits.at_cap
        if contends and team not in self.contending:
            self._turns.join(team, now)
        elif not contends and team in self.contending:
            self._turns.leave(team, now)

    def _start(self, team: Team, now: float) -> None:
        self._turns.count(team, 1, now)
        self.running += 1
        self.of_class.running += 1
        self.last_start = team.last_start = next(_STARTS)
        self.last_started_at = now

    def _weight_of(self, name: str | None) -> float:
        return self._limits.weights.get(name, 1.0)

    def _add_team(self, name: str | None) -> Team:
        tenants, self._spare = self._spare or TenantQueue(), None
        team = self._teams[name] = Team(name, self._weight_of(name), next(self._serials), tenants)
        self._total_weight += team.weight
        return team

    def _remove_team(self, team: Team) -> None:
        self._turns.depart(team)
        del self._teams[team.name]
        self._spare = team.tenants
        self._total_weight -= team.weight

    def _count_of_other_teams(self, own: Team | None, turns: float) -> int:
        """How many they would start, if each had `turns` for each unit of its weight."""
        count = self.count_below_caps()
        if own and own in self.contending:
            count -= own.tenants.waiting
        if not count:
            return 0
        for team in self._by_length.ranked()[-_LONGEST:]:
            if team is not own and team in self.contending:
                count -= max(0, team.tenants.waiting - round(turns * team.weight))
        return min(count, round(turns * (self._total_weight - (own.weight if own else 0))))
