"""Groups a trace's requests by class and by lineage, and finds the time that it covers.

The frames are lazy, so that each figure copies only the few columns that it reads.
"""

from functools import cached_property
from typing import Any

import polars as pl
from numpy.typing import NDArray

from sidecar.planning.stats import Rankings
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


def tally(rows: pl.LazyFrame, column: str, count: pl.Expr | None = None) -> dict[Any, int]:
    """How often each value occurs, commonest first. Nulls are left out."""
    counts = rows.drop_nulls(column).group_by(column).agg(pl.len() if count is None else count)
    return dict(sorted(counts.collect().rows(), key=lambda pair: (-pair[1], pair[0])))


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
        # When the last request ended, as far as is known.
        self.end: float = max(trace.duration, trace.requests.select(ENDED_AT.max()).item() or 0.0)
        self.requests = named.with_columns(
            execution_s=_EXECUTION,
            submitted_at=SUBMITTED_AT,
            ended_at=pl.coalesce(ENDED_AT, pl.when(OUTCOME.is_null()).then(self.end), "at"),
            cut_by=pl.when(one_of("cause", *CUT_BY_ENGINE, *CUT_BY_SIDECAR)).then("cause"),
        )
        self.roots = self.requests.filter("root")
        self.lineages = _lineages(self.requests, trace).filter(~one_of("cause", *NO_GENERATION))

    @cached_property
    def rankings(self) -> Rankings:
        # Only a sidecar's record can be of a request in flight. Another's outcome is not known.
        ended = OUTCOME if self.trace.measured else OUTCOME.fill_null(Outcome.COMPLETED.value)
        return Rankings(self.lineages.with_columns(ended), self.end, CLASS)

    def by_class(self, rows: pl.LazyFrame, value: pl.Expr) -> dict[str | None, NDArray[Any]]:
        """The values that are known, in their order. Those of all the classes are under None."""
        known = rows.select(CLASS, value=value).drop_nulls().collect()
        parts = {name: known.filter(CLASS.eq(name))["value"].to_numpy() for name in self.classes}
        return {None: known["value"].to_numpy(), **parts}

    def watched(self, until: float) -> float:
        """Seconds from the first arrival, less those in which no journal was being written."""
        return until - sum(max(min(g.end, until) - max(g.start, 0), 0) for g in self.trace.gaps)


def _lineages(requests: pl.LazyFrame, trace: Trace) -> pl.LazyFrame:
    """One row for each. It follows the ledger's `merge_attempts`, and a test holds them equal."""
    if trace.requests["root"].all() or not trace.has("root_id"):
        return requests
    retried_ids = requests.filter(~pl.col("root")).select("root_id").collect().to_series()
    retried = trace.requests["root_id"].is_in(retried_ids.implode()).fill_null(False)
    rows = requests.drop("id", "parent_id", "link_keys", "prefix_ids")
    rows = rows.with_columns(retried=pl.lit(retried))
    attempts = rows.filter("retried").collect()
    # The attempt that completed stands for the lineage, or else the last.
    ordered = attempts.sort(COMPLETED, maintain_order=True)
    # The wait ended with the first output, even if that attempt then failed.
    wait = pl.col("wait_s").filter(pl.col("first_token_s").is_not_null()).first()
    own = ordered.group_by("root_id").agg(
        pl.col("first_token_s", "first_usable_s").min(), wait.fill_null(pl.col("wait_s").last())
    )
    shared = attempts.group_by("root_id").agg(
        # A retry may ask for another class, and is still judged in that of its root.
        CLASS.sort_by("attempt").first(),
        pl.col("at", "submitted_at").min(),
        pl.col("cut_by", *map(verdict_column, Objective)).first(ignore_nulls=True),
        pl.col("silence_s", "ended_at").max(),
    )
    merged = ordered.unique("root_id", keep="last", maintain_order=True)
    for part in (own, shared):
        merged = merged.update(part, on="root_id", include_nulls=True)
    return pl.concat([rows.filter(~pl.col("retried")), merged.lazy()])
