"""Who waited, and who caused it?"""

from dashboards.source import promql as q
from dashboards.source.board import Board, Row, choice
from dashboards.source.incidents import OPEN_NOW
from dashboards.source.panels import (
    COUNT,
    PER_MINUTE,
    REQUESTS,
    SECONDS,
    SHARE,
    TOKENS_PER_SECOND,
    Chart,
    Figure,
    Query,
    Table,
)
from dashboards.source.promql import RANGE, STEP, series
from dashboards.source.shared import AN_HOUR, MONEY, NO_PRICES
from sidecar.telemetry import catalogue

_TEAM = "{{team}}"
_NO_WAITING = "No known waiting"
_NOBODY = (
    "Waiting while no request held the engine, as in an outage or a client's back-off, is charged "
    "to `nobody`."
)
_SUFFERED, _CAUSED = "team_wait_seconds_total", "team_caused_wait_seconds_total"
_ENDED, _ENGINE_TIME = series("team_requests_total"), series("team_slot_seconds_total")
_COST = series("team_cost_total")


def _tokens(side: str) -> str:
    return series("team_tokens_total", type=side)


def _share_of_waiting(name: str) -> str:
    """Of every team's waiting, so that choosing one team does not make its share 100%."""
    whole = q.count(series(name, every_team=True))
    return f"({_amount(series(name))}) / on () group_left () ({whole} > 0)"


def _on_time(window: str) -> str:
    judged = q.count(series("team_verdicts_total"), "team", window)
    met = q.count(series("team_verdicts_total", verdict="met"), "team", window)
    return q.divide(met, judged)


def _amount(selector: str) -> str:
    """No value in place of 0, which may only mean that nothing was measured."""
    return f"{q.count(selector, 'team')} > 0"


def _whole_number(selector: str) -> str:
    return f"round({_amount(selector)})"


def _stack(title: str, about: str, unit: str, expression: str) -> Chart:
    return Chart(
        title=title, about=about, unit=unit, queries=[Query(expression, _TEAM)], stacked=True
    )


_WAITING = Row(
    "Who waited, and who caused it?",
    [
        OPEN_NOW,
        Figure(
            title="Caused the most waiting",
            about="The three largest shares of all the waiting in this range. Each second is "
            f"charged to the teams that held the engine then. {_NOBODY}",
            unit=SHARE,
            queries=[Query(f"sort_desc(topk(3, {_share_of_waiting(_CAUSED)}))", _TEAM)],
            decimals=0,
            empty=_NO_WAITING,
        ),
        Figure(
            title="Waited the most",
            about="The three teams whose requests did the largest shares of that waiting.",
            unit=SHARE,
            queries=[Query(f"sort_desc(topk(3, {_share_of_waiting(_SUFFERED)}))", _TEAM)],
            decimals=0,
            empty=_NO_WAITING,
        ),
        Figure(
            title="Least often on time",
            about="The three lowest shares on time in this range. A request and its retries count "
            "once. One that is unmeasured is not on time.",
            unit=SHARE,
            queries=[Query(f"sort(bottomk(3, {_on_time(RANGE)}))", _TEAM)],
            decimals=1,
        ),
    ],
    [
        Table(
            title="Each team, in this range",
            about=f"A wait that could not be measured is in neither column of waiting. {_NOBODY}",
            unit=COUNT,
            queries=[
                Query(_whole_number(_ENDED), "requests"),
                Query(_whole_number(_tokens("input")), "tokens in"),
                Query(_whole_number(_tokens("output")), "tokens out"),
                Query(_amount(_ENGINE_TIME), "engine time"),
                Query(_on_time(RANGE), "on time"),
                Query(
                    _whole_number(series("team_verdicts_total", verdict="unmeasured")), "unmeasured"
                ),
                Query(_amount(series(_SUFFERED)), "waiting suffered"),
                Query(_amount(series(_CAUSED)), "waiting caused"),
                Query(_share_of_waiting(_CAUSED), "share caused"),
            ],
            units={
                "engine time": SECONDS,
                "on time": SHARE,
                "waiting suffered": SECONDS,
                "waiting caused": SECONDS,
                "share caused": SHARE,
            },
            largest_first="waiting caused",
            empty="-",
        )
    ],
    [
        _stack(
            "Waiting caused",
            f"Seconds of waiting for each second, by the team that held the engine. {_NOBODY}",
            REQUESTS,
            q.rate(series(_CAUSED), "team"),
        ),
        _stack(
            "Waiting suffered",
            "The same waiting, by the team that waited. A height of 1 is one request waiting all "
            "the time. It is counted once it is known, so it lags an overload.",
            REQUESTS,
            q.rate(series(_SUFFERED), "team"),
        ),
        Chart(
            title="On time",
            about="The share of verdicts that were on time. A gap means that none was given.",
            unit=SHARE,
            queries=[Query(_on_time(STEP), _TEAM)],
            top=1,
        ),
    ],
)

_USE = Row(
    "Who uses the engine?",
    [
        _stack(
            "Requests",
            "Every attempt that ended.",
            PER_MINUTE,
            q.per_minute(_ENDED, "team"),
        ),
        _stack(
            "Engine time",
            "Seconds at the engine for each second, less any known wait there. A height of 1 is "
            "one request running all the time.",
            REQUESTS,
            q.rate(_ENGINE_TIME, "team"),
        ),
    ],
    [
        _stack(
            f"{side.capitalize()} tokens",
            "Counted when a request ends.",
            TOKENS_PER_SECOND,
            q.rate(_tokens(side), "team"),
        )
        for side in ("input", "output")
    ],
)

_SPENDING = Row(
    "What does each team cost?",
    [
        Table(
            title="Cost in this range",
            about="The team's share of the replicas' busy time at the configured prices, and its "
            "charges at the overflow. Idle time is charged to no team.",
            unit=MONEY,
            queries=[Query(f"{q.count(_COST, 'team, currency')} > 0", "cost")],
            largest_first="cost",
            empty=NO_PRICES,
        ),
        Chart(
            title="Cost an hour",
            about="The same cost, over time.",
            unit=AN_HOUR,
            queries=[Query(f"3600 * {q.rate(_COST, 'team, currency')}", "{{team}}, {{currency}}")],
            stacked=True,
            empty=NO_PRICES,
            weight=2,
        ),
    ],
)

BOARD = Board(
    name="teams",
    title="Teams",
    about="Which teams waited, which caused the waiting, and what does each use?",
    rows=[_WAITING, _USE, _SPENDING],
    by_class_and_model=False,
    # This metric has `nobody` too.
    variables=[choice("team", catalogue.TEAM_CAUSED_WAIT, "job", "instance")],
)
