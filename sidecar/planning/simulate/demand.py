"""What clients ask for: the same calls that `replay` would send, as columns."""

import dataclasses
from dataclasses import dataclass
from typing import NamedTuple, Self, get_type_hints

import numpy as np
import polars as pl
from numpy.typing import NDArray

from sidecar.config import Config
from sidecar.planning.replay.from_trace import first_attempts
from sidecar.planning.traces import Trace
from sidecar.planning.traces.columns import TASK_KEY


class Row(NamedTuple):
    """One call of a demand."""

    # When its job begins. A job is a task, or a call that is in none.
    at: float
    # How many of the rows that follow are calls of the same job.
    more: int
    # When it was made and when it ended in the trace, from the start of its job.
    made_s: float
    ended_s: float
    class_name: str
    team: str | None
    tenant: str | None
    input_tokens: int
    output_tokens: int
    # As reported, or null; and how much of the prompt an earlier one began with.
    cached_tokens: int | None
    shared_tokens: int
    stream: bool
    deadline_s: float | None
    patience_s: float | None
    retries_on_timeout: bool


# The same as columns, of which `class_name` is `class`.
CALLS = pl.Schema({name.removesuffix("_name"): kind for name, kind in get_type_hints(Row).items()})
_DEFAULTS = {
    **dict.fromkeys(("more", "made_s", "ended_s", "shared_tokens"), 0),
    "class": "interactive",
    "input_tokens": 1,
    "output_tokens": 1,
    "stream": True,
    "retries_on_timeout": False,
}
MADE_AT = pl.col("at") + pl.col("made_s")


@dataclass(frozen=True, kw_only=True, eq=False)
class Demand:
    # `CALLS`, in order of `at`, with a job's calls together and in their order.
    calls: pl.DataFrame
    # Of `at` 0, in seconds since the epoch.
    start: float | None = None
    has_lengths: bool = True
    assumed: bool = False
    notes: tuple[str, ...] = ()
    # How it differs from the trace: it holds only these teams, and these were multiplied.
    only_teams: tuple[str, ...] = ()
    team_factors: dict[str, float] = dataclasses.field(default_factory=dict)

    @classmethod
    def of_columns(cls, **columns: object) -> Self:
        """Only `at` is needed."""
        return cls(calls=_conform(pl.DataFrame(columns, strict=False)))

    def __len__(self) -> int:
        return self.calls.height

    @property
    def duration(self) -> float:
        return float(self.calls.select(MADE_AT.max()).item())

    @property
    def classes(self) -> list[str]:
        return sorted(self.calls["class"].unique())

    @property
    def teams(self) -> list[str]:
        return sorted(self.calls["team"].drop_nulls().unique())

    def job_rows(self) -> NDArray[np.int64]:
        """The row at which each job begins."""
        return np.flatnonzero(self.calls["more"].shift(1, fill_value=0).to_numpy() == 0)

    def with_jobs(self, jobs: NDArray[np.int64], at: NDArray[np.float64]) -> Self:
        """These jobs, by number, at these times. One may come more than once."""
        order = np.argsort(at, kind="stable")
        firsts = self.job_rows()[jobs[order]]
        sizes = self.calls["more"].to_numpy()[firsts] + 1
        rows = np.repeat(firsts - (np.cumsum(sizes) - sizes), sizes) + np.arange(sizes.sum())
        calls = self.calls[rows].with_columns(at=pl.Series(np.repeat(at[order], sizes)))
        return dataclasses.replace(self, calls=calls)

    def between(self, since: float, until: float) -> Self:
        """The jobs that begin from `since` to just before `until`, timed from `since`."""
        calls = self.calls.filter(pl.col("at").is_between(since, until, closed="left"))
        start = None if self.start is None else self.start + since
        return dataclasses.replace(
            self, calls=calls.with_columns(pl.col("at") - since), start=start
        )


def demand_of(trace: Trace, config: Config) -> Demand:
    """Roots only: the simulation makes its own retries."""
    has_lengths = trace.has("output_tokens") and (
        trace.has("input_tokens") or trace.has("input_estimate")
    )
    roots, notes = first_attempts(trace, config, with_lengths=has_lengths)
    origin = float(roots["submitted"][0])
    roots = roots.with_columns(shared_tokens=_shared_tokens(roots, trace)).drop("prefix_ids")
    calls = _in_jobs(roots, origin).rename({"class_name": "class", "retried": "retries_on_timeout"})
    return Demand(
        calls=_conform(calls),
        start=None if trace.start is None else trace.start + origin,
        has_lengths=has_lengths,
        assumed=trace.assumed,
        notes=tuple(notes),
    )


def _shared_tokens(roots: pl.DataFrame, trace: Trace) -> pl.Series:
    lengths = roots["prefix_ids"].list.len().fill_null(0).to_numpy().astype(np.int64)
    if not lengths.any():
        return pl.Series(lengths)
    ids = roots["prefix_ids"].filter(lengths > 0).explode()
    seen = ~ids.is_first_distinct().to_numpy()
    blocks = np.bincount(np.repeat(np.arange(len(lengths)), lengths)[seen], minlength=len(lengths))
    return pl.Series(np.array([0, *trace.block_ends(int(lengths.max()))])[blocks])


def _in_jobs(roots: pl.DataFrame, origin: float) -> pl.DataFrame:
    submitted, row = pl.col("submitted"), pl.col("row")
    if roots["task"].null_count() == roots.height:
        return roots.with_columns(at=submitted - origin)
    job = pl.when(pl.col("task").is_null()).then(row).otherwise(row.min().over(TASK_KEY))
    began = submitted.min().over("job")
    return (
        roots.with_row_index("row")
        .with_columns(job=job)
        .sort("job", "row")
        .with_columns(
            at=began - origin,
            more=pl.len().over("job") - 1 - pl.int_range(pl.len()).over("job"),
            made_s=submitted - began,
            ended_s=pl.col("ended") - began,
        )
    )


def _conform(frame: pl.DataFrame) -> pl.DataFrame:
    def column(name: str, kind: pl.DataType) -> pl.Expr:
        values = (pl.col(name) if name in frame.columns else pl.lit(None)).cast(kind)
        return (values.fill_null(_DEFAULTS[name]) if name in _DEFAULTS else values).alias(name)

    inputs = pl.col("input_tokens")
    return frame.select(column(name, kind) for name, kind in CALLS.items()).with_columns(
        pl.col("cached_tokens", "shared_tokens").clip(0, inputs)
    )
