"""`Trace`: the common form into which every source is read."""

from dataclasses import dataclass, field
from typing import NamedTuple
from zoneinfo import ZoneInfo, ZoneInfoNotFoundError

import msgspec
import polars as pl

from sidecar.incidents.incident import Incident
from sidecar.journal.layout import Environment
from sidecar.planning.traces import columns
from sidecar.record import Event, epoch_seconds
from sidecar.stream.ask import PREFIX_LENGTHS

# A journal's prefixes are cut by bytes. This is the usual figure for English text.
_BYTES_PER_TOKEN = 4


class Gap(NamedTuple):
    """A span in which a journal was not being written, so that a lack of arrivals means nothing."""

    start: float
    end: float
    source: str


class ClassTargets(msgspec.Struct, kw_only=True):
    goal: float | None = None
    # Seconds, by objective.
    targets: dict[str, float] = {}
    task_completion: float | None = None


@dataclass(frozen=True, kw_only=True, eq=False)
class Trace:
    """At least one request. Every `at` in its frames is in seconds from the first arrival."""

    # `columns.REQUESTS`, sorted by `at`. What the source lacks is null, and `root` is never null.
    requests: pl.DataFrame
    # Of the first arrival, in seconds since the epoch.
    start: float | None = None
    # The zone in which the user thinks of days and hours.
    timezone: str = "UTC"
    # The files, as the user named them.
    sources: tuple[str, ...] = ()
    # `--since` or `--until` chose a part of them.
    is_period: bool = False
    # The requests were drawn from a workload, and not observed.
    assumed: bool = False
    # The size of each block in `prefix_ids`. None for a journal's blocks, which grow.
    block_tokens: int | None = None
    # The times were rounded to about this step, so that bursts within it are not real.
    grid_s: float | None = None
    tasks: pl.DataFrame = field(default_factory=lambda: columns.empty(columns.TASKS))
    readings: pl.DataFrame = field(default_factory=lambda: columns.empty(columns.READINGS))
    events: tuple[Event, ...] = ()
    # Oldest first.
    incidents: tuple[Incident, ...] = ()
    environments: tuple[Environment, ...] = ()
    # The newest that were recorded, by class.
    targets: dict[str, ClassTargets] = field(default_factory=dict)
    gaps: tuple[Gap, ...] = ()
    # Sentences to show with any result. They may hold a file's text.
    notes: tuple[str, ...] = ()
    # Those of the notes that tell of a part of the period that the journals no longer hold.
    missing: tuple[str, ...] = ()

    @property
    def duration(self) -> float:
        """From the first arrival to the last."""
        return float(self.requests["at"][-1])

    @property
    def zone(self) -> ZoneInfo:
        try:
            return ZoneInfo(self.timezone)
        except (ZoneInfoNotFoundError, ValueError):
            return ZoneInfo("UTC")

    @property
    def measured(self) -> bool:
        """Whether it holds a sidecar's records, from a journal or its export."""
        return self.has("route") and self.has("id")

    @property
    def timed(self) -> bool:
        """Whether it says how long requests took, as records, benchmarks and some logs do."""
        return self.measured or self.has("final_s") or self.has("first_token_s")

    @property
    def teams(self) -> list[str]:
        return sorted(self.requests["team"].drop_nulls().unique())

    def has(self, column: str) -> bool:
        return self.requests[column].null_count() < self.requests.height

    def roots(self) -> pl.DataFrame:
        """The demand: requests that are not retries."""
        return self.requests if self.requests["root"].all() else self.requests.filter("root")

    def block_ends(self, blocks: int) -> list[int]:
        """Tokens up to the end of each block: an estimate where `block_tokens` is None."""
        if self.block_tokens is None:
            return [length // _BYTES_PER_TOKEN for length in PREFIX_LENGTHS[:blocks]]
        return [self.block_tokens * (block + 1) for block in range(blocks)]

    def offset(self, moment: str) -> float:
        """The `at` of an event's or an environment's time."""
        return epoch_seconds(moment) - (self.start or 0.0)
