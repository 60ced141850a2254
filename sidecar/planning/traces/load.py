"""Reads any sources into one trace."""

import contextlib
import dataclasses
import math
import time
import zoneinfo
from collections.abc import Iterable, Iterator, Sequence
from pathlib import Path
from typing import NamedTuple

import msgspec
import polars as pl

from sidecar.config.convert import suggestion
from sidecar.config.moments import EXAMPLES, parse_moment
from sidecar.config.values import Delay
from sidecar.journal.layout import Environment, is_journal
from sidecar.journal.siblings import left_out_sentences
from sidecar.planning.traces import fields, times
from sidecar.planning.traces.coverage import deleted_sentences, late_start_sentences
from sidecar.planning.traces.drawn import draw
from sidecar.planning.traces.file_trace import FileTrace
from sidecar.planning.traces.journals import read_journal
from sidecar.planning.traces.merge import merge
from sidecar.planning.traces.options import (
    SPREADSHEET_DAYS,
    UNITS_PER_SECOND,
    Progress,
    ReadOptions,
    TraceError,
)
from sidecar.planning.traces.tables import read_table
from sidecar.planning.traces.trace import ClassTargets, Trace
from sidecar.planning.traces.windows import window
from sidecar.planning.traces.workload import read_workload
from sidecar.record import Cause, EventKind, ollama_name, rfc3339

ASSUMED_NOTE = "The demand is assumed: it was drawn from a workload or from totals, not observed."
_WORKLOAD_SUFFIXES = (".yaml", ".yml")


class _Bound(NamedTuple):
    flag: str
    seconds: float
    # From the first arrival, rather than the epoch.
    relative: bool

    def offset(self, start: float | None) -> float:
        if not self.relative and start is None:
            raise TraceError(f"{self.flag}: this trace has no dates; write it like +10m")
        return self.seconds if self.relative else round(self.seconds - (start or 0), 6)


def load_trace(
    paths: Sequence[Path], options: ReadOptions | None = None, progress: Progress | None = None
) -> Trace:
    """Raises TraceError, also when no request is left."""
    options = _checked(options or ReadOptions())
    since = _bound("--since", options.since, options.timezone)
    until = _bound("--until", options.until, options.timezone)
    if since and until and since.relative == until.relative and since.seconds >= until.seconds:
        raise TraceError(f"--since {options.since} is not before --until {options.until}")
    if not paths:
        raise TraceError("no file was given")
    # A journal can skip the rest unread, unless its first arrival is needed as the origin.
    relative = any(bound and bound.relative for bound in (since, until))
    first, last = (None if relative or not bound else bound.seconds for bound in (since, until))
    parts: list[FileTrace] = []
    for number, file in enumerate(paths):

        def advance(share: float, number: int = number) -> None:
            if progress:
                progress((number + share) / len(paths))

        try:
            parts.append(_read(file, options, first, last, advance))
        except OSError as error:
            raise TraceError(f"{file}: {error.strerror or error}") from None
        advance(1)
    missing = () if since and since.relative else _missing(parts, since, until)
    left_out = tuple(left_out_sentences(paths, first, last))
    if not any(part.requests.height for part in parts):
        if left_out:
            raise TraceError(f"what was read has no request of this period. {' '.join(left_out)}")
        if missing:
            raise TraceError(f"no request of this period is left. {' '.join(missing)}")
        if since or until:
            raise TraceError("no request arrived between --since and --until")
    missing += left_out
    trace = _cut(merge(parts), since, until)
    return dataclasses.replace(
        trace,
        requests=trace.requests.with_columns(
            map(_one_spelling, trace.requests["model", "served_model"])
        ),
        is_period=bool(since or until),
        timezone=options.timezone or "UTC",
        targets=trace.targets | recorded_targets(trace.environments),
        notes=(*missing, *trace.notes, *_remarks(trace)),
        missing=missing,
    )


def _bound(flag: str, text: str | None, zone: str | None) -> _Bound | None:
    if text is None:
        return None
    try:
        if (text := text.strip()).startswith("+"):
            return _Bound(flag, Delay.parse(text[1:]), True)
        place = zoneinfo.ZoneInfo(zone) if zone else None
        return _Bound(flag, parse_moment(text, time.time(), place), False)
    except ValueError:
        raise TraceError(
            f"{flag}: {text!r} is not a time; write it like {EXAMPLES}, or +10m into the trace"
        ) from None


