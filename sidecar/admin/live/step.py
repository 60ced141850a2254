"""What the page keeps of a few seconds. The journal has a row for each step."""

from collections import Counter, defaultdict
from collections.abc import Mapping, Sequence

from msgspec import Struct
from msgspec.structs import asdict, astuple, replace

from sidecar.incidents.client_errors import MostlyClientErrors, mostly_client_errors
from sidecar.record import TeamTotals


class TeamStep(TeamTotals, omit_defaults=True):
    """What a step added to a team's totals."""


class Tally(Struct, omit_defaults=True):
    # By class, and then by `objective.verdict`, `outcome.outcome` or `client_error.kind`.
    counts: dict[str, dict[str, int]] = {}
    teams: dict[str, TeamStep] = {}

    def client_errors(self, class_name: str) -> MostlyClientErrors | None:
        counts = self.by_kind(class_name)
        ended = sum(counts.get("outcome", {}).values())
        return mostly_client_errors(counts.get("client_error", {}), ended)

    def by_kind(self, class_name: str) -> dict[str, dict[str, int]]:
        """A class's counts, by the first part of their key and then by the second."""
        found: dict[str, dict[str, int]] = {}
        for key, count in self.counts.get(class_name, {}).items():
            kind, _, value = key.partition(".")
            found.setdefault(kind, {})[value] = count
        return found

    def less(self, earlier: "Tally") -> "Tally":
        """Leaves out the classes and teams that did nothing."""
        counts = {
            name: dict(Counter(each) - Counter(earlier.counts.get(name)))
            for name, each in self.counts.items()
        }
        teams = {
            name: _less(each, earlier.teams.get(name, _NOTHING))
            for name, each in self.teams.items()
            if each != earlier.teams.get(name)
        }
        return Tally(
            {name: each for name, each in counts.items() if each},
            {name: each for name, each in teams.items() if replace(each, cost=None) != _NOTHING},
        )


class Point(Struct, omit_defaults=True):
    """What the charts show of a step."""

    # In seconds since the epoch. No sidecar was watching between one's `at` and the next's `since`.
    since: float
    at: float
    # By class: the longest wait at its end, and of the requests that ended in it.
    waiting: dict[str, float] = {}
    waited: dict[str, float] = {}
    backlog: dict[str, int] = {}
    engine_queue: float | None = None
    # Shares of the whole, by GPU and by upstream.
    gpus: dict[str, float] = {}
    kv_cache: dict[str, float] = {}


class Step(Struct, omit_defaults=True):
    point: Point
    tally: Tally | None = None

    def joined_with(self, later: "Step") -> "Step":
        """The longest waits of both, and the later one's other readings."""
        point = replace(
            later.point,
            since=self.point.since,
            waiting=_longest(self.point.waiting, later.point.waiting),
            waited=_longest(self.point.waited, later.point.waited),
        )
        return Step(point, total_of([self.tally, later.tally]))


_NOTHING = TeamStep()


def rounded(totals: TeamTotals) -> TeamStep:
    """Totals are rounded before they are subtracted, so that the errors do not add up."""
    figures = asdict(replace(totals, on_time_share=None))
    return TeamStep(**{name: n and round(n, _places(name)) for name, n in figures.items()})


def total_of(tallies: Sequence[Tally | None]) -> Tally:
    counts = defaultdict[str, dict[str, int]](dict)
    teams = defaultdict[str, list[TeamStep]](list)
    for tally in filter(None, tallies):
        for name, each in tally.counts.items():
            total = counts[name]
            for key, count in each.items():
                total[key] = total.get(key, 0) + count
        for name, team in tally.teams.items():
            teams[name].append(team)
    return Tally(dict(counts), {name: _sum(steps) for name, steps in teams.items()})


def _sum(steps: list[TeamStep]) -> TeamStep:
    """A column at a time, since every poll adds up hundreds of steps for each team."""
    columns = zip(TeamStep.__struct_fields__, zip(*map(astuple, steps), strict=True), strict=True)
    sums = {name: sum(filter(None, of)) for name, of in columns if of.count(None) < len(of)}
    return TeamStep(**sums)


def _less(later: TeamStep, earlier: TeamStep) -> TeamStep:
    grown = {
        name: round(max(n - (getattr(earlier, name) or 0), 0), _places(name))
        for name, n in asdict(later).items()
        if n is not None
    }
    return TeamStep(**{name: n for name, n in grown.items() if n or name == "cost"})


def _places(name: str) -> int:
    return 8 if name == "cost" else 3


def _longest(first: Mapping[str, float], second: Mapping[str, float]) -> dict[str, float]:
    return {name: max(first.get(name, 0.0), second.get(name, 0.0)) for name in {**first, **second}}
