"""Reads a journal into a trace, keeping what is readable of a damaged one."""

import contextlib
import itertools
import multiprocessing
from collections.abc import Iterator
from concurrent.futures import ProcessPoolExecutor
from functools import partial
from pathlib import Path
from typing import TypeVar

import msgspec
import polars as pl

from sidecar.journal.layout import DamagedError, JournalError
from sidecar.journal.reader import JournalReader, ProbeSample
from sidecar.journal.thinning import WINDOW_SECONDS
from sidecar.planning.record_columns import Packed, pack_if_whole, start_worker
from sidecar.planning.traces import columns
from sidecar.planning.traces.coverage import coverage_of
from sidecar.planning.traces.file_trace import FileTrace, in_order
from sidecar.planning.traces.options import Progress, TraceError
from sidecar.planning.traces.records import (
    KINDS,
    UNPLACED_REQUESTS,
    microseconds,
    page_of,
    request_frame,
    task_frame,
    unpack,
)

_T = TypeVar("_T")
_BATCH_ROWS = 10_000
# A page's objects fit in the processor's cache, which halves the time to decode them.
# A part has enough of them that the fixed cost of each call to polars is small.
_PAGE_ROWS, _PAGES = 125, 160
# Fewer parts are read here in about the time that a worker takes to start.
_WORKERS, _FEWEST_PARTS_FOR_WORKERS = 2, 6
_READINGS = ("gpu_", "engine_")


def read_journal(
    file: Path, since: float | None, until: float | None, progress: Progress
) -> FileTrace:
    damage: list[DamagedError] = []
    try:
        with JournalReader(file) as reader:
            requests = _requests(reader, since, until, damage, progress)
            ended = _batches(up_to_damage(reader.tasks(since, until), damage))
            # A reading holds the peak of the seconds that follow it.
            earlier = None if since is None else since - WINDOW_SECONDS
            samples = up_to_damage(reader.samples(earlier, until), damage)
            readings = _batches(each for each in samples if each.name.startswith(_READINGS))
            part = FileTrace(
                file=file,
                requests=requests,
                dated=True,
                tasks=pl.concat(map(task_frame, ended)),
                readings=pl.concat(map(_reading_frame, readings)),
                events=list(up_to_damage(reader.events(since, until), damage)),
                environments=list(up_to_damage(reader.environments(since, until), damage)),
                # One that began after `until` may have held up a request from before it.
                incidents=list(up_to_damage(reader.incidents(since), damage)),
                coverage=coverage_of(reader),
                runs=sorted(reader.runs(since, until).values()),
            )
    except JournalError as error:
        raise TraceError(str(error)) from None
    except pl.exceptions.PolarsError:
        raise TraceError(f"{file}: the journal is damaged (a time or number is not one)") from None
    if damage and requests.is_empty():
        raise TraceError(str(damage[0]))
    part.notes += (f"{error}. What could not be read is left out." for error in damage)
    part.assumed = any(each.observed.get("assumed") is True for each in part.environments)
    return part


def _requests(
    reader: JournalReader,
    since: float | None,
    until: float | None,
    damage: list[DamagedError],
    progress: Progress,
) -> pl.DataFrame:
    edges = reader.page_edges(since, until, _PAGE_ROWS)
    parts = [edges[at : at + _PAGES + 1] for at in range(0, len(edges) - 1, _PAGES)]
    frames = []
    with _packing(reader, parts) as results:
        for part, packed in zip(parts, results, strict=True):
            if (frame := _frame_if_ended(packed)) is None:
                records = up_to_damage(reader.records_between(part[0], part[-1]), damage)
                frame = request_frame(map(page_of, _batches(records)))
            frames.append(frame)
            progress(len(frames) / len(parts))
    return columns.conform(in_order(pl.concat(frames, how="diagonal")), UNPLACED_REQUESTS)


@contextlib.contextmanager
def _packing(reader: JournalReader, parts: list[list[str]]) -> Iterator[Iterator[Packed | None]]:
    read = partial(pack_if_whole, reader.page_reader(), KINDS)
    if len(parts) < _FEWEST_PARTS_FOR_WORKERS:
        yield map(read, parts)
        return
    # Neither polars' threads nor SQLite's locks survive a fork.
    pool = ProcessPoolExecutor(_WORKERS, multiprocessing.get_context("spawn"), start_worker)
    try:
        yield pool.map(read, parts)
    finally:
        pool.shutdown(cancel_futures=True)


def _frame_if_ended(packed: Packed | None) -> pl.DataFrame | None:
    """None if a row needs the reader's own care, because it is damaged or has no end."""
    if packed is None:
        return None
    with contextlib.suppress(pl.exceptions.PolarsError):
        frame = unpack(packed)
        return frame if "outcome" in frame and not frame["outcome"].has_nulls() else None
    return None


def _batches(rows: Iterator[_T]) -> Iterator[list[_T]]:
    """At least one, so that even an empty table has its columns."""
    yield list(itertools.islice(rows, _BATCH_ROWS))
    while batch := list(itertools.islice(rows, _BATCH_ROWS)):
        yield batch


def up_to_damage(rows: Iterator[_T], damage: list[DamagedError]) -> Iterator[_T]:
    try:
        yield from rows
    except DamagedError as error:
        damage.append(error)


def _reading_frame(samples: list[ProbeSample]) -> pl.DataFrame:
    cells = {
        "at": [s.at for s in samples],
        "probe": [s.probe for s in samples],
        "name": [s.name for s in samples],
        "upstream": [s.labels.get("upstream") for s in samples],
        "gpu": [s.labels.get("gpu") for s in samples],
        "labels": [msgspec.json.encode(s.labels).decode() for s in samples],
        "value": [s.value for s in samples],
        "peak": [s.peak for s in samples],
    }
    frame = pl.DataFrame(cells, {**columns.READINGS, "at": pl.String()})
    return frame.with_columns(at=microseconds("at"))
