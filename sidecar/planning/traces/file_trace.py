"""The contents of one file, before the files are merged into a trace."""

from dataclasses import dataclass, field
from pathlib import Path

import polars as pl

from sidecar.incidents.incident import Incident
from sidecar.journal.layout import Environment
from sidecar.planning.traces.coverage import Coverage
from sidecar.planning.traces.trace import ClassTargets
from sidecar.record import Event


@dataclass(kw_only=True)
class FileTrace:
    """Every `at` is in whole microseconds: since the epoch if `dated`, else on the file's clock."""

    file: Path
    # Sorted, with any of `columns.REQUESTS`.
    requests: pl.DataFrame
    dated: bool
    # Its tasks and lineages are numbered from 1, and would be taken for those of another file.
    alone: bool = False
    assumed: bool = False
    targets: dict[str, ClassTargets] = field(default_factory=dict)
    block_tokens: int | None = None
    # Equal prefix ids in another file mean nothing.
    own_prefix_ids: bool = False
    grid_s: float | None = None
    tasks: pl.DataFrame | None = None
    readings: pl.DataFrame | None = None
    events: list[Event] = field(default_factory=list)
    incidents: list[Incident] = field(default_factory=list)
    # Only a journal has it.
    coverage: Coverage | None = None
    environments: list[Environment] = field(default_factory=list)
    # When each run first and last wrote, in seconds since the epoch.
    runs: list[tuple[float, float]] = field(default_factory=list)
    notes: list[str] = field(default_factory=list)

    def has(self, column: str) -> bool:
        return column in self.requests.columns and (
            self.requests[column].null_count() < self.requests.height
        )


def in_order(frame: pl.DataFrame) -> pl.DataFrame:
    """Ties stay as they were: they may be the calls of a task."""
    return frame if frame["at"].is_sorted() else frame.sort("at", maintain_order=True)
