"""The files and flags of every command that reads a trace."""

import contextlib
import dataclasses
import functools
import importlib.util
import inspect
from collections.abc import Callable, Iterator, Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

import typer

from sidecar.cli.common import FAILED, fail
from sidecar.config.moments import EXAMPLES
from sidecar.planning.errors import InputError, PlanningError

if TYPE_CHECKING:
    from sidecar.planning.traces import Trace

_PANEL = "Reading the trace"
_FILES = (
    "Journals; CSV, JSON, Parquet or Excel files of requests; the results of vllm bench serve,"
    " AIPerf or GuideLLM; the logs of LiteLLM or Langfuse; or a YAML workload."
)
_PLAN_MODULES = ("fastexcel", "jinja2", "jsonschema", "numpy", "plotly", "polars", "scipy")


def _option(flag: str, metavar: str, text: str) -> object:
    return typer.Option(flag, metavar=metavar, help=text, rich_help_panel=_PANEL)


TraceFiles = Annotated[
    list[Path],
    typer.Argument(metavar="FILE...", help=_FILES),
]
OwnOrTraceFiles = Annotated[
    list[Path] | None,
    typer.Argument(
        metavar="[FILE]...",
        help=_FILES,
        show_default="the sidecar's own journals",
    ),
]


@dataclasses.dataclass(frozen=True, kw_only=True)
class TraceFlags:
    since: Annotated[
        str | None,
        _option("--since", "TIME", f"{EXAMPLES}, or +10m into the trace."),
    ] = None
    until: Annotated[str | None, _option("--until", "TIME", "Up to, but not at.")] = None
    column: Annotated[
        list[str] | None,
        _option("--column", "FIELD=NAME", "The column that holds a field, such as time=Started."),
    ] = None
    time_unit: Annotated[
        str | None, _option("--time-unit", "s|ms|us|ns|excel", "Of times that are plain numbers.")
    ] = None
    date_format: Annotated[
        str | None, _option("--date-format", "FORMAT", "dmy, mdy, ymd, or a strftime pattern.")
    ] = None
    timezone: Annotated[
        str | None,
        _option(
            "--timezone",
            "ZONE",
            "Of times that name none, such as Europe/Paris. Default: UTC, but this machine's for a"
            " time of day such as 14:20.",
        ),
    ] = None
    block_tokens: Annotated[
        int | None,
        typer.Option(
            min=1,
            metavar="N",
            help="The tokens that each prefix id covers.",
            show_default="as the prompts' lengths show",
            rich_help_panel=_PANEL,
        ),
    ] = None

    def read(
        self,
        files: Sequence[Path],
        show: Callable[[str], None] = lambda _: None,
        name: str = "trace",
    ) -> "Trace":
        """Exits 2 on bad input. Showing the trace's notes is left to the command."""
        from sidecar.planning.traces import ReadOptions, load_trace

        options = ReadOptions(
            columns=_mapping(self.column or ()),
            time_unit=self.time_unit,
            date_format=self.date_format,
            timezone=self.timezone,
            block_tokens=self.block_tokens,
            since=self.since,
            until=self.until,
        )
        with exiting_on_errors():
            return load_trace(files, options, lambda done: show(f"reading the {name}: {done:.0%}"))

    def as_arguments(self) -> list[str]:
        """For another command that is to read the same trace."""
        names = ("time_unit", "date_format", "timezone", "block_tokens", "since", "until")
        given = [("column", pair) for pair in self.column or ()]
        given += [(name, getattr(self, name)) for name in names]
        return [f"--{name.replace('_', '-')}={value}" for name, value in given if value is not None]


def trace_command(command: Callable[..., None]) -> Callable[..., None]:
    """Gives a command its groups of flags, the check for the plan extra, and its exit codes.

    Typer has no option groups. So for each keyword-only parameter, such as `reading: TraceFlags`,
    it is shown the fields of that dataclass.
    """
    parameters = inspect.signature(command).parameters.values()
    groups = {p.name: p.annotation for p in parameters if p.kind is p.KEYWORD_ONLY}
    flags = {name: inspect.signature(group).parameters for name, group in groups.items()}
    own = [p for p in parameters if p.name not in groups]
    shown = inspect.Signature([*own, *(p for group in flags.values() for p in group.values())])

    @functools.wraps(command)
    def gathering(**given: Any) -> None:
        for name, group in groups.items():
            given[name] = group(**{flag: given.pop(flag) for flag in flags[name]})
        require_plan_extra()
        with exiting_on_errors():
            command(**given)

    gathering.__signature__ = shown  # type: ignore[attr-defined]
    gathering.__annotations__ = {name: p.annotation for name, p in shown.parameters.items()}
    return gathering


@contextlib.contextmanager
def exiting_on_errors() -> Iterator[None]:
    try:
        yield
    except InputError as error:
        fail(str(error))
    except PlanningError as error:
        fail(str(error), FAILED)


def require_plan_extra() -> None:
    """Call it before importing anything from `sidecar.planning`."""
    if any(importlib.util.find_spec(module) is None for module in _PLAN_MODULES):
        fail("this command needs the plan extra: pip install 'llm-slo-sidecar[plan]'")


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
