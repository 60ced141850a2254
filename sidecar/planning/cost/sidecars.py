"""Which sidecars wrote a trace's files, when each ran, and in front of how many replicas.

A merged trace cannot tell: every sidecar may call its own upstream by the same name.
"""

import itertools
import math
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field
from pathlib import Path

import msgspec
import polars as pl

from sidecar.journal.layout import DamagedError, Environment, JournalError, is_journal
from sidecar.journal.reader import JournalReader
from sidecar.journal.thinning import WINDOW_SECONDS
from sidecar.planning.traces import Trace, TraceError, load_trace
from sidecar.planning.traces.columns import ENDED_AT
from sidecar.record import ServedBy

Span = tuple[float, float]
OVERFLOWED = pl.col("served_by").eq_missing(ServedBy.OVERFLOW.value)
AT_A_REPLICA = pl.col("upstream").is_not_null() & ~OVERFLOWED
# A running sidecar may be this long between two rows.
_LONGEST_SILENCE_S = 2 * WINDOW_SECONDS


class _Identified(msgspec.Struct):
    id: str


@dataclass(kw_only=True)
class _TraceFile:
    # Of its requests. They are read only to tell several files apart.
    ids: pl.Series = field(default_factory=lambda: pl.Series(dtype=pl.String))
    # None for an export, which shows only when requests came.
    runs: list[Span] | None = None
    environments: list[Environment] = field(default_factory=list)
    journal: Path | None = None

    def same_sidecar(self, other: "_TraceFile") -> bool:
        runs = ({each.run for each in source.environments} for source in (self, other))
        if set.intersection(*runs):
            return True
        if self.environments and other.environments:
            return False
        return bool(self.ids.is_in(other.ids.implode()).any())


@dataclass(frozen=True, kw_only=True)
class SidecarUsage:
    # Its rows of the trace's requests.
    rows: pl.Expr
    running_s: float
    replica_s: float
    journals: list[Path]


def sidecars_of(trace: Trace, end: float) -> list[SidecarUsage]:
    """Between the first arrival and `end`. Copies and exports of one journal are one sidecar."""
    files = [Path(name) for name in trace.sources]
    read = (_source(file, trace, end, with_ids=len(files) > 1) for file in files)
    groups: list[list[_TraceFile]] = []
    for source in filter(None, read):
        alike = [group for group in groups if any(map(source.same_sidecar, group))]
        groups = [group for group in groups if not any(group is each for each in alike)]
        groups.append([source, *itertools.chain(*alike)])
    if len(groups) < 2:
        return [_sidecar(trace, end, groups[0] if groups else [_TraceFile()], pl.lit(True))]
    ids = [pl.concat(source.ids for source in group) for group in groups]
    owners = pl.concat(each.to_frame("id").with_columns(n=n) for n, each in enumerate(ids))
    owned = trace.requests.select("id").join(
        owners.unique("id"), on="id", how="left", maintain_order="left"
    )
    return [
        _sidecar(trace, end, group, pl.lit(owned["n"]).eq_missing(n))
        for n, group in enumerate(groups)
    ]


def _source(file: Path, trace: Trace, end: float, with_ids: bool) -> _TraceFile | None:
    """None for a file that holds no records, or cannot be read a second time."""
    try:
        if not file.is_file():
            return None
        if is_journal(file):
            return _journal(file, trace.start or 0.0, end, with_ids)
        if with_ids and (alone := load_trace([file])).measured:
            return _TraceFile(ids=alone.requests["id"])
    except (JournalError, TraceError, OSError):
        pass
    return None


def _journal(file: Path, start: float, end: float, with_ids: bool) -> _TraceFile:
    since, until = start - _LONGEST_SILENCE_S, start + end + _LONGEST_SILENCE_S
    source = _TraceFile(journal=file)
    with JournalReader(file) as reader:
        source.runs = [(a - start, b - start) for a, b in reader.runs(since, until)] or None
        if with_ids:
            source.ids = pl.Series(list(_ids(reader, since, until)), dtype=pl.String)
        try:
            source.environments.extend(reader.environments(since, until))
        except DamagedError:
            # The trace's notes say so already.
            return source
    return source


def _ids(reader: JournalReader, since: float, until: float) -> Iterator[str]:
    decode = msgspec.json.Decoder(_Identified).decode
    try:
        for text in reader.record_texts(since, until):
            try:
                yield decode(text).id
            except (msgspec.DecodeError, UnicodeError):
                continue
    except DamagedError:
        return


def _sidecar(trace: Trace, end: float, sources: list[_TraceFile], rows: pl.Expr) -> SidecarUsage:
    own = (
        trace.requests.lazy()
        .select("at", ended=ENDED_AT.fill_null(pl.col("at")), name=_replica_name(), own=rows)
        .filter("own")
        .collect()
    )
    spans = [run for source in sources for run in source.runs or ()]
    if own.height and not all(source.runs for source in sources):
        spans.append(own.select(pl.col("at").min(), pl.col("ended").max()).row(0))
    # A row is dated by its arrival, so a request can outlast its run's last row.
    reached = own["ended"].cum_max()
    for first, last in list(spans):
        if arrived := int(own["at"].search_sorted(last + 1e-3)):
            spans.append((first, max(last, reached[arrived - 1])))
    spans = _merged(spans, end)
    counts = sorted(
        (trace.offset(each.at), len(each.observed.get("upstreams") or [None]))
        for source in sources
        for each in source.environments
    ) or [(0.0, max(1, own["name"].drop_nulls().n_unique()))]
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


def _replica_name() -> pl.Expr:
    return pl.when(AT_A_REPLICA).then("upstream")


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
