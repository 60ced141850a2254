"""The files and flags of every command that reads a trace."""

import importlib.util
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from sidecar.cli.common import fail, inert

if TYPE_CHECKING:
    from sidecar.planning.traces import Trace

_PANEL = "Reading the trace"
_PLAN_MODULES = ("jinja2", "jsonschema", "numpy", "plotly", "polars", "scipy")


def _option(flag: str, metavar: str, text: str) -> object:
    return typer.Option(flag, metavar=metavar, help=text, rich_help_panel=_PANEL)


TraceFiles = Annotated[
    list[Path],
    typer.Argument(
        metavar="FILE...", help="Journals, CSV, JSON Lines or Parquet files, or a YAML workload."
    ),
]
ColumnOption = Annotated[
    list[str] | None,
    _option("--column", "FIELD=NAME", "The column that holds a field, such as time=Started."),
]
TimeUnitOption = Annotated[
    str | None, _option("--time-unit", "s|ms|us|ns", "Of times that are plain numbers.")
]
DateFormatOption = Annotated[
    str | None, _option("--date-format", "FORMAT", "dmy, mdy, ymd, or a strftime pattern.")
]
TimezoneOption = Annotated[
    str | None,
    _option("--timezone", "ZONE", "Of times that name none, such as Europe/Paris. Default: UTC."),
]
SinceOption = Annotated[
    str | None,
    _option(
        "--since", "TIME", "2026-03-01T14:00:00Z, 2h for that long ago, or +10m into the trace."
    ),
]
UntilOption = Annotated[str | None, _option("--until", "TIME", "Up to, but not at.")]


def require_plan_extra() -> None:
    """Call it before importing anything from `sidecar.planning`."""
    if any(importlib.util.find_spec(module) is None for module in _PLAN_MODULES):
        fail("this command needs the plan extra: pip install 'llm-slo-sidecar[plan]'")


def read_trace(
    files: Sequence[Path],
    *,
    column: Sequence[str] | None = None,
    time_unit: str | None = None,
    date_format: str | None = None,
    timezone: str | None = None,
    since: str | None = None,
    until: str | None = None,
    progress: Callable[[float], None] | None = None,
) -> "Trace":
    """Or exit 2. Showing the trace's notes is left to the command."""
    require_plan_extra()
    from sidecar.planning.traces import ReadOptions, TraceError, load_trace

    options = ReadOptions(
        columns=_mapping(column or ()),
        time_unit=time_unit,
        date_format=date_format,
        timezone=timezone,
        since=since,
        until=until,
    )
    try:
        return load_trace(files, options, progress)
    except TraceError as error:
        fail(inert(str(error)))


def _mapping(pairs: Sequence[str]) -> dict[str, str]:
    mapping: dict[str, str] = {}
    for pair in pairs:
        field, equals, name = (part.strip() for part in pair.partition("="))
        if not (field and equals):
            fail(f"--column: write {pair!r} as FIELD=NAME, such as input_tokens=PromptSize")
        if field in mapping:
            fail(f"--column: {field!r} is given twice")
        mapping[field] = name
    return mapping
