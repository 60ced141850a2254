"""Are users served on time?"""

from dataclasses import replace

from grafana_foundation_sdk.builders.dashboard import CustomVariable
from grafana_foundation_sdk.models.dashboard import VariableOption

from dashboards.source import promql as q
from dashboards.source.board import Board, Row
from dashboards.source.incidents import OPEN_NOW
from dashboards.source.panels import (
    COUNT,
    PER_MINUTE,
    SECONDS,
    SHARE,
    TIMES,
    Chart,
    Figure,
    Query,
    Table,
    Words,
    warning,
)
from dashboards.source.promql import RANGE, RECENT, series
from dashboards.source.shared import IN_FLIGHT, NOT_SCRAPED, OUTCOME_COLORS, OVERDUE_NOW
from sidecar.record import Objective

_PERIOD = (
    CustomVariable("period")
    .label("Budget period")
    .values("1d,7d,28d,30d")
    .current(VariableOption(text="30d", value="30d"))
)


def _verdicts(verdict: str, objective: str = "on_time") -> str:
    return series("slo_verdicts_total", objective=objective, verdict=verdict)


_MET, _MISSED, _UNMEASURED = map(_verdicts, ("met", "missed", "unmeasured"))
_MEASURED, _NOT_MET = map(_verdicts, ("met|missed", "missed|unmeasured"))
_JUDGED = series("slo_verdicts_total", objective="on_time")
# The margin keeps rounding from failing a class that is exactly at its goal.
_AT_GOAL = 1 + 1e-9
# In place of a figure that only unmeasured requests keep from being known.
_UNKNOWN = Words(-1e18, -1e17, "Unmeasured", "orange")
_GOAL = series("slo_goal_ratio")
_TIMED = [objective for objective in Objective if objective is not Objective.ON_TIME]
_EACH = "class, objective"


def _burn(window: str, part: str = _MISSED, whole: str = _MEASURED) -> str:
    """Jobs may give one class different goals, so each is held to its own and the worst shown."""
    missed = q.share(part, whole, "job, class", window)
    return q.highest(f"{missed} / (1 - {q.highest(_GOAL, 'job, class')})", "class")


def _unless_unmeasured(figure: str, window: str) -> str:
    """`_UNKNOWN` for a class that only its unmeasured requests keep from its goal."""
    short = f"{_burn(window, _NOT_MET, _JUDGED)} > {_AT_GOAL}"
    unknown = f"({short} unless {_burn(window)} > {_AT_GOAL}) * 0 + {_UNKNOWN.high}"
    return f"{unknown} or {figure}"


def _each_objective(verdict: str) -> str:
    return series("slo_verdicts_total", verdict=verdict)


def _if_judged(column: str) -> str:
    return f"{column} and {q.count(series('slo_verdicts_total'), _EACH)} > 0"


_ON_TIME = Row(
    "Are users served on time?",
    [
        replace(OPEN_NOW, weight=4),
        Figure(
            title="Goal, last 5 minutes",
            about="Whether the share on time reached the class's goal. A miss counts as soon as "
            "its target passes, while the user is still waiting. Unmeasured means that only "
            "requests with an unknown wait keep the class from its goal.",
            unit=TIMES,
            queries=[Query(_unless_unmeasured(_burn(RECENT), RECENT), "{{class}}")],
            words=[Words(0, _AT_GOAL, "Met", "green"), Words(1, 1e18, "Missed", "red"), _UNKNOWN],
            weight=4,
        ),
        Figure(
            title="On time, in this range",
            about="Requests that got a completed result and missed no target. A request and its "
            "retries count once. One that is unmeasured is not on time.",
            unit=SHARE,
            queries=[Query(q.share(_MET, _JUDGED, "class", RANGE), "{{class}}")],
            decimals=2,
            weight=5,
        ),
        Figure(
            title="Error budget left, $period",
            about="The share of the misses allowed by the goal that is still unspent, over the "
            "budget period or as much of it as Prometheus holds. Below zero it is overspent. Of "
            "several jobs, the worst is shown.",
            unit=SHARE,
            queries=[Query(_unless_unmeasured(f"1 - {_burn('$period')}", "$period"), "{{class}}")],
            words=[_UNKNOWN],
            steps=((None, "red"), (0, "orange"), (0.25, "green")),
            decimals=0,
            weight=5,
        ),
        replace(OVERDUE_NOW, weight=3),
        Figure(
            title="Down now",
            about="Sidecars seen in the last day that fail their scrape, and engines that are not "
            "ready. The other figures know nothing of a sidecar that is down.",
            unit=COUNT,
            queries=[
                Query(
                    'sum(1 - up{job=~"$job", instance=~"$instance"} and on (job, instance) '
                    f"last_over_time({series('build_info')}[1d]))",
                    "sidecars",
                ),
                Query(q.total(f"1 - {series('upstream_up')}"), "engines"),
            ],
            steps=warning(1, "red"),
            empty=NOT_SCRAPED,
            weight=3,
        ),
    ],
    [
        Chart(
            title="On time against the goal: $class",
            about="The share of verdicts that were on time. A gap means that none was given.",
            unit=SHARE,
            queries=[
                Query(q.share(_MET, _JUDGED), "on time", "green"),
                Query(q.share(_UNMEASURED, _JUDGED), "unmeasured", "orange"),
                Query(q.highest(_GOAL), "goal", "red", dashed=True),
            ],
            top=1,
            each_class=True,
        )
    ],
)

