import contextlib
import importlib.util
import itertools
import os
import sys
from collections.abc import Callable, Iterable, Iterator
from enum import StrEnum
from pathlib import Path
from typing import Annotated

import typer
from msgspec import Struct

from sidecar.cli.common import (
    BAD_INPUT,
    FAILED,
    ConfigOption,
    TeamOption,
    fail,
    moment,
    read_config,
)
from sidecar.cli.own_journals import own_journals, warn
from sidecar.config.moments import EXAMPLES
from sidecar.incidents.incident import Incident
from sidecar.journal.layout import Environment, JournalError
from sidecar.planning.errors import InputError, require_teams
from sidecar.record import Event, Record, TaskRecord

_Read = Callable[[float | None, float | None], Iterator[Struct]]


class Format(StrEnum):
    JSONL = "jsonl"
    CSV = "csv"
    PARQUET = "parquet"


class Exported(StrEnum):
    REQUESTS = "requests"
    TASKS = "tasks"
    EVENTS = "events"
    SAMPLES = "samples"
    ENVIRONMENT = "environment"
    INCIDENTS = "incidents"


def export(
    journals: Annotated[
        list[Path] | None,
        typer.Argument(
            metavar="[JOURNAL]...",
            help="They may be in use by running sidecars.",
            show_default="the sidecar's own journals",
        ),
    ] = None,
    chosen: Annotated[
        Format | None, typer.Option("--format", show_default="the output's extension, or jsonl")
    ] = None,
    output: Annotated[
        Path | None, typer.Option(metavar="FILE", show_default="standard output")
    ] = None,
    table: Annotated[Exported, typer.Option(help="What to export.")] = Exported.REQUESTS,
    since: Annotated[str | None, typer.Option(metavar="TIME", help=f"{EXAMPLES}.")] = None,
    until: Annotated[str | None, typer.Option(metavar="TIME", help="Up to, but not at.")] = None,
    team: TeamOption = None,
    config_file: ConfigOption = None,
) -> None:
    """Print the rows of journals, oldest first, as JSON Lines, CSV or Parquet."""
    from sidecar.journal.merged import MergedReader
    from sidecar.journal.reader import ProbeSample
    from sidecar.journal.siblings import left_out_sentences

    start, end = moment("--since", since), moment("--until", until)
    if start is not None and end is not None and start >= end:
        fail(f"--since {since} is not before --until {until}")
    if team and table not in (Exported.REQUESTS, Exported.TASKS):
        fail(f"--team: only requests and tasks have a team, and this is --table {table}")
    output = None if output == Path("-") else output
    named = (known for known in Format if output and output.suffix.lower() == f".{known}")
    chosen = chosen or next(named, Format.JSONL)
    if chosen is Format.PARQUET:
        if importlib.util.find_spec("polars") is None:
            fail("Parquet needs the plan extra: pip install 'llm-slo-sidecar[plan]'")
        if output is None and sys.stdout.isatty():
            fail("Parquet is not text; pass --output FILE")
    journals = journals or own_journals(read_config(config_file))
    try:
        with MergedReader(journals) as reader:
            warn(left_out_sentences(journals, start, end))
            tables: dict[Exported, tuple[type[Struct], _Read]] = {
                Exported.REQUESTS: (Record, reader.records),
                Exported.TASKS: (TaskRecord, reader.tasks),
                Exported.EVENTS: (Event, reader.events),
                Exported.SAMPLES: (ProbeSample, reader.samples),
                Exported.ENVIRONMENT: (Environment, reader.environments),
                Exported.INCIDENTS: (Incident, reader.incidents),
            }
            kind, read = tables[table]
            rows = read(start, end)
            if team:
                # A team that was only quiet in the period is no mistake, and gives no rows.
                periods = [(start, end), *[(None, None)] * bool(since or until)]
                _check_teams(team, (reader.records(*period) for period in periods))
                rows = (r for r in rows if isinstance(r, Record | TaskRecord) and r.team in team)
            _write(kind, rows, chosen, output, journals)
    except (JournalError, InputError) as error:
        fail(str(error))


def _check_teams(wanted: list[str], periods: Iterable[Iterator[Record]]) -> None:
    """Reads only until it has seen them all. Damage is left for the export to report."""
    seen: set[str] = set()
    for records in periods:
        with contextlib.suppress(JournalError):
            for record in records:
                if record.team:
                    seen.add(record.team)
                    if seen.issuperset(wanted):
                        return
    require_teams("--team", wanted, seen)


def _write(
    kind: type[Struct],
    rows: Iterator[Struct],
    chosen: Format,
    output: Path | None,
    journals: list[Path],
) -> None:
    from sidecar.journal import destination, formats
    from sidecar.journal.merged import up_to_error

    write = {
        Format.JSONL: formats.write_jsonl,
        Format.CSV: formats.write_csv,
        Format.PARQUET: formats.write_parquet,
    }[chosen]
    # Before the output is touched, in case nothing at all can be read.
    first = list(itertools.islice(rows, 1))
    damage: list[JournalError] = []
    name, code = output or "standard output", BAD_INPUT
    try:
        if output and destination.belongs_to_a_journal(output):
            fail(f"{output} belongs to a journal; choose another --output")
        stdout = contextlib.nullcontext(sys.stdout.buffer)
        with destination.replacing(output) if output else stdout as file:
            if any(destination.writes_to(file, journal) for journal in journals):
                fail(f"{name} is the journal itself")
            code = FAILED
            write(kind, itertools.chain(first, up_to_error(rows, damage)), file)
            file.flush()
    except OSError as error:
        if output is None:
            # Python flushes it again at exit, and would complain.
            with contextlib.suppress(OSError):
                os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
        if not isinstance(error, BrokenPipeError):
            fail(f"cannot write {name}: {error.strerror or error}", code)
    if damage:
        fail(f"{damage[0]}. The rows that could be read were exported")
