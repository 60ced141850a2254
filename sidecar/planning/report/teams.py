"""What each team used, how long it waited, and how much waiting it caused."""

from typing import Any

import msgspec
import polars as pl

from sidecar import words
from sidecar.config.schema import NOBODY
from sidecar.ledger.percentiles import Percentile, Ranking
from sidecar.planning.cost.sidecars import AT_A_REPLICA
from sidecar.planning.report.demand import Distribution, distribution
from sidecar.planning.report.lineages import verdict
from sidecar.planning.traces import Trace
from sidecar.planning.traces.columns import UNANSWERED
from sidecar.planning.traces.work import TAKEN_ON, WORK_SECONDS
from sidecar.record import Objective, TeamTotals, Verdict

# The fields of `TeamTotals`. Each is None where the trace does not show it.
Totals = dict[str, Any]

# A table's rows are not records, and have all ended.
_IS_RECORD = pl.col("route").is_not_null()
_ENDED = pl.col("outcome").is_not_null() | ~_IS_RECORD


class TeamTasks(msgspec.Struct, kw_only=True):
    count: int
    # Inferred tasks that stopped at a tool call. No other figure counts them.
    unanswered: int
    time_p50: Percentile
    time_p95: Percentile
    calls: Distribution | None


def team_totals(trace: Trace, costs: pl.Series | None = None) -> dict[str, Totals]:
    """Those that caused the most waiting come first. `costs` has one for each request."""
    recorded = _IS_RECORD.any()

    def total(column: str, known: pl.Expr) -> pl.Expr:
        return pl.when(known).then(pl.col(column).filter(_ENDED).sum())

    judged = verdict(Objective.ON_TIME)
    rows = (
        trace.requests.lazy()
        .with_columns(cost=pl.lit(costs, pl.Float64))
        .filter(pl.col("team").is_not_null())
        .group_by("team")
        .agg(
            *(
                total(name, recorded | pl.col(name).is_not_null().any()).alias(name)
                for name in ("input_tokens", "output_tokens")
            ),
            *(
                pl.when(recorded).then(judged.eq_missing(each.value).sum()).alias(each.value)
                for each in Verdict
            ),
            requests=_ENDED.sum(),
            slot_s=pl.when(recorded).then(WORK_SECONDS.filter(AT_A_REPLICA & TAKEN_ON).sum()),
            wait_s=total("own_wait_s", recorded & trace.has("own_wait_s")),
            caused_wait_s=total("caused_wait_s", recorded & trace.has("caused_wait_s")),
            cost=total("cost", recorded & (costs is not None)),
        )
        .with_columns(on_time_share=(pl.col("met") / pl.sum_horizontal(*Verdict)).fill_nan(None))
        .sort("caused_wait_s", "requests", "team", descending=[True, True, False], nulls_last=True)
        .select("team", *TeamTotals.__struct_fields__)
        .collect()
    )
    teams = {row.pop("team"): row for row in rows.to_dicts()}
    if trace.has("own_wait_s") and trace.has("caused_wait_s"):
        _balance(teams, priced=costs is not None)
    return teams


def sum_of(teams: dict[str, Totals], field: str) -> float:
    return float(sum(each[field] or 0.0 for each in teams.values()))


def _balance(teams: dict[str, Totals], *, priced: bool) -> None:
    """Makes the waiting that was caused add up to the waiting that was suffered."""
    waited, caused = sum_of(teams, "wait_s"), sum_of(teams, "caused_wait_s")
    # A request in the period may have held up others that arrived outside it.
    if caused > waited:
        for each in teams.values():
            if each["caused_wait_s"]:
                each["caused_wait_s"] *= waited / caused
    unused = TeamTotals(cost=0.0 if priced else None)
    nobody = teams.setdefault(NOBODY, msgspec.structs.asdict(unused))
    nobody["caused_wait_s"] = (nobody["caused_wait_s"] or 0.0) + max(waited - caused, 0.0)


def waiting_sentence(teams: dict[str, Totals]) -> str | None:
    """Who caused the most waiting, and who suffered it. None if the waits are not known."""
    if NOBODY not in teams or teams[NOBODY]["caused_wait_s"] is None:
        return None
    if not (total := sum_of(teams, "wait_s")):
        return "No team is known to have waited."

    def most(field: str, *but: str) -> tuple[str, float]:
        seconds = {name: each[field] or 0.0 for name, each in teams.items() if name not in but}
        return max(seconds.items(), key=lambda pair: pair[1], default=("", 0.0))

    cause, caused = most("caused_wait_s")
    part = f"{words.percent(min(round(caused / total, 6), 1))} of the {words.duration(total)}"
    lead = f"Team {cause} caused {part} of waiting"
    if cause == NOBODY:
        lead = f"{part} of waiting went on while no team held the engine"
    other, waited = most("wait_s", cause)
    if not waited:
        return f"{lead}, and no other team waited."
    own = teams[cause]["wait_s"] or 0.0
    if own > waited:
        return (
            f"{lead} and bore {words.duration(own)} itself; of the other teams, {other} waited"
            f" most, for {words.duration(waited)} in all."
        )
    return f"{lead}, and team {other} waited most, for {words.duration(waited)} in all."


def team_tasks(trace: Trace) -> dict[str, TeamTasks]:
    tasks = trace.tasks.drop_nulls("team").sort("team").partition_by("team", as_dict=True)
    return {str(name): _of_tasks(rows) for (name,), rows in tasks.items()}


def _of_tasks(rows: pl.DataFrame) -> TeamTasks:
    tasks = rows.filter(~UNANSWERED)
    times = tasks["final_s"].drop_nulls().sort().to_list()
    without_result = tasks.filter(pl.col("final_s").is_null())
    let_go = without_result.filter(failed_calls=0)["ended_s"].fill_null(0).sort().to_list()
    ranking = Ranking(
        reached=times,
        unmeasured=0,
        at_most=times,
        unfinished=let_go,
        failed=without_result.height - len(let_go),
    )
    return TeamTasks(
        count=tasks.height,
        unanswered=rows.height - tasks.height,
        time_p50=ranking.percentile(0.5),
        time_p95=ranking.percentile(0.95),
        calls=distribution(tasks["calls"].drop_nulls().to_numpy()),
    )
