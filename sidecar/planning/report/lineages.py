"""Groups a trace's requests by class and by lineage, and finds the time that it covers.

The frames are lazy, so that each figure copies only the few columns that it reads.
"""

import math

import numpy as np
import polars as pl

from sidecar.ledger.percentiles import AttemptTimes, merge_attempts
from sidecar.planning.traces import Trace, verdict_column
from sidecar.planning.traces.columns import ENDED_AT, SUBMITTED_AT, UNANSWERED, one_of
from sidecar.record import NO_GENERATION, Cause, Objective, Outcome

UNCLASSIFIED, OTHER = "unclassified", "(other)"
# A column of ids that was taken for the class must not cost a pass over the trace for each one.
_MOST_CLASSES = 50

CLASS, OUTCOME = pl.col("class"), pl.col("outcome")
COMPLETED = OUTCOME.eq_missing(Outcome.COMPLETED.value)
_EXECUTION = (pl.col("final_s") - pl.col("wait_s") - pl.col("upload_s").fill_null(0)).clip(0)
CUT_BY_ENGINE = (Cause.CONNECTION_LOST, Cause.TRUNCATED)
CUT_BY_SIDECAR = (Cause.DRAINING, Cause.SHUTDOWN, Cause.SIDECAR_DIED)


def verdict(objective: str) -> pl.Expr:
    return pl.col(verdict_column(objective))


def tally(rows: pl.LazyFrame, column: str) -> dict[str, int]:
    """How often each value occurs, commonest first. Nulls are left out."""
    counts = rows.select(column).drop_nulls().group_by(column).len().collect().rows()
    return dict(sorted(counts, key=lambda pair: (-pair[1], pair[0])))


class Population:
    """A trace's requests, first attempts, lineages and tasks, each with a `class` filled in."""

    def __init__(self, trace: Trace) -> None:
        self.trace = trace
        named = trace.requests.lazy().with_columns(CLASS.fill_null(UNCLASSIFIED))
        names = list(tally(named, "class"))
        self.classes = names[:_MOST_CLASSES]
        tasks = trace.tasks.lazy().filter(~UNANSWERED)
        self.tasks = tasks.with_columns(CLASS.fill_null(UNCLASSIFIED))
        if len(names) > _MOST_CLASSES:
            kept = pl.when(CLASS.cast(pl.String).is_in(self.classes)).then(CLASS)
            named = named.with_columns(kept.otherwise(pl.lit(OTHER, pl.Categorical)))
            self.classes.append(OTHER)
        self.end = _end(trace)
        self.requests = named.with_columns(
            execution_s=_EXECUTION,
            submitted_at=SUBMITTED_AT,
            ended_at=pl.coalesce(ENDED_AT, pl.when(OUTCOME.is_null()).then(self.end), "at"),
            cut_by=pl.when(one_of("cause", *CUT_BY_ENGINE, *CUT_BY_SIDECAR)).then("cause"),
        )
        self.roots = self.requests.filter("root")
        self.unwatched = _unwatched(trace)
        self.lineages = _lineages(self.requests, trace).filter(~one_of("cause", *NO_GENERATION))

    def watched(self, until: float) -> float:
        """Seconds from the first arrival, less those in which no journal was being written."""
        return until - sum(max(min(end, until) - start, 0) for start, end in self.unwatched)


def _lineages(requests: pl.LazyFrame, trace: Trace) -> pl.LazyFrame:
    """One row for each lineage."""
    if trace.requests["root"].all() or not trace.has("root_id"):
        return requests
    ids = trace.requests.select("root", "root_id")
    retried_ids = ids.filter(~pl.col("root"))["root_id"].drop_nulls()
    retried = ids["root_id"].is_in(retried_ids.implode()).fill_null(False)
    marked = requests.with_columns(retried=pl.lit(retried))
    attempts = marked.filter("retried").collect()
    times = list(map(AttemptTimes._make, attempts.select(AttemptTimes._fields).iter_rows()))
    groups = (
        attempts.with_row_index("rows")
        .group_by("root_id")
        .agg(
            "rows",
            # A retry may ask for another class, and is still judged in that of its root.
            CLASS.sort_by("attempt").first(),
            pl.col("at", "submitted_at").min(),
            pl.col("cut_by").drop_nulls().first(),
            *(verdict(objective).drop_nulls().first() for objective in Objective),
            pl.col("silence_s", "ended_at").max(),
        )
    )
    chosen, merged_times = [], []
    for rows in groups["rows"].to_list():
        at, of_lineage = merge_attempts([times[row] for row in rows])
        chosen.append(rows[at])
        merged_times.append(of_lineage[1:])
    schema = attempts.select(AttemptTimes._fields[1:]).schema
    merged = attempts.select(pl.all().gather(chosen)).with_columns(
        *groups.drop("rows"), *pl.DataFrame(merged_times, schema, orient="row")
    )
    single = marked.filter(~pl.col("retried"))
    return pl.concat([single, merged.lazy().select(single.collect_schema().names())])


def _end(trace: Trace) -> float:
    """When the last request ended, as far as is known."""
    last = trace.requests.select(ENDED_AT.max()).item() if trace.measured else None
    return max(trace.duration, last or 0.0)


def _unwatched(trace: Trace) -> list[tuple[float, float]]:
    """The gaps, merged, without those in which another journal saw arrivals."""
    spans: list[tuple[float, float]] = []
    times = trace.requests["at"].to_numpy() if trace.gaps else np.empty(0)
    covered = -math.inf
    for gap in sorted(trace.gaps):
        start = max(gap.start, covered, 0.0)
        # A gap's ends can be arrivals, give or take the rounding of their times.
        first, last = np.searchsorted(times, [start + 1e-3, gap.end - 1e-3])
        if start < gap.end and first >= last:
            spans.append((start, gap.end))
            covered = gap.end
    return spans
