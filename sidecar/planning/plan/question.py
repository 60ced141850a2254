"""Turns the options of `sidecar plan` into a scenario."""

import dataclasses
from dataclasses import dataclass, field

import polars as pl
from msgspec.structs import replace

from sidecar import words
from sidecar.config import Config
from sidecar.planning.calibrate.fleet import with_replicas_apart
from sidecar.planning.errors import require_teams
from sidecar.planning.simulate import Demand, EngineModel, PlanError, Scenario, demand_of
from sidecar.planning.simulate.changes import with_teams_multiplied
from sidecar.planning.traces import Trace, of_teams

# The copies are all held in memory.
_MOST_COPIES = 10_000_000


@dataclass(frozen=True, kw_only=True)
class PlanOptions:
    """An option that is None takes its value from the trace or the config."""

    replicas: int | None = None
    one_down: bool = False
    demand: float = 1.0
    input_scale: float = 1.0
    off_peak: tuple[str, ...] = ()
    overflow_after_s: float | None = None
    patience_s: float | None = None
    teams: tuple[str, ...] = ()
    team_demand: dict[str, float] = field(default_factory=dict)

    def demand_today(self, trace: Trace, config: Config) -> Demand:
        """Of the teams that were chosen."""
        demand = demand_of(of_teams(trace, self.teams), config)
        return dataclasses.replace(demand, only_teams=self.teams)

    def demand_asked(self, today: Demand) -> Demand:
        """Multiplied before any search, since a team's growth can move the busiest stretch."""
        if not self.team_demand:
            return today
        require_teams("--team-demand", self.team_demand, today.teams)
        calls = dict(today.calls["team"].value_counts().rows())
        copies = round(sum(calls[team] * (by - 1) for team, by in self.team_demand.items()))
        if copies > _MOST_COPIES:
            raise PlanError(
                f"--team-demand would add {copies:,} calls, and can add {_MOST_COPIES:,}; "
                "choose a part of the trace with --since and --until"
            )
        return with_teams_multiplied(today, self.team_demand)

    def scenario(
        self, trace: Trace, demand: Demand, config: Config, model: EngineModel
    ) -> Scenario:
        if model.service_s is None and not demand.has_lengths:
            raise PlanError(
                "a calibrated model needs input_tokens and output_tokens, which the trace lacks; "
                "name their columns with --column, or state a --service-rate"
            )
        replicas = self.replicas or len(config.upstreams) or _replicas_in(trace)
        if self.one_down and replicas < 2:
            raise PlanError("--one-down leaves no replica; add --replicas 2")
        if absent := sorted(set(self.off_peak) - set(demand.classes)):
            raise PlanError(
                f"--off-peak: the trace has no class {words.listed(absent)}; "
                f"it has {words.listed(demand.classes)}"
            )
        scenario = Scenario(
            config=config,
            replicas=replicas,
            down=int(self.one_down),
            demand=self.demand,
            input_scale=self.input_scale,
            off_peak=self.off_peak,
            patience_s=self.patience_s,
        )
        if self.overflow_after_s is not None:
            return scenario.with_overflow(self.overflow_after_s, model.slots)
        return scenario


def with_one_limit(config: Config) -> Config:
    """Simulated replicas are alike, so each gets the first upstream's limit."""
    limit = config.concurrency_of(config.upstreams[0]) if config.upstreams else None
    admission = replace(config.admission, max_concurrency=limit or config.admission.max_concurrency)
    return replace(config, admission=admission)


def _replicas_in(trace: Trace) -> int:
    served = with_replicas_apart(trace).requests.select("upstream", "served_by")
    local = served.filter(pl.col("served_by").cast(pl.String) == "local")
    return max(1, local["upstream"].drop_nulls().n_unique())