def _one_spelling(models: pl.Series) -> pl.Series:
    """Of each model, the commonest: a replay sends it, and the engine may know no other."""
    counts = models.drop_nulls().alias("name").value_counts().cast({"name": pl.String})
    commonest: dict[str | None, str] = {}
    names = counts.sort("count", "name", descending=True)["name"]
    spelt = {name: commonest.setdefault(ollama_name(name), name) for name in names}
    if len(commonest) == len(spelt):
        return models
    return models.cast(pl.String).replace(spelt).cast(models.dtype)


def _missing(parts: list[FileTrace], since: _Bound | None, until: _Bound | None) -> tuple[str, ...]:
    journals = [part.coverage for part in parts if part.coverage]
    first = since.seconds if since else -math.inf
    last = until.seconds if until and not until.relative else math.inf
    # Another kind of file may hold the earlier part.
    late_start = late_start_sentences(journals if len(journals) == len(parts) else [], first)
    return *deleted_sentences(journals, first, last), *late_start


def _read(
    file: Path,
    options: ReadOptions,
    since: float | None,
    until: float | None,
    progress: Progress,
) -> FileTrace:
    if is_journal(file):
        return read_journal(file, since, until, progress)
    workload = read_workload(file) if file.suffix.lower() in _WORKLOAD_SUFFIXES else None
    try:
        return draw(file, workload) if workload else read_table(file, options)
    except TraceError as error:
        raise TraceError(f"{file}: {error}") from None


def _checked(options: ReadOptions) -> ReadOptions:
    fields.check_mapping(options.columns)
    unit, way, zone = options.time_unit, options.date_format, options.timezone
    units = [*UNITS_PER_SECOND, SPREADSHEET_DAYS]
    if unit is not None and (unit := fields.unit_in_name(unit) or unit.lower()) not in units:
        raise TraceError(f"--time-unit: {unit!r} is not known; choose from {', '.join(units)}")
    if way is not None and way.lower() in times.ORDERS:
        way = way.lower()
    elif way is not None and not times.is_pattern(way):
        raise TraceError(
            f"--date-format: {way!r} is not dmy, mdy, ymd, or a pattern of a date and time"
            " such as '%d.%m.%Y %H:%M:%S'"
        )
    if zone is not None:
        zone = zone_name(zone)
    return dataclasses.replace(options, time_unit=unit, date_format=way, timezone=zone)


def zone_name(name: str) -> str:
    """As the system spells it. Raises TraceError."""
    known = {
        zone.lower(): zone for zone in zoneinfo.available_timezones() - {"localtime", "Factory"}
    }
    if name.lower() in known:
        return known[name.lower()]
    hint = suggestion(name, known)
    hint = hint if hint.startswith("did") else "write it like Europe/Paris"
    raise TraceError(f"--timezone: {name!r} is not known; {hint}")


def _cut(trace: Trace, since: _Bound | None, until: _Bound | None) -> Trace:
    if not (since or until):
        return trace
    low = since.offset(trace.start) if since else -math.inf
    high = until.offset(trace.start) if until else math.inf
    try:
        return window(trace, low, high)
    except TraceError:
        begins = "" if trace.start is None else f"begins at {rfc3339(trace.start)} and "
        raise TraceError(
            f"no request arrived between --since and --until; the trace {begins}lasts"
            f" {trace.duration:,.0f} s"
        ) from None


def recorded_targets(environments: Iterable[Environment]) -> dict[str, ClassTargets]:
    """By class, from the last that describes it."""
    targets: dict[str, ClassTargets] = {}
    for environment in environments:
        with contextlib.suppress(msgspec.ValidationError):
            classes = environment.observed.get("classes", {})
            targets |= msgspec.convert(classes, dict[str, ClassTargets])
    return targets


def _remarks(trace: Trace) -> Iterator[str]:
    if trace.assumed:
        yield ASSUMED_NOTE
    if trace.grid_s:
        yield (
            f"The times lie on a {trace.grid_s:g} s grid, so bursts shorter than that come from"
            " rounding."
        )
    if trace.gaps:
        seconds = sum(gap.end - gap.start for gap in trace.gaps)
        yield (
            f"For {seconds:,.0f} s in all, no sidecar was writing these journals. What arrived"
            " then is unknown."
        )
    if drops := [event for event in trace.events if event.kind is EventKind.ROWS_DROPPED]:
        yield (
            f"A sidecar could not keep up with writing its journal, and dropped rows before"
            f" {drops[-1].at}. Requests may be missing."
        )
    if trace.has("cause"):
        died = trace.requests.select((pl.col("cause") == Cause.SIDECAR_DIED.value).sum()).item()
        if died:
            yield f"A sidecar died under {died:,} of the requests, so only their arrival is known."
    if trace.measured and (flying := trace.requests["outcome"].null_count()):
        yield f"{flying:,} of the requests had not ended yet."
