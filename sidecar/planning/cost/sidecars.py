"""Which sidecars wrote a trace's files, when each ran, and in front of how many replicas.

A merged trace cannot tell: every sidecar may call its own upstream by the same name.
"""

import contextlib
import itertools
import math
from collections.abc import Iterable
from dataclasses import dataclass, field
from pathlib import Path

import polars as pl

from sidecar.journal.layout import Environment, JournalError
from sidecar.journal.reader import JournalReader
from sidecar.journal.thinning import WINDOW_SECONDS
from sidecar.planning.traces import Trace
from sidecar.planning.traces.columns import ENDED_AT
from sidecar.record import ServedBy

Span = tuple[float, float]
OVERFLOWED = pl.col("served_by").eq_missing(ServedBy.OVERFLOW.value)
AT_A_REPLICA = pl.col("upstream").is_not_null() & ~OVERFLOWED
# A running sidecar may be this long between two rows.
_LONGEST_SILENCE_S = 2 * WINDOW_SECONDS


@dataclass
class _Source:
    number: int
    # An export has none of these.
    journal: Path | None = None
    runs: dict[str, Span] = field(default_factory=dict)
    environments: list[Environment] = field(default_factory=list)


@dataclass(frozen=True, kw_only=True)
class SidecarUsage:
    # Its rows of the trace's requests.
    rows: pl.Expr
    running_s: float
    replica_s: float
    journals: list[Path]


def sidecars_of(trace: Trace, end: float) -> list[SidecarUsage]:
    """Between the first arrival and `end`. Copies and exports of one journal are one sidecar."""
    start, groups = trace.start or 0.0, list[list[_Source]]()
    records = trace.requests.lazy().filter(pl.col("route").is_not_null())
    with_records = set(records.select("file_number").unique().collect().to_series())
    for number, name in enumerate(trace.sources):
        source = _Source(number)
        # It is no journal, or the trace's notes already say that it is damaged.
        with contextlib.suppress(JournalError), JournalReader(Path(name)) as reader:
            period = start - _LONGEST_SILENCE_S, start + end + _LONGEST_SILENCE_S
            source.journal, source.runs = reader.file, reader.runs(*period)
            source.environments.extend(reader.environments(*period))
        if source.runs or number in with_records:
            alike = [g for g in groups if any(source.runs.keys() & each.runs.keys() for each in g)]
            groups = [g for g in groups if g not in alike] + [[source, *itertools.chain(*alike)]]
    return [_sidecar(trace, end, group) for group in groups or [[_Source(0)]]]


def _sidecar(trace: Trace, end: float, sources: list[_Source]) -> SidecarUsage:
    rows, start = pl.col("file_number").is_in([each.number for each in sources]), trace.start or 0.0
    ended, name = ENDED_AT.fill_null(pl.col("at")), pl.when(AT_A_REPLICA).then("upstream")
    own = trace.requests.lazy().filter(rows).select("at", reached=ended.cum_max(), name=name)
    arrived, reached, names = own.collect()
    spans = [(a - start, b - start) for each in sources for a, b in each.runs.values()]
    if len(arrived):
        # An export shows only when its requests came, which may be before or after its journal's.
        first, last = min(spans, default=(end, end))[0], max((b for _, b in spans), default=0.0)
        spans += [(arrived[0], min(first, arrived[-1])), (max(last, arrived[0]), arrived[-1])]
    # A row is dated by its arrival, so a request can outlast its run's last row.
    for first, last in (spans := [span for span in spans if span[0] <= span[1]]).copy():
        if before := int(arrived.search_sorted(last + 1e-3)):
            spans.append((first, max(last, reached[before - 1])))
    spans = _merged(spans, end)
    counts = sorted(
        (trace.offset(each.at), len(each.observed.get("upstreams") or [None]))
        for source in sources
        for each in source.environments
    ) or [(0.0, max(1, names.drop_nulls().n_unique()))]
    edges = [-math.inf, *(at for at, _ in counts[1:]), math.inf]
    return SidecarUsage(
        rows=rows,
        running_s=_seconds(spans, 0, end),
        replica_s=sum(
            replicas * _seconds(spans, *period)
            for (_, replicas), period in zip(counts, itertools.pairwise(edges), strict=True)
        ),
        journals=[source.journal for source in sources if source.journal],
    )


def _merged(spans: Iterable[Span], end: float) -> list[Span]:
    """With short silences filled in, also those at the ends of the period."""
    merged: list[Span] = []
    for first, last in sorted([*spans, (0.0, 0.0), (end, end)]):
        if merged and first - merged[-1][1] <= _LONGEST_SILENCE_S:
            merged[-1] = merged[-1][0], max(merged[-1][1], last)
        else:
            merged.append((first, last))
    return [(max(first, 0.0), min(last, end)) for first, last in merged]


def _seconds(spans: list[Span], since: float, until: float) -> float:
    return sum(max(min(last, until) - max(first, since), 0.0) for first, last in spans)