_COMPLETION = Row(
    "How did requests end?",
    [
        Chart(
            title="Effective completion rate and every outcome",
            about="The stack counts every attempt by how it ended. The dashed line counts only "
            "results that were on time, so completed work above it was late or unmeasured.",
            unit=PER_MINUTE,
            queries=[
                *(
                    Query(q.per_minute(series("outcomes_total", outcome=outcome)), outcome, color)
                    for outcome, color in OUTCOME_COLORS.items()
                ),
                Query(q.per_minute(_MET), "effective completion rate", "text", dashed=True),
            ],
            stacked=True,
            weight=2,
        ),
        IN_FLIGHT,
    ],
    [
        Table(
            title="Outcomes by model, in this range",
            about="Every attempt that ended.",
            unit=COUNT,
            queries=[
                Query(f"round({q.count(series('requests_total'), 'model, outcome')}) > 0", "ended")
            ],
            largest_first="ended",
        ),
        Chart(
            title="Effective completion rate of tasks",
            about="Tasks that had a result within their target and deadline, under those that "
            "did not, and what the application said of the results.",
            unit="suffix:tasks/m",
            queries=[
                Query(q.per_minute(series("task_verdicts_total", verdict="met")), "met", "green"),
                Query(
                    q.per_minute(series("task_verdicts_total", verdict="missed")), "missed", "red"
                ),
                Query(
                    q.per_minute(series("task_results_total"), "quality"),
                    "{{quality}}",
                    dashed=True,
                ),
            ],
            colors={"accepted": "blue", "rejected": "purple"},
            top=1,
            stacked=True,
            empty="No tasks",
        ),
    ],
)

_BUDGET = Row(
    "What is spending the budget?",
    [
        Chart(
            title="Burn rate over the past hour",
            about="Misses as a multiple of what the goal allows. At 1x the budget lasts exactly "
            "its period.",
            unit=TIMES,
            queries=[
                Query(_burn("1h"), "{{class}}"),
                Query("vector(1)", "sustainable", "red", dashed=True),
            ],
        ),
        Chart(
            title="Misses by objective",
            about="Counted when the target passed. One request can miss several objectives.",
            unit=PER_MINUTE,
            queries=[
                Query(
                    q.per_minute(_verdicts("missed", "|".join(_TIMED)), "objective"),
                    "{{objective}}",
                )
            ],
        ),
    ],
    [
        Table(
            title="Each objective, in this range",
            about="Attainment is met over all three verdicts. A non-streaming request has no "
            "verdict on first token, first usable, time per token or silence.",
            unit=COUNT,
            queries=[
                Query(
                    q.share(_each_objective("met"), series("slo_verdicts_total"), _EACH, RANGE),
                    "attainment",
                ),
                Query(_if_judged(q.lowest(series("slo_target_seconds"), _EACH)), "target"),
                *(
                    Query(_if_judged(f"round({q.count(_each_objective(verdict), _EACH)})"), verdict)
                    for verdict in ("met", "missed", "unmeasured")
                ),
            ],
            units={"attainment": SHARE, "target": SECONDS},
            largest_first="missed",
            empty="-",
        )
    ],
)

_BLIND_SPOTS = Row(
    "What could not be measured or linked?",
    [
        Figure(
            title="Wait unmeasured",
            about="The share of wait verdicts in this range that could not be given, because the "
            "engine's queue or an earlier attempt was hidden. Those that took longer than "
            "the target do not count as on time.",
            unit=SHARE,
            queries=[
                Query(
                    q.share(
                        _verdicts("unmeasured", "wait"),
                        series("slo_verdicts_total", objective="wait"),
                        window=RANGE,
                    ),
                    "unmeasured",
                )
            ],
            steps=warning(0.05),
        ),
        Figure(
            title="Retries not linked",
            about="The share of arrivals in this range that said they were retries, of a request "
            "that this sidecar did not know. Their earlier wait is missing.",
            unit=SHARE,
            queries=[
                Query(
                    q.share(
                        series("retries_total", link="unmatched"),
                        series("arrivals_total"),
                        window=RANGE,
                    ),
                    "not linked",
                )
            ],
            steps=warning(0.05),
        ),
        Chart(
            title="How the wait inside the engine is known",
            about="Reported by the engine, estimated by the sidecar, only an upper bound that "
            "includes prefill, or unknown.",
            unit=PER_MINUTE,
            queries=[
                Query(q.per_minute(series("engine_wait_sources_total"), "source"), "{{source}}")
            ],
            colors={
                "reported": "green",
                "estimated": "blue",
                "upper_bound": "yellow",
                "unknown": "gray",
            },
            stacked=True,
            weight=2,
        ),
    ],
)

BOARD = Board(
    name="service-level",
    title="Service level",
    about="Are users served on time, and how much error budget is left?",
    rows=[_ON_TIME, _COMPLETION, _BUDGET, _BLIND_SPOTS],
    variables=[_PERIOD],
)
