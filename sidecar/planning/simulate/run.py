"""The results of one simulation run."""

import math
from array import array
from collections.abc import Mapping
from dataclasses import dataclass, field

import msgspec
import numpy as np
import polars as pl

from sidecar.config import Config
from sidecar.ledger.percentiles import Ranking
from sidecar.planning.simulate.demand import Demand
from sidecar.planning.stats import rank_frame
from sidecar.record import Objective, Outcome, Verdict

# A row for each call that was made. Times are of its last attempt, and null where it did not get
# that far. `at` is its submission, from the first arrival, and the others count from there.
LOG = {
    "class": pl.Int64(),
    "team": pl.Int64(),
    "at": pl.Float64(),
    "wait_s": pl.Float64(),
    "first_token_s": pl.Float64(),
    "final_s": pl.Float64(),
    "ended_s": pl.Float64(),
    # At work in a replica or at the overflow.
    "work_s": pl.Float64(),
    "input_tokens": pl.Int64(),
    "output_tokens": pl.Int64(),
    "attempts": pl.Int64(),
    "on_time": pl.Boolean(),
    "overflowed": pl.Boolean(),
    "stream": pl.Boolean(),
    "outcome": pl.Int64(),
}
OUTCOME_NUMBERS: dict[Outcome | None, int] = {
    outcome: number for number, outcome in enumerate(Outcome)
}


class ClassRun(msgspec.Struct, kw_only=True):
    goal: float
    # Calls. One that was never made, because its task had failed, is missed.
    met: int = 0
    missed: int = 0
    missed_by_objective: dict[str, int] = {}

    @property
    def share(self) -> float | None:
        return self.met / (self.met + self.missed) if self.met + self.missed else None

    @property
    def meets_goal(self) -> bool:
        return self.share is None or self.share >= self.goal


@dataclass(frozen=True, kw_only=True, eq=False)
class SimulationRun:
    # After the scenario's changes.
    demand: Demand
    # `LOG`, with the class, team and outcome by name.
    calls: pl.DataFrame
    classes: dict[str, ClassRun]
    # Requests, retries included, by outcome.
    outcomes: dict[str, int]
    never_made: int
    # The most requests in the system at once, the last time that it held so many, and how long
    # that backlog took to drain.
    peak_backlog: int
    peak_at_s: float
    drain_seconds: float
    # From the first arrival until the system was empty.
    duration_s: float
    # Slot time of every attempt in the replicas, whatever came of it.
    busy_slot_s: float
    # From each moment: how many were paid for, and how many of those took requests.
    replica_history: list[tuple[float, int, int]]
    # By measure and team, since several figures come from each.
    _rankings: dict[tuple[str, str | None], Ranking] = field(
        default_factory=dict, init=False, repr=False
    )

    @property
    def meets_targets(self) -> bool:
        return all(found.meets_goal for found in self.classes.values())

    @property
    def on_time(self) -> int:
        return sum(found.met for found in self.classes.values())

    @property
    def on_time_share(self) -> float | None:
        judged = sum(found.met + found.missed for found in self.classes.values())
        return self.on_time / judged if judged else None

    @property
    def replica_hours(self) -> float:
        """Until it was empty, with cold starts, draining and replicas that were down."""
        moments, paid, _ = np.array(self.replica_history).T
        spans = np.diff(np.minimum(moments, self.duration_s), append=self.duration_s)
        return float(spans @ paid) / 3600

    def calls_of(self, team: str) -> int:
        """With those that were never made."""
        return int(self.demand.calls["team"].eq_missing(team).sum())

    def on_time_share_of(self, team: str) -> float | None:
        met = self.calls.select(pl.col("on_time").filter(pl.col("team") == team).sum()).item()
        return met / calls if (calls := self.calls_of(team)) else None

    def mean(self, measure: str) -> float | None:
        """Of the calls that got that far."""
        reached = self._ranking(measure).reached
        return float(np.mean(reached)) if len(reached) else None

    def percentile(self, measure: str, share: float, team: str | None = None) -> float | None:
        """Infinite if it falls on a call that did not get that far, so that no mean hides it."""
        point = self._ranking(measure, team).percentile(share)
        return point.seconds if point.is_reached else math.inf

    def _ranking(self, measure: str, team: str | None = None) -> Ranking:
        if (key := (measure, team)) not in self._rankings:
            lineages = self.calls.lazy().with_columns(cause=pl.lit(None, pl.String))
            lineages = lineages if team is None else lineages.filter(team=team)
            self._rankings[key] = rank_frame(measure, lineages, self.duration_s)
        return self._rankings[key]


def finite(seconds: float | None) -> float | None:
    """For a result, in which a point that was not reached is None."""
    return None if seconds == math.inf else seconds


def calls_frame(log: "array[float]", classes: list[str], teams: list[str]) -> pl.DataFrame:
    columns = zip(LOG.items(), np.frombuffer(log).reshape(-1, len(LOG)).T, strict=True)
    frame = pl.DataFrame(
        [pl.Series(name, values, nan_to_null=True).cast(kind) for (name, kind), values in columns]
    )
    return frame.with_columns(
        pl.Series("class", classes).gather(frame["class"]),
        pl.Series("team", teams, pl.String).gather(frame["team"]),
        pl.Series("outcome", [outcome.value for outcome in Outcome]).gather(frame["outcome"]),
    )


def drained_at(stays: "array[float]", peak_at: float) -> float:
    """When, after the peak, nobody was waiting any more and those then at work had ended.

    The last arrival says nothing of this: it may be a retry or a task's next call, which the
    backlog itself delayed, or a stray request hours later.
    """
    rows = np.frombuffer(stays).reshape(-1, 3)
    arrived, began, ended = rows[np.argsort(rows[:, 0], kind="stable")].T
    following = np.append(arrived[1:], math.inf)
    cleared = following > np.maximum(np.maximum.accumulate(began), peak_at)
    return max(peak_at, float(ended[: cleared.argmax() + 1].max()))


def class_runs(
    verdicts: Mapping[tuple[str, Objective, Verdict], int], config: Config
) -> dict[str, ClassRun]:
    classes: dict[str, ClassRun] = {}
    for (name, objective, verdict), count in sorted(verdicts.items()):
        found = classes.setdefault(name, ClassRun(goal=config.classes[name].goal))
        if objective is Objective.ON_TIME and verdict is Verdict.MET:
            found.met = count
        elif objective is Objective.ON_TIME:
            found.missed += count
        elif verdict is Verdict.MISSED:
            found.missed_by_objective[objective.value] = count
    return classes


NOT_REACHED = math.nan
