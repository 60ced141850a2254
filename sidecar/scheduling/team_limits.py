"""Each team's weight and cap, and which teams are at their caps, over all classes."""

from collections.abc import Mapping

from sidecar.config.schema import TeamSettings


class TeamLimits:
    def __init__(self) -> None:
        self.weights: dict[str | None, float] = {}
        self.caps: dict[str | None, int] = {}
        self.at_cap: set[str | None] = set()
        # Teams with no cap are counted too, because a reload may give them one.
        self.running: dict[str | None, int] = {}

    def configure(self, teams: Mapping[str, TeamSettings]) -> None:
        self.weights = {name: team.weight for name, team in teams.items()}
        self.caps = {name: team.max_slots for name, team in teams.items() if team.max_slots}
        self.at_cap = {name for name, cap in self.caps.items() if self.running.get(name, 0) >= cap}

    def count(self, team: str | None, change: int) -> bool:
        """Counts a start or an end. True if the team has reached its cap, or fallen below it."""
        if running := self.running.get(team, 0) + change:
            self.running[team] = running
        else:
            del self.running[team]
        if team not in self.caps or (running >= self.caps[team]) == (team in self.at_cap):
            return False
        self.at_cap ^= {team}
        return True
