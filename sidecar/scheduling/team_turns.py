"""Which team of a class goes next: the one that has had the least slot time for its weight.

This is the Virtual Token Counter of Sheng et al. (OSDI 2024), with slot time as the work. A team
contends while it has a request waiting and is below its cap. Counters are compared only within a
period, which lasts for as long as some team contends.
"""

import itertools
import math
from collections import OrderedDict
from dataclasses import dataclass
from operator import attrgetter

from sidecar.scheduling.ranked import LazilyRanked
from sidecar.scheduling.tenant_queue import TenantQueue

# How many teams that have left keep their counters. The earliest to leave is forgotten first.
REMEMBERED_TEAMS = 4096
# Until a request has been served there is no typical hold, and slots must still be spread.
_LEAST_LOOK_AHEAD = 0.001


@dataclass(slots=True, eq=False)
class Team:
    """A team's part in one queue, kept while it has a request there."""

    name: str | None
    weight: float
    serial: int
    tenants: TenantQueue
    running: int = 0
    # Its counter is `base + rate * now`, so running requests count without being visited.
    base: float = 0.0
    rate: float = 0.0
    period: int = -1
    # How far it was behind the others when its cap stopped it.
    owed: float = 0.0
    # Among equal counters, the lowest goes first.
    turn: int = 0
    # Whether it has started a request since it began to contend.
    has_started: bool = False
    # The serial of its latest start, by which it is compared with the teams of other lanes.
    last_start: int = 0


class TeamTurns:
    def __init__(self) -> None:
        # Teams of one rate keep their order as time passes, so only the first of each is read.
        self._order: LazilyRanked[Team] = LazilyRanked(attrgetter("rate", "base", "turn"))
        self.contending = self._order.members
        self._turns = itertools.count()
        self._period, self._period_began = 0, 0.0
        # The counter that a team is lifted to when it begins to contend.
        self._level = 0.0
        self._departed: OrderedDict[str | None, float] = OrderedDict()

    def next(self, now: float, typical_hold: float) -> Team:
        """Running requests count for one more hold, so that slots freed together are spread."""
        return self._least(now + max(typical_hold, _LEAST_LOOK_AHEAD))

    def join(self, team: Team, now: float) -> None:
        """The team begins to contend, with no credit for the time in which it did not."""
        if self.contending:
            self._update_level(now)
        else:
            # Capacity that nobody else wanted is no debt.
            self._period, self._period_began, self._level = self._period + 1, now, 0.0
            self._departed.clear()
        self._enter_period(team)
        team.base = max(team.base, self._level - team.owed - team.rate * now)
        team.owed, team.turn, team.has_started = 0.0, next(self._turns), False
        self._order.put(team)

    def leave(self, team: Team, now: float) -> None:
        """The team stops contending. If its cap is the reason, it keeps what it has waited for."""
        self._order.drop(team)
        if team.tenants.waiting and self.contending:
            self._update_level(now)
            team.owed = max(0.0, self._level - team.base - team.rate * now)

    def count(self, team: Team, change: int, now: float) -> None:
        """Counts a start or an end."""
        if not self.contending:
            # The period is over, so its counter will be reset before it is read.
            team.running += change
            return
        if team.period != self._period:
            self._enter_period(team)
        team.running += change
        team.rate = team.running / team.weight
        team.base -= change * now / team.weight
        if team in self.contending:
            team.turn = next(self._turns)
            self._order.put(team)

    def first_start(self, team: Team, even_share: float) -> None:
        """`even_share` is a typical hold divided by the weight of all the teams present."""
        team.has_started = True
        # Otherwise new teams could keep taking one another's counter, and starve an old one.
        self._level += even_share

    def depart(self, team: Team) -> None:
        """The team has no request left, and keeps any debt."""
        if self.contending and team.period == self._period and team.base > self._level:
            self._departed[team.name] = team.base
            if len(self._departed) > REMEMBERED_TEAMS:
                self._departed.popitem(last=False)

    def _enter_period(self, team: Team) -> None:
        """Resets a counter when it is first used in a period, so that beginning one is cheap."""
        if team.period != self._period:
            team.period, team.owed, team.rate = self._period, 0.0, team.running / team.weight
            team.base = self._departed.pop(team.name, 0.0) - team.rate * self._period_began

    def _update_level(self, now: float) -> None:
        least = self._least(now)
        counter = least.base + least.rate * now
        self._level = counter if least.has_started else max(self._level, counter)

    def _least(self, at: float) -> Team:
        if len(self.contending) == 1:
            return next(iter(self.contending))
        order, firsts, position = self._order.ranked(), [], 0
        while position < len(order):
            firsts.append(team := order[position])
            position = order.count_below((team.rate, math.inf))
        return min(firsts, key=lambda team: (team.base + team.rate * at, team.turn))
