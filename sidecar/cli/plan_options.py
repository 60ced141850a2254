"""The flags of `plan` that describe the scenario."""

from typing import Annotated, Any

import typer

from sidecar.cli.common import fail, seconds
from sidecar.config.values import Delay, Duration

_LEAST_FACTOR, _MOST_FACTOR = 0.01, 100
_LONGEST_S = 30 * 86_400


def _what_if(flag: str, metavar: str | None, text: str, **more: Any) -> object:
    return typer.Option(flag, metavar=metavar, help=text, rich_help_panel="What if", **more)


Replicas = Annotated[
    int | None,
    _what_if(
        "--replicas",
        "N",
        "How many there are.",
        min=1,
        max=1024,
        show_default="the config's, the journal's or 1",
    ),
]
OneDown = Annotated[bool, _what_if("--one-down", None, "One replica is down throughout.")]
Demand = Annotated[
    float, _what_if("--demand", "FACTOR", "This many times the calls, in the same period.")
]
TeamDemand = Annotated[
    list[str] | None,
    _what_if("--team-demand", "NAME=FACTOR", "The same for one team, such as rag=2."),
]
Policy = Annotated[
    str | None, _what_if("--policy", "fifo|priority|deadline", "The order of the sidecar's queue.")
]
MaxConcurrency = Annotated[
    str | None, _what_if("--max-concurrency", "N|auto", "The sidecar's limit for each replica.")
]
OffPeak = Annotated[
    list[str] | None, _what_if("--off-peak", "CLASS", "Move this class to the quietest times.")
]
InputScale = Annotated[float, _what_if("--input-scale", "FACTOR", "0.5 halves every prompt.")]
OverflowAfter = Annotated[
    str | None, _what_if("--overflow-after", "TIME", "Send away those that would wait longer.")
]
Patience = Annotated[
    str | None, _what_if("--patience", "TIME", "Clients give up after this, and retry twice.")
]
Scaling = Annotated[
    bool, _what_if("--scaling", None, "Compare fixed, reactive and forecast-led scaling.")
]


def factor(flag: str, value: float) -> float:
    if not _LEAST_FACTOR <= value <= _MOST_FACTOR:
        fail(f"{flag} must be from {_LEAST_FACTOR} to {_MOST_FACTOR}")
    return value


def team_factors(pairs: list[str]) -> dict[str, float]:
    factors: dict[str, float] = {}
    for pair in pairs:
        team, _, number = (part.strip() for part in pair.rpartition("="))
        try:
            value = float(number if team else "")
        except ValueError:
            fail(f"--team-demand: write {pair!r} as NAME=FACTOR, such as rag=2")
        if team in factors:
            fail(f"--team-demand: {team!r} is given twice")
        factors[team] = factor("The factor of --team-demand", value)
    return factors


def time(flag: str, text: str | None, *, may_be_zero: bool = True) -> float | None:
    if text is None:
        return None
    value = seconds(flag, text, Delay if may_be_zero else Duration)
    if value > _LONGEST_S:
        fail(f"{flag} must be at most {Duration(_LONGEST_S)}")
    return value
