"""A workload file: what a service's demand is expected to be, before there is a record of it."""

import math
import re
from pathlib import Path
from typing import Annotated, Any, Literal, Self

import msgspec
from msgspec import Meta

from sidecar.config.convert import SettingError, convert
from sidecar.config.schema import ClassName, ConfigSection, CountOrZero
from sidecar.config.values import Delay, Duration
from sidecar.config.yaml_file import KeyPath
from sidecar.planning.errors import located_yaml
from sidecar.planning.traces.options import TraceError

MAX_TOKENS = 10**7
Tokens = Annotated[int, Meta(ge=0, le=MAX_TOKENS)]
_PERIODS = {"s|sec|second": 1, "m|min|minute": 60, "h|hr|hour": 3600, "d|day": 86_400}
_RANGES = ("input_tokens", "output_tokens", "calls")


class Rate(float):
    """A rate per second, parsed from text such as `8/min`."""

    @classmethod
    def parse(cls, value: object) -> Self:
        text = str(value).strip()
        for names, seconds in _PERIODS.items():
            match = re.fullmatch(rf"(\d+(?:\.\d+)?|\.\d+)\s*(?:/|per )\s*(?:{names})", text.lower())
            if match and math.isfinite(float(match[1])):
                return cls(float(match[1]) / seconds)
        raise ValueError(f"{text!r} is not a rate; write it like 2/s, 30/min or 500/h")


class Spread(ConfigSection, frozen=True, kw_only=True):
    """A log-normal distribution of lengths. With no `p95`, every value is the median."""

    median: Tokens
    p95: Tokens | None = None
    max: Tokens = MAX_TOKENS


class Burst(ConfigSection, frozen=True, kw_only=True):
    at: Delay
    duration: Duration
    # Instead of the usual rate.
    rate: Rate
    every: Duration | None = None


class TaskShape(ConfigSection, frozen=True, kw_only=True):
    calls: Spread
    gap: Delay = Delay(0)


class Traffic(ConfigSection, frozen=True, kw_only=True):
    class_name: ClassName | None = msgspec.field(default=None, name="class")
    rate: Rate
    arrivals: Literal["random", "even"] = "random"
    bursts: list[Burst] = msgspec.field(default_factory=list)
    input_tokens: Spread
    output_tokens: Spread
    shared_prefix_tokens: Tokens = 0
    stream: bool = True
    deadline: Duration | None = None
    patience: Duration | None = None
    task: TaskShape | None = None


class Workload(ConfigSection, frozen=True, kw_only=True):
    duration: Duration
    seed: CountOrZero = 0
    traffic: Annotated[list[Traffic], Meta(min_length=1)]


def read_workload(file: Path) -> Workload:
    with located_yaml(file, TraceError) as (document, _):
        workload = convert(_with_medians(document), Workload)
        _check(workload)
    return workload


def _with_medians(node: Any) -> Any:
    """A bare number is short for `{median: NUMBER}`."""
    if isinstance(node, list):
        return [_with_medians(item) for item in node]
    if not isinstance(node, dict):
        return node
    return {
        key: {"median": value}
        if key in _RANGES and isinstance(value, str)
        else _with_medians(value)
        for key, value in node.items()
    }


def _check(workload: Workload) -> None:
    for number, traffic in enumerate(workload.traffic):
        at: KeyPath = ("traffic", number)
        _check_spread(traffic.input_tokens, (*at, "input_tokens"), least=1)
        _check_spread(traffic.output_tokens, (*at, "output_tokens"), least=0)
        if traffic.task:
            _check_spread(traffic.task.calls, (*at, "task", "calls"), least=1)
        if traffic.shared_prefix_tokens > traffic.input_tokens.median:
            raise SettingError(
                (*at, "shared_prefix_tokens"), "is part of input_tokens, so must not be more"
            )
        for index, burst in enumerate(traffic.bursts):
            if burst.at >= workload.duration:
                raise SettingError((*at, "bursts", index, "at"), "is after the workload's end")
            if burst.every and burst.every < burst.duration:
                raise SettingError((*at, "bursts", index, "every"), "is shorter than the burst")


def _check_spread(spread: Spread, at: KeyPath, least: int) -> None:
    if spread.median < (least if spread.p95 is None else 1):
        raise SettingError(at, "must be at least 1")
    if not spread.median <= (spread.median if spread.p95 is None else spread.p95) <= spread.max:
        raise SettingError(at, "needs median, p95 and max in rising order")
