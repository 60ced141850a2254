"""Observations added up: the normal, the time since a trouble began, or the last half minute."""

from collections import Counter, defaultdict
from collections.abc import Iterable

from sidecar.incidents.observation import (
    ClassSeen,
    EngineSeen,
    GroupSeen,
    Observation,
    Size,
    TeamSeen,
)
from sidecar.record import Cause

_OF_ENGINES = (
    *("held", "streaming", "sent", "completed", "abandoned", "output", "gaps", "gap_s", "others"),
)


class Activity:
    """What is counted at the end of a step, such as `in_flight`, is summed over `steps`."""

    def __init__(self, observations: Iterable[Observation] = ()) -> None:
        self.steps, self.seconds = 0, 0.0
        self.classes = defaultdict[str, ClassSeen](ClassSeen)
        self.teams = defaultdict[str, TeamSeen](TeamSeen)
        self.all_teams = TeamSeen()
        self.engines = defaultdict[str, EngineSeen](lambda: EngineSeen(largest=Size()))
        self.all_engines = EngineSeen()
        self.failures = Counter[Cause]()
        # Of all the engines together.
        self.busy_s = 0.0
        # The work on a reply that does not stream is never seen if its caller leaves. So these two
        # stop at the first step in which many do.
        self.seen_output, self.seen_busy_s, self._is_all_seen = 0, 0.0, True
        self.ever_ready: set[str] = set()
        # The most that the limits allowed at once. Infinite if an engine had none.
        self.limit = 0.0
        for observation in observations:
            self.add(observation)

    def add(self, seen: Observation) -> None:
        self.steps += 1
        self.seconds += seen.seconds
        self.failures.update(seen.failures)
        self.limit = max(self.limit, total_limit(seen))
        for name, of_class in seen.classes.items():
            _add(self.classes[name], of_class, GroupSeen.__struct_fields__)
            self.classes[name].goal = of_class.goal
        for name, team in seen.teams.items():
            _add(self.teams[name], team, TeamSeen.__struct_fields__)
            _add(self.all_teams, team, TeamSeen.__struct_fields__)
        for name, engine in seen.engines.items():
            total = self.engines[name]
            _add(total, engine, _OF_ENGINES)
            _add(self.all_engines, engine, _OF_ENGINES)
            self.busy_s += seen.seconds if engine.held else 0.0
            self._is_all_seen &= engine.abandoned <= 1 + engine.completed / 4
            if self._is_all_seen and engine.held:
                self.seen_output += engine.output
                self.seen_busy_s += seen.seconds
            total.silent_s = max(total.silent_s, engine.silent_s)
            if engine.state == "ready":
                self.ever_ready.add(name)
            if engine.largest and total.largest:
                for field in Size.__struct_fields__:
                    most = max(getattr(total.largest, field), getattr(engine.largest, field))
                    setattr(total.largest, field, most)


def total_limit(seen: Observation) -> float:
    return sum(engine.limit or float("inf") for engine in seen.engines.values())


def _add(total: object, part: object, fields: Iterable[str]) -> None:
    for field in fields:
        if amount := getattr(part, field):
            setattr(total, field, getattr(total, field) + amount)
