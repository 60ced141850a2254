"""Makes one trace of several files. What two of them both hold is counted once."""

import itertools
from collections.abc import Iterable, Iterator
from typing import TypeVar

import msgspec
import polars as pl

from sidecar.journal.layout import Environment
from sidecar.journal.merged import latest_incidents
from sidecar.journal.thinning import WINDOW_SECONDS
from sidecar.planning.traces import columns
from sidecar.planning.traces.file_trace import FileTrace, in_order
from sidecar.planning.traces.linking import link_replicas
from sidecar.planning.traces.options import TraceError
from sidecar.planning.traces.records import UNPLACED_REQUESTS, from_origin
from sidecar.planning.traces.trace import Gap, Trace
from sidecar.record import Cause, Event, Objective

_Timed = TypeVar("_Timed", Event, Environment)
# Above any id in a file's own numbering.
_PREFIX_SPACE = 2**48
_FILE_NUMBERS = 2**16


def merge(parts: list[FileTrace]) -> Trace:
    sources = tuple(str(part.file) for part in parts)
    notes = [note for part in parts for note in part.notes]
    _check_alike(parts)
    if len(parts) > 1:
        for number, part in enumerate(parts):
            part.requests = part.requests.with_columns(file_number=pl.lit(number, pl.UInt16))
    filled = _without_copies([part for part in parts if part.requests.height], notes)
    if not filled:
        raise TraceError(f"{', '.join(sources)}: there are no requests")
    block_tokens = _reconcile_prefixes(filled, notes)
    requests = _requests(filled, notes)
    origin = requests["at"][0]
    if "root" in requests.columns:
        requests = requests.with_columns(pl.col("root").fill_null(True))
    tasks = _stacked((part.tasks for part in parts), ["id"], columns.TASKS)
    environments = _distinct(part.environments for part in parts)
    if any(part.has("link_keys") for part in filled):
        requests = columns.conform(requests, UNPLACED_REQUESTS)
        requests, tasks = link_replicas(requests, tasks, environments, notes)
    if "root_id" in requests.columns and "id" in requests.columns:
        requests = requests.with_columns(root=(pl.col("id") == pl.col("root_id")).fill_null(True))
    readings = _stacked(
        (part.readings for part in parts), ["probe", "name", "labels"], columns.READINGS
    )
    grids = {part.grid_s for part in filled}
    return Trace(
        requests=from_origin(requests, origin, columns.REQUESTS),
        start=origin / 1e6 if filled[0].dated else None,
        sources=sources,
        assumed=any(part.assumed for part in filled),
        block_tokens=block_tokens,
        grid_s=grids.pop() if len(grids) == 1 else None,
        tasks=from_origin(tasks, origin, columns.TASKS),
        readings=from_origin(readings, origin, columns.READINGS),
        events=_distinct(part.events for part in parts),
        incidents=latest_incidents(part.incidents for part in parts),
        environments=environments,
        targets=parts[0].targets,
        gaps=tuple(_gaps(parts, origin / 1e6)),
        notes=tuple(notes),
    )


def _check_alike(parts: list[FileTrace]) -> None:
    for part in parts:
        if part.alone and len(parts) > 1:
            raise TraceError(f"{part.file}: a workload or a sanitised trace must be given alone")
    by_dated = {part.dated: part.file for part in parts}
    if len(by_dated) > 1:
        raise TraceError(
            f"{by_dated[True]} has dates and {by_dated[False]} has none, so they cannot be"
            " put in one order; read them apart"
        )


def _without_copies(parts: list[FileTrace], notes: list[str]) -> list[FileTrace]:
    """For files with no ids, in which two equal rows may well be two requests."""
    kept: list[FileTrace] = []
    for part in parts:
        rows = pl.exclude("file_number")
        alike = (k for k in kept if k.requests.select(rows).equals(part.requests.select(rows)))
        if not part.has("id") and (same := next(alike, None)):
            notes.append(f"{part.file} holds the same requests as {same.file}, and was left out.")
        else:
            kept.append(part)
    for one, other in itertools.combinations(kept, 2):
        times = one.requests["at"], other.requests["at"]
        overlap = max(t[0] for t in times) <= min(t[-1] for t in times)
        if overlap and not (one.has("id") and other.has("id")):
            notes.append(
                f"{one.file} and {other.file} overlap in time and lack request ids, so a request"
                " that is in both counts twice."
            )
            break
    return kept


