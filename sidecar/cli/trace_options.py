"""The files and flags of every command that reads a trace."""

import dataclasses
import functools
import importlib.util
import inspect
import os
from collections.abc import Callable, Mapping, Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

import typer

from sidecar.cli.common import fail, inert
from sidecar.config import Config, ConfigError, load_config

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


@dataclasses.dataclass(frozen=True, kw_only=True)
class TraceFlags:
    since: Annotated[
        str | None,
        _option(
            "--since", "TIME", "2026-03-01T14:00:00Z, 2h for that long ago, or +10m into the trace."
        ),
    ] = None
    until: Annotated[str | None, _option("--until", "TIME", "Up to, but not at.")] = None
    column: Annotated[
        list[str] | None,
        _option("--column", "FIELD=NAME", "The column that holds a field, such as time=Started."),
    ] = None
    time_unit: Annotated[
        str | None, _option("--time-unit", "s|ms|us|ns", "Of times that are plain numbers.")
    ] = None
    date_format: Annotated[
        str | None, _option("--date-format", "FORMAT", "dmy, mdy, ymd, or a strftime pattern.")
    ] = None
    timezone: Annotated[
        str | None,
        _option(
            "--timezone", "ZONE", "Of times that name none, such as Europe/Paris. Default: UTC."
        ),
    ] = None

    def read(
        self, files: Sequence[Path], progress: Callable[[float], None] | None = None
    ) -> "Trace":
        return read_trace(files, progress=progress, **vars(self))

    def as_arguments(self) -> list[str]:
        """For another command that is to read the same trace."""
        names = ("time_unit", "date_format", "timezone", "since", "until")
        given = [("column", pair) for pair in self.column or ()]
        given += [(name, getattr(self, name)) for name in names]
        return [f"--{name.replace('_', '-')}={value}" for name, value in given if value is not None]


def with_trace_flags(command: Callable[..., None]) -> Callable[..., None]:
    """Typer has no option groups. This shows it the fields in place of `reading: TraceFlags`."""
    flags = inspect.signature(TraceFlags).parameters
    own = [p for p in inspect.signature(command).parameters.values() if p.name != "reading"]
    shown = inspect.Signature([*own, *flags.values()])

    @functools.wraps(command)
    def gathering(**given: Any) -> None:
        reading = TraceFlags(**{name: given.pop(name) for name in flags})
        command(**given, reading=reading)

    gathering.__signature__ = shown  # type: ignore[attr-defined]
    gathering.__annotations__ = {name: p.annotation for name, p in shown.parameters.items()}
    return gathering


def read_config(file: Path | None, flags: Mapping[str, object] | None = None) -> Config:
    """Or exit 2."""
    try:
        return load_config(file, os.environ, flags or {})
    except ConfigError as error:
        fail(str(error))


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
