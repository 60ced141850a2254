"""The flags of `plan` that describe the scenario and the targets."""

import dataclasses
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

import typer

from sidecar.cli.common import fail, seconds
from sidecar.config import RequestClass
from sidecar.config.convert import SettingError, convert
from sidecar.config.values import Delay, Duration

if TYPE_CHECKING:
    from sidecar.planning.plan.targets import StatedTargets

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
OptionsFile = Annotated[
    Path | None,
    _what_if(
        "--options", "FILE", "Size and price each engine in this YAML file, and compare them."
    ),
]
Scaling = Annotated[
    bool, _what_if("--scaling", None, "Compare fixed, reactive and forecast-led scaling.")
]


def _target(text: str, metavar: str = "TIME") -> object:
    panel = "Targets, for every class. Any TIME here drops the default targets"
    return typer.Option(metavar=metavar, help=text, rich_help_panel=panel)


@dataclasses.dataclass(frozen=True, kw_only=True)
class TargetFlags:
    """Each is the key of the same name in a class of the config."""

    goal: Annotated[
        str | None, _target("The share of calls that must be on time: 0.95 or 95%.", "SHARE")
    ] = None
    wait: Annotated[str | None, _target("Until the engine starts on a call.")] = None
    first_token: Annotated[str | None, _target("Until its first token, such as 2s.")] = None
    tpot: Annotated[str | None, _target("Its mean time per output token.")] = None
    silence: Annotated[str | None, _target("The longest pause in its output.")] = None
    completion: Annotated[str | None, _target("Until its whole reply.")] = None

    def stated(self) -> "StatedTargets":
        """Exits 2 if the flags are bad."""
        from sidecar.planning.plan.targets import StatedTargets

        times = {key: text for key, text in dataclasses.asdict(self).items() if text is not None}
        goal = {"goal": times.pop("goal")} if "goal" in times else {}
        try:
            given = convert(goal | {"targets": times}, RequestClass)
        except SettingError as error:
            fail(f"--{str(error.at[-1]).replace('_', '-')}: {error}")
        return StatedTargets(given.goal if goal else None, given.targets.by_objective())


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
