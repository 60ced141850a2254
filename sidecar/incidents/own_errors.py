"""Errors that one team alone gets, while others are served, come from its own requests."""

from collections import deque

from msgspec.structs import replace

from sidecar.incidents.monitor import ANSWERED_WITH_ERROR
from sidecar.incidents.observation import Observation

# Two minutes.
_STEPS = 24


class OwnErrors:
    def __init__(self) -> None:
        self._latest: deque[Observation] = deque(maxlen=_STEPS)
        self._team: str | None = None

    def note(self, seen: Observation) -> None:
        self._latest.append(seen)
        if any(team.errors for team in seen.teams.values()):
            self._team = self._lone_team()

    def left_out_of(self, seen: Observation) -> Observation:
        """By what is known now, which may be more than was known then."""
        name = self._team
        if name is None or name not in seen.teams or not seen.teams[name].errors:
            return seen
        team, classes = seen.teams[name], {}
        left = team.errors
        for class_name, each in seen.classes.items():
            classes[class_name] = replace(each, failed=max(0, each.failed - left))
            left -= each.failed - classes[class_name].failed
        return replace(
            seen,
            classes=classes,
            teams=seen.teams | {name: replace(team, errors=0, failed=team.failed - team.errors)},
            failures={c: n for c, n in seen.failures.items() if c not in ANSWERED_WITH_ERROR},
        )

    def _lone_team(self) -> str | None:
        latest = list(self._latest)
        failing = {name for seen in latest for name, team in seen.teams.items() if team.errors}
        if len(failing) != 1:
            return None
        (name,) = failing
        own = [seen.teams.get(name) for seen in latest]
        # One that was served until now has not changed, unless others are served after it failed.
        if any(team and team.served for team in own):
            latest = latest[next(at for at, team in enumerate(own) if team and team.errors) + 1 :]
        others = (team for seen in latest for each, team in seen.teams.items() if each != name)
        return name if sum(team.served for team in others) >= self._enough(name) else None

    def _enough(self, name: str) -> float:
        """So many that some would have failed too, if the engine failed requests at random."""
        own = [seen.teams[name] for seen in self._latest if name in seen.teams]
        own = own[next(at for at, team in enumerate(own) if team.errors) :]
        errors, served = sum(team.errors for team in own), sum(team.served for team in own)
        return 1 + 3 * served / errors
