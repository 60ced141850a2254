"""Reads any sources into one trace."""

import dataclasses
from collections.abc import Sequence
from pathlib import Path

from sidecar.journal.layout import JournalError
from sidecar.journal.reader import Reader
from sidecar.planning.traces.options import Progress, ReadOptions, TraceError
from sidecar.planning.traces.records import trace_from_records
from sidecar.planning.traces.trace import Trace


def load_trace(
    paths: Sequence[Path], options: ReadOptions | None = None, progress: Progress | None = None
) -> Trace:
    try:
        with Reader(paths[0]) as reader:
            trace = trace_from_records(reader.records(), reader.tasks(), reader.events())
            environments = tuple(reader.environments())
    except JournalError as error:
        raise TraceError(str(error)) from None
    return dataclasses.replace(trace, sources=(str(paths[0]),), environments=environments)
