"""Reads a journal, as far as it can be read."""

import itertools
from collections.abc import Iterator
from pathlib import Path
from typing import TypeVar

import msgspec
import polars as pl

from sidecar.journal.layout import DamagedError, JournalError
from sidecar.journal.reader import ProbeSample, Reader
from sidecar.planning.traces import columns
from sidecar.planning.traces.options import Progress, TraceError
from sidecar.planning.traces.part import Part, in_order
from sidecar.planning.traces.records import microseconds, request_frame, task_frame

_T = TypeVar("_T")
_BATCH_ROWS = 10_000
_READINGS = ("gpu_", "engine_")
_encoder = msgspec.json.Encoder()


def read_journal(file: Path, since: float | None, until: float | None, progress: Progress) -> Part:
    damage: list[DamagedError] = []

    def batches(rows: Iterator[_T]) -> Iterator[list[_T]]:
        """At least one, so that even an empty table has its columns."""
        readable = _up_to_damage(rows, damage)
        yield list(itertools.islice(readable, _BATCH_ROWS))
        while batch := list(itertools.islice(readable, _BATCH_ROWS)):
            yield batch

    try:
        with Reader(file) as reader:
            expected, done, requests = reader.count_records(since, until), 0, []
            for batch in batches(reader.records(since, until)):
                requests.append(request_frame(_encoder.encode_lines(batch)))
                done += len(batch)
                progress(done / max(expected, done, 1))
            tasks = (
                task_frame(_encoder.encode_lines(b)) for b in batches(reader.tasks(since, until))
            )
            samples = (s for s in reader.samples(since, until) if s.name.startswith(_READINGS))
            part = Part(
                file=file,
                requests=in_order(pl.concat(requests)),
                dated=True,
                tasks=pl.concat(tasks),
                readings=pl.concat(map(_reading_frame, batches(samples))),
                events=list(_up_to_damage(reader.events(since, until), damage)),
                environments=list(_up_to_damage(reader.environments(since, until), damage)),
                runs=reader.runs(since, until),
            )
    except JournalError as error:
        raise TraceError(str(error)) from None
    if damage and not done:
        raise TraceError(str(damage[0]))
    part.notes += (f"{error}. What could not be read is left out." for error in damage)
    part.assumed = any(each.observed.get("assumed") is True for each in part.environments)
    return part


def _up_to_damage(rows: Iterator[_T], damage: list[DamagedError]) -> Iterator[_T]:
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
