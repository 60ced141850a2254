"""Turns the flags of `sidecar plan` into a study."""

import dataclasses
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field
from pathlib import Path

import polars as pl
from msgspec.structs import replace

from sidecar import words
from sidecar.config import Config
from sidecar.planning.calibrate.fleet import with_replicas_apart
from sidecar.planning.calibrate.procedure import POOR_ERROR
from sidecar.planning.calibrate.spec import EngineSpec
from sidecar.planning.errors import require_teams
from sidecar.planning.plan.study import Study
from sidecar.planning.plan.targets import StatedTargets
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
    stated: StatedTargets = field(default_factory=StatedTargets)
    # These are for the study, as they are.
    trace_arguments: Sequence[str] = ()
    config_file: Path | None = None
    show: Callable[[str], None] = field(default=lambda _: None)

    def study(self, trace: Trace, config: Config, engine: EngineSpec) -> Study:
        config = self.stated.applied(with_one_limit(config))
        demand = self._multiplied(self.demand_today(trace, config))
        self.show("modelling the engine")
        # From every team's requests, because they all were in the engine together.
        if (modelled := engine.model(trace, config)) is None:
            raise PlanError(
                "the trace does not say how fast the engine is; pass --prefill-rate, --token-time"
                " and --slots, or --calibrate FILE, or a --service-rate such as 8/min"
            )
        return Study(
            trace=trace,
            demand=demand,
            model=modelled.model,
            calibration=modelled.calibration,
            scenario=self.scenario(trace, demand, config, modelled.model),
            stated=self.stated,
            trace_arguments=self.trace_arguments,
            config_file=self.config_file,
            show=self.show,
        )

    def demand_today(self, trace: Trace, config: Config) -> Demand:
        """Of the teams that were chosen."""
        demand = demand_of(with_team_classes(of_teams(trace, self.teams), config), config)
        return dataclasses.replace(demand, only_teams=self.teams)

    def _multiplied(self, today: Demand) -> Demand:
        """Before any search, since a team's growth can move the busiest stretch."""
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
                "an engine's speeds need input_tokens and output_tokens, which the trace lacks; "
                "name their columns with --column, or state a --service-rate"
            )
        if model.service_s is not None and self.input_scale != 1:
            raise PlanError("--input-scale needs speeds: a service rate takes no account of size")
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


def with_team_classes(trace: Trace, config: Config) -> Trace:
    """A team's class goes to its requests that nothing else gave one: none, or the default."""
    classes = {name: team.class_name for name, team in config.teams.items() if team.class_name}
    of_team = (
        pl.col("team").cast(pl.String).replace_strict(classes, default=None, return_dtype=pl.String)
    )
    own = pl.col("class").cast(pl.String)
    chosen = pl.when(own.str.to_lowercase() != config.default_class).then(own)
    requests = trace.requests.with_columns(pl.coalesce(chosen, of_team, own).alias("class"))
    return dataclasses.replace(trace, requests=requests)


def changes_asked(study: Study) -> Iterator[str]:
    """How the scenario's demand and queue differ from the trace's, in words."""
    asked, demand = study.scenario, study.demand
    admission, overflow = asked.config.admission, asked.config.overflow
    after = words.duration(overflow.when_wait_exceeds if overflow else None)
    changes = {
        "a workload that was stated, not observed": demand.assumed,
        f"{asked.demand:g} times the demand": asked.demand != 1,
        **{f"{by:g} times {team}'s demand": True for team, by in demand.team_factors.items()},
        f"only {words.listed(demand.only_teams)}": demand.only_teams,
        f"inputs {asked.input_scale:g} times as long": asked.input_scale != 1,
        f"{words.listed(asked.off_peak)} off the peak": asked.off_peak,
        "one replica down": asked.down,
        f"a limit of {admission.max_concurrency} with policy {admission.policy}": (
            admission.max_concurrency
        ),
        f"overflow after {after}": overflow,
        f"clients that give up after {words.duration(asked.patience_s)}": asked.patience_s,
    }
    return (change for change, applies in changes.items() if applies)


def engine_assumed(study: Study) -> Iterator[str]:
    model, slots = study.model, words.counted(study.model.slots, "slot")
    if model.service_s is not None:
        varying = f", varying by {model.decode_noise:g}" if model.decode_noise else ""
        rate = words.number(60 * model.slots / model.service_s)
        yield f"a stated service rate of {rate}/min in {slots}{varying}"
    elif study.calibration is None:
        rate, token = words.number(1 / model.prefill_per_token_s), words.duration(model.step_s[0])
        yield f"a stated engine ({rate} prompt tokens/s, {token} an output token, {slots})"
    else:
        fit = study.calibration
        if fit.from_averages:
            yield "an engine inferred from a benchmark's averages"
        if (error := fit.held_out_error.get("completion_mean") or 0) > POOR_ERROR:
            yield f"a calibration that was {words.percent(error)} off when tested"
        if model.slots != fit.model.slots:
            yield f"{slots}, where the calibration had {fit.model.slots}"


def _replicas_in(trace: Trace) -> int:
    served = with_replicas_apart(trace).requests.select("upstream", "served_by")
    local = served.filter(pl.col("served_by").cast(pl.String) == "local")
    return max(1, local["upstream"].drop_nulls().n_unique())