def _reconcile_prefixes(parts: list[FileTrace], notes: list[str]) -> int | None:
    sharing = [part for part in parts if part.has("prefix_ids")]
    sizes = {part.block_tokens for part in sharing}
    if len(sizes) > 1:
        notes.append("The files cut their prefixes into different blocks, so these were left out.")
        for part in sharing:
            part.requests = part.requests.drop("prefix_ids")
        return None
    for number, part in enumerate(sharing):
        if number and part.own_prefix_ids:
            apart = pl.element() ^ pl.lit(number * _PREFIX_SPACE, pl.UInt64)
            part.requests = part.requests.with_columns(pl.col("prefix_ids").list.eval(apart))
    return next(iter(sizes), None)


def _requests(parts: list[FileTrace], notes: list[str]) -> pl.DataFrame:
    requests = in_order(pl.concat([part.requests for part in parts], how="diagonal"))
    journals = [part.requests["file_number"][0] for part in parts if part.coverage]
    # One journal holds each request once.
    if len(parts) == len(journals) == 1 or "id" not in requests.columns:
        return requests
    if not requests["id"].drop_nulls().is_duplicated().any():
        return requests
    if len(parts) > 1:
        requests = requests.with_columns(file_number=_first_with_a_shared_request(journals))
    # An earlier copy has a request in flight, or reads as if its sidecar had died.
    signs = ["outcome", "ended_s", *map(columns.verdict_column, Objective)]
    known = pl.sum_horizontal(pl.lit(0), *(pl.col(s).is_not_null() for s in signs if s in requests))
    if "cause" in requests.columns:
        known -= 2 * (pl.col("cause") == Cause.SIDECAR_DIED.value).fill_null(False)
    ranked = requests.select("id", "at", known=known).with_row_index()
    ranked = ranked.sort("known", descending=True, maintain_order=True)
    # Not by time too: a spreadsheet may have rounded one copy's.
    best = ranked.filter(pl.col("id").is_null() | pl.col("id").is_first_distinct())["index"].sort()
    notes.append(f"{requests.height - best.len():,} of the rows repeat a request, and count once.")
    return requests[best]


def _first_with_a_shared_request(journals: list[int]) -> pl.Expr:
    """Such files are of one sidecar. A journal comes before any export, since it says more."""
    number = pl.col("file_number").cast(pl.UInt32)
    rank = pl.when(number.is_in(journals)).then(number).otherwise(number + _FILE_NUMBERS)
    first = pl.when(pl.col("id").is_null()).then(rank).otherwise(rank.min().over("id"))
    return first.min().over("file_number") % _FILE_NUMBERS


def _stacked(
    frames: Iterable[pl.DataFrame | None], key: list[str], schema: columns.Schema
) -> pl.DataFrame:
    present = [frame for frame in frames if frame is not None]
    if len(present) < 2:
        return present[0] if present else columns.empty(schema)
    # The later copy has the whole of a window's peak, or a task's real end and its mark.
    is_real_end = pl.col("ended_by").cast(pl.String).ne_missing("shutdown")
    rank = [pl.col("peak")] if "peak" in schema else [is_real_end, pl.col("accepted")]
    stacked = pl.concat(present).sort("at", *rank)
    return stacked.unique(["at", *key], keep="last", maintain_order=True)


def _distinct(lists: Iterable[list[_Timed]]) -> tuple[_Timed, ...]:
    found: dict[tuple[bytes, int], _Timed] = {}
    for items in lists:
        # Twice in one file is twice.
        counts: dict[bytes, int] = {}
        for item in items:
            text = msgspec.json.encode(item)
            counts[text] = counts.get(text, 0) + 1
            found[text, counts[text]] = item
    return tuple(sorted(found.values(), key=lambda item: item.at))


def _gaps(parts: list[FileTrace], origin: float) -> Iterator[Gap]:
    """Where none of the sources was being written."""
    spans = [(start, end, part.file) for part in parts for start, end in part.runs]
    for part in parts:
        if not part.runs and part.requests.height and spans:
            spans.append((part.requests["at"][0] / 1e6, part.requests["at"][-1] / 1e6, part.file))
    reached, source = None, None
    for start, end, file in sorted(spans):
        # A running sidecar may be this long between two rows.
        if reached is not None and start - reached > 2 * WINDOW_SECONDS:
            yield Gap(reached - origin, start - origin, str(source))
        if reached is None or end > reached:
            reached, source = end, file
