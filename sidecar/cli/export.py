import contextlib
import importlib.util
import itertools
import os
import sys
import time
from collections.abc import Callable, Iterable, Iterator
from datetime import UTC, datetime
from enum import StrEnum
from pathlib import Path
from typing import Annotated

import typer
from msgspec import Struct

from sidecar.cli.common import BAD_INPUT, FAILED, TeamOption, fail, parse_flag
from sidecar.config.values import Duration
from sidecar.journal.layout import Environment, JournalError, Table
from sidecar.planning.errors import InputError, require_teams
from sidecar.record import Event, Record, TaskRecord

_TIME = "A time such as 2026-03-01T14:00:00Z, or how long ago, such as 2h."
_LATEST = datetime(9000, 1, 1, tzinfo=UTC).timestamp()
_Read = Callable[[float | None, float | None], Iterator[Struct]]


class Format(StrEnum):
    JSONL = "jsonl"
    CSV = "csv"
    PARQUET = "parquet"


def export(
    journal: Annotated[
        Path, typer.Argument(metavar="JOURNAL", help="It may be in use by a running sidecar.")
    ],
    chosen: Annotated[
        Format | None, typer.Option("--format", show_default="the output's extension, or jsonl")
    ] = None,
    output: Annotated[
        Path | None, typer.Option(metavar="FILE", show_default="standard output")
    ] = None,
    table: Annotated[Table, typer.Option(help="What to export.")] = Table.REQUESTS,
    since: Annotated[str | None, typer.Option(metavar="TIME", help=_TIME)] = None,
    until: Annotated[str | None, typer.Option(metavar="TIME", help="Up to, but not at.")] = None,
    team: TeamOption = None,
) -> None:
    """Print a journal's rows, oldest first, as JSON Lines, CSV or Parquet."""
    from sidecar.journal.reader import JournalReader, ProbeSample

    start = None if since is None else parse_flag("--since", _moment, since)
    end = None if until is None else parse_flag("--until", _moment, until)
    if start is not None and end is not None and start >= end:
        fail(f"--since {since} is not before --until {until}")
    if team and table not in (Table.REQUESTS, Table.TASKS):
        fail(f"--team: only requests and tasks have a team, and this is --table {table}")
    output = None if output == Path("-") else output
    named = (known for known in Format if output and output.suffix.lower() == f".{known}")
    chosen = chosen or next(named, Format.JSONL)
    if chosen is Format.PARQUET:
        if importlib.util.find_spec("polars") is None:
            fail("Parquet needs the plan extra: pip install 'llm-slo-sidecar[plan]'")
        if output is None and sys.stdout.isatty():
            fail("Parquet is not text; pass --output FILE")
    try:
        with JournalReader(journal) as reader:
            tables: dict[Table, tuple[type[Struct], _Read]] = {
                Table.REQUESTS: (Record, reader.records),
                Table.TASKS: (TaskRecord, reader.tasks),
                Table.EVENTS: (Event, reader.events),
                Table.SAMPLES: (ProbeSample, reader.samples),
                Table.ENVIRONMENT: (Environment, reader.environments),
            }
            kind, read = tables[table]
            rows = read(start, end)
            if team:
                # A team that was only quiet in the period is no mistake, and gives no rows.
                periods = [(start, end), *[(None, None)] * bool(since or until)]
                _check_teams(team, (reader.records(*period) for period in periods))
                rows = (r for r in rows if isinstance(r, Record | TaskRecord) and r.team in team)
            _write(kind, rows, chosen, output, journal)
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
    kind: type[Struct], rows: Iterator[Struct], chosen: Format, output: Path | None, journal: Path
) -> None:
    from sidecar.journal import destination, formats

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
            if destination.writes_to(file, journal):
                fail(f"{name} is the journal itself")
            code = FAILED
            write(kind, itertools.chain(first, _up_to_damage(rows, damage)), file)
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


def _up_to_damage(rows: Iterator[Struct], damage: list[JournalError]) -> Iterator[Struct]:
    try:
        yield from rows
    except JournalError as error:
        damage.append(error)


def _moment(text: str) -> float:
    """Seconds since the epoch."""
    text = text.strip()
    with contextlib.suppress(ValueError, OverflowError):
        moment = datetime.fromisoformat(text.upper())
        moment = moment.astimezone(UTC) if moment.tzinfo else moment.replace(tzinfo=UTC)
        return min(max(moment.timestamp(), 0), _LATEST)
    # A bare number could as well be a year, or a Unix time.
    with contextlib.suppress(ValueError):
        if text[-1:].isalpha():
            return max(time.time() - Duration.parse(text), 0)
    raise ValueError(f"{text!r} is not a time; write it like 2026-03-01T14:00:00Z or 2h")
