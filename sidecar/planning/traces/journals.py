"""Reads a journal into a trace, keeping what is readable of a damaged one."""

import itertools
from collections.abc import Iterator
from pathlib import Path
from typing import TypeVar

import msgspec
import polars as pl

from sidecar.journal.layout import DamagedError, JournalError
from sidecar.journal.reader import JournalReader, ProbeSample
from sidecar.journal.thinning import WINDOW_SECONDS
from sidecar.planning.traces import columns
from sidecar.planning.traces.coverage import coverage_of
from sidecar.planning.traces.file_trace import FileTrace, in_order
from sidecar.planning.traces.options import Progress, TraceError
from sidecar.planning.traces.records import microseconds, request_frame, task_frame

_T = TypeVar("_T")
_BATCH_ROWS = 10_000
_READINGS = ("gpu_", "engine_")
_encoder = msgspec.json.Encoder()


def read_journal(
    file: Path, since: float | None, until: float | None, progress: Progress
) -> FileTrace:
    damage: list[DamagedError] = []
    try:
        with JournalReader(file) as reader:
            count = reader.count_records(since, until)
            try:
                requests = _requests(reader.record_texts(since, until), count, progress)
            except (DamagedError, pl.exceptions.PolarsError):
                records = up_to_damage(reader.records(since, until), damage)
                requests = _requests(map(_encoder.encode, records), count, progress)
            ended = _batches(up_to_damage(reader.tasks(since, until), damage))
            # A reading holds the peak of the seconds that follow it.
            earlier = None if since is None else since - WINDOW_SECONDS
            samples = up_to_damage(reader.samples(earlier, until), damage)
            readings = _batches(each for each in samples if each.name.startswith(_READINGS))
            part = FileTrace(
                file=file,
                requests=requests,
                dated=True,
                tasks=pl.concat(task_frame(_encoder.encode_lines(batch)) for batch in ended),
                readings=pl.concat(map(_reading_frame, readings)),
                events=list(up_to_damage(reader.events(since, until), damage)),
                environments=list(up_to_damage(reader.environments(since, until), damage)),
                # One that began after `until` may have held up a request from before it.
                incidents=list(up_to_damage(reader.incidents(since), damage)),
                coverage=coverage_of(reader),
                runs=reader.runs(since, until),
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


def _requests(texts: Iterator[bytes], expected: int, progress: Progress) -> pl.DataFrame:
    frames, done = [], 0
    for batch in _batches(texts):
        frames.append(frame := request_frame(b"\n".join(batch)))
        if frame.height != len(batch) or frame["at"].has_nulls() or frame["root"].has_nulls():
            raise pl.exceptions.ComputeError("a row is not a record")
        done += len(batch)
        progress(done / max(expected, done, 1))
    return in_order(pl.concat(frames))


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
        "labels": [_encoder.encode(s.labels).decode() for s in samples],
        "value": [s.value for s in samples],
        "peak": [s.peak for s in samples],
    }
    frame = pl.DataFrame(cells, {**columns.READINGS, "at": pl.String()})
    return frame.with_columns(at=microseconds("at"))
